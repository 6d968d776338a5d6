//! Models the network, which decides whether and when a message arrives.
//!
//! Any two hosts are joined by one link in each direction, and each link fails by itself. Nothing
//! here looks into a message, so any protocol can use [`World::transit_time`].

use std::time::Duration;

use super::world::World;
use super::{Temporary, ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Node(usize),
    Etcd,
    Tiebreaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub from: Host,
    pub to: Host,
}

#[derive(Clone, Copy, Debug)]
pub enum LinkFault {
    /// The link loses every message.
    Cut,
    /// The link loses half of the messages.
    Lossy,
    /// The link delays each message by up to a second, and so reorders them.
    Slow,
    /// The link queues its messages until the fault ends.
    Stalled,
}

impl LinkFault {
    pub const ALL: [Self; 4] = [Self::Cut, Self::Lossy, Self::Slow, Self::Stalled];
}

impl Link {
    pub fn to_etcd(index: usize) -> Self {
        Self {
            from: Host::Node(index),
            to: Host::Etcd,
        }
    }

    pub fn to_tiebreaker(index: usize) -> Self {
        Self {
            from: Host::Node(index),
            to: Host::Tiebreaker,
        }
    }

    pub fn between(from: usize, to: usize) -> Self {
        Self {
            from: Host::Node(from),
            to: Host::Node(to),
        }
    }

    pub fn reversed(self) -> Self {
        Self {
            from: self.to,
            to: self.from,
        }
    }
}

impl World {
    /// Replaces any fault that `link` already has.
    pub fn break_link(&mut self, link: Link, fault: LinkFault, time: Duration) {
        let until = self.now + time;
        self.link_faults.insert(link, Temporary { fault, until });
    }

    pub fn cut_both_ways(&mut self, link: Link, time: Duration) {
        self.break_link(link, LinkFault::Cut, time);
        self.break_link(link.reversed(), LinkFault::Cut, time);
    }

    /// Cuts every node off from etcd.
    pub fn outage(&mut self, time: Duration) {
        (0..self.nodes.len()).for_each(|index| self.cut_both_ways(Link::to_etcd(index), time));
    }

    /// Cuts a node off from every other node, but not from etcd.
    pub fn cut_from_peers(&mut self, index: usize, time: Duration) {
        for peer in (0..self.nodes.len()).filter(|&it| it != index) {
            self.cut_both_ways(Link::between(index, peer), time);
        }
    }

    pub fn isolate(&mut self, index: usize, time: Duration) {
        self.cut_from_peers(index, time);
        self.cut_both_ways(Link::to_etcd(index), time);
        self.cut_both_ways(Link::to_tiebreaker(index), time);
    }

    /// Returns how long a message that is sent now takes, or `None` if it is lost.
    pub fn transit_time(&mut self, link: Link) -> Option<Duration> {
        if self.is_unplugged(link.from) || self.is_unplugged(link.to) {
            return None;
        }
        let current = self.link_faults.get(&link).filter(|it| self.now < it.until);
        let delay = match current.map(|it| (it.fault, it.until)) {
            None => Duration::ZERO,
            Some((LinkFault::Cut, _)) => return None,
            Some((LinkFault::Lossy, _)) => self.rng.bool().then_some(Duration::ZERO)?,
            Some((LinkFault::Slow, _)) => ms(self.rng.u64(..=1_000)),
            Some((LinkFault::Stalled, until)) => until - self.now,
        };
        if self.glitches() {
            return self.rng.bool().then(|| delay + self.some_time(12_000));
        }
        Some(delay + ms(self.rng.u64(1..=3)))
    }

    fn is_unplugged(&self, host: Host) -> bool {
        let has_fault = |index: usize| self.nodes[index].interface_fault(self.now).is_some();
        self.has_one_interface && matches!(host, Host::Node(index) if has_fault(index))
    }
}
