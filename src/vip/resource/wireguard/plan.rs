//! These pure functions find the peer that an address belongs with, and the edits that put it
//! there.

use std::fmt;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;

use crate::config::Node;
use crate::sys::network::host_prefix;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(pub [u8; 32]);

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub key: Key,
    /// These are the peer's AllowedIPs, each with its prefix length.
    pub allowed: Vec<(IpAddr, u8)>,
}

/// WireGuard keeps a prefix with one peer only, so giving it to one takes it from any other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// This edit does nothing if the peer has gone in the meantime.
    Give(Key, IpAddr),
    CreateWith(Key, IpAddr),
    Remove(Key),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoPeer {
    #[error("no peer has the wireguard_key of {0}")]
    WithKey(String),
    #[error("no peer's AllowedIPs contain {1}, the address of {0}")]
    WithAddress(String, IpAddr),
}

/// An entry is dropped by giving it to this peer, whose private key nobody has, and removing the
/// peer. In Debian's releases the only other way is to empty the old peer's list and refill it.
const SINK: Key = Key(*b"holdfast drops an address here..");

/// Returns the key of the peer through which `node` is reached.
pub fn peer_of(node: &Node, peers: &[Peer]) -> Result<Key, NoPeer> {
    if let Some(wanted) = &node.wireguard_key {
        let mut keys = peers.iter().map(|peer| peer.key);
        return keys
            .find(|key| key.to_string() == *wanted)
            .ok_or_else(|| NoPeer::WithKey(node.name.clone()));
    }
    peers
        .iter()
        .flat_map(|peer| peer.allowed.iter().map(|&prefix| (peer.key, prefix)))
        .filter(|&(_, (network, length))| {
            IpNet::new(network, length).is_ok_and(|it| it.contains(&node.address))
        })
        .max_by_key(|&(_, (_, length))| length)
        .map(|(key, _)| key)
        .ok_or_else(|| NoPeer::WithAddress(node.name.clone(), node.address))
}

/// Returns the edits that leave `address` with the peer `to`, or with none. There are no edits if
/// that is already so.
pub fn edits(peers: &[Peer], address: IpAddr, to: Option<Key>) -> Vec<Edit> {
    let entry = (address, host_prefix(address));
    let owner = peers.iter().find(|peer| peer.allowed.contains(&entry));
    match to {
        _ if owner.map(|peer| peer.key) == to => Vec::new(),
        Some(key) => vec![Edit::Give(key, address)],
        None => vec![Edit::CreateWith(SINK, address), Edit::Remove(SINK)],
    }
}

impl NoPeer {
    pub fn fix(&self) -> String {
        let (Self::WithKey(node) | Self::WithAddress(node, _)) = self;
        format!("add {node} as a peer, or set wireguard_key in its [[node]] to its public key")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u8) -> Key {
        Key([number; 32])
    }

    fn peers() -> Vec<Peer> {
        let lists: [&[(&str, u8)]; 3] = [
            &[("fd00::", 64), ("0.0.0.0", 0)],
            &[("fd00::12", 128), ("fd00::50", 128)],
            &[("fd00::10", 124), ("10.0.0.0", 8)],
        ];
        let peer = |(number, list): (u8, &[(&str, u8)])| Peer {
            key: key(number),
            allowed: list.iter().map(|it| (ip(it.0), it.1)).collect(),
        };
        (1..).zip(lists).map(peer).collect()
    }

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    fn find(address: &str, wireguard_key: Option<Key>) -> Result<Key, NoPeer> {
        let node = Node {
            name: "n".into(),
            address: ip(address),
            wireguard_key: wireguard_key.map(|key| key.to_string()),
        };
        peer_of(&node, &peers())
    }

    #[test]
    fn the_most_specific_prefix_of_the_same_family_tells_the_peer() {
        assert_eq!(find("fd00::12", None), Ok(key(2)));
        assert_eq!(find("fd00::13", None), Ok(key(3)));
        assert_eq!(find("fd00::23", None), Ok(key(1)));
        assert_eq!(find("10.1.2.3", None), Ok(key(3)));
        assert_eq!(find("192.0.2.1", None), Ok(key(1)));
        assert!(find("fd01::12", None).is_err());
    }

    #[test]
    fn a_configured_key_is_never_second_guessed() {
        assert_eq!(find("fd00::12", Some(key(3))), Ok(key(3)));
        assert_eq!(
            find("fd00::12", Some(key(9))),
            Err(NoPeer::WithKey("n".into()))
        );
    }

    #[test]
    fn an_address_in_its_place_needs_no_edit() {
        assert_eq!(edits(&peers(), ip("fd00::50"), Some(key(2))), []);
        assert_eq!(edits(&peers(), ip("fd00::51"), None), []);
        // A wider prefix that begins at the address is not holdfast's.
        assert_eq!(edits(&peers(), ip("fd00::10"), None), []);
    }

    #[test]
    fn no_edit_names_the_peer_that_loses_the_address() {
        let vip = ip("fd00::50");
        assert_eq!(
            edits(&peers(), vip, Some(key(3))),
            [Edit::Give(key(3), vip)]
        );
        assert_eq!(
            edits(&peers(), vip, None),
            [Edit::CreateWith(SINK, vip), Edit::Remove(SINK)]
        );
    }
}
