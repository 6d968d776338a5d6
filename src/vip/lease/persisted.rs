//! Defines what a node remembers across a restart of its daemon, and forgets at a reboot.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::restored::Displaced;
use crate::etcd::Lease;
use crate::vip::store::{Claim, Heir, Secret, millis};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct PersistedState {
    pub lease: Option<Lease>,
    #[serde(rename = "tickets")]
    pub own_claims: BTreeMap<IpAddr, OwnClaim>,
    pub identity: Option<Identity>,
    /// This node has not given up a claim since this revision of etcd, nor rebooted.
    pub floor: Option<i64>,
    /// The held claims were this node's at this revision.
    pub revision: i64,
}

/// This knows whether its state may differ from the one that was last saved, since comparing a
/// thousand claims is too costly for each datagram.
pub(super) struct Tracked {
    state: PersistedState,
    saved: PersistedState,
    is_touched: bool,
}

/// A node needs these to send and receive datagrams, even while etcd is down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub token: u64,
    pub secret: Secret,
}

/// A file from 0.2.0 has the claims in two maps, and may lack the fields after them.
#[derive(Deserialize)]
struct Stored {
    lease: Option<Lease>,
    tickets: BTreeMap<IpAddr, OwnClaim>,
    #[serde(default)]
    claims_with_terms: BTreeMap<IpAddr, OwnClaim>,
    identity: Option<Identity>,
    floor: Option<i64>,
    revision: Option<i64>,
}

/// The node keeps this for each claim that it has asked for, holds or is releasing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnClaim {
    pub token: String,
    pub stage: Stage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<OwnTerms>,
    /// etcd has been restored without this claim, so nothing in it renews the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaced: Option<Displaced>,
}

/// These are the terms that the holder must assume, whichever of its writes commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnTerms {
    pub release_after_ms: u64,
    /// That earlier holder may still count on a promise of this node. Until then this node does
    /// not carry the address, nor amend or release the claim.
    pub predecessor: Option<String>,
    /// The claim names this heir, or a write that may yet commit does.
    pub heir: Option<Heir>,
    /// The claim lists these peers, and no write that may yet commit changes them.
    pub peers: Vec<String>,
    /// A write of other terms has been sent. It may commit while the claim is at this revision.
    pub proposed_at: Option<i64>,
}

/// A claim moves only forward through these, and its token is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// A claim with this token has been sent, and may yet commit.
    Sought,
    /// etcd has shown the claim with this token. Only this stage may carry the address.
    Held,
    /// The token may still mark the claim released, but may never carry the address again.
    Leaving,
}

impl Tracked {
    pub fn new(saved: PersistedState) -> Self {
        Self {
            state: saved.clone(),
            saved,
            is_touched: false,
        }
    }

    /// Returns the state if it has changed since the last call.
    pub fn unsaved(&mut self) -> Option<PersistedState> {
        let has_changed = std::mem::take(&mut self.is_touched) && self.state != self.saved;
        has_changed.then(|| {
            self.saved.clone_from(&self.state);
            self.state.clone()
        })
    }
}

impl Deref for Tracked {
    type Target = PersistedState;

    fn deref(&self) -> &PersistedState {
        &self.state
    }
}

impl DerefMut for Tracked {
    fn deref_mut(&mut self) -> &mut PersistedState {
        self.is_touched = true;
        &mut self.state
    }
}

impl OwnTerms {
    /// Returns what `claim` says, with no write outstanding.
    pub fn of(claim: &Claim) -> Self {
        Self {
            release_after_ms: millis(claim.release_after()),
            predecessor: None,
            heir: claim.heir().cloned(),
            peers: claim.peers().to_vec(),
            proposed_at: None,
        }
    }

    pub fn release_after(&self) -> Duration {
        Duration::from_millis(self.release_after_ms)
    }
}

impl OwnClaim {
    pub fn heir(&self) -> Option<&Heir> {
        self.terms.as_ref()?.heir.as_ref()
    }

    pub fn is_bound(&self) -> bool {
        self.terms
            .as_ref()
            .is_some_and(|it| it.predecessor.is_some())
    }

    /// Adopts the terms that etcd has shown at `revision`, unless a write may still change them.
    pub(super) fn follow(&mut self, claim: &Claim, revision: i64) {
        if self.terms.as_ref().and_then(|it| it.proposed_at) == Some(revision) {
            return;
        }
        let predecessor = self.terms.take().and_then(|it| it.predecessor);
        if predecessor.is_some() || claim.terms.is_some() {
            self.terms = Some(OwnTerms {
                predecessor,
                ..OwnTerms::of(claim)
            });
        }
    }
}

impl From<Stored> for PersistedState {
    fn from(mut stored: Stored) -> Self {
        stored.tickets.append(&mut stored.claims_with_terms);
        Self {
            lease: stored.lease,
            own_claims: stored.tickets,
            identity: stored.identity,
            floor: stored.floor,
            revision: stored.revision.unwrap_or(0),
        }
    }
}

impl PersistedState {
    /// Returns whether this node has the claim on `address`, and must still wait out a promise.
    pub fn is_bound(&self, address: IpAddr) -> bool {
        self.own_claims
            .get(&address)
            .is_some_and(OwnClaim::is_bound)
    }

    pub fn is_displaced(&self, address: IpAddr) -> bool {
        let own = self.own_claims.get(&address);
        own.is_some_and(|it| it.displaced.is_some())
    }

    pub fn displaced(&self) -> impl Iterator<Item = IpAddr> {
        let own_claims = self.own_claims.iter();
        own_claims.filter_map(|(&address, it)| it.displaced.map(|_| address))
    }

    /// Returns whether any claim that this node holds has terms, or may have.
    pub fn has_terms(&self) -> bool {
        let mut own_claims = self.own_claims.values();
        own_claims.any(|it| it.stage == Stage::Held && it.terms.is_some())
    }

    pub fn stage(&self, address: IpAddr) -> Option<Stage> {
        self.own_claims
            .get(&address)
            .map(|own_claim| own_claim.stage)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.stage(address) == Some(Stage::Held)
    }

    /// Returns whether this node holds `address`, or has yet to mark its claim released.
    pub fn owns(&self, address: IpAddr) -> bool {
        self.stage(address).is_some_and(|it| it != Stage::Sought)
    }

    pub fn at(&self, stage: Stage) -> impl Iterator<Item = IpAddr> {
        let matching = self
            .own_claims
            .iter()
            .filter(move |(_, own_claim)| own_claim.stage == stage);
        matching.map(|(&address, _)| address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_that_were_stored_in_two_maps_are_read_and_written_as_one() {
        let stored = r#"{"lease": null, "tickets": {"192.0.2.50": {"token": "a", "stage": "held"}},
            "claims_with_terms": {"192.0.2.51": {"token": "b", "stage": "held", "terms": {
                "release_after_ms": 6000, "predecessor": "n2", "heir": null, "peers": [], "proposed_at": null}}}}"#;
        let state: PersistedState = serde_json::from_str(stored).unwrap();
        assert_eq!(state.at(Stage::Held).count(), 2);
        assert!(state.is_bound([192, 0, 2, 51].into()));
        let written = serde_json::to_value(&state).unwrap();
        assert_eq!(written["tickets"].as_object().unwrap().len(), 2);
        assert_eq!(
            serde_json::from_value::<PersistedState>(written).unwrap(),
            state
        );
    }
}
