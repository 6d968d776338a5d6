//! Guesses from their etcd leases which peers have stopped.
//!
//! A guess may cause a challenge or a longer wait, but it never gives a right to carry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::sys::moment::Moment;
use crate::vip::store::Snapshot;

#[derive(Debug, Default)]
pub struct Liveness {
    /// The owners of these leases have missed their keep-alives.
    silent: BTreeSet<i64>,
    /// A new etcd leader has extended these leases, and no keep-alive has been seen since then.
    extended: BTreeMap<i64, Moment>,
}

impl Liveness {
    /// Takes in what etcd says of a lease. Returns whether a suspicion has begun or ended.
    pub(super) fn record_ttl(
        &mut self,
        seen: &Snapshot,
        lease: i64,
        remaining_s: i64,
        granted_s: i64,
        now: Moment,
    ) -> bool {
        let mut nodes = seen.nodes.values();
        let Some(presence) = nodes.find(|it| it.lease == lease).map(|it| &it.value) else {
            return false;
        };
        // A new leader gives every lease more than was granted, which only a keep-alive undoes.
        // Waiting for that to run down would add two seconds to a takeover.
        let missed_since_election = if remaining_s >= granted_s {
            let since = *self.extended.entry(lease).or_insert(now);
            now.since(since) >= Duration::from_millis(presence.renew_every_ms) * 9 / 10
        } else {
            self.extended.remove(&lease);
            false
        };
        if missed_since_election || presence.is_silent(remaining_s, granted_s) {
            self.silent.insert(lease)
        } else {
            self.silent.remove(&lease)
        }
    }

    /// Forgets the leases that no node's presence is attached to any more.
    pub(super) fn forget_unused(&mut self, seen: &Snapshot) {
        let in_use = |lease: &i64| seen.nodes.values().any(|node| node.lease == *lease);
        self.silent.retain(in_use);
        self.extended.retain(|lease, _| in_use(lease));
    }

    pub(super) fn is_silent(&self, lease: i64) -> bool {
        self.silent.contains(&lease)
    }

    pub fn silent_leases(&self) -> impl Iterator<Item = i64> {
        self.silent.iter().copied()
    }
}
