//! Runs seeded histories of the faults that come at the worst time, or only in one direction.

use std::sync::Arc;
use std::time::Duration;

use super::histories::{Configs, by_size};
use super::links::{Link, LinkFault};
use super::promises::{FOR_GOOD, armed};
use super::requests::MemberFault;
use super::world::World;
use super::{Temporary, WEB, address, cluster, cluster_of, ms, web_timed};
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;

fn configs(size: usize) -> Vec<Arc<Cluster>> {
    let texts = [
        WEB.to_owned(),
        format!("cluster.takeover = '0.2s'\n{WEB}"),
        format!("cluster.takeover = '1.5s'\n{}", web_timed("fast")),
        web_timed("wan"),
    ];
    texts.map(|text| cluster_of(size, &text)).to_vec()
}

impl World {
    /// Lets a node send to etcd and to its peers, and receive nothing from them.
    pub fn deafen(&mut self, index: usize, time: Duration) {
        let peers = (0..self.nodes.len()).filter(|&it| it != index);
        let links = peers.map(|peer| Link::between(peer, index));
        for link in links.chain([Link::to_etcd(index).reversed()]) {
            self.break_link(link, LinkFault::Cut, time);
        }
    }

    /// Lets nothing connect to the node that leads etcd. etcd is silent for `stall`, and then has
    /// the same leader.
    pub fn wall_in_leader(&mut self, leader: usize, stall: Duration, time: Duration) {
        let (fault, until) = (MemberFault::LeaderBehindFirewall, self.now + time);
        self.outage(stall);
        for peer in (0..self.nodes.len()).filter(|&it| it != leader) {
            self.break_link(Link::between(peer, leader), LinkFault::Cut, time);
            self.nodes[peer].member_fault = Some(Temporary { fault, until });
        }
    }

    /// Runs until the VIP is armed, and on to any phase of the beats and renewals. The first heir may
    /// give way to a better one that started later, and the VIP has none between the two.
    fn arm_at_any_phase(&mut self) {
        self.arm();
        let phase = self.nodes[0].cluster.timing.renew_every() + ms(self.rng.u64(..1_000));
        self.run(phase);
        self.arm();
    }

    #[track_caller]
    fn require_heir_within(&mut self, limit: Duration, fault: impl FnOnce(&mut Self, usize)) {
        let (holder, heir) = (self.holder(), self.heir());
        fault(self, holder);
        self.run(limit);
        let is_replaced = heir.is_some_and(|it| self.web().0 == [it]);
        self.require(is_replaced, "quick takeover");
    }
}

fn history_of_a_deaf_holder(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    world.arm_at_any_phase();
    let takeover = world.takeover_of(0);
    world.require_heir_within(takeover * 2, |world, holder| {
        world.deafen(holder, FOR_GOOD);
        // TCP may go on sending for a while, and then its writes still commit.
        if world.rng.bool() {
            world.cut_from_etcd(holder);
        }
    });
    let heir = world.holder();
    let moves = world.election(heir).take_history();
    assert!(moves.last().unwrap().cause.contains("stopped receiving"));
}

/// Whatever has bound the peers by long promises, the holder frees them as soon as it is over.
fn history_of_rearming(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    let config = world.nodes[0].cluster.clone();
    let (takeover, renewal) = (world.takeover_of(0), config.timing.renew_every());
    world.arm_at_any_phase();
    if world.rng.u8(..3) == 0 {
        let time = renewal * 2 + world.some_time(3_000);
        world.note(format_args!("etcd stalls for {time:?}"));
        for index in 0..world.nodes.len() {
            world.break_link(Link::to_etcd(index), LinkFault::Stalled, time);
        }
        // The nodes must first keep their leases alive again, and see that their peers do.
        world.run(time + renewal * 2);
    } else {
        let mut order = Vec::from_iter(0..world.nodes.len());
        world.rng.shuffle(&mut order);
        for index in order {
            world.note(format_args!("n{} restarts", index + 1));
            world.restart(index, &config);
        }
    }
    // A renewal must cover the long promises, and then two beats carry the waiver.
    world.run(renewal + (takeover / 5).min(renewal) * 3 + ms(50));
    let is_armed = world.report_of(world.holder()).arming.is_armed();
    world.require(is_armed, "quick takeover");
    world.require_heir_within(takeover.mul_f64(1.016) + ms(50), |world, holder| {
        if world.rng.bool() {
            world.crash(holder);
        } else {
            world.freeze(holder, FOR_GOOD);
        }
    });
}

