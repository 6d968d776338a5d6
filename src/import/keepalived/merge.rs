//! Merges the groups that the nodes have in common into VIPs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;

use super::addresses::Address;
use super::globals::duration;
use super::group::Group;
use super::routes::Line;
use super::{election, notify, weights};
use crate::config::limits::{MAX_ENTRIES, MAX_VIP_ADDRESSES};
use crate::config::model::{self, Mac};
use crate::import::draft::{Draft, Interfaces, Route, Vip, free_name, todo};
use crate::import::network;

/// One election, as each node that takes part has it.
struct Shared<'a> {
    /// Each group comes with its node. The most preferred comes first.
    members: Vec<(usize, &'a Group<'a>)>,
    /// Including the nodes whose files are not given.
    candidates: Vec<usize>,
}

/// A part has those addresses of a group that can be in one `[[vip]]`.
struct Part<'a> {
    interface: Interfaces,
    mac: Option<Mac>,
    addresses: Vec<&'a Address<'a>>,
}

/// The config allows each of these in one VIP only.
#[derive(Default)]
struct Taken {
    addresses: BTreeSet<IpAddr>,
    units: BTreeSet<String>,
    macs: BTreeSet<Mac>,
    routing: BTreeSet<String>,
}

/// Adds the VIPs to `draft`. `files` has the groups of each of its inputs.
pub fn vips(files: &[Vec<Group>], draft: &mut Draft) {
    let mut taken = Taken::default();
    for shared in elections(files, draft) {
        let addresses = shared.addresses(draft, &mut taken);
        let ranked: Vec<_> = shared.members.iter().map(|it| it.1).collect();
        let head = ranked[0].head;
        election::review(&ranked);
        let mut comments = vec![format!("{}, {}", head.keyword(), head.place)];
        if addresses.len() > MAX_VIP_ADDRESSES {
            let text = "at most 32 addresses move together, so this is several VIPs, which can be on different nodes";
            head.change(text);
            comments.push(todo(text));
        }
        let failback = election::failback(&Vec::from_iter(ranked.iter().map(|it| &it.election)));
        let checks = weights::checks(&ranked);
        for (index, chunk) in addresses.chunks(MAX_VIP_ADDRESSES).enumerate() {
            let first = draft.vips.len();
            for part in shared.parts(chunk, draft) {
                let mut vip = part.vip(&head.words[1], draft, &mut taken);
                vip.follows = draft.vips.get(first).map(|it| it.name.clone());
                draft.vips.push(vip);
            }
            let leader = &mut draft.vips[first];
            (leader.comments, leader.checks) = (comments.clone(), checks.clone());
            (leader.candidates, leader.failback) = (shared.candidates.clone(), failback);
            if index == 0 {
                shared.add_scripts(first, draft, &mut taken);
                shared.add_routes(first, draft, &mut taken);
            }
        }
    }
}

