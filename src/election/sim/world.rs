//! Nodes, their kernels and the network between them and etcd, in virtual time.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::etcd::Etcd;
use crate::config::Cluster;
use crate::election::{Action, Election, Event, Memory, Network, Placed, Role, Wishes, lifetime};
use crate::moment::Moment;

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    /// The chance that a message is lost, or is very late, or is repeated, or that a step stalls.
    pub malice: f64,
    /// How long the kernel may keep an expired address.
    pub lateness_ms: u64,
    pub removals: u32,
    pub story: Vec<String>,
    seed: u64,
    agenda: BTreeMap<(Duration, u64), (usize, Happening)>,
    scheduled: u64,
}

pub struct Node {
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub wishes: Wishes,
    pub memory: Memory,
    /// When each address really goes.
    pub kernel: BTreeMap<IpAddr, Duration>,
    pub process: Option<Process>,
    pub cut_until: Duration,
    pub frozen_until: Duration,
    clock_rate: f64,
}

pub struct Process {
    pub election: Election,
    id: u64,
    /// Decided but not yet done: a freeze or a kill can come between any two.
    actions: VecDeque<Action>,
    inbox: Vec<Event>,
    must_list: bool,
    alarm: Duration,
}

#[derive(Clone)]
enum Happening {
    Wake,
    Expiry,
    Arrival {
        process: u64,
        sent: Moment,
        request: Action,
    },
    Reply {
        process: u64,
        event: Event,
    },
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    pub fn new(seed: u64, cluster: &Arc<Cluster>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let node = |node: &crate::config::Node| Node {
            name: node.name.clone(),
            cluster: cluster.clone(),
            wishes: Wishes::default(),
            memory: Memory::default(),
            kernel: BTreeMap::new(),
            process: None,
            cut_until: Duration::ZERO,
            frozen_until: Duration::ZERO,
            clock_rate: 0.99 + rng.f64() * 0.02,
        };
        let mut world = Self {
            now: Duration::from_secs(100),
            nodes: cluster.nodes.iter().map(node).collect(),
            rng,
            etcd: Etcd::default(),
            malice: 0.0,
            lateness_ms: 1_210,
            removals: 0,
            story: Vec::new(),
            seed,
            agenda: BTreeMap::new(),
            scheduled: 0,
        };
        (0..world.nodes.len()).for_each(|index| world.start(index, Role::Serve));
        world
    }

    /// Ends any process on the node wherever it is, and starts another.
    pub fn start(&mut self, index: usize, role: Role) {
        let (id, node) = (self.rng.u64(..), &mut self.nodes[index]);
        let election = Election::new(
            node.cluster.clone(),
            &node.name,
            role,
            node.memory.clone(),
            id.into(),
        );
        node.process = Some(Process {
            election,
            id,
            actions: VecDeque::new(),
            inbox: Vec::new(),
            must_list: true,
            alarm: self.now,
        });
        node.frozen_until = self.now;
        self.list_addresses(index);
    }

    pub fn list_addresses(&mut self, index: usize) {
        if let Some(process) = &mut self.nodes[index].process {
            process.must_list = true;
        }
        self.schedule(Duration::ZERO, index, Happening::Wake);
    }

