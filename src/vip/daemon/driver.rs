//! The driver performs the election's actions and brings back their results. It decides nothing,
//! and no action makes it wait.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use jiff::Timestamp;

use super::conflicts::{Conflicts, Step};
use super::datagrams::Port;
use super::fence::Fence;
use super::fence::filters::Wanted;
use super::helper::Helper;
use super::lock;
use super::orders::{Order, Outcome};
use super::requests::Requests;
use super::storage::Storage;
use super::supervisor;
use super::wishes::Wishes;
use crate::config::model::Cluster;
use crate::etcd;
use crate::sys::clock::{self, Alarm};
use crate::sys::moment::Moment;
use crate::sys::monitor::Monitor;
use crate::sys::{fence, log, netlink, privileges};
use crate::vip::election::{Action, Election, Event, Role, Seed};
use crate::vip::lease::{Carry, Identity, lifetime};
use crate::vip::resource::routing;
use crate::vip::state::folders;
use crate::vip::store::{Secret, Store};

/// The addresses are listed this often even if the kernel has reported no change.
const LIST_EVERY: Duration = Duration::from_secs(5);
/// The flags and the room under /run are looked at this seldom, unless a command asks or etcd
/// has news.
const OBSERVE_EVERY: Duration = Duration::from_millis(400);
/// A daemon that parts gives a frozen helper only this long, as the addresses' lifetimes are running
/// out. `holdfast stopped` then does the same work with a new helper.
const PARTING_HELPER_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Driver {
    pub election: Election,
    pub store: Rc<Store>,
    /// This is the error of the last request to etcd that failed.
    pub etcd_error: Option<etcd::Error>,
    pub wishes: Wishes,
    /// The election is next told about the intent and the storage at this time.
    pub observe_at: Moment,
    pub conflicts: Conflicts,
    role: Role,
    storage: Storage,
    cluster: Arc<Cluster>,
    requests: Requests,
    /// This is true if the election has had an event since it was last polled.
    needs_poll: bool,
    helper: Helper,
    /// The drops and evictions are numbered from one, and are done in that order.
    removals_ordered: u64,
    removals_done: u64,
    fence: Fence,
    port: Option<Port>,
    monitor: Monitor,
    list_at: Moment,
    alarm: Alarm,
    _lock: File,
}

impl Driver {
    /// Takes charge of this node's VIPs. The process has no privileges when this returns.
    pub async fn start(cluster: &Cluster, me: &str, role: Role) -> Result<Self> {
        folders::prepare_runtime_folder()?;
        let takeover = Some(cluster.timing.takeover()).filter(|_| role != Role::Leave);
        let (loaded, load_fault) = match takeover.map(|_| fence::load()).transpose() {
            Ok(loaded) => (loaded, None),
            Err(error) => (None, Some(error)),
        };
        let (classifier, maps) = loaded.unzip();
        privileges::keep_only_network()?;
        let lock = lock::acquire().await?;
        let helper = Helper::spawn(cluster, me, &lock, classifier).await?;
        let port = takeover.map(|it| Port::open(cluster, me, it.port));
        let has_routes = !routing::paths(cluster, me).is_empty();
        let monitor = Monitor::open(maps.is_some(), has_routes);
        let monitor = monitor.context("cannot follow the kernel's addresses")?;
        privileges::drop_all()?;
        log::spool()?;

        let cluster = Arc::new(cluster.clone());
        let addresses = cluster.vips.iter().map(|vip| vip.addresses.len());
        let (storage, persisted) = Storage::open(addresses.sum());
        let store = Rc::new(Store::new(&cluster, me));
        let network = netlink::network().context("cannot list the addresses")?;
        let fence = Fence::new(maps, &cluster, &network, clock::now())?;
        let mut driver = Self {
            election: Election::new(
                cluster.clone(),
                me,
                role,
                persisted,
                random_seed()?,
                clock::now(),
            ),
            requests: Requests::new(store.clone()),
            store,
            etcd_error: None,
            wishes: Wishes::default(),
            observe_at: Moment::default(),
            conflicts: Conflicts::new(&cluster, me),
            role,
            storage,
            cluster,
            needs_poll: false,
            helper,
            removals_ordered: 0,
            removals_done: 0,
            monitor,
            fence,
            port,
            list_at: Moment::default(),
            alarm: Alarm::new()?,
            _lock: lock,
        };
        driver.handle(Event::Network(network));
        if let Some(fault) = load_fault {
            // The causes can include pages from the kernel's verifier, which only the log can take.
            log::warn(format_args!("cannot load the fence: {fault:#}"));
            driver.handle(Event::Fence(Err(format!("cannot load the fence: {fault}"))));
        }
        Ok(driver)
    }

