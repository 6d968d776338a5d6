//! Models the driver and the helper, which perform the election's actions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::{replace, take};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::fence::SharedMaps;
use super::node::InterfaceFault;
use super::world::{Task, World};
use crate::sys::moment::Moment;
use crate::vip::election::{Action, Election, Event, Role, Seed};
use crate::vip::lease::{Carry, Identity, PersistedState, Slot, lifetime, send_by};
use crate::vip::store::Secret;

/// The daemon ends a helper that takes longer.
const LONGEST_HELPER_STALL_MS: u64 = 2_000;

pub struct Process {
    pub election: Election,
    pub id: u64,
    pub role: Role,
    pub must_list: bool,
    /// These are decided but not yet done. A freeze or a kill can come between any two.
    steps: VecDeque<Step>,
    /// The helper does these in order, while the driver goes on.
    orders: VecDeque<Step>,
    helper_stalled_until: Duration,
    /// This is `None` if the process has loaded no fence.
    pub maps: Option<SharedMaps>,
    is_attaching: bool,
    inbox: Vec<Event>,
    /// The helper has heard these answers since it last probed.
    answered: BTreeSet<IpAddr>,
    /// The process last listed the interface in this state.
    listed_fault: Option<InterfaceFault>,
    alarm: Duration,
}

enum Step {
    Do(Action),
    SetMembers(BTreeMap<IpAddr, Slot>),
    /// The helper replaces the node's filter with that of this process, or with none.
    Attach,
    Delete(Vec<IpAddr>),
    Ask(Vec<IpAddr>),
    /// The helper reads the clock.
    Measure(Carry),
    /// The helper sends the lifetime to the kernel, unless its timer has killed it.
    Add(Carry, Duration),
    /// `holdfast resign` has its answer, so the services may stop.
    Resigned,
}

impl Process {
    pub fn is_finished(&self) -> bool {
        let is_idle = self.inbox.is_empty() && self.steps.is_empty() && self.orders.is_empty();
        is_idle && self.election.is_finished()
    }

    fn is_deleting(&self, is_meant: impl Fn(&[IpAddr]) -> bool) -> bool {
        let mut orders = self.orders.iter();
        orders.any(|it| matches!(it, Step::Delete(addresses) if is_meant(addresses)))
    }

    fn next_step(&mut self, now: Duration) -> Option<Step> {
        let is_helper_free = self.helper_stalled_until <= now;
        let step = self.steps.pop_front();
        step.or_else(|| is_helper_free.then(|| self.orders.pop_front())?)
    }
}

impl World {
    /// Ends any process on the node wherever it is, and starts another.
    pub fn start(&mut self, index: usize, role: Role) {
        let (id, node) = (self.rng.u64(..), &mut self.nodes[index]);
        let secret = Secret {
            key: std::array::from_fn(|_| self.rng.u8(..)),
        };
        let seed = Seed {
            claims: id.into(),
            identity: Identity { token: id, secret },
        };
        let persisted = node.persisted.clone();
        let (cluster, clock) = (node.cluster.clone(), node.clock(self.now));
        let wants_fence = role != Role::Leave;
        let refusal = (wants_fence && node.lacks_bpf).then(|| "no CAP_BPF".to_owned());
        node.process = Some(Process {
            election: Election::new(cluster, &node.name, role, persisted, seed, clock),
            id,
            role,
            must_list: true,
            steps: VecDeque::new(),
            orders: VecDeque::new(),
            helper_stalled_until: self.now,
            maps: (wants_fence && refusal.is_none()).then(SharedMaps::default),
            is_attaching: false,
            inbox: Vec::from_iter(refusal.map(|it| Event::Fence(Err(it)))),
            answered: BTreeSet::new(),
            listed_fault: None,
            alarm: self.now,
        });
        node.frozen_until = self.now;
        // A request to resign or to drain ends with the process that received it.
        (node.intent.resigned, node.intent.draining) = (false, false);
        self.schedule(Duration::ZERO, index, Task::Wake);
    }

    pub fn receive(&mut self, index: usize, id: u64, event: Event) {
        if self.nodes[index]
            .process
            .as_ref()
            .is_some_and(|it| it.id == id)
        {
            self.tell(index, event);
        }
    }

