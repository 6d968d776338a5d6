//! Runs seeded histories in which etcd is restored from a snapshot under running daemons.

use std::sync::Arc;
use std::time::Duration;

use super::histories::{Configs, by_size};
use super::links::{Link, LinkFault};
use super::promises::{FOR_GOOD, armed};
use super::world::World;
use super::{WEB, address, cluster_of, ms, web_timed};
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;
use crate::vip::election::Role;
use crate::vip::lease::LONGEST_WAIT;
use crate::vip::store::Snapshot;

fn configs(size: usize) -> Vec<Arc<Cluster>> {
    let texts = [WEB.to_owned(), web_timed("wan")];
    texts.map(|text| cluster_of(size, &text)).to_vec()
}

fn release_all(backup: &mut Snapshot, successor: Option<&str>) {
    for claim in backup.claims.values_mut().map(|it| &mut it.value) {
        (claim.released, claim.successor) = (true, successor.map(str::to_owned));
        claim.set_terms(claim.release_after(), None, Vec::new());
    }
}

impl World {
    /// Moves the VIP, and returns a backup from some moment of that.
    fn back_up_during_a_move(&mut self) -> Arc<Snapshot> {
        self.arm();
        let (holder, size) = (self.holder(), self.nodes.len());
        let step = self.rng.usize(..size);
        match self.rng.u8(..3) {
            0 => self.reboot((holder + step) % size),
            1 => self.nodes[holder].intent.resigned = true,
            _ => self.promote(address(50), (holder + step) % size),
        }
        self.run_up_to(40);
        let backup = self.etcd.store.clone();
        self.run(ms(2_000));
        self.nodes[holder].intent.resigned = false;
        self.arm();
        backup
    }

    /// Does what `holdfast restore` does once etcd has been down for long enough.
    fn restore(&mut self, backup: &Snapshot) {
        self.note("etcd is restored");
        let cluster = self.etcd.store.cluster + 1;
        self.etcd.store = Arc::new(Snapshot {
            cluster,
            ..backup.clone()
        });
        self.etcd.change_leader(self.now);
    }

    /// Lets each node find the restored etcd at its own time.
    fn reconnect(&mut self) {
        for index in 0..self.nodes.len() {
            let late = self.some_time(3_000);
            self.cut_both_ways(Link::to_etcd(index), late);
        }
    }
}

fn history_of_a_restore(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    let mut backup = Arc::unwrap_or_clone(world.back_up_during_a_move());
    // A move that the snapshot asks for would be carried out.
    backup.moves.clear();
    let to = world.rng.usize(..world.nodes.len());
    world.promote(address(50), to);
    world.run(ms(2_000));
    world.arm();
    let (holder, epoch) = (world.holder(), world.web().1);
    world.must_stay = Some(address(50));
    world.outage(FOR_GOOD);
    world.run(LONGEST_WAIT);
    world.restore(&backup);
    world.reconnect();
    world.run(ms(4_000));
    world.run_until_claimed_by(holder);
    world.require(world.web().1 >= epoch, "epochs rise");
    world.run(ms(25_000));
    world.arm();
}

/// Daemons that restart cannot all see that etcd has gone back, and the write back can be late.
fn history_of_a_restore_among_faults(seed: u64, configs: &Configs) {
    let mut world = World::established(seed, configs);
    let mut backup = Arc::unwrap_or_clone(world.back_up_during_a_move());
    if world.rng.bool() {
        release_all(&mut backup, None);
    }
    world.outage(FOR_GOOD);
    for index in 0..world.nodes.len() {
        world.run(LONGEST_WAIT / 2);
        if world.rng.bool() {
            world.start(index, Role::Serve);
        }
    }
    world.run(ms(1_000));
    world.restore(&backup);
    world.reconnect();
    for _ in 0..world.rng.usize(1..=5) {
        let (index, time) = (world.victim(), world.some_time(12_000));
        let (kind, link) = (world.rng.u8(..6), Link::to_etcd(index));
        world.note(format_args!(
            "n{} has a fault of kind {kind}, for {time:?}",
            index + 1
        ));
        match kind {
            0 => world.break_link(link, LinkFault::Stalled, time),
            1 => world.cut_both_ways(link, time),
            2 => world.cut_from_peers(index, time),
            3 => world.isolate(index, time),
            4 => world.freeze(index, time),
            _ => world.nodes[index].intent.drained ^= true,
        }
        world.run_up_to(3_000);
    }
    world.run(ms(12_000));
    world
        .nodes
        .iter_mut()
        .for_each(|it| it.intent.drained = false);
    world.arm();
}

