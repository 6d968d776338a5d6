//! Reads `[cluster]`, `[[node]]`, `[etcd]` and `[[vip]]`.
//!
//! A faulty value is noted and replaced by its default or left out, so that the rest is still
//! checked. The caller discards the result if any fault was noted.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::error::Fault;
use super::limits::{
    MAX_ADDRESSES, MAX_FOLLOWED_KEYS, MAX_NODES, MAX_TAKEOVER_CANDIDATES, MAX_VIP_ADDRESSES,
    MAX_VIP_SERVICES,
};
use super::reader::{Table, Value, nearest};
use super::unique::{Unique, distinct};
use super::{
    Cluster, Etcd, Member, Node, OnRestart, Takeover, Timing, UnsafeTiming, Vip, Window, check,
    endpoint, etcd, takeover, values,
};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// The tables read so far have declared these names and addresses, which no later one may repeat.
struct Declared<'a> {
    hosts: Unique<'a, String>,
    vips: Unique<'a, String>,
    addresses: Unique<'a, IpAddr>,
    /// These are in file order, and include nodes whose other keys are faulty.
    node_names: Vec<String>,
    vip_addresses: usize,
    /// With `spread`, this counts the VIPs that have been given a node to prefer.
    spread: Option<usize>,
}

pub(super) fn parse(root: &Table) -> Option<Cluster> {
    let mut declared = Declared {
        hosts: Unique::new(),
        vips: Unique::new(),
        addresses: Unique::new(),
        node_names: Vec::new(),
        vip_addresses: 0,
        spread: None,
    };
    let known = [
        "timing",
        "takeover",
        "port",
        "tiebreaker",
        "spread",
        "announce_every",
    ];
    let settings = root
        .get("cluster")
        .and_then(|value| value.table("[cluster]", &known));
    let setting = |key| settings.as_ref()?.get(key);
    let timing = setting("timing").map_or(Some(Timing::LAN), timing);
    let takeover = settings.as_ref().and_then(|it| takeover::parse(it, timing));
    let is_spread = settings.as_ref().is_some_and(|it| it.flag("spread", false));
    declared.spread = is_spread.then_some(0);
    let announce_every = setting("announce_every")
        .and_then(|value| value.duration(Duration::from_millis(100)..=HOUR))
        .unwrap_or(Duration::from_secs(5));
    let reboot = root.get("reboot").and_then(Window::parse);

    let listed = root.require(
        "node",
        "a [[node]] section with name and address for each node, or use [keepalived]",
    );
    let entries = listed
        .and_then(|value| value.list_of(1..=MAX_NODES))
        .unwrap_or_default();
    let hosts: Vec<_> = entries
        .iter()
        .filter_map(|&value| declared.node(value))
        .collect();
    let members = hosts
        .iter()
        .filter(|(_, runs_etcd)| *runs_etcd)
        .map(|(node, _)| node.into())
        .collect();
    let etcd = declared.etcd(root.get("etcd"), members);
    if etcd.members.is_empty() && !hosts.is_empty() && hosts.len() == entries.len() {
        listed?.reject::<()>(Fault::new(
            "no machine runs etcd",
            "remove `etcd = false` from the nodes that do, or add an [[etcd.witness]] for each member",
        ));
    }
    let vips: Vec<_> = root
        .list("vip", MAX_ADDRESSES)
        .into_iter()
        .filter_map(|value| declared.vip(value, &etcd.unit, takeover.is_some()))
        .collect();
    let tiebreaker = setting("tiebreaker").and_then(|value| {
        let address = declared
            .addresses
            .admit(value, "the tiebreaker", values::address);
        let has_takeover = setting("takeover").is_some();
        match takeover::why_no_tiebreaker(has_takeover, entries.len(), vips.len()) {
            Some(fault) => value.reject(fault),
            None => address,
        }
    });
    let takeover = takeover.map(|it| Takeover { tiebreaker, ..it });
    let timing = timing.unwrap_or(Timing::LAN).with_takeover(takeover);
    let nodes = hosts.into_iter().map(|(node, _)| node).collect();
    let cluster = Cluster {
        metrics: root.get("metrics").and_then(metrics),
        timing,
        announce_every,
        nodes,
        vips,
        etcd,
        reboot,
    };
    if cluster.followed_keys().len() > MAX_FOLLOWED_KEYS {
        root.get("vip")?.reject::<()>(Fault::new(
            format!("the checks follow more than {MAX_FOLLOWED_KEYS} etcd keys"),
            "split the VIPs between clusters",
        ));
    }
    let services: BTreeSet<_> = cluster.vips.iter().flat_map(|vip| &vip.services).collect();
    if services.len() > MAX_VIP_SERVICES {
        root.get("vip")?.reject::<()>(Fault::new(
            format!("the VIPs have more than {MAX_VIP_SERVICES} services in all"),
            "split them between clusters",
        ));
    }
    listed.and(Some(cluster))
}

