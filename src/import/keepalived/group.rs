//! Reads what keepalived moves as one on a node: a sync group, or an instance outside any.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::File;
use super::addresses::{Address, Link};
use super::election::Election;
use super::globals::Globals;
use super::notify::Notifications;
use super::routes::{FIRST_RULE_PRIORITY, Route};
use super::tracking::{Track, Tracker};
use super::tree::Statement;
use crate::config::limits::MAX_ADDRESSES;

pub struct Group<'a> {
    /// This is the sync group, or else the instance.
    pub head: &'a Statement,
    /// There is at least one.
    pub instances: Vec<&'a Statement>,
    pub election: Election<'a>,
    /// There is at least one.
    pub addresses: Vec<Address<'a>>,
    pub routes: Vec<Route<'a>>,
    pub rules: Vec<Route<'a>>,
    pub tracks: Vec<Track<'a>>,
    pub notifications: Notifications<'a>,
}

pub fn read<'a>(file: &'a File, globals: &Globals<'a>) -> Result<Vec<Group<'a>>> {
    let mut tracker = Tracker::new(&file.root, globals);
    let (mut groups, mut taken) = (Vec::new(), BTreeSet::new());
    let mut rule_priority = FIRST_RULE_PRIORITY;
    for (head, instances) in members(&file.root) {
        let links: Vec<_> = instances.iter().map(|it| Link::read(it, globals)).collect();
        let mut addresses = Vec::new();
        for link in &links {
            for entry in link
                .instance
                .entries(&["virtual_ipaddress", "virtual_ipaddress_excluded"])
            {
                match link.address(entry, globals) {
                    Some(address) if taken.insert(address.net.addr()) => addresses.push(address),
                    Some(_) => entry.refuse("an earlier line already has this address"),
                    None => {}
                }
                ensure!(
                    taken.len() <= MAX_ADDRESSES,
                    "{} has more than {MAX_ADDRESSES} virtual addresses",
                    file.name
                );
            }
        }
        let mut owners = instances.clone();
        if head.keyword() == "vrrp_sync_group" {
            owners.push(head);
        }
        if addresses.is_empty() {
            let text = "it has no address that holdfast can carry, and a VIP needs one";
            owners.iter().for_each(|it| it.refuse(text));
            continue;
        }
        for owner in &owners {
            owner.carry();
            globals.report_mail(owner);
        }
        let election = Election::read(&instances, globals);
        let tracks = tracker.tracks(head, &links, &addresses, election.priority);
        let entries = |keyword| {
            let of = move |link| Link::entries(link, keyword);
            links.iter().flat_map(of)
        };
        groups.push(Group {
            head,
            notifications: Notifications::read(&owners, &tracks, globals),
            routes: entries(&["virtual_routes"])
                .filter_map(|(link, entry)| Route::read(entry, link))
                .collect(),
            rules: entries(&["virtual_rules"])
                .filter_map(|(_, entry)| Route::read_rule(entry, &mut rule_priority))
                .collect(),
            instances,
            election,
            addresses,
            tracks,
        });
    }
    Ok(groups)
}

impl Group<'_> {
    /// Tells whether `other`, which is another node's, takes part in the same election.
    pub fn matches(&self, other: &Group) -> bool {
        let identity = |group: &Group| {
            let instance = group.instances[0];
            let id = instance.get("virtual_router_id").map(|it| it.words.clone());
            (instance.words.clone(), id)
        };
        let is_shared = |address: &Address| other.address(address).is_some();
        self.addresses.iter().any(is_shared) || identity(self) == identity(other)
    }

    /// Returns this node's line for an address that another node has.
    pub fn address(&self, other: &Address) -> Option<&Address<'_>> {
        self.addresses
            .iter()
            .find(|it| it.net.addr() == other.net.addr())
    }
}

/// Returns the head and the instances of each group.
fn members(root: &Statement) -> Vec<(&Statement, Vec<&Statement>)> {
    let named = |keyword| root.all(keyword).filter(|it| it.words.len() == 2);
    let mut free = BTreeMap::new();
    for instance in named(&["vrrp_instance"]) {
        if !std::ptr::eq(
            *free.entry(&instance.words[1]).or_insert(instance),
            instance,
        ) {
            instance.ignore("an earlier instance has this name, so keepalived ignores it too");
        }
    }
    let mut groups = Vec::new();
    for group in named(&["vrrp_sync_group"]) {
        let mut instances = Vec::new();
        for entry in group.entries(&["group"]) {
            entry.carry();
            for name in &entry.words {
                match free.remove(name) {
                    Some(instance) => instances.push(instance),
                    None => entry.refuse(
                        "it names an instance that is not defined, or that is in another group",
                    ),
                }
            }
        }
        groups.push((group, instances));
    }
    let is_free = |it: &&Statement| {
        free.get(&it.words[1])
            .is_some_and(|first| std::ptr::eq(*first, *it))
    };
    groups.extend(
        named(&["vrrp_instance"])
            .filter(is_free)
            .map(|instance| (instance, vec![instance])),
    );
    groups
}
