//! Decides when machines with no data may found a cluster, and under which token.
//!
//! etcd derives every id from the token, and takes any peer with the right ids for its own. So a
//! token comes from nonces that each serve for one start, and no two clusters ever share one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::cluster::roster::Listed;

const TAG_LENGTH: usize = 16;

/// A pact is the nonces of the machines that found one cluster.
pub type Pact = BTreeSet<String>;

/// A machine with no data tells the others this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub version: u32,
    pub nonce: String,
    /// This is etcd's `initial-cluster`, as this machine's config has it.
    pub members: String,
    /// This is the checksum of the snapshot to start from.
    pub snapshot: Option<String>,
    pub pact: Option<Pact>,
}

/// Another machine has answered this on etcd's port for peers.
#[derive(Clone, Debug)]
pub enum Answer {
    Offer(Offer),
    /// etcd runs there, with these members.
    Running(Vec<Listed>),
    /// The text says what went wrong.
    Silent(String),
}

pub struct Peer<'a> {
    pub name: &'a str,
    pub peer_url: String,
    pub answer: Answer,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The text follows the words "waiting for".
    Wait(String),
    /// Offer this pact, or none, from now on.
    Offer(Option<Pact>),
    Start {
        token: String,
    },
}

impl Offer {
    /// `peers` are all the other members of the config.
    ///
    /// An empty cluster needs every machine that is not `excused`, since one that is silent may have
    /// the data of an earlier cluster. A restore needs a majority, as an operator has chosen its data.
    pub fn step(&self, peers: &[Peer], excused: &[String]) -> Step {
        let is_majority = |others: usize| (others + 1) * 2 > peers.len() + 1;
        let offers = || peers.iter().filter_map(|it| self.like(&it.answer));
        let Some(pact) = &self.pact else {
            let mut pacts = offers().filter_map(|it| it.pact.as_ref());
            if let Some(pact) = pacts.find(|it| it.contains(&self.nonce)) {
                return Step::Offer(Some(pact.clone()));
            }
            let is_free = |it: &Peer| self.like(&it.answer).is_some_and(|it| it.pact.is_none());
            let is_excused = |it: &Peer| {
                matches!(it.answer, Answer::Silent(_)) && excused.iter().any(|name| name == it.name)
            };
            let is_safe =
                self.snapshot.is_some() || peers.iter().all(|it| is_free(it) || is_excused(it));
            let free = Vec::from_iter(offers().filter(|it| it.pact.is_none()));
            if !is_safe || !is_majority(free.len()) {
                return self.wait_for(peers.iter().filter(|it| !is_free(it)));
            }
            let nonces = free.into_iter().chain([self]).map(|it| it.nonce.clone());
            return Step::Offer(Some(nonces.collect()));
        };
        let token = token(self.snapshot.as_deref(), pact);
        let agrees = |peer: &&Peer| match &peer.answer {
            Answer::Offer(offer) => offer.pact == self.pact,
            Answer::Running(members) => {
                let id = member_id(&peer.peer_url, &token);
                members.iter().any(|it| it.id == id)
            }
            Answer::Silent(_) => false,
        };
        // A party learns of the pact only from those that have not started yet.
        let is_undecided = |peer: &&Peer| {
            let offer = self.like(&peer.answer);
            offer.is_some_and(|it| it.pact.is_none() && pact.contains(&it.nonce))
        };
        let count = |test: &dyn Fn(&&Peer) -> bool| peers.iter().filter(test).count();
        let (agreed, undecided) = (count(&agrees), count(&is_undecided));
        let silent = count(&|it| matches!(it.answer, Answer::Silent(_)));
        let parties_that_may_agree = (agreed + undecided + silent).min(pact.len() - 1);
        if is_majority(agreed) && undecided == 0 {
            Step::Start { token }
        } else if !is_majority(parties_that_may_agree) {
            Step::Offer(None)
        } else {
            self.wait_for(peers.iter().filter(|it| !agrees(it)))
        }
    }

    /// Returns the offer in `answer`, if it is for the same cluster as this one.
    fn like<'a>(&self, answer: &'a Answer) -> Option<&'a Self> {
        let terms = |it: &Self| (it.version, it.members.clone(), it.snapshot.clone());
        match answer {
            Answer::Offer(offer) if terms(offer) == terms(self) => Some(offer),
            _ => None,
        }
    }

    fn wait_for<'a, 'b: 'a>(&self, peers: impl Iterator<Item = &'a Peer<'b>>) -> Step {
        let describe = |Peer { name, answer, .. }: &Peer| match answer {
            Answer::Silent(problem) => format!("{name}, which does not answer ({problem})"),
            Answer::Running(_) => format!("{name}, which runs an etcd member"),
            Answer::Offer(it) if it.members != self.members => {
                format!("{name}, whose config has other members")
            }
            Answer::Offer(it) if it.snapshot != self.snapshot => match it.snapshot {
                Some(_) => format!("{name}, which restores another file"),
                None => format!("{name}, which restores no file"),
            },
            Answer::Offer(_) => format!("{name} to agree"),
        };
        Step::Wait(Vec::from_iter(peers.map(describe)).join(", and for "))
    }
}

