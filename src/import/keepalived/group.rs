//! Reads what keepalived moves as one on a node: a sync group, or an instance outside any.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::File;
use super::addresses::{Address, Link};
use super::election::Election;
use super::globals::Globals;
use super::notify::Notifications;
use super::protocol::{self, Protocol};
use super::routes::{self, Line, RulePriorities};
use super::tracking::{Track, Tracker};
use super::tree::Statement;
use crate::config::limits::MAX_ADDRESSES;
use crate::import::draft::{Route, Rule};

pub struct Group<'a> {
    /// The sync group, or else the instance.
    pub head: &'a Statement,
    /// There is one for each instance, in the order of their router ids.
    pub protocols: Vec<Protocol<'a>>,
    pub election: Election<'a>,
    /// There is at least one.
    pub addresses: Vec<Address<'a>>,
    pub routes: Vec<Line<'a, Route>>,
    pub rules: Vec<Line<'a, Rule>>,
    pub tracks: Vec<Track<'a>>,
    pub notifications: Notifications<'a>,
}

pub struct Instance<'a> {
    pub link: Link<'a>,
    pub addresses: Vec<Address<'a>>,
    pub routes: Vec<Line<'a, Route>>,
    pub rules: Vec<Line<'a, Rule>>,
}

pub fn read<'a>(file: &'a File, globals: &Globals<'a>) -> Result<Vec<Group<'a>>> {
    let mut tracker = Tracker::new(&file.root, globals);
    let statements = named(file.root.all(&["vrrp_instance"]));
    let priorities = RulePriorities::new(&file.root, &statements);
    let (mut all, mut taken) = (Vec::new(), BTreeSet::new());
    for statement in statements {
        let link = Link::new(Protocol::read(statement, globals));
        let addresses = addresses(&link, globals, &mut taken);
        ensure!(
            taken.len() <= MAX_ADDRESSES,
            "{} has more than {MAX_ADDRESSES} virtual addresses",
            file.name
        );
        all.push((link, addresses));
    }
    protocol::review(&Vec::from_iter(all.iter().map(|it| &it.0.protocol)));
    let mut groups = Vec::new();
    for (head, members) in groups_of(&file.root, all) {
        let mut owners = Vec::from_iter(members.iter().map(|it| it.0.protocol.instance));
        if head.keyword() == "vrrp_sync_group" {
            owners.push(head);
        }
        if members.iter().all(|it| it.1.is_empty()) {
            let text = "it has no address that holdfast can carry, and a VIP needs one";
            owners.iter().for_each(|it| it.refuse(text));
            continue;
        }
        for owner in &owners {
            owner.carry();
            globals.report_mail(owner);
            globals.scripts.review_repeats(owner);
        }
        let read = |(link, addresses)| Instance::read(link, addresses, &priorities);
        let instances: Vec<_> = members.into_iter().map(read).collect();
        let tracks = tracker.tracks(head, &instances);
        let mut group = Group {
            head,
            protocols: Vec::new(),
            election: Election::read(&instances),
            addresses: Vec::new(),
            routes: Vec::new(),
            rules: Vec::new(),
            notifications: Notifications::read(&owners, &tracks, globals),
            tracks,
        };
        for instance in instances {
            group.protocols.push(instance.link.protocol);
            group.addresses.extend(instance.addresses);
            group.routes.extend(instance.routes);
            group.rules.extend(instance.rules);
        }
        group.protocols.sort_by_key(|it| (it.router_id, it.is_ipv4));
        groups.push(group);
    }
    Ok(groups)
}

impl<'a> Instance<'a> {
    fn read(link: Link<'a>, addresses: Vec<Address<'a>>, priorities: &RulePriorities) -> Self {
        let entries = |keyword| link.protocol.instance.entries(keyword);
        Self {
            routes: entries(&["virtual_routes"])
                .filter_map(|it| routes::route(it, &link))
                .collect(),
            rules: entries(&["virtual_rules"])
                .filter_map(|it| routes::rule(it, &link, priorities))
                .collect(),
            addresses,
            link,
        }
    }

