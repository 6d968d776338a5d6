//! Reads an instance's interface, its virtual MAC and its addresses.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::globals::Globals;
use super::protocol::Protocol;
use super::tree::Statement;
use crate::config::model::Mac;
use crate::config::{addresses, values};
use crate::import::network;

pub struct Address<'a> {
    pub entry: &'a Statement,
    pub net: IpNet,
    pub interface: Option<String>,
    pub label: Option<String>,
    pub mac: Option<Mac>,
    /// The interface may be down for this many seconds unnoticed.
    pub debounce: Option<f64>,
    /// False with `no_track`.
    pub is_tracked: bool,
}

/// Where an instance puts its addresses.
pub struct Link<'a> {
    pub protocol: Protocol<'a>,
    vmac: Option<Vmac>,
    /// If this is true, the addresses of the other family or on other interfaces get a virtual MAC too.
    has_vmac_everywhere: bool,
}

struct Vmac {
    /// keepalived makes a macvlan of this name.
    name: String,
    mac: Option<Mac>,
}

/// The kernel's names of interfaces and labels are shorter than this.
const NAME_BYTES: usize = 16;

impl<'a> Link<'a> {
    pub fn new(protocol: Protocol<'a>) -> Self {
        let instance = protocol.instance;
        Self {
            vmac: vmac(&protocol),
            has_vmac_everywhere: instance.flag("use_vmac_addr"),
            protocol,
        }
    }

    /// Returns the interface that holdfast uses for `name`, which may be that of the macvlan.
    pub fn device(&self, name: &str) -> Option<String> {
        match &self.vmac {
            Some(vmac) if vmac.name == name => self.protocol.interface.clone(),
            _ => values::interface(name).ok(),
        }
    }

    /// An address that `is_advertised` is in `virtual_ipaddress`, and not among the excluded.
    pub fn address(
        &self,
        entry: &'a Statement,
        is_advertised: bool,
        globals: &Globals,
    ) -> Option<Address<'a>> {
        let is_allowed = |it: &IpNet| addresses::vip_address(&it.to_string()).is_ok();
        let written = network::parse(entry.keyword());
        let single = written.map(|it| IpNet::from(it.addr()));
        let Some(net) = written.filter(is_allowed).or(single.filter(is_allowed)) else {
            entry.refuse("this is not a unicast address that holdfast can carry");
            return None;
        };
        let is_ipv4 = net.addr().is_ipv4();
        if !is_readable(entry) {
            entry.ignore("an option of the address is wrong, so keepalived ignores it too");
            return None;
        }
        if is_advertised && is_ipv4 != self.protocol.is_ipv4 {
            entry.ignore(
                "the instance's first address is of the other family, so keepalived ignores it too",
            );
            return None;
        }
        entry.carry();
        if written != Some(net) {
            entry
                .change("holdfast cannot use the prefix length, so it adds no route to the subnet");
        }
        let (mut interface, mut label) = (self.protocol.interface.clone(), None);
        let (mut has_vmac, mut is_tracked) = (false, true);
        let mut options = entry.arguments().into_iter();
        while let Some(option) = options.next() {
            match option {
                "dev" => interface = options.next().and_then(|name| self.device(name)),
                "label" => label = options.next().and_then(|it| label_of(entry, net, it)),
                "use_vmac" => has_vmac = true,
                "scope" if options.next() == Some(usual_scope(net.addr())) => {}
                "brd" | "broadcast" if options.next().is_some_and(|it| is_broadcast(net, it)) => {}
                "no_track" => is_tracked = false,
                _ => entry.change("an option after the address is left out; only `dev` and `label` have a counterpart"),
            }
        }
        if interface.is_none() {
            entry.defer("it has no interface that holdfast can use");
        }
        has_vmac |= match interface == self.protocol.interface && is_ipv4 == self.protocol.is_ipv4 {
            true => self.vmac.is_some(),
            false => self.has_vmac_everywhere,
        };
        let standard = |id| Mac([0, 0, 0x5e, 0, if is_ipv4 { 1 } else { 2 }, id]);
        let chosen = self.vmac.as_ref().and_then(|it| it.mac);
        Some(Address {
            entry,
            net,
            label,
            is_tracked,
            mac: chosen
                .or(self.protocol.router_id.map(standard))
                .filter(|_| has_vmac),
            debounce: interface
                .as_deref()
                .and_then(|it| globals.debounces.get(it).copied()),
            interface,
        })
    }
}

