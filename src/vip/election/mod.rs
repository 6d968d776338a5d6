//! Joins the leases to the placement. It is pure: events and the time go in, actions come out.
//!
//! Every reply from etcd, to a read or to a write, is a whole [`Snapshot`], and every decision is
//! made afresh from the newest. So a write that timed out needs no special care, and a watch only
//! saves time. `docs/safety.md` gives the argument.

mod collection;
mod problems;
mod report;
mod step;
mod suspicion;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use problems::{Problem, ProblemKind, cluster_problems, off_subnet};
pub use report::{CheckReport, Handover, Report, VipReport};

use crate::config::{Cluster, Vip};
use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed};
use crate::vip::lease::{Carry, Leases, PersistedState, Reading, Stage};
use crate::vip::placement::{Evidence, Intent, Liveness, Refusals, Standing, Verdicts, View};
use crate::vip::store::{Change, Fitness, News, Offer, Presence, Snapshot, millis};
use writes::Pause;

/// What this process is here to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The whole election.
    Serve,
    /// Renew what is held and change nothing else, between two daemons.
    RenewOnce,
    /// Give everything up.
    Leave,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The reply to [`Action::Read`], which was issued at `sent`.
    Read {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    /// The reply to [`Action::Write`], whether or not its guards held.
    Written {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    Changed(News),
    /// The reply to [`Action::Heartbeat`]: the lease that is now alive, if etcd answered.
    Leased(Option<Lease>),
    /// The reply to [`Action::Probe`].
    LeaseTtl {
        lease: i64,
        remaining_s: i64,
        granted_s: i64,
    },
    Network(Network),
    Intent(Intent),
    Verdicts(Verdicts),
    /// Why each check that is failing still counts as passing, by the check's id.
    Excuses(BTreeMap<String, String>),
    /// Why this node cannot store its state, or that it can.
    Storage(Option<String>),
    /// The kernel has accepted these parts of an [`Action::Carry`].
    Carried(Vec<IpAddr>),
    /// The kernel would not add an address.
    Refused {
        address: IpAddr,
        reason: String,
    },
}

/// To be carried out in order. Safety needs `Save` and `Drop` to have succeeded before the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Log(String),
    Save(PersistedState),
    /// Remove these addresses from every interface.
    Drop(Vec<IpAddr>),
    /// Remove this one copy of an address.
    Evict(Placed),
    Carry(Vec<Carry>),
    Write(Vec<Change>),
    Read,
    /// Keep this lease alive, or get a new one if there is none.
    Heartbeat(Option<Lease>),
    /// Ask how much of a peer's lease remains.
    Probe(i64),
}

pub struct Election {
    cluster: Arc<Cluster>,
    /// Each address has the index of its VIP in the config.
    owners: BTreeMap<IpAddr, usize>,
    me: String,
    role: Role,
    leases: Leases,
    /// The state as it was last saved.
    saved: PersistedState,
    network: Network,
    intent: Intent,
    verdicts: Verdicts,
    excuses: BTreeMap<String, String>,
    storage_fault: Option<String>,
    refusals: Refusals,
    /// The addresses that the kernel is known to refuse now.
    barred: BTreeSet<IpAddr>,
    /// Found in the kernel's last listing.
    off_subnet: Vec<Problem>,
    /// The lease with which this node last saw its own presence.
    published_with: Option<i64>,
    /// When another host last wrote over that presence.
    namesake_seen: Option<Moment>,
    /// The VIPs' addresses that the kernel last listed, less those dropped since.
    listed: BTreeSet<IpAddr>,
    /// Peers should see this of the node. It has one offer for each VIP, in the config's order.
    presence: Presence,
    liveness: Liveness,
    /// In the order of the config's VIPs.
    standings: Vec<Standing>,
    leases_of_interest: BTreeSet<i64>,
    pace: Pace,
    generation: u64,

    notes: Vec<String>,
}

