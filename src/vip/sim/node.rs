//! Models one node: its kernel, and the driver and helper that perform the election's actions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::{replace, take};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::requests::MemberFault;
use super::world::{Task, World};
use super::{Temporary, ms};
use crate::config::Cluster;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed};
use crate::vip::election::{Action, Election, Event, Role};
use crate::vip::lease::{Carry, PersistedState, lifetime, send_by};
use crate::vip::placement::Intent;

pub struct Node {
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub intent: Intent,
    /// This is the file under /run.
    pub persisted: PersistedState,
    /// While this is true, a save removes that file and writes no other.
    pub is_run_full: bool,
    /// If this is true, the process dies as soon as it has sent its next write.
    pub dies_after_write: bool,
    /// The kernel will not add these addresses.
    pub refused: BTreeSet<IpAddr>,
    /// The kernel has these addresses, and will remove each at the given time.
    pub kernel: BTreeMap<IpAddr, Duration>,
    pub process: Option<Process>,
    pub member_fault: Option<Temporary<MemberFault>>,
    interface_fault: Option<Temporary<InterfaceFault>>,
    pub frozen_until: Duration,
    clock_rate: f64,
}

/// This says what is wrong with the interface that the VIPs are on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InterfaceFault {
    /// The link is down. The kernel keeps its addresses, and accepts more.
    Down,
    /// The interface has been deleted, and its addresses with it.
    Deleted,
}

pub struct Process {
    pub election: Election,
    pub id: u64,
    pub role: Role,
    /// These are decided but not yet done. A freeze or a kill can come between any two.
    steps: VecDeque<Step>,
    inbox: Vec<Event>,
    must_list: bool,
    /// The process last listed the interface in this state.
    listed_fault: Option<InterfaceFault>,
    alarm: Duration,
}

enum Step {
    Do(Action),
    /// The helper reads the clock.
    Measure(Carry),
    /// The helper sends the lifetime to the kernel, unless its timer has killed it.
    Add(Carry, Duration),
    /// `holdfast resign` has its answer, so the services may stop.
    Resigned,
}

impl Node {
    pub fn new(name: &str, cluster: &Arc<Cluster>, clock_rate: f64) -> Self {
        Self {
            name: name.to_owned(),
            cluster: cluster.clone(),
            intent: Intent::default(),
            persisted: PersistedState::default(),
            is_run_full: false,
            dies_after_write: false,
            refused: BTreeSet::new(),
            kernel: BTreeMap::new(),
            process: None,
            member_fault: None,
            interface_fault: None,
            frozen_until: Duration::ZERO,
            clock_rate,
        }
    }

    pub fn clock(&self, now: Duration) -> Moment {
        Moment(now.mul_f64(self.clock_rate))
    }

    pub fn interface_fault(&self, now: Duration) -> Option<InterfaceFault> {
        self.interface_fault?.at(now)
    }

    fn refuses(&self, address: IpAddr, now: Duration) -> bool {
        self.refused.contains(&address)
            || self.interface_fault(now) == Some(InterfaceFault::Deleted)
    }

    fn network(&self, fault: Option<InterfaceFault>) -> Network {
        let placed = |&address| Placed {
            address,
            prefix: 32,
            interface: "eth0".into(),
            valid_s: 1,
            marked: true,
        };
        let exists = fault != Some(InterfaceFault::Deleted);
        Network {
            links: exists
                .then(|| ("eth0".into(), fault.is_none()))
                .into_iter()
                .collect(),
            addresses: self.kernel.keys().map(placed).collect(),
            ..Network::default()
        }
    }
}