/// Tells whether keepalived accepts the options of an address. It skips one that it does not know.
pub fn is_readable(entry: &Statement) -> bool {
    let (mut options, mut has_device) = (entry.arguments().into_iter(), false);
    while let Some(option) = options.next() {
        let is_right = match option {
            "dev" => options.next().is_some() && !std::mem::replace(&mut has_device, true),
            "label" => options.next().is_some_and(|it| it.len() < NAME_BYTES),
            "brd" | "broadcast" => options.next().is_some_and(|it| {
                let is_valid = ["+", "-"].contains(&it) || it.parse::<Ipv4Addr>().is_ok();
                is_valid && !entry.keyword().contains(':')
            }),
            "scope" | "peer" | "preferred_lft" => options.next().is_some(),
            _ => true,
        };
        if !is_right {
            return false;
        }
    }
    true
}

fn vmac(protocol: &Protocol) -> Option<Vmac> {
    let lines: Vec<_> = protocol.instance.all(&["use_vmac"]).collect();
    let (statement, more) = lines.split_first()?;
    more.iter().for_each(|it| it.carry());
    let (Some(id), Some(_)) = (protocol.router_id, &protocol.interface) else {
        statement.refuse("the instance needs an interface and a virtual_router_id for this");
        return None;
    };
    let words: Vec<_> = lines.iter().flat_map(|it| it.arguments()).collect();
    let words = words.split(|it| *it == "group").next().unwrap_or_default();
    let (macs, names): (Vec<&str>, Vec<&str>) = words
        .iter()
        .filter(|it| !["name", "netlink_notify_msg"].contains(it))
        .partition(|it| it.contains(':'));
    let is_standard = |it: &str| {
        let standard = ["00:00:5e:00:01:", "00:00:5e:00:02:"];
        standard
            .iter()
            .any(|start| it.to_ascii_lowercase().starts_with(start))
    };
    let mac = macs
        .iter()
        .copied()
        .find(|it| protocol.strict.is_none() && !is_standard(it));
    if mac.is_none() && !macs.is_empty() {
        statement.restate("keepalived ignores a MAC in VRRP's own range, or in strict mode");
    }
    let usable = mac.and_then(|it| values::mac(it).ok());
    if mac.is_some() && usable.is_none() {
        statement.change("holdfast cannot use this MAC, so the VIP has VRRP's standard one");
    }
    statement.assume("no firewall rule or script names the macvlan; the VIP keeps its MAC, but is on the interface itself");
    Some(Vmac {
        name: names
            .first()
            .map_or(format!("vrrp.{id}"), |&it| it.to_owned()),
        mac: usable,
    })
}

fn label_of(entry: &Statement, address: IpNet, label: &str) -> Option<String> {
    if address.addr().is_ipv6() {
        entry.restate("the kernel keeps no label for an IPv6 address");
    } else if values::label(label).is_ok() {
        return Some(label.to_owned());
    } else {
        entry.change("holdfast cannot use this label");
    }
    None
}

fn usual_scope(ip: IpAddr) -> &'static str {
    match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => "link",
        _ => "global",
    }
}

/// Tells whether `text` is the subnet's own broadcast address, which the kernel serves anyway.
fn is_broadcast(address: IpNet, text: &str) -> bool {
    text == "+" || text.parse() == Ok(address.broadcast())
}
