//! Reads the tables of a site in which holdfast elects the holder.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{etcd, timing, vip, window};
use crate::config::error::Fault;
use crate::config::limits::{MAX_FOLLOWED_KEYS, MAX_ROUTES, MAX_TIEBREAKER_VIPS, MAX_VIP_SERVICES};
use crate::config::model::{Cluster, Member, Node};
use crate::config::reader::{Table, Value};
use crate::config::unique::Unique;
use crate::config::{addresses, endpoint, values};

/// No later table may repeat these.
struct Declared {
    hosts: Unique<String>,
    addresses: Unique<IpAddr>,
    /// These are in file order, and include nodes whose other keys are faulty.
    node_names: Vec<String>,
}

pub(super) fn parse(root: &Table) -> Option<Cluster> {
    let mut declared = Declared {
        hosts: Unique::new(),
        addresses: Unique::new(),
        node_names: Vec::new(),
    };
    let settings = root.section("cluster");
    let listed = root.require("node");
    let entries = root.list("node");
    let hosts = Vec::from_iter(entries.iter().filter_map(|&it| declared.node(it)));
    let on_nodes = hosts.iter().filter(|(_, runs_etcd)| *runs_etcd);
    let etcd = root.section("etcd");
    let witnesses = etcd.list("witness").into_iter();
    let witnesses = witnesses.filter_map(|it| declared.witness(it));
    let members = on_nodes.map(|(node, _)| node.into()).chain(witnesses);
    let etcd = etcd::parse(&etcd, members.collect());
    if etcd.members.is_empty() && !hosts.is_empty() && hosts.len() == entries.len() {
        listed?.reject::<()>(Fault::new(
            "no machine runs etcd",
            "remove `etcd = false` from the nodes that do, or add an [[etcd.witness]] for each member",
        ));
    }
    let site = vip::Site {
        nodes: &declared.node_names,
        etcd_unit: &etcd.unit,
        is_spread: settings.flag("spread"),
    };
    let vips = vip::parse(root, site, &mut declared.addresses);
    let tiebreaker = settings.get("tiebreaker");
    let tiebreaker = tiebreaker.and_then(|it| declared.tiebreaker(it, entries.len(), vips.len()));
    let cluster = Cluster {
        timing: timing::parse(&settings, tiebreaker),
        announce_every: settings.duration("announce_every"),
        nodes: hosts.into_iter().map(|(node, _)| node).collect(),
        vips,
        etcd,
        reboot: root.get("reboot").and_then(window::parse),
        metrics: root.section("metrics").text("listen", endpoint::socket),
    };
    for fault in excesses(&cluster) {
        root.get("vip")?.reject::<()>(fault);
    }
    listed.and(Some(cluster))
}

/// Returns a fault for each limit that the VIPs pass together.
fn excesses(cluster: &Cluster) -> Vec<Fault> {
    let routes = cluster.parts().map(|it| it.routes.len() + it.rules.len());
    let vips = cluster.vips.iter();
    let services = BTreeSet::from_iter(vips.flat_map(|it| it.services.iter().chain(it.units())));
    let too_many_keys = || {
        Fault::new(
            format!("the checks follow more than {MAX_FOLLOWED_KEYS} etcd keys"),
            "split the VIPs between clusters",
        )
    };
    let faults = [
        vip::excess(routes.sum(), MAX_ROUTES, "routes and rules"),
        (cluster.followed_keys().len() > MAX_FOLLOWED_KEYS).then(too_many_keys),
        vip::excess(services.len(), MAX_VIP_SERVICES, "services"),
    ];
    faults.into_iter().flatten().collect()
}

impl Declared {
    /// Returns a node, and whether it runs etcd.
    fn node(&mut self, value: Value) -> Option<(Node, bool)> {
        let table = value.table()?;
        let (name, address) = self.host(&table, "a node's own address");
        self.node_names.extend(name.clone());
        let runs_etcd = table.flag("etcd");
        let node = Node {
            wireguard_key: table.text("wireguard_key", values::wireguard_key),
            name: name?,
            address: address?,
        };
        Some((node, runs_etcd))
    }

    fn witness(&mut self, value: Value) -> Option<Member> {
        let (name, address) = self.host(&value.table()?, "a witness's own address");
        Some(Member {
            name: name?,
            address: Some(address?),
        })
    }

    fn host(&mut self, table: &Table, role: &'static str) -> (Option<String>, Option<IpAddr>) {
        let (name, address) = (table.get("name"), table.get("address"));
        (
            name.and_then(|it| {
                self.hosts
                    .admit(it, "the name of a host", values::host_name)
            }),
            address.and_then(|it| self.addresses.admit(it, role, addresses::address)),
        )
    }

    fn tiebreaker(&mut self, value: Value, nodes: usize, vips: usize) -> Option<IpAddr> {
        let role = "the tiebreaker";
        let address = self.addresses.admit(value, role, addresses::address);
        if nodes != 2 {
            return value.reject(Fault::new(
                format!("`tiebreaker` is for exactly two nodes, and this config has {nodes}"),
                "remove it; three etcd members can lose one and need no tiebreaker",
            ));
        }
        if vips > MAX_TIEBREAKER_VIPS {
            return value.reject(Fault::new(
                format!(
                    "this config has {vips} VIPs, and `tiebreaker` allows {MAX_TIEBREAKER_VIPS}"
                ),
                "put several addresses in one VIP, or replace it with an [[etcd.witness]]",
            ));
        }
        address
    }
}