fn elections<'a>(files: &'a [Vec<Group<'a>>], draft: &Draft) -> Vec<Shared<'a>> {
    let roster = &draft.roster;
    let mut all: Vec<Vec<(usize, &Group)>> = Vec::new();
    for (groups, &node) in files.iter().zip(&roster.owners) {
        for group in groups {
            let is_same = |members: &&mut Vec<(usize, &Group)>| {
                members.iter().all(|it| it.0 != node) && members[0].1.matches(group)
            };
            match all.iter_mut().find(is_same) {
                Some(members) => members.push((node, group)),
                None => all.push(vec![(node, group)]),
            }
        }
    }
    let leads = election::leads(&files[0]);
    let rank = |(index, mut members): (usize, Vec<(usize, &'a Group)>)| {
        // Of equal priorities, the node that starts as master is the first to have the VIP.
        members.sort_by_key(|(node, it)| {
            (
                Reverse((it.election.priority, it.election.starts_as_master)),
                *node,
            )
        });
        let (node, group) = members[0];
        let statement = group.election.statement;
        let mut candidates = Vec::from_iter(members.iter().map(|it| it.0));
        candidates.extend(&roster.unseen);
        if files.len() == 1 {
            candidates.sort();
            if leads.contains(&true) && leads.contains(&false) {
                candidates.retain(|it| *it != node);
                candidates.insert(usize::from(!leads[index]).min(candidates.len()), node);
            }
        }
        if !roster.unseen.is_empty() {
            statement.assume("the nodes whose files are not given rank as the config has them, and are otherwise set up like this one");
        }
        Shared {
            members,
            candidates,
        }
    };
    all.into_iter().enumerate().map(rank).collect()
}

impl<'a> Shared<'a> {
    /// Returns each address once, as the most preferred node that has it writes it.
    fn addresses(&self, draft: &Draft, taken: &mut Taken) -> Vec<&'a Address<'a>> {
        let mut addresses: Vec<&Address> = Vec::new();
        for address in self.members.iter().flat_map(|it| &it.1.addresses) {
            let (ip, entry) = (address.net.addr(), address.entry);
            if let Some(known) = addresses.iter().find(|it| it.net.addr() == ip) {
                if (known.net, &known.label, &known.mac)
                    != (address.net, &address.label, &address.mac)
                {
                    entry.change("a more preferred node has another prefix length, label or MAC, which now holds for all");
                }
            } else if draft.roster.has_address(ip) || !taken.addresses.insert(ip) {
                entry.refuse("a node or another VIP already has this address");
            } else {
                if self
                    .members
                    .iter()
                    .any(|it| it.1.address(address).is_none())
                {
                    entry.change(
                        "another node's file lacks this address, and now any holder carries it",
                    );
                }
                addresses.push(address);
            }
        }
        addresses
    }

    fn parts(&self, addresses: &[&'a Address<'a>], draft: &Draft) -> Vec<Part<'a>> {
        let mut parts: Vec<Part> = Vec::new();
        for &address in addresses {
            let interface = self.interfaces(draft, &address.interface, |group| {
                let own = group.address(address).unwrap_or(&group.addresses[0]);
                Some(own.interface.clone())
            });
            let mac = address.mac;
            match parts
                .iter_mut()
                .find(|it| it.interface == interface && it.mac == mac)
            {
                Some(part) => part.addresses.push(address),
                None => parts.push(Part {
                    interface,
                    mac,
                    addresses: vec![address],
                }),
            }
        }
        parts
    }

    /// Returns each candidate's interface: the one that `find` gets from its file, or else `usual`.
    fn interfaces(
        &self,
        draft: &Draft,
        usual: &Option<String>,
        find: impl Fn(&Group) -> Option<Option<String>>,
    ) -> Interfaces {
        let of = |&node: &usize| {
            let member = self.members.iter().find(|it| it.0 == node);
            let name = member.and_then(|it| find(it.1)).unwrap_or(usual.clone());
            (draft.roster.nodes[node].name.clone(), name)
        };
        Interfaces(self.candidates.iter().map(of).collect())
    }

    /// Gives the hooks and units to the VIP at `leader`.
    fn add_scripts(&self, leader: usize, draft: &mut Draft, taken: &mut Taken) {
        let ranked: Vec<_> = self
            .members
            .iter()
            .map(|(node, group)| (&draft.roster.nodes[*node], &group.notifications))
            .collect();
        let mut units = Vec::new();
        for (unit, statement) in ranked.iter().flat_map(|it| &it.1.units) {
            if ranked
                .iter()
                .any(|it| it.1.units.iter().all(|it| it.0 != *unit))
            {
                statement.change(
                    "another node's file does not start this unit, and now any holder runs it",
                );
            }
            if units.len() < MAX_ENTRIES && taken.units.insert(unit.clone()) {
                units.push(unit.clone());
            } else if !units.contains(unit) {
                statement.refuse("a unit can run with one VIP only, and a VIP has at most 32");
            }
        }
        let vip = &mut draft.vips[leader];
        vip.hooks = notify::hooks(&ranked);
        vip.run = units;
    }

    /// Gives the routes and rules to the VIP at `leader` and those after it, which follow it.
    fn add_routes(&self, leader: usize, draft: &mut Draft, taken: &mut Taken) {
        for route in self.common(|group| &group.routes) {
            let interface = route.interface().map(|usual| {
                self.interfaces(draft, &Some(usual), |group| {
                    let twin = group.routes.iter().find(|it| it.value == route.value)?;
                    twin.interface().map(Some)
                })
            });
            let vips = &mut draft.vips[leader..];
            // A route can be added only after the address that makes its gateway reachable.
            let home = vips
                .iter()
                .position(|vip| match (&interface, route.value.via) {
                    (Some(interface), _) => vip.interface == *interface,
                    (None, via) => via.is_some_and(|via| {
                        vip.addresses
                            .iter()
                            .any(|it| network::is_neighbour(it.net, via))
                    }),
                });
            let value = Route {
                interface: interface.filter(|_| home.is_none()),
                ..route.value.clone()
            };
            add(&mut vips[home.unwrap_or(0)].routes, route, value, taken);
        }
        for rule in self.common(|group| &group.rules) {
            add(
                &mut draft.vips[leader].rules,
                rule,
                rule.value.clone(),
                taken,
            );
        }
    }

    /// Returns the most preferred node's routes or rules, and reports where the others differ.
    fn common<T: PartialEq>(
        &self,
        list: impl Fn(&'a Group<'a>) -> &'a Vec<Line<'a, T>>,
    ) -> &'a [Line<'a, T>] {
        let first = list(self.members[0].1);
        let lacks = |all: &[Line<T>], line: &Line<T>| all.iter().all(|it| it.value != line.value);
        for other in self.members[1..].iter().map(|it| list(it.1)) {
            for route in other.iter().filter(|it| lacks(first, it)) {
                route.entry.refuse("the most preferred node lacks this, and every holder gets that node's routes and rules");
            }
            for route in first.iter().filter(|it| lacks(other, it)) {
                route
                    .entry
                    .change("another node's file lacks this, and now any holder gets it");
            }
        }
        first
    }
}

impl Part<'_> {
    fn vip(self, name: &str, draft: &Draft, taken: &mut Taken) -> Vip {
        let first = self.addresses[0];
        let mac = self.mac.filter(|&it| taken.macs.insert(it));
        if mac != self.mac {
            first
                .entry
                .change("it loses its virtual MAC, which can be in one VIP only");
        }
        let address = |it: &Address| model::Address {
            net: it.net,
            label: it.label.clone(),
        };
        Vip {
            name: free_name(name.trim_end_matches('{'), |name| {
                draft.vips.iter().any(|vip| vip.name == name)
            }),
            addresses: self.addresses.into_iter().map(address).collect(),
            interface: self.interface,
            mac,
            debounce: first.debounce.map(duration),
            ..Vip::default()
        }
    }
}

fn add<T>(values: &mut Vec<T>, line: &Line<T>, value: T, taken: &mut Taken) {
    if values.len() == MAX_ENTRIES {
        line.entry
            .refuse("a VIP has at most 32 routes and 32 rules");
    } else if taken.routing.insert(line.key.clone()) {
        values.push(value);
    } else {
        line.entry.refuse(
            "an earlier line has the same rule, or a route to the same place with the same metric",
        );
    }
}
