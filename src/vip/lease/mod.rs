//! Decides by what right this node may carry each address, and until when. It is pure.
//!
//! Single holder rests on this folder alone. [`Rights`] keeps all that it depends on, and checks
//! whatever it is asked to do, so a mistake elsewhere can leave a VIP on the wrong node or on none,
//! but never on two. These are the steps of the argument in `docs/contributing/safety.md`:
//!
//! 1. A claim is known by its token, which [`Rights::take`] makes and [`PersistedState`] keeps.
//! 2. [`Rights::apply_reply`] confirms a renewal only for an unchallenged claim with that token.
//! 3. [`HeldAddresses`] turns a renewal into a deadline, and [`lifetime()`] turns that into the
//!    kernel's `valid_lft`.
//! 4. [`Rights::vacant_from`] says when a challenge has stood for long enough, and
//!    [`transactions::take`] commits only if the claim and the challenge are unchanged.
//! 5. A holder can renew again only by [`transactions::dismiss`], which deletes that challenge and
//!    so makes the take fail.
//!
//! A release skips the wait. [`Rights::begin_release`] retires the token and drops the address, and
//! [`Rights::actions`] puts both before the write that tells the peers.
//!
//! A claim may have terms, an heir and a list of peers, which rest on their promises:
//!
//! 6. [`Rights::amend`] notes an heir before it names one, and forgets the peers before it drops them.
//! 7. `accept_promise` extends a deadline only as far as every peer has promised, and `fence_order`
//!    stops an address when its heir's promise ends.
//! 8. [`Rights::promise`] promises nothing to a holder that has been replaced.
//! 9. A node that takes such a claim does nothing with it until `end_waits` finds that its own
//!    promises have run out.
//! 10. `waive` ends a promise early only when neither the fence nor a lifetime rests on it.
//!
//! An [`Override`] sets all that aside while etcd has no quorum, and rests on the `link` instead.

mod actions;
mod claims;
mod copies;
pub mod datagram;
mod exchange;
mod fence;
mod held;
mod holder;
mod lifetime;
mod link;
mod liveness;
mod observed;
mod peer;
mod persisted;
mod promises;
mod restored;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use actions::Action;
pub use claims::Amendment;
pub use copies::Copies;
pub use exchange::Heard;
pub use fence::{CLOSED, Fence, FenceOrder, Slot};
pub use held::{Carry, HeldAddresses, Override, Right};
pub use holder::Answer;
pub use lifetime::{lifetime, send_by};
pub use link::probed;
pub use liveness::Liveness;
pub use observed::{LONGEST_WAIT, Observed, Reading};
pub use persisted::{Identity, OwnTerms, PersistedState, Stage};
pub use promises::{Promises, reliable};
pub use transactions::challenge;

use crate::config::Timing;
use crate::config::model::Cluster;
use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::vip::store::{Secret, Snapshot};
use datagram::AddressIndex;
use exchange::Exchange;
use link::Link;
use persisted::Tracked;

