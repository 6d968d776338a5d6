//! Runs seeded histories of what an armed VIP gets: a quick heir, and no loss that is needless.

use std::sync::Arc;
use std::time::Duration;

use super::histories::{Configs, by_size};
use super::world::World;
use super::{WEB, address, cluster_of, ms, unarmed, web_timed};
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;
use crate::vip::election::{Role, VipReport};

/// Two messages to etcd and back, and a clock that runs slow, fit into this.
const TAKEOVER_SLACK: Duration = Duration::from_millis(50);
/// A message takes up to 3 ms, and the new holder may learn of its claim one message later.
const PREPARED_GAP: Duration = Duration::from_millis(8);

/// No roll-out among these may move the VIP. The last is unarmed.
fn configs(size: usize) -> Vec<Arc<Cluster>> {
    let more_addresses = WEB.replace("'192.0.2.51'", "'192.0.2.51', '192.0.2.52'");
    let texts = [
        WEB.to_owned(),
        format!("cluster.takeover = '0.2s'\n{WEB}"),
        more_addresses,
        web_timed("wan"),
        unarmed(WEB),
    ];
    texts.map(|text| cluster_of(size, &text)).to_vec()
}

impl World {
    pub fn report_of(&self, index: usize) -> VipReport {
        self.report(index).vips.remove(0)
    }

    pub fn holder(&self) -> usize {
        let carriers = self.web().0;
        self.require(carriers.len() == 1, "self-repair");
        carriers[0]
    }

    pub fn heir(&self) -> Option<usize> {
        let heir = self.etcd.store.claim(address(50))?.heir()?;
        self.nodes.iter().position(|it| it.name == heir.node)
    }

    /// Runs until the holder says that it has an heir and would outlast etcd.
    pub fn arm(&mut self) {
        self.run_until(ms(100), |world| {
            let report = world.web().0.pop().map(|it| world.report_of(it));
            report.is_some_and(|it| it.arming.is_armed() && it.outlasts_etcd)
        });
    }

    pub fn takeover_of(&self, index: usize) -> Duration {
        self.nodes[index].cluster.timing.takeover().after
    }

    /// Kills a daemon, unless its successor could not be in time for some node's `takeover`.
    fn kill_briefly(&mut self, index: usize) {
        let mut takeovers = (0..self.nodes.len()).map(|it| self.takeover_of(it));
        if takeovers.all(|it| it >= ms(750)) {
            self.note(format_args!("n{} is killed", index + 1));
            self.nodes[index].process = None;
            self.run(ms(150));
            self.start(index, Role::Serve);
        }
    }

    /// Stops etcd for long, if the holder says that it can outlast that. Daemons restart meanwhile.
    fn outlast_outage(&mut self) {
        let holder = self.holder();
        if !self.report_of(holder).outlasts_etcd {
            return;
        }
        self.note("etcd goes down");
        self.outage(ms(3_600_000));
        for _ in 0..self.rng.u8(1..=3) {
            let (pause, index) = (ms(700) + self.some_time(8_000), self.victim());
            self.run(pause);
            match self.rng.u8(..3) {
                0 => self.kill_briefly(index),
                1 => self.restart_in_place(index),
                _ => {}
            }
        }
        self.run(ms(700));
        self.note("etcd is back");
        self.link_faults.clear();
        self.etcd.change_leader(self.now);
    }

    fn crash_a_standby(&mut self) {
        let (holder, any) = (self.holder(), self.rng.usize(..self.nodes.len()));
        let index = self.heir().filter(|_| self.rng.bool()).unwrap_or(any);
        if index != holder {
            self.note(format_args!("n{} crashes", index + 1));
            self.crash(index);
            self.run_up_to(8_000);
            self.start(index, Role::Serve);
        }
    }
}

fn history_of_no_loss(seed: u64, configs: &Configs) {
    let mut world = World::partly_armed(seed, configs);
    world.run(ms(1_000));
    let before = world.web();
    world.must_stay = Some(address(50));
    for _ in 0..world.rng.usize(1..=6) {
        let index = world.victim();
        match world.rng.u8(..7) {
            0 | 1 => world.roll_out(index, configs),
            2 => world.kill_briefly(index),
            3 | 4 => world.outlast_outage(),
            5 => world.crash_a_standby(),
            _ => world.etcd_leader = Some(index),
        }
        let pause = ms(1_100) + world.some_time(8_000);
        world.run(pause);
    }
    world.require(world.web() == before, "hitless upgrade");
}

fn history_of_takeovers(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, &configs[..configs.len() - 1]);
    for _ in 0..2 {
        world.arm();
        world.run_up_to(1_000);
        world.arm();
        let (holder, heir) = (world.holder(), world.heir().unwrap());
        let mut limit = world.takeover_of(holder).mul_f64(1.016) + TAKEOVER_SLACK;
        let (mut next, kind) = (heir, world.rng.u8(..4));
        world.note(format_args!("n{} has a fault of kind {kind}", holder + 1));
        match kind {
            0 => world.crash(holder),
            1 => world.freeze(holder, ms(3_000)),
            2 => world.isolate(holder, ms(3_000)),
            _ => {
                next = (holder + world.rng.usize(1..world.nodes.len())) % world.nodes.len();
                world.promote(address(50), next);
                world.run_until(ms(1), |it| it.web().0 != [holder]);
                limit = PREPARED_GAP;
            }
        }
        world.run(limit);
        world.require(world.web().0 == [next], "quick takeover");
        world.run(ms(3_000));
        if kind == 0 {
            world.start(holder, Role::Serve);
        }
    }
}

#[test]
fn simulated_outages_and_restarts_lose_nothing() {
    let configs = by_size(configs);
    for_each_seed(0..32, |seed| history_of_no_loss(seed, &configs(seed)));
}

#[test]
fn simulated_takeovers_and_moves_are_quick() {
    let configs = by_size(configs);
    for_each_seed(0..24, |seed| history_of_takeovers(seed, &configs(seed)));
}
