//! This resource is the VIPs' routes and policy rules. They are wanted exactly while the kernel has
//! one of their VIP's addresses, so no record of them is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Resource;
use crate::config::model::{Address, Cluster, MAIN_TABLE, Part, Route, Rule};
use crate::sys::links;
use crate::sys::network::{Network, is_link_local};
use crate::sys::routes::Tables;

/// These routes and rules belong to one VIP, on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub vip: String,
    pub addresses: Vec<IpAddr>,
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
pub enum Repair {
    Add(Wanted),
    Delete(Entry),
}

pub enum Outcome {
    Added(Wanted),
    Refused(Wanted, io::Error),
    Deleted,
}

/// This map says for each VIP why one of its routes or rules is missing.
pub type Faults = BTreeMap<String, String>;

pub struct Routing(pub Tables);

/// Any route of the node's own to the subnet has a lower metric, even one from a router
/// advertisement.
const SUBNET_METRIC: u32 = 2048;

/// Returns the paths on `node` of each VIP that has any.
pub fn paths(cluster: &Cluster, node: &str) -> Vec<Paths> {
    let all = cluster.parts().map(|part| Paths::new(part, node));
    all.filter(|it| !(it.routes.is_empty() && it.rules.is_empty()))
        .collect()
}

/// Returns the entries of those of `paths` whose VIP the kernel has.
pub fn wanted(paths: &[Paths], network: &Network) -> Vec<Wanted> {
    let present = network.bounded();
    let here = paths.iter().filter(|it| it.is_among(&present));
    // A route cannot be had in a family that the VIP's interface lacks, and that is reported already.
    let is_possible = |it: &Wanted| match &it.entry {
        Entry::Route(route) => {
            route.metric != SUBNET_METRIC || route.source.is_none_or(|it| present.contains(&it))
        }
        Entry::Rule(_) => true,
    };
    here.flat_map(Paths::entries).filter(is_possible).collect()
}

impl Paths {
    fn new(part: &Part, node: &str) -> Self {
        let own = part.interface.on(node);
        let local = |route: &Route| {
            let needs_own = !route.blackhole && route.via.is_none_or(is_link_local);
            let interface = route.interface.as_ref().map(|it| it.on(node));
            route.by(interface.or(needs_own.then_some(own)).map(str::to_owned))
        };
        // An IPv4 address brings its subnet's route itself.
        let has_subnet = |it: &&Address| {
            it.net.addr().is_ipv6() && !it.is_alone() && !is_link_local(it.net.addr())
        };
        let mut routes: Vec<Route<String>> = Vec::new();
        for address in part.addresses.iter().filter(has_subnet) {
            if routes.iter().all(|it| it.to != address.net.trunc()) {
                routes.push(Route {
                    to: address.net.trunc(),
                    via: None,
                    source: Some(address.net.addr()),
                    metric: SUBNET_METRIC,
                    table: MAIN_TABLE,
                    interface: Some(own.to_owned()),
                    blackhole: false,
                });
            }
        }
        routes.extend(part.routes.iter().map(local));
        routes.sort_by_key(|it| it.via.is_some());
        Self {
            vip: part.name.clone(),
            addresses: part.ips().collect(),
            routes,
            rules: part.rules.clone(),
        }
    }

    pub fn is_among(&self, addresses: &BTreeSet<IpAddr>) -> bool {
        self.addresses.iter().any(|it| addresses.contains(it))
    }

    /// The rules come last, so that none sends traffic to a table that is still empty.
    pub fn entries(&self) -> impl Iterator<Item = Wanted> {
        let wanted = |words, entry| Wanted {
            vip: self.vip.clone(),
            words,
            entry,
        };
        let routes = self.routes.iter().map(move |route| {
            // No interface has this index, so the kernel refuses it with the right error.
            let index = |name| links::index(name).unwrap_or(i32::MAX as u32);
            let entry = Entry::Route(route.by(route.interface.as_deref().map(index)));
            wanted(format!("the route {route}"), entry)
        });
        let rules = self.rules.iter();
        routes.chain(rules.map(move |it| wanted(format!("the rule {it}"), Entry::Rule(it.clone()))))
    }
}

impl Entry {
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
    /// Adds what a handover needs, with no listing. Returns false if the kernel refused any of it.
    pub fn add_all(&self, paths: &Paths) -> bool {
        let is_refused = |it: &Wanted| {
            self.add(&it.entry)
                .is_err_and(|it| it.kind() != ErrorKind::AlreadyExists)
        };
        paths.entries().filter(is_refused).count() == 0
    }

    /// Leaves a failure to the next listing, which follows any removal of an address.
    pub fn delete_all(&self, paths: &Paths) {
        for it in Vec::from_iter(paths.entries()).iter().rev() {
            let _ = self.delete(&it.entry);
        }
    }

    fn add(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Route(route) => self.0.add_route(route),
            Entry::Rule(rule) => self.0.add_rule(rule),
        }
    }

    fn delete(&self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Route(route) => self.0.delete_route(route),
            Entry::Rule(rule) => self.0.delete_rule(rule),
        }
    }
}

impl Resource for Routing {
    type Wanted<'a> = &'a [Wanted];
    /// These entries bear holdfast's mark. The rules come first.
    type Observed = Vec<Entry>;
    type Repair = Repair;
    type Outcome = Outcome;
    type Error = io::Error;

    async fn observe(&self) -> io::Result<Vec<Entry>> {
        let rules = self.0.rules()?.into_iter().map(Entry::Rule);
        Ok(rules
            .chain(self.0.routes()?.into_iter().map(Entry::Route))
            .collect())
    }

    /// The deletions come first, since an earlier config's route can be in a new one's way.
    fn plan(wanted: &[Wanted], listed: &Vec<Entry>) -> Vec<Repair> {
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

    /// One entry that the kernel refuses does not keep the others out.
    async fn repair(&self, repair: Repair) -> io::Result<Outcome> {
        match repair {
            Repair::Add(wanted) => Ok(match self.add(&wanted.entry) {
                Ok(()) => Outcome::Added(wanted),
                Err(error) => Outcome::Refused(wanted, error),
            }),
            Repair::Delete(entry) => self.delete(&entry).map(|()| Outcome::Deleted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};
    use crate::sys::network::Placed;

    fn paths_of(addresses: &str, routes: &str) -> Vec<Paths> {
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
            Vec::from_iter(paths[0].entries().map(|it| it.words)),
            expected
        );
    }

    #[test]
    fn a_route_stays_on_the_interface_that_the_kernel_chose_and_goes_with_its_address() {
        let paths = paths_of("'192.0.2.50/24'", "{ to = 'default', via = '192.0.2.1' }");
        let listed = vec![Entry::Route(paths[0].routes[0].by(Some(7)))];
        let here = wanted(&paths, &having("192.0.2.50"));
        assert_eq!(Routing::plan(&here, &listed), []);
        assert_eq!(
            Routing::plan(&here, &Vec::new()),
            [Repair::Add(here[0].clone())]
        );
        let elsewhere = wanted(&paths, &having("192.0.2.51"));
        assert_eq!(
            Routing::plan(&elsewhere, &listed),
            [Repair::Delete(listed[0].clone())]
        );
    }
}
