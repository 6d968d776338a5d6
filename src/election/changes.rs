//! The transactions of the protocol: renew, challenge, take, release and move.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;

use super::records::millis;
use super::view::View;
use super::{Challenge, Change, Claim, Edit, Fitness, Key, Move, Snapshot};

/// Clears the challenge to a claim that this node holds, which confirms a renewal.
pub fn dismiss(seen: &Snapshot, address: IpAddr) -> Option<Change> {
    seen.challenges.contains_key(&address).then(|| {
        Change::single(
            seen,
            Key::Claim(address),
            Edit::Delete(Key::Challenge(address)),
        )
    })
}

/// Brings a held claim in line with the config, and with the kernel if `pending` is known.
/// Its promise is raised, but never lowered.
pub fn amend(view: &View, address: IpAddr, pending: Option<bool>) -> Option<Change> {
    let claim = view
        .seen()
        .claim(address)
        .filter(|_| view.memory.holds(address))?;
    let release_after_ms = millis(view.timing.release_after()).max(claim.release_after_ms);
    let renamed = claim.vip != view.vip.name && view.is_anchored_here();
    let pending = pending.unwrap_or(claim.pending);
    (renamed || release_after_ms != claim.release_after_ms || pending != claim.pending).then(|| {
        let amended = Claim {
            release_after_ms,
            vip: if renamed { &view.vip.name } else { &claim.vip }.clone(),
            pending,
            ..claim.clone()
        };
        Change::single(
            view.seen(),
            Key::Claim(address),
            Edit::Claim(address, amended),
        )
    })
}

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

/// Takes all of `tokens`' addresses or none.
pub fn take(view: &View, tokens: BTreeMap<IpAddr, String>, since: Timestamp) -> Change {
    let seen = view.seen();
    // An address that joins a VIP which this node already holds shares its epoch.
    let joined = view.anchor().map_or(0, |(_, claim)| claim.epoch);
    let next = |&address| seen.last_epoch(address).saturating_add(1);
    let epoch = tokens.keys().map(next).fold(joined, u64::max);
    let mut change = Change::default();
    for (address, token) in tokens {
        let claim = Claim {
            holder: view.me.to_owned(),
            token,
            vip: view.vip.name.clone(),
            epoch,
            release_after_ms: millis(view.timing.release_after()),
            since,
            released: false,
            successor: None,
            pending: true,
        };
        change
            .guard(seen, Key::Claim(address))
            .guard(seen, Key::Challenge(address))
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
        let released = Claim {
            released: true,
            successor,
            since,
            pending: false,
            ..claim.clone()
        };
        change
            .guard(seen, Key::Claim(address))
            .edit(Edit::Claim(address, released));
    }
    change
}

/// Accepts a move to this node, or deletes it once it is done or can no longer happen.
pub fn answer_move(view: &View, address: IpAddr, carried: bool) -> Option<Change> {
    let seen = view.seen();
    let stored = seen
        .moves
        .get(&address)
        .filter(|stored| stored.value.to == view.me)?;
    let epoch = seen.claim(address).map_or(0, |claim| claim.epoch);
    let delete = Edit::Delete(Key::Move(address));
    let is_ready = *view.fitness == Fitness::Ready;
    let edit = if view.memory.holds(address) {
        (carried || !is_ready).then_some(delete)?
    } else if stored.value.epoch != epoch || !is_ready {
        delete
    } else if stored.value.accepted {
        return None;
    } else {
        let request = Move {
            accepted: true,
            ..stored.value.clone()
        };
        Edit::Move {
            at: address,
            request,
            lease: stored.lease,
        }
    };
    Some(Change::single(seen, Key::Move(address), edit))
}

/// Asks for a move to `to`. One to this node is accepted from the start.
pub fn ask_move(view: &View, at: IpAddr, to: &str, lease: i64) -> Change {
    let request = Move {
        to: to.to_owned(),
        epoch: view.seen().claim(at).map_or(0, |claim| claim.epoch),
        accepted: to == view.me,
    };
    Change::single(
        view.seen(),
        Key::Move(at),
        Edit::Move { at, request, lease },
    )
}

/// Deletes a move that this node, as holder, asked of a peer and that is no longer to happen.
pub fn withdraw_move(view: &View, address: IpAddr, lease: i64) -> Option<Change> {
    let stored = view.seen().moves.get(&address)?;
    let request = &stored.value;
    let is_needless = view.memory.holds(address) && *view.fitness == Fitness::Ready;
    let is_over = is_needless || !view.is_ready(&request.to, address);
    (stored.lease == lease && request.to != view.me && is_over).then(|| {
        let key = Key::Move(address);
        Change::single(view.seen(), key.clone(), Edit::Delete(key))
    })
}
