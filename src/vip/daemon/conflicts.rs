//! This pure module chooses the addresses to probe, and keeps the other machines that answered for
//! them.
//!
//! A conflict is reported and decides nothing: during a migration the old tool's answer is expected.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::config::model::Cluster;
use crate::sys::announce::Mac;
use crate::sys::moment::Moment;
use crate::vip::election::{Problem, ProblemKind};
use crate::vip::vips_for;

/// The answers to one round fit in a socket's buffer.
const ROUND_SIZE: usize = 64;
const ROUND_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_millis(300);
/// An address for which nobody answered is probed again after this long.
const RECHECK_EVERY: Duration = Duration::from_secs(30);

pub struct Conflicts {
    watched: Vec<Watched>,
    /// These are the indexes in `watched` of the addresses whose probes await their answers.
    asked: Vec<usize>,
    /// This map has the machine that answered for an address, by the index in `watched`.
    rivals: BTreeMap<usize, Mac>,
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
}

impl Conflicts {
    pub fn new(cluster: &Cluster, me: &str) -> Self {
        let watched = vips_for(cluster, me).flat_map(|vip| {
            vip.addresses.iter().map(|&address| Watched {
                vip: vip.name.clone(),
                address,
                due: Moment::default(),
            })
        });
        Self {
            watched: watched.collect(),
            asked: Vec::new(),
            rivals: BTreeMap::new(),
            next_step: Moment::default(),
        }
    }

    /// Returns the next step, if one is due. `is_nobody_elses` says whether no peer has the right
    /// to answer for an address.
    pub fn poll(&mut self, now: Moment, is_nobody_elses: impl Fn(IpAddr) -> bool) -> Option<Step> {
        if now < self.next_step {
            return None;
        }
        self.next_step = now + ROUND_EVERY;
        if !self.asked.is_empty() {
            return Some(Step::Listen);
        }
        for (index, it) in self.watched.iter_mut().enumerate() {
            if !is_nobody_elses(it.address) {
                it.due = now;
                self.rivals.remove(&index);
            } else if it.due <= now {
                self.asked.push(index);
            }
        }
        self.asked.sort_by_key(|&index| self.watched[index].due);
        self.asked.truncate(ROUND_SIZE);
        let addresses = Vec::from_iter(self.asked.iter().map(|&it| self.watched[it].address));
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
        for index in self.asked.drain(..) {
            let it = &mut self.watched[index];
            let rival = answers.get(&it.address);
            if let Some(&mac) = rival.filter(|_| is_nobody_elses(it.address)) {
                self.rivals.insert(index, mac);
                it.due = now;
            } else {
                self.rivals.remove(&index);
                it.due = now + RECHECK_EVERY;
            }
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.rivals.iter().map(|(&index, mac)| {
            let it = &self.watched[index];
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            let cause = format!("another machine, {mac}, answers for {}", it.address);
            Problem::of_vip(ProblemKind::AddressConflict, &it.vip, cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};

    #[test]
    fn a_conflict_lasts_until_the_rival_is_silent_or_a_peer_holds_the_address() {
        let text = "package = { name = 'a1', version = '1', maintainer = 'A <a@example.org>' }
            node = [{ name = 'n1', address = '192.0.2.11' }]
            vip = [{ name = 'web', addresses = ['192.0.2.50', '192.0.2.51'], interface = 'eth0' }]";
        let Mode::Cluster(cluster) = Config::parse(text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        let mut conflicts = Conflicts::new(&cluster, "n1");
        let mut now = Moment::default();
        let mut round = |answers: &BTreeMap<IpAddr, Mac>, is_free: bool| {
            for _ in 0..2 {
                now = now + ROUND_EVERY;
                if conflicts.poll(now, |_| is_free) == Some(Step::Listen) {
                    conflicts.hear(answers, now, |_| is_free);
                }
            }
            Vec::from_iter(conflicts.problems().map(|it| it.cause))
        };
        let rival = [([192, 0, 2, 51].into(), [2, 0, 0, 0, 0, 9])].into();
        let found = ["another machine, 02:00:00:00:00:09, answers for 192.0.2.51"];
        assert_eq!(round(&rival, true), found);
        assert!(round(&rival, false).is_empty());
        assert_eq!(round(&rival, true), found);
        assert!(round(&BTreeMap::new(), true).is_empty());
    }
}
