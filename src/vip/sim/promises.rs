//! Tests the rules of beats and promises that random histories seldom reach.

use std::sync::Arc;
use std::time::Duration;

use super::links::{Link, LinkFault};
use super::requests::MemberFault;
use super::world::World;
use super::{Temporary, WEB, address, cluster, cluster_of, ms, web_with};
use crate::vip::election::{Event, Role};
use crate::vip::lease::{PersistedState, Stage};
use crate::vip::store::{Claim, Edit};

pub const FOR_GOOD: Duration = Duration::from_secs(3_600);

/// Returns a cluster of `size` nodes in which n1 holds, and n2 is its heir.
pub fn armed(size: usize) -> World {
    let mut world = World::new(1, &cluster_of(size, WEB));
    world.arm();
    assert_eq!((world.web(), world.heir()), ((vec![0], 1), Some(1)));
    world
}

/// Returns a cluster in which n1 counts on n2 alone, while the others take n3 for a candidate too.
fn with_outsider() -> World {
    let mut world = armed(3);
    let fewer = web_with("candidates = ['n1', 'n2']");
    world.restart(0, &cluster(&fewer));
    world.arm();
    world
}

impl World {
    pub fn cut_from_etcd(&mut self, index: usize) {
        self.cut_both_ways(Link::to_etcd(index), FOR_GOOD);
    }

    pub fn run_until_stage(&mut self, index: usize, stage: Stage) {
        let step = Duration::from_micros(200);
        self.run_until(step, |it| {
            it.nodes[index].persisted.stage(address(50)) == Some(stage)
        });
    }

    /// Leaves n1 carrying on long promises, and moves the claim to n2 without its knowledge.
    fn depose_unawares(&mut self, stage: Stage) {
        self.cut_from_etcd(0);
        self.run(ms(1_000));
        self.promote(address(50), 1);
        self.run_until_stage(1, stage);
    }
}

#[test]
fn a_node_that_the_holder_does_not_count_on_cannot_take_the_claim() {
    let mut world = with_outsider();
    world.cut_from_etcd(0);
    world.run(ms(40_000));
    assert_eq!((world.web(), world.removals), ((vec![0], 1), 0));
}

#[test]
fn a_holder_stops_counting_on_peers_that_an_unanswered_write_may_have_dropped() {
    let mut world = with_outsider();
    world.tell(0, Event::Parting);
    world.run_until(Duration::from_micros(200), |it| {
        let terms = it.nodes[0].persisted.own_claims[&address(50)]
            .terms
            .as_ref();
        terms.is_some_and(|it| it.proposed_at.is_some())
    });
    world.cut_from_etcd(0);
    world.run(ms(20_000));
    assert_ne!(world.holder(), 0);
}

#[test]
fn a_holder_that_has_been_replaced_gets_no_promise() {
    for is_restarted in [false, true] {
        let mut world = with_outsider();
        world.isolate(0, FOR_GOOD);
        world.run(ms(2_000));
        world.promote(address(50), 2);
        world.run_until(ms(100), |it| it.web().0 == [2]);
        world.cut_from_etcd(1);
        if is_restarted {
            world.start(1, Role::Serve);
        }
        world.cut_from_peers(0, ms(0));
        world.run(ms(10_000));
        assert_eq!(world.web().0, [2]);
    }
}

