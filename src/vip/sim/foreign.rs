//! Runs scenarios in which another program, such as keepalived, has put the address on a node.

use super::overrides::configs_to_force;
use super::promises::FOR_GOOD;
use super::world::World;
use super::{address, ms};
use crate::vip::election::Role;

impl World {
    /// Starts holdfast for the first time on nodes of which the last has the address.
    fn beside_keepalived(config: usize) -> Self {
        let mut world = Self::new(0, &configs_to_force(3)[config]);
        world.has_neighbours = true;
        world.add_foreign(2);
        world
    }

    fn add_foreign(&mut self, index: usize) {
        self.nodes[index].foreign.insert(address(50));
        self.add(index, address(50), FOR_GOOD);
        self.list_again(index);
    }

    fn run_undisturbed(&mut self, index: usize) {
        self.must_stay = Some(address(50));
        self.run(ms(40_000));
        assert_eq!(self.web(), (vec![index], 0));
        self.must_stay = None;
    }
}

#[test]
fn an_address_is_left_to_keepalived_through_its_failover_and_taken_once_it_has_stopped() {
    for config in 0..3 {
        let mut world = World::beside_keepalived(config);
        world.run_undisturbed(2);
        world.lose(2, address(50));
        world.run(ms(3_700));
        world.add_foreign(1);
        world.run_undisturbed(1);
        assert_eq!(world.etcd.store.foreign_holder(address(50)), Some("n2"));
        world.lose(1, address(50));
        world.run_until(ms(100), |it| it.web() == (vec![0], 1));
    }
}

#[test]
fn an_address_is_left_to_keepalived_until_etcd_is_formed() {
    let mut world = World::beside_keepalived(0);
    world.outage(ms(30_000));
    world.run_undisturbed(2);
    world.run_undisturbed(2);
}

#[test]
fn a_foreign_copy_beside_a_holder_is_removed_with_or_without_etcd() {
    for has_etcd in [true, false] {
        let mut world = World::on_one_link(0, &configs_to_force(3)[..1]);
        let other = (world.holder() + 1) % 3;
        world.crash(other);
        if !has_etcd {
            world.cut_from_etcd(other);
        }
        world.overlap_until = world.now + ms(500);
        world.add_foreign(other);
        world.start(other, Role::Serve);
        world.run(ms(500));
        let is_single = world.web().0.len() == 1;
        world.require(is_single, "single holder");
    }
}
