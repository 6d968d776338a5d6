//! The gate keeps etcd's quorum: planned restarts and reboots happen one member at a time.

mod apt;
mod entry;
mod overtime;
pub mod reboot;
mod reboot_intent;
#[cfg(test)]
mod sim;
mod store;
mod turn;
mod unit;
mod verdict;
mod version;
mod watchdog;

use std::time::Duration;

pub use entry::{Step, pass};
pub use overtime::LONGEST_OVERTIME;
pub use turn::Turn;
pub use verdict::{Survey, Verdict};
pub use watchdog::watchdog;

use crate::config::model::Cluster;
use crate::etcd::{self, Etcd, Lock};
use crate::sys;
use overtime::Activity;
use store::Store;

/// The gate pauses this long between two surveys of the cluster.
const RETRY_EVERY: Duration = Duration::from_millis(200);

pub struct Gate<E = Etcd> {
    etcd: E,
    unit: String,
    me: String,
    boot: String,
    local_member: Option<u64>,
    activity: Activity,
}

impl Gate {
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let me = cluster.node(host).map_or(host, |node| &node.name);
        Self {
            etcd: Etcd::new(cluster, host),
            unit: cluster.etcd.unit.clone(),
            me: me.to_owned(),
            boot: sys::boot_id(),
            local_member: None,
            activity: Activity::default(),
        }
    }

    /// Frees the lock whoever has it, and returns what it was.
    pub async fn clear_lock(&mut self) -> etcd::Result<Option<Lock>> {
        self.etcd.follow_local_member().await;
        let Some(lock) = self.etcd.lock().await? else {
            return Ok(None);
        };
        self.etcd.unlock(&lock).await?;
        Ok(Some(lock.value))
    }
}

impl<E: Store> Gate<E> {
    pub async fn survey(&mut self) -> Survey {
        if self.local_member.is_none() {
            self.local_member = self.etcd.follow_local_member().await;
        }
        let etcd = &self.etcd;
        let (voters, lock, alarms) =
            tokio::join!(etcd.voters(self.local_member), etcd.lock(), etcd.alarms());
        let problems = [
            voters.as_ref().err(),
            lock.as_ref().err(),
            alarms.as_ref().err(),
        ];
        let problem = problems
            .into_iter()
            .find_map(|it| it.map(ToString::to_string));
        let lock = lock.unwrap_or_default();
        let lock_revision = lock.as_ref().map_or(0, |stored| stored.revision);
        let voters = voters.unwrap_or_default();
        let is_outsider = !voters.is_empty()
            && !voters.iter().any(|voter| voter.local)
            && (self.local_member.is_some() || etcd.runs_no_voter().await);
        self.activity
            .observe(problem.is_none().then_some(lock_revision));
        Survey {
            me: self.me.clone(),
            boot: self.boot.clone(),
            problem,
            voters,
            is_outsider,
            lock_revision,
            lock: lock.map(|stored| stored.value),
            alarms: alarms.unwrap_or_default(),
        }
    }
}
