//! The doctor checks the VIPs' interfaces, and the peers of those that are WireGuard's.

use anyhow::{Context, Result};

use super::Finding;
use crate::config::{Cluster, Node, Vip};
use crate::sys::netlink;
use crate::sys::network::Network;
use crate::vip::resource::wireguard::{self, Peer};

pub async fn examine(cluster: &Cluster, me: &Node) -> Result<Vec<Finding>> {
    let network = netlink::network();
    let network = network.context("cannot list this node's interfaces")?;
    let is_used = |vip: &&Vip| vip.wireguard || vip.candidates.contains(&me.name);
    let mut findings = Vec::new();
    for vip in cluster.vips.iter().filter(is_used) {
        match link(vip, &network) {
            None if vip.wireguard => {
                let peers = wireguard::peers(&vip.interface).await;
                findings.extend(mesh(cluster, me, vip, peers));
            }
            finding => findings.extend(finding),
        }
    }
    Ok(findings)
}

fn link(vip: &Vip, network: &Network) -> Option<Finding> {
    let (name, interface) = (&vip.name, &vip.interface);
    match network.links.get(interface) {
        Some(true) => None,
        Some(false) => Some(Finding::new(
            "link-down",
            format!("{interface}, the interface of {name}, is down or has no carrier"),
            format!("run `ip link set {interface} up`, and check its cable or parent link"),
        )),
        None => {
            let present: Vec<_> = network.links.keys().map(String::as_str).collect();
            Some(Finding::new(
                "no-interface",
                format!("{name} is configured on {interface}, and there is no such interface"),
                format!(
                    "create it, or set `interface` to one of {}",
                    present.join(", ")
                ),
            ))
        }
    }
}

fn mesh(cluster: &Cluster, me: &Node, vip: &Vip, peers: Result<Vec<Peer>>) -> Vec<Finding> {
    let (name, interface) = (&vip.name, &vip.interface);
    let peers = match peers {
        Ok(peers) => peers,
        Err(error) => {
            let fix = format!("bring WireGuard up on it, or remove `wireguard = true` from {name}");
            return vec![Finding::new("wireguard", format!("{error:#}"), fix)];
        }
    };
    let others = cluster.nodes.iter().filter(|&node| node != me);
    others
        .filter(|node| vip.candidates.contains(&node.name))
        .filter_map(|node| wireguard::peer_of(node, &peers).err())
        .map(|missing| {
            let problem = format!("{name} cannot be followed on {interface}: {missing}");
            Finding::new("wireguard", problem, missing.fix())
        })
        .collect()
}
