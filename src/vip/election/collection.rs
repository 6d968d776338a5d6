//! Deletes the records of addresses that no config has any more.
//!
//! That is always safe: a node that finds no claim waits for longer than any holder may carry.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use crate::sys::moment::Moment;
use crate::vip::lease::Rights;
use crate::vip::store::{Change, Collected, Edit, Key};

/// A config that is rolled back within this time finds its claims, and need not wait.
const KEPT_FOR: Duration = Duration::from_secs(20);

/// Returns the addresses that have records and that no config has.
///
/// Only the config's first node finds any. It finds none while a node is away, since that node
/// may have a newer config.
pub fn orphans(rights: &Rights) -> BTreeSet<IpAddr> {
    let (seen, nodes) = (rights.seen(), &rights.cluster().nodes);
    if nodes[0].name != rights.me() || nodes.iter().any(|it| !seen.nodes.contains_key(&it.name)) {
        return BTreeSet::new();
    }
    let recorded = seen.claims.keys().chain(seen.challenges.keys()).copied();
    let mut orphans: BTreeSet<_> = recorded
        .filter(|it| rights.owner(*it).is_none() && !rights.persisted().owns(*it))
        .collect();
    let offers = seen.nodes.values().flat_map(|it| &it.value.offers);
    let mut offered = offers.flat_map(|offer| &offer.addresses);
    while let Some(address) = offered.next().filter(|_| !orphans.is_empty()) {
        orphans.remove(address);
    }
    orphans
}

pub fn collection(rights: &Rights, orphans: &BTreeSet<IpAddr>, now: Moment) -> Vec<Change> {
    let seen = rights.seen();
    let is_due = |&it: &IpAddr| {
        rights
            .observed()
            .vacant_from(it)
            .is_some_and(|at| at + KEPT_FOR <= now)
    };
    let due = || orphans.iter().copied().filter(is_due);
    let epoch = due().map(|it| seen.last_epoch(it)).max().unwrap_or(0);
    if epoch > seen.collected_epoch() {
        let edit = Edit::Collected(Collected { epoch });
        return vec![Change::single(seen, Key::Collected, edit)];
    }
    let delete = |address| {
        let mut change = Change::default();
        for key in [Key::Claim(address), Key::Challenge(address)] {
            change.guard(seen, key.clone()).edit(Edit::Delete(key));
        }
        change
    };
    due().map(delete).collect()
}
