//! Keeps virtual time, and does to the cluster what an operator or a fault can do.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::datagrams::Sealed;
use super::etcd::{Etcd, NoSpace};
use super::links::{Link, LinkFault};
use super::node::Node;
use super::requests::Message;
use super::{Temporary, address, ms};
use crate::config::model::Cluster;
use crate::etcd::Lease;
use crate::testing::trace::Trace;
use crate::vip::election::{Election, Event, Report, Role};
use crate::vip::store::{Change, Edit, Key, Move, News};

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    /// This node's machine runs etcd's leader.
    pub etcd_leader: Option<usize>,
    /// This node has yet to hear that its member no longer leads.
    pub former_leader: Option<usize>,
    /// If this is set, it collects every datagram that is sent, with its destination.
    pub recorded: Option<Vec<(usize, Sealed)>>,
    pub link_faults: BTreeMap<Link, Temporary<LinkFault>>,
    /// If this is true, the nodes reach etcd through the interface that the VIPs are on.
    pub has_one_interface: bool,
    /// Unless this is true, the VIPs' link answers no probe, so no promise can lean on one.
    pub has_neighbours: bool,
    /// A machine that is no node answers probes for this address.
    pub strangers_address: Option<IpAddr>,
    /// Probes reach this node and leave it even while its links are cut.
    pub firewalled: Option<usize>,
    /// Until this time the history is beyond the stated limit of the tiebreaker.
    pub overlap_until: Duration,
    /// If this is true, two nodes that begin to carry at nearly the same time are beyond it too.
    pub excuses_ties: bool,
    /// A kernel last gained an address at this time.
    pub added_at: Duration,
    /// This is the chance that a message is lost, late or repeated, or that a step is interrupted.
    pub glitch_rate: f64,
    /// The kernel may keep an expired address for this long.
    pub lateness_ms: u64,
    /// This counts every address that has left a kernel.
    pub removals: u32,
    /// Any removal of this address breaks hitless upgrade.
    pub must_stay: Option<IpAddr>,
    pub trace: Trace,
    /// Tasks run in the order of their times, and then in the order in which they were scheduled.
    queue: BTreeMap<(Duration, u64), (usize, Task)>,
    scheduled: u64,
}

/// Each task is due to happen to one node.
pub enum Task {
    /// The node's process runs.
    Wake,
    /// The node's kernel removes the addresses whose lifetimes have ended.
    Expire,
    /// A message from the node reaches etcd, or one from etcd reaches the node.
    Deliver(Box<Message>),
    /// A datagram reaches the node.
    Receive(Box<Sealed>),
}

impl World {
    pub fn new(seed: u64, cluster: &Arc<Cluster>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = cluster.nodes.iter();
        let mut world = Self {
            now: Duration::from_secs(100),
            nodes: nodes
                .map(|node| Node::new(&node.name, cluster, 0.985 + rng.f64() * 0.03))
                .collect(),
            rng,
            etcd: Etcd::default(),
            etcd_leader: None,
            former_leader: None,
            recorded: None,
            link_faults: BTreeMap::new(),
            has_one_interface: false,
            has_neighbours: false,
            strangers_address: None,
            firewalled: None,
            overlap_until: Duration::ZERO,
            excuses_ties: false,
            added_at: Duration::ZERO,
            glitch_rate: 0.0,
            lateness_ms: 1_210,
            removals: 0,
            must_stay: None,
            trace: Trace::new(seed),
            queue: BTreeMap::new(),
            scheduled: 0,
        };
        (0..world.nodes.len()).for_each(|index| world.start(index, Role::Serve));
        world
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self.queue.first_entry().filter(|it| it.key().0 <= end) {
            let ((at, _), (index, task)) = entry.remove_entry();
            self.now = at;
            self.edit_etcd(|etcd| etcd.expire_leases(at));
            match task {
                Task::Wake => self.step(index),
                Task::Expire => self.expire(index),
                Task::Deliver(message) => self.deliver(index, *message),
                Task::Receive(sealed) => self.open_datagram(index, *sealed),
            }
        }
        self.now = end;
    }

    /// Runs until `is_done`, which it asks after each `step`. Panics if that takes a minute.
    #[track_caller]
    pub fn run_until(&mut self, step: Duration, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + ms(60_000);
        while !is_done(self) {
            self.require(self.now < deadline, "self-repair");
            self.run(step);
        }
    }

    /// Runs for a time of any order of magnitude.
    pub fn run_up_to(&mut self, most_ms: u64) {
        let time = self.some_time(most_ms);
        self.run(time);
    }

