//! Keeps a copy of the election's records, so that a read fetches only what has changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetResponse, KeyValue, ResponseHeader};

use super::keys::Keys;
use super::{Key, Snapshot};
use crate::etcd::kv::stored;
use crate::sys::moment::Moment;

/// This is shorter than the time for which etcd must stay down while it is restored, because a
/// restored etcd may reach the same revision with other records.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// A replica has the records at one revision. The default is at revision zero, and has none.
#[derive(Clone, Default)]
pub struct Replica {
    pub snapshot: Arc<Snapshot>,
    /// This release does not know these keys under the prefix, but etcd counts them too.
    unknown: BTreeSet<Vec<u8>>,
    /// The request that this copy came from was sent at this time.
    pub sent: Moment,
    /// This is true when etcd was at the same revision as at the read before.
    pub is_quiet: bool,
}

impl Replica {
    pub fn is_trusted(&self, now: Moment) -> bool {
        now.since(self.sent) < TRUSTED_FOR
    }

    /// Returns whether a reply with `header` continues the history that this is a copy of.
    pub fn precedes(&self, header: &ResponseHeader) -> bool {
        let Snapshot {
            cluster, revision, ..
        } = *self.snapshot;
        revision == 0 || cluster == header.cluster_id() && revision <= header.revision()
    }

    pub fn is_at(&self, header: &ResponseHeader) -> bool {
        self.precedes(header) && self.snapshot.revision == header.revision()
    }

    /// Adds the records that were written since, and replaces the followed keys.
    ///
    /// The result still has any record that was deleted since. [`Self::key_count`] shows that.
    pub fn update(
        &mut self,
        keys: &Keys,
        header: &ResponseHeader,
        written: &[KeyValue],
        followed: &[GetResponse],
    ) {
        self.is_quiet = self.is_at(header);
        if self.is_quiet {
            return;
        }
        let snapshot = Arc::make_mut(&mut self.snapshot);
        (snapshot.cluster, snapshot.revision) = (header.cluster_id(), header.revision());
        for pair in written {
            match parse(keys, pair) {
                Some(Key::Claim(address)) => snapshot.claims.extend([(address, stored(pair))]),
                Some(Key::Challenge(address)) => {
                    snapshot.challenges.extend([(address, stored(pair))])
                }
                Some(Key::Move(address)) => snapshot.moves.extend([(address, stored(pair))]),
                Some(Key::Node(name)) => snapshot.nodes.extend([(name, stored(pair).shared())]),
                Some(Key::Drain(name)) => snapshot.drains.extend([(name, stored(pair))]),
                Some(Key::Collected) => snapshot.collected = Some(stored(pair)),
                Some(Key::Secret) => snapshot.secret = Some(stored(pair)),
                None => self.unknown.extend([pair.key().to_vec()]),
            }
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let pairs = followed.iter().flat_map(GetResponse::kvs);
        snapshot.followed = pairs.map(|it| (text(it.key()), text(it.value()))).collect();
    }

    pub fn key_count(&self) -> usize {
        let seen = &self.snapshot;
        seen.claims.len()
            + seen.challenges.len()
            + seen.moves.len()
            + seen.nodes.len()
            + seen.drains.len()
            + usize::from(seen.collected.is_some())
            + usize::from(seen.secret.is_some())
            + self.unknown.len()
    }

    /// Forgets the records that are not in `listing`, which is of the same revision.
    pub fn keep_only(&mut self, keys: &Keys, listing: &[KeyValue]) {
        let present: BTreeSet<_> = listing.iter().filter_map(|it| parse(keys, it)).collect();
        let snapshot = Arc::make_mut(&mut self.snapshot);
        snapshot
            .claims
            .retain(|&it, _| present.contains(&Key::Claim(it)));
        snapshot
            .challenges
            .retain(|&it, _| present.contains(&Key::Challenge(it)));
        snapshot
            .moves
            .retain(|&it, _| present.contains(&Key::Move(it)));
        snapshot
            .nodes
            .retain(|it, _| present.contains(&Key::Node(it.clone())));
        snapshot
            .drains
            .retain(|it, _| present.contains(&Key::Drain(it.clone())));
        snapshot
            .collected
            .take_if(|_| !present.contains(&Key::Collected));
        snapshot.secret.take_if(|_| !present.contains(&Key::Secret));
        let unknown = listing.iter().filter(|it| parse(keys, it).is_none());
        self.unknown = unknown.map(|it| it.key().to_vec()).collect();
    }
}

fn parse(keys: &Keys, pair: &KeyValue) -> Option<Key> {
    keys.parse(pair.key_str().ok()?)
}
