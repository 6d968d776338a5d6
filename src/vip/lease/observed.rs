//! Keeps the newest snapshot, and times how long each claim and challenge in it has stood.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Liveness;
use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Claim, Key, Snapshot};

/// A taker waits this much longer than the claim's `release_after`, since clocks run at different rates.
const TAKER_MARGIN: Duration = Duration::from_millis(500);
/// This outlasts any `release_after` that a claim could have had.
pub const LONGEST_WAIT: Duration = Timing::LONGEST_RELEASE.saturating_add(TAKER_MARGIN);

#[derive(Debug, Default)]
pub struct Observed {
    pub snapshot: Arc<Snapshot>,
    /// The snapshot arrived at this time, which is `None` until the first one has.
    pub received: Option<Moment>,
    /// The node last got back in touch with etcd at this time.
    pub regained_at: Moment,
    /// Before that, etcd had last answered at this time, unless it had never answered this process.
    pub lost_at: Option<Moment>,
    pub liveness: Liveness,
    /// This node last found at this time that etcd had gone back to an earlier state.
    rewound: Option<Moment>,
    first_seen: BTreeMap<IpAddr, FirstSeen>,
}

/// This says how a reply compares with the one before it.
#[derive(Debug, PartialEq)]
pub enum Reading {
    /// A newer reply has overtaken this one, so it proves nothing.
    Stale,
    /// The reply is current, and has the same records as the last.
    Unchanged,
    /// The reply is current, and some record has changed.
    Changed,
    /// The reply is current, but it comes from a cluster that has been restored or replaced.
    Rewound,
}

/// This has the revisions of an address's claim and challenge, and when the node first saw them.
///
/// The revision of a key that is absent is zero.
#[derive(Clone, Copy, Debug)]
struct FirstSeen {
    claim: i64,
    challenge: i64,
    claim_since: Moment,
    both_since: Moment,
}

impl Observed {
    /// Keeps `snapshot`, the reply to a request that was `sent`, unless it is stale. An earlier
    /// process may have seen etcd at the revision `known`.
    pub(super) fn record(
        &mut self,
        snapshot: Arc<Snapshot>,
        known: Option<i64>,
        was_in_touch: bool,
        sent: Moment,
        now: Moment,
    ) -> Reading {
        let mut reading = Reading::Changed;
        if self.rewound.is_some_and(|rewound| sent < rewound) {
            return Reading::Stale;
        }
        let is_older = match self.received {
            Some(_) => {
                snapshot.cluster != self.snapshot.cluster
                    || snapshot.revision < self.snapshot.revision
            }
            None => Some(snapshot.revision) < known,
        };
        if is_older {
            // A linearizable reply is older than another only if the two requests overlapped.
            if Some(sent) <= self.received {
                return Reading::Stale;
            }
            self.first_seen.clear();
            self.rewound = Some(now);
            reading = Reading::Rewound;
        }
        let is_news = reading == Reading::Rewound
            || self.received.is_none()
            || !snapshot.has_same_records(&self.snapshot);
        if is_news {
            let addresses = snapshot.claims.keys().chain(snapshot.challenges.keys());
            self.first_seen = addresses
                .map(|&address| (address, self.first_seen_in(&snapshot, address, now)))
                .collect();
            self.liveness.forget_unused(&snapshot);
        } else {
            reading = Reading::Unchanged;
        }
        if !was_in_touch {
            (self.regained_at, self.lost_at) = (now, self.received);
        }
        self.snapshot = snapshot;
        self.received = Some(now);
        reading
    }

    /// Puts one newer claim into the snapshot, until the next reply replaces all of it.
    pub(super) fn insert_claim(&mut self, address: IpAddr, claim: Stored<Claim>, now: Moment) {
        if claim.revision > self.snapshot.revision {
            Arc::make_mut(&mut self.snapshot)
                .claims
                .insert(address, claim);
            let first = self.first_seen_in(&self.snapshot, address, now);
            self.first_seen.insert(address, first);
        }
    }

    fn first_seen_in(&self, snapshot: &Snapshot, address: IpAddr, now: Moment) -> FirstSeen {
        let claim = snapshot.revision_of(&Key::Claim(address));
        let challenge = snapshot.revision_of(&Key::Challenge(address));
        let same_claim = self
            .first_seen
            .get(&address)
            .filter(|old| old.claim == claim);
        let same_both = same_claim.filter(|old| old.challenge == challenge);
        FirstSeen {
            claim,
            challenge,
            claim_since: same_claim.map_or(now, |old| old.claim_since),
            both_since: same_both.map_or(now, |old| old.both_since),
        }
    }

    /// Returns whether `node` has no presence, or one whose lease is silent.
    pub fn suspects(&self, node: &str) -> bool {
        let presence = self.snapshot.nodes.get(node);
        presence.is_none_or(|it| self.liveness.is_silent(it.lease))
    }

    pub fn heard_within(&self, period: Duration, now: Moment) -> bool {
        self.received
            .is_some_and(|received| now.since(received) < period)
    }

    pub fn claim_seen_since(&self, address: IpAddr) -> Option<Moment> {
        Some(self.first_seen.get(&address)?.claim_since)
    }

    /// Returns since when the challenge on `address` has stood, if there is one.
    pub fn challenged_since(&self, address: IpAddr) -> Option<Moment> {
        let first = self.first_seen.get(&address)?;
        (first.challenge != 0).then_some(first.both_since)
    }

    /// Returns from when no node can be carrying `address`, if its records stay as they are.
    ///
    /// The result is `None` for an address that is neither released nor challenged.
    pub fn vacant_from(&self, address: IpAddr) -> Option<Moment> {
        let first = self.first_seen.get(&address)?;
        let vacant = match self.snapshot.claim(address) {
            Some(claim) if claim.released => first.claim_since,
            _ if first.challenge == 0 => return None,
            Some(claim) => first.both_since + claim.release_after() + TAKER_MARGIN,
            None => first.both_since + LONGEST_WAIT,
        };
        Some(vacant.max(self.trusted_from()))
    }

    /// Returns whether etcd has just been restored, and nobody has written the claim on `address` since.
    pub fn is_as_restored(&self, address: IpAddr, now: Moment) -> bool {
        self.rewound.is_some()
            && now < self.trusted_from() + LONGEST_WAIT
            && self.claim_seen_since(address) == self.rewound
    }

    /// Returns from when a claim may be taken at all. Restored records say nothing of a holder who
    /// came after them.
    pub fn trusted_from(&self) -> Moment {
        self.rewound
            .map_or(Moment::default(), |it| it + LONGEST_WAIT)
    }
}
