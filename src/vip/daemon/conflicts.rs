//! Chooses the addresses to probe, and keeps the other machines that answered for them. Pure.
//!
//! A conflict is reported and decides nothing: during a migration the old tool's answer is expected.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::config::Cluster;
use crate::sys::announce::Mac;
use crate::sys::moment::Moment;
use crate::vip::election::{Problem, ProblemKind};

/// The answers to one round fit in a socket's buffer.
const ROUND_SIZE: usize = 64;
const ROUND_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_millis(300);
/// How often to ask again after an address for which nobody answered.
const RECHECK_EVERY: Duration = Duration::from_secs(30);

pub struct Conflicts {
    watched: Vec<Watched>,
    /// The places in `watched` of the addresses that were last asked after, until the answers are in.
    asked: Vec<usize>,
    next_step: Moment,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Probe(Vec<IpAddr>),
    Listen,
}

struct Watched {
    vip: String,
    address: IpAddr,
    due: Moment,
    rival: Option<Mac>,
}

impl Conflicts {
    pub fn new(cluster: &Cluster, me: &str) -> Self {
        let own = cluster
            .vips
            .iter()
            .filter(|vip| vip.candidates.iter().any(|it| it == me));
        let watched = own.flat_map(|vip| {
            vip.addresses.iter().map(|&address| Watched {
                vip: vip.name.clone(),
                address,
                due: Moment::default(),
                rival: None,
            })
        });
        Self {
            watched: watched.collect(),
            asked: Vec::new(),
            next_step: Moment::default(),
        }
    }

    /// `is_nobody_elses` says whether no peer may answer for an address.
    pub fn poll(&mut self, now: Moment, is_nobody_elses: impl Fn(IpAddr) -> bool) -> Option<Step> {
        if now < self.next_step {
            return None;
        }
        self.next_step = now + ROUND_EVERY;
        if !self.asked.is_empty() {
            return Some(Step::Listen);
        }
        for (place, it) in self.watched.iter_mut().enumerate() {
            if !is_nobody_elses(it.address) {
                (it.due, it.rival) = (now, None);
            } else if it.due <= now {
                self.asked.push(place);
            }
        }
        self.asked.sort_by_key(|&place| self.watched[place].due);
        self.asked.truncate(ROUND_SIZE);
        let addresses: Vec<_> = self
            .asked
            .iter()
            .map(|&it| self.watched[it].address)
            .collect();
        (!addresses.is_empty()).then(|| {
            self.next_step = now + ANSWER_WITHIN;
            Step::Probe(addresses)
        })
    }

    /// Takes the outcome of [`Step::Listen`].
    pub fn hear(
        &mut self,
        answers: &BTreeMap<IpAddr, Mac>,
        now: Moment,
        is_nobody_elses: impl Fn(IpAddr) -> bool,
    ) {
        for place in self.asked.drain(..) {
            let it = &mut self.watched[place];
            it.rival = answers
                .get(&it.address)
                .copied()
                .filter(|_| is_nobody_elses(it.address));
            it.due = if it.rival.is_some() {
                now
            } else {
                now + RECHECK_EVERY
            };
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.watched.iter().filter_map(|it| {
            let mac = it.rival?.map(|byte| format!("{byte:02x}")).join(":");
            let cause = format!("another machine, {mac}, answers for {}", it.address);
            Some(Problem::of_vip(
                ProblemKind::AddressConflict,
                &it.vip,
                cause,
            ))
        })
    }
}
