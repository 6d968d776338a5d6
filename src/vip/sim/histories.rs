//! Runs seeded random histories: some with faults of every kind, and some with only planned work.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::etcd::{Etcd, NoSpace};
use super::links::{Link, LinkFault};
use super::node::InterfaceFault;
use super::requests::MemberFault;
use super::world::World;
use super::{SIZES, Temporary, address, cluster_of, ms, unarmed, web_timed, web_with};
use crate::config::Takeover;
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;
use crate::vip::election::{Event, Role};
use crate::vip::lease::owners;
use crate::vip::placement::Intent;
use crate::vip::store::{Change, Claim, Edit};

/// The kernel has been measured to remove an expired address this late.
pub const MEASURED_LATENESS_MS: u64 = 1_210;

/// One history can roll out any of these configs. They all have the same nodes.
pub type Configs = [Arc<Cluster>];

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The daemon dies, and systemd starts another.
    Kill,
    /// The daemon is restarted with any of the configs.
    Restart,
    Stop,
    /// The daemon dies, and none follows.
    Halt,
    Shutdown,
    Reboot,
    Freeze,
    /// The link from the node to etcd has a [`LinkFault`].
    LinkToEtcd,
    /// The link from etcd to the node has a [`LinkFault`].
    LinkFromEtcd,
    /// Both of those links are cut.
    Partition,
    Interface(InterfaceFault),
    /// The node's etcd member has a [`MemberFault`].
    Member,
    Outage,
    FillEtcd,
    RevokeLeases,
    NewLeader,
    DeleteClaim,
    /// The node is marked as drained, or the mark is removed.
    Drain,
    /// A drain begins, or is interrupted.
    Draining,
    FillRun,
    RefuseAddress,
    Promote,
    DeleteAddress,
    /// The link from the node to one peer has a [`LinkFault`].
    LinkToPeer,
    LinkFromPeer,
    CutFromPeers,
    /// The node is cut off from its peers and from etcd.
    Isolate,
    /// The node can send to them, and receives nothing.
    Deafen,
    /// The node's machine goes off, and stays off.
    Crash,
    /// The node's next process cannot load a fence, or can again.
    DenyBpf,
    /// The node is told that its fence has a fault, and later that it has none.
    BreakFence,
    /// The node's machine comes to run etcd's leader.
    LeadEtcd,
    /// It does so, and then lets nothing in.
    WallInLeader,
    DeleteSecret,
}

/// A fault that is listed twice comes twice as often.
const FAULTS: &[Fault] = &[
    Fault::Kill,
    Fault::Restart,
    Fault::Restart,
    Fault::Stop,
    Fault::Halt,
    Fault::Shutdown,
    Fault::Reboot,
    Fault::Freeze,
    Fault::LinkToEtcd,
    Fault::LinkToEtcd,
    Fault::LinkToEtcd,
    Fault::LinkFromEtcd,
    Fault::LinkFromEtcd,
    Fault::LinkFromEtcd,
    Fault::Partition,
    Fault::Interface(InterfaceFault::Down),
    Fault::Interface(InterfaceFault::Deleted),
    Fault::Member,
    Fault::Member,
    Fault::Outage,
    Fault::FillEtcd,
    Fault::RevokeLeases,
    Fault::NewLeader,
    Fault::DeleteClaim,
    Fault::Drain,
    Fault::Draining,
    Fault::FillRun,
    Fault::RefuseAddress,
    Fault::Promote,
    Fault::DeleteAddress,
];

/// These come as well where the nodes can exchange promises.
const FAULTS_OF_PROMISES: &[Fault] = &[
    Fault::LinkToPeer,
    Fault::LinkToPeer,
    Fault::LinkFromPeer,
    Fault::LinkFromPeer,
    Fault::CutFromPeers,
    Fault::CutFromPeers,
    Fault::Isolate,
    Fault::Isolate,
    Fault::Deafen,
    Fault::Restart,
    Fault::Partition,
    Fault::Partition,
    Fault::Outage,
    Fault::Freeze,
    Fault::Kill,
    Fault::Promote,
    Fault::Crash,
    Fault::DenyBpf,
    Fault::BreakFence,
    Fault::LeadEtcd,
    Fault::WallInLeader,
    Fault::DeleteSecret,
];

