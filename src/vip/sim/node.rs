//! Models one node's kernel: its interface, its addresses and their lifetimes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::fence::SharedMaps;
use super::process::Process;
use super::requests::MemberFault;
use super::world::{Task, World};
use super::{Temporary, ms};
use crate::config::model::Cluster;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed};
use crate::vip::election::Role;
use crate::vip::lease::PersistedState;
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
    /// Another program has added these of them.
    pub foreign: BTreeSet<IpAddr>,
    /// The interface has the fence with these maps.
    pub filter: Option<SharedMaps>,
    /// If this is true, a process that starts cannot load a fence.
    pub lacks_bpf: bool,
    pub process: Option<Process>,
    pub member_fault: Option<Temporary<MemberFault>>,
    interface_fault: Option<Temporary<InterfaceFault>>,
    pub frozen_until: Duration,
    pub clock_rate: f64,
}

/// This says what is wrong with the interface that the VIPs are on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InterfaceFault {
    /// The link is down. The kernel keeps its addresses, and accepts more.
    Down,
    /// The interface has been deleted, and its addresses with it.
    Deleted,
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
            foreign: BTreeSet::new(),
            filter: None,
            lacks_bpf: false,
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

    /// Returns whether the kernel has `address`, and the fence lets it answer.
    pub fn answers(&self, address: IpAddr, now: Duration) -> bool {
        let passes = |maps: &SharedMaps| maps.borrow().passes(address, self.clock(now));
        self.kernel.contains_key(&address) && self.filter.as_ref().is_none_or(passes)
    }

    pub fn has_own_fence(&self) -> bool {
        let maps = self.process.as_ref().and_then(|it| it.maps.as_ref());
        maps.zip(self.filter.as_ref())
            .is_some_and(|(own, attached)| Rc::ptr_eq(own, attached))
    }

    pub fn refuses(&self, address: IpAddr, now: Duration) -> bool {
        self.refused.contains(&address)
            || self.interface_fault(now) == Some(InterfaceFault::Deleted)
    }

    pub fn network(&self, fault: Option<InterfaceFault>) -> Network {
        let placed = |&address: &IpAddr| Placed {
            address,
            prefix: 32,
            interface: "eth0".into(),
            valid_s: if self.foreign.contains(&address) {
                u32::MAX
            } else {
                1
            },
            label: None,
            marked: !self.foreign.contains(&address),
        };
        let me = self.cluster.nodes.iter().filter(|it| it.name == self.name);
        let own = me.map(|it| Placed {
            prefix: 24,
            valid_s: u32::MAX,
            marked: false,
            ..placed(&it.address)
        });
        let exists = fault != Some(InterfaceFault::Deleted);
        Network {
            links: exists
                .then(|| ("eth0".into(), fault.is_none()))
                .into_iter()
                .collect(),
            addresses: own.chain(self.kernel.keys().map(placed)).collect(),
            ..Network::default()
        }
    }
}

impl World {
    pub fn crash(&mut self, index: usize) {
        self.nodes[index].process = None;
        self.lose_all(index);
        self.nodes[index].filter = None;
        self.nodes[index].intent.forced.clear();
        self.nodes[index].persisted = PersistedState::default();
    }

    pub fn reboot(&mut self, index: usize) {
        self.crash(index);
        self.start(index, Role::Serve);
    }

    /// Removes an address as anything but the daemon would, which netlink then reports.
    pub fn lose(&mut self, index: usize, address: IpAddr) {
        self.remove(index, address, "loses");
        self.list_again(index);
    }

    pub fn list_again(&mut self, index: usize) {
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

    pub fn freeze(&mut self, index: usize, time: Duration) {
        self.nodes[index].frozen_until = self.now + time;
        self.schedule(time, index, Task::Wake);
    }

    /// Changes the fence. It can open an address, and it can show that one had been closed.
    pub fn edit_fence(&mut self, index: usize, edit: impl FnOnce(&mut Option<SharedMaps>)) {
        self.check_answers(index);
        edit(&mut self.nodes[index].filter);
        self.check_answers(index);
    }

    fn check_answers(&self, index: usize) {
        let node = &self.nodes[index];
        for &address in node.kernel.keys() {
            let answering = self.nodes.iter().filter(|it| it.answers(address, self.now));
            self.require(
                answering.count() <= 1 || self.now < self.overlap_until,
                "single holder",
            );
            let is_kept = self.must_stay != Some(address) || node.answers(address, self.now);
            self.require(is_kept, "hitless upgrade");
        }
    }

    pub fn add(&mut self, index: usize, address: IpAddr, lifetime: Duration) {
        let node = &mut self.nodes[index];
        let late = [0, self.lateness_ms, self.rng.u64(0..=self.lateness_ms)][self.rng.usize(..3)];
        let stay = lifetime.div_f64(node.clock_rate) + ms(late);
        if node.kernel.insert(address, self.now + stay).is_none() {
            self.note(format_args!("n{} carries {address}", index + 1));
            // One that is unplugged as it begins is not heard, and stops only when its fence closes.
            let is_tie = self.carriers(address).len() > 1 && self.now < self.added_at + ms(750);
            if is_tie && self.excuses_ties {
                self.overlap_until = self.added_at + ms(750);
            }
            self.added_at = self.now;
            self.require(
                self.carriers(address).len() <= 1 || self.now < self.overlap_until,
                "single holder",
            );
        }
        self.schedule(stay, index, Task::Expire);
    }

    pub fn remove(&mut self, index: usize, address: IpAddr, verb: &str) {
        if self.nodes[index].kernel.remove(&address).is_some() {
            self.nodes[index].foreign.remove(&address);
            self.removals += 1;
            self.note(format_args!("n{} {verb} {address}", index + 1));
            self.require(self.must_stay != Some(address), "hitless upgrade");
        }
    }
}
