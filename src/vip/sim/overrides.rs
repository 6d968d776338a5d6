//! Runs seeded histories of carrying without quorum: two machines with a tiebreaker, and `force`.

use std::sync::Arc;
use std::time::Duration;

use super::histories::by_size;
use super::links::{Link, LinkFault};
use super::promises::FOR_GOOD;
use super::world::World;
use super::{WEB, address, cluster_of, ms, unarmed, web_timed};
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;
use crate::vip::election::{ProblemKind, Role};
use crate::vip::lease::Stage;
use crate::vip::store::history::Kind;
use crate::vip::store::{Claim, Edit};

const TAKEOVER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Crash,
    Freeze,
    Unplug,
}

const LOSSES: [Loss; 3] = [Loss::Crash, Loss::Freeze, Loss::Unplug];

fn pair() -> Arc<Cluster> {
    cluster_of(2, &format!("cluster.tiebreaker = '192.0.2.1'\n{WEB}"))
}

fn armed_pair(seed: u64) -> World {
    let mut world = World::on_one_link(seed, &[pair()]);
    world.arm();
    world
}

pub fn configs_to_force(size: usize) -> Vec<Arc<Cluster>> {
    let texts = [WEB.to_owned(), unarmed(WEB), unarmed(&web_timed("wan"))];
    texts.map(|text| cluster_of(size, &text)).to_vec()
}

impl World {
    pub fn on_one_link(seed: u64, configs: &[Arc<Cluster>]) -> Self {
        let mut world = Self::established(seed, configs);
        world.has_neighbours = true;
        world.run(ms(2_000));
        world
    }

    /// Takes etcd's quorum away. A write that is sent meanwhile may commit when it returns.
    fn lose_quorum(&mut self, time: Duration) {
        self.outage(time);
        for index in 0..self.nodes.len() {
            if self.rng.bool() {
                self.break_link(Link::to_etcd(index), LinkFault::Stalled, time);
            }
        }
    }

    fn lose_machine(&mut self, index: usize, loss: Loss, time: Duration) {
        self.note(format_args!(
            "n{} is lost by {loss:?} for {time:?}",
            index + 1
        ));
        match loss {
            Loss::Crash => self.crash(index),
            Loss::Freeze => self.freeze(index, time),
            Loss::Unplug => self.isolate(index, time),
        }
    }

    /// Runs for `time`, during which the node must answer throughout.
    #[track_caller]
    pub fn run_served_by(&mut self, index: usize, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.require(self.web().0 == [index], "no gap");
            self.run(ms(10).min(end - self.now));
        }
    }

    /// Runs until the node has the claim and needs no override, with no gap on the way.
    #[track_caller]
    pub fn run_until_claimed_by(&mut self, index: usize) {
        self.run_until(ms(10), |world| {
            world.require(world.web().0 == [index], "no gap");
            let claim = world.etcd.store.claim(address(50));
            let is_own =
                claim.is_some_and(|it| it.holder == world.nodes[index].name && !it.released);
            is_own && world.report_of(index).phase.without_quorum().is_none()
        });
    }

    pub fn restart_in_place(&mut self, index: usize) {
        self.note(format_args!("n{} restarts", index + 1));
        self.restart(index, &self.nodes[index].cluster.clone());
    }

    fn blames_tiebreaker(&self, index: usize) -> bool {
        let problems = self.report(index).problems;
        let mut kinds = problems.iter().map(|it| it.kind);
        kinds.any(|it| it == ProblemKind::TiebreakerSilent)
    }

    fn history_of(&mut self, index: usize) -> Vec<Kind> {
        let entries = self.election(index).take_history();
        entries.iter().map(|it| it.kind).collect()
    }
}

