//! Tests one behaviour at a time, each in a fixed scenario in which claims alone decide.

use super::etcd::NoSpace;
use super::links::{Link, LinkFault};
use super::node::InterfaceFault;
use super::world::World;
use super::{WEB, address, ms, unarmed_cluster, web_timed, web_with};
use crate::vip::election::{Event, Role};
use crate::vip::placement::{Verdicts, check_id};
use crate::vip::store::{Fitness, News};

/// Returns a cluster of three nodes in which n1 holds everything.
pub fn settled(config: &str) -> World {
    let mut world = World::new(1, &unarmed_cluster(config));
    world.run(ms(20_000));
    assert_eq!(world.web(), (vec![0], 1));
    world
}

impl World {
    pub fn set_key(&mut self, value: &str) {
        self.edit_etcd(|etcd| {
            etcd.edit(|store| store.followed.extend([("/leader".into(), value.into())]));
        });
    }

    /// Gives a node the verdicts on the first VIP. `checks` has `+` for each check that passes.
    pub fn set_verdicts(&mut self, index: usize, checks: &str) {
        let node = &mut self.nodes[index];
        let ids = node.cluster.vips[0].checks.iter().map(check_id);
        let verdicts: Verdicts = ids.zip(checks.chars().map(|it| it == '+')).collect();
        let election = &mut node.process.as_mut().unwrap().election;
        election.handle(Event::Verdicts(verdicts), Default::default());
    }
}

#[test]
fn hitless_upgrade_restarts_and_a_lost_lease_move_nothing() {
    let mut world = settled(WEB);
    for index in [0, 1, 2, 0, 0] {
        world.restart(index, &unarmed_cluster(WEB));
        world.run(ms(300));
        world.etcd.revoke_leases();
    }
    world.run(ms(30_000));
    assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
}

#[test]
fn each_profile_rides_out_its_etcd_outage_at_any_phase() {
    for (profile, outage) in [("lan", 2_500), ("wan", 7_000), ("fast", 400)] {
        let mut world = World::new(1, &unarmed_cluster(&web_timed(profile)));
        world.lateness_ms = 0;
        world.run(ms(30_000));
        for _ in 0..25 {
            world.outage(ms(outage));
            world.run(ms(outage + 5_043));
        }
        assert_eq!(
            (world.web(), world.removals),
            ((vec![0], 1), 0),
            "{profile}"
        );
    }
}

#[test]
fn self_repair_the_next_preferred_node_follows_a_crash() {
    let mut world = settled(&web_with("candidates = ['n1', 'n3', 'n2']"));
    world.nodes[0].process = None;
    world.run(ms(8_100));
    assert_eq!(world.web(), (vec![2], 2));
}

