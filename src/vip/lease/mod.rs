//! Who may carry which address until when. Single holder rests on this folder, on the order of the
//! election's actions, and on nothing else that is decided. `docs/safety.md` gives the argument.

mod copies;
mod held;
mod lifetime;
mod observed;
mod persisted;
pub mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

pub use held::{Carry, HeldAddresses};
pub use lifetime::{lifetime, send_by};
pub use observed::{LONGEST_WAIT, Observed, Reading};
pub use persisted::{OwnClaim, PersistedState, Stage};

use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Change, Claim, Snapshot, millis};

/// This node's claims, and what they allow it to carry.
pub struct Leases {
    me: String,
    timing: Timing,
    /// With a count, this makes tokens that no other process will.
    seed: u128,
    tokens_made: u64,
    pub persisted: PersistedState,
    pub observed: Observed,
    pub held: HeldAddresses,
    /// The addresses that must leave the kernel before anything more is written to etcd.
    pub drops: BTreeSet<IpAddr>,
}

impl Leases {
    /// `seed` must be random.
    pub fn new(me: &str, timing: Timing, persisted: PersistedState, seed: u128) -> Self {
        Self {
            me: me.to_owned(),
            timing,
            seed,
            tokens_made: 0,
            persisted,
            observed: Observed::default(),
            held: HeldAddresses::default(),
            drops: BTreeSet::new(),
        }
    }

    /// Takes in the reply to a request that was `sent`. It renews each claim that the reply shows to
    /// be this node's and unchallenged, and returns the addresses whose claims are lost.
    pub fn learn(
        &mut self,
        snapshot: Arc<Snapshot>,
        sent: Moment,
        now: Moment,
    ) -> (Reading, Vec<IpAddr>) {
        let reading = self.observed.record(snapshot, sent, now);
        let mut lost = Vec::new();
        if reading == Reading::Stale {
            return (reading, lost);
        }
        let seen = &self.observed.snapshot;
        let own_promise = self.timing.release_after();
        self.persisted.own_claims.retain(|&address, own_claim| {
            let ours = |claim: &&Claim| claim.token == own_claim.token && !claim.released;
            match (seen.claim(address).filter(ours), own_claim.stage) {
                (None, Stage::Sought) | (Some(_), Stage::Leaving) => true,
                (None, Stage::Leaving) => false,
                (None, Stage::Held) => {
                    lost.push(address);
                    false
                }
                (Some(claim), _) => {
                    own_claim.stage = Stage::Held;
                    if !seen.challenges.contains_key(&address) {
                        self.held
                            .confirm(address, sent, claim.release_after().min(own_promise));
                    }
                    true
                }
            }
        });
        lost.iter().for_each(|&address| self.drop_address(address));
        (reading, lost)
    }

    /// Spares a successor the read between a release and its take. What a watch says may be old,
    /// so it confirms nothing, and has no say in a claim that this node holds or is releasing.
    pub fn overhear(&mut self, claims: BTreeMap<IpAddr, Stored<Claim>>, now: Moment) {
        for (address, claim) in claims {
            // The reply to this node's own take is on its way, and says more.
            let own = self.persisted.own_claims.get(&address);
            if own.is_some_and(|it| it.stage == Stage::Sought && it.token == claim.value.token) {
                continue;
            }
            if !self.persisted.answers_for(address) {
                self.observed.overhear(address, claim, now);
            }
        }
    }

    /// Asks for `addresses` of `vip`, each of which must be past [`Observed::vacant_from`].
    /// `joined_epoch` is that of any part of the VIP which this node already holds.
    pub fn take(
        &mut self,
        vip: &str,
        addresses: &[IpAddr],
        joined_epoch: u64,
        since: Timestamp,
    ) -> Change {
        let token = |&address: &IpAddr| {
            let own_claim = self.persisted.own_claims.entry(address).or_insert_with(|| {
                self.tokens_made += 1;
                OwnClaim {
                    token: format!("{:032x}-{}", self.seed, self.tokens_made),
                    stage: Stage::Sought,
                }
            });
            (address, own_claim.token.clone())
        };
        let tokens = addresses.iter().map(token).collect();
        let template = Claim {
            holder: self.me.clone(),
            vip: vip.to_owned(),
            epoch: joined_epoch,
            release_after_ms: millis(self.timing.release_after()),
            since,
            pending: true,
            ..Claim::default()
        };
        transactions::take(&self.observed.snapshot, tokens, &template)
    }

    /// Retires the token, so that it can mark the claim released and never carry again.
    pub fn begin_release(&mut self, address: IpAddr) {
        if let Some(own_claim) = self.persisted.own_claims.get_mut(&address) {
            own_claim.stage = Stage::Leaving;
        }
        self.drop_address(address);
    }

    pub fn drop_address(&mut self, address: IpAddr) {
        self.held.let_go(address);
        self.drops.insert(address);
    }
}
