//! Tests when a VIP has an heir and can outlast etcd, and what the nodes say when it cannot.

use std::collections::BTreeMap;

use super::promises::{FOR_GOOD, armed};
use super::world::World;
use super::{WEB, address, cluster, cluster_of, ms, unarmed_cluster, web_with};
use crate::vip::election::{Event, Role};
use crate::vip::placement::check_id;
use crate::vip::store::in_words;

/// Returns the reasons that the holder has published, as a standby reports them.
fn reasons(world: &mut World) -> (Option<String>, Option<String>) {
    world.run(ms(10_000));
    let (holder, standby) = (world.report_of(0), world.report_of(1));
    assert_eq!(holder.unarmed, standby.unarmed);
    assert_eq!(
        (holder.arming.is_armed(), holder.outlasts_etcd),
        (standby.arming.is_armed(), standby.outlasts_etcd)
    );
    assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
    (
        in_words(&standby.unarmed.takeover),
        in_words(&standby.unarmed.outage),
    )
}

#[test]
fn a_closed_port_leaves_the_challenge_to_do_the_work() {
    let mut world = armed(2);
    world.cut_from_peers(0, FOR_GOOD);
    let why = "n2 does not answer beats: it is down, or UDP port 9588 is closed";
    assert_eq!(reasons(&mut world), (Some(why.into()), Some(why.into())));
    assert_eq!(world.etcd.store.claim(address(50)).unwrap().terms, None);
    assert!(world.is_quiet_for(20_000));
    world.crash(0);
    world.run(ms(9_000));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_peer_that_answers_no_beats_leaves_the_heir_but_ends_the_reliance_on_promises() {
    let mut world = armed(3);
    world.restart(2, &unarmed_cluster(WEB));
    world.run(ms(17_000));
    let (takeover, outage) = reasons(&mut world);
    assert_eq!((takeover, world.heir()), (None, Some(1)));
    assert_eq!(
        outage.unwrap(),
        "n3 uses port 9999 for beats, and n1 uses 9588"
    );
    let claim = world.etcd.store.claim(address(50)).unwrap();
    assert!(claim.peers().is_empty());
}

#[test]
fn a_vip_with_more_candidates_than_a_claim_lists_has_an_heir_and_needs_etcd() {
    let mut world = World::new(1, &cluster_of(17, WEB));
    world.run(ms(20_000));
    assert_eq!(
        reasons(&mut world),
        (None, Some("it has more than 16 candidates".into()))
    );
    world.crash(0);
    world.run(ms(800));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_holder_with_no_fence_names_no_heir_but_outlasts_etcd() {
    let mut world = armed(3);
    world.nodes[0].lacks_bpf = true;
    world.restart(0, &world.nodes[0].cluster.clone());
    assert_eq!(
        reasons(&mut world),
        (Some("n1 has no fence: no CAP_BPF".into()), None)
    );
    assert!(world.heir().is_none() && !world.report_of(0).phase.is_on_promises_alone());
    world.outage(ms(60_000));
    world.run(ms(59_000));
    assert!(world.report_of(0).phase.is_on_promises_alone());
    world.run(ms(5_000));
    assert!(!world.report_of(0).phase.is_on_promises_alone());
    assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
}

#[test]
fn a_crash_of_etcds_leader_does_not_silence_the_holder() {
    let mut world = armed(3);
    world.must_stay = Some(address(50));
    world.etcd_leader = Some(1);
    world.run(ms(500));
    world.crash(1);
    world.outage(ms(2_000));
    world.run(ms(10_000));
    assert_eq!((world.web(), world.heir()), ((vec![0], 1), Some(2)));

    let mut pair = armed(2);
    pair.etcd_leader = Some(1);
    assert_eq!(
        reasons(&mut pair),
        (Some("n2 runs etcd's leader".into()), None)
    );
}

#[test]
fn an_heir_that_wins_etcds_leadership_stays_until_the_last_leader_can_replace_it() {
    let mut world = armed(3);
    world.etcd_leader = Some(2);
    world.run(ms(500));
    (world.etcd_leader, world.former_leader) = (Some(1), Some(2));
    world.run(ms(500));
    assert_eq!(world.heir(), Some(1));
    world.former_leader = None;
    world.run(ms(500));
    assert_eq!(world.heir(), Some(2));
}

#[test]
fn an_heir_can_restart_while_etcd_elects_a_leader() {
    let mut world = armed(3);
    world.must_stay = Some(address(50));
    world.outage(ms(2_000));
    world.tell(1, Event::Parting);
    world.nodes[1].process = None;
    world.run(ms(1_000));
    world.start(1, Role::Serve);
    world.run(ms(10_000));
    assert_eq!(world.web(), (vec![0], 1));
}

#[test]
fn a_holder_that_alone_is_cut_off_from_etcd_keeps_the_vip_until_it_is_unfit() {
    let mut world = armed(3);
    world.must_stay = Some(address(50));
    world.cut_from_etcd(0);
    world.run(ms(60_000));
    world.must_stay = None;
    world.nodes[0].intent.drained = true;
    world.run(ms(7_000));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_prepared_move_that_the_kernel_refuses_goes_straight_back() {
    let mut world = armed(3);
    world.nodes[2].refused.extend([address(50), address(51)]);
    world.promote(address(50), 2);
    world.run(ms(200));
    assert_eq!(world.web(), (vec![0], 3));
}

/// Returns a cluster in which n1 carries a VIP that follows a key, and passes a check of `page`.
fn following_a_key(page: &str) -> World {
    let checks =
        format!("check = [{{ etcd_key = '/leader' }}, {{ http = 'http://127.0.0.1:8008{page}' }}]");
    let mut world = World::new(1, &cluster(&web_with(&checks)));
    world.set_key("n1");
    world.set_verdicts(0, "++");
    world.run(ms(25_000));
    assert_eq!((world.web(), world.heir()), ((vec![0], 1), None));
    world
}

#[test]
fn a_vip_that_follows_a_key_outlasts_etcd_only_on_a_proven_primary() {
    let mut world = following_a_key("/health");
    let (takeover, outage) = reasons(&mut world);
    assert!(takeover.is_none() && outage.unwrap().contains("no check of Patroni's /primary"));
    world.outage(FOR_GOOD);
    world.run(ms(6_000));
    assert!(world.web().0.is_empty());

    for is_excused in [false, true] {
        let mut world = following_a_key("/primary");
        world.outage(FOR_GOOD);
        world.run(ms(60_000));
        assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
        if is_excused {
            let id = check_id(&world.nodes[0].cluster.vips[0].checks[1]);
            world.tell(
                0,
                Event::Excuses(BTreeMap::from([(id, "dpkg is running".into())])),
            );
        } else {
            world.set_verdicts(0, "+-");
        }
        world.run(ms(if is_excused { 6_000 } else { 200 }));
        world.require(world.web().0.is_empty(), "only the primary");
    }
}

#[test]
fn a_claim_that_no_eligible_node_may_take_is_reported() {
    let pair = web_with("candidates = ['n1', 'n2']");
    let mut world = World::new(1, &cluster(&pair));
    world.arm();
    (0..2).for_each(|index| world.crash(index));
    world.nodes[2].cluster = cluster(WEB);
    world.start(2, Role::Serve);
    world.run(ms(30_000));
    let cause = world.report(2).problems.remove(0).cause;
    assert!(cause.contains("only n1, n2 may take the claim of n1"));
    world.edit_etcd(|etcd| etcd.edit(|store| store.claims.clear()));
    world.run(ms(20_000));
    assert_eq!(world.web().0, [2]);
}