/// This is the node's right to each address, with the evidence for it.
pub struct Rights {
    cluster: Arc<Cluster>,
    /// Each address has the index of its VIP in the config.
    owners: BTreeMap<IpAddr, usize>,
    me: String,
    timing: Timing,
    role: Role,
    /// The process has been handing over to the next one since this time.
    parting_since: Option<Moment>,
    /// A token is this random number and a count, so no other process makes the same one.
    seed: u128,
    tokens_made: u64,
    persisted: Tracked,
    observed: Observed,
    held: HeldAddresses,
    promises: Promises,
    exchange: Exchange,
    fence: Fence,
    copies: Copies,
    link: Link,
    notices: Vec<Notice>,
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

/// Each process needs these random values. Tokens are public, so the secret is drawn apart.
#[derive(Clone, Copy, Debug)]
pub struct Seed {
    pub claims: u128,
    /// A node uses this one unless it has kept another since it booted.
    pub identity: Identity,
}

/// Something has happened that people should hear of. A `usize` is a VIP's index in the config.
#[derive(Debug)]
pub enum Notice {
    Log(String),
    /// The claim is still this node's, but no renewal has come in time.
    Expired(usize),
    /// The heir's promise has ended, and with it the right to carry.
    Fenced(usize),
    Overridden(usize, Override),
    /// The override is over, and the claim is enough again.
    ClaimedAgain(usize),
    /// The override is over for this reason, and the VIP is dropped.
    Dropped(usize, String),
    /// A right has ended, or the link has said something new.
    Changed,
}

impl Rights {
    /// No earlier process may be running at `now`.
    pub fn new(
        cluster: Arc<Cluster>,
        me: &str,
        role: Role,
        saved: PersistedState,
        seed: Seed,
        now: Moment,
    ) -> Self {
        let mut persisted = Tracked::new(saved);
        let ttl_s = cluster.timing.lease_ttl().as_secs();
        persisted
            .lease
            .take_if(|it| role == Role::Serve && it.ttl_s != ttl_s);
        let identity = *persisted.identity.get_or_insert(seed.identity);
        let owners = owners(&cluster);
        Self {
            me: me.to_owned(),
            timing: cluster.timing,
            role,
            parting_since: (role == Role::RenewOnce).then_some(now),
            seed: seed.claims,
            tokens_made: 0,
            persisted,
            observed: Observed::default(),
            held: HeldAddresses::default(),
            promises: Promises::new(AddressIndex::new(owners.keys().copied()), now),
            exchange: Exchange::new(identity.token, now),
            fence: Fence::default(),
            copies: Copies::new(cluster.places(me)),
            link: Link::new(cluster.vips.len()),
            notices: Vec::new(),
            owners,
            cluster,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn me(&self) -> &str {
        &self.me
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn parting_since(&self) -> Option<Moment> {
        self.parting_since
    }

    pub fn persisted(&self) -> &PersistedState {
        &self.persisted
    }

    pub fn observed(&self) -> &Observed {
        &self.observed
    }

    pub fn seen(&self) -> &Snapshot {
        &self.observed.snapshot
    }

    pub fn held(&self) -> &HeldAddresses {
        &self.held
    }

    pub fn promises(&self) -> &Promises {
        &self.promises
    }

    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    /// Returns the index in the config of the VIP that has `address`.
    pub fn owner(&self, address: IpAddr) -> Option<usize> {
        self.owners.get(&address).copied()
    }

    pub fn owners_of(&self, addresses: impl IntoIterator<Item = IpAddr>) -> BTreeSet<usize> {
        addresses
            .into_iter()
            .filter_map(|it| self.owner(it))
            .collect()
    }

    /// Returns the key for datagrams, once this node has heard from etcd since it booted.
    pub fn secret(&self) -> Option<Secret> {
        let persisted = &self.persisted;
        persisted.floor.and(persisted.identity).map(|it| it.secret)
    }

    /// Returns whether etcd has answered recently enough to act on what it said.
    pub fn in_touch(&self, now: Moment) -> bool {
        self.observed
            .heard_within(self.timing.renew_every() * 4, now)
    }

    /// Returns when etcd last answered, or else when this process began.
    pub fn silent_since(&self) -> Moment {
        self.observed.received.unwrap_or(self.promises.started)
    }

    /// Returns whether this process takes claims. One that parts only keeps what it has.
    pub fn may_take(&self) -> bool {
        self.role == Role::Serve && self.parting_since.is_none()
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Begins to hand over to the next process.
    pub fn part(&mut self, now: Moment) {
        self.parting_since.get_or_insert(now);
    }

    /// Takes in the lease that is alive, and returns whether it is a new one.
    pub fn record_lease(&mut self, lease: Lease, now: Moment) -> bool {
        self.exchange.leased_at = Some(now);
        self.persisted.lease.replace(lease) != Some(lease)
    }

    /// Takes in what etcd says of a peer's lease. Returns whether a suspicion has begun or ended.
    pub fn record_ttl(
        &mut self,
        lease: i64,
        remaining_s: i64,
        granted_s: i64,
        now: Moment,
    ) -> bool {
        let Observed {
            liveness, snapshot, ..
        } = &mut self.observed;
        let is_news = liveness.record_ttl(snapshot, lease, remaining_s, granted_s, now);
        if is_news {
            self.link.survey_at = now;
        }
        is_news
    }

    /// Takes in whether this process's fence is on every interface, and returns whether that is news.
    pub fn record_fence(&mut self, status: Result<(), String>) -> bool {
        self.fence.status.replace(status) != self.fence.status
    }

    /// Notes that the kernel has accepted an order to carry, and returns whether that is news.
    pub fn record_carried(&mut self, address: IpAddr) -> bool {
        let is_news = self.held.acknowledge(address);
        if is_news {
            self.forget_assurance(address);
        }
        is_news
    }

    /// Announces `address` at once if it is held, as another machine may have drawn its clients.
    pub fn announce(&mut self, address: IpAddr) {
        self.held.announce_now(address);
    }

    /// Ends the right to `address`, and has it removed. A renewal may bring it back.
    pub fn drop_address(&mut self, address: IpAddr) {
        self.held.drop(address);
        self.forget_assurance(address);
    }

    fn log(&mut self, line: String) {
        self.notices.push(Notice::Log(line));
    }
}

/// Maps each address to the index in `cluster.vips` of the VIP that lists it.
pub fn owners(cluster: &Cluster) -> BTreeMap<IpAddr, usize> {
    let vips = cluster.vips.iter().enumerate();
    vips.flat_map(|(index, vip)| vip.addresses.iter().map(move |&address| (address, index)))
        .collect()
}
