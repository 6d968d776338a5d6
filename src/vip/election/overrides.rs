//! Decides when to carry a VIP without quorum, by `holdfast force` or by the tiebreaker.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::rivals::Rivals;
use super::{Action, Election, Problem, ProblemKind, Role, update};
use crate::config::Takeover;
use crate::config::model::Vip;
use crate::sys::moment::Moment;
use crate::vip::lease::{LAPSE_MARGIN, Override, Probes, reliable};
use crate::vip::placement::View;
use crate::vip::store::Change;

const FASTEST_ROUND: Duration = Duration::from_millis(20);
const SLOWEST_ROUND: Duration = Duration::from_millis(75);
/// A tiebreaker that nothing depends on is tested this seldom, and sooner while it is silent.
const TEST_EVERY: Duration = Duration::from_secs(30);
const RETEST_EVERY: Duration = Duration::from_secs(2);
/// The tiebreaker is reported as silent after this many unanswered rounds.
const SILENT_ROUNDS: u32 = 8;
/// Two forced nodes that have yielded to each other begin again this far apart, by preference.
const FORCE_STAGGER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Link {
    pub probes: Probes,
    pub rivals: Rivals,
    /// The next round asks about these addresses.
    pub wanted: BTreeSet<IpAddr>,
    /// A standby begins to ask at this time, unless a beat comes first.
    ask_at: Option<Moment>,
    test_at: Moment,
    /// The operator last forced a VIP, or unforced one, at this time.
    pub forced_at: Moment,
    /// The VIPs with these indexes are forced, and have yielded to another machine.
    yielded: BTreeSet<usize>,
}

/// This is what a VIP's override should be from now on.
enum Ruling {
    /// The VIP has none, and needs none.
    Idle,
    /// It may soon have one, and the link must be asked first.
    Ask,
    Carry(Override, Option<Moment>),
    /// The claim is enough again.
    End,
    Drop(String),
    /// A peer may be carrying it by its claim.
    Yield,
}

impl Election {
    /// Returns the override by which this node carries `vip`, if it does.
    pub(super) fn override_of(&self, vip: &Vip) -> Option<Override> {
        let mut active = vip
            .addresses
            .iter()
            .filter_map(|it| self.leases.overrides.get(it));
        active.next().map(|it| it.kind)
    }

    /// Begins, continues and ends the overrides, and returns the actions that they need.
    pub(super) fn rule_on_overrides(&mut self, now: Moment) -> Vec<Action> {
        let has_tiebreaker = self.cluster.timing.tiebreaker().is_some();
        if self.pacing.reviewed == now {
            self.note_unserved(now);
        }
        let (mut actions, mut unverified) = (Vec::new(), BTreeSet::new());
        self.link.wanted.clear();
        self.link.ask_at = None;
        self.leases.forced.clear();
        let may_matter = has_tiebreaker
            || !self.intent.forced.is_empty()
            || !self.leases.overrides.is_empty()
            || self.may_have_to_wait(now);
        let (vips, forced) = (&self.cluster.vips, &self.intent.forced);
        self.link
            .yielded
            .retain(|&it| forced.contains(&vips[it].name));
        let cluster = may_matter.then(|| self.cluster.clone());
        for (index, vip) in cluster.iter().flat_map(|it| &it.vips).enumerate() {
            let (view, is_forced) = (
                self.view(index, now),
                self.intent.forced.contains(&vip.name),
            );
            let ruling = match (
                is_forced,
                self.override_of(vip),
                Some(view.timing.takeover()),
            ) {
                (true, ..) => self.rule_on_force(&view),
                (false, Some(Override::Force), _) => {
                    Ruling::Drop("`holdfast unforce` was run".to_owned())
                }
                (false, _, Some(takeover)) if has_tiebreaker => {
                    self.rule_on_tiebreaker(&view, takeover)
                }
                _ => Ruling::Idle,
            };
            if self.must_wait(index, vip, now) {
                unverified.extend(&vip.addresses);
            }
            if matches!(ruling, Ruling::Ask | Ruling::Carry(..)) {
                self.link.wanted.insert(probed(vip));
            }
            if matches!(ruling, Ruling::Carry(Override::Force, _)) && self.is_answered(vip, now) {
                self.ask_for_peers(vip);
            }
            if is_forced && matches!(ruling, Ruling::End) {
                self.intent.forced.remove(&vip.name);
                actions.push(Action::Unforce(vip.name.clone()));
            } else if is_forced {
                self.leases.forced.extend(&vip.addresses);
            }
            self.follow(ruling, index, vip, now);
        }
        self.generation += u64::from(update(&mut self.leases.unverified, unverified));
        self.ask_about_foreign(now);
        actions.extend(self.round(now));
        actions
    }

