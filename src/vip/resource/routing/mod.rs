//! This resource is the VIPs' routes and policy rules. They are wanted exactly while the kernel has
//! one of their VIP's addresses, so no record of them is kept.

mod obstacles;
mod routability;
mod router;
mod subnets;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::model::{Address, Cluster, Part, Route, Rule, Vip};
use crate::sys::links;
use crate::sys::network::{Network, is_link_local};
use crate::sys::routes::Tables;
pub use obstacles::Surroundings;
use routability::Terms;
pub use router::Router;
pub use subnets::narrowed;

/// These routes and rules belong to one VIP, on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub vip: String,
    pub addresses: Vec<IpAddr>,
    /// A node that is no candidate has none, as nothing depends on whether it could route.
    terms: Option<Terms>,
    interface: String,
    /// These addresses bring their subnets.
    subnets: Vec<IpNet>,
    /// A route that leads to a gateway comes before those through it.
    routes: Vec<Route<String>>,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Route(Route<u32>),
    Rule(Rule),
}

/// This entry is wanted for a VIP, and has these words in messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub vip: String,
    pub words: String,
    pub entry: Entry,
}

#[derive(Debug, PartialEq)]
enum Repair {
    Add(Wanted),
    Delete(Entry),
}

pub enum Change {
    Added(Wanted),
    Refused(Wanted, io::Error),
    Deleted,
}

/// This map says for each VIP why one of its routes or rules is missing.
pub type Faults = BTreeMap<String, String>;

pub struct Routing(pub Tables);

/// Returns the paths on `node` of each VIP that has any.
pub fn paths(cluster: &Cluster, node: &str) -> Vec<Paths> {
    let parts = cluster
        .vips
        .iter()
        .flat_map(|vip| vip.parts.iter().map(move |part| (vip, part)));
    let all = parts.map(|(vip, part)| Paths::new(vip, part, node));
    all.filter(|it| !(it.subnets.is_empty() && it.routes.is_empty() && it.rules.is_empty()))
        .collect()
}

/// Returns the entries of those of `paths` whose VIP the kernel has.
pub fn wanted(paths: &[Paths], network: &Network) -> Vec<Wanted> {
    wanted_with(paths, network, &network.bounded())
}

/// Returns the entries that go with the `present` addresses, whether or not `network` has those.
fn wanted_with(paths: &[Paths], network: &Network, present: &BTreeSet<IpAddr>) -> Vec<Wanted> {
    let here = paths.iter().filter(|it| it.is_among(present));
    let mut subnets = BTreeSet::new();
    let mut entries = Vec::new();
    for paths in here {
        let is_meant = |it: &IpNet| present.contains(&it.addr()) && subnets.insert(it.trunc());
        entries.extend(paths.entries(network, is_meant));
    }
    entries
}

/// Returns those of the `listed` entries that belong only to addresses which the kernel lacks.
pub fn leftovers(paths: &[Paths], network: &Network, listed: &[Entry]) -> Vec<Wanted> {
    let (wanted, present) = (wanted(paths, network), network.bounded());
    let gone = paths.iter().filter(|it| !it.is_among(&present));
    let known = Vec::from_iter(gone.flat_map(|it| it.all_entries(network)));
    let leftover = |listed: &Entry| {
        // The kernel takes an expired source off an IPv6 route, and keeps the route.
        let is_it = |it: &&Wanted| {
            it.entry.is_met_by(listed) || it.entry.without_source().is_met_by(listed)
        };
        let found = known.iter().find(is_it)?;
        let is_wanted = wanted.iter().any(|it| it.entry.is_met_by(listed));
        (!is_wanted).then(|| Wanted {
            entry: listed.clone(),
            ..found.clone()
        })
    };
    listed.iter().filter_map(leftover).collect()
}

