//! etcd as one service: one client for each endpoint, deadlines, failover and the key layout.

mod credentials;
mod endpoint;
mod identity;
mod keys;
mod lease;
mod lock;
mod members;
mod store;
mod watch;

use std::cell::Cell;
use std::time::Duration;

use etcd_client::Client;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Notify;
use tokio::time::sleep;

pub use lock::{Lock, Purpose};
pub use members::Voter;

use crate::config::{Cluster, Member, is_loopback};
use credentials::Credentials;
use endpoint::{Access, Answer, Endpoint};
use identity::Identity;
use keys::Keys;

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
    #[error(
        "etcd denies permission; the user's role must cover the key prefix and any followed key"
    )]
    Denied,
    /// A fault on this node, and so the same for every endpoint.
    #[error("{0}")]
    Credentials(String),
}

pub struct Etcd {
    /// This node's own member first, if it has one.
    endpoints: Vec<Endpoint>,
    access: Access,
    keys: Keys,
    /// What this host would be called as a member.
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
        let settings = &cluster.etcd;
        let member = settings
            .members
            .iter()
            .find(|member| member.is(host))
            .cloned();
        let local = cluster.node(host).map(Member::from).or(member);
        let mut endpoints: Vec<_> = settings
            .endpoints
            .iter()
            .cloned()
            .map(Endpoint::new)
            .collect();
        if endpoints
            .iter()
            .any(|endpoint| is_loopback(endpoint.host()))
        {
            // When loopback does not answer, the same member's other address is the worst bet.
            endpoints.sort_by_key(|it| local.as_ref().is_some_and(|local| local.is(it.host())));
        } else {
            endpoints.sort_by_key(|it| !local.as_ref().is_some_and(|local| local.is(it.host())));
        }
        let identity = settings.cluster_id.map_or_else(
            || Identity::Members(settings.members.clone()),
            Identity::Cluster,
        );
        let beat = cluster.timing.renew_every().max(Duration::from_millis(250));
        Self {
            endpoints,
            access: Access {
                credentials: Credentials::new(settings),
                identity,
            },
            keys: Keys::new(&settings.prefix, cluster.followed_keys()),
            local,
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
                    .call(&self.access, self.timeout, &request)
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
                Some((_, Err(error @ Error::Credentials(_)))) if running.is_empty() => {
                    return Err(error);
                }
                Some((_, Err(Error::Credentials(_)))) => {}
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