    fn follow(&mut self, ruling: Ruling, index: usize, vip: &Vip, now: Moment) {
        let (before, name) = (self.override_of(vip), &vip.name);
        match ruling {
            Ruling::Carry(kind, until) => {
                if before != Some(kind) {
                    self.note_override(index, kind, now);
                }
                let has_rival = self.is_answered(vip, now);
                for &address in &vip.addresses {
                    self.leases.overrule(address, kind, until, now);
                    if has_rival {
                        self.leases.held.announce_again(address);
                    }
                }
            }
            Ruling::End if before.is_some() => {
                for &address in &vip.addresses {
                    self.leases.overrides.remove(&address);
                    self.leases.held.announce_again(address);
                }
                self.note_quorum(index);
            }
            Ruling::Yield => {
                self.link.yielded.insert(index);
                let why = "another machine answers for it, and may be a node that has the claim";
                self.follow(Ruling::Drop(why.to_owned()), index, vip, now);
            }
            Ruling::Drop(why) if before.is_some() => {
                for &address in &vip.addresses {
                    self.leases.overrides.remove(&address);
                    self.leases.drop_address(address);
                }
                self.log_lines.push(format!(
                    "{name}: no longer carrying it without quorum: {why}"
                ));
                self.note_lapse(index, &why, now);
            }
            _ => {
                let standby = Some(self.cluster.timing.takeover()).filter(|_| self.is_heir(vip));
                let ask_at = standby.map(|it| self.promised_until(vip) - it.after / 2);
                let ask_at =
                    ask_at.filter(|&it| now < it && self.cluster.timing.tiebreaker().is_some());
                self.link.ask_at = self.link.ask_at.into_iter().chain(ask_at).min();
            }
        }
        self.generation += u64::from(before != self.override_of(vip));
    }

    /// The operator's word outranks the checks, but not a node that cannot carry or is going down.
    fn rule_on_force(&self, view: &View) -> Ruling {
        let (vip, now) = (view.vip, view.now);
        if let Some(why) = self.evidence(now).obstacle(vip, true) {
            return Ruling::Drop(why);
        }
        let carry = Ruling::Carry(Override::Force, None);
        if self.override_of(vip).is_some() {
            return if self.is_claimed_again(view) {
                Ruling::End
            } else if !self.in_touch(now) && self.is_answered_by_a_peer(vip, now) {
                Ruling::Yield
            } else {
                carry
            };
        }
        if self.last_answer() > Some(self.link.forced_at) {
            return Ruling::End;
        }
        // A holder that is only out of reach has let go by then.
        let free_at =
            (self.silent_since() + view.timing.release_after()).max(self.promised_until(vip));
        // After a yield, the peers that have a quorum get their turn. Later they ask the link first.
        let silence = if self.link.yielded.contains(&view.index) {
            self.doubt_after() + FORCE_STAGGER * (1 + view.preference(view.me).min(16) as u32)
        } else {
            Duration::ZERO
        };
        let is_vacant = self.link.probes.is_unanswered(probed(vip), silence, now);
        if self.is_here(vip) || free_at <= now && is_vacant {
            carry
        } else {
            Ruling::Ask
        }
    }

    fn rule_on_tiebreaker(&self, view: &View, takeover: Takeover) -> Ruling {
        let (vip, now, probes) = (view.vip, view.now, &self.link.probes);
        let is_active = self.override_of(vip).is_some();
        if is_active && self.is_claimed_again(view) {
            return Ruling::End;
        }
        let unfit = view.fitness.objection().filter(|_| view.fitness.is_unfit());
        if let Some(why) = unfit
            .map(str::to_owned)
            .or_else(|| Some(self.why_unproven(view)?.text))
        {
            return Ruling::Drop(why);
        }
        let answered_until = probes.tiebreaker_at.map(|at| at + reliable(takeover.after));
        // The next daemon needs time to ask again. Its kernel answers the peer's probes meanwhile.
        let until = answered_until
            .filter(|&it| now + LAPSE_MARGIN < it)
            .map(|it| {
                self.parting_since
                    .map_or(it, |since| it.max(since + view.timing.release_after()))
            });
        let rival_since = probes.answered_since(probed(vip), now);
        let is_first = view.preference(view.me) == 0;
        let may_begin = match until {
            None if is_active => return Ruling::Drop("the tiebreaker does not answer".to_owned()),
            // If both carry, the less preferred one yields. A rival that stays may have the claim.
            _ if is_active
                && rival_since.is_some_and(|it| !is_first || it + takeover.after * 2 <= now) =>
            {
                return Ruling::Drop("another machine answers for it".to_owned());
            }
            _ if is_active => true,
            _ if self.is_here(vip) => {
                if !view
                    .addresses()
                    .any(|it| self.is_kept_here(it, now) && self.leases.is_running_out(it, now))
                {
                    return Ruling::Idle;
                }
                probes.finding(probed(vip), now).is_some() && rival_since.is_none()
            }
            _ if !self.has_lost_holder(view, takeover) => return Ruling::Idle,
            _ => self.is_vacant(view, takeover),
        };
        match until.filter(|_| may_begin) {
            Some(until) => Ruling::Carry(Override::Tiebreaker, Some(until)),
            None => Ruling::Ask,
        }
    }

