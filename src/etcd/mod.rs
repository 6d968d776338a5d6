//! etcd as one service: one client for each endpoint, deadlines, failover and the key layout.

mod endpoint;
mod identity;
mod keys;
mod lease;
mod lock;
mod members;
mod store;

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use etcd_client::Client;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Notify;
use tokio::time::sleep;

pub use lock::{Lock, Purpose};
pub use members::Voter;

use crate::config::{Cluster, Member};
use endpoint::{Answer, Endpoint};
use identity::Identity;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Says what was wrong with each endpoint. A write may still commit.
    #[error("{0}")]
    Unavailable(String),
    #[error("etcd's quota is full (alarm NOSPACE)")]
    NoSpace,
    #[error("the lease has expired or been revoked")]
    LeaseGone,
}

pub struct Etcd {
    /// Loopback first, then the other members, then this node's own address.
    endpoints: Vec<Endpoint>,
    identity: Identity,
    /// This node's entry among the configured members.
    local: Option<Member>,
    /// The endpoint that answered last.
    preferred: Cell<usize>,
    /// Fires when that endpoint fails or another replaces it.
    moved: Notify,
    /// How long one endpoint has before the next is asked too.
    hedge: Duration,
    timeout: Duration,
}

impl Etcd {
    /// Connects on first use, and only to the cluster that the config describes.
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let members = &cluster.etcd.members;
        let (local, remote): (Vec<_>, Vec<_>) = members.iter().partition(|member| member.is(host));
        let hosts = remote.iter().chain(&local).map(|member| member.address);
        let endpoint = |address| {
            Endpoint::new(format!(
                "http://{}",
                SocketAddr::new(address, cluster.etcd.port)
            ))
        };
        let beat = cluster.timing.renew_every().max(Duration::from_millis(250));
        Self {
            endpoints: [IpAddr::from(Ipv4Addr::LOCALHOST)]
                .into_iter()
                .chain(hosts)
                .map(endpoint)
                .collect(),
            identity: Identity::Members(members.clone()),
            local: local.first().copied().cloned(),
            preferred: Cell::new(0),
            moved: Notify::new(),
            hedge: beat / 2,
            timeout: (beat * 4).max(Duration::from_secs(2)),
        }
    }

    /// Returns the first answer from any member. The request may reach several, so it must be
    /// safe to repeat.
    async fn ask<T: Answer>(
        &self,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let count = self.endpoints.len();
        let first = self.preferred.get();
        let mut untried = (0..count).map(|offset| (first + offset) % count);
        let attempt = async |index: usize| {
            (
                index,
                self.endpoints[index]
                    .call(&self.identity, self.timeout, &request)
                    .await,
            )
        };
        let mut running = FuturesUnordered::new();
        let mut problems = vec![None; count];
        loop {
            running.extend(untried.next().map(&attempt));
            let finished = tokio::select! {
                biased;
                finished = running.next() => finished,
                () = sleep(self.hedge), if untried.len() > 0 => continue,
            };
            match finished {
                None => return Err(self.unavailable(problems)),
                Some((index, Err(Error::Unavailable(problem)))) => {
                    if index == self.preferred.get() {
                        self.moved.notify_waiters();
                    }
                    problems[index] = Some(problem);
                }
                Some((index, answer)) => {
                    if index != first {
                        self.prefer(index);
                    }
                    return answer;
                }
            }
        }
    }

    fn prefer(&self, index: usize) {
        let before = self.preferred.replace(index);
        if before != index {
            // Its connection may be a black hole, which TCP would take minutes to notice.
            self.endpoints[before].disconnect();
            self.moved.notify_waiters();
        }
    }

    fn unavailable(&self, problems: Vec<Option<String>>) -> Error {
        let each = self.endpoints.iter().zip(problems);
        let each: Vec<_> = each
            .filter_map(|(endpoint, problem)| Some(format!("{endpoint} {}", problem?)))
            .collect();
        Error::Unavailable(format!("no usable etcd: {}", each.join("; ")))
    }
}