impl World {
    /// Ends any process on the node wherever it is, and starts another.
    pub fn start(&mut self, index: usize, role: Role) {
        let (id, node) = (self.rng.u64(..), &mut self.nodes[index]);
        let (cluster, persisted) = (node.cluster.clone(), node.persisted.clone());
        node.process = Some(Process {
            election: Election::new(cluster, &node.name, role, persisted, id.into()),
            id,
            role,
            steps: VecDeque::new(),
            inbox: Vec::new(),
            must_list: true,
            listed_fault: None,
            alarm: self.now,
        });
        node.frozen_until = self.now;
        // A request to resign or to drain ends with the process that received it.
        (node.intent.resigned, node.intent.draining) = (false, false);
        self.schedule(Duration::ZERO, index, Task::Wake);
    }

    /// Removes an address as anything but the daemon would, which netlink then reports.
    pub fn lose(&mut self, index: usize, address: IpAddr) {
        self.remove(index, address, "loses");
        if let Some(process) = &mut self.nodes[index].process {
            process.must_list = true;
        }
        self.schedule(Duration::ZERO, index, Task::Wake);
    }

    pub fn lose_all(&mut self, index: usize) {
        while let Some(&address) = self.nodes[index].kernel.keys().next() {
            self.lose(index, address);
        }
    }

    pub fn break_interface(&mut self, index: usize, fault: InterfaceFault, time: Duration) {
        let until = self.now + time;
        self.nodes[index].interface_fault = Some(Temporary { fault, until });
        if fault == InterfaceFault::Deleted {
            self.lose_all(index);
        }
        self.schedule(Duration::ZERO, index, Task::Wake);
        self.schedule(time, index, Task::Wake);
    }

    pub fn expire(&mut self, index: usize) {
        while let Some((&address, _)) = self.nodes[index].kernel.iter().find(|it| *it.1 <= self.now)
        {
            self.lose(index, address);
        }
    }

    pub fn receive(&mut self, index: usize, id: u64, event: Event) {
        if let Some(process) = self.nodes[index].process.as_mut().filter(|it| it.id == id) {
            process.inbox.push(event);
            self.step(index);
        }
    }

    pub fn step(&mut self, index: usize) {
        if self.perform_all(index) {
            self.poll(index);
            self.perform_all(index);
        }
    }

    fn poll(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let clock = node.clock(self.now);
        let fault = node.interface_fault(self.now);
        let must_list = node.process.as_mut().is_some_and(|it| {
            take(&mut it.must_list) | (replace(&mut it.listed_fault, fault) != fault)
        });
        let listing = must_list.then(|| Event::Network(node.network(fault)));
        let Some(process) = &mut node.process else {
            return;
        };
        let events = process.inbox.drain(..).chain(listing);
        let storage = Event::Storage(node.is_run_full.then(|| "/run is full".to_owned()));
        for event in events.chain([Event::Intent(node.intent.clone()), storage]) {
            process.election.handle(event, clock);
        }
        for action in process.election.poll(clock, Timestamp::UNIX_EPOCH) {
            match action {
                Action::Carry(orders) => {
                    process.steps.extend(orders.into_iter().map(Step::Measure))
                }
                action => process.steps.push_back(Step::Do(action)),
            }
        }
        if node.intent.resigned || process.role == Role::Leave {
            process.steps.push_back(Step::Resigned);
        }
        let wake_at = process.election.wake_at().0;
        let alarm = wake_at.div_f64(node.clock_rate) + Duration::from_micros(1);
        if replace(&mut process.alarm, alarm) != alarm {
            self.schedule(alarm.saturating_sub(self.now), index, Task::Wake);
        }
    }

    /// Performs the steps that are decided. Returns false if the process is frozen, or freezes.
    fn perform_all(&mut self, index: usize) -> bool {
        while self.nodes[index].frozen_until <= self.now {
            let process = self.nodes[index].process.as_mut();
            let Some((id, step)) = process.and_then(|it| Some((it.id, it.steps.pop_front()?)))
            else {
                return true;
            };
            // The rare steps are the ones most worth interrupting.
            let is_rare = matches!(
                step,
                Step::Do(Action::Save(_) | Action::Drop(_) | Action::Write(_))
            );
            let is_write = matches!(step, Step::Do(Action::Write(_)));
            self.perform(index, id, step);
            if is_write && take(&mut self.nodes[index].dies_after_write) {
                self.nodes[index].process = None;
            }
            if self.glitches() && (is_rare || self.rng.u8(..20) == 0) {
                self.interrupt(index);
            }
        }
        false
    }