/// Each machine runs one of etcd's two members, so the loss of either costs the quorum.
fn history_of_one_loss_at_a_time(seed: u64, cluster: &Arc<Cluster>) {
    let mut world = World::on_one_link(seed, std::slice::from_ref(cluster));
    for _ in 0..2 {
        world.arm();
        world.run_up_to(1_000);
        world.arm();
        let (holder, victim, loss) = (world.holder(), world.rng.usize(..2), world.pick(&LOSSES));
        let (survivor, away) = (1 - victim, TAKEOVER_LIMIT + world.some_time(12_000));
        let before = world.web();
        let (back_at, election) = (world.now + away, world.some_time(3_000));
        world.lose_quorum(away + election);
        world.lose_machine(victim, loss, away);
        if loss == Loss::Unplug {
            world.cut_both_ways(Link::to_etcd(victim), away + election);
        }
        if victim == holder {
            world.run(TAKEOVER_LIMIT);
            world.require(world.web().0 == [survivor], "quick takeover");
        } else {
            world.run_served_by(survivor, TAKEOVER_LIMIT);
        }
        if back_at > world.now + ms(6_000) && world.rng.bool() {
            world.restart_in_place(survivor);
        }
        world.run_served_by(survivor, back_at.saturating_sub(world.now));
        if loss == Loss::Crash {
            world.start(victim, Role::Serve);
        }
        world.run_served_by(survivor, election);
        world.etcd.change_leader(world.now);
        world.run_until_claimed_by(survivor);
        world.run_served_by(survivor, ms(2_000));
        // An heir that hears etcd again before the next beat takes the claim, and loses it at once.
        let may_contest = victim == holder || loss == Loss::Unplug && election < ms(200);
        world.require(may_contest || world.web() == before, "hitless upgrade");
    }
}

/// Faults overlap, but the two machines reach each other whenever both reach the tiebreaker.
fn history_within_the_limit(seed: u64, cluster: &Arc<Cluster>) {
    let mut world = World::on_one_link(seed, std::slice::from_ref(cluster));
    world.arm();
    let mut quiet_at = world.now;
    for _ in 0..world.rng.usize(1..=6) {
        let (index, time) = (world.victim(), world.some_time(10_000));
        // A later fault on a link replaces the earlier one, and must not end it sooner.
        let outage = (time + world.some_time(3_000)).max(quiet_at.saturating_sub(world.now));
        let kind = world.rng.u8(..7);
        world.note(format_args!(
            "n{} has a fault of kind {kind}, for {time:?}",
            index + 1
        ));
        let is_frozen = world.nodes[index].frozen_until > world.now;
        if kind < 4 {
            world.outage(outage);
            quiet_at = world.now + outage;
        }
        match kind {
            0 => {
                // A node that has rebooted can exchange no datagram until etcd is back.
                world.excuses_ties = true;
                world.reboot(index);
            }
            1 => world.freeze(index, time),
            2 => {
                world.cut_from_peers(index, outage);
                world.cut_both_ways(Link::to_tiebreaker(index), outage);
            }
            4 if !is_frozen && world.link_faults.values().all(|it| it.until <= world.now) => {
                world.cut_both_ways(Link::to_tiebreaker(index), time);
                quiet_at = world.now + time;
            }
            5 if !is_frozen && quiet_at <= world.now => world.restart_in_place(index),
            6 => world.promote(address(50), index),
            _ => {}
        }
        world.run_up_to(8_000);
    }
    world.run(quiet_at.saturating_sub(world.now));
    world.arm();
}

fn history_of_force(seed: u64, configs: &[Arc<Cluster>]) {
    let mut world = World::on_one_link(seed, configs);
    world.run_up_to(8_000);
    let (survivor, away) = (world.victim(), ms(26_000) + world.some_time(4_000));
    let back_at = world.now + away;
    world.lose_quorum(away);
    let mut crashed = Vec::new();
    for index in (0..world.nodes.len()).filter(|&it| it != survivor) {
        let loss = world.pick(&LOSSES);
        world.lose_machine(index, loss, away);
        crashed.extend((loss == Loss::Crash).then_some(index));
    }
    let pause = ms(4_000) + world.some_time(2_000);
    world.run(pause);
    world.note(format_args!("n{} is forced", survivor + 1));
    world.nodes[survivor].intent.forced.insert("web".to_owned());
    world.run_until(ms(100), |it| {
        it.web().0 == [survivor] && it.report_of(survivor).phase.without_quorum().is_some()
    });
    if world.rng.bool() {
        world.restart_in_place(survivor);
    }
    world.run_served_by(survivor, back_at.saturating_sub(world.now));
    crashed
        .into_iter()
        .for_each(|it| world.start(it, Role::Serve));
    world.etcd.change_leader(world.now);
    world.run_until_claimed_by(survivor);
    world.run_served_by(survivor, ms(8_000));
    world.require(
        world.nodes[survivor].intent.forced.is_empty(),
        "force ends by itself",
    );
}

