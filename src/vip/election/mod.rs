//! Joins the leases to the placement. It is pure: events and the time go in, actions come out.
//!
//! Every reply from etcd, to a read or to a write, is a whole [`Snapshot`], and every decision is
//! made afresh from the newest. So a write that timed out needs no special care, and a watch only
//! saves time. `docs/safety.md` gives the argument.

mod arrivals;
mod beats;
mod challenges;
mod collection;
mod foreign;
mod interface;
mod links;
mod overrides;
mod problems;
mod report;
mod rivals;
mod step;
mod terms;
mod units;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

pub use crate::vip::lease::Override;
pub use interface::{Action, Event};
pub use problems::{Problem, ProblemKind, cluster_problems, off_subnet, renamed};
pub use report::{CheckReport, Handover, Report, VipReport};

use crate::config::model::{Cluster, Place, Vip};
use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::sys::network::Network;
use crate::vip::lease::datagram::AddressIndex;
use crate::vip::lease::{Identity, Leases, PersistedState, Promises, Reading, Stage};
use crate::vip::placement::{
    Evidence, Intent, Liveness, Refusals, Standing, Units, Verdicts, View, check_digest,
};
use crate::vip::store::history::Entry;
use crate::vip::store::{Fitness, News, Offer, Presence, Secret, Snapshot, Unarmed, millis};
use arrivals::{Arrival, Contact};
use beats::Beats;
use overrides::Link;
use terms::Readiness;
use writes::Pause;

/// Each process needs these random values. Tokens are public, so the secret is drawn apart.
#[derive(Clone, Copy, Debug)]
pub struct Seed {
    pub claims: u128,
    /// A node uses this one unless it has kept another since it booted.
    pub identity: Identity,
}

/// The role says what this process is here to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The process takes part in the whole election.
    Serve,
    /// The process runs between two daemons. It renews what is held, and changes nothing else.
    RenewOnce,
    /// The process gives everything up.
    Leave,
}

pub struct Election {
    cluster: Arc<Cluster>,
    /// Each address has the index of its VIP in the config.
    owners: BTreeMap<IpAddr, usize>,
    places: BTreeMap<IpAddr, Place>,
    me: String,
    role: Role,
    leases: Leases,
    /// This is the state as it was last saved.
    saved: PersistedState,
    network: Network,
    /// Each of the VIPs' interfaces that is down has been since this time.
    down_since: BTreeMap<String, Moment>,
    route_faults: BTreeMap<String, String>,
    units: Units,
    intent: Intent,
    verdicts: Verdicts,
    excuses: BTreeMap<String, String>,
    storage_fault: Option<String>,
    refusals: Refusals,
    /// The kernel is known to refuse these addresses now.
    barred: BTreeSet<IpAddr>,
    /// The kernel's last listing showed these problems.
    off_subnet: Vec<Problem>,
    /// This node last saw its own presence attached to this lease.
    published_with: Option<i64>,
    /// Another host with the same name last wrote over that presence at this time.
    duplicate_seen: Option<Moment>,
    /// The kernel last listed these addresses of the VIPs, and they have not been dropped since.
    listed: BTreeSet<IpAddr>,
    /// Each of these addresses is left to another program on this node until the given time.
    foreign_until: BTreeMap<IpAddr, Moment>,
    /// Peers should see this of the node. It has one offer for each VIP, in the config's order.
    presence: Presence,
    liveness: Liveness,
    /// Each VIP has one of these, in the config's order.
    standings: Vec<Standing>,
    readiness: Vec<Readiness>,
    beats: Beats,
    link: Link,
    contact: Contact,
    /// This is by the index of the VIP.
    arrivals: BTreeMap<usize, Arrival>,
    history: Vec<Entry>,
    /// The last poll had this date.
    wall: Timestamp,
    /// The process has been handing over to the next one since this time.
    parting_since: Option<Moment>,
    probed_leases: BTreeSet<i64>,
    pacing: Pacing,
    generation: u64,
    /// The next poll returns these lines for the log.
    log_lines: Vec<String>,
}

