//! Runs seeded histories in which a forced node hears nothing but ARP, or a stranger has the address.

use std::time::Duration;

use super::histories::{Configs, by_size};
use super::links::Link;
use super::overrides::configs_to_force;
use super::promises::FOR_GOOD;
use super::world::World;
use super::{address, ms};
use crate::testing::seeds::for_each_seed;
use crate::vip::election::Role;

impl World {
    /// Switches every other node off, and forces this one. Returns those others.
    fn force_alone(&mut self, index: usize) -> Vec<usize> {
        let others = Vec::from_iter((0..self.nodes.len()).filter(|&it| it != index));
        self.cut_from_etcd(index);
        others.iter().for_each(|&it| self.crash(it));
        self.run(ms(4_000));
        self.note(format_args!("n{} is forced", index + 1));
        self.nodes[index].intent.forced.insert("web".to_owned());
        self.run_until(ms(100), |it| {
            it.web().0 == [index] && it.report_of(index).phase.without_quorum().is_some()
        });
        others
    }

    /// Starts these nodes, and with them an etcd that gives the old leases their whole time again.
    fn boot(&mut self, nodes: &[usize]) {
        self.etcd.change_leader(self.now);
        nodes.iter().for_each(|&it| self.start(it, Role::Serve));
    }

    fn claimant(&self) -> Option<usize> {
        let holder = &self.etcd.store.claim(address(50))?.holder;
        self.nodes.iter().position(|it| it.name == *holder)
    }
}

/// The others return and have a quorum, which the forced node never hears of.
fn history_behind_a_firewall(seed: u64, configs: &Configs) {
    let mut world = World::on_one_link(seed, configs);
    let (phase, forced) = (world.some_time(8_000), world.victim());
    world.run(phase);
    let others = world.force_alone(forced);
    world.firewalled = Some(forced);
    world.cut_from_peers(forced, FOR_GOOD);
    world.boot(&others);
    for _ in 0..world.rng.usize(1..=5) {
        world.run_up_to(30_000);
        let any = world.pick(&others);
        let claimant = world.claimant().filter(|&it| it != forced);
        let index = claimant.filter(|_| world.rng.bool()).unwrap_or(any);
        let (kind, time) = (world.rng.u8(..7), world.some_time(20_000));
        world.note(format_args!("n{} has a fault of kind {kind}", index + 1));
        match kind {
            0 => world.restart_in_place(index),
            1 => world.reboot(index),
            2 => world.freeze(index, time),
            3 => world.promote(address(50), any),
            4 => world.nodes[index].intent.drained ^= true,
            5 => world.cut_both_ways(Link::to_etcd(index), time),
            _ => world.start(index, Role::Serve),
        }
    }
    world.run_served_by(forced, ms(40_000));
    for &index in &others {
        world.nodes[index].intent.drained = false;
    }
    match world.rng.u8(..3) {
        0 => world.crash(forced),
        1 => world.nodes[forced].intent.forced.clear(),
        _ => {
            world.cut_both_ways(Link::to_etcd(forced), Duration::ZERO);
            return world.run_until_claimed_by(forced);
        }
    }
    world.run_until(ms(100), |it| matches!(it.web().0[..], [it] if it != forced));
}

#[test]
fn a_claim_goes_on_waiting_for_a_forced_node_while_it_is_cut_off_from_etcd() {
    history_behind_a_firewall(1263, &by_size(configs_to_force)(1263));
}

#[test]
fn simulated_force_behind_a_firewall_keeps_the_others_from_carrying() {
    let configs = by_size(configs_to_force);
    for_each_seed(0..24, |seed| {
        history_behind_a_firewall(seed, &configs(seed))
    });
}

#[test]
fn a_stranger_only_delays_a_claim_while_the_missing_node_is_off() {
    for config in configs_to_force(3) {
        let mut world = World::on_one_link(0, &[config]);
        (0..3).for_each(|it| world.crash(it));
        world.run(ms(30_000));
        world.strangers_address = Some(address(50));
        world.boot(&[0, 2]);
        world.run_until(ms(100), |it| !it.web().0.is_empty());
        world.run_served_by(world.holder(), ms(40_000));
    }
}

#[test]
fn a_stranger_does_not_slow_a_takeover() {
    for (config, limit) in configs_to_force(3).into_iter().zip([800, 9_000]) {
        let mut world = World::on_one_link(0, &[config]);
        world.run(ms(15_000));
        world.strangers_address = Some(address(50));
        let holder = world.holder();
        world.freeze(holder, FOR_GOOD);
        world.run(ms(limit));
        assert_ne!(world.holder(), holder);
    }
}

#[test]
fn a_stranger_does_not_unseat_a_forced_node() {
    let mut world = World::on_one_link(0, &configs_to_force(3));
    world.force_alone(1);
    world.strangers_address = Some(address(50));
    world.run_served_by(1, ms(20_000));
}

#[test]
fn a_forced_node_yields_to_a_holder_that_began_out_of_its_reach() {
    let mut world = World::on_one_link(0, &configs_to_force(3)[1..2]);
    let others = world.force_alone(1);
    world.cut_from_peers(1, ms(20_000));
    world.overlap_until = world.now + ms(20_500);
    world.boot(&others);
    world.run(ms(20_000));
    assert_eq!(world.web().0.len(), 2);
    world.run(ms(500));
    world.require(world.web().0.len() == 1, "single holder");
    // It leaves the next takeover to the nodes that have a quorum, and is back if they all go.
    let holder = world.holder();
    world.crash(holder);
    world.run(ms(20_000));
    assert_eq!(world.web().0, [2 - holder]);
    world.crash(2 - holder);
    world.run_until(ms(100), |it| it.web().0 == [1]);
}