#[test]
fn simulated_pairs_survive_the_loss_of_either_machine() {
    let cluster = pair();
    for_each_seed(0..24, |seed| history_of_one_loss_at_a_time(seed, &cluster));
}

#[test]
fn simulated_pairs_keep_single_holder_within_the_stated_limit() {
    let cluster = pair();
    for_each_seed(0..32, |seed| history_within_the_limit(seed, &cluster));
}

#[test]
fn simulated_force_carries_until_quorum_returns_and_then_takes_the_claim() {
    let configs = by_size(configs_to_force);
    for_each_seed(0..24, |seed| history_of_force(seed, &configs(seed)));
}

#[test]
fn the_target_of_a_move_asks_the_link_if_etcd_fails_before_the_holder_has_heard() {
    // The phase of the beats decides whether the last promise ends before the assurance does.
    for phase in (0..150).step_by(30) {
        let mut world = armed_pair(0);
        let (holder, target) = (world.holder(), 1 - world.holder());
        world.run(ms(phase));
        world.cut_both_ways(Link::to_etcd(holder), ms(3_000));
        world.promote(address(50), target);
        world.run_until_stage(target, Stage::Held);
        world.run(ms(20));
        world.outage(ms(3_000));
        world.run(ms(10_000));
        assert_eq!(world.web().0.len(), 1);
    }
}

#[test]
fn a_claim_that_waits_for_the_link_needs_a_renewal_from_after_the_peer_left_it() {
    let mut world = armed_pair(0);
    let (first, second) = (world.holder(), 1 - world.holder());
    world.isolate(first, ms(3_000));
    world.cut_both_ways(Link::to_etcd(second), ms(5_000));
    world.run(ms(4_900));
    assert_eq!(world.web().0, [second]);
    world.cut_from_etcd(first);
    world.run_until_claimed_by(second);
    world.isolate(second, FOR_GOOD);
    world.run(ms(12_000));
    assert_eq!(world.web().0, [first]);
}

#[test]
fn an_heir_that_has_missed_being_struck_waits_for_the_holders_whole_lifetime() {
    let mut world = armed_pair(0);
    let (holder, heir) = (world.holder(), 1 - world.holder());
    world.cut_from_etcd(heir);
    world.freeze(heir, ms(10_000));
    world.run(ms(10_000));
    world.isolate(holder, FOR_GOOD);
    world.run(ms(9_000));
    assert_eq!(world.web().0, [heir]);
}

#[test]
fn an_unplugged_heir_leaves_no_write_that_would_unseat_the_holder_later() {
    let mut world = armed_pair(0);
    let (before, heir, away) = (world.web(), 1 - world.holder(), ms(5_000));
    world.outage(away + ms(1_500));
    world.isolate(heir, away);
    world.break_link(Link::to_etcd(heir), LinkFault::Stalled, away + ms(1_000));
    world.run_served_by(1 - heir, away + ms(5_000));
    world.require(world.web() == before, "hitless upgrade");
}

#[test]
fn two_that_reach_the_tiebreaker_and_not_each_other_both_carry_until_they_meet() {
    for seed in 0..4 {
        let mut world = armed_pair(seed);
        world.overlap_until = world.now + ms(5_250);
        world.outage(ms(8_000));
        world.cut_from_peers(0, ms(5_000));
        world.run(ms(5_000));
        assert_eq!(world.web().0, [0, 1]);
        world.run(ms(250));
        world.run_served_by(0, ms(2_750));
        world.run_until_claimed_by(0);
    }
}

#[test]
fn a_node_that_boots_alone_carries_only_while_the_tiebreaker_answers() {
    let mut world = World::on_one_link(0, &[pair()]);
    world.outage(FOR_GOOD);
    world.crash(0);
    world.cut_both_ways(Link::to_tiebreaker(1), ms(20_000));
    world.reboot(1);
    world.run(ms(20_000));
    assert!(world.web().0.is_empty());
    world.run(TAKEOVER_LIMIT);
    assert_eq!(world.web().0, [1]);
    assert_eq!(world.history_of(1), [Kind::Tiebreaker]);
    world.cut_both_ways(Link::to_tiebreaker(1), FOR_GOOD);
    world.run(ms(750));
    world.require(world.web().0.is_empty(), "no tiebreaker, no VIP");
}