    /// Gives `event` to whichever process runs on the node.
    pub fn tell(&mut self, index: usize, event: Event) {
        if let Some(process) = &mut self.nodes[index].process {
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
        let leads = Event::LeadsEtcd([self.etcd_leader, self.former_leader].contains(&Some(index)));
        for event in events.chain([Event::Intent(node.intent.clone()), storage, leads]) {
            process.election.handle(event, clock);
        }
        let actions = process.election.poll(clock, Timestamp::UNIX_EPOCH);
        process.steps.extend(actions.into_iter().map(Step::Do));
        if node.intent.resigned || process.role == Role::Leave {
            process.steps.push_back(Step::Resigned);
        }
        let wake_at = process.election.wake_at().0;
        let alarm = wake_at.div_f64(node.clock_rate) + Duration::from_micros(1);
        // An alarm that rings too soon only causes a poll, which sets the next.
        if alarm < process.alarm || process.alarm <= self.now {
            process.alarm = alarm;
            self.schedule(alarm.saturating_sub(self.now), index, Task::Wake);
        }
    }

    /// Performs the steps that are decided. Returns false if the process is frozen, or freezes.
    fn perform_all(&mut self, index: usize) -> bool {
        while self.nodes[index].frozen_until <= self.now {
            let process = self.nodes[index].process.as_mut();
            let Some(step) = process.and_then(|it| it.next_step(self.now)) else {
                return true;
            };
            // The rare steps are the ones most worth interrupting.
            let odds = match step {
                Step::Do(Action::Save(_) | Action::Drop(_) | Action::Write(_)) => 1,
                Step::SetMembers(_) | Step::Attach | Step::Delete(_) => 2,
                Step::Do(Action::Send(_) | Action::Fence(_) | Action::Ask(_)) | Step::Ask(_) => 200,
                _ => 20,
            };
            self.perform(index, step);
            if self.glitches() && self.rng.u8(..odds) == 0 {
                self.interrupt(index);
            }
        }
        false
    }

    fn interrupt(&mut self, index: usize) {
        match self.rng.u8(..4) {
            0 => {
                self.note(format_args!("n{} is killed in mid-step", index + 1));
                self.start(index, Role::Serve);
            }
            1 => {
                let time = self.some_time(LONGEST_HELPER_STALL_MS);
                self.stall_helper(index, time);
            }
            _ => {
                let time = self.some_time(20_000);
                self.note(format_args!("n{} stalls for {time:?}", index + 1));
                self.freeze(index, time);
            }
        }
    }

    pub fn stall_helper(&mut self, index: usize, time: Duration) {
        self.note(format_args!("n{}'s helper stalls for {time:?}", index + 1));
        if let Some(process) = &mut self.nodes[index].process {
            process.helper_stalled_until = self.now + time;
        }
        self.schedule(time, index, Task::Wake);
    }

    fn perform(&mut self, index: usize, step: Step) {
        let node = &mut self.nodes[index];
        let clock = node.clock(self.now);
        let Some(process) = &mut node.process else {
            return;
        };
        match step {
            Step::Do(action) => self.drive(index, action, clock),
            Step::SetMembers(members) => {
                let needs_helper = process.maps.is_some() || members.is_empty();
                if needs_helper && !replace(&mut process.is_attaching, true) {
                    process.orders.push_back(Step::Attach);
                }
                if let Some(maps) = process.maps.clone() {
                    self.edit_fence(index, |_| maps.borrow_mut().members = members);
                }
            }
            Step::Attach => {
                let maps = process.maps.clone();
                if maps.is_some() {
                    self.report_back(index, Event::Fence(Ok(())));
                }
                self.edit_fence(index, |filter| *filter = maps);
            }
            Step::Delete(addresses) => {
                let maps = process.maps.clone();
                let is_last = |&it: &&IpAddr| !process.is_deleting(|all| all.contains(it));
                let deleted: Vec<_> = addresses.iter().filter(is_last).collect();
                maps.inspect(|it| it.borrow_mut().closing.retain(|it| !deleted.contains(&it)));
                for address in addresses {
                    self.remove(index, address, "drops");
                }
            }
            Step::Ask(addresses) => {
                let earlier = take(&mut process.answered);
                self.report_back(index, Event::Answered(earlier));
                let answered = self.probe(index, &addresses);
                self.nodes[index].process.as_mut().unwrap().answered = answered;
            }
            Step::Measure(order) => {
                if let Some(time) = lifetime(order.deadline, clock) {
                    process.orders.push_front(Step::Add(order, time));
                }
            }
            Step::Add(order, time) if clock > send_by(order.deadline, time) => {
                self.note(format_args!(
                    "n{}: the timer has killed its helper",
                    index + 1
                ));
                self.start(index, Role::Serve);
            }
            Step::Add(Carry { address, .. }, time) => {
                let is_overtaken = process.is_deleting(|it| it.contains(&address));
                if node.refuses(address, self.now) {
                    let reason = format!("the kernel refuses {address}");
                    return self.report_back(index, Event::Refused { address, reason });
                }
                self.add(index, address, time);
                if !is_overtaken {
                    self.report_back(index, Event::Carried(vec![address]));
                }
            }
            Step::Resigned if process.is_deleting(|_| true) => {}
            Step::Resigned => self.trace.require(node.kernel.is_empty(), "resign first"),
        }
    }

    /// Does what the driver does with one action.
    fn drive(&mut self, index: usize, action: Action, clock: Moment) {
        let node = &mut self.nodes[index];
        let Some(process) = &mut node.process else {
            return;
        };
        let id = process.id;
        match action {
            Action::Log(line) => self.note(format_args!("n{}: {line}", index + 1)),
            Action::Save(_) if node.is_run_full => node.persisted = PersistedState::default(),
            Action::Save(persisted) => node.persisted = persisted,
            Action::Drop(addresses) => {
                let maps = process.maps.clone();
                process.orders.push_back(Step::Delete(addresses.clone()));
                if let Some(maps) = maps {
                    self.edit_fence(index, |_| maps.borrow_mut().close(&addresses));
                }
            }
            Action::Evict(placed) => process.orders.push_back(Step::Delete(vec![placed.address])),
            Action::Carry(orders) => process.orders.extend(orders.into_iter().map(Step::Measure)),
            Action::Ask(addresses) => process.orders.push_back(Step::Ask(addresses)),
            Action::Unforce(vip) => _ = node.intent.forced.remove(&vip),
            Action::Fence(order) => {
                if let Some(members) = order.members {
                    process.steps.push_front(Step::SetMembers(members));
                }
                if let Some(maps) = process.maps.clone() {
                    self.edit_fence(index, |_| {
                        maps.borrow_mut().deadlines.extend(order.deadlines)
                    });
                }
            }
            Action::Send(datagram) => {
                let secret = process.election.secret();
                self.send_datagram(index, datagram, secret);
            }
            Action::Write(_) if process.is_deleting(|_| true) => {
                process.orders.push_back(Step::Do(action));
            }
            Action::Write(_) => {
                if take(&mut node.dies_after_write) {
                    node.process = None;
                }
                self.request(index, id, clock, action);
            }
            request => self.request(index, id, clock, request),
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
}
