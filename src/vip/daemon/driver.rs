//! The driver performs the election's actions and brings back their results. It decides nothing.

use std::collections::BTreeSet;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;

use super::conflicts::{Conflicts, Step};
use super::helper::{Helper, Order, Outcome};
use super::lock;
use super::storage::Storage;
use crate::config::{Cluster, OnRestart};
use crate::etcd;
use crate::sys::clock::{self, Alarm};
use crate::sys::moment::Moment;
use crate::sys::monitor::Monitor;
use crate::sys::netlink::Netlink;
use crate::sys::{log, privileges};
use crate::vip::election::{Action, Election, Event, Role, Seed};
use crate::vip::lease::{Carry, Identity, lifetime};
use crate::vip::placement::Intent;
use crate::vip::state::{Flag, folders};
use crate::vip::store::{Secret, Store};

/// The addresses are listed this often even if the kernel has reported no change.
const LIST_EVERY: Duration = Duration::from_secs(5);

pub struct Driver {
    pub election: Election,
    pub store: Rc<Store>,
    /// This is the error of the last request to etcd that failed.
    pub etcd_error: Option<etcd::Error>,
    pub resigned_until: Moment,
    pub draining_until: Moment,
    pub conflicts: Conflicts,
    storage: Storage,
    cluster: Arc<Cluster>,
    requests: FuturesUnordered<LocalBoxFuture<'static, etcd::Result<Event>>>,
    /// This is true if the election has had an event since it was last polled.
    needs_poll: bool,
    helper: Helper,
    netlink: Netlink,
    monitor: Monitor,
    list_at: Moment,
    alarm: Alarm,
    _lock: File,
}

impl Driver {
    /// Takes charge of this node's VIPs. The process has no privileges when this returns.
    pub async fn start(cluster: &Cluster, me: &str, role: Role) -> Result<Self> {
        folders::prepare_runtime_folder()?;
        privileges::keep_only_network()?;
        let lock = lock::acquire().await?;
        let helper = Helper::spawn(cluster, &lock).await?;
        privileges::drop_all()?;
        log::spool()?;

        let cluster = Arc::new(cluster.clone());
        let addresses = cluster.vips.iter().map(|vip| vip.addresses.len());
        let (storage, persisted) = Storage::open(addresses.sum());
        Ok(Self {
            election: Election::new(
                cluster.clone(),
                me,
                role,
                persisted,
                random_seed()?,
                clock::now(),
            ),
            store: Rc::new(Store::new(&cluster, me)),
            etcd_error: None,
            resigned_until: Moment::default(),
            draining_until: Moment::default(),
            conflicts: Conflicts::new(&cluster, me),
            storage,
            cluster,
            requests: FuturesUnordered::new(),
            needs_poll: false,
            helper,
            monitor: Monitor::open().context("cannot follow the kernel's addresses")?,
            netlink: Netlink::open().context("cannot open a netlink socket")?,
            list_at: Moment::default(),
            alarm: Alarm::new()?,
            _lock: lock,
        })
    }

    pub fn handle(&mut self, event: Event) {
        self.election.handle(event, clock::now());
        self.needs_poll = true;
    }

    /// Does all that is due. After an error the process must exit: the kernel keeps single holder.
    pub async fn act(&mut self) -> Result<()> {
        self.observe()?;
        self.needs_poll = false;
        for action in self.election.poll(clock::now(), Timestamp::now()) {
            match action {
                Action::Fence(_) | Action::Send(_) => {}
                Action::Log(line) => log::info(line),
                Action::Save(persisted) => self.storage.save(persisted, clock::now())?,
                Action::Drop(addresses) => drop(self.order(Order::Drop(addresses)).await?),
                Action::Evict(placed) => drop(self.order(Order::Evict(placed)).await?),
                Action::Carry(orders) => self.carry(&orders).await?,
                Action::Write(changes) => {
                    self.request(async move |store, sent| {
                        Ok(Event::Written {
                            sent,
                            snapshot: store.write(&changes).await?,
                        })
                    });
                    self.flush().await;
                }
                Action::Read => self.request(async |store, sent| {
                    Ok(Event::Read {
                        sent,
                        snapshot: store.read().await?,
                    })
                }),
                Action::Heartbeat(lease) => {
                    let ttl = self.cluster.timing.lease_ttl();
                    self.request(async move |store, _| {
                        Ok(Event::Leased(store.etcd.heartbeat(lease, ttl).await.ok()))
                    });
                }
                Action::Probe(lease) => self.request(async move |store, _| {
                    let (remaining_s, granted_s) = store.etcd.time_to_live(lease).await?;
                    Ok(Event::LeaseTtl {
                        lease,
                        remaining_s,
                        granted_s,
                    })
                }),
            }
        }
        Ok(())
    }