/// Returns unarmed configs that differ in timing, in the VIP's name, and in the order and number of its
/// addresses. No roll-out among them may move the VIP.
fn hitless_configs(size: usize) -> Vec<Arc<Cluster>> {
    let renamed = format!("vip = [{}]", vip("www", &[52, 51, 50]));
    [
        web_timed("lan"),
        web_timed("wan"),
        web_timed("fast"),
        renamed,
    ]
    .map(|text| cluster_of(size, &unarmed(&text)))
    .to_vec()
}

/// Adds to those the configs that regroup the addresses, or change who may have them.
fn all_configs(size: usize) -> Vec<Arc<Cluster>> {
    let mut configs = hitless_configs(size);
    let candidates = format!("candidates = ['n{size}', 'n{}']", size - 1);
    let failback = web_with(&format!(
        "{candidates}, failback = true, failback_after = 3"
    ));
    let split = format!("vip = [{}, {}]", vip("a", &[50]), vip("b", &[51, 52]));
    configs.extend([failback, split].map(|text| cluster_of(size, &unarmed(&text))));
    configs
}

/// The last of these is unarmed.
pub fn armed_configs(size: usize) -> Vec<Arc<Cluster>> {
    let candidates = format!("candidates = ['n{size}', 'n{}']", size - 1);
    let failback = format!("{candidates}, failback = true, failback_after = 3");
    let split = format!("vip = [{}, {}]", vip("a", &[50]), vip("b", &[51, 52]));
    let texts = [
        web_timed("lan"),
        web_with(&failback),
        split,
        format!("cluster.takeover = '0.4s'\n{}", web_timed("fast")),
        web_timed("wan"),
        unarmed(&web_timed("lan")),
    ];
    texts.map(|text| cluster_of(size, &text)).to_vec()
}

fn vip(name: &str, hosts: &[u8]) -> String {
    let addresses: Vec<_> = hosts.iter().map(|&it| address(it).to_string()).collect();
    format!("{{ name = '{name}', addresses = {addresses:?}, interface = 'eth0' }}")
}

/// Returns a function from a seed to its configs, so that the seed decides the cluster's size.
pub fn by_size(configs: fn(usize) -> Vec<Arc<Cluster>>) -> impl Fn(u64) -> Vec<Arc<Cluster>> {
    let all: Vec<_> = SIZES.map(configs).collect();
    // The seed's remainder picks the first config, so its quotient picks the size.
    move |seed| all[seed as usize / all[0].len() % all.len()].clone()
}

impl World {
    /// Starts a cluster that has been installed before, and so has no first claim to wait for.
    pub fn established(seed: u64, configs: &Configs) -> Self {
        let first = seed as usize % configs.len();
        let mut world = Self::new(seed, &configs[first]);
        let size = world.nodes.len();
        world.note(format_args!("{size} nodes start with config {first}"));
        let released = Claim {
            released: true,
            ..Claim::default()
        };
        let edits = (50..=52).map(|it| Edit::Claim(address(it), released.clone()));
        let change = Change {
            guards: Vec::new(),
            edits: edits.collect(),
        };
        world.etcd.write(&[change], world.now);
        world
    }

    /// Starts a cluster with any of `configs` but the last, which is unarmed, and runs it until an heir
    /// can have been named. In one history of four, one node has that last config.
    pub fn partly_armed(seed: u64, configs: &Configs) -> Self {
        let (unarmed, armed) = configs.split_last().unwrap();
        let mut world = Self::established(seed, armed);
        if world.rng.u8(..4) == 0 {
            let index = world.rng.usize(..world.nodes.len());
            world.note(format_args!("n{}'s port is closed", index + 1));
            world.nodes[index].cluster = unarmed.clone();
            world.start(index, Role::Serve);
        }
        world.run(world.nodes[0].cluster.timing.release_after());
        world
    }

