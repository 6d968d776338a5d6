//! The newest snapshot, and how long this node has been seeing each part of it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Claim, Key, Snapshot};

/// Added to the holder's promise, for clocks that run at different rates.
const TAKER_MARGIN: Duration = Duration::from_millis(500);
/// Outlasts any promise that a claim could have made.
pub const LONGEST_WAIT: Duration = Timing::LONGEST_RELEASE.saturating_add(TAKER_MARGIN);

#[derive(Debug, Default)]
pub struct Observed {
    pub snapshot: Arc<Snapshot>,
    /// When the snapshot arrived; `None` until the first one has.
    pub received: Option<Moment>,
    /// When this node last found that etcd had gone back in time.
    rewound: Option<Moment>,
    sightings: BTreeMap<IpAddr, Sighting>,
}

#[derive(Debug, PartialEq)]
pub enum Reading {
    /// Overtaken by a newer reply; it proves nothing.
    Stale,
    /// Current, and with the same records as the last.
    Unchanged,
    Current,
    /// Current, but from a restored or replaced cluster.
    Rewound,
}

#[derive(Clone, Copy, Debug)]
struct Sighting {
    claim: i64,
    challenge: i64,
    claim_since: Moment,
    both_since: Moment,
}

impl Observed {
    pub fn record(&mut self, snapshot: Arc<Snapshot>, sent: Moment, now: Moment) -> Reading {
        let mut reading = Reading::Current;
        if self.rewound.is_some_and(|rewound| sent < rewound) {
            return Reading::Stale;
        }
        if let Some(received) = self.received
            && (snapshot.cluster != self.snapshot.cluster
                || snapshot.revision < self.snapshot.revision)
        {
            // A linearizable reply is older than another only if the two requests overlapped.
            if sent <= received {
                return Reading::Stale;
            }
            self.sightings.clear();
            self.rewound = Some(now);
            reading = Reading::Rewound;
        }
        let is_news = reading == Reading::Rewound
            || self.received.is_none()
            || !snapshot.has_same_records(&self.snapshot);
        if is_news {
            let addresses = snapshot.claims.keys().chain(snapshot.challenges.keys());
            self.sightings = addresses
                .map(|&address| (address, self.sight(&snapshot, address, now)))
                .collect();
        } else {
            reading = Reading::Unchanged;
        }
        self.snapshot = snapshot;
        self.received = Some(now);
        reading
    }

    /// Puts one newer claim into the snapshot, until the next reply replaces all of it.
    pub fn overhear(&mut self, address: IpAddr, claim: Stored<Claim>, now: Moment) {
        if claim.revision > self.snapshot.revision {
            Arc::make_mut(&mut self.snapshot)
                .claims
                .insert(address, claim);
            let sighting = self.sight(&self.snapshot, address, now);
            self.sightings.insert(address, sighting);
        }
    }

    fn sight(&self, snapshot: &Snapshot, address: IpAddr, now: Moment) -> Sighting {
        let claim = snapshot.revision_of(&Key::Claim(address));
        let challenge = snapshot.revision_of(&Key::Challenge(address));
        let same_claim = self
            .sightings
            .get(&address)
            .filter(|old| old.claim == claim);
        let same_both = same_claim.filter(|old| old.challenge == challenge);
        Sighting {
            claim,
            challenge,
            claim_since: same_claim.map_or(now, |old| old.claim_since),
            both_since: same_both.map_or(now, |old| old.both_since),
        }
    }

    pub fn heard_within(&self, period: Duration, now: Moment) -> bool {
        self.received
            .is_some_and(|received| now.since(received) < period)
    }

    pub fn claim_seen_since(&self, address: IpAddr) -> Option<Moment> {
        Some(self.sightings.get(&address)?.claim_since)
    }

    /// Since when the challenge on `address` has stood, if there is one.
    pub fn challenged_since(&self, address: IpAddr) -> Option<Moment> {
        let sighting = self.sightings.get(&address)?;
        (sighting.challenge != 0).then_some(sighting.both_since)
    }

    /// From when no node can be carrying `address`, if its records stay as they are.
    pub fn vacant_from(&self, address: IpAddr) -> Option<Moment> {
        let sighting = self.sightings.get(&address)?;
        let vacant = match self.snapshot.claim(address) {
            Some(claim) if claim.released => sighting.claim_since,
            _ if sighting.challenge == 0 => return None,
            Some(claim) => sighting.both_since + claim.release_after() + TAKER_MARGIN,
            None => sighting.both_since + LONGEST_WAIT,
        };
        // Restored records say nothing of a holder who came after them.
        Some(
            self.rewound
                .map_or(vacant, |rewound| vacant.max(rewound + LONGEST_WAIT)),
        )
    }
}