    pub fn carriers(&self, address: IpAddr) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&it| self.nodes[it].kernel.contains_key(&address))
            .collect()
    }

    pub fn note(&mut self, line: String) {
        self.story
            .push(format!("{:9.3} {line}", self.now.as_secs_f64()));
    }

    #[track_caller]
    pub fn require(&self, kept: bool, promise: &str) {
        assert!(
            kept,
            "broken: {promise}, with seed {}\n{}",
            self.seed,
            self.story.join("\n")
        );
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self
            .agenda
            .first_entry()
            .filter(|entry| entry.key().0 <= end)
        {
            let ((at, _), (index, happening)) = entry.remove_entry();
            self.now = at;
            let before = self.etcd.store.revision;
            self.etcd.expire_leases(at);
            self.happen(index, happening);
            self.notify_watches(before);
        }
        self.now = end;
    }

    pub fn notify_watches(&mut self, since: i64) {
        let revision = self.etcd.store.revision;
        for index in (0..self.nodes.len()).filter(|_| revision != since) {
            if let Some(process) = self.nodes[index].process.as_ref().map(|it| it.id) {
                self.transmit(
                    index,
                    Happening::Reply {
                        process,
                        event: Event::Changed(revision),
                    },
                );
            }
        }
    }

    fn happen(&mut self, index: usize, happening: Happening) {
        match happening {
            Happening::Wake => self.step(index),
            Happening::Expiry => {
                let now = self.now;
                let expired: Vec<_> = self.nodes[index]
                    .kernel
                    .extract_if(.., |_, ends| *ends <= now)
                    .collect();
                for (address, _) in expired {
                    self.removals += 1;
                    self.note(format!(
                        "{}: the kernel drops {address}",
                        self.nodes[index].name
                    ));
                    self.list_addresses(index);
                }
            }
            Happening::Arrival {
                process,
                sent,
                request,
            } => {
                if let Some(event) = self.serve(index, sent, &request) {
                    self.transmit(index, Happening::Reply { process, event });
                }
            }
            Happening::Reply { process, event } => {
                if let Some(process) = self.nodes[index]
                    .process
                    .as_mut()
                    .filter(|it| it.id == process)
                {
                    process.inbox.push(event);
                    self.step(index);
                }
            }
        }
    }

    fn serve(&mut self, index: usize, sent: Moment, request: &Action) -> Option<Event> {
        Some(match *request {
            Action::Write(ref changes) => Event::Written {
                sent,
                snapshot: self.etcd.write(changes)?,
            },
            Action::Heartbeat(lease) => {
                let ttl = self.nodes[index].cluster.timing.lease_ttl();
                Event::Leased(Some(self.etcd.heartbeat(lease, ttl, self.now)))
            }
            Action::Probe(lease) => {
                let (remaining_s, granted_s) = self.etcd.time_to_live(lease, self.now);
                Event::Pulse {
                    lease,
                    remaining_s,
                    granted_s,
                }
            }
            _ => Event::Read {
                sent,
                snapshot: self.etcd.store.clone(),
            },
        })
    }

    fn step(&mut self, index: usize) {
        if self.now < self.nodes[index].frozen_until || !self.perform_all(index) {
            return self.schedule(
                self.nodes[index].frozen_until - self.now,
                index,
                Happening::Wake,
            );
        }
        let node = &mut self.nodes[index];
        let clock = Moment(self.now.mul_f64(node.clock_rate));
        let Some(process) = &mut node.process else {
            return;
        };
        if std::mem::take(&mut process.must_list) {
            let placed = |&address| Placed {
                address,
                prefix: 32,
                interface: "eth0".into(),
                valid_s: 1,
                marked: true,
            };
            let addresses = node.kernel.keys().map(placed).collect();
            process.inbox.push(Event::Network(Network {
                links: [("eth0".into(), true)].into(),
                addresses,
            }));
        }
        for event in process
            .inbox
            .drain(..)
            .chain([Event::Wishes(node.wishes.clone())])
        {
            process.election.handle(event, clock);
        }
        process
            .actions
            .extend(process.election.poll(clock, Timestamp::UNIX_EPOCH));
        let alarm =
            process.election.wake_at().0.div_f64(node.clock_rate) + Duration::from_micros(1);
        if std::mem::replace(&mut process.alarm, alarm) != alarm {
            self.schedule(alarm.saturating_sub(self.now), index, Happening::Wake);
        }
        if !self.perform_all(index) {
            self.schedule(
                self.nodes[index].frozen_until - self.now,
                index,
                Happening::Wake,
            );
        }
    }

    /// Returns false if the process froze on the way.
    fn perform_all(&mut self, index: usize) -> bool {
        while let Some(process) = &mut self.nodes[index].process
            && let Some(action) = process.actions.pop_front()
        {
            let process = process.id;
            // The rare steps are the ones worth interrupting.
            let rare = matches!(action, Action::Save(_) | Action::Drop(_) | Action::Write(_));
            self.perform(index, process, action);
            if self.rng.f64()
                < if rare {
                    self.malice
                } else {
                    self.malice / 50.0
                }
            {
                self.nodes[index].frozen_until = self.now + ms(self.rng.u64(1..20_000));
                self.note(format!("{} stalls", self.nodes[index].name));
                return false;
            }
        }
        true
    }

    fn perform(&mut self, index: usize, process: u64, action: Action) {
        let node = &mut self.nodes[index];
        let (name, rate) = (node.name.clone(), node.clock_rate);
        let clock = Moment(self.now.mul_f64(rate));
        match action {
            Action::Log(line) => self.note(format!("{name}: {line}")),
            Action::Save(memory) => node.memory = memory,
            Action::Drop(addresses) => addresses.into_iter().for_each(|it| self.remove(index, it)),
            Action::Evict(placed) => self.remove(index, placed.address),
            Action::Carry(orders) => {
                for order in orders {
                    let Some(lifetime) = lifetime(order.deadline, clock) else {
                        continue;
                    };
                    let stay = lifetime.div_f64(rate) + ms(self.rng.u64(0..=self.lateness_ms));
                    if self.nodes[index]
                        .kernel
                        .insert(order.address, self.now + stay)
                        .is_none()
                    {
                        self.note(format!("{name} carries {}", order.address));
                    }
                    self.require(self.carriers(order.address).len() == 1, "single holder");
                    self.schedule(stay, index, Happening::Expiry);
                }
            }
            request => {
                if matches!(request, Action::Heartbeat(_)) {
                    // The driver answers every heartbeat, if only with a timeout.
                    self.schedule(
                        ms(2_000),
                        index,
                        Happening::Reply {
                            process,
                            event: Event::Leased(None),
                        },
                    );
                }
                self.transmit(
                    index,
                    Happening::Arrival {
                        process,
                        sent: clock,
                        request,
                    },
                );
            }
        }
    }

    fn remove(&mut self, index: usize, address: IpAddr) {
        if self.nodes[index].kernel.remove(&address).is_some() {
            self.removals += 1;
            self.note(format!("{} drops {address}", self.nodes[index].name));
        }
    }

    fn transmit(&mut self, index: usize, message: Happening) {
        if self.now < self.nodes[index].cut_until || self.rng.f64() < self.malice {
            return;
        }
        let copies = if self.rng.f64() < self.malice { 2 } else { 1 };
        for _ in 0..copies {
            let most = if self.rng.f64() < self.malice {
                20_000
            } else {
                3
            };
            let delay = ms(self.rng.u64(1..=most));
            self.schedule(delay, index, message.clone());
        }
    }

    fn schedule(&mut self, after: Duration, index: usize, happening: Happening) {
        self.scheduled += 1;
        self.agenda
            .insert((self.now + after, self.scheduled), (index, happening));
    }
}
