//! The doctor checks the VIPs' interfaces, and the peers of those that are WireGuard's.

use anyhow::{Context, Result};

use super::Finding;
use crate::config::Node;
use crate::config::model::{Cluster, Part, Vip};
use crate::sys::netlink;
use crate::sys::network::Network;
use crate::sys::site::names;
use crate::vip::resource::wireguard::{self, Peer};

pub async fn examine(cluster: &Cluster, me: &Node) -> Result<Vec<Finding>> {
    let network = netlink::network();
    let network = network.context("cannot list this node's interfaces")?;
    let mut findings = Vec::new();
    for vip in &cluster.vips {
        let is_used = |it: &&Part| it.wireguard || vip.candidates.contains(&me.name);
        for part in vip.parts.iter().filter(is_used) {
            let interface = part.interface.on(&me.name);
            match link(&part.name, interface, &network) {
                None if part.wireguard => {
                    let peers = wireguard::peers(interface).await;
                    findings.extend(mesh(cluster, me, vip, part, peers));
                }
                finding => findings.extend(finding),
            }
        }
    }
    Ok(findings)
}

fn link(name: &str, interface: &str, network: &Network) -> Option<Finding> {
    match network.links.get(interface) {
        Some(true) => None,
        Some(false) => Some(Finding::new(
            "link-down",
            format!("{interface}, the interface of {name}, is down or has no carrier"),
            format!("run `ip link set {interface} up`, and check its cable or parent link"),
        )),
        None => {
            let present = names(network.links.keys());
            Some(Finding::new(
                "no-interface",
                format!("{name} is configured on {interface}, and there is no such interface"),
                format!("create it, or set `interface` to one of {present}"),
            ))
        }
    }
}

fn mesh(
    cluster: &Cluster,
    me: &Node,
    vip: &Vip,
    part: &Part,
    peers: Result<Vec<Peer>>,
) -> Vec<Finding> {
    let (name, interface) = (&part.name, part.interface.on(&me.name));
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