    /// Picks a node, which is the holder more often than not.
    pub fn victim(&mut self) -> usize {
        let any = self.rng.usize(..self.nodes.len());
        let holder = self.web().0.pop().filter(|_| self.rng.bool());
        holder.unwrap_or(any)
    }

    /// Picks which kind of a fault it is to be, and adds that to the trace.
    fn pick_kind<T: Copy + std::fmt::Debug>(&mut self, kinds: &[T]) -> T {
        let kind = self.pick(kinds);
        self.note(format_args!("its kind is {kind:?}"));
        kind
    }

    fn inject_fault(&mut self, configs: &Configs) {
        let has_promises = can_arm(&configs[0]) && self.rng.bool();
        let fault = self.pick(if has_promises {
            FAULTS_OF_PROMISES
        } else {
            FAULTS
        });
        let (index, time) = (self.victim(), self.some_time(20_000));
        let peer = (index + self.rng.usize(1..self.nodes.len())) % self.nodes.len();
        let (at, now) = (address(self.rng.u8(50..=52)), self.now);
        let link = Link::to_etcd(index);
        self.note(format_args!("FAULT {fault:?} on n{}, {time:?}", index + 1));
        match fault {
            Fault::Kill => self.start(index, Role::Serve),
            Fault::Restart => self.roll_out(index, configs),
            Fault::Stop => self.start(index, Role::Leave),
            Fault::Halt => self.nodes[index].process = None,
            Fault::Shutdown => self.nodes[index].intent.resigned = true,
            Fault::Reboot => self.reboot(index),
            Fault::Freeze => self.freeze(index, time),
            Fault::LinkToEtcd => self.break_somehow(link, time),
            Fault::LinkFromEtcd => self.break_somehow(link.reversed(), time),
            Fault::Partition => self.cut_both_ways(link, time),
            Fault::Interface(kind) => self.break_interface(index, kind, time),
            Fault::Member => {
                let (fault, until) = (self.pick_kind(&MemberFault::ALL), now + time);
                self.nodes[index].member_fault = Some(Temporary { fault, until });
            }
            Fault::Outage => self.outage(time),
            Fault::FillEtcd => self.fill_etcd_somehow(),
            Fault::RevokeLeases => self.edit_etcd(Etcd::revoke_leases),
            Fault::NewLeader => self.etcd.change_leader(now),
            // A node that the holder does not count on could then take it. That is a stated limit.
            Fault::DeleteClaim if self.excludes_a_node(at) => {}
            Fault::DeleteClaim => {
                self.edit_etcd(|etcd| etcd.edit(|store| drop(store.claims.remove(&at))));
            }
            Fault::Drain => self.nodes[index].intent.drained ^= true,
            Fault::Draining => self.nodes[index].intent.draining ^= true,
            Fault::FillRun => self.nodes[index].is_run_full ^= true,
            Fault::RefuseAddress => self.nodes[index].refused.extend([at]),
            Fault::Promote => self.promote(at, peer),
            Fault::DeleteAddress => self.lose(index, at),
            Fault::LinkToPeer => self.break_somehow(Link::between(index, peer), time),
            Fault::LinkFromPeer => self.break_somehow(Link::between(peer, index), time),
            Fault::CutFromPeers => self.cut_from_peers(index, time),
            Fault::Isolate => self.isolate(index, time),
            Fault::Deafen => self.deafen(index, time),
            Fault::Crash => self.crash(index),
            Fault::DenyBpf => self.nodes[index].lacks_bpf ^= true,
            Fault::BreakFence if self.nodes[index].has_own_fence() => {
                self.tell(index, Event::Fence(Err("it was removed".to_owned())));
                self.run(time / 10);
                if self.nodes[index].has_own_fence() {
                    self.tell(index, Event::Fence(Ok(())));
                }
            }
            Fault::BreakFence => {}
            Fault::LeadEtcd => self.etcd_leader = Some(index),
            Fault::WallInLeader => {
                self.etcd_leader = Some(index);
                self.run(ms(400));
                let stall = self.some_time(12_000);
                self.wall_in_leader(index, stall, time);
            }
            Fault::DeleteSecret => self.edit_etcd(|etcd| etcd.edit(|store| store.secret = None)),
        }
    }

