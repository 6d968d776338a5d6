//! This is the helper's own process, which performs one order after another.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Write};
use std::mem::take;
use std::net::IpAddr;

use anyhow::{Context, Result};
use nix::sys::{prctl, signal::Signal};

use super::dependents::Dependents;
use super::{Reply, Setup, line};
use crate::sys::announce::{Announcer, Mac};
use crate::sys::clock;
use crate::sys::neighbours::Prober;
use crate::sys::netlink::Netlink;
use crate::vip::daemon::orders::{Answer, Carried, Order};
use crate::vip::lease::{Carry, lifetime};
use crate::vip::resource::addresses::{self, Addresses, Places};
use crate::vip::resource::packets::filters::{Coverage, Filters, Wanted};
use crate::vip::resource::routing::{Router, narrowed};

/// Runs `holdfast helper` until its input ends. It fails if an address cannot be removed.
pub fn main() -> Result<()> {
    prctl::set_name(c"holdfast-helper")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut lines = std::io::stdin().lock().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let setup: Setup = serde_json::from_str(&first?)?;
    let table = Netlink::open().context("cannot open a netlink socket")?;
    let network = table.network().context("cannot list the addresses")?;
    let of_vips = setup.configured.keys().copied().collect();
    let router = Router::new(setup.paths, of_vips, &network);
    let router = router.context("cannot open a netlink socket")?;
    let mut kernel = Kernel {
        filters: Filters::new(setup.programs, &setup.configured, &setup.macs),
        addresses: Addresses {
            configured: narrowed(&setup.configured, &network),
            indexes: BTreeMap::new(),
            misfits: BTreeMap::new(),
            table,
        },
        places: setup.configured,
        dependents: Dependents::new(router, setup.macs),
        announcer: Announcer::open().context("cannot open a packet socket")?,
        prober: Prober::open().context("cannot open a packet socket")?,
        tiebreaker: setup.tiebreaker,
        node_addresses: setup.node_addresses,
        unheard: BTreeMap::new(),
        unasked: BTreeSet::new(),
        warnings: Vec::new(),
    };
    for order in lines {
        let answer = kernel.perform(serde_json::from_str(&order?)?)?;
        let warnings = take(&mut kernel.warnings);
        std::io::stdout().write_all(&line(&Reply { answer, warnings })?)?;
    }
    Ok(())
}

struct Kernel {
    addresses: Addresses,
    /// These have the prefix lengths of the config, which `addresses` may go without.
    places: Places,
    dependents: Dependents,
    filters: Filters,
    announcer: Announcer,
    prober: Prober,
    tiebreaker: Option<IpAddr>,
    node_addresses: Vec<IpAddr>,
    /// [`Order::Listen`] has yet to report these answers.
    unheard: BTreeMap<IpAddr, Mac>,
    /// [`Order::Ask`] has yet to report these.
    unasked: BTreeSet<IpAddr>,
    warnings: Vec<String>,
}

impl Kernel {
    fn perform(&mut self, order: Order) -> Result<Answer> {
        Ok(match order {
            Order::Carry {
                orders,
                needs_fence,
            } => Answer::Carried(self.carry(orders, needs_fence)?),
            Order::Drop(addresses) => {
                let addresses = BTreeSet::from_iter(addresses);
                self.addresses.remove(&addresses)?;
                self.dependents.remove(&self.addresses.table, &addresses);
                Answer::Removed
            }
            Order::Evict(copy) => {
                self.addresses.evict(&copy)?;
                Answer::Removed
            }
            Order::Filters(wanted) => Answer::Filters(self.reconcile_filters(wanted)),
            Order::List => {
                let network = self.addresses.table.network();
                let mut network = network.context("cannot list the addresses")?;
                self.addresses.configured = narrowed(&self.places, &network);
                self.addresses.misfits = addresses::misfits(&network, &self.addresses.configured);
                let (netlink, warnings) = (&self.addresses.table, &mut self.warnings);
                let faults = self.dependents.repair(netlink, &mut network, warnings);
                Answer::Listed(network, faults)
            }
            Order::Probe(addresses) => {
                self.collect_answers()?;
                self.unheard.clear();
                self.probe(addresses)?;
                Answer::Probed
            }
            Order::Listen => {
                self.collect_answers()?;
                Answer::Heard(take(&mut self.unheard))
            }
            Order::Ask(addresses) => {
                self.collect_answers()?;
                self.ask_neighbours(&addresses)?;
                self.probe(addresses)?;
                Answer::Asked(take(&mut self.unasked))
            }
        })
    }