/// This says when each kind of request may next be sent.
#[derive(Default)]
struct Pacing {
    polled: Moment,
    read: Moment,
    /// Every VIP is looked at again at this time. Any event that changes something makes it due.
    review: Moment,
    reviewed: Moment,
    /// This node's wait for an address, or for a reply to a write, next ends at this time.
    take: Option<Moment>,
    /// Unless a datagram comes first, a peer or a holder counts as silent from this time.
    silence: Option<Moment>,
    /// This holds back the read that a watch calls for, and never the one that renews.
    reread: Pause,
    write: Pause,
    dismissal: Pause,
    challenge: Moment,
    /// At this time the node keeps its own lease alive, and asks about its peers' leases.
    heartbeat: Moment,
    heartbeat_in_flight: bool,
    /// The next heartbeat asks for a new lease, and does not keep the old one alive.
    replaces_lease: bool,
    /// A watch has seen this revision, and no read has been sent for it.
    watched: Option<i64>,
    /// This presence was last sent, and the same may be sent again at the given time.
    presence: Option<(Presence, Moment)>,
}

impl Election {
    /// No earlier process may be running at `now`. The election needs [`Event::Network`] and
    /// [`Event::Intent`] before it is first polled.
    pub fn new(
        cluster: Arc<Cluster>,
        me: &str,
        role: Role,
        saved: PersistedState,
        seed: Seed,
        now: Moment,
    ) -> Self {
        let mut persisted = saved.clone();
        persisted.lease.take_if(|lease| {
            role == Role::Serve && lease.ttl_s != cluster.timing.lease_ttl().as_secs()
        });
        let takeover = Some(cluster.timing.takeover());
        persisted.identity = takeover.map(|_| persisted.identity.unwrap_or(seed.identity));
        persisted.floor.take_if(|_| takeover.is_none());
        let owners = owners(&cluster);
        let promises = Promises::new(AddressIndex::new(owners.keys().copied()), now);
        let offer = |vip: &Vip| Offer {
            addresses: vip.addresses.clone(),
            fitness: Fitness::Ready,
            unarmed: Unarmed::default(),
            runs_units: vip.units().next().is_some(),
        };
        Self {
            owners,
            places: cluster.places(me),
            presence: Presence {
                renew_every_ms: millis(cluster.timing.renew_every()),
                offers: cluster.vips.iter().map(offer).collect(),
                duplicated: false,
                port: takeover.map(|it| it.port),
                ..Presence::default()
            },
            liveness: Liveness::default(),
            standings: vec![Standing::default(); cluster.vips.len()],
            readiness: vec![Readiness::default(); cluster.vips.len()],
            beats: Beats::default(),
            link: Link::default(),
            contact: Contact::default(),
            arrivals: BTreeMap::new(),
            history: Vec::new(),
            wall: Timestamp::UNIX_EPOCH,
            parting_since: (role == Role::RenewOnce).then_some(now),
            leases: Leases::new(me, cluster.timing, persisted, promises, seed.claims),
            cluster,
            me: me.to_owned(),
            role,
            saved,
            network: Network::default(),
            down_since: BTreeMap::new(),
            route_faults: BTreeMap::new(),
            units: Units::new(now),
            intent: Intent::default(),
            verdicts: Verdicts::new(),
            excuses: BTreeMap::new(),
            storage_fault: None,
            refusals: Refusals::default(),
            barred: BTreeSet::new(),
            off_subnet: Vec::new(),
            published_with: None,
            duplicate_seen: None,
            listed: BTreeSet::new(),
            foreign_until: BTreeMap::new(),
            probed_leases: BTreeSet::new(),
            pacing: Pacing::default(),
            generation: 0,
            log_lines: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Moment) {
        let is_news = match event {
            Event::Read { sent, snapshot } => {
                self.pacing.reread.answered(sent, now);
                self.apply_reply(snapshot, sent, now)
            }
            Event::Written { sent, snapshot } => {
                self.pacing.write.answered(sent, now);
                self.pacing.dismissal.answered(sent, now);
                self.apply_reply(snapshot, sent, now)
            }
            Event::Changed(News { revision, claims }) => {
                self.pacing.watched = Some(revision);
                let has_claims = !claims.is_empty();
                self.leases.apply_watch(claims, now);
                has_claims
            }
            Event::Leased(lease) => {
                self.pacing.heartbeat_in_flight = false;
                // A keep-alive needs a connection to etcd's leader. A grant, like a read, does not.
                let period = self.cluster.timing.renew_every() * 2;
                self.pacing.replaces_lease = !self.pacing.replaces_lease
                    && lease.is_none()
                    && self.leases.observed.heard_within(period, now);
                lease.is_some() && update(&mut self.leases.persisted.lease, lease)
            }
            Event::LeaseTtl {
                lease,
                remaining_s,
                granted_s,
            } => {
                let seen = &self.leases.observed.snapshot;
                self.liveness
                    .record_ttl(seen, lease, remaining_s, granted_s, now)
            }
            Event::Network(network) => self.apply_listing(network, now),
            Event::LinksChanged(links) => {
                self.announce_on(&links);
                false
            }
            Event::Routing(faults) => update(&mut self.route_faults, faults),
            Event::Units(report) => self.units.hear(report, now),
            Event::Intent(intent) => {
                if intent.forced != self.intent.forced {
                    self.link.forced_at = now;
                }
                update(&mut self.intent, intent)
            }
            Event::Verdicts(verdicts) => {
                let passing = verdicts.iter().filter(|(_, passes)| **passes);
                self.presence
                    .passed
                    .extend(passing.map(|(id, _)| check_digest(id)));
                update(&mut self.verdicts, verdicts)
            }
            Event::Excuses(excuses) => update(&mut self.excuses, excuses),
            Event::Storage(fault) => update(&mut self.storage_fault, fault),
            Event::Carried(mut addresses) => {
                addresses.retain(|&address| self.leases.held.acknowledge(address));
                for &address in &addresses {
                    self.refusals.clear(address);
                    self.note_carried(address, now);
                }
                !addresses.is_empty()
            }
            Event::Refused { address, reason } => {
                self.leases.drop_address(address);
                self.refusals.record(address, reason, now);
                true
            }
            Event::Received(datagram) => self.receive(datagram, now),
            Event::Port(fault) => update(&mut self.beats.port_fault, fault),
            Event::Fence(status) => update(&mut self.leases.fence.status, Some(status)),
            Event::LeadsEtcd(leads) => {
                self.beats.leads_etcd = leads;
                false
            }
            Event::Answered(addresses) => {
                self.hear_link(&addresses, now);
                false
            }
            Event::Versions(versions) => update(&mut self.presence.versions, Some(versions)),
            Event::Parting => {
                self.part(now);
                true
            }
        };
        if is_news {
            self.review();
        }
    }

    /// Returns a number that changes whenever [`Self::report`] may have.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Makes the next poll look at every VIP.
    fn review(&mut self) {
        self.pacing.review = Moment::default();
        self.generation += 1;
    }

    /// Returns whether a process that parts, or has a role other than [`Role::Serve`], has done its
    /// work.
    pub fn is_finished(&self) -> bool {
        let persisted = &self.leases.persisted;
        // While etcd is silent the terms cannot come off, and the promises are long already.
        let heard = self.last_answer().unwrap_or(self.leases.promises.started);
        let is_cut_off = heard + self.cluster.timing.renew_every() * 4 <= self.pacing.polled;
        let has_parted = !persisted.has_terms() || is_cut_off;
        let is_done = |it| self.leases.held.carries(it) || self.barred.contains(&it);
        match self.role {
            Role::Serve => self.parting_since.is_some() && has_parted,
            Role::RenewOnce => {
                let overridden = self.leases.overrides.keys().copied();
                has_parted && persisted.at(Stage::Held).chain(overridden).all(is_done)
            }
            Role::Leave => persisted
                .own_claims
                .values()
                .all(|it| it.stage == Stage::Sought),
        }
    }

    /// Returns the key for datagrams, once this node has heard from etcd since it booted.
    pub fn secret(&self) -> Option<Secret> {
        let persisted = &self.leases.persisted;
        persisted.floor.and(persisted.identity).map(|it| it.secret)
    }

    /// Returns how many authentic datagrams were ignored because they were repeated or too old.
    pub fn replays(&self) -> u64 {
        self.beats.replays
    }

    pub fn lease(&self) -> Option<Lease> {
        self.leases.persisted.lease
    }

    /// Takes in a reply from etcd, and returns whether the records have changed.
    fn apply_reply(&mut self, snapshot: Arc<Snapshot>, sent: Moment, now: Moment) -> bool {
        let (lost_at, is_regained) = (self.last_answer(), !self.in_touch(now));
        let before = self.leases.observed.snapshot.clone();
        let (reading, lost) = self.leases.apply_reply(snapshot, sent, now);
        match reading {
            Reading::Stale => return false,
            Reading::Rewound => {
                self.published_with = None;
                self.note_restore(&lost, now);
            }
            Reading::Unchanged | Reading::Changed => {}
        }
        if is_regained {
            self.contact = Contact {
                regained_at: now,
                lost_at,
            };
        }
        self.look_for_duplicate(now);
        lost.into_iter().for_each(|it| self.note_loss(it));
        let is_news = reading != Reading::Unchanged;
        if is_news {
            self.liveness.forget_unused(&self.leases.observed.snapshot);
            self.announce_over_returned_peers(&before);
        }
        is_news
            || self.parting_since.is_some()
            || self.is_asking()
            || !self.leases.overrides.is_empty()
    }

    /// A peer that gets a new lease may have been paused, and have answered ARP as it woke.
    fn announce_over_returned_peers(&mut self, before: &Snapshot) {
        let mut nodes = self.leases.observed.snapshot.nodes.iter();
        let had = |name: &str, lease| before.nodes.get(name).is_some_and(|it| it.lease == lease);
        if nodes.any(|(name, it)| *name != self.me && !had(name, it.lease)) {
            for &address in self.places.keys() {
                self.leases.held.announce_now(address);
            }
        }
    }

    /// Logs that a claim is lost, and tells a prepared move from a takeover.
    fn note_loss(&mut self, address: IpAddr) {
        // The new holder may be waiting for this node's word that it has let go.
        self.beats.hurry();
        if self
            .leases
            .observed
            .is_as_restored(address, self.pacing.polled)
        {
            let line = format!("dropping {address}: the restored etcd lacks this node's claim");
            return self.log_lines.push(line);
        }
        let seen = &self.leases.observed.snapshot;
        let taker = seen.claim(address).map(|it| &it.holder);
        let is_planned = |&(vip, taker): &(usize, &String)| {
            let mut addresses = self.cluster.vips[vip].addresses.iter();
            addresses.any(|it| seen.moves.get(it).is_some_and(|it| it.value.to == *taker))
        };
        let vip = self.owners.get(&address).copied();
        let Some((vip, target)) = vip.zip(taker).filter(is_planned) else {
            let cause = taker.map_or("it was deleted".to_owned(), |it| {
                format!("{it} has taken it")
            });
            let line =
                format!("dropping {address}: the claim is no longer this node's, as {cause}");
            return self.log_lines.push(line);
        };
        if update(&mut self.standings[vip].handed_to, Some(target.clone())) {
            let name = &self.cluster.vips[vip].name;
            let line = format!("{name}: giving it up: a move to {target} was asked for");
            self.log_lines.push(line);
        }
    }

    /// Only a host with the same name writes this node's presence on another lease.
    fn look_for_duplicate(&mut self, now: Moment) {
        let Some(stored) = self.leases.observed.snapshot.nodes.get(&self.me) else {
            return;
        };
        if self
            .leases
            .persisted
            .lease
            .is_some_and(|own| own.id == stored.lease)
        {
            self.published_with = Some(stored.lease);
        } else if self.published_with.is_some_and(|own| own != stored.lease) {
            self.duplicate_seen = Some(now);
        }
    }

    fn evidence(&self, now: Moment) -> Evidence<'_> {
        Evidence {
            me: &self.me,
            network: &self.network,
            down_since: &self.down_since,
            units: &self.units,
            intent: &self.intent,
            verdicts: &self.verdicts,
            passed: &self.presence.passed,
            seen: self
                .leases
                .observed
                .received
                .map(|_| &*self.leases.observed.snapshot),
            refusals: &self.refusals,
            storage_fault: self.storage_fault.as_deref(),
            now,
        }
    }

