//! Reads what a file tells about its own node and the others.

use std::net::IpAddr;

use super::group::Group;
use super::tree::Statement;
use super::{File, election};
use crate::config::addresses;
use crate::config::limits::MAX_NODES;
use crate::import::network;
use crate::import::roster::{Clues, Roster};

const SOURCES: &[&str] = &["unicast_src_ip", "mcast_src_ip"];

pub fn clues(file: &File, groups: &[Group]) -> Clues {
    // Instances can be on different networks, so every node must choose the same one.
    let instance = file
        .root
        .all(&["vrrp_instance"])
        .filter(|it| source(it).is_some() || !peers(it).is_empty())
        .min_by_key(|it| {
            let id = it.get("virtual_router_id").map(Statement::arguments);
            (peers(it).is_empty(), id)
        });
    let address = instance.and_then(source);
    let mut peers = instance.map(peers).unwrap_or_default();
    peers.retain(|&it| Some(it) != address);
    let router_id = file
        .root
        .entries(&["global_defs"])
        .filter(|it| it.keyword() == "router_id")
        .find_map(|it| it.words.get(1).cloned());
    Clues {
        file: file.name.clone(),
        name: file
            .id
            .clone()
            .or(router_id.filter(|it| !file.redactor.reveals(it, true))),
        address,
        peers,
        priority: groups.first().map_or(0, |it| it.election.priority),
        is_standby: election::leads(groups).first() == Some(&false),
    }
}

/// Says what became of each line that has a node's address.
pub fn settle(root: &Statement, roster: &Roster) {
    let candidates = roster.owners.len() + roster.unseen.len();
    for instance in root.all(&["vrrp_instance"]) {
        let own = source(instance);
        let peers = Vec::from_iter(instance.entries(&["unicast_peer"]));
        let is_other = |peer: &Statement| own.is_none() || address(peer, 0) != own;
        let others = peers.iter().filter(|it| is_other(it)).count();
        if let Some(list) = instance.all(&["unicast_peer"]).next() {
            if others >= roster.nodes.len() {
                list.change("it lists more machines than the config has nodes");
            } else if others + 1 < candidates {
                list.assume("the nodes that it does not list may carry the VIP too; if not, narrow `candidates`");
            }
        }
        let sources = instance.all(SOURCES).map(|it| (it, 1));
        for (statement, at) in peers.into_iter().map(|it| (it, 0)).chain(sources) {
            match statement.words.get(at).and_then(|it| network::parse(it)) {
                Some(it) if roster.has_address(it.addr()) => statement.carry(),
                Some(_) => statement.ignore("a [[node]] has one address, and none has this one"),
                None => statement.refuse("this is not an address"),
            }
        }
    }
}

fn source(instance: &Statement) -> Option<IpAddr> {
    address(instance.all(SOURCES).next_back()?, 1)
}

fn peers(instance: &Statement) -> Vec<IpAddr> {
    let entries = instance.entries(&["unicast_peer"]).take(MAX_NODES);
    entries.filter_map(|it| address(it, 0)).collect()
}

/// keepalived ignores a prefix length after a node's address.
fn address(statement: &Statement, at: usize) -> Option<IpAddr> {
    let ip = network::parse(statement.words.get(at)?)?.addr();
    addresses::address(&ip.to_string()).ok()
}
