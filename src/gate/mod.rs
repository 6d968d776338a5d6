//! Quorum kept: planned etcd restarts and reboots happen one member at a time.

mod apt;
mod unit;
mod verdict;

use std::time::Duration;

use jiff::Timestamp;

pub use apt::{OVERRIDE, admit_upgrade};
pub use unit::{Passage, started, stop};
pub use verdict::{Survey, Verdict};

use crate::config::Cluster;
use crate::election::Stored;
use crate::etcd::{self, Etcd, Lock, Purpose};

/// The pause between two looks at the cluster.
pub const RETRY: Duration = Duration::from_millis(200);
/// A restart that has not finished by then is a missing voter, and is waited for as one.
const LOCK_TTL: Duration = Duration::from_secs(120);

pub struct Gate {
    pub etcd: Etcd,
    unit: String,
    me: String,
    local_member: Option<u64>,
}

pub enum Turn {
    /// This node has the lock, and the rule was met under it.
    Taken(Stored<Lock>),
    Exempt(String),
    Wait(String),
}

impl Gate {
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let me = cluster
            .node(host)
            .map_or(host, |node| &node.name)
            .to_owned();
        Self {
            etcd: Etcd::new(cluster, host),
            unit: cluster.etcd.unit.clone(),
            me,
            local_member: None,
        }
    }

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
        Survey {
            me: self.me.clone(),
            problem,
            voters: voters.unwrap_or_default(),
            lock: lock.unwrap_or_default().map(|stored| stored.value),
            alarms: alarms.unwrap_or_default(),
        }
    }

    async fn local_member_serves(&mut self) -> bool {
        self.local_member = self.etcd.follow_local_member().await;
        self.etcd.local_member_serves().await
    }

    /// Takes the lock if `rule` allows, and keeps it only if `rule` still does under it.
    pub async fn take_turn(&mut self, purpose: Purpose, rule: fn(&Survey) -> Verdict) -> Turn {
        // Looking first spares etcd a lock that would only be given back.
        match rule(&self.survey().await) {
            Verdict::Clear => {}
            Verdict::Exempt(reason) => return Turn::Exempt(reason),
            Verdict::Wait(reason) => return Turn::Wait(reason),
        }
        let lock = match self.take_lock(purpose).await {
            Ok(lock) if lock.value.owner == self.me => lock,
            Ok(other) => return Turn::Wait(format!("its turn: {}", other.value)),
            Err(error) => return Turn::Wait(format!("etcd: {error}")),
        };
        let turn = match rule(&self.survey().await) {
            Verdict::Clear => return Turn::Taken(lock),
            Verdict::Exempt(reason) => Turn::Exempt(reason),
            Verdict::Wait(reason) => Turn::Wait(reason),
        };
        if lock.value.purpose == purpose {
            // If this fails, the next round finds the lock its own, or the lease ends it.
            let _ = self.give_back(&lock).await;
        }
        turn
    }

    /// Gives back this node's lock, if it has one for `purpose`.
    pub async fn finish(&self, purpose: Purpose) -> etcd::Result<()> {
        match self.etcd.lock().await? {
            Some(lock) if lock.value.owner == self.me && lock.value.purpose == purpose => {
                self.give_back(&lock).await
            }
            _ => Ok(()),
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

    async fn give_back(&self, lock: &Stored<Lock>) -> etcd::Result<()> {
        match lock.lease {
            0 => self.etcd.unlock(lock).await,
            lease => self.etcd.revoke(lease).await,
        }
    }

    /// Returns the lock as it then is, whoever has it.
    async fn take_lock(&self, purpose: Purpose) -> etcd::Result<Stored<Lock>> {
        let revision = match self.etcd.lock().await? {
            // This node's reboot covers a restart of its etcd, and must outlast it.
            Some(lock) if lock.value.owner != self.me || lock.value.purpose != purpose => {
                return Ok(lock);
            }
            Some(own) => own.revision,
            None => 0,
        };
        let lease = self.etcd.grant(LOCK_TTL).await?.id;
        let wanted = Lock {
            owner: self.me.clone(),
            purpose,
            since: Timestamp::now(),
        };
        let outcome = self.etcd.put_lock(revision, &wanted, lease).await;
        if !matches!(&outcome, Ok(Some(lock)) if lock.lease == lease) {
            // A put that timed out must not take the lock later, when nobody waits for it.
            let _ = self.etcd.revoke(lease).await;
        }
        outcome?.ok_or(etcd::Error::LeaseGone)
    }
}
