//! Restarts of etcd and reboots of nodes share this one lock.

use std::fmt;

use etcd_client::{Client, Txn, TxnOp};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::kv::{put, reads, stored, unchanged};
use super::{Etcd, Result, Stored};
use crate::sys::clock::age_s;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub owner: String,
    pub purpose: Purpose,
    /// The owner's boot id tells a reboot that is to come from one that is over.
    #[serde(default)]
    pub boot: String,
    /// This time is shown to people, and decides nothing.
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Restart,
    Reboot,
}

impl Etcd {
    pub async fn lock(&self) -> Result<Option<Stored<Lock>>> {
        let read = async |mut client: Client| client.get(&*self.lock_key, None).await;
        Ok(self.ask(read).await?.kvs().first().map(stored))
    }

    /// Writes the lock if it is still at `revision`, and returns it as it then is.
    pub async fn put_lock(
        &self,
        revision: i64,
        lock: &Lock,
        lease: i64,
    ) -> Result<Option<Stored<Lock>>> {
        self.edit_lock(revision, put(&self.lock_key, lock, lease))
            .await
    }

    /// Frees this very lock, and leaves a later one alone.
    pub async fn unlock(&self, lock: &Stored<Lock>) -> Result<()> {
        self.edit_lock(lock.revision, TxnOp::delete(&*self.lock_key, None))
            .await
            .map(drop)
    }

    async fn edit_lock(&self, revision: i64, edit: TxnOp) -> Result<Option<Stored<Lock>>> {
        let read = TxnOp::get(&*self.lock_key, None);
        let txn = Txn::new()
            .when([unchanged(&self.lock_key, revision)])
            .and_then([edit, read.clone()])
            .or_else([read]);
        let send = async |mut client: Client| client.txn(txn.clone()).await;
        let reads = reads(&self.ask(send).await?);
        Ok(reads.iter().find_map(|it| it.kvs().first().map(stored)))
    }
}

impl Lock {
    pub fn is_from(&self, boot: &str) -> bool {
        !boot.is_empty() && self.boot == boot
    }

    pub fn age_s(&self) -> u64 {
        age_s(self.since)
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.purpose {
            Purpose::Restart => write!(out, "{} holds the lock to restart etcd", self.owner),
            Purpose::Reboot => write!(out, "{} holds the lock to reboot", self.owner),
        }
    }
}