    fn interrupt(&mut self, index: usize) {
        if self.rng.u8(..3) == 0 {
            self.note(format_args!("n{} is killed in mid-step", index + 1));
            self.start(index, Role::Serve);
        } else {
            let time = self.some_time(20_000);
            self.note(format_args!("n{} stalls for {time:?}", index + 1));
            self.freeze(index, time);
        }
    }

    pub fn freeze(&mut self, index: usize, time: Duration) {
        self.nodes[index].frozen_until = self.now + time;
        self.schedule(time, index, Task::Wake);
    }

    fn perform(&mut self, index: usize, id: u64, step: Step) {
        let node = &mut self.nodes[index];
        let clock = node.clock(self.now);
        match step {
            Step::Do(Action::Log(line)) => self.note(format_args!("n{}: {line}", index + 1)),
            Step::Do(Action::Save(_)) if node.is_run_full => {
                node.persisted = PersistedState::default()
            }
            Step::Do(Action::Save(persisted)) => node.persisted = persisted,
            Step::Do(Action::Drop(addresses)) => {
                for address in addresses {
                    self.remove(index, address, "drops");
                }
            }
            Step::Do(Action::Evict(placed)) => self.remove(index, placed.address, "drops"),
            Step::Do(request) => self.request(index, id, clock, request),
            Step::Measure(order) => {
                if let Some((process, time)) =
                    node.process.as_mut().zip(lifetime(order.deadline, clock))
                {
                    process.steps.push_front(Step::Add(order, time));
                }
            }
            Step::Add(order, time) if clock > send_by(order.deadline, time) => {
                self.note(format_args!(
                    "n{}: the timer has killed its helper",
                    index + 1
                ));
                self.start(index, Role::Serve);
            }
            Step::Add(Carry { address, .. }, _) if node.refuses(address, self.now) => {
                let reason = format!("the kernel refuses {address}");
                self.report_back(index, Event::Refused { address, reason });
            }
            Step::Add(order, time) => {
                self.add(index, order.address, time);
                self.report_back(index, Event::Carried(vec![order.address]));
            }
            Step::Resigned => self.trace.require(node.kernel.is_empty(), "resign first"),
        }
    }

    /// Queues `event` for the poll that the driver makes once it has performed every action.
    fn report_back(&mut self, index: usize, event: Event) {
        if let Some(process) = &mut self.nodes[index].process {
            process.inbox.push(event);
            if process.inbox.len() == 1 {
                self.schedule(Duration::ZERO, index, Task::Wake);
            }
        }
    }

    fn add(&mut self, index: usize, address: IpAddr, lifetime: Duration) {
        let node = &mut self.nodes[index];
        let late = [0, self.lateness_ms, self.rng.u64(0..=self.lateness_ms)][self.rng.usize(..3)];
        let stay = lifetime.div_f64(node.clock_rate) + ms(late);
        if node.kernel.insert(address, self.now + stay).is_none() {
            self.note(format_args!("n{} carries {address}", index + 1));
            self.trace
                .require(self.carriers(address).len() == 1, "single holder");
        }
        self.schedule(stay, index, Task::Expire);
    }

    fn remove(&mut self, index: usize, address: IpAddr, verb: &str) {
        if self.nodes[index].kernel.remove(&address).is_some() {
            self.removals += 1;
            self.note(format_args!("n{} {verb} {address}", index + 1));
            self.trace
                .require(self.must_stay != Some(address), "hitless upgrade");
        }
    }
}
