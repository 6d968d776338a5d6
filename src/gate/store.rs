//! The gate's turns reach etcd only through this trait, so that the simulator can stand in for
//! etcd.

use std::time::Duration;

use crate::etcd::{Etcd, Lock, Result, Stored, Voter};

/// [`Etcd`]'s methods of the same names give the contracts.
pub trait Store {
    async fn follow_local_member(&mut self) -> Option<u64>;
    async fn local_member_serves(&self) -> bool;
    async fn voters(&self, local: Option<u64>) -> Result<Vec<Voter>>;
    async fn runs_no_voter(&self) -> bool;
    async fn alarms(&self) -> Result<Vec<String>>;
    async fn lock(&self) -> Result<Option<Stored<Lock>>>;
    async fn put_lock(
        &self,
        revision: i64,
        lock: &Lock,
        lease: i64,
    ) -> Result<Option<Stored<Lock>>>;
    async fn unlock(&self, lock: &Stored<Lock>) -> Result<()>;
    async fn grant(&self, ttl: Duration) -> Result<i64>;
    async fn revoke(&self, lease: i64) -> Result<()>;
}

impl Store for Etcd {
    async fn follow_local_member(&mut self) -> Option<u64> {
        Self::follow_local_member(self).await
    }

    async fn local_member_serves(&self) -> bool {
        Self::local_member_serves(self).await
    }

    async fn voters(&self, local: Option<u64>) -> Result<Vec<Voter>> {
        Self::voters(self, local).await
    }

    async fn runs_no_voter(&self) -> bool {
        Self::runs_no_voter(self).await
    }

    async fn alarms(&self) -> Result<Vec<String>> {
        Self::alarms(self).await
    }

    async fn lock(&self) -> Result<Option<Stored<Lock>>> {
        Self::lock(self).await
    }

    async fn put_lock(
        &self,
        revision: i64,
        lock: &Lock,
        lease: i64,
    ) -> Result<Option<Stored<Lock>>> {
        Self::put_lock(self, revision, lock, lease).await
    }

    async fn unlock(&self, lock: &Stored<Lock>) -> Result<()> {
        Self::unlock(self, lock).await
    }

    async fn grant(&self, ttl: Duration) -> Result<i64> {
        Ok(Self::grant(self, ttl).await?.id)
    }

    async fn revoke(&self, lease: i64) -> Result<()> {
        Self::revoke(self, lease).await
    }
}
