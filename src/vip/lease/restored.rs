//! Lets a holder that rests on promises keep its addresses when etcd is restored from a snapshot.
//!
//! Its claims are then **displaced**. The holder writes each back over whatever the snapshot had, and
//! counts on promises alone until no peer can be counting on the record that it overwrote.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::persisted::{OwnClaim, Stage};
use super::{Rights, reliable};
use crate::sys::moment::Moment;
use crate::vip::store::{Change, Claim, Edit, Key, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Displaced {
    /// The claim had this epoch before the restore.
    epoch: u64,
    /// This process first saw the claim back in etcd at this time.
    #[serde(skip)]
    back_since: Option<Moment>,
}

impl OwnClaim {
    /// Returns whether `claim` is this one, and gives no node a right that the holder does not expect.
    fn is_upheld_by(&self, claim: Option<&Claim>) -> bool {
        claim.is_some_and(|it| {
            it.token == self.token
                && !it.released
                && it.heir().is_none_or(|heir| Some(heir) == self.heir())
        })
    }
}

impl Rights {
    /// Marks the claims that the restored etcd lacks, and that every peer's promise still stands in
    /// for. `before` is the last snapshot of the old etcd.
    pub(super) fn displace(&mut self, before: &Snapshot, now: Moment) {
        let seen = &self.observed.snapshot;
        // The snapshot may have caught a take of which this node never heard the outcome.
        let own_claims = &mut self.persisted.own_claims;
        own_claims.retain(|_, it| it.stage != Stage::Sought);
        for address in Vec::from_iter(self.persisted.at(Stage::Held)) {
            let is_promised = self.held.may_carry(address, now)
                && self.earliest_promise(address) >= Some(self.held.deadline(address));
            if let Some(own) = self.persisted.own_claims.get_mut(&address)
                && is_promised
                && !own.is_upheld_by(seen.claim(address))
            {
                own.displaced = Some(Displaced {
                    epoch: before.last_epoch(address),
                    back_since: None,
                });
            }
        }
    }

    /// Ends the displacement of the claims that are safely back, and gives up those whose promises
    /// have run out. Returns the addresses of the latter.
    pub(super) fn settle_displaced(&mut self, now: Moment) -> Vec<IpAddr> {
        let mut lost = Vec::new();
        for address in Vec::from_iter(self.persisted.displaced()) {
            let (earliest, seen) = (self.earliest_promise(address), &self.observed.snapshot);
            let Some(own) = self.persisted.own_claims.get_mut(&address) else {
                continue;
            };
            let is_back = own.is_upheld_by(seen.claim(address));
            let since = own.displaced.as_mut().and_then(|it| {
                it.back_since = is_back.then(|| it.back_since.unwrap_or(now));
                it.back_since
            });
            // No promise counts for longer, so one that ends later answers a later beat. A peer that
            // had taken the restored claim gives none until it knows that it has lost it.
            let longest = reliable(self.timing.release_after());
            if since.is_some_and(|it| earliest > Some(it + longest)) {
                own.displaced = None;
                // That write was sent to the old etcd.
                own.terms.iter_mut().for_each(|it| it.proposed_at = None);
            } else if !self.held.may_carry(address, now) {
                self.persisted.own_claims.remove(&address);
                lost.push(address);
            }
        }
        lost
    }

    /// Returns the write that puts a displaced claim back, unless etcd has it.
    ///
    /// It names no heir and keeps the longer `release_after`, in case a peer has taken the restored
    /// claim and the write commits late.
    pub(super) fn write_back(&self, address: IpAddr, since: Timestamp) -> Option<Change> {
        let (own, seen) = (self.persisted.own_claims.get(&address)?, self.seen());
        let (displaced, terms, old) = (own.displaced?, own.terms.as_ref()?, seen.claim(address));
        if own.is_upheld_by(old) {
            return None;
        }
        let is_anothers = old.is_none_or(|it| it.token != own.token);
        let least_epoch = seen.last_epoch(address).saturating_add(is_anothers.into());
        let mut claim = Claim {
            holder: self.me.clone(),
            token: own.token.clone(),
            vip: self.cluster.vips[self.owner(address)?].name.clone(),
            epoch: displaced.epoch.max(least_epoch),
            since,
            ..Claim::default()
        };
        let restored = old.map(Claim::release_after).unwrap_or_default();
        let release_after = terms.release_after().max(restored);
        claim.set_terms(release_after, None, terms.peers.clone());
        let mut change = Change::single(seen, Key::Claim(address), Edit::Claim(address, claim));
        change.edit(Edit::Delete(Key::Challenge(address)));
        Some(change)
    }

    /// Returns when the first of the listed peers' promises ends, if each has given one.
    fn earliest_promise(&self, address: IpAddr) -> Option<Moment> {
        let terms = self.persisted.own_claims.get(&address)?.terms.as_ref();
        let peers = &terms.filter(|it| it.predecessor.is_none())?.peers;
        self.promises.of_all(peers, &self.me, address)
    }
}
