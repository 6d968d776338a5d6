//! Chooses the challenges. A false suspicion costs the same two writes at any size.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::sys::moment::Moment;
use crate::vip::lease::{Rights, challenge};
use crate::vip::placement::View;
use crate::vip::store::Change;

/// A holder with more addresses than this is first challenged on one of them alone.
const CHALLENGED_AT_ONCE: usize = 32;
/// The rest follow when that challenge has stood for this many renewals.
const TRIAL_RENEWALS: u32 = 4;

/// `orphans` are the addresses that no config has any more.
pub fn challenges<'a>(
    rights: &Rights,
    views: impl Iterator<Item = View<'a>>,
    orphans: &BTreeSet<IpAddr>,
    now: Moment,
) -> Vec<Change> {
    let seen = rights.seen();
    let mut groups: Vec<Vec<IpAddr>> = views
        .map(|view| {
            view.addresses()
                .filter(|&it| view.should_challenge(it))
                .collect()
        })
        .collect();
    try_one_first(rights, &mut groups, now);
    // Peers see this node's name on the claim and its lease alive, so only it can tell
    // that the token is gone, as it is after a reboot.
    let chosen: BTreeSet<_> = groups.iter().flatten().copied().collect();
    for (&address, claim) in &seen.claims {
        if (claim.value.holder == rights.me() || orphans.contains(&address))
            && !rights.persisted().owns(address)
            && rights.observed().vacant_from(address).is_none()
            && !chosen.contains(&address)
        {
            groups.push(vec![address]);
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
        .iter()
        .map(|group| challenge(seen, rights.me(), group))
        .collect()
}

/// Leaves in `groups` one address of each large holder, or none while that first challenge is
/// new.
fn try_one_first(rights: &Rights, groups: &mut [Vec<IpAddr>], now: Moment) {
    let seen = rights.seen();
    let holder = |address| {
        let claim = seen.claim(address).filter(|it| !it.released)?;
        (claim.holder != rights.me()).then_some(claim.holder.as_str())
    };
    let mut suspected: BTreeMap<&str, Vec<IpAddr>> = BTreeMap::new();
    for &address in groups.iter().flatten() {
        if let Some(node) = holder(address) {
            suspected.entry(node).or_default().push(address);
        }
    }
    suspected.retain(|_, addresses| addresses.len() > CHALLENGED_AT_ONCE);
    let trial = rights.cluster().timing.renew_every() * TRIAL_RENEWALS;
    let mut postponed = BTreeSet::new();
    for (node, addresses) in suspected {
        let challenged = seen
            .challenges
            .keys()
            .filter(|&&it| holder(it) == Some(node));
        match challenged
            .filter_map(|&it| rights.observed().challenged_since(it))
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