#[test]
fn self_repair_does_not_wait_for_the_lease_that_a_new_etcd_leader_extends() {
    let mut world = settled(WEB);
    world.nodes[0].process = None;
    world.outage(ms(2_000));
    world.run(ms(2_000));
    world.etcd.change_leader(world.now);
    world.run(ms(7_700));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_rebooted_holder_waits_out_its_own_old_claim() {
    let mut world = settled(WEB);
    world.nodes[0].persisted = Default::default();
    world.start(0, Role::Serve);
    world.run(ms(6_000));
    assert_eq!(world.web(), (vec![], 1));
    world.run(ms(1_000));
    assert_eq!(world.web().1, 2);
}

#[test]
fn a_promote_needs_no_timer_and_a_frozen_target_moves_nothing() {
    let mut world = settled(WEB);
    world.promote(address(50), 2);
    world.run(ms(60));
    assert_eq!(
        (world.web(), world.carriers(address(51))),
        ((vec![2], 2), vec![2])
    );
    assert!(world.etcd.store.moves.is_empty());

    world.nodes[1].frozen_until = world.now + ms(60_000);
    world.promote(address(50), 1);
    world.run(ms(40_000));
    assert_eq!(world.web(), (vec![2], 2));
}

#[test]
fn failback_waits_its_time_and_is_off_by_default() {
    for (keys, back) in [
        ("failback = false", 1),
        ("failback = true, failback_after = 10", 0),
    ] {
        let mut world = settled(&web_with(keys));
        world.nodes[0].intent.drained = true;
        world.run(ms(30_000));
        world.nodes[0].intent.drained = false;
        world.run(ms(9_500));
        assert_eq!(world.web().0, [1]);
        world.run(ms(2_000));
        assert_eq!(world.web().0, [back]);
    }
}

#[test]
fn a_new_config_leaves_the_other_addresses_alone() {
    let mut world = settled(WEB);
    let renamed = unarmed_cluster(
        "vip = [{ name = 'www', addresses = ['192.0.2.52', '192.0.2.50'], interface = 'eth0' }]",
    );
    for index in [2, 0, 1] {
        world.restart(index, &renamed);
        world.run(ms(25_000));
    }
    assert_eq!(
        (world.web(), world.carriers(address(52))),
        ((vec![0], 1), vec![0])
    );
    assert_eq!((world.carriers(address(51)), world.removals), (vec![], 1));
}

#[test]
fn an_address_that_changes_vips_is_the_one_that_moves() {
    let vips = |web, db| {
        unarmed_cluster(&format!(
            "[[vip]]\nname = 'web'\naddresses = [{web}]\ninterface = 'eth0'
             [[vip]]\nname = 'db'\naddresses = [{db}]\ninterface = 'eth0'\ncandidates = ['n3', 'n1']"
        ))
    };
    let mut world = World::new(1, &vips("'192.0.2.50'", "'192.0.2.51', '192.0.2.52'"));
    world.run(ms(20_000));
    for index in [2, 0, 1] {
        world.restart(index, &vips("'192.0.2.52', '192.0.2.50'", "'192.0.2.51'"));
        world.run(ms(5_000));
    }
    assert_eq!(
        (world.web(), world.carriers(address(52))),
        ((vec![0], 1), vec![0])
    );
    assert_eq!((world.carriers(address(51)), world.removals), (vec![2], 1));
}

#[test]
fn a_soft_check_moves_the_vip_only_to_a_healthier_node() {
    let checks = "check = [{ link = 'a', soft = true }, { link = 'b', soft = true, weight = 5 }]";
    let mut world = World::new(1, &unarmed_cluster(&web_with(checks)));
    (0..3).for_each(|index| world.set_verdicts(index, "-+"));
    world.run(ms(30_000));
    world.set_verdicts(1, "+-");
    world.run(ms(2_000));
    assert_eq!(world.web(), (vec![0], 1));
    world.set_verdicts(0, "--");
    world.run(ms(2_000));
    assert_eq!(world.web(), (vec![2], 2));
}

#[test]
fn a_vip_is_only_where_its_etcd_key_points() {
    let mut world = World::new(
        1,
        &unarmed_cluster(&web_with(
            "check = [{ etcd_key = '/leader', values.n3 = 'pg3' }]",
        )),
    );
    world.run(ms(20_000));
    for (value, carriers) in [
        ("n2", vec![1]),
        ("n3", vec![]),
        ("pg3", vec![2]),
        ("n1", vec![0]),
    ] {
        world.set_key(value);
        world.run(ms(300));
        assert_eq!(world.web().0, carriers, "{value}");
    }
}

#[test]
fn a_restored_snapshot_that_offers_the_vip_is_not_believed() {
    let mut world = settled(WEB);
    world.nodes[1..]
        .iter_mut()
        .for_each(|node| node.intent.drained = true);
    world.nodes[0].intent.drained = true;
    world.run(ms(1_000));
    let backup = world.etcd.store.clone();
    world
        .nodes
        .iter_mut()
        .for_each(|node| node.intent.drained = false);
    world.run(ms(3_000));

    let holder = world.web().0[0];
    world.nodes[holder].frozen_until = world.now + ms(5_000);
    world.etcd.store = backup;
    world.run(ms(25_000));
    assert_eq!(world.web().0.len(), 1);
}

#[test]
fn single_holder_two_hosts_with_one_name_are_told_apart_by_their_tokens() {
    let mut world = World::new(1, &unarmed_cluster(WEB));
    world.nodes[1].name = "n1".into();
    world.start(1, Role::Serve);
    world.run(ms(16_500));
    // Both ask for the first claim before either hears an answer.
    for index in 0..world.nodes.len() {
        world.break_link(Link::to_etcd(index), LinkFault::Stalled, ms(1_500));
    }
    world.run(ms(10_000));
    assert_eq!(world.web().0.len(), 1);
}

#[test]
fn a_standby_that_cannot_save_is_not_handed_anything() {
    let mut world = settled(&web_with("failback = true, failback_after = 1"));
    world.promote(address(50), 1);
    world.run(ms(100));
    world.nodes[0].is_run_full = true;
    let removals = world.removals;
    world.promote(address(50), 0);
    world.run(ms(60_000));
    assert_eq!((world.web(), world.removals), ((vec![1], 2), removals));

    world.nodes[0].is_run_full = false;
    world.run(ms(3_000));
    assert_eq!(world.web(), (vec![0], 3));
}

#[test]
fn a_move_that_the_kernel_refuses_goes_straight_back_and_is_tried_ever_less_often() {
    for refused in [&[50, 51][..], &[51]] {
        let mut world = settled(&web_with(
            "failback = true, failback_after = 1, candidates = ['n1', 'n2', 'n3']",
        ));
        world.nodes[1].intent.drained = true;
        world.promote(address(50), 2);
        world.nodes[0]
            .refused
            .extend(refused.iter().map(|&it| address(it)));
        world.run(ms(2_000));
        assert_eq!(
            (world.web(), world.carriers(address(51))),
            ((vec![2], 4), vec![2])
        );
        world.run(ms(120_000));
        assert_eq!(
            world.web(),
            (vec![2], 8),
            "once after 30 s, and once after 60 s more"
        );
    }
}

#[test]
fn a_failed_move_goes_back_to_its_origin_and_not_to_a_more_preferred_node() {
    let mut world = settled(WEB);
    world.promote(address(50), 1);
    world.run(ms(100));
    world.nodes[2].refused.extend([address(50), address(51)]);
    world.promote(address(50), 2);
    world.run(ms(100));
    assert_eq!(world.web(), (vec![1], 4));
}

#[test]
fn a_successor_that_asks_and_then_dies_is_kept_waiting() {
    let mut world = settled(&web_with("failback = true, failback_after = 1"));
    world.promote(address(50), 1);
    let mut gaps = 0;
    for _ in 0..25_000 {
        world.run(ms(1));
        let claim = world.etcd.store.claim(address(50)).unwrap();
        let is_offered = claim.released && claim.successor.as_deref() == Some("n1");
        if is_offered && world.nodes[0].process.take().is_some() {
            gaps += 1;
        } else if !is_offered && world.nodes[0].process.is_none() {
            world.start(0, Role::Serve);
        }
    }
    assert_eq!((gaps, world.web().0), (1, vec![1]));
}

#[test]
fn a_holder_does_not_let_go_for_a_peer_that_has_just_frozen() {
    let mut world = settled(&web_with("candidates = ['n1', 'n2']"));
    world.freeze(1, ms(60_000));
    world.nodes[0].intent.draining = true;
    world.run(ms(20_000));
    assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
    assert!(world.etcd.store.moves.is_empty());
}

#[test]
fn what_no_node_can_carry_costs_no_other_address() {
    let mut world = World::new(1, &unarmed_cluster(WEB));
    world
        .nodes
        .iter_mut()
        .for_each(|it| it.refused.extend([address(51)]));
    world.run(ms(20_000));
    assert_eq!(world.web().0.len(), 1);
    let holder = world.web().0[0];
    world.nodes[holder].refused.clear();
    world.run(ms(16_000));
    assert_eq!(
        (world.web().0, world.carriers(address(51))),
        (vec![holder], vec![holder])
    );
}

#[test]
fn the_claims_of_removed_addresses_are_collected_and_their_epochs_never_repeat() {
    let mut world = settled(WEB);
    world.promote(address(50), 1);
    world.run(ms(100));
    let other =
        unarmed_cluster("vip = [{ name = 'db', addresses = ['192.0.2.52'], interface = 'eth0' }]");
    // A node with the old config keeps them, whether it is running or away.
    world.nodes[2].process = None;
    (0..2).for_each(|index| world.restart(index, &other));
    world.run(ms(60_000));
    assert_eq!(world.etcd.store.claims.len(), 3);

    world.restart(2, &other);
    world.run(ms(60_000));
    assert_eq!(
        Vec::from_iter(world.etcd.store.claims.keys()),
        [&address(52)]
    );
    assert!(world.etcd.store.challenges.is_empty());

    (0..3).for_each(|index| world.restart(index, &unarmed_cluster(WEB)));
    world.run(ms(25_000));
    assert_eq!(world.web(), (vec![0], 3));
}

#[test]
fn two_hosts_with_one_name_are_reported_for_as_long_as_both_run() {
    let is_reported = |world: &World| world.etcd.store.nodes["n1"].value.duplicated;
    let mut world = settled(WEB);
    world.nodes[0].persisted = Default::default();
    world.start(0, Role::Serve);
    world.run(ms(3_000));
    assert!(!is_reported(&world), "a reboot is no second host");

    world.nodes[1].name = "n1".into();
    world.start(1, Role::Serve);
    world.run(ms(3_000));
    assert!(is_reported(&world));
    world.nodes[1].process = None;
    world.run(ms(16_000));
    assert!(!is_reported(&world));
}

#[test]
fn a_successor_whose_watch_outruns_its_reply_still_names_the_old_holder() {
    let mut world = settled(WEB);
    world.nodes[0].process = None;
    let mut reasons = std::collections::BTreeSet::new();
    world.run_until(ms(1), |world| {
        let node = &mut world.nodes[1];
        let now = node.clock(world.now);
        let election = &mut node.process.as_mut().unwrap().election;
        let store = &world.etcd.store;
        let (revision, claims) = (store.revision, store.claims.clone());
        election.handle(Event::Changed(News { revision, claims }), now);
        reasons.insert(election.report(now).vips[0].reason.clone());
        world.web().0 == [1]
    });
    let names = |node| {
        reasons
            .iter()
            .any(|it| it.contains(&format!("claim of {node}")))
    };
    assert!(names("n1") && !names("n2"), "{reasons:?}");
}

#[test]
fn a_vip_leaves_a_link_that_is_down_and_does_not_come_back_unasked() {
    for fault in [InterfaceFault::Down, InterfaceFault::Deleted] {
        let mut world = settled(WEB);
        world.break_interface(0, fault, ms(1_000));
        world.run(ms(100));
        assert_eq!(world.web(), (vec![1], 2), "{fault:?}");
        world.run(ms(5_000));
        assert_eq!(world.web(), (vec![1], 2), "{fault:?}");
    }
}

#[test]
fn a_standby_whose_backoff_ends_says_so_in_one_write() {
    let mut world = settled(WEB);
    world.nodes[1].refused.extend([address(51)]);
    world.promote(address(50), 1);
    world.run(ms(15_000));
    assert!(world.is_quiet_for(10_000));
    let before = world.etcd.store.revision;
    world.run(ms(20_000));
    assert_eq!(world.etcd.store.revision, before + 1);
    assert_eq!(
        world.etcd.store.nodes["n2"].value.offers[0].fitness,
        Fitness::Ready
    );
}

#[test]
fn a_holder_that_cannot_raise_its_promise_renews_often_enough_for_the_old_one() {
    for (old, new) in [("fast", "lan"), ("fast", "wan"), ("lan", "wan")] {
        let mut world = settled(&web_timed(old));
        world.lateness_ms = 0;
        world.fill_etcd(NoSpace::Puts, ms(60_000));
        world.must_stay = Some(address(50));
        world.restart(0, &unarmed_cluster(&web_timed(new)));
        world.run(ms(30_000));
        assert_eq!(world.web(), (vec![0], 1), "{old} to {new}");
    }
}

#[test]
fn an_address_that_returns_before_its_release_commits_stays_with_its_vip() {
    let mut world = settled(WEB);
    world.promote(address(50), 2);
    world.run(ms(100));
    world.must_stay = Some(address(51));
    world.fill_etcd(NoSpace::Puts, ms(2_000));
    for config in [WEB.replace("'192.0.2.50', ", ""), WEB.to_owned()] {
        world.restart(2, &unarmed_cluster(&config));
        world.run(ms(600));
    }
    assert!(world.web().0.is_empty());
    world.run(ms(3_000));
    assert_eq!(world.web().0, [2]);
}
