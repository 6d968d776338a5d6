//! Leaves an address to the program that had it before holdfast, such as keepalived.
//!
//! Removing that copy would take the service down, and its program would only add it again, perhaps
//! on another node than the one that has taken the claim.

use std::time::Duration;

use super::overrides::probed;
use super::{Election, update};
use crate::config::model::Vip;
use crate::sys::moment::Moment;
use crate::sys::network::Placed;

/// An address stays that program's for this long after its copy has gone, since keepalived's
/// default timing takes 3.6 s to put it on the next node.
const HANDOVER: Duration = Duration::from_secs(5);

impl Election {
    /// Returns the VIP of `copy`, if another program has added that copy and no holder of a claim is
    /// known to be answering beside it.
    pub(super) fn foreign_vip(&self, copy: &Placed, now: Moment) -> Option<&Vip> {
        let index = self.owners.get(&copy.address);
        let vip = &self.cluster.vips[*index.filter(|_| !copy.marked && !copy.is_bounded())?];
        let claim = self.leases.observed.snapshot.claim(copy.address);
        let is_unclaimed = claim.is_none_or(|it| it.released) && self.override_of(vip).is_none();
        let has_neighbours = !self.network.without_neighbours.contains(&copy.interface);
        let is_alone = self.in_touch(now) || has_neighbours && !self.is_answered(vip, now);
        (is_unclaimed && is_alone).then_some(vip)
    }

    /// Tells the peers of those copies, so that none of them takes the claim. Returns whether that
    /// is news.
    pub(super) fn publish_foreign(&mut self, now: Moment) -> bool {
        for copy in &self.network.addresses {
            if self.foreign_vip(copy, now).is_some() {
                self.foreign_until.insert(copy.address, now + HANDOVER);
            }
        }
        self.foreign_until.retain(|_, until| now < *until);
        let foreign = self.foreign_until.keys().copied().collect();
        update(&mut self.presence.foreign, foreign)
    }

    /// Without etcd, only the link can show that a peer has claimed such an address.
    pub(super) fn ask_about_foreign(&mut self, now: Moment) {
        let copies = self.network.addresses.iter();
        let vips = copies.filter_map(|it| self.foreign_vip(it, now));
        let addresses = Vec::from_iter(vips.filter(|_| !self.in_touch(now)).map(probed));
        self.link.wanted.extend(addresses);
    }
}