    pub fn handle(&mut self, event: Event) {
        self.election.handle(event, clock::now());
        self.needs_poll = true;
    }

    /// Tells the election that the process is about to exit.
    pub fn part(&mut self) {
        self.helper.timeout = PARTING_HELPER_TIMEOUT;
        self.handle(Event::Parting);
    }

    /// Returns whether the election has done its work, and every order and write has its answer.
    pub fn is_finished(&self) -> bool {
        self.election.is_finished()
            && !self.needs_poll
            && self.helper.outstanding().next().is_none()
            && !self.requests.is_writing()
    }

    /// Returns whether the kernel may still have an address that the election regards as gone.
    pub fn is_removing(&self) -> bool {
        self.helper.outstanding().any(Order::is_removal)
    }

    /// Does all that is due. After an error the process must exit: the kernel keeps single holder.
    pub async fn act(&mut self) -> Result<()> {
        self.observe(clock::now())?;
        let now = match &mut self.port {
            Some(port) => port.drain(&mut self.election),
            None => clock::now(),
        };
        self.needs_poll = false;
        for action in self.election.poll(now, Timestamp::now()) {
            self.perform(action)?;
        }
        self.survey(now)?;
        self.helper.check(now)?;
        if self.requests.release_writes(self.removals_done) {
            self.flush().await;
        }
        Ok(())
    }

    /// Takes the search for other machines with a VIP's address one step on, if one is due.
    pub fn look_for_conflicts(&mut self) -> Result<()> {
        let is_nobody_elses = |it| self.election.is_nobody_elses(it);
        match self.conflicts.poll(clock::now(), is_nobody_elses) {
            None => Ok(()),
            Some(Step::Probe(addresses)) => self.helper.order(Order::Probe(addresses)),
            Some(Step::Listen) => self.helper.order(Order::Listen),
        }
    }

    /// Returns when there may be something to do. Nothing is lost if it is cancelled.
    pub async fn wait(&mut self) -> Result<()> {
        if self.needs_poll {
            return Ok(());
        }
        let wake_at = self.election.wake_at();
        let wake_at = self.helper.wake_at().map_or(wake_at, |it| it.min(wake_at));
        let arrival = async { Some(self.port.as_ref()?.arrival().await) };
        tokio::select! {
            reply = self.helper.reply() => {
                let (order, outcome) = reply?;
                self.conclude(order, outcome)?;
            }
            changed = self.monitor.changed() => {
                let links = changed?;
                if !links.is_empty() {
                    self.handle(Event::LinksChanged(links));
                }
                self.list_at = Moment::default();
            }
            reply = self.requests.reply() => self.receive(reply),
            Some(arrived) = arrival => arrived?,
            rang = self.alarm.sleep_until(wake_at) => rang?,
        }
        Ok(())
    }

    /// Waits for the helper's earlier orders, and then removes all that the fence has left.
    pub async fn clear_fence(&mut self) -> Result<()> {
        self.helper.order(Order::Fence(Wanted::Cleared))?;
        while let Some(check_at) = self.helper.wake_at() {
            tokio::select! {
                reply = self.helper.reply() => {
                    let (order, outcome) = reply?;
                    self.conclude(order, outcome)?;
                }
                _ = self.alarm.sleep_until(check_at) => self.helper.check(clock::now())?,
            }
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Log(line) => log::info(line),
            Action::Save(persisted) => {
                self.storage.save(persisted, clock::now())?;
                self.observe_at = Moment::default();
            }
            // A process that leaves keeps the last one's fence until the addresses are gone.
            Action::Fence(_) if self.role == Role::Leave => {}
            Action::Fence(order) => {
                if self.fence.perform(order)? {
                    self.helper.order(Order::Fence(self.fence.wanted()))?;
                }
            }
            Action::Send(datagram) => {
                if let Some((port, secret)) = self.port.as_ref().zip(self.election.secret()) {
                    port.send(&datagram, &secret);
                }
            }
            Action::Drop(addresses) => {
                self.removals_ordered += 1;
                self.fence.close(&addresses, self.removals_ordered)?;
                self.helper.order(Order::Drop(addresses))?;
            }
            Action::Evict(placed) => {
                self.removals_ordered += 1;
                self.helper.order(Order::Evict(placed))?;
            }
            Action::Carry(orders) => {
                self.fence
                    .extend(orders.iter().map(|it| (it.address, it.deadline)))?;
                let needs_fence = self.fence.is_relied_on();
                self.helper.order(Order::Carry {
                    orders,
                    needs_fence,
                })?;
            }
            Action::Write(changes) => self.requests.hold_write(changes, self.removals_ordered),
            Action::Ask(addresses) => self.helper.order(Order::Ask(addresses))?,
            Action::Unforce(vip) => self.wishes.unforce(&vip),
            Action::Read => self.requests.read(),
            Action::Heartbeat(lease) => {
                let ttl = self.cluster.timing.lease_ttl();
                self.requests.heartbeat(lease, ttl);
            }
            Action::Probe(lease) => self.requests.probe(lease),
        }
        Ok(())
    }

