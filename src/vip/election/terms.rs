//! Decides which terms each held VIP should have, and what to tell the operator if it lacks them.

use std::time::Duration;

use super::Election;
use crate::sys::moment::Moment;
use crate::vip::lease::{OwnTerms, Stage};
use crate::vip::placement::{Arming, View, check_id, follows_a_key, proves_primary};
use crate::vip::store::{Change, Edit, Heir, Key, Reason, ReasonKind, Unarmed};

/// A shortfall is announced, and a silent peer is struck from the claim, after this many renewals.
const GRACE_RENEWALS: u32 = 4;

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
    reasons: Vec<Reason>,
    since: Moment,
    is_lasting: bool,
}

impl Shortfall {
    /// Carries `before` on with the present `reasons`, if there still are any.
    fn after(
        before: Option<&Self>,
        reasons: Vec<Reason>,
        grace: Duration,
        now: Moment,
    ) -> Option<Self> {
        let since = before.map_or(now, |it| it.since);
        (!reasons.is_empty()).then_some(Self {
            reasons,
            since,
            is_lasting: since + grace <= now,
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
            lasting.map(|it| it.reasons.clone()).unwrap_or_default()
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
        let own_claims = &self.leases.persisted.own_claims;
        let mut own = arming.view.addresses().filter_map(|it| own_claims.get(&it));
        let terms = own
            .find(|it| it.stage == Stage::Held)
            .and_then(|it| it.terms.as_ref());
        let obstacle = self.obstacle();
        let hindrance = obstacle.clone().or_else(|| self.why_no_fence());
        let target = arming.target().filter(|_| hindrance.is_none());
        let current = terms.and_then(|it| it.heir.as_ref());
        // A holder that can only send must not strike the heir that is about to replace it.
        let is_owed = |heir: &&Heir| {
            let contact = arming.contacts.get(&heir.node);
            contact.is_some_and(|it| self.may_be_deaf(it, arming.takeover, arming.view.now))
        };
        let heir = target.clone().or_else(|| {
            let owed = current.filter(is_owed).cloned();
            owed.or_else(|| arming.heir(current))
                .filter(|_| hindrance.is_none())
        });
        let unproven = self.why_unproven(&arming.view);
        let is_proven = unproven.is_none();
        let (peers, no_peers) = self.peers_for(arming, terms, obstacle.or(unproven));
        let readiness = Readiness {
            no_heir: self.lack_of_heir(arming, heir.as_ref(), hindrance),
            heir,
            peers,
            is_proven,
            no_peers,
        };
        (readiness, target.is_some())
    }

    /// `hindrance` says why this node can name no heir at all.
    fn lack_of_heir(
        &self,
        arming: &Arming,
        heir: Option<&Heir>,
        hindrance: Option<Reason>,
    ) -> Option<Shortfall> {
        let view = &arming.view;
        // No peer can be eligible for a VIP that follows a key, so none is missed.
        let is_expected = view.vip.candidates.len() > 1 && !follows_a_key(view.vip);
        if !is_expected || heir.is_some_and(|it| arming.is_prompt(it)) {
            return None;
        }
        let mut grace = view.timing.renew_every() * GRACE_RENEWALS;
        if hindrance.is_none() && arming.awaits_a_promise() {
            grace += view.timing.release_after();
        }
        let reasons = hindrance.map_or_else(|| arming.why_no_heir(), |it| vec![it]);
        let before = self.readiness[view.index].no_heir.as_ref();
        Shortfall::after(before, reasons, grace, view.now)
    }

    /// Returns the peers to list in the claims. `hindrance` says why no promise would do.
    fn peers_for(
        &self,
        arming: &Arming,
        terms: Option<&OwnTerms>,
        hindrance: Option<Reason>,
    ) -> (Vec<String>, Option<Shortfall>) {
        let (view, candidates) = (&arming.view, &arming.view.vip.candidates);
        let alone = || ReasonKind::OnlyCandidate.of(&self.me, "it has no other candidate".into());
        let hindrance = hindrance.or_else(|| (candidates.len() == 1).then(alone));
        // A peer that is silent for a moment may be back before etcd fails.
        let may_wait = hindrance.is_none() && terms.is_some_and(|it| it.peers == *candidates);
        let reasons = Vec::from_iter(hindrance.or_else(|| arming.why_not_all_promise()));
        let grace = view.timing.renew_every() * GRACE_RENEWALS;
        let before = self.readiness[view.index].no_peers.as_ref();
        match Shortfall::after(before, reasons, grace, view.now) {
            Some(lack) if lack.is_lasting || !may_wait => (Vec::new(), Some(lack)),
            lack => (candidates.clone(), lack),
        }
    }

    /// Returns why this node can count on no promise at all, if it cannot.
    fn obstacle(&self) -> Option<Reason> {
        let me = &self.me;
        if let Some(fault) = &self.beats.port_fault {
            return Some(ReasonKind::NoPort.of(me, format!("{me} cannot beat: {fault}")));
        }
        // One host could promise while the other takes the claim.
        let mut nodes = self.leases.observed.snapshot.nodes.iter();
        let (name, _) = nodes.find(|(_, it)| it.value.duplicated)?;
        Some(ReasonKind::Other.of(name, format!("two running hosts are both called {name}")))
    }

    fn why_no_fence(&self) -> Option<Reason> {
        let (me, fence) = (&self.me, &self.leases.fence);
        let cause = fence.fault().unwrap_or("it is not attached yet");
        (!fence.works()).then(|| ReasonKind::NoFence.of(me, format!("{me} has no fence: {cause}")))
    }

    /// Without etcd a followed key cannot be read, and a demoted primary must not keep the address.
    pub(super) fn why_unproven(&self, view: &View) -> Option<Reason> {
        if !follows_a_key(view.vip) {
            return None;
        }
        let mut proofs = view.vip.checks.iter().filter(|it| proves_primary(it));
        let Some(first) = proofs.clone().next() else {
            let text = "it follows a key in etcd, and has no check of Patroni's /primary";
            return Some(ReasonKind::NoProof.of(&self.me, text.to_owned()));
        };
        let passes =
            |id: String| self.verdicts.get(&id) == Some(&true) && !self.excuses.contains_key(&id);
        let text = format!("check {} is not passing", first.name);
        (!proofs.any(|it| passes(check_id(it)))).then(|| ReasonKind::ProofFails.of(&self.me, text))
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
