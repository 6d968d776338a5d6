//! Decides which terms each held VIP should have, and what to tell the operator if it lacks them.

use std::time::Duration;

use super::Election;
use crate::sys::moment::Moment;
use crate::vip::lease::{OwnClaim, Stage};
use crate::vip::placement::{Arming, View, check_id, follows_a_key, proves_primary};
use crate::vip::store::{Change, Edit, Heir, Key, Unarmed};

/// A shortfall is announced, and a silent peer is struck from the claim, after this many renewals.
const PATIENT_RENEWALS: u32 = 4;

/// This is how far one VIP is prepared for a crash of this node and for an outage of etcd.
#[derive(Clone, Default)]
pub struct Readiness {
    /// The VIP's claims should name this heir.
    pub heir: Option<Heir>,
    /// The VIP's claims should list these peers.
    pub peers: Vec<String>,
    /// This is false for a VIP that follows a key, while no check shows that the key still holds.
    pub is_proven: bool,
    pub no_heir: Option<Shortfall>,
    pub no_peers: Option<Shortfall>,
}

#[derive(Clone)]
pub struct Shortfall {
    cause: String,
    since: Moment,
    is_lasting: bool,
}

impl Shortfall {
    /// Carries `before` on with the present `cause`, if there still is one.
    fn after(
        before: Option<&Self>,
        cause: Option<String>,
        patience: Duration,
        now: Moment,
    ) -> Option<Self> {
        let since = before.map_or(now, |it| it.since);
        Some(Self {
            cause: cause?,
            since,
            is_lasting: since + patience <= now,
        })
    }
}

impl Readiness {
    /// Returns whether time alone will not change this.
    pub fn is_settled(&self) -> bool {
        let mut shortfalls = self.no_heir.iter().chain(&self.no_peers);
        shortfalls.all(|it| it.is_lasting)
    }

    fn unarmed(&self) -> Unarmed {
        let lasting = |shortfall: &Option<Shortfall>| {
            let lasting = shortfall.as_ref().filter(|it| it.is_lasting);
            lasting.map(|it| it.cause.clone())
        };
        Unarmed {
            takeover: lasting(&self.no_heir),
            outage: lasting(&self.no_peers),
        }
    }
}

impl Election {
    /// Brings each VIP's readiness up to date, and with it the peers to beat to.
    pub(super) fn arm(&mut self, now: Moment) {
        let Some(takeover) = self.takeover() else {
            return;
        };
        for index in 0..self.readiness.len() {
            let arming = Arming {
                view: self.view(index, now),
                takeover,
                contacts: &self.beats.contacts,
            };
            let is_held = arming
                .view
                .addresses()
                .any(|it| self.leases.persisted.holds(it));
            let (readiness, is_preparing) = if is_held {
                self.readiness_of(&arming)
            } else {
                (Readiness::default(), false)
            };
            let since = &mut self.standings[index].preparing_since;
            *since = is_preparing.then(|| since.unwrap_or(now));
            self.presence.offers[index].unarmed = readiness.unarmed();
            self.readiness[index] = readiness;
            // The peers stay after a VIP has left, since they must hear that it has.
            for node in self.cluster.vips[index]
                .candidates
                .iter()
                .filter(|_| is_held)
            {
                if *node != self.me && !self.beats.peers.contains(node) {
                    self.beats.peers.insert(node.clone());
                    self.beats.hurry();
                }
            }
        }
    }