/// When each kind of request may next be sent.
#[derive(Default)]
struct Pace {
    polled: Moment,
    read: Moment,
    /// When to look at every VIP again. Any event that changes something makes it due.
    review: Moment,
    /// When this node's wait for an address next ends.
    take: Option<Moment>,
    /// Holds back the read that a watch calls for, and never the one that renews.
    reread: Pause,
    write: Pause,
    dismissal: Pause,
    challenge: Moment,
    /// When to ask after leases: this node's own and its peers'.
    beat: Moment,
    heartbeat_in_flight: bool,
    /// The newest revision that a watch has seen and no read has been sent for.
    watched: Option<i64>,
    /// What was last sent as this node's presence, and when the same may be sent again.
    presence: Option<(Presence, Moment)>,
}

impl Election {
    /// `seed` must be random. Give it [`Event::Network`] and [`Event::Intent`] before it is polled.
    pub fn new(
        cluster: Arc<Cluster>,
        me: &str,
        role: Role,
        saved: PersistedState,
        seed: u128,
    ) -> Self {
        let mut persisted = saved.clone();
        persisted.lease.take_if(|lease| {
            role == Role::Serve && lease.ttl_s != cluster.timing.lease_ttl().as_secs()
        });
        let offer = |vip: &Vip| Offer {
            addresses: vip.addresses.clone(),
            fitness: Fitness::Ready,
        };
        Self {
            owners: owners(&cluster),
            presence: Presence {
                renew_every_ms: millis(cluster.timing.renew_every()),
                offers: cluster.vips.iter().map(offer).collect(),
                duplicated: false,
            },
            liveness: Liveness::default(),
            standings: vec![Standing::default(); cluster.vips.len()],
            leases: Leases::new(me, cluster.timing, persisted, seed),
            cluster,
            me: me.to_owned(),
            role,
            saved,
            network: Network::default(),
            intent: Intent::default(),
            verdicts: Verdicts::new(),
            excuses: BTreeMap::new(),
            storage_fault: None,
            refusals: Refusals::default(),
            barred: BTreeSet::new(),
            off_subnet: Vec::new(),
            published_with: None,
            namesake_seen: None,
            listed: BTreeSet::new(),
            leases_of_interest: BTreeSet::new(),
            pace: Pace::default(),
            generation: 0,
            notes: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Moment) {
        let is_news = match event {
            Event::Read { sent, snapshot } => {
                self.pace.reread.answered(sent, now);
                self.learn(snapshot, sent, now)
            }
            Event::Written { sent, snapshot } => {
                self.pace.write.answered(sent, now);
                self.pace.dismissal.answered(sent, now);
                self.learn(snapshot, sent, now)
            }
            Event::Changed(News { revision, claims }) => {
                self.pace.watched = Some(revision);
                let has_claims = !claims.is_empty();
                self.leases.overhear(claims, now);
                has_claims
            }
            Event::Leased(lease) => {
                self.pace.heartbeat_in_flight = false;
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
            Event::Network(network) => self.survey(network, now),
            Event::Intent(intent) => update(&mut self.intent, intent),
            Event::Verdicts(verdicts) => update(&mut self.verdicts, verdicts),
            Event::Excuses(excuses) => update(&mut self.excuses, excuses),
            Event::Storage(fault) => update(&mut self.storage_fault, fault),
            Event::Carried(mut addresses) => {
                addresses.retain(|&address| self.leases.held.acknowledge(address));
                addresses.iter().for_each(|&it| self.refusals.clear(it));
                !addresses.is_empty()
            }
            Event::Refused { address, reason } => {
                self.leases.drop_address(address);
                self.refusals.record(address, reason, now);
                true
            }
        };
        if is_news {
            self.review();
        }
    }

    /// It differs whenever [`Self::report`] may.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Makes the next poll look at every VIP.
    fn review(&mut self) {
        self.pace.review = Moment::default();
        self.generation += 1;
    }

    /// Whether a process with a role other than [`Role::Serve`] has done its work.
    pub fn is_finished(&self) -> bool {
        let mut own_claims = self.leases.persisted.own_claims.iter();
        match self.role {
            Role::Serve => false,
            Role::RenewOnce => self
                .leases
                .persisted
                .at(Stage::Held)
                .all(|it| self.leases.held.carries(it) || self.barred.contains(&it)),
            Role::Leave => own_claims.all(|(_, own_claim)| own_claim.stage == Stage::Sought),
        }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.leases.persisted.lease
    }

    /// Returns whether the records have changed.
    fn learn(&mut self, snapshot: Arc<Snapshot>, sent: Moment, now: Moment) -> bool {
        let (reading, lost) = self.leases.learn(snapshot, sent, now);
        match reading {
            Reading::Stale => return false,
            Reading::Rewound => {
                self.published_with = None;
                self.notes.push(
                    "etcd has gone back to an earlier state; taking nothing until every old claim has run out"
                        .to_owned(),
                );
            }
            Reading::Unchanged | Reading::Current => {}
        }
        self.look_for_namesake(now);
        let note = |address| format!("dropping {address}: the claim is no longer this node's");
        self.notes.extend(lost.into_iter().map(note));
        let is_news = reading != Reading::Unchanged;
        if is_news {
            self.liveness.forget_unused(&self.leases.observed.snapshot);
        }
        is_news
    }

    /// Only a host with the same name writes this node's presence on another lease.
    fn look_for_namesake(&mut self, now: Moment) {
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
            self.namesake_seen = Some(now);
        }
    }

    /// The VIP that lists `address`.
    fn owner(&self, address: IpAddr) -> Option<&Vip> {
        Some(&self.cluster.vips[*self.owners.get(&address)?])
    }

    /// Returns whether the listing says anything new.
    fn survey(&mut self, network: Network, now: Moment) -> bool {
        let sound = |placed: &&Placed| placed.offence(self.owner(placed.address)).is_none();
        let intact: BTreeSet<_> = network
            .addresses
            .iter()
            .filter(sound)
            .map(|it| it.address)
            .collect();
        let missed = self
            .leases
            .held
            .miss(|address| intact.contains(&address), now);
        for &address in &missed {
            let vip = self.owner(address);
            if !vip.is_some_and(|vip| network.lacks_family(&vip.interface, address)) {
                self.notes.push(format!(
                    "putting {address} back: something else removed or changed it"
                ));
            }
        }
        let links_differ = (&network.links, &network.without_ipv6)
            != (&self.network.links, &self.network.without_ipv6);
        let own_link = |vip: &Vip, it: &Network| it.links.get(&vip.interface).copied();
        for vip in self.cluster.vips.iter().filter(|_| links_differ) {
            // What the kernel refused on a link that has come or gone since, it may accept now.
            if own_link(vip, &network) != own_link(vip, &self.network) {
                vip.addresses.iter().for_each(|&it| self.refusals.clear(it));
            }
        }
        let off_subnet = off_subnet(&self.cluster, &self.me, &network);
        self.network = network;
        update(&mut self.listed, intact)
            | update(&mut self.off_subnet, off_subnet)
            | links_differ
            | !missed.is_empty()
    }

    fn evidence(&self, now: Moment) -> Evidence<'_> {
        Evidence {
            me: &self.me,
            network: &self.network,
            intent: &self.intent,
            verdicts: &self.verdicts,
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
        (0..self.standings.len()).map(move |slot| self.view(slot, now))
    }

    fn view(&self, slot: usize, now: Moment) -> View<'_> {
        View {
            me: &self.me,
            slot,
            vip: &self.cluster.vips[slot],
            fitness: &self.presence.offers[slot].fitness,
            standing: &self.standings[slot],
            liveness: &self.liveness,
            timing: self.cluster.timing,
            observed: &self.leases.observed,
            persisted: &self.leases.persisted,
            now,
        }
    }

    /// Whether etcd has answered lately enough to act on what it said.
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
