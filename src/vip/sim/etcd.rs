//! Models etcd as one linearizable store, with leases and a quota.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Temporary;
use crate::etcd::{Lease, Stored};
use crate::vip::store::{Change, Edit, Key, Snapshot};

#[derive(Default)]
pub struct Etcd {
    pub store: Arc<Snapshot>,
    pub no_space: Option<Temporary<NoSpace>>,
    /// Each lease has the time at which it ends, and its TTL.
    leases: BTreeMap<i64, (Duration, Duration)>,
    granted: i64,
}

/// This says what etcd refuses while its quota is full, which depends on its release.
///
/// Every release refuses grants, and still serves keep-alives, reads and plain deletes.
#[derive(Clone, Copy, Debug)]
pub enum NoSpace {
    /// etcd refuses even a transaction that only deletes.
    Transactions,
    Puts,
    /// etcd overlooks a put in a nested transaction, which is where the election has its puts.
    OnlyGrants,
}

impl NoSpace {
    pub const ALL: [Self; 3] = [Self::Transactions, Self::Puts, Self::OnlyGrants];
}

impl Etcd {
    /// Does what `Store::write` does, and returns `None` if etcd refuses the request.
    pub fn write(&mut self, changes: &[Change], now: Duration) -> Option<Arc<Snapshot>> {
        let only_deletes = changes.iter().all(Change::only_deletes);
        match self.no_space.and_then(|it| it.at(now)) {
            Some(NoSpace::Transactions | NoSpace::Puts) if !only_deletes => return None,
            Some(NoSpace::Transactions) => {
                for key in changes.iter().flat_map(Change::unguarded_deletes) {
                    self.apply(vec![Edit::Delete(key.clone())])?;
                }
            }
            _ => self.transact(changes)?,
        }
        Some(self.store.clone())
    }

    fn transact(&mut self, changes: &[Change]) -> Option<()> {
        let holds = |change: &&Change| {
            change
                .guards
                .iter()
                .all(|(key, at)| self.store.revision_of(key) == *at)
        };
        let passing = changes.iter().filter(holds);
        self.apply(passing.flat_map(|change| change.edits.clone()).collect())
    }

    /// Commits all of `edits` or none. A put on a lease that is gone fails them all, as in etcd.
    fn apply(&mut self, edits: Vec<Edit>) -> Option<()> {
        let mut next = Snapshot::clone(&self.store);
        let revision = next.revision + 1;
        let mut touched = Vec::new();
        for edit in edits {
            let (key, lease) = match &edit {
                Edit::Claim(at, _) => (Key::Claim(*at), 0),
                Edit::Challenge(at, _) => (Key::Challenge(*at), 0),
                Edit::Move { at, lease, .. } => (Key::Move(*at), *lease),
                Edit::Presence { node, lease, .. } => (Key::Node(node.clone()), *lease),
                Edit::Drain { node, lease, .. } => (Key::Drain(node.clone()), *lease),
                Edit::Collected(_) => (Key::Collected, 0),
                Edit::Secret(_) => (Key::Secret, 0),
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
                Edit::Drain { node, drain, .. } => next.drains.extend([(node, stored(drain, at))]),
                Edit::Collected(value) => next.collected = Some(stored(value, at)),
                Edit::Secret(value) => next.secret = Some(stored(value, at)),
                Edit::Delete(Key::Claim(at)) => drop(next.claims.remove(&at)),
                Edit::Delete(Key::Challenge(at)) => drop(next.challenges.remove(&at)),
                Edit::Delete(Key::Move(at)) => drop(next.moves.remove(&at)),
                Edit::Delete(key) => panic!("{key:?} must never be deleted"),
            }
        }
        self.commit(next);
        Some(())
    }

    /// Keeps `lease` alive or grants another. Returns `None` if etcd refuses the grant.
    pub fn heartbeat(
        &mut self,
        lease: Option<Lease>,
        ttl: Duration,
        now: Duration,
    ) -> Option<Lease> {
        let lease = match lease.filter(|lease| self.leases.contains_key(&lease.id)) {
            Some(alive) => alive,
            None if self.no_space.and_then(|it| it.at(now)).is_some() => return None,
            None => {
                self.granted += 1;
                Lease {
                    id: self.granted,
                    ttl_s: ttl.as_secs(),
                }
            }
        };
        let ttl = Duration::from_secs(lease.ttl_s);
        self.leases.insert(lease.id, (now + ttl, ttl));
        Some(lease)
    }

    pub fn time_to_live(&self, lease: i64, now: Duration) -> (i64, i64) {
        let seconds = |time: Duration| time.as_secs().cast_signed();
        self.leases.get(&lease).map_or((-1, 0), |&(ends, ttl)| {
            (seconds(ends.saturating_sub(now)), seconds(ttl))
        })
    }

    pub fn expire_leases(&mut self, now: Duration) {
        if self.leases.values().any(|&(ends, _)| ends <= now) {
            self.leases.retain(|_, &mut (ends, _)| now < ends);
            self.delete_keys_of_lost_leases();
        }
    }

    pub fn revoke_leases(&mut self) {
        self.leases.clear();
        self.delete_keys_of_lost_leases();
    }

    fn delete_keys_of_lost_leases(&mut self) {
        let mut next = Snapshot::clone(&self.store);
        next.nodes
            .retain(|_, it| self.leases.contains_key(&it.lease));
        next.moves
            .retain(|_, it| self.leases.contains_key(&it.lease));
        self.commit(next);
    }

    pub fn change_leader(&mut self, now: Duration) {
        // A new leader adds its election timeout to every lease.
        self.leases
            .values_mut()
            .for_each(|(ends, ttl)| *ends = now + *ttl + Duration::from_secs(1));
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Snapshot)) {
        let mut next = Snapshot::clone(&self.store);
        edit(&mut next);
        self.commit(next);
    }

    fn commit(&mut self, next: Snapshot) {
        if next != *self.store {
            self.store = Arc::new(Snapshot {
                revision: self.store.revision + 1,
                ..next
            });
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