    /// Also returns whether the heir is the target of a planned move.
    fn readiness_of(&self, arming: &Arming) -> (Readiness, bool) {
        let View {
            vip, now, timing, ..
        } = arming.view;
        let before = &self.readiness[arming.view.index];
        let own_claims = &self.leases.persisted.own_claims;
        let mut own = vip.addresses.iter().filter_map(|it| own_claims.get(it));
        let own = own.find(|it| it.stage == Stage::Held);
        let patience = timing.renew_every() * PATIENT_RENEWALS;
        let obstacle = self.obstacle();

        let no_fence = (!self.leases.fence.works()).then(|| {
            let cause = self
                .leases
                .fence
                .fault()
                .unwrap_or("it is not attached yet");
            format!("{} has no fence: {cause}", self.me)
        });
        let no_heir = obstacle.clone().or(no_fence);
        let may_name = no_heir.is_none();
        let target = may_name.then(|| arming.target()).flatten();
        let best = || {
            may_name
                .then(|| arming.heir(own.and_then(OwnClaim::heir)))
                .flatten()
        };
        let heir = target.clone().or_else(best);
        // No peer can be ready for a VIP that follows a key, so none is missed.
        let is_expected = vip.candidates.len() > 1 && !follows_a_key(vip);
        let is_armed = heir.as_ref().is_some_and(|it| arming.is_prompt(it));
        let why_not =
            (is_expected && !is_armed).then(|| no_heir.unwrap_or_else(|| arming.why_no_heir()));
        let wait = if why_not.is_some() && may_name && arming.awaits_a_promise() {
            patience + timing.release_after()
        } else {
            patience
        };
        let no_heir = Shortfall::after(before.no_heir.as_ref(), why_not, wait, now);

        let unproven = self.why_unproven(&arming.view);
        let is_proven = unproven.is_none();
        let alone = (vip.candidates.len() == 1).then(|| "it has no other candidate".to_owned());
        let firm = obstacle.or(alone).or(unproven);
        let is_possible = firm.is_none();
        let why_not = firm.or_else(|| arming.why_not_all_promise());
        let no_peers = Shortfall::after(before.no_peers.as_ref(), why_not, patience, now);
        let listed = own.and_then(|it| it.terms.as_ref()).map(|it| &it.peers);
        let peers = match &no_peers {
            None if is_possible => vip.candidates.clone(),
            // A peer that is silent for a moment may be back before etcd fails.
            Some(it) if is_possible && !it.is_lasting && listed == Some(&vip.candidates) => {
                vip.candidates.clone()
            }
            _ => Vec::new(),
        };
        let readiness = Readiness {
            heir,
            peers,
            is_proven,
            no_heir,
            no_peers,
        };
        (readiness, target.is_some())
    }

    /// Returns why this node can count on no promise at all, if it cannot.
    fn obstacle(&self) -> Option<String> {
        if let Some(fault) = &self.beats.port_fault {
            return Some(format!("{} cannot beat: {fault}", self.me));
        }
        // One host could promise while the other takes the claim.
        let mut nodes = self.leases.observed.snapshot.nodes.iter();
        let (name, _) = nodes.find(|(_, it)| it.value.duplicated)?;
        Some(format!("two running hosts are both called {name}"))
    }

    /// Without etcd a followed key cannot be read, and a demoted primary must not keep the address.
    fn why_unproven(&self, view: &View) -> Option<String> {
        if !follows_a_key(view.vip) {
            return None;
        }
        let mut proofs = view.vip.checks.iter().filter(|it| proves_primary(it));
        let Some(first) = proofs.clone().next() else {
            return Some(
                "it follows a key in etcd, and has no check of Patroni's /primary".to_owned(),
            );
        };
        let passes =
            |id: String| self.verdicts.get(&id) == Some(&true) && !self.excuses.contains_key(&id);
        (!proofs.any(|it| passes(check_id(it))))
            .then(|| format!("check {} is not passing", first.name))
    }

    /// Returns the write that gives the site its key for datagrams, if it has none.
    pub(super) fn share_secret(&self) -> Option<Change> {
        let seen = &self.leases.observed.snapshot;
        let identity = self
            .leases
            .persisted
            .identity
            .filter(|_| seen.secret().is_none())?;
        Some(Change::single(
            seen,
            Key::Secret,
            Edit::Secret(identity.secret),
        ))
    }
}
