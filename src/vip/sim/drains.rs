//! Runs seeded histories of drains that race, among nodes of which some cannot save or carry.

use std::sync::Arc;
use std::time::Duration;

use super::histories::can_arm;
use super::world::World;
use super::{SIZES, WEB, address, cluster_of, ms, unarmed, unarmed_cluster};
use crate::config::model::Cluster;
use crate::testing::seeds::for_each_seed;
use crate::vip::election::Handover;

/// This models `holdfast drain` on one node.
struct Drain {
    index: usize,
    begins: Duration,
    was_held: Option<bool>,
    stranded_since: Option<Duration>,
}

impl World {
    /// Judges one report, as the command does. Returns false once the drain has ended.
    fn advance_drain(&mut self, drain: &mut Drain) -> bool {
        let (index, now) = (drain.index, self.now);
        if now < drain.begins {
            return true;
        }
        let report = self.report(index);
        let node = &mut self.nodes[index];
        let was_held = *drain
            .was_held
            .get_or_insert(report.vips[0].phase.has_claim());
        let progress = report.handover(|_| true, |_| was_held);
        let is_stranded = matches!(progress, Handover::Stranded(_));
        drain.stranded_since = is_stranded.then(|| drain.stranded_since.unwrap_or(now));
        let gives_up = drain
            .stranded_since
            .is_some_and(|it| now - it > ms(1_000) * (1 + index as u32));
        node.intent.drained = progress == Handover::Done;
        node.intent.draining = !node.intent.drained && !gives_up;
        let goes_on = node.intent.draining;
        if !goes_on {
            self.note(format_args!("n{}'s drain ends: {progress:?}", index + 1));
        }
        if progress == Handover::Done && was_held {
            // The VIP may have moved on already, but another node must have taken it.
            self.require(self.web().1 > 1, "no needless loss");
        }
        self.step(index);
        goes_on
    }
}

fn racing_drains(seed: u64, config: &Arc<Cluster>) {
    let mut world = World::established(seed, std::slice::from_ref(config));
    world.run(ms(2_500));
    if can_arm(config) {
        // For this long a new daemon waits out what the last one may have promised.
        world.run(config.timing.release_after());
    }
    let holder = world.web().0[0];
    let mut drains = Vec::new();
    for index in 0..world.nodes.len() {
        let (node, kind) = (&mut world.nodes[index], world.rng.u8(..6));
        match kind {
            0 => node.is_run_full = true,
            1 if index != holder => node.refused.extend([address(50), address(51)]),
            2 if index != holder => node.refused.extend([address(51)]),
            _ => {}
        }
        let begins = world.now + world.some_time(100);
        drains.push(Drain {
            index,
            begins,
            was_held: None,
            stranded_since: None,
        });
    }
    let fault_free = world
        .nodes
        .iter()
        .all(|it| !it.is_run_full && it.refused.is_empty());
    let (mut gap, mut longest_gap) = (0, 0);
    for _ in 0..4_000 {
        drains.retain_mut(|drain| world.advance_drain(drain));
        if drains.is_empty() {
            break;
        }
        world.run(ms(5));
        gap = if world.web().0.is_empty() { gap + 5 } else { 0 };
        longest_gap = longest_gap.max(gap);
    }
    world.run(ms(1_000));
    let is_served = world.is_whole(config) && longest_gap < 1_500;
    let refused = world.nodes.iter().filter(|it| !it.intent.drained).count();
    let kept = drains.is_empty() && is_served && (refused == 1 || !fault_free);
    world.require(kept, "no needless loss");
}

#[test]
fn simulated_drains_that_race_leave_one_node_serving() {
    let configs: Vec<_> = SIZES
        .flat_map(|size| [WEB, &unarmed(WEB)].map(|it| cluster_of(size, it)))
        .collect();
    for_each_seed(0..32, |seed| {
        racing_drains(seed, &configs[seed as usize % configs.len()])
    });
}

#[test]
fn a_drain_does_not_end_on_a_successor_that_is_about_to_hand_back_or_be_drained() {
    for seed in [11, 92, 244, 333, 408] {
        racing_drains(seed, &unarmed_cluster(WEB));
    }
}

#[test]
fn a_holder_that_sees_a_move_only_once_it_is_over_can_still_take_the_vip_back() {
    racing_drains(106, &cluster_of(3, WEB));
}