    /// Returns whether the holder's beats have stopped, and etcd may be unable to replace it.
    fn has_lost_holder(&self, view: &View, takeover: Takeover) -> bool {
        self.role == Role::Serve
            && self.parting_since.is_none()
            && self.promised_until(view.vip) <= view.now + takeover.after / 2
            && (self.lacks_quorum(view.now) || self.is_heir(view.vip))
    }

    /// Returns whether the peer can be carrying the VIP only if it reaches the tiebreaker too.
    fn is_vacant(&self, view: &View, takeover: Takeover) -> bool {
        let (vip, now, release_after) = (view.vip, view.now, view.timing.release_after());
        let promised_until = self.promised_until(vip);
        let free_at = view.addresses().map(|address| {
            let holder = view.seen().claim(address).map_or("", |it| &it.holder);
            view.promises.free_at(address, holder, release_after)
        });
        let mut free_at = free_at.max().unwrap_or_default();
        let Some(vacant_since) = self.link.probes.unanswered_since(probed(vip), now) else {
            return false;
        };
        // The peer may have had the claim with no fence and a whole lifetime. etcd can have had its
        // quorum unseen, and struck this node as heir, for as long as the peer was on the link.
        let is_informed = vacant_since
            <= self.silent_since() + self.cluster.timing.renew_every() * 2 + takeover.after;
        if !(self.is_heir(vip) && is_informed) {
            free_at = free_at.max(self.silent_since().max(vacant_since) + release_after);
        }
        // Two nodes that have both been without the VIP must not begin at the same moment.
        let goes_second = view.preference(view.me) != 0 && promised_until + release_after <= now;
        let delay = takeover.after * u32::from(goes_second);
        self.lacks_quorum(now)
            && free_at + delay <= now
            && takeover.after + delay <= self.link.probes.vacant_for(probed(vip), now)
    }

    fn is_claimed_again(&self, view: &View) -> bool {
        view.addresses()
            .all(|it| self.leases.is_claimed_again(it, view.now))
    }

    pub(super) fn is_here(&self, vip: &Vip) -> bool {
        let is_here = |it: &IpAddr| {
            (self.leases.held.carries(*it) || self.listed.contains(it))
                && !self.leases.drops.contains(it)
        };
        vip.addresses.iter().any(is_here)
    }

    /// Returns whether this process carries `address`, or has just inherited it from the last one.
    fn is_kept_here(&self, address: IpAddr, now: Moment) -> bool {
        let is_new = self.last_answer().is_none()
            && now < self.leases.promises.started + self.cluster.timing.release_after();
        self.leases.held.carries(address) || is_new && self.listed.contains(&address)
    }

    fn is_heir(&self, vip: &Vip) -> bool {
        let token = self.leases.persisted.identity.map(|it| it.token);
        vip.addresses.iter().all(|&address| {
            let heir = self
                .leases
                .observed
                .snapshot
                .claim(address)
                .and_then(|it| it.heir());
            heir.is_some_and(|it| it.node == self.me && Some(it.token) == token)
        })
    }

    fn promised_until(&self, vip: &Vip) -> Moment {
        let ends = vip
            .addresses
            .iter()
            .map(|&it| self.leases.promises.given_until(it));
        ends.max().unwrap_or_default()
    }

    fn silent_since(&self) -> Moment {
        self.last_answer().unwrap_or(self.leases.promises.started)
    }

    fn lacks_quorum(&self, now: Moment) -> bool {
        self.silent_since() + self.cluster.timing.renew_every() * 2 <= now
    }

    /// Takes the claims on what this node carries by an override or has had displaced, whoever has
    /// them.
    pub(super) fn seizures(&mut self, wall: jiff::Timestamp) -> Vec<Change> {
        let overridden = self
            .leases
            .overrides
            .keys()
            .filter_map(|it| self.owners.get(it));
        let mut all = Vec::new();
        for index in BTreeSet::from_iter(overridden.copied()) {
            let vip = &self.cluster.vips[index];
            let mut lacking = vip.addresses.clone();
            lacking.retain(|&it| !self.leases.persisted.owns(it));
            if !lacking.is_empty() {
                all.push(self.leases.take(&vip.name, &lacking, 0, wall));
            }
        }
        all.extend(self.leases.persisted.displaced().filter_map(|address| {
            let vip = &self.cluster.vips[*self.owners.get(&address)?];
            self.leases.write_back(&vip.name, address, wall)
        }));
        all
    }

