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
use super::helper::Helper;
use super::lock;
use super::orders::{Answer, Carried, Order};
use super::requests::Requests;
use super::storage::Storage;
use super::wishes::Wishes;
use crate::config::Timing;
use crate::config::model::Cluster;
use crate::etcd;
use crate::sys::clock::{self, Alarm};
use crate::sys::moment::Moment;
use crate::sys::monitor::Monitor;
use crate::sys::network::Network;
use crate::sys::packets::{self, Maps};
use crate::sys::{log, netlink, privileges};
use crate::vip::election::{Action, Election, Event, Role, Seed};
use crate::vip::lease::Identity;
use crate::vip::resource::packets::filters::{Coverage, Wanted};
use crate::vip::resource::packets::macs::VirtualMac;
use crate::vip::resource::packets::{Attachment, Tenures};
use crate::vip::resource::routing;
use crate::vip::state::folders;
use crate::vip::store::{Secret, Store};

/// The addresses are listed this often even if the kernel has reported no change.
const LIST_EVERY: Duration = Duration::from_secs(5);
/// The wishes that end by themselves, and the room under /run, are looked at this seldom, unless a
/// request comes or etcd has news. Neither this nor a listing wakes the daemon: each waits for the
/// election's next step.
const OBSERVE_EVERY: Duration = Duration::from_secs(1);
/// A daemon that parts gives a frozen helper only this long, as the addresses' lifetimes are running
/// out. `holdfast stopped` then does the same work with a new helper.
const PARTING_HELPER_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Driver {
    pub election: Election,
    pub store: Rc<Store>,
    /// A request that succeeds does not clear this.
    pub etcd_error: Option<etcd::Error>,
    pub wishes: Wishes,
    /// The election is next told about the intent and the storage at this time.
    pub observe_at: Moment,
    pub conflicts: Conflicts,
    role: Role,
    has_supervisor: bool,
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
    tenures: Tenures,
    attachment: Attachment,
    /// A process that leaves has no port.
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
        let stays = role != Role::Leave;
        let (classifier, maps) = match stays.then(packets::load) {
            Some(Ok((classifier, maps))) => (Some(classifier), Some(Ok(maps))),
            Some(Err(error)) => (None, Some(Err(error))),
            None => (None, None),
        };
        let has_filters = classifier.is_some();
        privileges::keep_only_network()?;
        let lock = lock::acquire().await?;
        let helper = Helper::spawn(cluster, me, &lock, classifier).await?;
        let port = stays.then(|| Port::open(cluster, me, cluster.timing.takeover().port));
        let has_routes = !routing::paths(cluster, me).is_empty();
        let monitor = Monitor::open(has_filters, has_routes);
        let monitor = monitor.context("cannot follow the kernel's addresses")?;
        privileges::drop_all()?;
        log::spool()?;
        let (maps, load_fault) = match maps.map(|it| it.and_then(Maps::if_writable)).transpose() {
            Ok(maps) => (maps, None),
            Err(error) => (None, Some(error)),
        };
        let (fence_maps, mac_maps) = maps.map(|it| (it.fence, it.macs)).unzip();

        let cluster = Arc::new(cluster.clone());
        let addresses = cluster.vips.iter().map(|vip| vip.addresses.len());
        let (storage, persisted) = Storage::open(addresses.sum());
        let store = Rc::new(Store::new(&cluster, me));
        let network = netlink::network().context("cannot list the addresses")?;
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
            wishes: Wishes::load(),
            observe_at: Moment::default(),
            conflicts: Conflicts::new(&cluster, me),
            role,
            has_supervisor: role == Role::Serve && cluster.needs_supervisor(),
            attachment: Attachment::new(fence_maps.is_some()),
            fence: Fence::new(fence_maps),
            tenures: Tenures::new(mac_maps, &VirtualMac::all(&cluster, me))?,
            storage,
            cluster,
            needs_poll: false,
            helper,
            removals_ordered: 0,
            removals_done: 0,
            monitor,
            port,
            list_at: Moment::default(),
            alarm: Alarm::new()?,
            _lock: lock,
        };
        driver.inherit(&network)?;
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
            answer = self.helper.answer() => self.conclude(answer?)?,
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

    /// Waits for the helper's earlier orders, and then removes all that the packet path has left.
    pub async fn clear_fence(&mut self) -> Result<()> {
        self.helper.order(Order::Filters(Wanted::Cleared))?;
        while let Some(check_at) = self.helper.wake_at() {
            tokio::select! {
                answer = self.helper.answer() => self.conclude(answer?)?,
                _ = self.alarm.sleep_until(check_at) => self.helper.check(clock::now())?,
            }
        }
        Ok(())
    }

    /// The last process's addresses keep their virtual MACs, and are fenced on every interface.
    fn inherit(&mut self, network: &Network) -> Result<()> {
        let now = clock::now();
        let addresses = network.addresses.iter();
        // The kernel rounds what is left of a lifetime down.
        let ends = addresses
            .filter(|it| it.marked && it.is_bounded())
            .map(|it| {
                (
                    it.address,
                    now + Duration::from_secs(u64::from(it.valid_s) + 1),
                )
            });
        self.tenures.set(ends.clone())?;
        let expiries = ends.map(|(address, end)| (address, end + Timing::KERNEL_MARGIN));
        self.fence.extend(expiries)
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
                let has_members = order.members.as_ref().map(|it| !it.is_empty());
                self.fence.perform(order)?;
                if has_members.is_some_and(|it| self.attachment.follow_members(it)) {
                    self.order_filters()?;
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
                self.tenures.end(&addresses)?;
                self.helper.order(Order::Drop(addresses))?;
            }
            Action::Evict(placed) => {
                self.removals_ordered += 1;
                self.helper.order(Order::Evict(placed))?;
            }
            Action::Carry(orders) => {
                let deadlines = orders.iter().map(|it| (it.address, it.deadline));
                self.fence.extend(deadlines.clone())?;
                self.tenures.set(deadlines)?;
                let needs_fence = self.attachment.is_relied_on(self.fence.has_addresses());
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
    fn conclude(&mut self, answer: Answer) -> Result<()> {
        match answer {
            Answer::Carried(carried) => self.report_carried(carried),
            Answer::Removed => {
                self.removals_done += 1;
                self.fence.dropped(self.removals_done)?;
            }
            Answer::Filters(coverage) => self.report_coverage(coverage),
            Answer::Listed(network, faults) => {
                self.handle(Event::Routing(faults));
                // The election would take an address that is on its way for one that has been removed.
                if self.helper.outstanding().any(Order::changes_addresses) {
                    self.helper.order(Order::List)?;
                } else {
                    self.handle(Event::Network(network));
                }
            }
            Answer::Probed => {}
            Answer::Heard(rivals) => {
                let is_nobody_elses = |it| self.election.is_nobody_elses(it);
                self.conflicts.hear(&rivals, clock::now(), is_nobody_elses);
            }
            Answer::Asked(answered) => self.handle(Event::Answered(answered)),
        }
        self.helper.proceed()
    }

    fn report_carried(&mut self, carried: Carried) {
        if let Some(coverage) = carried.coverage {
            self.report_coverage(coverage);
        }
        if carried.needs_listing {
            self.list_at = Moment::default();
        }
        self.handle(Event::Carried(carried.added.into_iter().collect()));
        for (address, reason) in carried.refusals {
            self.handle(Event::Refused { address, reason });
        }
    }

    fn report_coverage(&mut self, coverage: Coverage) {
        for status in self.attachment.record(coverage, clock::now()) {
            self.handle(Event::Fence(status));
        }
    }

    fn order_filters(&mut self) -> Result<()> {
        let wanted = self.attachment.wanted(self.fence.has_addresses());
        self.helper.order(Order::Filters(wanted))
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
            self.handle(Event::Intent(self.wishes.intent(now)));
            let fault = self.storage.fault(now)?;
            self.handle(Event::Storage(fault));
            if self.has_supervisor {
                self.handle(Event::Units(self.wishes.units()));
            }
        }
        Ok(())
    }

    /// Has the helper look at the filters and the addresses, if that is due.
    fn survey(&mut self, now: Moment) -> Result<()> {
        let is_due = self.list_at <= now;
        if self.attachment.is_look_due(is_due, now) {
            self.order_filters()?;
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
