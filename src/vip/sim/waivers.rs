//! Tests the rules by which a holder frees a peer of a long promise.

use super::links::Link;
use super::promises::{FOR_GOOD, armed};
use super::requests::MemberFault;
use super::world::World;
use super::{Temporary, address, cluster_of, ms, web_with};
use crate::vip::election::{Event, Role};

impl World {
    /// Keeps n1 from changing its claims, while it can still renew them.
    fn stall_holders_writes(&mut self) {
        let (fault, until) = (MemberFault::StalledDisk, self.now + FOR_GOOD);
        self.nodes[0].member_fault = Some(Temporary { fault, until });
    }

    /// Ends the daemon of n2 once its last and long promise has reached the holder.
    fn part_heir(&mut self) {
        self.tell(1, Event::Parting);
        self.run(ms(10));
        self.nodes[1].process = None;
    }

    fn freeze_holder_until_replaced(&mut self) {
        self.freeze(0, FOR_GOOD);
        self.run(ms(20_000));
        assert_eq!(self.web().0, [1]);
    }
}

#[test]
fn a_waiver_covers_only_the_process_that_it_answers() {
    let mut world = armed(2);
    for _ in 0..2 {
        world.part_heir();
        world.start(1, Role::Serve);
        world.run(ms(1_000));
        assert!(world.report_of(0).arming.is_armed());
    }
    world.freeze_holder_until_replaced();
}

#[test]
fn a_waiver_covers_no_later_promise() {
    let mut world = armed(2);
    world.part_heir();
    world.start(1, Role::Serve);
    world.run(ms(1_000));
    world.outage(ms(2_000));
    world.run(ms(3_500));
    assert!(world.report_of(0).arming.is_armed());
    world.freeze_holder_until_replaced();
}

#[test]
fn a_daemon_with_no_fence_of_its_own_waives_nothing_of_its_heir() {
    let mut world = armed(2);
    world.stall_holders_writes();
    world.part_heir();
    world.nodes[0].lacks_bpf = true;
    (0..2).for_each(|index| world.start(index, Role::Serve));
    world.run(ms(1_000));
    world.freeze_holder_until_replaced();
}

#[test]
fn nothing_is_waived_while_a_lifetime_rests_on_it() {
    // n4 hears no beats, so its challenge stands while n1 carries on promises alone.
    let mut world = armed(4);
    let fewer = web_with("candidates = ['n1', 'n2', 'n3']");
    world.nodes[0].lacks_bpf = true;
    world.restart(0, &cluster_of(4, &fewer));
    world.run(ms(2_000));
    world.cut_from_etcd(0);
    world.run(ms(20_000));
    assert_eq!((world.web(), world.heir()), ((vec![0], 1), None));
    world.cut_both_ways(Link::between(0, 2), FOR_GOOD);
    world.start(0, Role::Serve);
    world.run(ms(20_000));
    assert_ne!(world.holder(), 0);
}

#[test]
fn an_heir_that_reboots_before_it_is_struck_costs_no_packet() {
    let mut world = armed(2);
    world.must_stay = Some(address(50));
    world.stall_holders_writes();
    world.part_heir();
    world.reboot(1);
    world.run(ms(2_000));
    world.nodes[0].member_fault = None;
    world.arm();
}
