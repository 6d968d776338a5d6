//! This is the daemon's side of the fence. It writes the maps itself, and says when the helper must
//! see to the filters.

pub mod filters;
pub mod macs;
mod reach;
pub mod reception;
mod table;
mod traces;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::config::Timing;
use crate::config::model::Cluster;
use crate::sys::fence::Maps;
use crate::sys::log;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed, is_link_local};
use crate::vip::election::Event;
use crate::vip::lease::{CLOSED, FenceOrder};
use filters::{Coverage, Wanted};
use macs::Tenures;
use table::{Edit, Table};

/// After a failure the filters are tried this often, whatever the kernel reports meanwhile. A failed
/// attempt can itself cause such a report.
const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Fence {
    /// This is `None` in a process that has no classifier.
    maps: Option<Maps>,
    table: Table,
    tenures: Tenures,
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The filters of the last process must be left as they are.
    Inherited,
    /// The helper has had its first order, and has not answered.
    Ordered,
    /// The filters are as this process wants them.
    Settled,
    Failed {
        cause: String,
        retry_at: Moment,
    },
}

impl Fence {
    /// The addresses in `network` keep their virtual MACs through the change of process.
    pub fn new(
        mut maps: Option<Maps>,
        cluster: &Cluster,
        network: &Network,
        now: Moment,
    ) -> Result<Self> {
        let tenures = Tenures::new(cluster);
        if let Some(maps) = &mut maps {
            for (&address, &mac) in &tenures.macs {
                maps.set_mac(address, mac)?;
            }
        }
        let mut fence = Self {
            maps,
            table: Table::default(),
            tenures,
            state: State::Inherited,
        };
        // The kernel rounds what is left of a lifetime down.
        let left = |it: &Placed| Duration::from_secs(u64::from(it.valid_s) + 1);
        let inherited = network
            .addresses
            .iter()
            .filter(|it| it.marked && it.is_bounded())
            .map(|it| (it.address, now + left(it)));
        fence.set_tenures(inherited.clone())?;
        fence
            .set_expiries(inherited.map(|(address, end)| (address, end + Timing::KERNEL_MARGIN)))?;
        Ok(fence)
    }

    /// Notes that the kernel may have these addresses until their deadlines.
    pub fn extend(
        &mut self,
        deadlines: impl Iterator<Item = (IpAddr, Moment)> + Clone,
    ) -> Result<()> {
        self.set_expiries(deadlines.clone())?;
        self.set_tenures(deadlines)
    }

    fn set_expiries(&mut self, expiries: impl Iterator<Item = (IpAddr, Moment)>) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        // On another link, the same link-local address is another machine's or this node's own.
        let mut global = expiries.filter(|&(address, _)| !is_link_local(address));
        global.try_for_each(|(address, expiry)| maps.set_expiry(address, expiry))
    }

    /// Accepts frames for the virtual MACs of these addresses until their deadlines.
    fn set_tenures(&mut self, deadlines: impl Iterator<Item = (IpAddr, Moment)>) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        let mut tenures = self.tenures.record(deadlines).into_iter();
        tenures.try_for_each(|(mac, address, deadline)| maps.set_tenure(mac, address, deadline))
    }

    /// Performs the order, and returns whether the helper must see to the filters next.
    pub fn perform(&mut self, order: FenceOrder) -> Result<bool> {
        if let Some(maps) = &mut self.maps {
            for (slot, deadline) in order.deadlines {
                ensure!(slot != CLOSED, "the closed slot was given a deadline");
                maps.set_deadline(slot, deadline)?;
            }
        }
        let Some(members) = order.members else {
            return Ok(false);
        };
        let is_empty = members.is_empty();
        if self.maps.is_some() {
            let edits = self.table.set_members(members);
            self.write(edits)?;
        }
        Ok(match self.state {
            State::Inherited if is_empty || self.maps.is_some() => {
                self.state = State::Ordered;
                true
            }
            State::Failed { .. } => is_empty,
            _ => false,
        })
    }

    /// Silences the addresses until [`Self::dropped`] is called with this number.
    pub fn close(&mut self, addresses: &[IpAddr], drop: u64) -> Result<()> {
        let edits = self.table.close(addresses, drop);
        self.write(edits)?;
        self.set_tenures(addresses.iter().map(|&it| (it, Moment::default())))
    }

    pub fn dropped(&mut self, drop: u64) -> Result<()> {
        let edits = self.table.dropped(drop);
        self.write(edits)
    }

    /// Returns what the helper must make of the filters.
    pub fn wanted(&self) -> Wanted {
        match self.maps {
            None => Wanted::Absent,
            Some(_) if self.table.is_empty() => Wanted::AttachedOrAbsent,
            Some(_) => Wanted::Attached,
        }
    }

    /// Returns whether the election may be counting on the filters.
    pub fn is_relied_on(&self) -> bool {
        match self.state {
            State::Inherited | State::Failed { .. } => false,
            State::Ordered => !self.table.is_empty(),
            State::Settled => self.maps.is_some(),
        }
    }

    /// Returns whether the helper must look at the filters whenever the kernel reports a change.
    pub fn is_watched(&self) -> bool {
        self.maps.is_some() && matches!(self.state, State::Ordered | State::Settled)
    }

    /// Returns true once for each attempt that is due after a failure.
    pub fn is_retry_due(&mut self, now: Moment) -> bool {
        match &mut self.state {
            State::Failed { retry_at, .. } if *retry_at <= now => {
                *retry_at = now + RETRY_EVERY;
                true
            }
            _ => false,
        }
    }

    /// Takes in the helper's account of the filters, and returns the events that it makes.
    pub fn record(&mut self, coverage: Coverage, now: Moment) -> Vec<Event> {
        let mut events = Vec::new();
        let lapse = coverage.lapse.filter(|_| self.state == State::Settled);
        if let Some(cause) = lapse {
            events.extend(self.fail(cause, now));
        }
        if let Some(cause) = coverage.fault {
            events.extend(self.fail(cause, now));
        } else if self.state != State::Settled {
            if self.state != State::Ordered && self.maps.is_some() {
                log::info("the fence is in place again");
            }
            self.state = State::Settled;
            events.push(Event::Fence(Ok(())));
        }
        // A process with no classifier has no fence to report.
        events.retain(|_| self.maps.is_some());
        events
    }

    fn fail(&mut self, cause: String, now: Moment) -> Option<Event> {
        if matches!(&self.state, State::Failed { cause: known, .. } if *known == cause) {
            return None;
        }
        log::warn(&cause);
        self.state = State::Failed {
            cause: cause.clone(),
            retry_at: now + RETRY_EVERY,
        };
        Some(Event::Fence(Err(cause)))
    }

    fn write(&mut self, edits: Vec<Edit>) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        let mut edits = edits.into_iter();
        edits.try_for_each(|(address, slot)| maps.set_slot(address, slot))
    }
}