    /// Takes the search for other machines with a VIP's address one step on, if one is due.
    pub async fn look_for_conflicts(&mut self) -> Result<()> {
        match self
            .conflicts
            .poll(clock::now(), |it| self.election.is_nobody_elses(it))
        {
            None => {}
            Some(Step::Probe(addresses)) => drop(self.order(Order::Probe(addresses)).await?),
            Some(Step::Listen) => {
                let answers = self.order(Order::Listen).await?.answers;
                self.conflicts.hear(&answers, clock::now(), |it| {
                    self.election.is_nobody_elses(it)
                });
            }
        }
        Ok(())
    }

    /// Returns when there may be something to do. Nothing is lost if it is cancelled.
    pub async fn wait(&mut self) -> Result<()> {
        if self.needs_poll {
            return Ok(());
        }
        let wake_at = self.election.wake_at();
        tokio::select! {
            error = self.helper.died() => return Err(error),
            changed = self.monitor.changed() => {
                changed?;
                self.list_at = Moment::default();
            }
            Some(reply) = self.requests.next() => self.receive(reply),
            rang = self.alarm.sleep_until(wake_at) => rang?,
        }
        Ok(())
    }

    fn receive(&mut self, reply: etcd::Result<Event>) {
        match reply {
            Ok(event) => self.handle(event),
            Err(error) => self.etcd_error = Some(error),
        }
    }

    /// Sends the new requests at once. Otherwise clients would wait in a handover while the log is
    /// written.
    async fn flush(&mut self) {
        while let Some(Some(reply)) = self.requests.next().now_or_never() {
            self.receive(reply);
        }
        tokio::task::yield_now().await;
    }

    /// Tells the election how things stand on this node.
    fn observe(&mut self) -> Result<()> {
        let now = clock::now();
        if self.list_at <= now {
            self.list_at = now + LIST_EVERY;
            let network = self
                .netlink
                .network()
                .context("cannot list the addresses")?;
            self.handle(Event::Network(network));
        }
        self.handle(Event::Intent(Intent {
            resigned: now < self.resigned_until,
            draining: now < self.draining_until,
            ..flagged_intent(&self.cluster)
        }));
        let fault = self.storage.fault(now)?;
        self.handle(Event::Storage(fault));
        Ok(())
    }

    async fn carry(&mut self, orders: &[Carry]) -> Result<()> {
        let refusals = self.order(Order::Carry(orders.into())).await?.refusals;
        // The helper leaves out an order whose time has passed.
        let now = clock::now();
        let timely = orders
            .iter()
            .filter(|it| lifetime(it.deadline, now).is_some());
        let accepted = timely
            .map(|it| it.address)
            .filter(|it| !refusals.contains_key(it));
        self.handle(Event::Carried(accepted.collect()));
        for (address, reason) in refusals {
            self.handle(Event::Refused { address, reason });
        }
        Ok(())
    }

    async fn order(&mut self, order: Order<'_>) -> Result<Outcome> {
        let outcome = self.helper.order(&order).await?;
        outcome.warnings.iter().for_each(log::warn);
        Ok(outcome)
    }

    fn request(
        &mut self,
        request: impl AsyncFnOnce(&Store, Moment) -> etcd::Result<Event> + 'static,
    ) {
        let (store, sent) = (self.store.clone(), clock::now());
        self.requests
            .push(async move { request(&store, sent).await }.boxed_local());
    }
}

fn random_seed() -> Result<Seed> {
    fn bytes<const N: usize>() -> Result<[u8; N]> {
        let mut bytes = [0; N];
        getrandom::fill(&mut bytes)
            .map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
        Ok(bytes)
    }
    Ok(Seed {
        claims: u128::from_ne_bytes(bytes()?),
        identity: Identity {
            token: u64::from_ne_bytes(bytes()?),
            secret: Secret { key: bytes()? },
        },
    })
}

/// Returns the part of the intent that commands have left as flags.
fn flagged_intent(cluster: &Cluster) -> Intent {
    let moving = cluster
        .vips
        .iter()
        .filter(|vip| vip.on_restart == OnRestart::Move);
    let services: BTreeSet<_> = moving.flat_map(|vip| &vip.services).collect();
    Intent {
        drained: Flag::drained().is_set(),
        stopped_services: services
            .into_iter()
            .filter(|unit| Flag::service_stopped(unit).is_set())
            .cloned()
            .collect(),
        ..Intent::default()
    }
}
