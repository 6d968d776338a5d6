//! Who may carry what until when. Pure: events and the time go in, actions come out.
//!
//! Every reply from etcd, to a read or to a write, is a whole [`Snapshot`], and every decision is
//! made afresh from the newest. So a write that timed out needs no special care, and a watch only
//! saves time. `docs/safety.md` gives the argument.

mod changes;
mod custody;
mod fitness;
mod ledger;
mod lifetime;
mod memory;
mod records;
mod report;
#[cfg(test)]
mod sim;
mod step;
mod surroundings;
mod view;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use custody::Carry;
pub use fitness::{Verdicts, check_id};
pub use lifetime::{lifetime, send_by};
pub use memory::{Lease, Memory, Stage};
pub use records::{
    Challenge, Change, Claim, Edit, Fitness, Key, Move, News, Presence, Snapshot, Stored,
};
pub use report::{CheckReport, Report, VipReport};
pub use surroundings::{Network, Placed, Wishes, host_prefix};

use crate::config::{Cluster, Vip};
use crate::moment::Moment;
use custody::Custody;
use fitness::Evidence;
use ledger::{Ledger, Reading};
use view::View;

/// How long a node stands back after the kernel has refused it an address.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);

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
        snapshot: Snapshot,
    },
    /// The reply to [`Action::Write`], whether or not its guards held.
    Written {
        sent: Moment,
        snapshot: Snapshot,
    },
    Changed(News),
    /// The reply to [`Action::Heartbeat`]: the lease that is now alive, if etcd answered.
    Leased(Option<Lease>),
    /// The reply to [`Action::Probe`].
    Pulse {
        lease: i64,
        remaining_s: i64,
        granted_s: i64,
    },
    Network(Network),
    Wishes(Wishes),
    Verdicts(Verdicts),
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
    Save(Memory),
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
    /// For each address, the place of its VIP in the config.
    slots: BTreeMap<IpAddr, usize>,
    me: String,
    role: Role,
    /// With a count, makes tokens that no other process will.
    seed: u128,
    tokens_made: u64,

    memory: Memory,
    saved: Memory,
    ledger: Ledger,
    custody: Custody,
    network: Network,
    wishes: Wishes,
    verdicts: Verdicts,
    /// The VIPs' addresses that the kernel last listed, less those dropped since.
    listed: BTreeSet<IpAddr>,
    /// In the order of the config's VIPs.
    seats: Vec<Seat>,
    pace: Pace,

    drops: BTreeSet<IpAddr>,
    notes: Vec<String>,
}

/// This node's own standing for one VIP.
#[derive(Clone)]
struct Seat {
    fitness: Fitness,
    ready_since: Option<Moment>,
    refusal: Option<(String, Moment)>,
}

