//! Reads an instance's interface, its virtual MAC and its addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::globals::Globals;
use super::tree::Statement;
use crate::config::writer;
use crate::import::network;
use crate::import::rules;

pub struct Address<'a> {
    pub entry: &'a Statement,
    pub net: IpNet,
    pub interface: Option<String>,
    pub label: Option<String>,
    pub mac: Option<String>,
    /// The interface may be down for this many seconds unnoticed.
    pub debounce: Option<f64>,
}

/// This says where an instance puts its addresses.
pub struct Link<'a> {
    pub instance: &'a Statement,
    pub interface: Option<String>,
    router_id: Option<u8>,
    is_ipv4: bool,
    vmac: Option<Vmac<'a>>,
    /// If this is true, the addresses on other interfaces get a virtual MAC too.
    has_vmac_everywhere: bool,
}

struct Vmac<'a> {
    /// keepalived makes a macvlan of this name.
    name: String,
    mac: Option<&'a str>,
}

impl<'a> Link<'a> {
    pub fn read(instance: &'a Statement, globals: &Globals) -> Self {
        let interface = instance.take("interface", |name| {
            rules::allows_interface(name).then(|| name.to_owned())
        });
        let value = |keyword| instance.get(keyword)?.words.get(1);
        let router_id = value("virtual_router_id").and_then(|it| it.parse().ok());
        let first = instance
            .all(&["virtual_ipaddress"])
            .find_map(|list| network::parse(list.block.first()?.keyword()));
        Self {
            instance,
            interface: interface.or_else(|| globals.interface.clone()),
            router_id,
            is_ipv4: first.is_none_or(|it| it.addr().is_ipv4()),
            vmac: instance.get("use_vmac").and_then(|it| vmac(it, router_id)),
            has_vmac_everywhere: instance.flag("use_vmac_addr"),
        }
    }

    /// Returns the entries of the instance's lists with these keywords.
    pub fn entries<'l>(
        &'l self,
        keywords: &'a [&str],
    ) -> impl Iterator<Item = (&'l Self, &'a Statement)> {
        self.instance.entries(keywords).map(move |it| (self, it))
    }

    /// Returns the interface that holdfast uses for `name`, which may be that of the macvlan.
    pub fn device(&self, name: &str) -> Option<String> {
        match &self.vmac {
            Some(vmac) if vmac.name == name => self.interface.clone(),
            _ => rules::allows_interface(name).then(|| name.to_owned()),
        }
    }

    pub fn address(&self, entry: &'a Statement, globals: &Globals) -> Option<Address<'a>> {
        let is_allowed = |it: &IpNet| rules::allows_vip(&it.to_string(), "");
        let written = network::parse(entry.keyword());
        let single = written.map(|it| IpNet::from(it.addr()));
        let Some(net) = written.filter(is_allowed).or(single.filter(is_allowed)) else {
            entry.refuse("this is not a unicast address that holdfast can carry");
            return None;
        };
        entry.carry();
        if written != Some(net) {
            entry
                .change("holdfast cannot use the prefix length, so it adds no route to the subnet");
        }
        let (mut interface, mut label) = (self.interface.clone(), None);
        let mut has_vmac = self.has_vmac_everywhere;
        let mut options = entry.arguments().into_iter();
        while let Some(option) = options.next() {
            match option {
                "dev" => interface = options.next().and_then(|name| self.device(name)),
                "label" => label = options.next().and_then(|it| label_of(entry, net, it)),
                "use_vmac" => has_vmac = true,
                "scope" if options.next() == Some(usual_scope(net.addr())) => {}
                "brd" | "broadcast" if options.next().is_some_and(|it| is_broadcast(net, it)) => {}
                "no_track" => entry.restate("holdfast puts the address back if it is removed"),
                _ => entry.change("an option after the address is left out; only `dev` and `label` have a counterpart"),
            }
        }
        if interface.is_none() {
            entry.defer("it has no interface that holdfast can use");
        }
        let is_ipv4 = net.addr().is_ipv4();
        let own = self
            .vmac
            .as_ref()
            .filter(|_| interface == self.interface && is_ipv4 == self.is_ipv4);
        let standard = self
            .router_id
            .filter(|_| has_vmac || own.is_some())
            .map(|id| format!("00:00:5e:00:{}:{id:02x}", if is_ipv4 { "01" } else { "02" }));
        Some(Address {
            entry,
            net,
            label,
            mac: own
                .and_then(|it| it.mac)
                .map(str::to_ascii_lowercase)
                .or(standard),
            debounce: interface
                .as_deref()
                .and_then(|it| globals.debounces.get(it).copied()),
            interface,
        })
    }
}

fn vmac(statement: &Statement, router_id: Option<u8>) -> Option<Vmac<'_>> {
    let Some(id) = router_id else {
        statement.refuse("the instance has no virtual_router_id to make the MAC from");
        return None;
    };
    let words = statement.arguments();
    let words = words.split(|it| *it == "group").next().unwrap_or_default();
    let (macs, names): (Vec<&str>, Vec<&str>) = words
        .iter()
        .filter(|it| !["name", "netlink_notify_msg"].contains(it))
        .partition(|it| it.contains(':'));
    let mac = macs.first().copied();
    let usable = mac.filter(|it| rules::allows_in_vip(&writer::string("mac", it)));
    if usable != mac {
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
    let line = writer::inline_table("labels", &address.addr().to_string(), label);
    if address.addr().is_ipv6() {
        entry.restate("the kernel keeps no label for an IPv6 address");
    } else if rules::allows_vip(&address.to_string(), &line) {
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