impl Paths {
    fn new(vip: &Vip, part: &Part, node: &str) -> Self {
        let own = part.interface.on(node);
        let local = |route: &Route| {
            let needs_own = !route.blackhole && route.via.is_none_or(is_link_local);
            let interface = route.interface.as_ref().map(|it| it.on(node));
            route.by(interface.or(needs_own.then_some(own)).map(str::to_owned))
        };
        let has_subnet = |it: &&Address| !it.is_alone() && !is_link_local(it.net.addr());
        let subnets = part.addresses.iter().filter(has_subnet);
        let mut routes = Vec::from_iter(part.routes.iter().map(local));
        routes.sort_by_key(|it| it.via.is_some());
        Self {
            vip: part.name.clone(),
            addresses: part.ips().collect(),
            terms: Terms::new(vip, part, node),
            interface: own.to_owned(),
            subnets: subnets.map(|it| it.net).collect(),
            routes,
            rules: part.rules.clone(),
        }
    }

    pub fn is_among(&self, addresses: &BTreeSet<IpAddr>) -> bool {
        self.addresses.iter().any(|it| addresses.contains(it))
    }

    /// Returns the entries that a holder of all the addresses has.
    fn all_entries(&self, network: &Network) -> impl Iterator<Item = Wanted> {
        let mut subnets = BTreeSet::new();
        self.entries(network, |it| subnets.insert(it.trunc()))
            .into_iter()
    }

    /// `has_subnet` picks the addresses whose subnets are wanted. The rules come last, so that none
    /// sends traffic to a table that is still empty.
    fn entries(&self, network: &Network, has_subnet: impl FnMut(&IpNet) -> bool) -> Vec<Wanted> {
        let wanted = |words, entry| Wanted {
            vip: self.vip.clone(),
            words,
            entry,
        };
        let is_configured = |subnet: &Route<String>| {
            let key = |it: &Route<String>| (it.to, it.metric, it.table);
            self.routes.iter().any(|it| key(it) == key(subnet))
        };
        let subnets = self.subnets.iter().copied().filter(has_subnet);
        let subnets = subnets.filter_map(|it| subnets::route(it, &self.interface, network));
        let routes = subnets
            .filter(|it| !is_configured(it))
            .chain(self.routes.iter().cloned());
        let routes = routes.map(|route| {
            // No interface has this index, so the kernel refuses it with the right error.
            let index = |name| links::index(name).unwrap_or(i32::MAX as u32);
            let entry = Entry::Route(route.by(route.interface.as_deref().map(index)));
            wanted(format!("the route {route}"), entry)
        });
        let rules = self.rules.iter();
        let rules = rules.map(|it| wanted(format!("the rule {it}"), Entry::Rule(it.clone())));
        routes.chain(rules).collect()
    }
}

impl Entry {
    /// Returns whether this route only keeps the node's own address as the source, and so needs none
    /// of the VIP's.
    fn keeps_source(&self, of_vips: &BTreeSet<IpAddr>) -> bool {
        matches!(self, Self::Route(it) if it.via.is_none() && it.source.is_some_and(|it| it.is_ipv4() && !of_vips.contains(&it)))
    }

    fn without_source(&self) -> Self {
        match self {
            Self::Route(route) => Self::Route(Route {
                source: None,
                ..route.clone()
            }),
            Self::Rule(_) => self.clone(),
        }
    }

    /// Returns whether the kernel's entry is this wanted one.
    fn is_met_by(&self, listed: &Self) -> bool {
        match (self, listed) {
            (Self::Route(own), Self::Route(listed)) => {
                own.by(own.interface.or(listed.interface)) == *listed
            }
            _ => self == listed,
        }
    }
}

impl Routing {
    /// Returns the entries that bear holdfast's mark, with the rules first.
    pub fn list(&self) -> io::Result<Vec<Entry>> {
        let rules = self.0.rules()?.into_iter().map(Entry::Rule);
        let routes = self.0.routes()?.into_iter().map(Entry::Route);
        Ok(rules.chain(routes).collect())
    }

    /// Leaves holdfast with just the `wanted` entries. One that the kernel refuses does not keep the
    /// others out. `report` hears of each change at once, so a later failure hides none.
    pub fn reconcile(&self, wanted: &[Wanted], mut report: impl FnMut(Change)) -> io::Result<()> {
        for repair in plan(wanted, &self.list()?) {
            report(match repair {
                Repair::Add(wanted) => match self.add(&wanted.entry) {
                    Ok(()) => Change::Added(wanted),
                    Err(error) => Change::Refused(wanted, error),
                },
                Repair::Delete(entry) => self.delete(&entry).map(|()| Change::Deleted)?,
            });
        }
        Ok(())
    }

