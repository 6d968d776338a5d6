//! Changes a claim that this node holds, and notes first what that write may bring about.

use std::net::IpAddr;

use super::Leases;
use super::persisted::{OwnTerms, Stage};
use crate::vip::store::{Change, Edit, Heir, Key};

/// The holder would like its claim to say this.
#[derive(Clone, Debug, Default)]
pub struct Amendment {
    /// The name stays as it is if this is `None`.
    pub vip: Option<String>,
    /// The mark stays as it is if this is `None`.
    pub pending: Option<bool>,
    pub heir: Option<Heir>,
    pub peers: Vec<String>,
}

impl Leases {
    /// Returns the write that brings the claim on `address` nearer to `wanted`, if it is not there.
    /// The claim's `release_after` is raised to the config's, but never lowered.
    pub fn amend(&mut self, address: IpAddr, wanted: Amendment) -> Option<Change> {
        let seen = &self.observed.snapshot;
        let stored = seen.claims.get(&address)?;
        let claim = &stored.value;
        let own = self.persisted.own_claims.get_mut(&address)?;
        if own.stage != Stage::Held || own.is_bound() || own.displaced.is_some() {
            return None;
        }
        // The fence has one deadline for an address, so one heir must be gone before the next comes.
        let heir = wanted
            .heir
            .filter(|new| own.heir().is_none_or(|old| old == new));
        let mut amended = claim.clone();
        amended.vip = wanted.vip.unwrap_or(amended.vip);
        amended.pending = wanted.pending.unwrap_or(claim.pending);
        let release_after = claim.release_after().max(self.timing.release_after());
        amended.set_terms(release_after, heir, wanted.peers);
        // Writing the same claim again is how a write of other terms is kept from committing late.
        let is_in_doubt = own
            .terms
            .as_ref()
            .is_some_and(|it| it.proposed_at.is_some());
        if amended == *claim && !is_in_doubt {
            return None;
        }
        if (amended.heir(), amended.peers()) != (claim.heir(), claim.peers()) {
            let terms = own.terms.get_or_insert_with(|| OwnTerms::of(claim));
            terms.proposed_at = Some(stored.revision);
            terms.heir = terms.heir.take().or_else(|| amended.heir().cloned());
            if amended.peers() != claim.peers() {
                terms.peers.clear();
            }
        }
        let edit = Edit::Claim(address, amended);
        Some(Change::single(seen, Key::Claim(address), edit))
    }
}
