//! Builds the transactions of a planned move: ask, accept and withdraw.

use std::net::IpAddr;

use super::view::View;
use crate::vip::store::{Change, Edit, Fitness, Key, Move};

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
    let edit = if view.persisted.holds(address) {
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
    let is_needless = view.persisted.holds(address) && *view.fitness == Fitness::Ready;
    let is_over = is_needless || !view.is_ready(&request.to, address);
    (stored.lease == lease && request.to != view.me && is_over).then(|| {
        let key = Key::Move(address);
        Change::single(view.seen(), key.clone(), Edit::Delete(key))
    })
}
