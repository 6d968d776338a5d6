//! Rules on what only the link can show, by ARP or neighbour solicitation.
//!
//! While etcd has no quorum, `force` and `tiebreaker` let a node carry with no claim. Afterwards,
//! `rivals` keeps the node that has the claim from carrying beside it.

mod force;
mod probes;
mod rivals;
mod tiebreaker;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::{
    HeldAddresses, Notice, Override, PersistedState, Promises, Right, Rights, Role, Stage,
};
use crate::config::Timing;
use crate::config::model::Vip;
use crate::sys::moment::Moment;
use probes::Probes;
use rivals::{Assurance, Verification};

const FASTEST_ROUND: Duration = Duration::from_millis(20);
const SLOWEST_ROUND: Duration = Duration::from_millis(75);
/// A tiebreaker that nothing depends on is tested this seldom, and sooner while it is silent.
const TEST_EVERY: Duration = Duration::from_secs(30);
const RETEST_EVERY: Duration = Duration::from_secs(2);
/// The tiebreaker is reported as silent after this many unanswered rounds.
const SILENT_ROUNDS: u32 = 8;

#[derive(Default)]
pub struct Link {
    probes: Probes,
    /// The next round asks about these addresses.
    wanted: BTreeSet<IpAddr>,
    /// A standby begins to ask at this time, unless a beat comes first.
    ask_at: Option<Moment>,
    test_at: Moment,
    /// The node next looks at this time whether each VIP is served.
    pub survey_at: Moment,
    /// The operator has forced the VIPs with these names, and last changed that at `forced_at`.
    forced: BTreeSet<String>,
    forced_at: Moment,
    /// The quorum has ended the force of these VIPs, and the driver has yet to hear of it.
    pub unforced: Vec<String>,
    /// Each VIP of the config has one.
    watches: Vec<Watch>,
}

#[derive(Clone, Default)]
struct Watch {
    /// The VIP is forced, and has yielded to another machine.
    has_yielded: bool,
    /// The VIP is not known to be carried by its claim. From this time, that has lasted for long
    /// enough to have been forced.
    doubted_from: Option<Moment>,
    assurance: Option<Assurance>,
    verification: Option<Verification>,
}

/// The rules judge one VIP at one moment.
#[derive(Clone, Copy)]
struct Case<'a> {
    rights: &'a Rights,
    persisted: &'a PersistedState,
    held: &'a HeldAddresses,
    promises: &'a Promises,
    probes: &'a Probes,
    timing: Timing,
    vip: &'a Vip,
    watch: &'a Watch,
    now: Moment,
}

/// This is what a VIP's override should be from now on.
enum Ruling {
    /// The VIP has none, and needs none.
    Idle,
    /// It may soon have one, and the link must be asked first.
    Ask,
    Carry(Right),
    /// The claim is enough again.
    End,
    Drop(String),
    /// A peer may be carrying it by its claim.
    Yield,
}

impl Link {
    pub fn new(vips: usize) -> Self {
        Self {
            watches: vec![Watch::default(); vips],
            ..Self::default()
        }
    }

    /// Returns whether the claims of a VIP must wait, as a peer may be carrying it by an override.
    pub fn holds_back(&self, index: usize) -> bool {
        self.watches[index]
            .verification
            .is_some_and(|it| it.is_waiting)
    }
}

impl Rights {
    /// Takes in which VIPs the operator has forced, and returns whether that is news.
    pub fn force(&mut self, vips: BTreeSet<String>, now: Moment) -> bool {
        let is_news = vips != self.link.forced;
        if is_news {
            (self.link.forced, self.link.forced_at) = (vips, now);
        }
        is_news
    }

    pub(super) fn is_forced(&self, address: IpAddr) -> bool {
        let (forced, vips) = (&self.link.forced, &self.cluster.vips);
        !forced.is_empty()
            && self
                .owner(address)
                .is_some_and(|it| forced.contains(&vips[it].name))
    }

    pub fn override_of(&self, vip: &Vip) -> Option<Override> {
        vip.addresses
            .iter()
            .find_map(|&it| self.held.override_of(it))
    }

    fn needs_ruling(&self, now: Moment) -> bool {
        self.timing.tiebreaker().is_some()
            || !self.link.forced.is_empty()
            || !self.link.wanted.is_empty()
            || self.held.has_overrides()
            || self.link.watches.iter().any(|it| it.has_yielded)
            || self.foreign_copies(now).next().is_some()
    }

