//! In the helper, the router keeps the VIPs' routes and rules in step with their addresses, and judges whether this
//! node can route for each.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use super::routability::{Routability, Sight};
use super::{Change, Faults, Paths, Routing, Surroundings, Wanted, wanted_with};
use crate::sys::clock;
use crate::sys::network::Network;
use crate::sys::routes::Tables;

pub struct Router {
    paths: Vec<Paths>,
    /// Each of `paths` has one of these, in the same order.
    routabilities: Vec<Routability>,
    of_vips: BTreeSet<IpAddr>,
    routing: Routing,
    /// A handover cannot wait for a listing, so it takes the node's own addresses from the last.
    network: Network,
    /// The routes of these addresses are believed to be in the kernel.
    served: BTreeSet<IpAddr>,
    /// An earlier config's routes have been looked for.
    has_swept: bool,
}

impl Router {
    pub fn new(
        paths: Vec<Paths>,
        of_vips: BTreeSet<IpAddr>,
        network: &Network,
    ) -> io::Result<Self> {
        Ok(Self {
            routabilities: paths.iter().map(|_| Routability::default()).collect(),
            network: network.clone(),
            paths,
            of_vips,
            routing: Routing(Tables::open()?),
            served: BTreeSet::new(),
            has_swept: false,
        })
    }

    /// Comes before an addition of `addresses`, so that no connection ever begins from one of them.
    pub fn prepare(&self, addresses: impl Iterator<Item = IpAddr>) {
        let entries = self.brought_by(&addresses.collect());
        let is_early = |it: &&Wanted| it.entry.keeps_source(&self.of_vips);
        self.routing.add_all(entries.iter().filter(is_early));
    }

    /// Follows an addition or a renewal of `addresses`. Returns whether it is time for [`Self::repair`].
    pub fn add(&mut self, addresses: &BTreeSet<IpAddr>) -> bool {
        let is_whole = self.routing.add_all(self.brought_by(addresses).iter());
        self.served.extend(addresses);
        let now = clock::now();
        !is_whole || self.routabilities.iter().any(|it| it.is_due(now))
    }

    /// The kernel has deleted `address` for a moment, and some routes with it.
    pub fn forget(&mut self, address: IpAddr) {
        self.served.remove(&address);
    }

    /// Follows a removal of `addresses`.
    pub fn remove(&mut self, addresses: &BTreeSet<IpAddr>) {
        self.served.retain(|it| !addresses.contains(it));
        let (gone, kept) = (self.wanted(addresses), self.wanted(&self.served));
        let is_shared = |it: &Wanted| kept.iter().any(|kept| kept.entry == it.entry);
        self.routing
            .delete_all(gone.iter().filter(|it| !is_shared(it)));
    }

    /// Brings the routes in line with the listing, and notes in it for which VIPs this node cannot
    /// route. Returns what the operator should hear, which can come sooner.
    pub fn repair(&mut self, network: &mut Network, warnings: &mut Vec<String>) -> Faults {
        self.served = network.bounded();
        if self.paths.is_empty() && self.has_swept {
            return Faults::new();
        }
        (self.network, self.has_swept) = (network.clone(), true);
        let mut faults = self.reconcile(warnings);
        let surroundings = Surroundings {
            paths: &self.paths,
            of_vips: &|it| self.of_vips.contains(&it),
            network: &self.network,
            lookup: |it| self.routing.0.lookup(it),
        };
        let now = clock::now();
        for (paths, routability) in self.paths.iter().zip(&mut self.routabilities) {
            let Some(terms) = &paths.terms else { continue };
            let is_usable = |link| network.links.get(link) == Some(&true);
            let sight = if !terms.links.iter().all(is_usable) {
                Sight::Unplugged
            } else if paths.is_among(&self.served) {
                if let Some(cause) = surroundings.dead_link(paths) {
                    faults.insert(paths.vip.clone(), cause);
                }
                Sight::Held(faults.get(&paths.vip).cloned())
            } else {
                Sight::Away(surroundings.obstacle(paths))
            };
            routability.see(sight, terms, now);
            if let Some(cause) = &routability.objection {
                faults.insert(paths.vip.clone(), cause.clone());
                network.unroutable.insert(paths.vip.clone(), cause.clone());
            }
        }
        faults
    }

    fn wanted(&self, present: &BTreeSet<IpAddr>) -> Vec<Wanted> {
        wanted_with(&self.paths, &self.network, present)
    }

    /// Returns the entries of those of `addresses` that are not served yet.
    fn brought_by(&self, addresses: &BTreeSet<IpAddr>) -> Vec<Wanted> {
        self.wanted(&(addresses - &self.served))
    }

    fn reconcile(&self, warnings: &mut Vec<String>) -> Faults {
        let mut faults = Faults::new();
        let record = |change| match change {
            Change::Added(it) => {
                warnings.push(format!("{}: added {}, which was missing", it.vip, it.words))
            }
            Change::Refused(it, error) => {
                let hint = match error.kind() {
                    io::ErrorKind::AlreadyExists => "; another has the same metric",
                    _ => "",
                };
                let cause = format!("cannot add {}: {error}{hint}", it.words);
                faults.entry(it.vip).or_insert(cause);
            }
            Change::Deleted => {}
        };
        let wanted = self.wanted(&self.served);
        if let Err(error) = self.routing.reconcile(&wanted, record) {
            let cause = format!("cannot list or delete routes: {error}");
            faults.extend(self.paths.iter().map(|it| (it.vip.clone(), cause.clone())));
        }
        faults
    }
}