    pub fn statement(&self) -> &'a Statement {
        self.link.protocol.instance
    }
}

impl Group<'_> {
    /// Tells whether `other`, which is another node's, takes part in the same election.
    pub fn matches(&self, other: &Group) -> bool {
        let (own, theirs) = (&self.protocols[0], &other.protocols[0]);
        let is_shared = |address: &Address| other.address(address).is_some();
        self.addresses.iter().any(is_shared)
            || (own.instance.words == theirs.instance.words && own.router_id == theirs.router_id)
    }

    /// Returns this node's line for an address that another node has.
    pub fn address(&self, other: &Address) -> Option<&Address<'_>> {
        self.addresses
            .iter()
            .find(|it| it.net.addr() == other.net.addr())
    }
}

/// Returns an instance's addresses that are not yet `taken`. It stops once those are too many.
fn addresses<'a>(
    link: &Link<'a>,
    globals: &Globals,
    taken: &mut BTreeSet<IpAddr>,
) -> Vec<Address<'a>> {
    let mut addresses = Vec::new();
    for (keyword, is_advertised) in [
        (&["virtual_ipaddress"], true),
        (&["virtual_ipaddress_excluded"], false),
    ] {
        for entry in link.protocol.instance.entries(keyword) {
            match link.address(entry, is_advertised, globals) {
                Some(address) if taken.insert(address.net.addr()) => addresses.push(address),
                Some(_) => entry.refuse("an earlier line already has this address"),
                None => {}
            }
            if taken.len() > MAX_ADDRESSES {
                return addresses;
            }
        }
    }
    addresses
}

/// Returns the `blocks` that keepalived heeds, which have a name of their own.
fn named<'a>(blocks: impl Iterator<Item = &'a Statement>) -> Vec<&'a Statement> {
    let mut names = BTreeSet::new();
    let is_first = |it: &&'a Statement| {
        let is_first = names.insert(&it.words[1]);
        if !is_first {
            it.ignore("an earlier block has this name, so keepalived ignores it too");
        }
        is_first
    };
    let all = blocks.filter(|it| it.words.len() == 2);
    all.filter(is_first).collect()
}

type Member<'a> = (Link<'a>, Vec<Address<'a>>);

/// Returns the head and the members of each group, sync groups first.
fn groups_of<'a>(
    root: &'a Statement,
    all: Vec<Member<'a>>,
) -> Vec<(&'a Statement, Vec<Member<'a>>)> {
    const EMPTY: &str = "it has no instance, so keepalived ignores it too";
    let statements: Vec<_> = all.iter().map(|it| it.0.protocol.instance).collect();
    let mut free: BTreeMap<_, _> = statements.iter().map(|it| &it.words[1]).zip(all).collect();
    let mut groups = Vec::new();
    let has_members = |group: &&Statement| {
        let has_members = group.within(&["group"]).next().is_some();
        if !has_members {
            group.ignore(EMPTY);
        }
        has_members
    };
    for group in named(root.all(&["vrrp_sync_group"]).filter(has_members)) {
        let mut members = Vec::new();
        for extra in group.all(&["group"]).skip(1) {
            extra.warn(
                "keepalived reads only the first list, and its closing brace ends the sync group",
            );
        }
        for entry in group.entries(&["group"]) {
            entry.carry();
            for name in &entry.words {
                match free.remove(name) {
                    Some(member) => members.push(member),
                    None => entry.ignore(
                        "it names an instance that is not defined or is in another group, which keepalived ignores too",
                    ),
                }
            }
        }
        match members.is_empty() {
            true => group.ignore(EMPTY),
            false => groups.push((group, members)),
        }
    }
    let alone = |it: &'a Statement| Some((it, vec![free.remove(&it.words[1])?]));
    groups.extend(statements.into_iter().filter_map(alone));
    groups
}