    /// Begins, continues and ends the overrides. `obstacle` says why the node should not carry the
    /// VIP with an index by an override, whatever the link says.
    pub fn rule_on_link(
        &mut self,
        obstacle: impl Fn(&Self, usize, Override) -> Option<String>,
        now: Moment,
    ) {
        if !self.needs_ruling(now) {
            return;
        }
        self.link.wanted.clear();
        self.link.ask_at = None;
        for (index, vip) in self.cluster.clone().vips.iter().enumerate() {
            let is_forced = self.link.forced.contains(&vip.name);
            self.link.watches[index].has_yielded &= is_forced;
            let case = self.case(index, now);
            let ruling = if is_forced {
                force::rule(case, obstacle(self, index, Override::Force))
            } else if self.override_of(vip) == Some(Override::Force) {
                Ruling::Drop("`holdfast unforce` was run".to_owned())
            } else if self.timing.tiebreaker().is_some() {
                tiebreaker::rule(case, obstacle(self, index, Override::Tiebreaker))
            } else {
                Ruling::Idle
            };
            self.follow(ruling, index, vip, now);
        }
        // Without etcd, only the link can show that a peer has claimed another program's address.
        let foreign = self.foreign_copies(now).filter(|_| !self.in_touch(now));
        let addresses = Vec::from_iter(foreign.map(|(_, vip)| probed(vip)));
        self.link.wanted.extend(addresses);
    }

    fn follow(&mut self, ruling: Ruling, index: usize, vip: &Vip, now: Moment) {
        let before = self.override_of(vip);
        if matches!(ruling, Ruling::Ask | Ruling::Carry(_)) {
            self.link.wanted.insert(probed(vip));
        }
        if matches!(ruling, Ruling::End) {
            self.link.unforced.extend(self.link.forced.take(&vip.name));
        }
        match ruling {
            Ruling::Carry(right) => {
                let begun = right.as_override().filter(|&it| before != Some(it));
                self.notices
                    .extend(begun.map(|it| Notice::Overridden(index, it)));
                let has_rival = self.is_answered(vip, now);
                if has_rival && right == Right::Force {
                    self.ask_for_peers(index, now);
                }
                for &address in &vip.addresses {
                    self.overrule(address, right, now);
                    if has_rival {
                        self.held.announce_again(address);
                    }
                }
            }
            Ruling::End if before.is_some() => {
                vip.addresses
                    .iter()
                    .for_each(|&it| self.held.end_override(it));
                self.notices.push(Notice::ClaimedAgain(index));
            }
            Ruling::Yield => {
                self.link.watches[index].has_yielded = true;
                let why = "another machine answers for it, and may be a node that has the claim";
                self.follow(Ruling::Drop(why.to_owned()), index, vip, now);
            }
            Ruling::Drop(why) if before.is_some() => {
                vip.addresses.iter().for_each(|&it| self.drop_address(it));
                self.notices.push(Notice::Dropped(index, why));
            }
            _ => {
                let ask_at = tiebreaker::ask_at(self.case(index, now));
                self.link.ask_at = self.link.ask_at.into_iter().chain(ask_at).min();
            }
        }
    }

    fn overrule(&mut self, address: IpAddr, right: Right, now: Moment) {
        // A release would let a peer take the address at once, and a displaced claim needs promises.
        if self.persisted.stage(address) == Some(Stage::Leaving)
            || self.persisted.is_displaced(address)
        {
            self.persisted.own_claims.remove(&address);
        }
        self.exchange.given_up.remove(&address);
        let renewed = self.held.renewed_at(address);
        let is_renewed = self.persisted.holds(address)
            && renewed.is_some_and(|at| now < at + self.timing.renew_every() * 2);
        self.held
            .overrule(address, right, is_renewed, self.timing.release_after(), now);
    }

