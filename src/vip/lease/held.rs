//! Keeps the kernel's addresses in step with confirmed renewals and promises.

use std::collections::BTreeMap;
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

/// This tracks the addresses whose claims the process has confirmed.
#[derive(Debug, Default)]
pub struct HeldAddresses {
    addresses: BTreeMap<IpAddr, HeldAddress>,
}

#[derive(Debug, Default)]
struct HeldAddress {
    renewed_at: Option<Moment>,
    deadline: Moment,
    /// The kernel's copy runs out at this time. It is `None` while no copy has been ordered.
    expires: Option<Moment>,
    /// This is true once the kernel has acknowledged that copy.
    acknowledged: bool,
    announcements: u32,
    announce_at: Moment,
    /// This is true if an order must be sent even if it gains no time.
    is_due: bool,
}

impl HeldAddresses {
    /// Records a renewal that was `sent`, which allows `address` until `release_after` later.
    pub fn confirm(&mut self, address: IpAddr, sent: Moment, release_after: Duration) {
        let held = self.addresses.entry(address).or_default();
        held.renewed_at = held.renewed_at.max(Some(sent));
        held.deadline = held.deadline.max(sent + release_after);
    }

    /// Allows `address` until `deadline`, up to which every peer has promised not to carry it.
    pub fn extend(&mut self, address: IpAddr, deadline: Moment) {
        let held = self.addresses.entry(address).or_default();
        held.deadline = held.deadline.max(deadline);
    }

    /// Returns when the last confirmed renewal was sent.
    pub fn renewed_at(&self, address: IpAddr) -> Option<Moment> {
        self.addresses.get(&address)?.renewed_at
    }

    pub fn deadline(&self, address: IpAddr) -> Moment {
        self.addresses
            .get(&address)
            .map(|it| it.deadline)
            .unwrap_or_default()
    }

    /// Makes the next orders announce `address`, as another machine may have drawn its clients.
    pub fn announce_again(&mut self, address: IpAddr) {
        if let Some(held) = self.addresses.get_mut(&address) {
            held.announcements = 0;
        }
    }

    /// Does the same, and does not wait for a renewal to send the first.
    pub fn announce_now(&mut self, address: IpAddr) {
        if let Some(held) = self.addresses.get_mut(&address) {
            (held.announcements, held.is_due) = (0, true);
        }
    }

    pub fn forget(&mut self, address: IpAddr) {
        self.addresses.remove(&address);
    }

    /// Notes that the kernel has accepted an order. Returns whether that is news.
    pub fn acknowledge(&mut self, address: IpAddr) -> bool {
        let ordered = self
            .addresses
            .get_mut(&address)
            .filter(|it| it.expires.is_some());
        ordered.is_some_and(|held| !std::mem::replace(&mut held.acknowledged, true))
    }

    pub fn carries(&self, address: IpAddr) -> bool {
        self.addresses
            .get(&address)
            .is_some_and(|held| held.acknowledged)
    }

    pub fn may_carry(&self, address: IpAddr, now: Moment) -> bool {
        self.addresses
            .get(&address)
            .is_some_and(|held| lifetime(held.deadline, now).is_some())
    }

    /// Returns whether the lifetime that was last ordered for `address` has yet to run out.
    pub fn is_in_kernel(&self, address: IpAddr, now: Moment) -> bool {
        let held = self.addresses.get(&address);
        held.is_some_and(|it| it.expires > Some(now))
    }

    /// Forgets the copies that `is_intact` denies, and returns those that will be put back.
    pub fn forget_missing(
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

    /// Forgets the addresses whose time is up, and returns them. The caller must drop them.
    pub fn expire(&mut self, now: Moment) -> Vec<IpAddr> {
        let overdue = |_: &IpAddr, held: &mut HeldAddress| held.drop_at() <= now;
        self.addresses
            .extract_if(.., overdue)
            .map(|(address, _)| address)
            .collect()
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.addresses.values().map(HeldAddress::drop_at).min()
    }

    /// Returns an order for each address that the kernel lacks, or could keep for longer. It leaves
    /// out any but those that `is_allowed`.
    pub fn orders(
        &mut self,
        renew_every: Duration,
        announce_every: Duration,
        is_allowed: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) -> Vec<Carry> {
        let step = renew_every / 2;
        let order = |(&address, held): (&IpAddr, &mut HeldAddress)| {
            let expires = now + lifetime(held.deadline, now)?;
            // Rounding down can make a later renewal end sooner, so send only what gains time.
            if !held.is_due && held.expires.is_some_and(|before| expires < before + step) {
                return None;
            }
            if !is_allowed(address) {
                return None;
            }
            held.expires = Some(expires);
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
