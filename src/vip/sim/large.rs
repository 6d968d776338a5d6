//! Tests a holder of many addresses.

use super::world::World;
use super::{ms, unarmed_cluster};

const ADDRESSES: usize = 96;

/// Returns a cluster in which n1 holds every address, in VIPs of `size` addresses each.
fn settled(size: usize) -> World {
    let addresses: Vec<_> = (1..=ADDRESSES).map(|it| format!("10.0.0.{it}")).collect();
    let vip = |(number, addresses)| {
        format!("[[vip]]\nname = 'v{number}'\naddresses = {addresses:?}\ninterface = 'eth0'\n")
    };
    let vips: String = addresses.chunks(size).enumerate().map(vip).collect();
    let mut world = World::new(1, &unarmed_cluster(&vips));
    world.run(ms(22_000));
    assert_eq!(world.nodes[0].kernel.len(), ADDRESSES);
    world
}

#[test]
fn a_false_suspicion_of_a_large_holder_costs_two_writes_and_a_true_one_moves_everything() {
    let mut world = settled(32);
    let before = world.etcd.store.revision;
    world.freeze(0, ms(2_600));
    world.run(ms(2_590));
    assert_eq!(world.etcd.store.challenges.len(), 1);
    world.run(ms(3_000));
    assert!(world.etcd.store.challenges.is_empty());
    // The suspicion lasts until the next probe, so it may be raised once more.
    assert!(world.etcd.store.revision - before <= 4);
    assert_eq!(world.removals, 0);

    world.nodes[0].process = None;
    world.run(ms(11_500));
    assert_eq!(world.nodes[1].kernel.len(), ADDRESSES);
}
