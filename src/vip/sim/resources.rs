//! Tests how units in `run`, a debounce and a follower bear on the election.

use super::node::InterfaceFault;
use super::world::World;
use super::{address, cluster, ms, web_with};
use crate::vip::election::Event;
use crate::vip::placement::{STOP_TIMEOUT, UnitsReport};

fn armed_with(config: &str) -> World {
    let mut world = World::new(1, &cluster(config));
    world.arm();
    assert_eq!((world.web(), world.heir()), ((vec![0], 1), Some(1)));
    world
}

/// Returns a world in which the heir has accepted a move, and the holder waits for its units.
fn stopping() -> World {
    let mut world = armed_with(&web_with("run = ['a.service']"));
    // The heir's own config need not have the units for it to wait.
    world.restart(1, &cluster(super::WEB));
    world.run_until(ms(100), |it| {
        it.heir() == Some(1) && it.report_of(0).arming.is_armed()
    });
    world.promote(address(50), 1);
    world.run(ms(3_000));
    assert_eq!(world.web(), (vec![0], 1));
    world
}

#[test]
fn a_planned_move_waits_for_the_word_that_this_release_has_stopped_the_units() {
    let mut world = stopping();
    let since = world.report_of(0).phase.stopping_since().unwrap();
    for (answered, expected) in [(since - ms(1), (vec![0], 1)), (since, (vec![1], 2))] {
        let report = UnitsReport {
            at: world.nodes[0].clock(world.now),
            stopped: [("web".to_owned(), answered)].into(),
            ..UnitsReport::default()
        };
        world.tell(0, Event::Units(report));
        world.run(ms(500));
        assert_eq!(world.web(), expected);
    }
}

#[test]
fn units_that_never_stop_delay_a_planned_move_only_for_a_time() {
    let mut world = stopping();
    world.run(STOP_TIMEOUT - ms(3_500));
    assert_eq!(world.web(), (vec![0], 1));
    world.run(ms(1_500));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_holder_whose_link_is_down_does_not_wait_for_its_units() {
    let mut world = armed_with(&web_with("run = ['a.service']"));
    world.break_interface(0, InterfaceFault::Down, ms(60_000));
    world.run(ms(500));
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn only_a_loss_of_carrier_that_outlasts_the_debounce_moves_the_vip() {
    let mut world = armed_with(&web_with("debounce = '300ms'"));
    for (loss, expected) in [
        (200, (vec![0], 1)),
        (200, (vec![0], 1)),
        (400, (vec![1], 2)),
    ] {
        world.break_interface(0, InterfaceFault::Down, ms(loss));
        world.run(ms(1_000));
        assert_eq!(world.web(), expected);
    }
}

#[test]
fn a_vip_that_begins_to_follow_joins_its_leader_and_leaves_that_where_it_is() {
    let two = |keys| {
        format!(
            "vip = [{{ name = 'web', addresses = ['192.0.2.50', '192.0.2.51'], interface = 'eth0' }},
                    {{ name = 'in', addresses = ['192.0.2.52'], interface = 'eth0', {keys} }}]"
        )
    };
    let mut world = armed_with(&two("candidates = ['n3']"));
    world.run(ms(10_000));
    assert_eq!(world.carriers(address(52)), [2]);
    world.must_stay = Some(address(50));
    for index in [2, 1, 0] {
        world.restart(index, &cluster(&two("follows = 'web'")));
        world.run(ms(10_000));
        assert_eq!(world.carriers(address(52)).len(), 1);
    }
    assert_eq!(
        (world.web(), world.carriers(address(52))),
        ((vec![0], 1), vec![0])
    );
}
