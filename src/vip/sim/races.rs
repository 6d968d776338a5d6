//! Tests races that need such exact timing that random histories seldom find them.

use std::time::Duration;

use super::etcd::NoSpace;
use super::links::{Link, LinkFault};
use super::scenarios::settled;
use super::world::World;
use super::{WEB, address, ms, unarmed_cluster, web_timed};
use crate::vip::election::Role;
use crate::vip::lease;

impl World {
    fn challenge_web(&mut self) {
        let change = lease::challenge(&self.etcd.store, "n2", &[address(50), address(51)]);
        self.write(change);
        assert_eq!(self.etcd.store.challenges.len(), 2);
    }
}

#[test]
fn a_shorter_timing_does_not_shorten_the_wait_for_a_longer_lifetime() {
    let timed = |profile| unarmed_cluster(&web_timed(profile));
    let mut world = World::new(1, &timed("wan"));
    world.run(ms(25_000));
    world.challenge_web();
    world.nodes[0].cluster = timed("fast");
    world.start(0, Role::Serve);
    // The holder freezes once its first write has committed, with the old lifetime in its kernel.
    let before = world.etcd.store.revision;
    world.run_until(Duration::from_micros(500), |it| {
        it.etcd.store.revision != before
    });
    world.freeze(0, ms(30_000));
    world.run(ms(25_000));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_daemon_that_dies_in_a_release_leaves_no_token_to_carry_with() {
    let mut world = settled(WEB);
    world.break_link(Link::to_etcd(0), LinkFault::Stalled, ms(400));
    let node = &mut world.nodes[0];
    (node.intent.drained, node.dies_after_write) = (true, true);
    world.step(0);
    // The next daemon asks the link, carries and freezes before the release reaches etcd.
    world.link_faults.clear();
    world.nodes[0].intent.drained = false;
    world.start(0, Role::Serve);
    world.run(ms(300));
    world.freeze(0, ms(30_000));
    world.run(ms(15_000));
    assert_eq!(world.web().0, [1]);
}

#[test]
fn a_put_that_etcd_refuses_does_not_hold_up_the_answer_to_a_challenge() {
    let mut world = settled(WEB);
    world.fill_etcd(NoSpace::Puts, ms(1_000));
    world.nodes[0].intent.draining = true;
    world.step(0);
    world.run(ms(5));
    world.etcd.no_space = None;
    world.challenge_web();
    world.fill_etcd(NoSpace::Puts, ms(1_000));
    world.run(ms(30));
    let is_answered = world.etcd.store.challenges.is_empty();
    world.require(is_answered, "hitless upgrade");
}