/// When each kind of request may next be sent.
#[derive(Default)]
struct Pace {
    polled: Moment,
    read: Moment,
    write: Moment,
    dismissal: Moment,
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
    /// `seed` must be random. Give it [`Event::Network`] and [`Event::Wishes`] before it is polled.
    pub fn new(cluster: Arc<Cluster>, me: &str, role: Role, saved: Memory, seed: u128) -> Self {
        let seat = Seat {
            fitness: Fitness::Ready,
            ready_since: None,
            refusal: None,
        };
        let mut memory = saved.clone();
        memory.lease.take_if(|lease| {
            role == Role::Serve && lease.ttl_s != cluster.timing.lease_ttl().as_secs()
        });
        let vips = cluster.vips.iter().enumerate();
        Self {
            slots: vips
                .flat_map(|(slot, vip)| vip.addresses.iter().map(move |&it| (it, slot)))
                .collect(),
            seats: vec![seat; cluster.vips.len()],
            cluster,
            me: me.to_owned(),
            role,
            seed,
            tokens_made: 0,
            memory,
            saved,
            ledger: Ledger::default(),
            custody: Custody::default(),
            network: Network::default(),
            wishes: Wishes::default(),
            verdicts: Verdicts::new(),
            listed: BTreeSet::new(),
            pace: Pace::default(),
            drops: BTreeSet::new(),
            notes: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Moment) {
        match event {
            Event::Read { sent, snapshot } => self.learn(snapshot, sent, now),
            Event::Written { sent, snapshot } => {
                (self.pace.write, self.pace.dismissal) = (now, now);
                self.learn(snapshot, sent, now);
            }
            Event::Changed(news) => self.overhear(news, now),
            Event::Leased(lease) => {
                self.pace.heartbeat_in_flight = false;
                self.memory.lease = lease.or(self.memory.lease);
            }
            Event::Pulse {
                lease,
                remaining_s,
                granted_s,
            } => {
                self.ledger.record_pulse(lease, remaining_s, granted_s, now);
            }
            Event::Network(network) => self.survey(network, now),
            Event::Wishes(wishes) => self.wishes = wishes,
            Event::Verdicts(verdicts) => self.verdicts = verdicts,
            Event::Refused { address, reason } => {
                self.custody.let_go(address);
                self.drops.insert(address);
                if let Some(&slot) = self.slots.get(&address) {
                    self.seats[slot].refusal = Some((reason, now + REFUSAL_PAUSE));
                }
            }
        }
    }

    /// Whether a process with a role other than [`Role::Serve`] has done its work.
    pub fn is_finished(&self) -> bool {
        let mut tickets = self.memory.tickets.iter();
        match self.role {
            Role::Serve => false,
            Role::RenewOnce => self
                .memory
                .at(Stage::Held)
                .all(|it| self.custody.carries(it)),
            Role::Leave => tickets.all(|(_, ticket)| ticket.stage == Stage::Sought),
        }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.memory.lease
    }

    fn learn(&mut self, snapshot: Snapshot, sent: Moment, now: Moment) {
        match self.ledger.record(snapshot, sent, now) {
            Reading::Stale => return,
            Reading::Rewound => self.notes.push(
                "etcd has gone back to an earlier state; taking nothing until every old claim has run out"
                    .to_owned(),
            ),
            Reading::Current => {}
        }
        let seen = &self.ledger.snapshot;
        let own_promise = self.cluster.timing.release_after();
        self.memory.tickets.retain(|&address, ticket| {
            let ours = |claim: &&Claim| claim.token == ticket.token && !claim.released;
            match (seen.claim(address).filter(ours), ticket.stage) {
                (None, Stage::Sought) | (Some(_), Stage::Leaving) => true,
                (None, Stage::Leaving) => false,
                (None, Stage::Held) => {
                    self.notes.push(format!(
                        "dropping {address}: the claim is no longer this node's"
                    ));
                    self.custody.let_go(address);
                    self.drops.insert(address);
                    false
                }
                (Some(claim), _) => {
                    ticket.stage = Stage::Held;
                    if !seen.challenges.contains_key(&address) {
                        self.custody
                            .confirm(address, sent, claim.release_after().min(own_promise));
                    }
                    true
                }
            }
        });
    }

    /// Spares a successor the read between a release and its take. What a watch says may be old,
    /// so it confirms nothing, and has no say in a claim that this node holds or is releasing.
    fn overhear(&mut self, news: News, now: Moment) {
        self.pace.watched = Some(news.revision);
        for (address, claim) in news.claims {
            if !self.memory.answers_for(address) {
                self.ledger.overhear(address, claim, now);
            }
        }
    }

    /// The VIP that lists `address`.
    fn owner(&self, address: IpAddr) -> Option<&Vip> {
        Some(&self.cluster.vips[*self.slots.get(&address)?])
    }

    fn survey(&mut self, network: Network, now: Moment) {
        let sound = |placed: &&Placed| placed.offence(self.owner(placed.address)).is_none();
        let intact: BTreeSet<_> = network
            .addresses
            .iter()
            .filter(sound)
            .map(|it| it.address)
            .collect();
        for address in self.custody.miss(|address| intact.contains(&address), now) {
            self.notes.push(format!(
                "putting {address} back: something else removed or changed it"
            ));
        }
        self.listed = intact;
        self.network = network;
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            me: &self.me,
            network: &self.network,
            wishes: &self.wishes,
            verdicts: &self.verdicts,
            seen: self.ledger.received.map(|_| &self.ledger.snapshot),
        }
    }

    fn views(&self, now: Moment) -> impl Iterator<Item = View<'_>> {
        self.cluster
            .vips
            .iter()
            .zip(&self.seats)
            .enumerate()
            .map(move |(slot, (vip, seat))| View {
                me: &self.me,
                slot,
                vip,
                fitness: &seat.fitness,
                timing: self.cluster.timing,
                ledger: &self.ledger,
                memory: &self.memory,
                now,
            })
    }

    /// Whether etcd has answered lately enough to act on what it said.
    fn in_touch(&self, now: Moment) -> bool {
        self.ledger
            .heard_within(self.cluster.timing.renew_every() * 4, now)
    }
}

/// The VIP that lists each address.
pub fn owners(cluster: &Cluster) -> BTreeMap<IpAddr, &Vip> {
    let vips = cluster.vips.iter();
    vips.flat_map(|vip| vip.addresses.iter().map(move |&address| (address, vip)))
        .collect()
}
