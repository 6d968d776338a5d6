//! Decides which terms each held VIP should have, and what to tell the operator if it lacks them.

use std::time::Duration;

use super::beats::Beats;
use super::host::Host;
use crate::sys::moment::Moment;
use crate::vip::lease::{OwnTerms, Rights};
use crate::vip::placement::{MAX_PEERS, View, follows_a_key};
use crate::vip::store::{Heir, Reason, ReasonKind, Unarmed};

/// An obstacle is announced, and a silent peer is struck from the claim, after this many renewals.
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
    /// This is true if the heir is the target of a planned move.
    pub is_preparing: bool,
    pub no_heir: Option<Obstacles>,
    pub no_peers: Option<Obstacles>,
}

/// These reasons keep the VIP from having one of its terms.
#[derive(Clone)]
pub struct Obstacles {
    reasons: Vec<Reason>,
    since: Moment,
    is_lasting: bool,
}

/// This is all that decides the terms of a VIP which the node holds.
pub struct Appraisal<'a> {
    pub view: View<'a>,
    pub beats: &'a Beats,
    pub host: &'a Host,
    /// This is the result of [`why_no_promise`], which is the same for every VIP.
    pub no_promise: Option<&'a Reason>,
    pub before: &'a Readiness,
}

impl Obstacles {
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
        let mut obstacles = self.no_heir.iter().chain(&self.no_peers);
        obstacles.all(|it| it.is_lasting)
    }

    pub fn unarmed(&self) -> Unarmed {
        let lasting = |obstacles: &Option<Obstacles>| {
            let lasting = obstacles.as_ref().filter(|it| it.is_lasting);
            lasting.map(|it| it.reasons.clone()).unwrap_or_default()
        };
        Unarmed {
            takeover: lasting(&self.no_heir),
            outage: lasting(&self.no_peers),
        }
    }
}

impl Appraisal<'_> {
    pub fn readiness(&self) -> Readiness {
        let view = &self.view;
        let own = view.held().next().map(|it| &view.persisted.own_claims[&it]);
        let terms = own.and_then(|it| it.terms.as_ref());
        let no_promise = self.no_promise.cloned();
        let no_heir = no_promise.clone().or_else(|| self.why_no_fence());
        let target = self.target().filter(|_| no_heir.is_none());
        let current = terms.and_then(|it| it.heir.as_ref());
        // A holder that can only send must not strike the heir that is about to replace it.
        let is_owed = |heir: &&Heir| {
            let contact = self.beats.contacts.get(&heir.node);
            contact.is_some_and(|it| self.beats.may_be_deaf(it, view.rights, view.now))
        };
        let heir = target.clone().or_else(|| {
            let owed = current.filter(is_owed).cloned();
            owed.or_else(|| self.heir(current))
                .filter(|_| no_heir.is_none())
        });
        let unproven = self.host.why_unproven(view.me, view.vip);
        let is_proven = unproven.is_none();
        let (peers, no_peers) = self.peers(terms, no_promise.or(unproven));
        Readiness {
            no_heir: self.lack_of_heir(heir.as_ref(), no_heir),
            heir,
            peers,
            is_proven,
            is_preparing: target.is_some(),
            no_peers,
        }
    }

    /// `obstacle` says why this node can name no heir at all.
    fn lack_of_heir(&self, heir: Option<&Heir>, obstacle: Option<Reason>) -> Option<Obstacles> {
        let view = &self.view;
        // No peer can be eligible for a VIP that follows a key, so none is missed.
        let is_expected = view.vip.candidates.len() > 1 && !follows_a_key(view.vip);
        if !is_expected || heir.is_some_and(|it| self.is_prompt(it)) {
            return None;
        }
        let mut grace = view.timing.renew_every() * GRACE_RENEWALS;
        if obstacle.is_none() && self.awaits_a_promise() {
            grace += view.timing.release_after();
        }
        let reasons = obstacle.map_or_else(|| self.why_no_heir(), |it| vec![it]);
        let before = self.before.no_heir.as_ref();
        Obstacles::after(before, reasons, grace, view.now)
    }

    /// Returns the peers to list in the claims. `obstacle` says why no promise would do.
    fn peers(
        &self,
        terms: Option<&OwnTerms>,
        obstacle: Option<Reason>,
    ) -> (Vec<String>, Option<Obstacles>) {
        let view = &self.view;
        let candidates = &view.vip.candidates;
        let obstacle = obstacle.or_else(|| match candidates.len() {
            1 => Some(ReasonKind::OnlyCandidate.of(view.me, "it has no other candidate".into())),
            ..=MAX_PEERS => None,
            _ => Some(
                ReasonKind::Other.of(view.me, format!("it has more than {MAX_PEERS} candidates")),
            ),
        });
        // A peer that is silent for a moment may be back before etcd fails.
        let may_wait = obstacle.is_none() && terms.is_some_and(|it| it.peers == *candidates);
        let reasons = Vec::from_iter(obstacle.or_else(|| self.why_not_all_promise()));
        let grace = view.timing.renew_every() * GRACE_RENEWALS;
        let before = self.before.no_peers.as_ref();
        match Obstacles::after(before, reasons, grace, view.now) {
            Some(lack) if lack.is_lasting || !may_wait => (Vec::new(), Some(lack)),
            lack => (candidates.clone(), lack),
        }
    }

    fn why_no_fence(&self) -> Option<Reason> {
        let (me, fence) = (self.view.me, self.view.rights.fence());
        let cause = fence.fault().unwrap_or("it is not attached yet");
        (!fence.works()).then(|| ReasonKind::NoFence.of(me, format!("{me} has no fence: {cause}")))
    }
}

/// Returns why this node can count on no promise at all, if it cannot.
pub fn why_no_promise(beats: &Beats, rights: &Rights) -> Option<Reason> {
    let me = rights.me();
    if let Some(fault) = &beats.port_fault {
        return Some(ReasonKind::NoPort.of(me, format!("{me} cannot beat: {fault}")));
    }
    // One host could promise while the other takes the claim.
    let mut nodes = rights.seen().nodes.iter();
    let (name, _) = nodes.find(|(_, it)| it.value.duplicated)?;
    Some(ReasonKind::Other.of(name, format!("two running hosts are both called {name}")))
}
