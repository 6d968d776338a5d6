//! Virtual time, and what an operator or a fault can do to the cluster in it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::address;
use super::etcd::Etcd;
use super::node::Node;
use super::wire::{Message, Trouble};
use crate::config::Cluster;
use crate::testing::trace::Trace;
use crate::vip::election::{Event, Role};
use crate::vip::store::{Change, Edit, Key, Move, News};

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    /// The chance that a message is lost, late or repeated, or that a step is interrupted.
    pub malice: f64,
    /// How long the kernel may keep an expired address.
    pub lateness_ms: u64,
    pub removals: u32,
    /// Its removal breaks hitless upgrade.
    pub must_stay: Option<IpAddr>,
    pub trace: Trace,
    agenda: BTreeMap<(Duration, u64), (usize, Happening)>,
    scheduled: u64,
}

pub enum Happening {
    Wake,
    Expiry,
    Delivery(Message),
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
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
            malice: 0.0,
            lateness_ms: 1_210,
            removals: 0,
            must_stay: None,
            trace: Trace::new(seed),
            agenda: BTreeMap::new(),
            scheduled: 0,
        };
        (0..world.nodes.len()).for_each(|index| world.start(index, Role::Serve));
        world
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self.agenda.first_entry().filter(|it| it.key().0 <= end) {
            let ((at, _), (index, happening)) = entry.remove_entry();
            self.now = at;
            self.edit_etcd(|etcd| etcd.expire_leases(at));
            match happening {
                Happening::Wake => self.step(index),
                Happening::Expiry => self.expire(index),
                Happening::Delivery(message) => self.deliver(index, message),
            }
        }
        self.now = end;
    }

    pub fn schedule(&mut self, after: Duration, index: usize, happening: Happening) {
        self.scheduled += 1;
        self.agenda
            .insert((self.now + after, self.scheduled), (index, happening));
    }

    pub fn note(&mut self, line: impl Display) {
        self.trace.note(self.now, line);
    }

    pub fn misbehaves(&mut self) -> bool {
        self.rng.f64() < self.malice
    }

    /// A time of any order of magnitude from a few milliseconds up to `most`.
    pub fn some_time(&mut self, most_ms: u64) -> Duration {
        let most = most_ms >> [0, 0, 1, 2, 4, 9][self.rng.usize(..6)];
        ms(self.rng.u64(..=most))
    }

    pub fn carriers(&self, address: IpAddr) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&it| self.nodes[it].kernel.contains_key(&address))
            .collect()
    }

    /// The carriers and the epoch of the first address.
    pub fn web(&self) -> (Vec<usize>, u64) {
        let claim = self.etcd.store.claim(address(50));
        (self.carriers(address(50)), claim.map_or(0, |it| it.epoch))
    }

    /// Tells the watches of whatever `edit` changes.
    pub fn edit_etcd<T>(&mut self, edit: impl FnOnce(&mut Etcd) -> T) -> T {
        let before = self.etcd.store.revision;
        let result = edit(&mut self.etcd);
        if self.etcd.store.revision != before {
            let mut claims = self.etcd.store.claims.clone();
            claims.retain(|_, claim| claim.revision > before);
            let revision = self.etcd.store.revision;
            self.broadcast(&Event::Changed(News { revision, claims }));
        }
        result
    }

    /// No node hears from etcd for this long.
    pub fn outage(&mut self, time: Duration) {
        for node in &mut self.nodes {
            node.trouble = (Trouble::Cut, self.now + time);
        }
    }

    /// As the unit does it, with the config that is then on disk.
    pub fn restart(&mut self, index: usize, config: &Arc<Cluster>) {
        self.nodes[index].cluster = config.clone();
        for role in [Role::RenewOnce, Role::Serve] {
            self.nodes[index].process = None;
            let gap = self.some_time(200);
            self.run(gap);
            self.start(index, role);
            self.run(ms(30));
        }
    }

    pub fn promote(&mut self, at: IpAddr, to: usize) {
        let lease = self.etcd.heartbeat(None, ms(33_000), self.now).id;
        let seen = &self.etcd.store;
        let request = Move {
            to: self.nodes[to].name.clone(),
            epoch: seen.claim(at).map_or(0, |claim| claim.epoch),
            accepted: false,
        };
        let change = Change::single(seen, Key::Move(at), Edit::Move { at, request, lease });
        self.edit_etcd(|etcd| etcd.write(&[change]));
    }
}
