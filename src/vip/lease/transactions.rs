//! Builds the transactions of the protocol: dismiss, challenge, take and release.
//!
//! Each is guarded by the revisions in `seen`, so one that is late or repeated does no harm.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;

use crate::vip::store::{Challenge, Change, Claim, Edit, Key, Snapshot};

/// Deletes the challenge to a claim that this node holds, so that the reply confirms a renewal.
pub fn dismiss(seen: &Snapshot, address: IpAddr) -> Option<Change> {
    seen.challenges.contains_key(&address).then(|| {
        Change::single(
            seen,
            Key::Claim(address),
            Edit::Delete(Key::Challenge(address)),
        )
    })
}

/// Challenges the claims on `addresses`, which starts the wait for a takeover.
pub fn challenge(seen: &Snapshot, me: &str, addresses: &[IpAddr]) -> Change {
    let mut change = Change::default();
    for &address in addresses {
        change
            .guard(seen, Key::Claim(address))
            .guard(seen, Key::Challenge(address))
            .edit(Edit::Challenge(address, Challenge { by: me.to_owned() }));
    }
    change
}

/// Takes all of `tokens`' addresses or none. Each claim is `template` with its own token, and with
/// an epoch that is no lower than the template's and higher than any that these addresses have had.
pub fn take(
    seen: &Snapshot,
    tokens: BTreeMap<IpAddr, String>,
    template: &Claim,
    is_heir: impl Fn(IpAddr) -> bool,
) -> Change {
    let next = |&address| seen.last_epoch(address).saturating_add(1);
    let epoch = tokens.keys().map(next).fold(template.epoch, u64::max);
    let mut change = Change::default();
    for (address, token) in tokens {
        let mut claim = Claim {
            token,
            epoch,
            ..template.clone()
        };
        // The old holder may carry on for a while. Should this node die meanwhile, the next taker
        // must be one that the old holder counts on, and must wait as long as it expects.
        if let Some(old) = seen.claim(address).filter(|it| it.terms.is_some()) {
            let release_after = old.release_after().max(claim.release_after());
            claim.set_terms(release_after, None, old.peers().to_vec());
        }
        // An heir needs no challenge, and one that a peer writes meanwhile must not hold it up.
        if !is_heir(address) {
            change.guard(seen, Key::Challenge(address));
        }
        change
            .guard(seen, Key::Claim(address))
            .edit(Edit::Claim(address, claim))
            .edit(Edit::Delete(Key::Challenge(address)));
    }
    change
}

/// Marks claims released. The caller has removed their addresses first.
pub fn release(
    seen: &Snapshot,
    addresses: &[IpAddr],
    successor: Option<&str>,
    since: Timestamp,
) -> Change {
    let mut change = Change::default();
    if let Some(node) = successor {
        // A node that has just said it is no longer ready must not be handed anything.
        change.guard(seen, Key::Node(node.to_owned()));
    }
    for (address, claim) in addresses
        .iter()
        .filter_map(|&it| Some((it, seen.claim(it)?)))
    {
        let successor = successor.map(str::to_owned);
        let mut released = Claim {
            released: true,
            successor,
            since,
            ..claim.clone()
        };
        released.set_terms(claim.release_after(), None, Vec::new());
        change
            .guard(seen, Key::Claim(address))
            .edit(Edit::Claim(address, released));
    }
    change
}