    #[track_caller]
    pub fn require(&self, is_kept: bool, guarantee: &str) {
        self.trace.require(is_kept, guarantee);
    }

    pub fn election(&mut self, index: usize) -> &mut Election {
        &mut self.nodes[index].process.as_mut().unwrap().election
    }

    pub fn report(&self, index: usize) -> Report {
        let node = &self.nodes[index];
        let election = &node.process.as_ref().unwrap().election;
        election.report(node.clock(self.now))
    }

    pub fn schedule(&mut self, after: Duration, index: usize, task: Task) {
        self.scheduled += 1;
        self.queue
            .insert((self.now + after, self.scheduled), (index, task));
    }

    pub fn note(&mut self, line: impl Display) {
        self.trace.note(self.now, line);
    }

    pub fn glitches(&mut self) -> bool {
        self.rng.f64() < self.glitch_rate
    }

    /// Returns a time of any order of magnitude, from a few milliseconds up to `most_ms`.
    pub fn some_time(&mut self, most_ms: u64) -> Duration {
        let most = most_ms >> [0, 0, 1, 2, 4, 9][self.rng.usize(..6)];
        ms(self.rng.u64(..=most))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Returns the nodes that answer for `address`.
    pub fn carriers(&self, address: IpAddr) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&it| self.nodes[it].answers(address, self.now))
            .collect()
    }

    /// Returns the carriers and the epoch of 192.0.2.50, which every config has.
    pub fn web(&self) -> (Vec<usize>, u64) {
        let claim = self.etcd.store.claim(address(50));
        (self.carriers(address(50)), claim.map_or(0, |it| it.epoch))
    }

    /// Runs `edit`, and tells the watches of whatever it changes.
    pub fn edit_etcd<T>(&mut self, edit: impl FnOnce(&mut Etcd) -> T) -> T {
        let before = self.etcd.store.revision;
        let result = edit(&mut self.etcd);
        if self.etcd.store.revision != before {
            let written = self
                .etcd
                .store
                .claims
                .iter()
                .filter(|(_, it)| it.revision > before);
            let claims = written.map(|(&at, claim)| (at, claim.clone())).collect();
            let revision = self.etcd.store.revision;
            self.notify_watches(&Event::Changed(News { revision, claims }));
        }
        result
    }

    /// Commits `change` as a client other than the nodes would.
    pub fn write(&mut self, change: Change) {
        let now = self.now;
        self.edit_etcd(|etcd| etcd.write(&[change], now));
    }

    /// Does so with no guard.
    pub fn put(&mut self, edits: impl Into<Vec<Edit>>) {
        let (guards, edits) = (Vec::new(), edits.into());
        self.write(Change { guards, edits });
    }

    pub fn fill_etcd(&mut self, fault: NoSpace, time: Duration) {
        let until = self.now + time;
        self.etcd.no_space = Some(Temporary { fault, until });
    }

    /// Restarts the daemon as its unit does, with `config` as the file that is then on disk.
    pub fn restart(&mut self, index: usize, config: &Arc<Cluster>) {
        self.tell(index, Event::Parting);
        self.let_finish(index, ms(3_000));
        self.nodes[index].cluster = config.clone();
        for role in [Role::RenewOnce, Role::Serve] {
            self.nodes[index].process = None;
            self.run_up_to(200);
            self.start(index, role);
            self.run(ms(30));
            if role == Role::RenewOnce {
                self.let_finish(index, config.timing.renew_every() * 3);
            }
        }
    }

    fn let_finish(&mut self, index: usize, limit: Duration) {
        let deadline = self.now + limit;
        let is_busy = |world: &Self| {
            let process = world.nodes[index].process.as_ref();
            process.is_some_and(|it| !it.is_finished())
        };
        while self.now < deadline && is_busy(self) {
            self.run(ms(5));
        }
    }

    /// Does what `holdfast promote` does, which is nothing while etcd is full.
    pub fn promote(&mut self, at: IpAddr, to: usize) {
        let Some(Lease { id: lease, .. }) = self.etcd.heartbeat(None, ms(33_000), self.now) else {
            return;
        };
        let seen = &self.etcd.store;
        let request = Move {
            to: self.nodes[to].name.clone(),
            epoch: seen.claim(at).map_or(0, |claim| claim.epoch),
            accepted: false,
        };
        self.write(Change::single(
            seen,
            Key::Move(at),
            Edit::Move { at, request, lease },
        ));
    }
}