    fn case(&self, index: usize, now: Moment) -> Case<'_> {
        let (vip, watch) = (&self.cluster.vips[index], &self.link.watches[index]);
        Case {
            rights: self,
            persisted: &self.persisted,
            held: &self.held,
            promises: &self.promises,
            probes: &self.link.probes,
            timing: self.timing,
            vip,
            watch,
            now,
        }
    }

    /// Returns the addresses to probe, if a round is due.
    pub(super) fn round(&mut self, now: Moment) -> Option<Vec<IpAddr>> {
        self.next_round().filter(|&at| at <= now)?;
        let wanted = Vec::from_iter(self.link.wanted.iter().copied());
        self.link.probes.order(wanted.clone(), now);
        Some(wanted)
    }

    fn next_round(&self) -> Option<Moment> {
        let next = self
            .link
            .probes
            .next_round()
            .filter(|_| self.role != Role::Leave)?;
        if self.is_asking() {
            return Some(next);
        }
        let is_tested = self.timing.tiebreaker().is_some() && self.role == Role::Serve;
        is_tested.then(|| next.max(self.link.test_at))
    }

    pub(super) fn link_timers(&self) -> impl Iterator<Item = Moment> {
        self.next_round().into_iter().chain(self.link.ask_at)
    }

    /// Takes in the addresses that were `answered` between the last two rounds.
    pub fn hear_link(&mut self, answered: &BTreeSet<IpAddr>, now: Moment) {
        let round = (self.timing.takeover().after / 10).clamp(FASTEST_ROUND, SLOWEST_ROUND);
        let was_silent = self.is_tiebreaker_silent();
        let probes = &mut self.link.probes;
        probes.record(answered, self.timing.tiebreaker(), now + round);
        // Answers come a round late. A pause after any other round would rest on what held before
        // the last pause, or while this node was cut off.
        self.link.test_at = match (probes.has_just_tested(now), probes.tiebreaker_misses) {
            (true, 0) => now + TEST_EVERY,
            (true, SILENT_ROUNDS..) => now + RETEST_EVERY,
            _ => now,
        };
        if was_silent != self.is_tiebreaker_silent() {
            self.notices.push(Notice::Changed);
        }
    }

    pub fn is_asking(&self) -> bool {
        !self.link.wanted.is_empty()
    }

    pub fn is_tiebreaker_silent(&self) -> bool {
        self.link.probes.tiebreaker_misses >= SILENT_ROUNDS
    }

    pub(super) fn is_answered(&self, vip: &Vip, now: Moment) -> bool {
        self.link.probes.answered_since(probed(vip), now).is_some()
    }

    /// Returns why the link keeps this node from carrying a VIP, if it does.
    pub fn why_held_back(&self, index: usize, now: Moment) -> Option<&'static str> {
        let vip = &self.cluster.vips[index];
        if self.link.holds_back(index) {
            Some("has the claim, and waits until no other machine answers for it")
        } else if self.link.forced.contains(&vip.name) {
            Some("forced, and waits until no other node can still have it")
        } else if self.is_answered(vip, now) && !self.in_touch(now) {
            Some("standing by: no answer from etcd, and another machine answers for it")
        } else {
            None
        }
    }
}

impl<'a> Case<'a> {
    fn addresses(self) -> impl Iterator<Item = IpAddr> + use<'a> {
        self.vip.addresses.iter().copied()
    }

    fn is_overridden(self) -> bool {
        self.rights.override_of(self.vip).is_some()
    }

    /// Returns whether the kernel has any of the VIP, and is to keep it.
    fn is_here(self) -> bool {
        let rights = self.rights;
        self.addresses()
            .any(|it| rights.has_address(it) && !rights.held.drops.contains(&it))
    }

    /// Returns whether this node's claims now allow all that an override has given the VIP.
    fn is_claimed_again(self) -> bool {
        self.addresses().all(|it| {
            self.persisted.holds(it)
                && !self.persisted.is_bound(it)
                && self.held.is_covered(it)
                && !self.is_heir_silent(it)
        })
    }

    fn is_heir_silent(self, address: IpAddr) -> bool {
        let heir = self
            .persisted
            .own_claims
            .get(&address)
            .and_then(|it| it.heir());
        let soon = self.now + self.timing.takeover().after / 2;
        heir.is_some_and(|it| self.promises.ends_of(it)(address) <= Some(soon))
    }

    /// Returns until when this process has promised any of the VIP.
    fn promised_until(self) -> Moment {
        let ends = self.addresses().map(|it| self.promises.given_until(it));
        ends.max().unwrap_or_default()
    }

    /// Returns for how long the VIP's other addresses can outlast the one that is probed, on a node
    /// whose kernel removes them as they expire.
    fn stragglers(self) -> Duration {
        Timing::KERNEL_MARGIN * u32::from(self.vip.addresses.len() > 1)
    }

    /// Returns how many candidates are preferred to this node.
    fn preference(self) -> usize {
        let candidates = self.vip.candidates.iter();
        candidates.take_while(|&it| *it != self.rights.me).count()
    }
}

/// Returns the address that stands for `vip` on the link. Any node can probe an IPv4 one.
pub fn probed(vip: &Vip) -> IpAddr {
    let ipv4 = vip.addresses.iter().find(|it| it.is_ipv4());
    *ipv4.unwrap_or(&vip.addresses[0])
}
