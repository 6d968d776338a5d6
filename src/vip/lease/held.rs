//! Keeps each address's right and deadline, and the kernel's addresses in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lifetime;
use crate::config::Timing;
use crate::sys::moment::Moment;

/// A takeover is announced this many times in a row, in case a frame is lost.
const FIRST_ANNOUNCEMENTS: u32 = 4;

/// This orders the helper to add an address, or to extend its lifetime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    pub address: IpAddr,
    /// The address must be gone by this time. It is absolute, so a delayed order does no harm.
    pub deadline: Moment,
    pub announce: bool,
}

/// This says what last extended the time for which an address may be carried.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Right {
    /// etcd has confirmed a renewal.
    #[default]
    Claim,
    /// Every peer that the claim lists has promised not to carry.
    Promises,
    /// The tiebreaker answers, and the fence stops the address at this time unless it does so again.
    Tiebreaker { fenced_until: Moment },
    /// The operator has said that the other nodes are off.
    Force,
}

/// These are the rights that need no claim, and so are outside the argument for single holder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Override {
    Force,
    Tiebreaker,
}

#[derive(Debug, Default)]
pub struct HeldAddresses {
    addresses: BTreeMap<IpAddr, HeldAddress>,
    /// These addresses must leave the kernel before anything more is written to etcd.
    pub(super) drops: BTreeSet<IpAddr>,
    /// This is true while a held claim has a shorter `release_after` than the config.
    pub(super) has_short_claim: bool,
}

#[derive(Debug, Default)]
struct HeldAddress {
    right: Right,
    /// An override last gave the address a lifetime at this time.
    overridden_at: Moment,
    renewed_at: Option<Moment>,
    deadline: Moment,
    /// The kernel's copy runs out at this time. It is `None` while no copy has been ordered.
    expires: Option<Moment>,
    /// That order was given at the first time, for the deadline that is the second.
    ordered: (Moment, Moment),
    /// This is true once the kernel has acknowledged that copy.
    acknowledged: bool,
    announcements: u32,
    announce_at: Moment,
    /// This is true if an order must be sent even if it gains no time.
    is_due: bool,
}

impl Right {
    pub fn as_override(self) -> Option<Override> {
        match self {
            Self::Claim | Self::Promises => None,
            Self::Tiebreaker { .. } => Some(Override::Tiebreaker),
            Self::Force => Some(Override::Force),
        }
    }
}

impl Override {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Force => "by `holdfast force`",
            Self::Tiebreaker => "while the tiebreaker answers",
        }
    }
}

impl HeldAddresses {
    /// Records a renewal that was `sent`, which allows `address` until `release_after` later.
    pub(super) fn confirm(&mut self, address: IpAddr, sent: Moment, release_after: Duration) {
        let held = self.addresses.entry(address).or_default();
        held.renewed_at = held.renewed_at.max(Some(sent));
        held.extend(Right::Claim, sent + release_after);
    }

    /// Allows `address` until `deadline`, up to which every peer has promised not to carry it.
    /// Returns whether that gains time.
    pub(super) fn rely(&mut self, address: IpAddr, deadline: Moment) -> bool {
        let held = self.addresses.entry(address).or_default();
        held.extend(Right::Promises, deadline)
    }

    /// Begins or continues an override. It adds no time while `is_renewed`, so that the claim can
    /// catch up with what the override has given.
    pub(super) fn overrule(
        &mut self,
        address: IpAddr,
        right: Right,
        is_renewed: bool,
        release_after: Duration,
        now: Moment,
    ) {
        let held = self.addresses.entry(address).or_default();
        if !is_renewed || held.right.as_override().is_none() {
            held.overridden_at = now;
        }
        if !is_renewed {
            held.deadline = held.deadline.max(now + release_after);
        }
        held.right = right;
    }

    /// Returns whether a renewal allows all that any override has given `address`.
    pub(super) fn is_covered(&self, address: IpAddr) -> bool {
        let overridden = self
            .get(address)
            .filter(|it| it.right.as_override().is_some());
        overridden.is_none_or(|it| it.renewed_at > Some(it.overridden_at))
    }

    pub(super) fn end_override(&mut self, address: IpAddr) {
        if let Some(held) = self.addresses.get_mut(&address) {
            (held.right, held.announcements) = (Right::Claim, 0);
        }
    }

    fn get(&self, address: IpAddr) -> Option<&HeldAddress> {
        self.addresses.get(&address)
    }

    pub fn right(&self, address: IpAddr) -> Option<Right> {
        self.get(address).map(|it| it.right)
    }

    pub fn override_of(&self, address: IpAddr) -> Option<Override> {
        self.right(address)?.as_override()
    }

    pub(super) fn rights(&self) -> impl Iterator<Item = (IpAddr, Right)> {
        self.addresses
            .iter()
            .map(|(&address, it)| (address, it.right))
    }

    pub fn overridden(&self) -> impl Iterator<Item = IpAddr> {
        self.rights()
            .filter_map(|(address, it)| it.as_override().map(|_| address))
    }

    pub fn has_overrides(&self) -> bool {
        self.overridden().next().is_some()
    }

