//! Keeps the kernel's addresses in step with confirmed renewals.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lifetime;
use crate::config::{Cluster, Timing};
use crate::moment::Moment;

/// A takeover is announced this many times in a row, in case a frame is lost.
const FIRST_ANNOUNCEMENTS: u32 = 4;

/// An order to add an address or to extend its lifetime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    pub address: IpAddr,
    /// When it must be gone. Absolute, so that an order which is delayed can do no harm.
    pub deadline: Moment,
    pub announce: bool,
}

/// The addresses whose claims this process has confirmed.
#[derive(Debug, Default)]
pub struct Custody {
    grips: BTreeMap<IpAddr, Grip>,
}

#[derive(Debug, Default)]
struct Grip {
    renewed_at: Moment,
    deadline: Moment,
    /// When the kernel's copy runs out; `None` while there is none.
    expires: Option<Moment>,
    /// Whether the kernel has acknowledged that copy.
    acknowledged: bool,
    announcements: u32,
    announce_at: Moment,
}

impl Custody {
    pub fn confirm(&mut self, address: IpAddr, sent: Moment, release_after: Duration) {
        let grip = self.grips.entry(address).or_default();
        grip.renewed_at = grip.renewed_at.max(sent);
        grip.deadline = grip.deadline.max(sent + release_after);
    }

    /// When the last confirmed renewal was sent.
    pub fn renewed_at(&self, address: IpAddr) -> Option<Moment> {
        Some(self.grips.get(&address)?.renewed_at)
    }

    pub fn let_go(&mut self, address: IpAddr) {
        self.grips.remove(&address);
    }

    /// Notes that the kernel has accepted an order. Returns whether that is news.
    pub fn acknowledge(&mut self, address: IpAddr) -> bool {
        let ordered = self
            .grips
            .get_mut(&address)
            .filter(|it| it.expires.is_some());
        ordered.is_some_and(|grip| !std::mem::replace(&mut grip.acknowledged, true))
    }

    pub fn carries(&self, address: IpAddr) -> bool {
        self.grips
            .get(&address)
            .is_some_and(|grip| grip.acknowledged)
    }

    pub fn may_carry(&self, address: IpAddr, now: Moment) -> bool {
        self.grips
            .get(&address)
            .is_some_and(|grip| lifetime(grip.deadline, now).is_some())
    }

    /// Forgets the copies that `is_intact` denies, and returns those that will be put back.
    pub fn miss(&mut self, is_intact: impl Fn(IpAddr) -> bool, now: Moment) -> Vec<IpAddr> {
        let mut repairs = Vec::new();
        for (&address, grip) in &mut self.grips {
            if grip.expires.is_some() && !is_intact(address) {
                grip.expires = None;
                grip.acknowledged = false;
                grip.announcements = 0;
                repairs.extend(lifetime(grip.deadline, now).map(|_| address));
            }
        }
        repairs
    }

    /// Lets go of the addresses whose time is up, and returns them.
    pub fn expire(&mut self, now: Moment) -> Vec<IpAddr> {
        let overdue = |_: &IpAddr, grip: &mut Grip| grip.drop_at() <= now;
        self.grips
            .extract_if(.., overdue)
            .map(|(address, _)| address)
            .collect()
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.grips.values().map(Grip::drop_at).min()
    }

    /// `barred` are the addresses that the kernel is known to refuse.
    pub fn orders(
        &mut self,
        cluster: &Cluster,
        barred: &BTreeSet<IpAddr>,
        now: Moment,
    ) -> Vec<Carry> {
        let step = cluster.timing.renew_every() / 2;
        let order = |(&address, grip): (&IpAddr, &mut Grip)| {
            let expires = now + lifetime(grip.deadline, now)?;
            // Rounding down can make a later renewal end sooner, so send only what gains time.
            if grip.expires.is_some_and(|before| expires < before + step) {
                return None;
            }
            grip.expires = Some(expires);
            let announce = grip.announce(cluster.announce_every, now);
            Some(Carry {
                address,
                deadline: grip.deadline,
                announce,
            })
        };
        let wanted = self.grips.iter_mut().filter(|(it, _)| !barred.contains(it));
        wanted.filter_map(order).collect()
    }
}

impl Grip {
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
