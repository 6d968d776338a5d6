//! Works out who has a VIP and who should have it next, as one node sees it at one moment.

use std::net::IpAddr;
use std::time::Duration;

use super::standing::Standing;
use crate::config::Timing;
use crate::config::model::Vip;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::lease::{Observed, PersistedState, Promises, Rights, Stage};
use crate::vip::store::{Claim, Fitness, Move, Offer, Snapshot};

/// A holder beats to this many of a VIP's candidates at most, and a claim lists no more.
pub const MAX_PEERS: usize = 16;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub me: &'a str,
    pub index: usize,
    pub vip: &'a Vip,
    pub fitness: &'a Fitness,
    pub standing: &'a Standing,
    pub timing: Timing,
    pub observed: &'a Observed,
    pub rights: &'a Rights,
    pub persisted: &'a PersistedState,
    pub promises: &'a Promises,
    pub now: Moment,
}

/// A contender is a node that could carry an address.
#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub node: &'a str,
    pub fitness: &'a Fitness,
    /// This is the penalty of its fitness, or the highest while a failed move to it is backed off.
    pub penalty: u32,
}

impl<'a> View<'a> {
    /// `index` is the VIP's in the config.
    pub fn new(
        rights: &'a Rights,
        index: usize,
        fitness: &'a Fitness,
        standing: &'a Standing,
        now: Moment,
    ) -> Self {
        Self {
            me: rights.me(),
            index,
            vip: &rights.cluster().vips[index],
            fitness,
            standing,
            timing: rights.cluster().timing,
            observed: rights.observed(),
            rights,
            persisted: rights.persisted(),
            promises: rights.promises(),
            now,
        }
    }