    /// Returns when the last confirmed renewal was sent.
    pub fn renewed_at(&self, address: IpAddr) -> Option<Moment> {
        self.get(address)?.renewed_at
    }

    pub fn deadline(&self, address: IpAddr) -> Moment {
        self.get(address).map(|it| it.deadline).unwrap_or_default()
    }

    /// Makes the next orders announce `address`, as another machine may have drawn its clients.
    pub(super) fn announce_again(&mut self, address: IpAddr) {
        if let Some(held) = self.addresses.get_mut(&address) {
            held.announcements = 0;
        }
    }

    /// Does the same, and does not wait for a renewal to send the first.
    pub(super) fn announce_now(&mut self, address: IpAddr) {
        if let Some(held) = self.addresses.get_mut(&address) {
            (held.announcements, held.is_due) = (0, true);
        }
    }

    pub(super) fn drop(&mut self, address: IpAddr) {
        self.addresses.remove(&address);
        self.drops.insert(address);
    }

    /// Notes that the kernel has accepted an order. Returns whether that is news.
    pub(super) fn acknowledge(&mut self, address: IpAddr) -> bool {
        let held = self.addresses.get_mut(&address);
        let ordered = held.filter(|it| it.expires.is_some());
        ordered.is_some_and(|held| !std::mem::replace(&mut held.acknowledged, true))
    }

    pub fn carries(&self, address: IpAddr) -> bool {
        self.get(address).is_some_and(|held| held.acknowledged)
    }

    pub fn may_carry(&self, address: IpAddr, now: Moment) -> bool {
        self.get(address)
            .is_some_and(|held| lifetime(held.deadline, now).is_some())
    }

    /// Returns whether the lifetime that was last ordered for `address` has yet to run out.
    pub fn is_in_kernel(&self, address: IpAddr, now: Moment) -> bool {
        let held = self.get(address);
        held.is_some_and(|it| it.expires > Some(now))
    }

    /// Forgets the copies that `is_intact` denies, and returns those that will be put back.
    pub(super) fn forget_missing(
        &mut self,
        is_intact: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) -> Vec<IpAddr> {
        let mut repairs = Vec::new();
        for (&address, held) in &mut self.addresses {
            if held.expires.is_some() && !is_intact(address) {
                held.expires = None;
                held.acknowledged = false;
                held.announcements = 0;
                repairs.extend(lifetime(held.deadline, now).map(|_| address));
            }
        }
        repairs
    }

    /// Drops the addresses whose time is up, and returns them.
    pub(super) fn expire(&mut self, now: Moment) -> Vec<IpAddr> {
        let overdue = self.addresses.extract_if(.., |_, it| it.drop_at() <= now);
        let expired = Vec::from_iter(overdue.map(|(address, _)| address));
        self.drops.extend(&expired);
        expired
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.addresses.values().map(HeldAddress::drop_at).min()
    }

    /// Returns an order for each address that the kernel lacks, or could keep for longer. It leaves
    /// out any but those that `is_allowed`.
    pub(super) fn orders(
        &mut self,
        renew_every: Duration,
        announce_every: Duration,
        is_allowed: impl Fn(IpAddr, Right) -> bool,
        now: Moment,
    ) -> Vec<Carry> {
        let step = renew_every / 2;
        let order = |(&address, held): (&IpAddr, &mut HeldAddress)| {
            let expires = now + lifetime(held.deadline, now)?;
            // Rounding down can make a later renewal end sooner, so send only what gains time. What
            // it took off is worth an order of its own only once the next renewal is late.
            let (ordered_at, deadline) = held.ordered;
            let awaits_renewal = deadline == held.deadline && now < ordered_at + renew_every + step;
            let is_enough = |before| awaits_renewal || expires < before + step;
            let is_needed = held.is_due || !held.expires.is_some_and(is_enough);
            if !(is_needed && is_allowed(address, held.right)) {
                return None;
            }
            (held.expires, held.ordered) = (Some(expires), (now, held.deadline));
            held.is_due = false;
            let announce = held.announce(announce_every, now);
            Some(Carry {
                address,
                deadline: held.deadline,
                announce,
            })
        };
        self.addresses.iter_mut().filter_map(order).collect()
    }
}

impl HeldAddress {
    /// Returns whether `deadline` gains time. An override lasts until it is ended.
    fn extend(&mut self, right: Right, deadline: Moment) -> bool {
        let gains = self.deadline < deadline;
        if gains {
            self.deadline = deadline;
            if self.right.as_override().is_none() {
                self.right = right;
            }
        }
        gains
    }

    /// A running daemon removes the address at this time, and does not wait for the kernel.
    fn drop_at(&self) -> Moment {
        self.deadline - Timing::KERNEL_MARGIN
    }

    fn announce(&mut self, every: Duration, now: Moment) -> bool {
        let due = self.announcements < FIRST_ANNOUNCEMENTS || self.announce_at <= now;
        if due {
            self.announcements = self.announcements.saturating_add(1);
            self.announce_at = now + every;
        }
        due
    }
}