#[test]
fn a_standby_that_is_plugged_in_again_stops_blaming_the_tiebreaker() {
    for seed in 0..8 {
        let mut world = armed_pair(seed);
        let (heir, away) = (1 - world.holder(), ms(4_000) + world.some_time(2_000));
        world.outage(away);
        world.isolate(heir, away);
        world.run(away);
        assert!(world.blames_tiebreaker(heir), "seed {seed}");
        world.run(ms(300));
        assert!(!world.blames_tiebreaker(heir), "seed {seed}");
    }
}

#[test]
fn each_test_of_the_tiebreaker_is_reported_without_waiting_for_the_next() {
    for seed in 0..8 {
        let mut world = World::on_one_link(seed, &[pair()]);
        let away = ms(70_000) + world.some_time(2_000);
        world.cut_both_ways(Link::to_tiebreaker(0), away);
        world.run(ms(31_000));
        assert!(world.blames_tiebreaker(0), "seed {seed}");
        world.run(away - ms(31_000));
        assert!(world.blames_tiebreaker(0), "seed {seed}");
        world.run(ms(2_300));
        assert!(!world.blames_tiebreaker(0), "seed {seed}");
    }
}

#[test]
fn a_node_that_freezes_while_it_carries_alone_is_fenced() {
    let mut world = armed_pair(0);
    let holder = world.holder();
    world.isolate(holder, ms(3_000));
    world.outage(FOR_GOOD);
    world.run(ms(12_000));
    assert_eq!(world.web().0, [1 - holder]);
    world.freeze(1 - holder, FOR_GOOD);
    // The peer's wait of 6 s begins when the fence closes, and not when the address's lifetime ends.
    world.run(TAKEOVER_LIMIT + ms(6_000));
    world.require(world.web().0 == [holder], "quick takeover");
}

#[test]
fn the_heir_of_a_pair_takes_the_claim_at_once_if_only_the_daemon_freezes() {
    for seed in 0..8 {
        let mut world = armed_pair(seed);
        world.run_up_to(500);
        let holder = world.holder();
        world.freeze(holder, FOR_GOOD);
        world.run(TAKEOVER_LIMIT);
        assert_eq!(world.web().0, [1 - holder]);
        assert_eq!(world.history_of(1 - holder), [Kind::Takeover]);
    }
}

#[test]
fn a_late_write_that_takes_the_claim_costs_the_node_that_carries_no_packet() {
    let mut world = armed_pair(0);
    let holder = world.holder();
    world.outage(ms(3_000));
    world.crash(1 - holder);
    world.must_stay = Some(address(50));
    world.run(ms(2_000));
    let edits = [50, 51].map(|it| Edit::Claim(address(it), Claim::default()));
    world.put(edits);
    world.run_until_claimed_by(holder);
}

#[test]
fn force_waits_for_every_address_of_a_frozen_holder_to_expire() {
    for seed in 0..16 {
        let mut world = World::on_one_link(seed, &configs_to_force(3)[1..2]);
        let (holder, other) = (world.holder(), (world.holder() + 1) % 3);
        world.cut_both_ways(Link::to_etcd(other), FOR_GOOD);
        world.run(ms(7_000));
        world.nodes[other].intent.forced.insert("web".to_owned());
        world.outage(FOR_GOOD);
        world.freeze(holder, FOR_GOOD);
        world.run(ms(8_000));
        assert_eq!(world.web().0, [other]);
    }
}

#[test]
fn force_waits_while_another_machine_answers_and_ends_with_a_reboot() {
    let mut world = World::on_one_link(0, &configs_to_force(3)[1..2]);
    let (holder, other) = (world.holder(), (world.holder() + 1) % 3);
    world.cut_both_ways(Link::to_etcd(other), FOR_GOOD);
    world.run(ms(3_000));
    world.nodes[other].intent.forced.insert("web".to_owned());
    world.run_served_by(holder, ms(10_000));
    world.outage(FOR_GOOD);
    world.run(ms(7_000));
    assert_eq!(world.web().0, [other]);
    world.reboot(other);
    world.run(ms(20_000));
    assert!(world.web().0.is_empty());
}