fn metrics(value: Value) -> Option<SocketAddr> {
    let table = value.table("[metrics]", &["listen"])?;
    table
        .require("listen", "listen = \"0.0.0.0:9587\"")?
        .text(endpoint::socket)
}

impl<'a> Declared<'a> {
    /// Returns a node, and whether it runs etcd.
    fn node(&mut self, value: Value<'a>) -> Option<(Node, bool)> {
        let table = value.table("[[node]]", &["name", "address", "etcd", "wireguard_key"])?;
        let (name, address) = self.host(&table, "a node's own address");
        self.node_names.extend(name.clone());
        let wireguard_key = table
            .get("wireguard_key")
            .and_then(|value| value.text(values::wireguard_key));
        let runs_etcd = table.flag("etcd", true);
        Some((
            Node {
                name: name?,
                address: address?,
                wireguard_key,
            },
            runs_etcd,
        ))
    }

    fn witness(&mut self, value: Value<'a>) -> Option<Member> {
        let table = value.table("[[etcd.witness]]", &["name", "address"])?;
        let (name, address) = self.host(&table, "a witness's own address");
        Some(Member {
            name: name?,
            address: Some(address?),
        })
    }

    fn host(&mut self, table: &Table<'a>, role: &'static str) -> (Option<String>, Option<IpAddr>) {
        let name = table
            .require("name", "its host name, as in name = \"n1\"")
            .and_then(|value| {
                self.hosts
                    .admit(value, "the name of a host", values::host_name)
            });
        let address = table
            .require("address", "its own address, as in address = \"192.0.2.11\"")
            .and_then(|value| self.addresses.admit(value, role, values::address));
        (name, address)
    }

    fn etcd(&mut self, value: Option<Value<'a>>, mut members: Vec<Member>) -> Etcd {
        let table = value.and_then(|value| value.table("[etcd]", &etcd::KEYS));
        let witnesses = table
            .as_ref()
            .and_then(|table| table.get("witness")?.list_of(0..=MAX_NODES));
        members.extend(
            witnesses
                .into_iter()
                .flatten()
                .filter_map(|value| self.witness(value)),
        );
        etcd::parse(table.as_ref(), members)
    }

    /// Returns `None` for a faulty VIP, and also for a valid one with `managed = false`.
    fn vip(&mut self, value: Value<'a>, etcd_unit: &str, has_takeover: bool) -> Option<Vip> {
        let known = [
            "name",
            "addresses",
            "interface",
            "candidates",
            "failback",
            "failback_after",
            "services",
            "on_restart",
            "managed",
            "check",
            "hook",
            "wireguard",
        ];
        let table = value.table("[[vip]]", &known)?;
        let managed = table.flag("managed", true);
        let name = table.require("name", "name = \"web\"").and_then(|value| {
            self.vips
                .admit(value, "the name of a VIP", values::vip_name)
        });
        let addresses = self.vip_addresses(&table);
        if managed {
            table.require("interface", "interface = \"eth0\"");
        }
        let interface = table
            .get("interface")
            .and_then(|value| value.text(values::interface));
        let turn = self
            .spread
            .as_mut()
            .filter(|_| managed && table.get("candidates").is_none());
        let turn = turn.map(|count| std::mem::replace(count, *count + 1));
        let candidates = match table
            .get("candidates")
            .and_then(|value| value.list_of(1..=MAX_NODES))
        {
            Some(items) => distinct(items, |text| self.candidate(text)),
            None => in_turn(&self.node_names, turn.unwrap_or(0)),
        };
        if managed && has_takeover && candidates.len() > MAX_TAKEOVER_CANDIDATES {
            let culprit = table.get("candidates").unwrap_or(value);
            culprit.reject::<()>(Fault::new(
                format!(
                    "this VIP has {} candidates, and `takeover` allows {MAX_TAKEOVER_CANDIDATES}",
                    candidates.len()
                ),
                format!(
                    "list at most {MAX_TAKEOVER_CANDIDATES} nodes in `candidates`, or remove `takeover` from [cluster]"
                ),
            ));
        }
        let failback = failback(&table, turn.is_some());
        let listed = table.list("services", MAX_VIP_SERVICES);
        let on_restart = table
            .get("on_restart")
            .and_then(|value| value.keyword(|text| on_restart(text, !listed.is_empty())));
        let vip = Vip {
            services: distinct(listed, |text| service(text, etcd_unit)),
            checks: check::checks(&table, &self.node_names),
            hooks: check::hooks(&table),
            wireguard: table.flag("wireguard", false),
            name: name?,
            addresses: addresses?,
            interface: interface?,
            candidates,
            failback,
            on_restart: on_restart.unwrap_or_default(),
        };
        managed.then_some(vip)
    }

    fn vip_addresses(&mut self, table: &Table<'a>) -> Option<Vec<IpAddr>> {
        let value = table.require("addresses", "addresses = [\"192.0.2.50\"]")?;
        let items = value.list_of(1..=MAX_VIP_ADDRESSES)?;
        self.vip_addresses += items.len();
        if self.vip_addresses > MAX_ADDRESSES {
            return value.reject(Fault::new(
                format!("the VIPs have more than {MAX_ADDRESSES} addresses in all"),
                "split them between clusters",
            ));
        }
        let admit = |item| {
            self.addresses
                .admit(item, "an address of a VIP", values::address)
        };
        Some(items.into_iter().filter_map(admit).collect())
    }