    fn round(&mut self, now: Moment) -> Option<Action> {
        self.next_round().filter(|&at| at <= now)?;
        let wanted = Vec::from_iter(self.link.wanted.iter().copied());
        self.link.probes.order(wanted.clone(), now);
        Some(Action::Ask(wanted))
    }

    fn next_round(&self) -> Option<Moment> {
        let next = self
            .link
            .probes
            .next_round()
            .filter(|_| self.role != Role::Leave)?;
        if !self.link.wanted.is_empty() {
            return Some(next);
        }
        let is_tested = self.cluster.timing.tiebreaker().is_some() && self.role == Role::Serve;
        is_tested.then(|| next.max(self.link.test_at))
    }

    pub(super) fn is_asking(&self) -> bool {
        !self.link.wanted.is_empty()
    }

    /// Returns the times at which the link may next need asking.
    pub(super) fn link_timers(&self) -> impl Iterator<Item = Moment> {
        self.next_round().into_iter().chain(self.link.ask_at)
    }

    pub(super) fn hear_link(&mut self, answered: &BTreeSet<IpAddr>, now: Moment) {
        let timing = self.cluster.timing;
        let round = Some(timing.takeover()).map_or(SLOWEST_ROUND, |it| it.after / 10);
        let next = now + round.clamp(FASTEST_ROUND, SLOWEST_ROUND);
        let was_silent = self.is_tiebreaker_silent();
        let probes = &mut self.link.probes;
        probes.record(answered, timing.tiebreaker(), next);
        // Answers come a round late. A pause after any other round would rest on what held before
        // the last pause, or while this node was cut off.
        self.link.test_at = match (probes.has_just_tested(now), probes.tiebreaker_misses) {
            (true, 0) => now + TEST_EVERY,
            (true, SILENT_ROUNDS..) => now + RETEST_EVERY,
            _ => now,
        };
        self.generation += u64::from(was_silent != self.is_tiebreaker_silent());
    }

    fn is_tiebreaker_silent(&self) -> bool {
        self.link.probes.tiebreaker_misses >= SILENT_ROUNDS
    }

    pub(super) fn problems_of_overrides(&self) -> Vec<Problem> {
        let tiebreaker = self.cluster.timing.tiebreaker();
        let silent = tiebreaker
            .filter(|_| self.is_tiebreaker_silent())
            .map(|address| {
                let cause = format!(
                    "the tiebreaker {address} does not answer {}, which could not carry alone",
                    self.me
                );
                Problem::of_node(ProblemKind::TiebreakerSilent, cause)
            });
        let overridden = self.cluster.vips.iter().filter_map(|vip| {
            let cause = format!(
                "{} carries it without quorum, {}",
                self.me,
                self.override_of(vip)?.in_words()
            );
            Some(Problem::of_vip(
                ProblemKind::WithoutQuorum,
                &vip.name,
                cause,
            ))
        });
        let of_rivals = self.problems_of_rivals(self.pacing.polled);
        silent
            .into_iter()
            .chain(overridden)
            .chain(of_rivals)
            .collect()
    }

    /// Returns why the link or a restore keeps this node from carrying `vip`, if it does.
    pub(super) fn why_held_back(&self, vip: &Vip, now: Moment) -> Option<&'static str> {
        let (observed, address) = (&self.leases.observed, probed(vip));
        let is_restored = now < observed.trusted_from() && observed.vacant_from(address).is_some();
        if self.leases.unverified.contains(&probed(vip)) {
            Some("has the claim, and waits until no other machine answers for it")
        } else if self.leases.forced.contains(&probed(vip)) {
            Some("forced, and waits until no other node can still have it")
        } else if self.is_answered(vip, now) && !self.in_touch(now) {
            Some("standing by: no answer from etcd, and another machine answers for it")
        } else if is_restored {
            Some("standing by: etcd has been restored, and an earlier holder may still have it")
        } else {
            None
        }
    }
}

impl Override {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Force => "by `holdfast force`",
            Self::Tiebreaker => "while the tiebreaker answers",
        }
    }
}

/// Returns the address that stands for `vip` on the link. Any node can probe an IPv4 one.
pub(super) fn probed(vip: &Vip) -> IpAddr {
    let ipv4 = vip.addresses.iter().find(|it| it.is_ipv4());
    *ipv4.unwrap_or(&vip.addresses[0])
}
