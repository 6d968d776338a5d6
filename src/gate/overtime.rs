//! Overtime begins when the gate's wait has run out. systemd will then stop the member, but members
//! still go one at a time: by the lock while etcd answers, and otherwise by the wall clock.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{Gate, RETRY_EVERY, Survey, Turn};
use crate::config::model::Cluster;
use crate::etcd::{Purpose, is_assigned_here};
use crate::sys::log;

/// Each member has one slot in turn. etcd can take 7 s to stop, and a few more to start.
const SLOT_S: u64 = 20;
/// A member stops only this early in its slot. The rest covers its restart, and clocks that differ.
const OPENING_S: u64 = 2;
const MAX_SLOTS: u64 = 9;
/// A peer that has taken the lock, or the quorum, has this long to come back.
const PEER_RESTART_TIMEOUT: Duration = Duration::from_secs(60);
/// The wait for the lock ends after this long, however many peers take it meanwhile.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);
/// Overtime adds at most this much to the wait. The unit's stop timeout must allow for it.
pub const LONGEST_OVERTIME: Duration =
    LOCK_TIMEOUT.saturating_add(Duration::from_secs(SLOT_S * MAX_SLOTS));

const UNDER_THE_LOCK: &str = "etcd stops under the lock, so no other member does";

/// A slot is this machine's recurring share of the wall clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    place: u64,
    count: u64,
}

/// This tracks when another member last seemed to begin or end a restart.
#[derive(Default)]
pub struct Activity {
    /// This is the lock's revision at the last survey. The inner `None` means that etcd did not
    /// answer.
    last_seen: Option<Option<i64>>,
    changed_at: Option<Instant>,
}

impl Slot {
    /// Returns the slot of `host`. A machine that no config lists gets one from a hash of its name,
    /// which another machine may share.
    pub fn of(cluster: Option<&Cluster>, host: &str) -> Self {
        let listed = cluster
            .filter(|it| !it.nodes.is_empty())
            .and_then(|cluster| {
                let (members, nodes) = (&cluster.etcd.members, &cluster.nodes);
                let as_member = members
                    .iter()
                    .position(|it| it.is(host) || it.address.is_some_and(is_assigned_here));
                let as_node = || nodes.iter().position(|it| Some(it) == cluster.node(host));
                let place = as_member.map(|it| (it, members.len()));
                place.or_else(|| Some((as_node()?, nodes.len())))
            });
        let (place, count) = listed.map_or_else(
            || (Sha256::digest(host)[0].into(), MAX_SLOTS),
            |(place, count)| (place as u64, MAX_SLOTS.min(count as u64)),
        );
        Self {
            place: place % count,
            count,
        }
    }

    pub async fn opening(self) {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        while !self.is_open_at(now().as_secs()) {
            sleep(RETRY_EVERY).await;
        }
    }

    fn is_open_at(self, second: u64) -> bool {
        second / SLOT_S % self.count == self.place && second % SLOT_S < OPENING_S
    }
}

impl Activity {
    pub fn observe(&mut self, lock_revision: Option<i64>) {
        let before = self.last_seen.replace(lock_revision);
        if before.is_some_and(|it| it != lock_revision) {
            self.changed_at = Some(Instant::now());
        }
    }

    fn is_recent(&self) -> bool {
        self.changed_at
            .is_some_and(|it| it.elapsed() < PEER_RESTART_TIMEOUT)
    }
}

impl Gate {
    /// Returns when no other member whose wait has run out is stopping.
    pub(super) async fn overtime(&mut self, slot: Slot) {
        let started = Instant::now();
        // The slot may be open already, so the lock is tried first and the survey notes who won it.
        if self.try_forced_turn().await {
            return log::info(UNDER_THE_LOCK);
        }
        self.survey().await;
        loop {
            let attempts = async {
                while !self.try_forced_turn().await {
                    sleep(RETRY_EVERY).await;
                }
            };
            tokio::select! {
                () = attempts => return log::info(UNDER_THE_LOCK),
                () = slot.opening() => {}
            }
            if !self.activity.is_recent() || started.elapsed() >= LOCK_TIMEOUT {
                return log::info(
                    "etcd stops in this member's time slot, as the lock cannot be had",
                );
            }
            sleep(Duration::from_secs(OPENING_S)).await;
        }
    }

    async fn try_forced_turn(&mut self) -> bool {
        let turn = self
            .take_turn_by(Survey::forced_stop, Purpose::Restart)
            .await;
        matches!(turn, Turn::Taken(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_members_stop_within_a_restart_of_each_other() {
        for count in 1..=MAX_SLOTS {
            let open = |second| {
                (0..count)
                    .filter(move |&place| Slot { place, count }.is_open_at(second))
                    .map(move |place| (second, place))
            };
            let openings: Vec<_> = (0..SLOT_S * count * 2).flat_map(open).collect();
            assert!((0..count).all(|place| openings.iter().any(|it| it.1 == place)));
            assert!(
                openings
                    .windows(2)
                    .all(|it| it[0].1 == it[1].1 || it[1].0 - it[0].0 > 15)
            );
        }
    }
}