/// Returns the part of a snapshot's checksum by which a token names it.
pub fn tag(checksum: &str) -> String {
    format!("{checksum:.TAG_LENGTH$}")
}

/// Returns the tag of the snapshot that a token names, if it names one.
pub fn snapshot_of(token: &str) -> Option<&str> {
    token.split('-').nth(1).filter(|it| it.len() == TAG_LENGTH)
}

fn token(snapshot: Option<&str>, pact: &Pact) -> String {
    let digest = Sha256::digest(String::from_iter(pact.iter().map(String::as_str)));
    let origin = snapshot.map_or("empty".to_owned(), tag);
    format!("holdfast-{origin}-{}", hex::encode(&digest[..16]))
}

/// Returns the id that etcd gives to a founder.
fn member_id(peer_url: &str, token: &str) -> u64 {
    let digest = Sha1::digest(format!("{peer_url}{token}"));
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

    fn offer(nonce: &str, snapshot: Option<&str>) -> Offer {
        Offer {
            version: 1,
            nonce: nonce.to_owned(),
            members: String::new(),
            snapshot: snapshot.map(str::to_owned),
            pact: None,
        }
    }

    fn peers(answers: &[Answer], except: usize) -> Vec<Peer<'static>> {
        let peer = |(index, answer): (usize, &Answer)| Peer {
            name: NAMES[index],
            peer_url: NAMES[index].to_owned(),
            answer: answer.clone(),
        };
        let others = answers.iter().enumerate().filter(|it| it.0 != except);
        others.map(peer).collect()
    }

    #[test]
    fn a_founder_has_the_id_that_etcd_gives_it() {
        assert_eq!(
            member_id("http://127.0.0.1:23801", "holdfast"),
            0x705965ea01b62217
        );
    }

    #[test]
    fn an_empty_cluster_needs_every_machine_and_a_restore_needs_most() {
        let proposes = |snapshot, third: Answer, excused: &[&str]| {
            let answers = [offer("a", snapshot), offer("b", snapshot)].map(Answer::Offer);
            let peers = peers(&[&answers[..], &[third]].concat(), 0);
            let excused = Vec::from_iter(excused.iter().map(ToString::to_string));
            matches!(
                offer("a", snapshot).step(&peers, &excused),
                Step::Offer(Some(_))
            )
        };
        let (off, running) = (
            || Answer::Silent(String::new()),
            || Answer::Running(Vec::new()),
        );
        assert!(proposes(None, Answer::Offer(offer("c", None)), &[]));
        assert!(!proposes(
            None,
            Answer::Offer(offer("c", Some("file"))),
            &[]
        ));
        assert!(!proposes(None, off(), &[]) && proposes(None, off(), &["n3"]));
        assert!(!proposes(None, running(), &["n3"]));
        assert!(proposes(Some("file"), off(), &[]) && proposes(Some("file"), running(), &[]));
    }

    #[test]
    fn a_machine_that_was_wiped_again_takes_no_part_in_its_old_pact() {
        let mut stale = offer("a", None);
        stale.pact = Some(["a", "b"].map(str::to_owned).into());
        let answers = [stale.clone(), offer("new", None)].map(Answer::Offer);
        assert!(matches!(
            offer("new", None).step(&peers(&answers, 1), &[]),
            Step::Wait(_)
        ));
        assert_eq!(stale.step(&peers(&answers, 0), &[]), Step::Offer(None));
    }

    /// Machines come late, miss answers, and act on answers that have gone out of date.
    #[test]
    fn however_the_machines_interleave_most_of_them_start_and_all_under_one_token() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, snapshot) = (random.usize(1..=5), random.bool().then_some("file"));
            let mut answers = vec![Answer::Silent(String::new()); count];
            let mut decided = Vec::from_iter((0..count).map(|_| None));
            let mut tokens = Vec::new();
            for turn in 0..400 {
                let me = random.usize(..count);
                match (answers[me].clone(), decided[me].take()) {
                    (Answer::Silent(_), _) => {
                        answers[me] = Answer::Offer(offer(NAMES[me], snapshot))
                    }
                    (Answer::Offer(own), None) => {
                        let mut peers = peers(&answers, me);
                        for peer in peers
                            .iter_mut()
                            .filter(|_| turn < 60 && random.u8(..4) == 0)
                        {
                            peer.answer = Answer::Silent(String::new());
                        }
                        decided[me] = Some(own.step(&peers, &[]));
                    }
                    (Answer::Offer(own), Some(Step::Offer(pact))) => {
                        answers[me] = Answer::Offer(Offer { pact, ..own });
                    }
                    (_, Some(Step::Start { token })) => {
                        answers[me] = Answer::Running(vec![Listed {
                            id: member_id(NAMES[me], &token),
                            ..Listed::default()
                        }]);
                        tokens.push(token);
                    }
                    _ => {}
                }
            }
            assert!(tokens.len() * 2 > count, "seed {seed}: {answers:?}");
            assert!(tokens.iter().all(|it| *it == tokens[0]), "seed {seed}");
        }
    }
}
