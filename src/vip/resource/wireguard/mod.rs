//! This resource keeps each WireGuard VIP in the AllowedIPs of its holder's peer.

mod device;
mod kernel;
mod plan;
mod record;
mod userspace;

use std::net::IpAddr;

use anyhow::{Context, Result, bail};

pub use device::peers;
pub use plan::{Peer, peer_of};

use crate::config::Node;
use crate::config::model::{Cluster, Part};
use crate::sys::log;
use plan::{Edit, Key};
use record::Entries;

/// A move gives one address to a peer, or takes it from all of them.
#[derive(Debug, PartialEq)]
struct Move {
    address: IpAddr,
    to: Option<Key>,
    edits: Vec<Edit>,
}

/// Records the config's addresses before any is given to a peer, so that [`sweep`] can find them
/// after the config has changed.
pub fn remember(cluster: &Cluster, me: &str) -> Result<()> {
    record::save(&record::load() | &entries(cluster, me))
}

/// Takes from the peers every address that holdfast steered and `cluster` no longer has.
pub async fn sweep(site: Option<(&Cluster, &str)>) -> Result<()> {
    let recorded = record::load();
    let wanted = site.map_or_else(Entries::new, |(cluster, me)| entries(cluster, me));
    for (interface, address) in &recorded - &wanted {
        if device::exists(&interface) {
            for Move { edits, .. } in moves(&[address], None, &peers(&interface).await?) {
                device::apply(&interface, &edits).await?;
                log::info(format_args!(
                    "removed {address}, no longer a VIP, from the peers of {interface}"
                ));
            }
        }
    }
    record::save(&recorded & &wanted)
}

fn entries(cluster: &Cluster, me: &str) -> Entries {
    let places = cluster
        .parts()
        .filter(|it| it.wireguard)
        .flat_map(|it| it.places(me));
    places
        .map(|(address, place)| (place.interface, address))
        .collect()
}

/// Leaves the addresses of `part` with the peer of `holder`, or with no peer if that is this node.
pub async fn steer(cluster: &Cluster, me: &str, part: &Part, holder: &str) -> Result<()> {
    let (name, interface) = (&part.name, part.interface.on(me));
    let node = cluster.nodes.iter().find(|node| node.name == holder);
    let node =
        node.with_context(|| format!("its holder, {holder}, is not in this node's config"))?;
    let node = (holder != me).then_some(node);
    let peers = peers(interface).await?;
    for Move { address, to, edits } in moves(&Vec::from_iter(part.ips()), node, &peers) {
        device::apply(interface, &edits).await?;
        let peer = to.map_or("no peer".to_owned(), |key| format!("peer {key}"));
        log::info(format_args!(
            "{name}: {holder} holds it, so {address} is now with {peer} of {interface}"
        ));
    }
    if let Some(Err(missing)) = node.map(|node| peer_of(node, &peers)) {
        let fix = missing.fix();
        bail!("cannot reach its holder through {interface}: {missing}; {fix}");
    }
    Ok(())
}

/// The addresses belong with the peer of `node`, or with no peer if that is `None`.
fn moves(addresses: &[IpAddr], node: Option<&Node>, peers: &[Peer]) -> Vec<Move> {
    // Even if no peer leads to the holder, an address must not stay with one that has lost it.
    let to = node.and_then(|node| peer_of(node, peers).ok());
    let moves = addresses.iter().map(|&address| Move {
        address,
        to,
        edits: plan::edits(peers, address, to),
    });
    moves.filter(|it| !it.edits.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_leaves_its_old_peer_even_if_no_peer_leads_to_the_holder() {
        let addresses: [IpAddr; 2] = [[10, 0, 0, 50].into(), [10, 0, 0, 51].into()];
        let peers = vec![Peer {
            key: Key([1; 32]),
            allowed: vec![([10, 0, 0, 1].into(), 32), (addresses[0], 32)],
        }];
        let moves = |host| {
            let node = Node {
                name: "holder".into(),
                address: [10, 0, 0, host].into(),
                wireguard_key: None,
            };
            let planned = moves(&addresses, Some(&node), &peers).into_iter();
            Vec::from_iter(planned.map(|it| (it.address, it.to)))
        };
        assert_eq!(moves(1), [(addresses[1], Some(peers[0].key))]);
        assert_eq!(moves(2), [(addresses[0], None)]);
    }
}