    /// Adds what a handover needs, with no listing. Returns false if the kernel refused any of it.
    fn add_all<'a>(&self, entries: impl Iterator<Item = &'a Wanted>) -> bool {
        let is_refused = |it: &&Wanted| {
            self.add(&it.entry)
                .is_err_and(|it| it.kind() != ErrorKind::AlreadyExists)
        };
        entries.filter(is_refused).count() == 0
    }

    /// Leaves a failure to the next listing, which follows any removal of an address.
    fn delete_all<'a>(&self, entries: impl DoubleEndedIterator<Item = &'a Wanted>) {
        for it in entries.rev() {
            let _ = self.delete(&it.entry);
        }
    }

    fn add(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Route(route) => self.0.add_route(route),
            Entry::Rule(rule) => self.0.add_rule(rule),
        }
    }

    pub fn delete(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Route(route) => self.0.delete_route(route),
            Entry::Rule(rule) => self.0.delete_rule(rule),
        }
    }
}

/// The deletions come first, since an earlier config's route can be in a new one's way.
fn plan(wanted: &[Wanted], listed: &[Entry]) -> Vec<Repair> {
    let stale = listed
        .iter()
        .filter(|listed| !wanted.iter().any(|it| it.entry.is_met_by(listed)));
    let missing = wanted
        .iter()
        .filter(|it| !listed.iter().any(|listed| it.entry.is_met_by(listed)));
    stale
        .cloned()
        .map(Repair::Delete)
        .chain(missing.cloned().map(Repair::Add))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};
    use crate::sys::network::Placed;

    pub fn paths_of(addresses: &str, routes: &str) -> Vec<Paths> {
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             vip = [{{ name = 'web', addresses = [{addresses}], interface = 'lo', route = [{routes}] }}]"
        );
        let Mode::Cluster(cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        paths(&cluster, "n1")
    }

    fn having(address: &str) -> Network {
        let placed = Placed {
            address: address.parse().unwrap(),
            prefix: 24,
            interface: "lo".to_owned(),
            label: None,
            valid_s: 4,
            marked: true,
        };
        Network {
            addresses: vec![placed],
            ..Network::default()
        }
    }

    #[test]
    fn each_ipv6_subnet_gets_one_route_and_a_gateway_comes_after_the_way_to_it() {
        let paths = paths_of(
            "'2001:db8::50/64', '2001:db8::51/64', 'fe80::1', '192.0.2.50/24'",
            "{ to = 'default', via = '10.0.0.1' }, { to = '10.0.0.1' }, { to = 'default', via = 'fe80::9' }",
        );
        let expected = [
            "the route 2001:db8::/64 dev lo src 2001:db8::50 metric 2048",
            "the route 10.0.0.1/32 dev lo",
            "the route default via 10.0.0.1",
            "the route default via fe80::9 dev lo",
        ];
        assert_eq!(
            Vec::from_iter(paths[0].all_entries(&Network::default()).map(|it| it.words)),
            expected
        );
    }

    #[test]
    fn two_vips_in_one_subnet_share_its_route() {
        let mut paths = paths_of("'2001:db8::50/64'", "");
        paths.extend(paths_of("'2001:db8::51/64'", ""));
        let mut network = having("2001:db8::50");
        network.addresses.extend(having("2001:db8::51").addresses);
        assert_eq!(wanted(&paths, &network).len(), 1);
    }

    #[test]
    fn a_route_stays_on_the_interface_that_the_kernel_chose_and_goes_with_its_address() {
        let paths = paths_of("'192.0.2.50/24'", "{ to = 'default', via = '192.0.2.1' }");
        let listed = vec![Entry::Route(paths[0].routes[0].by(Some(7)))];
        assert_eq!(leftovers(&paths, &having("192.0.2.50"), &listed), []);
        assert_eq!(leftovers(&paths, &Network::default(), &listed).len(), 1);
        let here = wanted(&paths, &having("192.0.2.50"));
        assert_eq!(plan(&here, &listed), []);
        assert_eq!(plan(&here, &[]), [Repair::Add(here[0].clone())]);
        let elsewhere = wanted(&paths, &having("192.0.2.51"));
        assert_eq!(
            plan(&elsewhere, &listed),
            [Repair::Delete(listed[0].clone())]
        );
    }
}
