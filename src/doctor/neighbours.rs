//! The doctor suggests a `neighbour` check where nothing else would notice a link that is up but
//! passes no traffic.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::Finding;
use crate::config::model::{Cluster, Part, Probe, Vip};
use crate::config::{host_of, is_loopback};
use crate::sys::network::Network;
use crate::sys::{links, netlink};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// `vips` are those that node `me` may carry.
pub async fn suggest(cluster: &Cluster, me: &str, vips: &[&Vip]) -> Result<Vec<Finding>> {
    let network = netlink::network().context("cannot list this node's interfaces")?;
    let hosts = cluster.etcd.endpoints.iter().map(|it| host_of(it));
    let sources = join_all(hosts.filter(|it| !is_loopback(it)).map(source_for)).await;
    let used = network.addresses.iter();
    let used = used.filter(|it| sources.contains(&Some(it.address)));
    let to_etcd = BTreeSet::from_iter(used.map(|it| it.interface.clone()));
    let mut findings = Vec::new();
    for vip in vips.iter().filter(|it| it.candidates.len() > 1) {
        let unwatched = vip.parts.iter().filter(|it| !has_check(vip, it, me));
        findings.extend(unwatched.filter_map(|part| {
            let interface = links::primary_name(part.interface.on(me));
            judge(&part.name, &interface, &to_etcd, &network)
        }));
    }
    Ok(findings)
}

/// Returns the address from which this node would reach `host`. It sends nothing to that host.
async fn source_for(host: &str) -> Option<IpAddr> {
    let found = timeout(LOOKUP_TIMEOUT, lookup_host((host, 1))).await;
    let target = found.ok()?.ok()?.next()?;
    let any = if target.is_ipv4() { "0.0.0.0" } else { "::" };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|it| !it.is_loopback())
}

fn has_check(vip: &Vip, part: &Part, me: &str) -> bool {
    vip.checks.iter().any(|check| {
        matches!(&check.probe, Probe::Neighbour { interface, .. } if interface.on(me) == part.interface.on(me))
    })
}

fn judge(
    vip: &str,
    interface: &str,
    to_etcd: &BTreeSet<String>,
    network: &Network,
) -> Option<Finding> {
    let has_neighbours =
        network.links.contains_key(interface) && !network.without_neighbours.contains(interface);
    let other = to_etcd.first()?;
    (has_neighbours && !to_etcd.contains(interface)).then(|| {
        Finding::new(
            "no-neighbour-check",
            format!(
                "{vip} is on {interface} and etcd is reached over {other}, so the VIP would stay \
                 here if {interface} kept its carrier and passed no traffic"
            ),
            format!(
                "give {vip} a [[vip.check]] with soft = true, and `neighbour` set to the address \
                 of the gateway on {interface}"
            ),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ethernet_link_that_does_not_lead_to_etcd_needs_the_check() {
        let mut network = Network::default();
        let links = ["eth0", "eth1", "wg0"].map(|it| (it.to_owned(), true));
        network.links.extend(links);
        network.without_neighbours.insert("wg0".to_owned());
        let to_etcd = BTreeSet::from(["eth0".to_owned()]);
        let suggested = ["eth0", "eth1", "wg0", "eth9"]
            .map(|interface| judge("web", interface, &to_etcd, &network).is_some());
        assert_eq!(suggested, [false, true, false, false]);
        assert!(judge("web", "eth1", &BTreeSet::new(), &network).is_none());
    }
}
