//! Models an etcd cluster, its lock and the network to it, on tokio's virtual clock.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::etcd::{Error, Lock, Result, Stored, Voter};
use crate::gate::store::Store;
use crate::testing::trace::Trace;

const TIMEOUT: Duration = Duration::from_secs(2);

pub type Shared = Rc<RefCell<Cluster>>;

pub struct Cluster {
    pub rng: Rng,
    pub trace: Trace,
    pub members: Vec<Member>,
    pub lock: Option<Stored<Lock>>,
    /// This is the chance that a message is lost or very late, or that its sender stalls.
    pub glitch_rate: f64,
    /// This counts the locks that were not given back before etcd ended their leases.
    pub lost_locks: u32,
    began: Instant,
    revision: i64,
    /// Each lease has the time at which it ends.
    leases: BTreeMap<i64, Instant>,
}

#[derive(Default)]
pub struct Member {
    pub boots: u32,
    /// This task is `holdfast rebooted`, which the next reboot ends.
    pub rebooted: Option<JoinHandle<()>>,
    pub stopped: bool,
    /// The member is down or cut off while any of this many faults lasts.
    pub failures: u32,
    /// The member last ceased to serve at this time, in a way that no gate could have foreseen.
    pub failed_at: Option<Instant>,
    /// Its node last took the lock at this time.
    pub locked_at: Option<Instant>,
    /// etcd ended the lease of that lock at this time, whether early or on time.
    pub lock_lost_at: Option<Instant>,
}

/// Each process has a client of its own.
pub struct Client {
    pub cluster: Shared,
    pub node: usize,
    /// The process last began to read the lock at this time, as each survey does.
    pub looked_at: Cell<Option<Instant>>,
}

pub fn name(node: usize) -> String {
    format!("n{}", node + 1)
}

impl Member {
    /// Notes that the member is about to fail. One that is down already is no surprise to a gate.
    pub fn note_failure(&mut self) {
        if self.runs() {
            self.failed_at = Some(Instant::now());
        }
    }

    pub fn runs(&self) -> bool {
        !self.stopped && self.failures == 0
    }
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let size = [3, 3, 3, 4, 5][rng.usize(..5)];
        Self {
            rng,
            trace: Trace::new(seed),
            members: (0..size).map(|_| Member::default()).collect(),
            lock: None,
            glitch_rate: 0.0,
            lost_locks: 0,
            began: Instant::now(),
            revision: 0,
            leases: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, node: usize, line: impl Display) {
        let line = format_args!("{}: {line}", name(node));
        self.trace.note(self.began.elapsed(), line);
    }

    pub fn millis(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.rng.u64(1..=most))
    }

    pub fn is_majority(&self, count: usize) -> bool {
        count * 2 > self.members.len()
    }

    /// Ends the leases that are `chosen` by their expiry, although their owners have not revoked
    /// them.
    pub fn end_leases(&mut self, chosen: impl Fn(Instant) -> bool) {
        self.leases.retain(|_, &mut ends| !chosen(ends));
        if let Some(node) = self.drop_orphan() {
            self.members[node].lock_lost_at = Some(Instant::now());
            self.lost_locks += 1;
            self.note(node, "etcd ends the lease of its lock");
        }
    }

    pub fn expire_leases(&mut self) {
        let now = Instant::now();
        self.end_leases(|ends| ends <= now);
    }

    /// Deletes the lock if its lease is gone, and returns whose it was.
    fn drop_orphan(&mut self) -> Option<usize> {
        let orphan =
            |lock: &mut Stored<Lock>| lock.lease != 0 && !self.leases.contains_key(&lock.lease);
        let owner = self.lock.take_if(orphan)?.value.owner;
        (0..self.members.len()).find(|&node| name(node) == owner)
    }

    fn has_quorum(&self) -> bool {
        self.is_majority(self.members.iter().filter(|it| it.runs()).count())
    }

    fn serves(&self, node: usize) -> bool {
        self.members[node].runs() && self.has_quorum()
    }

    fn glitches(&mut self) -> bool {
        self.rng.f64() < self.glitch_rate
    }

    fn lock_revision(&self) -> i64 {
        self.lock.as_ref().map_or(0, |lock| lock.revision)
    }
}

