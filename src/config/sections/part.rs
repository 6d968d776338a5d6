//! Reads what one `[[vip]]` table puts on its holder.

use ipnet::IpNet;

use super::interface::Candidates;
use super::{hook, routing};
use crate::config::error::Fault;
use crate::config::model::{Address, Mac, Part};
use crate::config::reader::{Table, Value};
use crate::config::unique::Unique;
use crate::config::values;

/// A part needs these facts from the rest of the config.
pub(super) struct Context<'a> {
    pub candidates: Candidates<'a>,
    pub etcd_unit: &'a str,
    /// The VIPs that move with this one have these MACs, which it may share.
    pub shared_macs: Vec<Mac>,
}

/// The parts read so far have these, which no later one may repeat.
pub(super) struct Taken {
    units: Unique<String>,
    macs: Unique<Mac>,
    routing: Unique<String>,
}

impl Taken {
    pub fn new() -> Self {
        Self {
            units: Unique::new(),
            macs: Unique::new(),
            routing: Unique::new(),
        }
    }

    /// Checks every key, and returns `None` if the part lacks a valid name, address or interface.
    pub fn part(
        &mut self,
        table: &Table,
        name: Option<String>,
        nets: Option<Vec<IpNet>>,
        context: &Context,
    ) -> Option<Part> {
        let wireguard = table.flag("wireguard");
        let interface = context.candidates.interface(table);
        let addresses = nets.map(|nets| labelled(nets, table.get("labels")));
        let unit = |value| {
            let check = |text: &str| values::service_behind_vip(text, context.etcd_unit);
            self.units.admit(value, "run by a VIP", check)
        };
        let each = |key| table.list(key).into_iter();
        Some(Part {
            run: each("run").filter_map(unit).collect(),
            routes: each("route")
                .filter_map(|it| routing::route(it, context.candidates, &mut self.routing))
                .collect(),
            rules: each("rule")
                .filter_map(|it| routing::rule(it, &mut self.routing))
                .collect(),
            hooks: each("hook").filter_map(hook::hook).collect(),
            mac: table
                .get("mac")
                .and_then(|it| self.mac(it, context, wireguard)),
            debounce: table.duration("debounce"),
            name: name?,
            addresses: addresses?,
            interface: interface?,
            wireguard,
        })
    }

    fn mac(&mut self, value: Value, context: &Context, wireguard: bool) -> Option<Mac> {
        let mac = value.text(values::mac)?;
        if !context.shared_macs.contains(&mac) {
            self.macs.record(value, "the MAC of a VIP", mac)?;
        }
        if wireguard {
            return value.reject(Fault::new("a WireGuard link has no MACs", "remove `mac`"));
        }
        Some(mac)
    }
}

fn labelled(nets: Vec<IpNet>, labels: Option<Value>) -> Vec<Address> {
    let mut addresses = Vec::from_iter(nets.into_iter().map(|net| Address { net, label: None }));
    for (key, value) in labels.and_then(Value::pairs).unwrap_or_default() {
        let is_it = |it: &&mut Address| it.net.addr().is_ipv4() && it.net.addr().to_string() == key;
        match addresses.iter_mut().find(is_it) {
            Some(address) => address.label = value.text(values::label),
            None => drop(value.reject::<()>(Fault::new(
                format!("{key:?} is not an IPv4 address of this VIP"),
                "name one in quotes and with no prefix length, as in labels = { \"192.0.2.50\" = \"eth0:web\" }",
            ))),
        }
    }
    addresses
}
