//! Lets a node carry an address that no claim allows, while etcd has no quorum.
//!
//! An override is outside the argument for single holder. `docs/two-machines.md` says what it rests
//! on instead.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Leases, Stage};
use crate::sys::moment::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Override {
    /// The operator has said that the other nodes are off.
    Force,
    /// The tiebreaker answers this node.
    Tiebreaker,
}

#[derive(Debug)]
pub struct ActiveOverride {
    pub kind: Override,
    /// The fence stops the address at this time.
    pub fenced_until: Option<Moment>,
    /// The override last gave the address a lifetime at this time.
    extended_at: Moment,
}

impl Leases {
    /// Begins or continues an override.
    pub fn overrule(
        &mut self,
        address: IpAddr,
        kind: Override,
        fenced_until: Option<Moment>,
        now: Moment,
    ) {
        // A release would let a peer take the address at once, and a displaced claim needs promises.
        if self.persisted.stage(address) == Some(Stage::Leaving)
            || self.persisted.is_displaced(address)
        {
            self.persisted.own_claims.remove(&address);
        }
        self.given_up.remove(&address);
        let renewed = self.held.renewed_at(address);
        let is_renewed = self.persisted.holds(address)
            && renewed.is_some_and(|at| now < at + self.timing.renew_every() * 2);
        let before = self.overrides.get(&address).filter(|_| is_renewed);
        let active = ActiveOverride {
            kind,
            fenced_until,
            extended_at: before.map_or(now, |it| it.extended_at),
        };
        self.overrides.insert(address, active);
        if !is_renewed {
            self.held.extend(address, now + self.timing.release_after());
        }
    }

    /// Returns whether this node's claim now allows all that the override has given `address`.
    pub fn is_claimed_again(&self, address: IpAddr, now: Moment) -> bool {
        let is_covered = |it: &ActiveOverride| self.held.renewed_at(address) > Some(it.extended_at);
        self.persisted.holds(address)
            && !self.persisted.is_bound(address)
            && self.overrides.get(&address).is_none_or(is_covered)
            && !self.is_heir_silent(address, now)
    }

    /// Returns whether the claim and the promises have stopped extending the time of `address`.
    pub fn is_running_out(&self, address: IpAddr, now: Moment) -> bool {
        let overdue = now - self.timing.renew_every() * 2;
        let is_unrenewed = self.held.renewed_at(address).is_none_or(|at| at <= overdue)
            && self.held.deadline(address) <= overdue + self.timing.release_after();
        is_unrenewed || self.is_heir_silent(address, now)
    }

    fn is_heir_silent(&self, address: IpAddr, now: Moment) -> bool {
        let own = self.persisted.own_claims.get(&address);
        let heir = own
            .and_then(|it| it.heir())
            .zip(Some(self.timing.takeover()));
        heir.is_some_and(|(heir, takeover)| {
            self.promises.of_heir(heir, address) <= Some(now + takeover.after / 2)
        })
    }
}