    fn candidate(&self, text: &str) -> Result<String, Fault> {
        let name = values::host_name(text)?;
        // If there are no nodes at all, that is the only fault worth reporting.
        if self.node_names.is_empty() || self.node_names.contains(&name) {
            return Ok(name);
        }
        let fix = match nearest(&name, self.node_names.iter().map(String::as_str)) {
            Some(nearest) => format!(
                "write {nearest:?}, or another of {}",
                self.node_names.join(", ")
            ),
            None => format!("choose from {}", self.node_names.join(", ")),
        };
        Err(Fault::new(
            format!("the candidate {text:?} is not a [[node]]"),
            fix,
        ))
    }
}

fn service(text: &str, etcd_unit: &str) -> Result<String, Fault> {
    if text == etcd_unit {
        return Err(Fault::new(
            format!(
                "{text} cannot be behind a VIP: the VIP depends on it, which makes an ordering cycle"
            ),
            "remove it; the gate already guards etcd's restarts",
        ));
    }
    values::service(text)
}

fn on_restart(text: &str, has_services: bool) -> Result<OnRestart, Fault> {
    match text {
        "stay" => Ok(OnRestart::Stay),
        "move" if has_services => Ok(OnRestart::Move),
        "move" => Err(Fault::new(
            "on_restart = \"move\" has no service to watch",
            "add services = [\"haproxy.service\"], or remove on_restart",
        )),
        _ => Err(Fault::new(
            format!("{text:?} is not a choice for on_restart"),
            "write \"stay\" or \"move\"",
        )),
    }
}

/// Returns the order of preference for the VIP whose `turn` it is. Each node comes first equally
/// often, and the VIPs that prefer one node fall back on different ones.
fn in_turn(nodes: &[String], turn: usize) -> Vec<String> {
    let mut order = nodes.to_vec();
    if let count @ 2.. = order.len() {
        order.rotate_left(turn % count);
        order[1..].rotate_left(turn / count % (count - 1));
    }
    order
}

fn failback(vip: &Table, is_spread: bool) -> Option<Duration> {
    let after = vip
        .get("failback_after")
        .and_then(|value| match vip.get("failback") {
            None if !is_spread => value.reject(Fault::new(
                "failback_after does nothing while failback is off",
                "add failback = true, or remove it",
            )),
            _ => value.duration(Duration::ZERO..=DAY),
        });
    vip.flag("failback", is_spread)
        .then(|| after.unwrap_or(Duration::from_secs(30)))
}

fn timing(value: Value) -> Option<Timing> {
    if !value.is_table() {
        return value.keyword(|text| match text {
            "lan" => Ok(Timing::LAN),
            "wan" => Ok(Timing::WAN),
            "fast" => Ok(Timing::FAST),
            _ => Err(Fault::new(
                format!("{text:?} is not a timing profile"),
                "write \"lan\", \"wan\", \"fast\", or a table of renew_every, release_after and lease_ttl",
            )),
        });
    }
    let table = value.table(
        "[cluster.timing]",
        &["renew_every", "release_after", "lease_ttl"],
    )?;
    let duration = |key, default| {
        table
            .get(key)
            .map_or(Some(default), |value| value.duration(Duration::ZERO..=HOUR))
    };
    let renew_every = duration("renew_every", Timing::LAN.renew_every());
    let release_after = duration("release_after", Timing::LAN.release_after());
    let lease_ttl = duration("lease_ttl", Timing::LAN.lease_ttl());
    let broken = match Timing::new(renew_every?, release_after?, lease_ttl?) {
        Ok(timing) => return Some(timing),
        Err(broken) => broken,
    };
    let (key, fix) = match broken {
        UnsafeTiming::RenewTooOften => (
            "renew_every",
            format!("at least \"{:?}\"", Timing::SHORTEST_RENEWAL),
        ),
        UnsafeTiming::ReleaseTooLate => (
            "release_after",
            format!("at most \"{:?}\"", Timing::LONGEST_RELEASE),
        ),
        UnsafeTiming::ReleaseTooSoon { least } if least > Timing::LONGEST_RELEASE => {
            ("renew_every", "a shorter time, such as \"1s\"".into())
        }
        UnsafeTiming::ReleaseTooSoon { least } => (
            "release_after",
            format!("at least \"{least:?}\", or shorten renew_every"),
        ),
        UnsafeTiming::BadLease { least } => (
            "lease_ttl",
            format!("whole seconds, at least \"{least:?}\""),
        ),
    };
    let culprit = table.get(key).or(table.get("renew_every")).unwrap_or(value);
    culprit.reject(Fault::new(
        format!("unsafe timing: {broken}"),
        format!("set {key} to {fix}"),
    ))
}
