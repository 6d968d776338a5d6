//! This client makes etcd's endpoints one service, with deadlines and failover. It knows nothing of
//! the election.

pub mod certificate;
mod credentials;
mod endpoint;
mod identity;
pub mod kv;
mod leader;
mod lease;
mod lock;
mod members;
mod status;
mod watch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::Client;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Notify;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

pub use kv::Stored;
pub use leader::Leadership;
pub use lease::Lease;
pub use lock::{Lock, Purpose};
pub use members::{Voter, is_assigned_here, spare_voters};
pub use status::{classify, describe};

use crate::config::model::Cluster;
use crate::config::{Member, host_of, is_loopback};
use credentials::Credentials;
use endpoint::{Access, Answer, Endpoint};
use identity::Identity;

/// The records of a cluster at every limit fit in this many bytes, but not in gRPC's default of 4
/// MiB.
const LARGEST_REPLY: usize = 256 << 20;

/// A healthy member can take this long to answer, so a shorter hedge would only add load.
const SHORTEST_HEDGE: Duration = Duration::from_millis(50);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The text says what was wrong with each endpoint. A write may still commit.
    #[error("{0}")]
    Unavailable(String),
    /// This is [`Self::Unavailable`] when an endpoint answers for a cluster that the config does not
    /// describe.
    #[error("{0}")]
    WrongCluster(String),
    /// One endpoint is a learner, which serves no client.
    #[error("{0}")]
    Learner(String),
    #[error("etcd's quota is full (alarm NOSPACE)")]
    NoSpace,
    #[error("the lease has expired or been revoked")]
    LeaseGone,
    #[error(
        "etcd denies permission; the user's role must cover the key prefix and any followed key"
    )]
    Denied,
    #[error(
        "etcd denies the list of its members; 3.4.42, 3.5.28 and 3.6.9 show it to the root role alone, \
         so upgrade etcd or run `etcdctl user grant-role USER root`"
    )]
    MembersDenied,
    /// The fault is on this node, so it is the same for every endpoint.
    #[error("{0}")]
    Credentials(String),
}

pub struct Etcd {
    /// This node's own member comes first, if it has one.
    endpoints: Vec<Endpoint>,
    /// The voters advertise these further endpoints, which serve only to probe their health.
    advertised: RefCell<Vec<Rc<Endpoint>>>,
    access: Access,
    lock_key: String,
    /// This host would have this name and address as a member.
    local: Option<Member>,
    /// This is true if the config gives this node `etcd = false`.
    is_declared_outsider: bool,
    /// A request goes first to the endpoint at this index, which answered last.
    preferred: Cell<usize>,
    /// This fires when the preferred endpoint fails or another replaces it.
    moved: Notify,
    /// An endpoint has this long to answer before the next is asked too.
    hedge: Duration,
    /// This takes the place of `hedge` for a request that starts on an open connection.
    connected_hedge: Duration,
    timeout: Duration,
    /// This is the raft term of the last answer, or zero before the first.
    term: Sender<u64>,
}

impl Error {
    /// Returns whether the fault lies with one endpoint, so that another may serve.
    fn calls_for_failover(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_) | Self::WrongCluster(_) | Self::Learner(_)
        )
    }
}

impl Etcd {
    /// Makes a client that connects on first use, and only to the cluster that the config
    /// describes.
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let settings = &cluster.etcd;
        let (node, urls) = (cluster.node(host), &settings.endpoints);
        let member = settings.members.iter().find(|it| it.is(host)).cloned();
        let has_loopback = urls.iter().any(|url| is_loopback(host_of(url)));
        // The nodes declare the members only if loopback is among the endpoints.
        let is_declared_outsider = member.is_none() && node.is_some() && has_loopback;
        let local = node.map(Member::from).or(member);
        let mut endpoints = Vec::from_iter(urls.iter().cloned().map(Endpoint::new));
        let is_own = |it: &Endpoint| local.as_ref().is_some_and(|local| local.is(it.host()));
        // If loopback does not answer, the same member's other address is the least likely to, so
        // it goes last.
        endpoints.sort_by_key(|it| {
            if has_loopback {
                is_own(it)
            } else {
                !is_own(it)
            }
        });
        let identity = settings.cluster_id.map_or_else(
            || Identity::Members(settings.members.clone()),
            Identity::Cluster,
        );
        let renewal = cluster.timing.renew_every().max(Duration::from_millis(250));
        let hedge = renewal / 2;
        // A holder has half of `takeover` to remove a silent heir, and must get past two endpoints.
        let connected_hedge = (cluster.timing.takeover().after / 6).clamp(SHORTEST_HEDGE, hedge);
        Self {
            endpoints,
            advertised: RefCell::default(),
            access: Access {
                credentials: Credentials::new(settings),
                identity,
            },
            lock_key: format!("{}/v1/lock", settings.prefix),
            local,
            is_declared_outsider,
            preferred: Cell::new(0),
            moved: Notify::new(),
            hedge,
            connected_hedge,
            term: Sender::default(),
            timeout: (renewal * 4).max(Duration::from_secs(2)),
        }
    }

    /// Returns the first answer from any member. The request may reach several, so it must be
    /// safe to repeat.
    pub async fn ask<T: Answer>(
        &self,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        self.ask_slowly(1, request).await
    }

    /// Does what [`Self::ask`] does, for a request that takes etcd `weight` times as long as a
    /// small one.
    pub async fn ask_slowly<T: Answer>(
        &self,
        weight: u32,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let count = self.endpoints.len();
        let first = self.preferred.get();
        let extra = self.hedge * (weight - 1);
        let limit = self.timeout + extra;
        let hedge = match self.endpoints[first].is_connected() {
            true => self.connected_hedge + extra,
            false => self.hedge + extra,
        };
        let mut untried = (0..count).map(|offset| (first + offset) % count);
        let attempt = async |index: usize| {
            let answer = self.endpoints[index].call(&self.access, limit, &request);
            (index, answer.await)
        };
        let mut running = FuturesUnordered::new();
        let mut problems = vec![None; count];
        loop {
            running.extend(untried.next().map(&attempt));
            let finished = tokio::select! {
                biased;
                finished = running.next() => finished,
                () = sleep(hedge), if untried.len() > 0 => continue,
            };
            match finished {
                None => return Err(self.unavailable(problems)),
                Some((index, Err(problem))) if problem.calls_for_failover() => {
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
                    return answer.inspect(|it| self.note_term(it));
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

    fn unavailable(&self, problems: Vec<Option<Error>>) -> Error {
        let is_wrong_cluster = |it| matches!(it, &Some(Error::WrongCluster(_)));
        let kind = if problems.iter().any(is_wrong_cluster) {
            Error::WrongCluster
        } else {
            Error::Unavailable
        };
        let each = self.endpoints.iter().zip(problems);
        let each: Vec<_> = each
            .filter_map(|(endpoint, problem)| Some(format!("{endpoint} {}", problem?)))
            .collect();
        kind(format!("no usable etcd: {}", each.join("; ")))
    }
}