    fn views(&self, now: Moment) -> impl Iterator<Item = View<'_>> {
        (0..self.standings.len()).map(move |index| self.view(index, now))
    }

    fn view(&self, index: usize, now: Moment) -> View<'_> {
        View {
            me: &self.me,
            index,
            vip: &self.cluster.vips[index],
            fitness: &self.presence.offers[index].fitness,
            standing: &self.standings[index],
            liveness: &self.liveness,
            timing: self.cluster.timing,
            observed: &self.leases.observed,
            persisted: &self.leases.persisted,
            promises: &self.leases.promises,
            now,
        }
    }

    /// Returns whether etcd has answered recently enough to act on what it said.
    fn in_touch(&self, now: Moment) -> bool {
        self.leases
            .observed
            .heard_within(self.cluster.timing.renew_every() * 4, now)
    }
}

/// Returns whether the value differs from the one that it replaces.
fn update<T: PartialEq>(place: &mut T, value: T) -> bool {
    let differs = *place != value;
    *place = value;
    differs
}

/// Maps each address to the index in `cluster.vips` of the VIP that lists it.
pub fn owners(cluster: &Cluster) -> BTreeMap<IpAddr, usize> {
    let vips = cluster.vips.iter().enumerate();
    vips.flat_map(|(index, vip)| vip.addresses.iter().map(move |&address| (address, index)))
        .collect()
}