fn history_of_a_leader_behind_a_firewall(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    world.arm();
    let leader = (world.holder() + world.rng.usize(1..world.nodes.len())) % world.nodes.len();
    world.etcd_leader = Some(leader);
    let settling = ms(3_000 + world.rng.u64(..1_000));
    world.run(settling);
    // The allowance for the clocks' rates uses up the last promises sooner if they are short.
    let longest = world.nodes[0].cluster.timing.release_after().min(ms(6_000)) * 2;
    let (before, stall) = (world.web(), longest.mul_f64(world.rng.f64()));
    world.note(format_args!("n{} stalls etcd for {stall:?}", leader + 1));
    world.must_stay = Some(address(50));
    world.wall_in_leader(leader, stall, FOR_GOOD);
    world.run(stall + ms(25_000));
    world.require(world.web() == before, "hitless upgrade");
}

#[test]
fn simulated_corners_keep_the_holder_when_etcds_leader_is_behind_a_firewall() {
    let configs = by_size(configs);
    for_each_seed(0..32, |seed| {
        history_of_a_leader_behind_a_firewall(seed, &configs(seed))
    });
}

#[test]
fn promises_come_in_time_for_a_lifetime_of_one_second() {
    let configs = by_size(configs);
    for seed in [90, 110, 122] {
        history_of_a_leader_behind_a_firewall(seed, &configs(seed));
    }
}

#[test]
fn a_leader_behind_a_firewall_prevents_neither_a_first_claim_nor_a_takeover() {
    let only_followers = super::web_with("candidates = ['n1', 'n2']");
    let mut world = World::new(1, &cluster(&only_followers));
    world.etcd_leader = Some(2);
    world.wall_in_leader(2, ms(0), FOR_GOOD);
    world.arm();
    world.require_heir_within(ms(800), World::crash);
}

#[test]
fn a_promise_that_nobody_asked_for_counts_from_when_it_was_made() {
    let mut world = armed(2);
    world.etcd_leader = Some(1);
    world.run(ms(1_000));
    world.wall_in_leader(1, ms(2_000), FOR_GOOD);
    world.cut_from_etcd(0);
    // The last such promise reaches the holder just before its sender may take the claim.
    world.break_link(Link::between(1, 0), LinkFault::Stalled, ms(9_000));
    world.run(ms(20_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn simulated_corners_replace_a_holder_that_cannot_receive() {
    let configs = by_size(configs);
    for_each_seed(0..32, |seed| history_of_a_deaf_holder(seed, &configs(seed)));
}

#[test]
fn simulated_corners_are_armed_again_after_restarts_and_outages() {
    let configs = by_size(configs);
    for_each_seed(0..32, |seed| history_of_rearming(seed, &configs(seed)));
}

#[test]
fn a_node_that_replaces_its_lease_twice_does_not_take_itself_for_another_host() {
    history_of_rearming(3_034, &by_size(configs)(3_034));
}

#[test]
fn a_machine_that_has_just_booted_takes_over_as_soon_as_it_is_heir() {
    let keys = "cluster.tiebreaker = '192.0.2.1'";
    for seed in 0..8 {
        let mut world = World::established(seed, &[cluster_of(2, &format!("{keys}\n{WEB}"))]);
        world.has_neighbours = true;
        world.arm_at_any_phase();
        let (holder, peer) = (world.holder(), world.heir().unwrap());
        world.crash(peer);
        world.outage(ms(10_000));
        world.run(ms(10_000));
        world.reboot(peer);
        world.run(ms(2_000));
        world.require_heir_within(ms(2_000), |world, holder| {
            world.crash(holder);
            world.outage(FOR_GOOD);
        });
        let report = world.report_of(peer);
        assert!(report.phase.without_quorum().is_some() && peer != holder);
        assert_eq!(report.arming.heir(), None);
    }
}