    fn excludes_a_node(&self, at: IpAddr) -> bool {
        let claim = self.etcd.store.claim(at);
        claim.is_some_and(|claim| self.nodes.iter().any(|it| !claim.is_open_to(&it.name)))
    }

    fn break_somehow(&mut self, link: Link, time: Duration) {
        let fault = self.pick_kind(&LinkFault::ALL);
        self.break_link(link, fault, time);
    }

    /// Fills etcd's quota, often for longer than any lease lasts.
    fn fill_etcd_somehow(&mut self) {
        let time = self.some_time(60_000);
        self.note(format_args!("etcd is full for {time:?}"));
        let kind = self.pick_kind(&NoSpace::ALL);
        self.fill_etcd(kind, time);
    }

    pub fn roll_out(&mut self, index: usize, configs: &Configs) {
        let choice = self.rng.usize(..configs.len());
        self.note(format_args!("n{} restarts with config {choice}", index + 1));
        self.restart(index, &configs[choice]);
    }

    /// Ends every fault. It restarts only the daemons that are not running, or lack `config`.
    fn end_faults(&mut self, config: &Arc<Cluster>) {
        self.note("the faults end");
        self.glitch_rate = 0.0;
        self.link_faults.clear();
        self.etcd.no_space = None;
        for index in 0..self.nodes.len() {
            self.freeze(index, ms(0));
            self.break_interface(index, InterfaceFault::Down, ms(0));
            let node = &mut self.nodes[index];
            node.member_fault = None;
            node.intent = Intent::default();
            node.is_run_full = false;
            node.refused.clear();
            let serves = node
                .process
                .as_ref()
                .is_some_and(|it| it.role == Role::Serve);
            if !serves || !Arc::ptr_eq(&node.cluster, config) {
                self.restart(index, config);
            }
        }
    }

    /// Returns whether all of each VIP is on one candidate whose interface is up, and no other
    /// address is anywhere.
    pub fn is_whole(&self, config: &Cluster) -> bool {
        let owners = owners(config);
        (50..=52).map(address).all(|address| {
            match (owners.get(&address), &self.carriers(address)[..]) {
                (Some(&owner), &[index]) => {
                    let (vip, node) = (&config.vips[owner], &self.nodes[index]);
                    vip.candidates.contains(&node.name)
                        && node.interface_fault(self.now).is_none()
                        && self.carriers(vip.addresses[0]) == [index]
                }
                (owner, carriers) => owner.is_none() && carriers.is_empty(),
            }
        })
    }

    /// Runs for this long, and returns whether nothing was written or removed.
    pub fn is_quiet_for(&mut self, millis: u64) -> bool {
        let before = (self.etcd.store.revision, self.removals);
        self.run(ms(millis));
        (self.etcd.store.revision, self.removals) == before
    }
}

pub fn can_arm(config: &Cluster) -> bool {
    config.timing.takeover().port == Takeover::DEFAULT_PORT
}