    /// Takes in the helper's answer to an order, and only then gives it the next.
    fn conclude(&mut self, order: Order, mut outcome: Outcome) -> Result<()> {
        let now = clock::now();
        outcome.warnings.iter().for_each(log::warn);
        if let Some(coverage) = outcome.coverage.take() {
            let events = self.fence.record(coverage, now);
            events.into_iter().for_each(|it| self.handle(it));
        }
        if outcome.needs_listing {
            self.list_at = Moment::default();
        }
        if let Some(faults) = outcome.faults.take() {
            self.handle(Event::Routing(faults));
        }
        if let Some(network) = outcome.network.take() {
            // The election would take an address that is on its way for one that has been removed.
            if self.helper.outstanding().any(Order::changes_addresses) {
                self.helper.order(Order::List)?;
            } else {
                self.handle(Event::Network(network));
            }
        }
        match order {
            Order::Carry { orders, .. } => self.report_carried(&orders, outcome),
            Order::Drop(_) | Order::Evict(_) => {
                self.removals_done += 1;
                self.fence.dropped(self.removals_done)?;
            }
            Order::Listen => {
                let is_nobody_elses = |it| self.election.is_nobody_elses(it);
                self.conflicts.hear(&outcome.answers, now, is_nobody_elses);
            }
            Order::Ask(_) => self.handle(Event::Answered(outcome.answers.into_keys().collect())),
            Order::Fence(_) | Order::List | Order::Probe(_) => {}
        }
        self.helper.proceed()
    }

    fn report_carried(&mut self, orders: &[Carry], outcome: Outcome) {
        // The helper leaves out an order whose time has passed.
        let now = clock::now();
        let timely = orders
            .iter()
            .filter(|it| lifetime(it.deadline, now).is_some());
        let accepted = timely
            .map(|it| it.address)
            .filter(|it| !outcome.refusals.contains_key(it) && !outcome.unfenced.contains(it));
        self.handle(Event::Carried(accepted.collect()));
        for (address, reason) in outcome.refusals {
            self.handle(Event::Refused { address, reason });
        }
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
        while let Some(reply) = self.requests.reply().now_or_never() {
            self.receive(reply);
        }
        tokio::task::yield_now().await;
    }

    /// Tells the election how things stand on this node.
    fn observe(&mut self, now: Moment) -> Result<()> {
        if let Some(event) = self.port.as_mut().and_then(|it| it.bind(now)) {
            self.handle(event);
        }
        if self.observe_at <= now {
            self.observe_at = now + OBSERVE_EVERY;
            self.handle(Event::Intent(self.wishes.intent(&self.cluster, now)));
            let fault = self.storage.fault(now)?;
            self.handle(Event::Storage(fault));
            if self.role == Role::Serve && self.cluster.needs_supervisor() {
                self.handle(Event::Units(supervisor::last_word()));
            }
        }
        Ok(())
    }

    /// Has the helper look at the filters and the addresses, if that is due.
    fn survey(&mut self, now: Moment) -> Result<()> {
        let is_due = self.list_at <= now;
        if self.fence.is_retry_due(now) || is_due && self.fence.is_watched() {
            self.helper.order(Order::Fence(self.fence.wanted()))?;
        }
        if is_due {
            self.list_at = now + LIST_EVERY;
            self.helper.order(Order::List)?;
        }
        Ok(())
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
