//! One VIP as one node sees it at one moment: who has it, and who should have it next.

use std::net::IpAddr;

use super::ledger::Ledger;
use super::records::Offer;
use super::{Claim, Fitness, Memory, Move, Snapshot, Stage};
use crate::config::{Timing, Vip};
use crate::moment::Moment;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub me: &'a str,
    /// The VIP's place in the config.
    pub slot: usize,
    pub vip: &'a Vip,
    pub fitness: &'a Fitness,
    pub timing: Timing,
    pub ledger: &'a Ledger,
    pub memory: &'a Memory,
    pub now: Moment,
}

impl<'a> View<'a> {
    pub fn seen(&self) -> &'a Snapshot {
        &self.ledger.snapshot
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        self.vip.addresses.iter().copied()
    }

    /// The claim on `address`, if it is this node's or its holder seems to be alive.
    pub fn live_claim(&self, address: IpAddr) -> Option<&'a Claim> {
        let claim = self.seen().claim(address).filter(|claim| !claim.released)?;
        let live = if claim.holder == self.me {
            self.memory.holds(address)
        } else {
            let vacant = self
                .ledger
                .vacant_from(address)
                .is_some_and(|from| from <= self.now);
            !vacant && !self.ledger.suspects(&claim.holder)
        };
        live.then_some(claim)
    }

    /// The first address with a live holder. That node gathers the VIP's other addresses.
    ///
    /// One that was claimed for another VIP comes last. So adding an address anywhere in the
    /// list, new or moved, leaves the others where they are.
    pub fn anchor(&self) -> Option<(IpAddr, &'a Claim)> {
        let live = self
            .addresses()
            .filter_map(|address| Some((address, self.live_claim(address)?)));
        live.min_by_key(|(_, claim)| claim.vip != self.vip.name)
    }

    pub fn is_anchored_here(&self) -> bool {
        self.anchor()
            .is_some_and(|(address, _)| self.memory.holds(address))
    }

    /// The move that its target has agreed to and that still applies.
    pub fn agreed_move(&self) -> Option<&'a Move> {
        self.addresses().find_map(|address| {
            let request = &self.seen().moves.get(&address)?.value;
            let epoch = self.seen().claim(address).map_or(0, |claim| claim.epoch);
            let ready = self.fitness_of(&request.to, address) == Some(&Fitness::Ready);
            (request.accepted && request.epoch == epoch && ready).then_some(request)
        })
    }

    /// `None` for a node that seems dead, or whose config lacks `address`.
    fn fitness_of(&self, node: &str, address: IpAddr) -> Option<&'a Fitness> {
        if node == self.me {
            return Some(self.fitness);
        }
        let offer = self.offer(node, address)?;
        (!self.ledger.suspects(node)).then_some(&offer.fitness)
    }

    /// Peers nearly always have this node's config, and then there is no need to search.
    fn offer(&self, node: &str, address: IpAddr) -> Option<&'a Offer> {
        let likely = self.seen().nodes.get(node)?.value.offers.get(self.slot);
        likely
            .filter(|offer| offer.addresses.contains(&address))
            .or_else(|| self.seen().offer(node, address))
    }

    /// Lower is more preferred.
    pub fn preference(&self, node: &str) -> usize {
        let listed = self
            .vip
            .candidates
            .iter()
            .position(|candidate| candidate == node);
        listed.unwrap_or(usize::MAX)
    }

    /// The nodes that could carry `address`, best first.
    pub fn ranking(&self, address: IpAddr) -> Vec<(&'a str, &'a Fitness)> {
        let target = self.agreed_move().map(|request| request.to.as_str());
        let peers = self
            .seen()
            .nodes
            .keys()
            .map(String::as_str)
            .filter(|&node| node != self.me);
        let mut able: Vec<_> = peers
            .chain([self.me])
            .filter_map(|node| Some((node, self.fitness_of(node, address)?)))
            .filter(|(_, fitness)| !fitness.is_unfit())
            .collect();
        able.sort_by_key(|&(node, fitness)| {
            (
                Some(node) != target,
                fitness.penalty(),
                self.preference(node),
            )
        });
        able
    }

    /// The best node other than this one.
    pub fn relief(&self) -> Option<(&'a str, &'a Fitness)> {
        let address = self
            .anchor()
            .map_or(self.vip.addresses[0], |(address, _)| address);
        self.ranking(address)
            .into_iter()
            .find(|&(node, _)| node != self.me)
    }

    /// The other node that anchors this VIP, if its config also counts `address` as part of it.
    fn gatherer(&self, address: IpAddr) -> Option<&'a str> {
        let (anchor, claim) = self.anchor().filter(|(_, claim)| claim.holder != self.me)?;
        let offer = self.offer(&claim.holder, address)?;
        (offer.addresses.contains(&anchor) && !offer.fitness.is_unfit()).then_some(&claim.holder)
    }

    /// Why this node should give up `address`, which it holds.
    ///
    /// `can_write` is false while etcd may refuse the release. Only an unfit node leaves then.
    pub fn reason_to_leave(&self, address: IpAddr, can_write: bool) -> Option<String> {
        if let Fitness::Unfit(reason) = self.fitness {
            return Some(reason.clone());
        }
        if !can_write {
            return None;
        }
        if let Some(node) = self.gatherer(address) {
            return Some(format!("{node} has the rest of it"));
        }
        if let Some(request) = self.agreed_move().filter(|request| request.to != self.me) {
            return Some(format!("a move to {} was asked for", request.to));
        }
        let objection = self.fitness.objection()?;
        let (_, relief) = self.relief()?;
        (relief.penalty() < self.fitness.penalty()).then(|| objection.to_owned())
    }

    /// Who may take the addresses that this node is leaving, with no wait.
    pub fn successor(&self) -> Option<&'a str> {
        let leaving = |&address: &IpAddr| self.memory.stage(address) == Some(Stage::Leaving);
        let address = self.addresses().find(leaving)?;
        self.gatherer(address)
            .or_else(|| match self.ranking(address).first()? {
                // The healthier peer is healthier no more, and this node's service is still up.
                (_, best @ Fitness::Reluctant { .. })
                    if best.penalty() == self.fitness.penalty() =>
                {
                    Some(self.me)
                }
                (best, _) => Some(best),
            })
    }

    /// From when this node may take `address`. Less preferred nodes wait a little longer.
    pub fn take_at(&self, address: IpAddr) -> Option<Moment> {
        if self.fitness.is_unfit() || self.memory.answers_for(address) {
            return None;
        }
        let beat = self.timing.renew_every();
        let vacant = self.ledger.vacant_from(address)?;
        let claim = self.seen().claim(address);
        let (from, step) = match claim.map(|claim| claim.successor.as_deref()) {
            Some(Some(successor)) if successor == self.me => return Some(vacant),
            Some(Some(_)) => (vacant + beat * 2, beat / 2),
            Some(None) => (vacant, beat / 2),
            // Nodes start at different times; let the preferred one be a little late.
            None => (vacant, beat * 4),
        };
        if self.anchor().is_some() {
            return self.is_anchored_here().then_some(from);
        }
        // A holder that is only suspected may be well. Were this node to take a part of its VIP,
        // it might have to give up the rest.
        let from = self
            .addresses()
            .filter(|&it| self.seen().claim(it).is_some_and(|claim| !claim.released))
            .try_fold(from, |at, it| Some(at.max(self.ledger.vacant_from(it)?)))?;
        let ahead = self
            .ranking(address)
            .into_iter()
            .take_while(|&(node, _)| node != self.me);
        Some(ahead.take(4).fold(from, |at, _| at + step))
    }

    pub fn is_candidate(&self) -> bool {
        self.preference(self.me) != usize::MAX
    }

    /// A candidate that is not eligible challenges too, so that it need not wait once it is.
    pub fn should_challenge(&self, address: IpAddr) -> bool {
        self.is_candidate()
            && (self.anchor().is_none() || self.is_anchored_here())
            && self.live_claim(address).is_none()
            && self.memory.stage(address) != Some(Stage::Leaving)
            && self.ledger.vacant_from(address).is_none()
    }

    /// The address and epoch at which to ask for the VIP back, once the time has come.
    pub fn failback(&self, ready_since: Option<Moment>) -> Option<(IpAddr, u64)> {
        let after = self.vip.failback?;
        let (address, claim) = self.anchor()?;
        // Counting from the last move too keeps a promote from being undone at once.
        let since = ready_since?.max(self.ledger.claim_seen_since(address)?);
        let due = since + after <= self.now
            && self.preference(self.me) < self.preference(&claim.holder)
            && self
                .ranking(address)
                .first()
                .is_some_and(|&(best, _)| best == self.me)
            && !self
                .addresses()
                .any(|address| self.seen().moves.contains_key(&address));
        due.then_some((address, claim.epoch))
    }
}