impl Client {
    /// Has etcd apply `request` at most once, though perhaps after this has given up on it.
    async fn ask<T>(&self, request: impl FnOnce(&mut Cluster) -> Result<T> + 'static) -> Result<T> {
        let node = self.node;
        let apply = move |cluster: &mut Cluster| {
            cluster.expire_leases();
            (cluster.has_quorum() && cluster.members[node].failures == 0).then(|| request(cluster))
        };
        let answer = if self.glitches() {
            let (cluster, delay) = (self.cluster.clone(), self.millis(20_000));
            if delay.as_millis() % 2 == 0 {
                spawn_local(async move {
                    sleep(delay).await;
                    apply(&mut cluster.borrow_mut());
                });
            }
            None
        } else {
            self.pause().await;
            let answer = apply(&mut self.cluster.borrow_mut());
            answer.filter(|_| !self.glitches())
        };
        let Some(answer) = answer else {
            sleep(TIMEOUT).await;
            return Err(Error::Unavailable("no answer".to_owned()));
        };
        self.pause().await;
        answer
    }

    /// Sleeps for the network's delay, or for a stall that may outlast the lock.
    async fn pause(&self) {
        let stalls = self.glitches();
        let most = if stalls && self.glitches() {
            200_000
        } else if stalls {
            3_000
        } else {
            4
        };
        sleep(self.millis(most)).await;
    }

    fn glitches(&self) -> bool {
        self.cluster.borrow_mut().glitches()
    }

    fn millis(&self, most: u64) -> Duration {
        self.cluster.borrow_mut().millis(most)
    }
}

impl Store for Client {
    async fn follow_local_member(&mut self) -> Option<u64> {
        let runs = self.cluster.borrow().members[self.node].runs();
        runs.then_some(self.node as u64)
    }

    async fn local_member_serves(&self) -> bool {
        let node = self.node;
        let serves = self.ask(move |cluster| Ok(cluster.serves(node)));
        serves.await.unwrap_or(false)
    }

    /// Asks each member at a moment of its own, as the real client does.
    async fn voters(&self, _: Option<u64>) -> Result<Vec<Voter>> {
        let count = self.ask(|cluster| Ok(cluster.members.len())).await?;
        let voter = async |node| {
            let serves = self.ask(move |cluster| Ok(cluster.serves(node))).await;
            Voter {
                id: node as u64,
                name: name(node),
                healthy: serves.unwrap_or(false),
                local: node == self.node,
            }
        };
        Ok(futures_util::future::join_all((0..count).map(voter)).await)
    }

    async fn runs_no_voter(&self) -> bool {
        false
    }

    async fn alarms(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn lock(&self) -> Result<Option<Stored<Lock>>> {
        self.looked_at.set(Some(Instant::now()));
        self.ask(|cluster| Ok(cluster.lock.clone())).await
    }

    async fn put_lock(
        &self,
        revision: i64,
        lock: &Lock,
        lease: i64,
    ) -> Result<Option<Stored<Lock>>> {
        let (node, value) = (self.node, lock.clone());
        self.ask(move |cluster| {
            if lease != 0 && !cluster.leases.contains_key(&lease) {
                return Err(Error::LeaseGone);
            }
            if cluster.lock_revision() == revision {
                cluster.note(
                    node,
                    format_args!("takes the lock for a {:?}, on lease {lease}", value.purpose),
                );
                cluster.revision += 1;
                let revision = cluster.revision;
                cluster.lock = Some(Stored {
                    value,
                    revision,
                    lease,
                });
                if lease != 0 {
                    let member = &mut cluster.members[node];
                    (member.locked_at, member.lock_lost_at) = (Some(Instant::now()), None);
                }
            }
            Ok(cluster.lock.clone())
        })
        .await
    }

    async fn unlock(&self, lock: &Stored<Lock>) -> Result<()> {
        let (node, revision) = (self.node, lock.revision);
        self.ask(move |cluster| {
            if cluster
                .lock
                .take_if(|lock| lock.revision == revision)
                .is_some()
            {
                cluster.note(node, "deletes the lock");
            }
            Ok(())
        })
        .await
    }

    async fn grant(&self, ttl: Duration) -> Result<i64> {
        self.ask(move |cluster| {
            cluster.revision += 1;
            cluster
                .leases
                .insert(cluster.revision, Instant::now() + ttl);
            Ok(cluster.revision)
        })
        .await
    }

    async fn revoke(&self, lease: i64) -> Result<()> {
        self.ask(move |cluster| {
            cluster.leases.remove(&lease);
            if let Some(owner) = cluster.drop_orphan() {
                cluster.note(owner, "gives the lock back");
            }
            Ok(())
        })
        .await
    }
}
