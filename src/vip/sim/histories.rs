//! Seeded random histories: hostile ones, and ones with nothing but planned work in them.

use std::sync::Arc;

use super::wire::Trouble;
use super::world::{World, ms};
use super::{WEB, address, cluster, web_with};
use crate::config::Cluster;
use crate::testing::seeds::seeds;
use crate::vip::election::{Role, owners};
use crate::vip::lease::PersistedState;
use crate::vip::placement::Intent;
use crate::vip::store::{Change, Claim, Edit};

type Configs = [Arc<Cluster>];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// With any config.
    Restart,
    Stop,
    /// The daemon dies and none follows.
    Halt,
    Shutdown,
    Reboot,
    Freeze,
    Network(Trouble),
    Outage,
    RevokeLeases,
    NewLeader,
    /// Someone deletes holdfast's keys.
    Wipe,
    Drain,
    /// A drain begins, or is interrupted.
    Draining,
    FillRun,
    RefuseAddress,
    Promote,
    DeleteAddress,
}

const FAULTS: &[Fault] = &[
    Fault::Kill,
    Fault::Restart,
    Fault::Restart,
    Fault::Stop,
    Fault::Halt,
    Fault::Shutdown,
    Fault::Reboot,
    Fault::Freeze,
    Fault::Network(Trouble::Cut),
    Fault::Network(Trouble::Deaf),
    Fault::Network(Trouble::Jammed),
    Fault::Network(Trouble::Lagging),
    Fault::Network(Trouble::Quorumless),
    Fault::Network(Trouble::ReadOnly),
    Fault::Outage,
    Fault::RevokeLeases,
    Fault::NewLeader,
    Fault::Wipe,
    Fault::Drain,
    Fault::Draining,
    Fault::FillRun,
    Fault::RefuseAddress,
    Fault::Promote,
    Fault::DeleteAddress,
];

/// Roll-outs among these change timings, names and order, and add an address.
fn kindred_configs() -> Vec<Arc<Cluster>> {
    let timed = |profile| format!("cluster.timing = '{profile}'\n{WEB}");
    let renamed = format!("vip = [{}]", vip("www", &[52, 51, 50]));
    [timed("lan"), timed("wan"), timed("fast"), renamed]
        .map(|text| cluster(&text))
        .to_vec()
}

/// These also regroup addresses, and change who may have them.
fn all_configs() -> Vec<Arc<Cluster>> {
    let mut configs = kindred_configs();
    let failback = web_with("candidates = ['n3', 'n2'], failback = true, failback_after = 3");
    let split = format!("vip = [{}, {}]", vip("a", &[50]), vip("b", &[51, 52]));
    configs.extend([cluster(&failback), cluster(&split)]);
    configs
}

fn vip(name: &str, hosts: &[u8]) -> String {
    let addresses: Vec<_> = hosts.iter().map(|&it| address(it).to_string()).collect();
    format!("{{ name = '{name}', addresses = {addresses:?}, interface = 'eth0' }}")
}

