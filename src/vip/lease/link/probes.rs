//! Keeps what the link has said of the addresses that this node has probed by ARP or NS.
//!
//! Probes go out in rounds. The answers to one round are collected when the next is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use crate::sys::moment::Moment;

/// A probe that was sent this long ago says nothing of the present.
const STALE_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Probes {
    /// The helper has yet to say that it has sent this round.
    ordered: Option<Round>,
    sent: Option<Round>,
    /// The next round may be ordered from this time.
    next: Moment,
    findings: BTreeMap<IpAddr, Finding>,
    /// The findings are those of the round that was ordered at this time.
    found_at: Moment,
    was_test: bool,
    /// The tiebreaker has answered at this time or later.
    pub tiebreaker_at: Option<Moment>,
    /// It has left this many rounds in a row unanswered.
    pub tiebreaker_misses: u32,
}

#[derive(Debug)]
struct Round {
    at: Moment,
    addresses: Vec<IpAddr>,
    /// It asked for the tiebreaker alone.
    is_test: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    is_answered: bool,
    /// Each round since this time has found the same.
    since: Moment,
    /// The tiebreaker has answered each of those rounds since this time, so the link works.
    witnessed_since: Option<Moment>,
}

impl Probes {
    /// Returns when the next round may be ordered, or `None` while the helper has one.
    pub fn next_round(&self) -> Option<Moment> {
        self.ordered.is_none().then_some(self.next)
    }

    pub fn order(&mut self, addresses: Vec<IpAddr>, at: Moment) {
        self.ordered = Some(Round {
            at,
            is_test: addresses.is_empty(),
            addresses,
        });
    }

    /// Takes in the addresses that were `answered` between the last two rounds.
    pub fn record(
        &mut self,
        answered: &BTreeSet<IpAddr>,
        tiebreaker: Option<IpAddr>,
        next: Moment,
    ) {
        self.next = next;
        let Some(round) = std::mem::replace(&mut self.sent, self.ordered.take()) else {
            return;
        };
        let is_witnessed = tiebreaker.is_some_and(|it| answered.contains(&it));
        if is_witnessed {
            (self.tiebreaker_at, self.tiebreaker_misses) = (Some(round.at), 0);
        } else {
            self.tiebreaker_misses = self.tiebreaker_misses.saturating_add(1);
        }
        let find = |address: IpAddr| {
            let is_answered = answered.contains(&address);
            let before = self.finding(address, round.at);
            let before = before.filter(|it| it.is_answered == is_answered);
            let witnessed_since = before.and_then(|it| it.witnessed_since);
            let finding = Finding {
                is_answered,
                since: before.map_or(round.at, |it| it.since),
                witnessed_since: is_witnessed.then(|| witnessed_since.unwrap_or(round.at)),
            };
            (address, finding)
        };
        self.findings = round.addresses.iter().copied().map(find).collect();
        (self.found_at, self.was_test) = (round.at, round.is_test);
    }

    /// Discards what the probes so far have found of `address`, and what they are yet to find.
    pub fn forget(&mut self, address: IpAddr) {
        self.findings.remove(&address);
        for round in self.ordered.iter_mut().chain(&mut self.sent) {
            round.addresses.retain(|&it| it != address);
        }
    }

    pub fn finding(&self, address: IpAddr, now: Moment) -> Option<Finding> {
        let finding = self.findings.get(&address).copied();
        finding.filter(|_| now < self.found_at + STALE_AFTER)
    }

    /// Returns whether the last answers are those of a recent round for the tiebreaker alone.
    pub fn has_just_tested(&self, now: Moment) -> bool {
        self.was_test && now < self.found_at + STALE_AFTER
    }

    /// Returns since when another machine has been answering for `address`, if one is.
    pub fn answered_since(&self, address: IpAddr, now: Moment) -> Option<Moment> {
        let finding = self.finding(address, now)?;
        finding.is_answered.then_some(finding.since)
    }

    /// Returns since when nobody has been answering for `address`, if nobody is.
    pub fn unanswered_since(&self, address: IpAddr, now: Moment) -> Option<Moment> {
        let finding = self.finding(address, now)?;
        (!finding.is_answered).then_some(finding.since)
    }

    /// Returns whether nobody has answered for `address` for longer than `time`. That takes at least
    /// two rounds, as one frame may be lost.
    pub fn is_unanswered(&self, address: IpAddr, time: Duration, now: Moment) -> bool {
        let since = self.unanswered_since(address, now);
        since.is_some_and(|it| it + time < self.found_at)
    }

    /// Returns for how long the tiebreaker has answered and nobody has answered for `address`.
    pub fn vacant_for(&self, address: IpAddr, now: Moment) -> Duration {
        let finding = self.finding(address, now).filter(|it| !it.is_answered);
        let since = finding.and_then(|it| it.witnessed_since);
        since.map_or(Duration::ZERO, |it| self.found_at.since(it))
    }
}