#[test]
fn simulated_restores_keep_a_vip_that_every_candidate_promises() {
    let configs = by_size(configs);
    for_each_seed(0..24, |seed| history_of_a_restore(seed, &configs(seed)));
}

#[test]
fn simulated_restores_among_faults_keep_single_holder() {
    let configs = by_size(configs);
    for_each_seed(0..24, |seed| {
        history_of_a_restore_among_faults(seed, &configs(seed))
    });
}

/// Returns a cluster whose etcd is down, in which n2 holds, and a backup that names n1.
fn moved_since_the_backup() -> (World, Arc<Snapshot>) {
    let mut world = armed(3);
    let backup = world.etcd.store.clone();
    world.promote(address(50), 1);
    world.run(ms(1_000));
    world.arm();
    world.outage(FOR_GOOD);
    world.run(LONGEST_WAIT);
    (world, backup)
}

#[test]
fn a_holder_that_restarts_while_etcd_is_restored_keeps_the_vip() {
    let (mut world, backup) = moved_since_the_backup();
    world.must_stay = Some(address(50));
    world.restart_in_place(1);
    world.run(ms(1_000));
    world.restore(&backup);
    world.outage(Duration::ZERO);
    world.run_until_claimed_by(1);
    world.arm();
    assert_eq!(world.web(), (vec![1], 2));
}

#[test]
fn a_claim_that_is_written_back_renews_nothing_while_a_peer_may_count_on_another() {
    for step in 0..24 {
        let (mut world, backup) = moved_since_the_backup();
        let mut backup = Arc::unwrap_or_clone(backup);
        release_all(&mut backup, Some("n3"));
        // n3 cannot know of the restore, takes the claim, and renews it until n2 writes over it.
        world.run(ms(step * 70));
        world.start(2, Role::Serve);
        world.run(ms(1_000 + step * 130));
        world.restore(&backup);
        world.cut_both_ways(Link::to_etcd(2), Duration::ZERO);
        world.run_until(ms(10), |it| it.nodes[2].persisted.holds(address(50)));
        world.cut_both_ways(Link::to_etcd(1), ms(2_200 + step * 30));
        world.run_until(Duration::from_micros(500), |it| {
            let own = &it.nodes[1].persisted;
            own.is_displaced(address(50)) || !own.holds(address(50))
        });
        world.cut_from_etcd(2);
        world.run(ms(10_000));
    }
}

#[test]
fn a_vip_that_a_restore_has_cost_records_that_cause_and_its_true_gap() {
    let (mut world, backup) = moved_since_the_backup();
    world.crash(2);
    world.run_until(ms(10), |it| it.web().0.is_empty());
    let lost_at = world.now;
    world.restore(&backup);
    world.outage(Duration::ZERO);
    world.run_until(ms(10), |it| !it.web().0.is_empty());
    let (holder, gap) = (world.holder(), world.now - lost_at);
    world.run(ms(100));
    let election = world.election(holder);
    let entry = election.take_history().pop().unwrap();
    assert_eq!(entry.from.as_deref(), Some("n2"));
    assert_eq!(
        entry.cause,
        "etcd was restored, and a restored claim waits 17 s"
    );
    assert!(
        gap.abs_diff(ms(entry.gap_ms.unwrap())) < ms(1_500),
        "{entry:?} after {gap:?}"
    );
}