    fn carry(&mut self, mut orders: Vec<Carry>, needs_fence: bool) -> Result<Carried> {
        // An order can be ahead of the daemon's news that its interface has been made anew.
        let interfaces = self.by_interface(orders.iter().map(|it| it.address));
        let has_new_interface = interfaces.keys().any(|it| self.filters.is_new(it));
        let coverage = has_new_interface.then(|| self.reconcile_filters(Wanted::Attached));
        if needs_fence {
            orders.retain(|it| {
                let place = self.places.get(&it.address);
                !place.is_some_and(|it| self.filters.has_failed_on(&it.interface))
            });
        }
        let router = &mut self.dependents.router;
        router.prepare(orders.iter().map(|it| it.address));
        let (added, refusals) = self.addresses.add(&orders)?;
        let misfits = &mut self.addresses.misfits;
        for (address, _) in misfits.extract_if(.., |it, _| added.contains(it)) {
            router.forget(address);
            self.warnings.push(format!(
                "added {address} anew: its prefix length or label was wrong, or it came before this node's own address"
            ));
        }
        let needs_listing = self.dependents.add(&self.addresses.table, &added);
        self.announce(orders.iter().filter(|it| added.contains(&it.address)));
        Ok(Carried {
            added,
            refusals,
            coverage,
            needs_listing,
        })
    }

    fn probe(&self, addresses: Vec<IpAddr>) -> Result<()> {
        for (interface, addresses) in self.by_interface(addresses.into_iter()) {
            self.prober.ask(interface, &addresses)?;
        }
        Ok(())
    }

    /// Asks for the tiebreaker, and for the nodes that are among `addresses`.
    fn ask_neighbours(&self, addresses: &[IpAddr]) -> Result<()> {
        let nodes = addresses
            .iter()
            .filter(|it| self.node_addresses.contains(it));
        let wanted = Vec::from_iter(nodes.copied().chain(self.tiebreaker));
        let configured = &self.addresses.configured;
        for interface in interfaces(configured).iter().filter(|_| !wanted.is_empty()) {
            self.prober
                .ask_neighbours(interface, &wanted, |it| configured.contains_key(it))?;
        }
        Ok(())
    }

    fn collect_answers(&mut self) -> Result<()> {
        let mut answers = self.prober.answers()?;
        answers.retain(|&it, _| {
            self.addresses.configured.contains_key(&it)
                || Some(it) == self.tiebreaker
                || self.node_addresses.contains(&it)
        });
        self.unasked.extend(answers.keys());
        self.unheard.extend(answers);
        Ok(())
    }

    fn reconcile_filters(&mut self, wanted: Wanted) -> Coverage {
        let coverage = self.filters.reconcile(&self.addresses.table, wanted);
        self.addresses.indexes = self.filters.indexes();
        coverage
    }

    fn announce<'a>(&mut self, orders: impl Iterator<Item = &'a Carry>) {
        // A late announcement would point clients away from the next holder.
        let now = clock::now();
        let due = orders.filter(|it| it.announce && lifetime(it.deadline, now).is_some());
        let announce = |(interface, addresses): (&str, Vec<_>)| {
            let error = self.announcer.announce(interface, &addresses).err()?;
            Some(format!("cannot announce on {interface}: {error}"))
        };
        let due = self.by_interface(due.map(|it| it.address));
        let failures = Vec::from_iter(due.into_iter().filter_map(announce));
        self.warnings.extend(failures);
    }

    fn by_interface(&self, addresses: impl Iterator<Item = IpAddr>) -> BTreeMap<&str, Vec<IpAddr>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (place, address) in self.addresses.places(addresses) {
            groups
                .entry(place.interface.as_str())
                .or_default()
                .push(address);
        }
        groups
    }
}

fn interfaces(places: &Places) -> BTreeSet<String> {
    places.values().map(|it| it.interface.clone()).collect()
}
