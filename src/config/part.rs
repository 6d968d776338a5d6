//! Reads what one `[[vip]]` table puts on its holder.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::addresses;
use super::error::Fault;
use super::limits::{LONGEST_DEBOUNCE, MAX_ENTRIES};
use super::model::{Hook, Route, Rule};
use super::reader::{Table, Value};
use super::unique::Unique;
use super::{hook, routing, values};

/// A part is what one `[[vip]]` table puts on the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub name: String,
    /// There is at least one address.
    pub addresses: Vec<Address>,
    pub interface: Interface,
    /// The holder answers for the addresses with this MAC in place of its own.
    pub mac: Option<Mac>,
    /// The holder keeps the VIP through a loss of carrier that is shorter than this.
    pub debounce: Duration,
    pub routes: Vec<Route>,
    pub rules: Vec<Rule>,
    /// These units run on the holder only.
    pub run: Vec<String>,
    /// The hooks run in this order.
    pub hooks: Vec<Hook>,
    /// If this is true, `interface` is a WireGuard mesh, whose AllowedIPs must follow the holder.
    pub wireguard: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// This is the address itself, with the prefix length of its subnet.
    pub net: IpNet,
    /// Only an IPv4 address can have a label.
    pub label: Option<String>,
}

/// A name may be an interface's alternative name.
#[derive(Clone, Debug, PartialEq)]
pub enum Interface {
    Everywhere(String),
    /// This names every candidate, so it is never empty.
    ByNode(BTreeMap<String, String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

/// A place says how one node puts one address on an interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub interface: String,
    pub prefix: u8,
    pub label: Option<String>,
}

/// A part needs these facts from the rest of the config.
pub(super) struct Context<'a> {
    pub nodes: &'a [String],
    pub candidates: &'a [String],
    pub etcd_unit: &'a str,
    /// The VIPs that move with this one have these MACs, which it may share.
    pub shared_macs: Vec<Mac>,
}

/// The parts read so far have these, which no later one may repeat.
pub(super) struct Taken<'a> {
    units: Unique<'a, String>,
    macs: Unique<'a, Mac>,
    routing: Unique<'a, String>,
}

pub(super) const KEYS: [&str; 11] = [
    "name",
    "addresses",
    "interface",
    "labels",
    "mac",
    "debounce",
    "route",
    "rule",
    "run",
    "hook",
    "wireguard",
];

impl Part {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> + Clone {
        self.addresses.iter().map(|it| it.net.addr())
    }

    pub fn places(&self, node: &str) -> impl Iterator<Item = (IpAddr, Place)> {
        self.addresses.iter().map(move |it| {
            let place = Place {
                interface: self.interface.on(node).to_owned(),
                prefix: it.net.prefix_len(),
                label: it.label.clone(),
            };
            (it.net.addr(), place)
        })
    }
}

impl Address {
    /// Returns whether the address brings no subnet with it.
    pub fn is_alone(&self) -> bool {
        self.net.prefix_len() == self.net.max_prefix_len()
    }
}

impl Interface {
    /// Returns the name on `node`. A node that is no candidate, and so has no need of one, gets
    /// another node's.
    pub fn on(&self, node: &str) -> &str {
        match self {
            Self::Everywhere(name) => name,
            Self::ByNode(names) => {
                let name = names.get(node).or(names.values().next());
                name.map_or("", String::as_str)
            }
        }
    }

    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::Everywhere(name) => vec![name],
            Self::ByNode(names) => names.values().collect(),
        }
    }
}

impl<'a> Taken<'a> {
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
        table: &Table<'a>,
        name: Option<String>,
        nets: Option<Vec<IpNet>>,
        context: &Context,
    ) -> Option<Part> {
        let wireguard = table.flag("wireguard", false);
        let interface = table.get("interface").and_then(|it| interface(it, context));
        let addresses = nets.map(|nets| labelled(nets, table.get("labels")));
        let mac = table.get("mac");
        let mac = mac.and_then(|it| self.mac(it, context, wireguard));
        let debounce = table.get("debounce");
        let debounce = debounce.and_then(|it| it.duration(Duration::ZERO..=LONGEST_DEBOUNCE));
        let unit = |value| {
            let check = |text: &str| values::service_behind_vip(text, context.etcd_unit);
            self.units.admit(value, "run by a VIP", check)
        };
        let run = table.list("run", MAX_ENTRIES).into_iter().filter_map(unit);
        Some(Part {
            run: run.collect(),
            routes: routing::routes(table, context, &mut self.routing),
            rules: routing::rules(table, &mut self.routing),
            hooks: hook::hooks(table),
            name: name?,
            addresses: addresses?,
            interface: interface?,
            mac,
            debounce: debounce.unwrap_or_default(),
            wireguard,
        })
    }

    fn mac(&mut self, value: Value<'a>, context: &Context, wireguard: bool) -> Option<Mac> {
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

/// Reads one name, or a table that gives each candidate's.
pub(super) fn interface(value: Value, context: &Context) -> Option<Interface> {
    if !value.is_table() {
        return value.text(values::interface).map(Interface::Everywhere);
    }
    let mut named = Unique::new();
    let mut names = BTreeMap::new();
    for (node, name) in value.pairs()? {
        let node = name.checked(values::node(&node, context.nodes, "the node"));
        if let Some(node) = node.and_then(|it| named.record(name, "in `interface`", it)) {
            names.insert(node, name.text(values::interface));
        }
    }
    if let Some(node) = context
        .candidates
        .iter()
        .find(|it| !names.contains_key(*it))
    {
        return value.reject(Fault::new(
            format!("`interface` does not say which {node} has"),
            format!("add {node} = \"eth0\" to it, or leave {node} out of `candidates`"),
        ));
    }
    let names = names.into_iter().map(|(node, name)| Some((node, name?)));
    names.collect::<Option<_>>().map(Interface::ByNode)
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

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&addresses::spell(self.net))
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Everywhere(name) => out.write_str(name),
            Self::ByNode(names) => {
                let names = names.iter().map(|(node, name)| format!("{node}'s {name}"));
                out.write_str(&Vec::from_iter(names).join(", "))
            }
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.map(|it| format!("{it:02x}")).join(":"))
    }
}
