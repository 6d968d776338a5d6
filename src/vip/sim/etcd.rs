//! A model of etcd: one linearizable store, with leases.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::etcd::{Lease, Stored};
use crate::vip::store::{Change, Edit, Key, Snapshot};

#[derive(Default)]
pub struct Etcd {
    pub store: Snapshot,
    /// The quota is used up, so only deletes work.
    pub is_full: bool,
    /// When each lease ends, and its TTL.
    leases: BTreeMap<i64, (Duration, Duration)>,
    granted: i64,
}

impl Etcd {
    /// A put on a lease that is gone fails the whole request, as in etcd.
    pub fn write(&mut self, changes: &[Change]) -> Option<Snapshot> {
        if self.is_full && !changes.iter().all(Change::only_deletes) {
            return None;
        }
        let holds = |change: &&Change| {
            change
                .guards
                .iter()
                .all(|(key, at)| self.store.revision_of(key) == *at)
        };
        let edits: Vec<_> = changes
            .iter()
            .filter(holds)
            .flat_map(|change| change.edits.clone())
            .collect();
        let mut next = self.store.clone();
        let revision = next.revision + 1;
        let mut touched = Vec::new();
        for edit in edits {
            let (key, lease) = match &edit {
                Edit::Claim(at, _) => (Key::Claim(*at), 0),
                Edit::Challenge(at, _) => (Key::Challenge(*at), 0),
                Edit::Move { at, lease, .. } => (Key::Move(*at), *lease),
                Edit::Presence { node, lease, .. } => (Key::Node(node.clone()), *lease),
                Edit::Collected(_) => (Key::Collected, 0),
                Edit::Delete(key) => (key.clone(), 0),
            };
            assert!(
                !touched.contains(&key),
                "etcd refuses a request that edits {key:?} twice"
            );
            touched.push(key);
            if lease != 0 && !self.leases.contains_key(&lease) {
                return None;
            }
            let at = (revision, lease);
            match edit {
                Edit::Claim(key, value) => next.claims.extend([(key, stored(value, at))]),
                Edit::Challenge(key, value) => next.challenges.extend([(key, stored(value, at))]),
                Edit::Move {
                    at: key, request, ..
                } => next.moves.extend([(key, stored(request, at))]),
                Edit::Presence { node, presence, .. } => {
                    next.nodes.extend([(node, stored(presence, at).shared())]);
                }
                Edit::Collected(value) => next.collected = Some(stored(value, at)),
                Edit::Delete(Key::Claim(at)) => drop(next.claims.remove(&at)),
                Edit::Delete(Key::Challenge(at)) => drop(next.challenges.remove(&at)),
                Edit::Delete(Key::Move(at)) => drop(next.moves.remove(&at)),
                Edit::Delete(key) => panic!("{key:?} must never be deleted"),
            }
        }
        self.commit(next);
        Some(self.store.clone())
    }

    pub fn heartbeat(&mut self, lease: Option<Lease>, ttl: Duration, now: Duration) -> Lease {
        let lease = lease
            .filter(|lease| self.leases.contains_key(&lease.id))
            .unwrap_or_else(|| {
                self.granted += 1;
                Lease {
                    id: self.granted,
                    ttl_s: ttl.as_secs(),
                }
            });
        let ttl = Duration::from_secs(lease.ttl_s);
        self.leases.insert(lease.id, (now + ttl, ttl));
        lease
    }

    pub fn time_to_live(&self, lease: i64, now: Duration) -> (i64, i64) {
        let seconds = |time: Duration| time.as_secs().cast_signed();
        self.leases.get(&lease).map_or((-1, 0), |&(ends, ttl)| {
            (seconds(ends.saturating_sub(now)), seconds(ttl))
        })
    }

    pub fn expire_leases(&mut self, now: Duration) {
        self.revoke(|_, ends| ends <= now);
    }

    pub fn revoke(&mut self, chosen: impl Fn(i64, Duration) -> bool) {
        if self
            .leases
            .extract_if(.., |&id, &mut (ends, _)| chosen(id, ends))
            .count()
            > 0
        {
            let mut next = self.store.clone();
            next.nodes
                .retain(|_, it| self.leases.contains_key(&it.lease));
            next.moves
                .retain(|_, it| self.leases.contains_key(&it.lease));
            self.commit(next);
        }
    }

    pub fn change_leader(&mut self, now: Duration) {
        // A new leader adds its election timeout to every lease.
        self.leases
            .values_mut()
            .for_each(|(ends, ttl)| *ends = now + *ttl + Duration::from_secs(1));
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Snapshot)) {
        let mut next = self.store.clone();
        edit(&mut next);
        self.commit(next);
    }

    fn commit(&mut self, next: Snapshot) {
        if next != self.store {
            self.store = Snapshot {
                revision: self.store.revision + 1,
                ..next
            };
        }
    }
}

fn stored<T>(value: T, (revision, lease): (i64, i64)) -> Stored<T> {
    Stored {
        value,
        revision,
        lease,
    }
}
