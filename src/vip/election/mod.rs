//! Joins the rights to the placement. It is pure: events and the time go in, actions come out.
//!
//! Every reply from etcd, to a read or to a write, is a whole [`Snapshot`], and every decision is
//! made afresh from the newest. So a write that timed out needs no special care, and a watch only
//! saves time. `docs/contributing/safety.md` gives the argument.

mod beats;
mod challenges;
mod chronicle;
mod collection;
mod heirs;
mod host;
mod interface;
mod pacing;
mod presence;
mod problems;
mod readiness;
mod report;
mod reporting;
mod step;
mod writes;

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

pub use crate::vip::lease::{Action, Override, Role, Seed};
pub use interface::Event;
pub use problems::{Problem, ProblemKind, cluster_problems, off_subnet, renamed};
pub use report::{
    Arming, Basis, CheckReport, Eligibility, Handover, Phase, Report, Successor, Tenure, VipReport,
};

use crate::config::model::{Cluster, Place, Vip};
use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::vip::lease::{Notice, PersistedState, Reading, Rights, Stage};
use crate::vip::placement::{Standing, View};
use crate::vip::store::history::Entry;
use crate::vip::store::{Fitness, News, Offer, Presence, Secret, Snapshot, Unarmed};
use beats::Beats;
use chronicle::{Arrival, Chronicle};
use host::Host;
use pacing::Pacing;
use presence::OwnPresence;
use readiness::Readiness;

pub struct Election {
    cluster: Arc<Cluster>,
    rights: Rights,
    host: Host,
    /// Each VIP of the config has one, in its order.
    vips: Vec<VipState>,
    presence: OwnPresence,
    beats: Beats,
    pacing: Pacing,
    chronicle: Chronicle,
    generation: u64,
}

