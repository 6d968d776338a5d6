//! Chooses the challenges. A false suspicion costs the same two writes at any size.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Election;
use crate::sys::moment::Moment;
use crate::vip::lease::transactions;
use crate::vip::store::Change;

/// A holder with more addresses than this is first challenged on one of them alone.
const CHALLENGED_AT_ONCE: usize = 32;
/// The rest follow when that challenge has stood for this many renewals.
const TRIAL_RENEWALS: u32 = 4;

impl Election {
    /// `orphans` are the addresses that no config has any more.
    pub(super) fn challenges(&mut self, orphans: &BTreeSet<IpAddr>, now: Moment) -> Vec<Change> {
        if now < self.pacing.challenge {
            return Vec::new();
        }
        let seen = &self.leases.observed.snapshot;
        let mut groups: Vec<Vec<IpAddr>> = self
            .views(now)
            .map(|view| {
                view.addresses()
                    .filter(|&it| view.should_challenge(it))
                    .collect()
            })
            .collect();
        self.try_one_first(&mut groups, now);
        // Peers see this node's name on the claim and its lease alive, so only it can tell
        // that the token is gone, as it is after a reboot.
        let chosen: BTreeSet<_> = groups.iter().flatten().copied().collect();
        for (&address, claim) in &seen.claims {
            if (claim.value.holder == self.me || orphans.contains(&address))
                && !self.leases.persisted.owns(address)
                && self.leases.observed.vacant_from(address).is_none()
                && !chosen.contains(&address)
            {
                groups.push(vec![address]);
            }
        }
        groups.retain(|group| !group.is_empty());
        if !groups.is_empty() {
            // A false suspicion lasts until the next probe, and is not worth a write at each reply.
            self.pacing.challenge = now + self.cluster.timing.renew_every();
        }
        groups
            .iter()
            .map(|group| transactions::challenge(seen, &self.me, group))
            .collect()
    }

    /// Leaves in `groups` one address of each large holder, or none while that first challenge is
    /// new.
    fn try_one_first(&self, groups: &mut [Vec<IpAddr>], now: Moment) {
        let seen = &self.leases.observed.snapshot;
        let holder = |address| {
            let claim = seen.claim(address).filter(|it| !it.released)?;
            (claim.holder != self.me).then_some(claim.holder.as_str())
        };
        let mut suspected: BTreeMap<&str, Vec<IpAddr>> = BTreeMap::new();
        for &address in groups.iter().flatten() {
            if let Some(node) = holder(address) {
                suspected.entry(node).or_default().push(address);
            }
        }
        suspected.retain(|_, addresses| addresses.len() > CHALLENGED_AT_ONCE);
        let trial = self.cluster.timing.renew_every() * TRIAL_RENEWALS;
        let mut postponed = BTreeSet::new();
        for (node, addresses) in suspected {
            let challenged = seen
                .challenges
                .keys()
                .filter(|&&it| holder(it) == Some(node));
            match challenged
                .filter_map(|&it| self.leases.observed.challenged_since(it))
                .min()
            {
                None => postponed.extend(addresses.into_iter().skip(1)),
                Some(since) if now < since + trial => postponed.extend(addresses),
                Some(_) => {}
            }
        }
        for group in groups {
            group.retain(|address| !postponed.contains(address));
        }
    }
}
