//! Leases tell who is probably alive. Single holder never rests on them.

use std::time::Duration;

use etcd_client::Client;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Error, Etcd, Result};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub id: i64,
    pub ttl_s: u64,
}

impl Etcd {
    pub async fn grant(&self, ttl: Duration) -> Result<Lease> {
        let ttl_s = ttl.as_secs();
        let grant = async |mut client: Client| client.lease_grant(ttl_s.cast_signed(), None).await;
        Ok(Lease {
            id: self.ask(grant).await?.id(),
            ttl_s,
        })
    }

    /// Keeps `lease` alive, or gets another if there is none or it is gone.
    pub async fn heartbeat(&self, lease: Option<Lease>, ttl: Duration) -> Result<Lease> {
        let Some(lease) = lease else {
            return self.grant(ttl).await;
        };
        // Opening the stream sends one keep-alive and waits for its reply. Replies carry no id,
        // so a stream that lived longer could credit an old reply to a new request.
        let once = async |mut client: Client| {
            let (sender, mut replies) = client.lease_keep_alive(lease.id).await?;
            // etcd counts a stream that is cancelled as an error, so this one is left to end.
            drop(sender);
            let end = async move { replies.message().await };
            tokio::spawn(timeout(self.timeout, end));
            Ok(())
        };
        match self.ask(once).await {
            Err(Error::LeaseGone) => self.grant(ttl).await,
            result => result.map(|()| lease),
        }
    }

    /// Returns the seconds that remain of a lease, which are negative once it is gone, and the
    /// seconds that were granted.
    pub async fn time_to_live(&self, lease: i64) -> Result<(i64, i64)> {
        let request = async |mut client: Client| client.lease_time_to_live(lease, None).await;
        let reply = self.ask(request).await?;
        Ok((reply.ttl(), reply.granted_ttl()))
    }

    /// Deletes the lease's keys, and makes any put that is still on its way fail.
    pub async fn revoke(&self, lease: i64) -> Result<()> {
        let request = async |mut client: Client| client.lease_revoke(lease).await;
        match self.ask(request).await {
            Ok(_) | Err(Error::LeaseGone) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