impl World {
    /// A cluster that has been installed before, and so has no first claim to wait for.
    pub fn established(seed: u64, configs: &Configs) -> Self {
        let mut world = Self::new(seed, &configs[seed as usize % configs.len()]);
        let released = Claim {
            released: true,
            ..Claim::default()
        };
        let edits = (50..=52).map(|it| Edit::Claim(address(it), released.clone()));
        world.etcd.write(&[Change {
            guards: Vec::new(),
            edits: edits.collect(),
        }]);
        world
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// The holder, more often than not.
    fn victim(&mut self) -> usize {
        let any = self.rng.usize(..self.nodes.len());
        let holder = self.web().0.pop().filter(|_| self.rng.bool());
        holder.unwrap_or(any)
    }

    fn strike(&mut self, configs: &Configs) {
        let (fault, index, time) = (self.pick(FAULTS), self.victim(), self.some_time(20_000));
        let (at, now) = (address(self.rng.u8(50..=52)), self.now);
        self.note(format_args!("FAULT {fault:?} on n{}, {time:?}", index + 1));
        match fault {
            Fault::Kill => self.start(index, Role::Serve),
            Fault::Restart => self.roll_out(index, configs),
            Fault::Stop => self.start(index, Role::Leave),
            Fault::Halt => self.nodes[index].process = None,
            Fault::Shutdown => self.nodes[index].intent.resigned = true,
            Fault::Reboot => {
                (50..=52).for_each(|it| self.lose(index, address(it)));
                self.nodes[index].persisted = PersistedState::default();
                self.start(index, Role::Serve);
            }
            Fault::Freeze => self.freeze(index, time),
            Fault::Network(trouble) => self.nodes[index].trouble = (trouble, now + time),
            Fault::Outage => self.outage(time),
            Fault::RevokeLeases => self.edit_etcd(|etcd| etcd.revoke(|_, _| true)),
            Fault::NewLeader => self.etcd.change_leader(now),
            Fault::Wipe => self.edit_etcd(|etcd| etcd.edit(|store| drop(store.claims.remove(&at)))),
            Fault::Drain => self.nodes[index].intent.drained ^= true,
            Fault::Draining => self.nodes[index].intent.draining ^= true,
            Fault::FillRun => self.nodes[index].is_run_full ^= true,
            Fault::RefuseAddress => self.nodes[index].refused.extend([at]),
            Fault::Promote => self.promote(at, (index + 1) % self.nodes.len()),
            Fault::DeleteAddress => self.lose(index, at),
        }
    }

    fn roll_out(&mut self, index: usize, configs: &Configs) {
        let choice = self.rng.usize(..configs.len());
        self.note(format_args!("n{} restarts with config {choice}", index + 1));
        self.restart(index, &configs[choice]);
    }

    /// A daemon that is running and has `config` gets no help.
    fn end_faults(&mut self, config: &Arc<Cluster>) {
        self.note("the faults end");
        self.malice = 0.0;
        self.outage(ms(0));
        for index in 0..self.nodes.len() {
            self.freeze(index, ms(0));
            let node = &mut self.nodes[index];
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

    /// Whether each VIP is on one candidate, all of it, and no other address is anywhere.
    pub fn is_whole(&self, config: &Cluster) -> bool {
        let owners = owners(config);
        (50..=52).map(address).all(|address| {
            match (owners.get(&address), &self.carriers(address)[..]) {
                (Some(vip), &[index]) => {
                    vip.candidates.contains(&self.nodes[index].name)
                        && self.carriers(vip.addresses[0]) == [index]
                }
                (vip, carriers) => vip.is_none() && carriers.is_empty(),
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

fn hostile_history(seed: u64, configs: &Configs, lateness_ms: u64) {
    let mut world = World::established(seed, configs);
    world.lateness_ms = lateness_ms;
    world.malice = world.pick(&[0.0, 0.01, 0.1, 0.3]);
    world.run(ms(1_000));
    for _ in 0..world.rng.usize(1..=10) {
        world.strike(configs);
        let pause = world.some_time(10_000);
        world.run(pause);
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
    let repaired = (0..50).any(|_| world.is_quiet_for(1_000) && world.is_whole(&config));
    world.trace.require(repaired, "self-repair");
    // Waiting for every straggling message and lease takes longer than all the rest.
    if world.rng.u8(..20) == 0 {
        world.run(ms(50_000));
        // A node whose backoff ends only now says so, in one write.
        let steady = (0..4).any(|_| world.is_quiet_for(10_000)) && world.is_whole(&config);
        world
            .trace
            .require(steady, "a steady state that writes nothing");
    }
}

fn planned_history(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    world.run(ms(2_500));
    let before = world.web();
    world.trace.require(before.0.len() == 1, "self-repair");
    world.must_stay = Some(address(50));
    for _ in 0..world.rng.usize(1..=8) {
        let index = world.victim();
        match world.rng.u8(..5) {
            0 | 1 => world.roll_out(index, configs),
            2 => {
                world.note(format_args!("n{} is killed", index + 1));
                world.nodes[index].process = None;
                world.run(ms(150));
                world.start(index, Role::Serve);
            }
            kind => {
                let timing = world.nodes[before.0[0]].cluster.timing;
                let most = timing.release_after() - ms(2_500) - timing.renew_every() * 2;
                let time = world.some_time(most.as_millis().min(2_500) as u64);
                world.note(format_args!("etcd changes its leader, in {time:?}"));
                world.outage(time);
                world.run(time);
                world.etcd.change_leader(world.now);
                if kind == 4 {
                    world.edit_etcd(|etcd| etcd.revoke(|_, _| true));
                }
            }
        }
        // Long enough for one renewal.
        let pause =
            world.nodes[before.0[0]].cluster.timing.renew_every() + ms(30) + world.some_time(1_000);
        world.run(pause);
    }
    // Long enough for a false suspicion to show.
    let rest = world.some_time(20_000);
    world.run(rest);
    world
        .trace
        .require(world.web() == before, "hitless upgrade");
}

#[test]
fn simulated_faults_keep_single_holder_resign_first_and_self_repair() {
    let configs = all_configs();
    seeds(0..200).for_each(|seed| hostile_history(seed, &configs, 1_210));
}

#[test]
fn simulated_upgrades_are_hitless() {
    let configs = kindred_configs();
    seeds(0..100).for_each(|seed| planned_history(seed, &configs));
}

#[test]
fn a_backoff_that_ends_long_after_its_fault_still_leads_to_a_steady_state() {
    hostile_history(18_022, &all_configs(), 1_210);
}

#[test]
#[should_panic(expected = "broken: single holder")]
fn a_kernel_later_than_the_margin_is_caught() {
    let configs = all_configs();
    (0..1_000).for_each(|seed| hostile_history(seed, &configs, 5_000));
}