    pub fn seen(&self) -> &'a Snapshot {
        &self.observed.snapshot
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        self.vip.addresses.iter().copied()
    }

    pub fn live_claim(&self, address: IpAddr) -> Option<&'a Claim> {
        self.rights.live_claim(address, self.now)
    }

    /// Returns the addresses whose claims this node holds.
    pub fn held(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        let persisted = self.persisted;
        self.addresses().filter(|&it| persisted.holds(it))
    }

    /// Returns the first address whose claim this node has yet to mark released.
    pub fn leaving(&self) -> Option<IpAddr> {
        self.addresses()
            .find(|&it| self.persisted.stage(it) == Some(Stage::Leaving))
    }

    /// Returns whether the claim is this node's, or has been handed to it.
    pub fn has_claim(&self, address: IpAddr) -> bool {
        let claim = self.seen().claim(address);
        let successor = claim.and_then(|it| it.successor.as_deref());
        self.persisted.owns(address) || successor == Some(self.me)
    }

    /// Returns the candidates that this node beats to while it holds the VIP.
    pub fn peers(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let (me, candidates) = (self.me, self.vip.candidates.iter().take(MAX_PEERS));
        candidates.map(String::as_str).filter(move |&it| it != me)
    }

    pub fn is_overridden(&self) -> bool {
        self.rights.override_of(self.vip).is_some()
    }

    /// Returns the first address with a live claim. The VIP's other addresses go to its holder.
    ///
    /// An address that was claimed for another VIP comes last. So adding an address anywhere in the
    /// list, new or moved, leaves the others where they are.
    pub fn anchor(&self) -> Option<(IpAddr, &'a Claim)> {
        let mut live = self
            .addresses()
            .filter_map(|address| Some((address, self.live_claim(address)?)));
        let is_for_this_vip = |(_, claim): &(_, &Claim)| claim.vip == self.vip.name;
        let first = live.next()?;
        if is_for_this_vip(&first) {
            return Some(first);
        }
        live.find(is_for_this_vip).or(Some(first))
    }

    pub fn is_anchored_here(&self) -> bool {
        self.anchor()
            .is_some_and(|(address, _)| self.persisted.holds(address))
    }

    /// Returns the live holder, once its kernel has all of the VIP that it is able to carry.
    pub fn carrier(&self) -> Option<&'a str> {
        let (anchor, claim) = self.anchor()?;
        let is_up = |address| self.live_claim(address).is_some_and(|it| !it.pending);
        let fitness = self.fitness_of(&claim.holder, anchor)?;
        let mut wanted = self
            .addresses()
            .filter(|&it| self.offer(&claim.holder, it).is_some());
        let arrived = if fitness.lacks_addresses() {
            wanted.any(is_up)
        } else {
            wanted.all(is_up)
        };
        arrived.then_some(&claim.holder)
    }

    pub fn outranks_holder(&self) -> bool {
        let holder = self
            .anchor()
            .and_then(|(at, claim)| self.fitness_of(&claim.holder, at));
        holder.is_some_and(|it| self.fitness.penalty() < it.penalty())
    }

    /// Returns the moves that can still happen.
    pub fn open_moves(&self) -> impl Iterator<Item = &'a Stored<Move>> {
        self.addresses().filter_map(|address| {
            let stored = self.seen().moves.get(&address)?;
            let Move { to, epoch, .. } = &stored.value;
            let current = self.seen().claim(address).map_or(0, |claim| claim.epoch);
            // An operator may try again at once. A node that asks for itself must wait.
            let is_held_back = self.standing.avoids(to, self.now)
                && self.seen().nodes.get(to).map(|it| it.lease) == Some(stored.lease);
            (*epoch == current && self.is_ready(to, address) && !is_held_back).then_some(stored)
        })
    }

    /// Returns the open move that its target has accepted.
    fn accepted_move(&self) -> Option<&'a Stored<Move>> {
        self.open_moves().find(|stored| stored.value.accepted)
    }

    pub fn move_target(&self) -> Option<&'a str> {
        self.accepted_move().map(|stored| stored.value.to.as_str())
    }

    pub fn is_ready(&self, node: &str, address: IpAddr) -> bool {
        self.fitness_of(node, address) == Some(&Fitness::Ready)
    }

    /// Returns `None` for a node that seems dead, or whose config lacks `address`.
    fn fitness_of(&self, node: &str, address: IpAddr) -> Option<&'a Fitness> {
        if node == self.me {
            return Some(self.fitness);
        }
        let offer = self.offer(node, address)?;
        (!self.observed.suspects(node)).then_some(&offer.fitness)
    }

    fn offer(&self, node: &str, address: IpAddr) -> Option<&'a Offer> {
        self.seen().offer(node, self.index, address)
    }

    /// Returns the node's index among the candidates, so a lower number is more preferred.
    pub fn preference(&self, node: &str) -> usize {
        let mut candidates = self.vip.candidates.iter();
        candidates.position(|it| it == node).unwrap_or(usize::MAX)
    }

    fn contender(&self, node: &'a str, address: IpAddr) -> Option<Contender<'a>> {
        let fitness = self.fitness_of(node, address).filter(|it| !it.is_unfit())?;
        let is_avoided = self.standing.avoids(node, self.now);
        Some(Contender {
            node,
            fitness,
            penalty: if is_avoided {
                u32::MAX
            } else {
                fitness.penalty()
            },
        })
    }

    /// Returns the nodes by preference. Those that only their own config lists come last.
    fn nodes(&self) -> impl Iterator<Item = &'a str> + Clone {
        let present = self.seen().nodes.keys();
        let unlisted = present.filter(|it| self.preference(it) == usize::MAX);
        let listed = self.vip.candidates.iter();
        listed.chain(unlisted).map(String::as_str)
    }

    /// Returns which of `nodes` should have `address`.
    fn best(
        &self,
        address: IpAddr,
        nodes: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<Contender<'a>> {
        let contender = |node| self.contender(node, address);
        let among_them =
            |node: Option<&'a str>| node.filter(|&it| nodes.clone().any(|node| node == it));
        if let Some(target) = among_them(self.move_target()).and_then(contender) {
            return Some(target);
        }
        let mut best: Option<Contender> = None;
        let origin = among_them(self.origin());
        for next in origin.into_iter().chain(nodes).filter_map(contender) {
            // Nothing beats this, and a large cluster cannot afford to look at every node.
            if next.penalty == 0 {
                return Some(next);
            }
            best = best.filter(|it| it.penalty <= next.penalty).or(Some(next));
        }
        best
    }

    /// Returns the node that this one took the VIP from, until all of it has arrived. A move that
    /// fails goes back there.
    fn origin(&self) -> Option<&'a str> {
        let mut claims = self.addresses().filter_map(|it| self.seen().claim(it));
        let origin = self.standing.taken_from.as_deref()?;
        claims
            .any(|it| it.pending && !it.released && it.holder == self.me)
            .then_some(origin)
    }

    /// Returns the best node other than this one.
    pub fn best_peer(&self) -> Option<Contender<'a>> {
        self.best_among(self.nodes().filter(|&it| it != self.me))
    }

    pub fn best_among(
        &self,
        nodes: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<Contender<'a>> {
        let address = self
            .anchor()
            .map_or(self.vip.addresses[0], |(address, _)| address);
        self.best(address, nodes)
    }

    /// Returns the best peer, if it is healthier than this node.
    pub fn healthier_peer(&self) -> Option<Contender<'a>> {
        self.fitness.objection()?;
        self.best_peer()
            .filter(|it| it.penalty < self.fitness.penalty())
    }

    /// Returns the address and the peer for a move that this node should ask for, before it lets go
    /// of a VIP that it could keep.
    ///
    /// The peer's answer shows that it runs and can carry now, which its presence cannot.
    pub fn handover(&self) -> Option<(IpAddr, &'a str)> {
        let peer = self.healthier_peer().filter(|it| it.penalty == 0)?;
        let (at, _) = self.anchor().filter(|&(at, _)| self.persisted.holds(at))?;
        self.open_moves()
            .next()
            .is_none()
            .then_some((at, peer.node))
    }

    /// Returns the peer that holds the anchor, if its config also counts `address` as part of the
    /// VIP.
    fn anchoring_peer(&self, address: IpAddr) -> Option<&'a str> {
        let (anchor, claim) = self.anchor().filter(|(_, claim)| claim.holder != self.me)?;
        let offer = self.offer(&claim.holder, address)?;
        (offer.addresses.contains(&anchor) && !offer.fitness.is_unfit()).then_some(&claim.holder)
    }

    /// Returns why this node should give up `address`, which it holds.
    ///
    /// `can_write` is false while etcd may refuse the release. Only an unfit node leaves then.
    pub fn reason_to_leave(&self, address: IpAddr, can_write: bool) -> Option<String> {
        if let Fitness::Unfit(reason) = self.fitness {
            return Some(reason.clone());
        }
        if !can_write || self.persisted.is_displaced(address) {
            return None;
        }
        if let Some(node) = self.anchoring_peer(address) {
            return Some(format!("{node} has the rest of it"));
        }
        if let Some(stored) = self.accepted_move().filter(|it| it.value.to != self.me) {
            // The target takes the claim while this node still carries. It gets as long for that
            // as it would for a released claim.
            let since = self.standing.preparing_since;
            if since.is_some_and(|it| self.now < it + self.successors_time()) {
                return None;
            }
            let is_own = self.persisted.lease.is_some_and(|it| it.id == stored.lease);
            return Some(match self.fitness.objection().filter(|_| is_own) {
                Some(objection) => objection.to_owned(),
                None => format!("a move to {} was asked for", stored.value.to),
            });
        }
        // Only a node that is ready answers a request for a move, so this one cannot be asked.
        self.healthier_peer().filter(|it| it.penalty > 0)?;
        self.fitness.objection().map(str::to_owned)
    }

    /// Returns the node that may take the addresses which this one is leaving, with no wait.
    pub fn successor(&self) -> Option<&'a str> {
        let address = self.leaving()?;
        // An address can return to the config before its release commits. A peer that took it could
        // become the anchor's holder, and the rest of the VIP would follow it there.
        if self.is_anchored_here() {
            return Some(self.me);
        }
        self.anchoring_peer(address).or_else(|| {
            let best = self.best(address, self.nodes())?;
            // The healthier peer is healthier no more, and this node's service is still up.
            let is_no_better = best.penalty > 0 && best.fitness.penalty() == self.fitness.penalty();
            Some(if is_no_better { self.me } else { best.node })
        })
    }

    /// A successor may have a thousand addresses to take. One that dies is suspected sooner.
    fn successors_time(&self) -> Duration {
        let load = 1 + (self.seen().claims.len() / 128).min(7) as u32;
        self.timing.renew_every() * 2 * load
    }

    /// Returns when this node should take `address`.
    pub fn take_at(&self, address: IpAddr) -> Option<Moment> {
        if self.fitness.is_unfit() || self.persisted.owns(address) {
            return None;
        }
        let ways = [self.inherit_at(address), self.take_vacant_at(address)];
        ways.into_iter().flatten().min()
    }

    /// Returns when to take a claim that names this node as its heir.
    fn inherit_at(&self, address: IpAddr) -> Option<Moment> {
        let earliest = self.rights.inheritable_from(address)?;
        let claim = self.seen().claim(address)?;
        let offer = self.offer(&claim.holder, address);
        let runs_units = offer.is_some_and(|it| it.runs_units);
        let silent_from = match self.promises.alive_until(&claim.holder, address) {
            _ if self.move_target() == Some(self.me) && !runs_units => Moment::default(),
            Some(until) if self.may_be_cut_off(until) => return None,
            Some(until) => until,
            // The holder may be restarting under a long promise that the last process gave it.
            None => self.promises.started + claim.release_after(),
        };
        Some(silent_from.max(earliest))
    }

    /// Returns whether etcd fell silent together with the holder, whose beats vouched `until` then.
    ///
    /// The tiebreaker settles that case. A write would commit only when the quorum is back, and
    /// would then unseat a holder that has been carrying all along.
    fn may_be_cut_off(&self, until: Moment) -> bool {
        let takeover = self.timing.takeover();
        takeover.tiebreaker.is_some() && self.observed.received < Some(until - takeover.after / 2)
    }

    /// Less preferred nodes wait a little longer.
    fn take_vacant_at(&self, address: IpAddr) -> Option<Moment> {
        let renew_every = self.timing.renew_every();
        let vacant = self.rights.vacant_from(address)?;
        let claim = self.seen().claim(address);
        if claim.is_some_and(|it| self.promises.hears(it, address, self.now)) {
            return None;
        }
        let (from, step) = match claim.map(|claim| claim.successor.as_deref()) {
            Some(Some(successor)) if successor == self.me => return Some(vacant),
            Some(Some(successor)) if self.contender(successor, address).is_some() => {
                (vacant + self.successors_time(), renew_every / 2)
            }
            Some(_) => (vacant, renew_every / 2),
            // Nodes start at different times, so the preferred one may be a little late.
            None => (vacant, renew_every * 4),
        };
        if let Some((anchor, anchored)) = self.anchor() {
            // A holder that the claim does not list can get the address only from a peer's release.
            let must_pass_on = claim.is_some_and(|it| !it.is_open_to(&anchored.holder));
            return (self.persisted.holds(anchor) || must_pass_on).then_some(from);
        }
        // A holder that is only suspected may be well. Were this node to take a part of its VIP,
        // it might have to give up the rest.
        let from = self
            .addresses()
            .filter(|&it| self.seen().claim(it).is_some_and(|claim| !claim.released))
            .try_fold(from, |at, it| Some(at.max(self.observed.vacant_from(it)?)))?;
        Some(from + step * self.nodes_ahead(address))
    }

    /// Returns how many nodes this one lets try for `address` first, up to four.
    fn nodes_ahead(&self, address: IpAddr) -> u32 {
        let failed_handover = self
            .seen()
            .claim(address)
            .filter(|it| it.successor.is_some());
        let ex_holder = failed_handover.map(|claim| claim.holder.as_str());
        let target = self.move_target();
        let mut ahead = 0;
        let mut is_preferred = true;
        let rank = |node, penalty| (Some(node) != target, penalty, Some(node) != ex_holder);
        let own = rank(self.me, self.fitness.penalty());
        for peer in self.nodes().filter_map(|it| self.contender(it, address)) {
            is_preferred &= peer.node != self.me;
            let theirs = rank(peer.node, peer.penalty);
            ahead += u32::from(theirs < own || theirs == own && is_preferred);
            if ahead == 4 {
                break;
            }
        }
        ahead
    }

    pub fn is_candidate(&self) -> bool {
        self.preference(self.me) != usize::MAX
    }

    /// Returns whether to challenge the claim on `address`. A candidate that is not eligible
    /// challenges too, so that it need not wait once it is.
    pub fn should_challenge(&self, address: IpAddr) -> bool {
        self.observed.vacant_from(address).is_none()
            && self.live_claim(address).is_none()
            && self.is_candidate()
            && self.take_at(address).is_none_or(|at| self.now < at)
            && self.anchor().is_none_or(|(at, _)| self.persisted.holds(at))
            && self.persisted.stage(address) != Some(Stage::Leaving)
    }

    /// Returns whether this node would ask for the VIP back, given time.
    pub fn awaits_failback(&self) -> bool {
        let is_preferred =
            |(_, claim): (_, &Claim)| self.preference(self.me) < self.preference(&claim.holder);
        self.vip.failback.is_some()
            && self.standing.ready_since.is_some()
            && self.anchor().is_some_and(is_preferred)
    }

    /// Returns the address at which to ask for the VIP back, once the time has come.
    pub fn failback(&self) -> Option<IpAddr> {
        let after = self.vip.failback.filter(|_| self.awaits_failback())?;
        let (address, _) = self.anchor()?;
        // Counting from the last move too keeps a promote from being undone at once.
        let moved_at = self.observed.claim_seen_since(address)?;
        let is_due = self.standing.ready_since?.max(moved_at) + after <= self.now;
        let is_moving = self
            .addresses()
            .any(|it| self.seen().moves.contains_key(&it));
        let best = (is_due && !is_moving).then(|| self.best(address, self.nodes()))??;
        (best.node == self.me).then_some(address)
    }
}