struct VipState {
    offer: Offer,
    standing: Standing,
    readiness: Readiness,
    /// The VIP is on its way to this node.
    arrival: Option<Arrival>,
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
        Self {
            rights: Rights::new(cluster.clone(), me, role, saved, seed, now),
            host: Host::new(now),
            vips: cluster.vips.iter().map(VipState::new).collect(),
            presence: OwnPresence::default(),
            beats: Beats::default(),
            pacing: Pacing::default(),
            chronicle: Chronicle::default(),
            generation: 0,
            cluster,
        }
    }

    pub fn handle(&mut self, event: Event, now: Moment) {
        let Self {
            rights, host, vips, ..
        } = self;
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
                rights.apply_watch(claims, now);
                has_claims
            }
            Event::Leased(lease) => {
                self.pacing.end_heartbeat(lease.is_some(), rights, now);
                lease.is_some_and(|it| rights.record_lease(it, now))
            }
            Event::LeaseTtl {
                lease,
                remaining_s,
                granted_s,
            } => rights.record_ttl(lease, remaining_s, granted_s, now),
            Event::Network(network) => {
                host.compare_links(&network, rights, now) | rights.apply_listing(network, now)
            }
            Event::LinksChanged(links) => {
                self.announce_on(&links);
                false
            }
            Event::Routing(faults) => update(&mut host.route_faults, faults),
            Event::Units(report) => host.units.hear(report, now),
            Event::Intent(mut intent) => {
                rights.force(take(&mut intent.forced), now) | update(&mut host.intent, intent)
            }
            Event::Verdicts(verdicts) => host.hear_verdicts(verdicts),
            Event::Excuses(excuses) => update(&mut host.excuses, excuses),
            Event::Storage(fault) => update(&mut host.storage_fault, fault),
            Event::Carried(mut addresses) => {
                addresses.retain(|&address| rights.record_carried(address));
                addresses.iter().for_each(|&it| host.refusals.clear(it));
                for index in rights.owners_of(addresses.iter().copied()) {
                    if let Some(arrival) = vips[index].arrival.take() {
                        self.chronicle.record(rights, index, arrival, now);
                    }
                }
                !addresses.is_empty()
            }
            Event::Refused { address, reason } => {
                rights.drop_address(address);
                host.refusals.record(address, reason, now);
                true
            }
            Event::Received(_) if !rights.exchanges_datagrams() => false,
            Event::Received(datagram) => {
                let may_outlast_etcd = |index: usize| vips[index].readiness.is_proven;
                let node = datagram.from.clone();
                let heard = rights.receive(datagram, may_outlast_etcd, now);
                self.beats.hear(&node, heard, rights, now)
            }
            Event::Port(fault) => update(&mut self.beats.port_fault, fault),
            Event::Fence(status) => rights.record_fence(status),
            Event::LeadsEtcd(leads) => {
                rights.record_leadership(leads);
                false
            }
            Event::Answered(addresses) => {
                rights.hear_link(&addresses, now);
                false
            }
            Event::Versions(versions) => update(&mut self.presence.versions, Some(versions)),
            Event::Parting => {
                rights.part(now);
                self.beats.part(rights, now);
                self.pacing.read = now;
                true
            }
        };
        self.heed_notices(now);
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
        let (rights, persisted) = (&self.rights, self.rights.persisted());
        // While etcd is silent the terms cannot come off, and the promises are long already.
        let is_cut_off =
            rights.silent_since() + self.cluster.timing.renew_every() * 4 <= self.pacing.polled;
        let has_parted = || !persisted.has_terms() || is_cut_off;
        let is_done = |it| rights.held().carries(it) || self.host.barred.contains(&it);
        let kept = || persisted.at(Stage::Held).chain(rights.held().overridden());
        match rights.role() {
            Role::Serve => rights.parting_since().is_some() && has_parted(),
            Role::RenewOnce => has_parted() && kept().all(is_done),
            Role::Leave => !persisted.own_claims.keys().any(|&it| persisted.owns(it)),
        }
    }

    /// Returns the key for datagrams, once this node has heard from etcd since it booted.
    pub fn secret(&self) -> Option<Secret> {
        self.rights.secret()
    }

    /// Returns how many authentic datagrams were ignored because they were repeated or too old.
    pub fn replays(&self) -> u64 {
        self.beats.replays
    }

    pub fn lease(&self) -> Option<Lease> {
        self.rights.persisted().lease
    }

    /// Returns the moves that have ended here since the last call.
    pub fn take_history(&mut self) -> Vec<Entry> {
        take(&mut self.chronicle.history)
    }

    /// Takes in a reply from etcd, and returns whether it gives this node anything to decide.
    fn apply_reply(&mut self, snapshot: Arc<Snapshot>, sent: Moment, now: Moment) -> bool {
        let (rights, vips, chronicle) = (&mut self.rights, &mut self.vips, &mut self.chronicle);
        let before = rights.observed().snapshot.clone();
        let (reading, lost) = rights.apply_reply(snapshot, sent, now);
        match reading {
            Reading::Stale => return false,
            Reading::Rewound => {
                self.presence.forget_publication();
                chronicle.note_restore(rights, vips, &lost, now);
            }
            Reading::Unchanged | Reading::Changed => {}
        }
        self.presence.look_for_duplicate(rights, now);
        for address in lost {
            // The new holder may be waiting for this node's word that it has let go.
            self.beats.hurry();
            chronicle.note_loss(rights, vips, address, now);
        }
        let is_news = reading != Reading::Unchanged;
        if is_news && has_returned_peer(rights, &before) {
            let addresses = self.cluster.vips.iter().flat_map(|it| &it.addresses);
            addresses.for_each(|&it| rights.announce(it));
        }
        is_news
            || rights.parting_since().is_some()
            || rights.is_asking()
            || rights.held().has_overrides()
    }

    /// Announces the addresses on these links at once. A bond may have changed its active link, or
    /// an interface its MAC.
    fn announce_on(&mut self, links: &BTreeSet<u32>) {
        let copies = self.rights.copies();
        let index = |place: &Place| copies.network.indexes.get(&place.interface);
        let is_changed =
            |(_, place): &(_, &Place)| index(place).is_some_and(|it| links.contains(it));
        let places = copies.places.iter().filter(is_changed);
        for address in Vec::from_iter(places.map(|(&address, _)| address)) {
            self.rights.announce(address);
        }
    }

    fn heed_notices(&mut self, now: Moment) {
        for notice in self.rights.take_notices() {
            if !matches!(notice, Notice::Log(_)) {
                self.review();
            }
            self.chronicle
                .note(notice, &self.rights, &mut self.vips, now);
        }
    }

    fn views(&self, now: Moment) -> impl Iterator<Item = View<'_>> {
        (0..self.vips.len()).map(move |index| self.view(index, now))
    }

    fn view(&self, index: usize, now: Moment) -> View<'_> {
        self.vips[index].view(&self.rights, index, now)
    }

    /// Returns what the peers should see of this node.
    fn presence(&self) -> Presence {
        let offers = self.vips.iter().map(|it| it.offer.clone()).collect();
        self.presence.record(offers, &self.host, &self.rights)
    }

    /// Returns whether peers see this node as it now is.
    fn is_published(&self) -> bool {
        let stored = self.rights.seen().nodes.get(self.rights.me());
        let lease = self.lease().map(|it| it.id);
        stored.is_some_and(|it| Some(it.lease) == lease && *it.value == self.presence())
    }
}

impl VipState {
    fn new(vip: &Vip) -> Self {
        Self {
            offer: Offer {
                addresses: vip.addresses.clone(),
                fitness: Fitness::Ready,
                unarmed: Unarmed::default(),
                runs_units: vip.units().next().is_some(),
            },
            standing: Standing::default(),
            readiness: Readiness::default(),
            arrival: None,
        }
    }

    fn view<'a>(&'a self, rights: &'a Rights, index: usize, now: Moment) -> View<'a> {
        View::new(rights, index, &self.offer.fitness, &self.standing, now)
    }
}

/// A peer that gets a new lease may have been paused, and have answered ARP as it woke.
fn has_returned_peer(rights: &Rights, before: &Snapshot) -> bool {
    let had = |name: &str, lease| before.nodes.get(name).is_some_and(|it| it.lease == lease);
    let mut nodes = rights.seen().nodes.iter();
    nodes.any(|(name, it)| name != rights.me() && !had(name, it.lease))
}

/// Returns whether the value differs from the one that it replaces.
fn update<T: PartialEq>(place: &mut T, value: T) -> bool {
    let differs = *place != value;
    *place = value;
    differs
}