fn history_of_faults(seed: u64, configs: &Configs, lateness_ms: u64) {
    let mut world = if can_arm(&configs[0]) {
        World::partly_armed(seed, configs)
    } else {
        World::established(seed, configs)
    };
    world.lateness_ms = lateness_ms;
    world.glitch_rate = world.pick(&[0.0, 0.01, 0.1, 0.3]);
    world.has_one_interface = world.rng.bool();
    world.run(ms(1_000));
    for _ in 0..world.rng.usize(1..=10) {
        world.inject_fault(configs);
        world.run_up_to(10_000);
        // Most mistakes show only if the holder then falls silent for long enough.
        if world.rng.u8(..12) == 0 {
            let index = world.web().0.pop().unwrap_or(0);
            world.note(format_args!("FAULT n{} freezes for 9s", index + 1));
            world.freeze(index, ms(9_000));
            world.run(ms(9_000));
        }
    }
    let config = world.nodes[0].cluster.clone();
    world.end_faults(&config);
    // The cluster must also repair itself around a fault that nobody mends.
    if world.rng.u8(..6) == 0 {
        let index = world.victim();
        world.note(format_args!("FAULT n{}'s link stays down", index + 1));
        world.break_interface(index, InterfaceFault::Down, ms(3_600_000));
    }
    let repaired = (0..50).any(|_| world.is_quiet_for(1_000) && world.is_whole(&config));
    world.require(repaired, "self-repair");
    // Waiting for every straggling message and lease takes longer than all the rest.
    if world.rng.u8(..20) == 0 {
        world.run(ms(50_000));
        // A node whose backoff ends only now says so, in one write.
        let steady = (0..4).any(|_| world.is_quiet_for(10_000)) && world.is_whole(&config);
        world.require(steady, "a steady state that writes nothing");
    }
}

fn history_of_upgrades(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    world.run(ms(2_500));
    let before = world.web();
    world.require(before.0.len() == 1, "self-repair");
    world.must_stay = Some(address(50));
    for _ in 0..world.rng.usize(1..=8) {
        let index = world.victim();
        match world.rng.u8(..6) {
            0 | 1 => world.roll_out(index, configs),
            2 => {
                world.note(format_args!("n{} is killed", index + 1));
                world.nodes[index].process = None;
                world.run(ms(150));
                world.start(index, Role::Serve);
            }
            3 => world.fill_etcd_somehow(),
            kind => {
                let timing = world.nodes[before.0[0]].cluster.timing;
                // A full etcd can keep the holder from raising its `release_after` to that of its config.
                let claim = world.etcd.store.claim(address(50)).unwrap();
                let limit = claim.release_after().min(timing.release_after());
                let most = limit.saturating_sub(ms(2_500) + timing.renew_every() * 2);
                let time = world.some_time(most.as_millis().min(2_500) as u64);
                world.note(format_args!("etcd changes its leader, in {time:?}"));
                world.outage(time);
                world.run(time);
                world.etcd.change_leader(world.now);
                if kind == 4 {
                    world.edit_etcd(Etcd::revoke_leases);
                }
            }
        }
        // The pause is long enough for one renewal.
        let pause =
            world.nodes[before.0[0]].cluster.timing.renew_every() + ms(30) + world.some_time(1_000);
        world.run(pause);
    }
    // A false suspicion takes up to this long to show.
    world.run_up_to(20_000);
    world.require(world.web() == before, "hitless upgrade");
}

#[test]
fn simulated_faults_keep_single_holder_resign_first_and_self_repair() {
    let configs = by_size(all_configs);
    for_each_seed(0..192, |seed| {
        history_of_faults(seed, &configs(seed), MEASURED_LATENESS_MS)
    });
}

#[test]
fn simulated_promises_keep_single_holder_resign_first_and_self_repair() {
    let configs = by_size(armed_configs);
    for_each_seed(0..64, |seed| {
        history_of_faults(seed, &configs(seed), MEASURED_LATENESS_MS)
    });
}

#[test]
fn simulated_upgrades_are_hitless() {
    let configs = by_size(hitless_configs);
    for_each_seed(0..96, |seed| history_of_upgrades(seed, &configs(seed)));
}

#[test]
#[should_panic(expected = "broken: single holder")]
fn a_kernel_later_than_the_margin_is_caught() {
    let configs = by_size(all_configs);
    (0..1_000).for_each(|seed| history_of_faults(seed, &configs(seed), 5_000));
}
