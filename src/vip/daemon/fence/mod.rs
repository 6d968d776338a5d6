//! The fence silences an address once its deadline has passed. This module writes the deadlines, and
//! [`crate::vip::resource::packets`] attaches the classifier that reads them.

mod table;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::sys::moment::Moment;
use crate::sys::network::is_link_local;
use crate::sys::packets::FenceMaps;
use crate::vip::lease::{CLOSED, FenceOrder};
use table::{Edit, Table};

/// An expiry is written this much late, so that most renewals need no write. A late one only keeps
/// this node from routing to the next holder for that long, and only if its daemon has stalled.
const EXPIRY_SLACK: Duration = Duration::from_secs(1);

pub struct Fence {
    /// A process that has no classifier has no maps, and fences nothing.
    maps: Option<FenceMaps>,
    table: Table,
    expiries: BTreeMap<IpAddr, Moment>,
}

impl Fence {
    pub fn new(maps: Option<FenceMaps>) -> Self {
        Self {
            maps,
            table: Table::default(),
            expiries: BTreeMap::new(),
        }
    }

    pub fn has_addresses(&self) -> bool {
        !self.table.is_empty()
    }

    /// Notes that the kernel may have these addresses until these times.
    pub fn extend(&mut self, expiries: impl Iterator<Item = (IpAddr, Moment)>) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        // On another link, the same link-local address is another machine's or this node's own.
        for (address, expiry) in expiries.filter(|it| !is_link_local(it.0)) {
            let (written, latest) = (
                self.expiries.entry(address).or_default(),
                expiry + EXPIRY_SLACK,
            );
            if !(expiry..=latest).contains(&*written) {
                maps.set_expiry(address, latest)?;
                *written = latest;
            }
        }
        Ok(())
    }

    pub fn perform(&mut self, order: FenceOrder) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        for (slot, deadline) in order.deadlines {
            ensure!(slot != CLOSED, "the closed slot was given a deadline");
            maps.set_deadline(slot, deadline)?;
        }
        let edits = order.members.map(|it| self.table.set_members(it));
        self.write(edits.unwrap_or_default())
    }

    /// Silences the addresses until [`Self::dropped`] is called with this number.
    pub fn close(&mut self, addresses: &[IpAddr], drop: u64) -> Result<()> {
        let edits = self.table.close(addresses, drop);
        self.write(edits)
    }

    pub fn dropped(&mut self, drop: u64) -> Result<()> {
        let edits = self.table.dropped(drop);
        self.write(edits)
    }

    fn write(&mut self, edits: Vec<Edit>) -> Result<()> {
        let Some(maps) = &mut self.maps else {
            return Ok(());
        };
        let mut edits = edits.into_iter();
        edits.try_for_each(|(address, slot)| maps.set_slot(address, slot))
    }
}
