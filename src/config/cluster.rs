//! Reads `[cluster]`, `[[node]]` and `[etcd]`.
//!
//! A faulty value is noted and replaced by its default or left out, so that the rest is still
//! checked. The caller discards the result if any fault was noted.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::error::Fault;
use super::limits::{MAX_FOLLOWED_KEYS, MAX_NODES, MAX_VIP_SERVICES};
use super::model::Cluster;
use super::reader::{Table, Value};
use super::unique::Unique;
use super::{
    Etcd, Member, Node, Takeover, Timing, UnsafeTiming, Window, addresses, endpoint, etcd,
    takeover, values, vip,
};

const HOUR: Duration = Duration::from_secs(3600);

/// The tables read so far have declared these names and addresses, which no later one may repeat.
struct Declared<'a> {
    hosts: Unique<'a, String>,
    addresses: Unique<'a, IpAddr>,
    /// These are in file order, and include nodes whose other keys are faulty.
    node_names: Vec<String>,
}

pub(super) fn parse(root: &Table) -> Option<Cluster> {
    let mut declared = Declared {
        hosts: Unique::new(),
        addresses: Unique::new(),
        node_names: Vec::new(),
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
    let takeover = settings.as_ref().map(|it| takeover::parse(it, timing));
    let is_spread = settings.as_ref().is_some_and(|it| it.flag("spread", false));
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
    let site = vip::Site {
        nodes: &declared.node_names,
        etcd_unit: &etcd.unit,
        is_spread,
    };
    let vips = vip::parse(root, site, &mut declared.addresses);
    let tiebreaker = setting("tiebreaker").and_then(|value| {
        let address = declared
            .addresses
            .admit(value, "the tiebreaker", addresses::address);
        match takeover::why_no_tiebreaker(entries.len(), vips.len()) {
            Some(fault) => value.reject(fault),
            None => address,
        }
    });
    let timing = timing.unwrap_or(Timing::LAN);
    let takeover = takeover.unwrap_or(timing.takeover());
    let timing = timing.with_takeover(Takeover {
        tiebreaker,
        ..takeover
    });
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
    let services: BTreeSet<_> = cluster
        .vips
        .iter()
        .flat_map(|vip| vip.services.iter().chain(vip.units()))
        .collect();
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
            .and_then(|value| self.addresses.admit(value, role, addresses::address));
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