#[test]
fn a_holder_that_restarts_promises_nothing_about_its_own_address() {
    let mut world = armed(2);
    world.isolate(0, FOR_GOOD);
    world.run_until(ms(100), |it| it.web().0 == [1]);
    world.cut_from_etcd(1);
    world.start(1, Role::Serve);
    world.cut_from_peers(0, ms(0));
    world.run(ms(2_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn a_claim_that_its_taker_never_hears_of_stays_closed_to_others() {
    let mut world = with_outsider();
    world.depose_unawares(Stage::Sought);
    world.cut_from_etcd(1);
    world.run(ms(30_000));
    assert_eq!(world.web(), (vec![0], 2));
}

#[test]
fn a_taker_passes_nothing_on_while_its_promise_runs() {
    for is_drained in [true, false] {
        let mut world = with_outsider();
        world.depose_unawares(Stage::Held);
        world.run(ms(200));
        if is_drained {
            world.nodes[1].intent.drained = true;
        } else {
            world.promote(address(50), 2);
        }
        world.run(ms(10_000));
        assert_eq!(world.web(), (vec![2], 3));
    }
}

#[test]
fn a_taker_that_restarts_still_waits_for_its_promise() {
    let mut world = armed(3);
    world.depose_unawares(Stage::Held);
    world.start(1, Role::Serve);
    world.run(ms(20_000));
    assert_ne!(world.holder(), 0);
}

#[test]
fn promises_from_before_a_move_do_not_count_after_the_move_back() {
    let mut world = armed(3);
    // The first move comes before the holder can waive the long promises that this brings it.
    world.break_link(Link::to_etcd(0), LinkFault::Stalled, ms(1_000));
    world.run(ms(1_000));
    for to in [1, 0] {
        world.promote(address(50), to);
        world.run(ms(800));
        assert_eq!(world.web().0, [to]);
    }
    assert_eq!(world.heir(), Some(1));
    world.freeze(0, FOR_GOOD);
    world.run(ms(1_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn another_host_with_the_heirs_name_is_not_the_heir() {
    let mut world = armed(3);
    world.crash(2);
    world.run(ms(4_000));
    let (fault, until) = (MemberFault::StalledDisk, world.now + FOR_GOOD);
    world.nodes[0].member_fault = Some(Temporary { fault, until });
    world.nodes[2].name = "n2".to_owned();
    world.start(2, Role::Serve);
    // An heir that has heard no beat takes the claim after 6 s, and then asks a link that has no ARP.
    // The holder would not notice in time.
    world.run(ms(5_800));
    world.break_link(Link::to_etcd(0).reversed(), LinkFault::Stalled, ms(900));
    world.run(ms(5_000));
    assert_eq!(world.web(), (vec![0], 1));
}

#[test]
fn a_daemon_that_has_lost_its_state_leaves_the_old_fence_to_stop_the_address() {
    let mut world = armed(3);
    world.isolate(0, FOR_GOOD);
    world.nodes[0].persisted = PersistedState::default();
    world.start(0, Role::Serve);
    world.run(ms(1_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn a_holder_whose_fence_is_gone_frees_nobody_of_a_promise() {
    let mut world = armed(3);
    world.promote(address(50), 1);
    world.run_until_stage(1, Stage::Sought);
    world.nodes[0].filter = None;
    world.stall_helper(0, ms(400));
    world.break_link(Link::to_etcd(0), LinkFault::Stalled, ms(20));
    world.tell(0, Event::Fence(Err("it was removed".to_owned())));
    world.run(ms(2_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn a_restored_claim_does_not_free_a_daemon_of_its_promises() {
    let mut world = armed(2);
    let mut restored = Arc::unwrap_or_clone(world.etcd.store.clone());
    for to in [1, 0, 1, 0] {
        world.promote(address(50), to);
        world.run(ms(500));
    }
    world.arm();
    world.outage(FOR_GOOD);
    world.run(ms(20_000));
    restored.claims.clear();
    world.etcd.store = Arc::new(restored);
    let released = Claim {
        holder: "n1".to_owned(),
        released: true,
        ..Claim::default()
    };
    world.put([50, 51].map(|it| Edit::Claim(address(it), released.clone())));
    world.start(1, Role::Serve);
    world.run(ms(500));
    world.cut_both_ways(Link::to_etcd(1), ms(0));
    world.run(ms(20_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn replayed_beats_are_counted_and_do_not_hold_the_heir_back() {
    let mut world = armed(3);
    world.recorded = Some(Vec::new());
    world.run(ms(2_000));
    world.crash(0);
    let beats = world
        .recorded
        .take()
        .unwrap()
        .into_iter()
        .filter(|it| it.0 == 1);
    let mut replayed = 0;
    for (to, sealed) in beats {
        replayed += 1;
        world.deliver_after(ms(100 * replayed), to, sealed);
    }
    world.run(ms(800));
    world.require(world.web().0 == [1], "quick takeover");
    world.run(ms(2_000));
    let election = &world.nodes[1].process.as_ref().unwrap().election;
    assert!(replayed > 10 && election.replays() == replayed);
}

#[test]
fn an_address_that_the_holder_may_not_take_reaches_it_through_a_listed_peer() {
    let mut world = armed(3);
    let mut claim = Claim::default();
    claim.set_terms(ms(6_000), None, vec![claim.holder.clone(), "n3".to_owned()]);
    world.put(vec![Edit::Claim(address(51), claim)]);
    world.run(ms(1_000));
    assert!(world.carriers(address(51)).is_empty());
    world.run_until(ms(100), |it| it.carriers(address(51)) == [0]);
    assert_eq!(world.web(), (vec![0], 1));
}
