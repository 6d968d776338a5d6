//! Rules on a VIP of two nodes that have lost their quorum.
//!
//! A node carries only while the tiebreaker answers it. Two nodes that both reach the tiebreaker are
//! on one link, and so each would hear the other answer for the VIP.

use std::net::IpAddr;

use super::{Case, Right, Ruling, probed};
use crate::sys::moment::Moment;
use crate::vip::lease::holder::LAPSE_MARGIN;
use crate::vip::lease::reliable;

pub(super) fn rule(case: Case, obstacle: Option<String>) -> Ruling {
    let (rights, vip, now) = (case.rights, case.vip, case.now);
    let (probes, after) = (case.probes, case.timing.takeover().after);
    let is_active = case.is_overridden();
    if is_active && case.is_claimed_again() {
        return Ruling::End;
    }
    if let Some(why) = obstacle {
        return Ruling::Drop(why);
    }
    let answered_until = probes.tiebreaker_at.map(|at| at + reliable(after));
    // The next daemon needs time to ask again. Its kernel answers the peer's probes meanwhile.
    let parted_until = rights
        .parting_since
        .map(|it| it + case.timing.release_after());
    let until = answered_until.filter(|&it| now + LAPSE_MARGIN < it);
    let until = until.map(|it| it.max(parted_until.unwrap_or_default()));
    let rival_since = probes.answered_since(probed(vip), now);
    let is_first = case.preference() == 0;
    let may_begin = match until {
        None if is_active => return Ruling::Drop("the tiebreaker does not answer".to_owned()),
        // If both carry, the less preferred one yields. A rival that stays may have the claim.
        _ if is_active && rival_since.is_some_and(|it| !is_first || it + after * 2 <= now) => {
            return Ruling::Drop("another machine answers for it".to_owned());
        }
        _ if is_active => true,
        _ if case.is_here() => {
            if !case.addresses().any(|it| is_running_out(case, it)) {
                return Ruling::Idle;
            }
            probes.finding(probed(vip), now).is_some() && rival_since.is_none()
        }
        _ if !has_lost_holder(case) => return Ruling::Idle,
        _ => is_vacant(case),
    };
    match until.filter(|_| may_begin) {
        Some(fenced_until) => Ruling::Carry(Right::Tiebreaker { fenced_until }),
        None => Ruling::Ask,
    }
}

/// Returns when the heir will begin to ask the link, unless a beat comes first.
pub(super) fn ask_at(case: Case) -> Option<Moment> {
    case.timing.tiebreaker()?;
    Some(beat_missed_at(case)).filter(|&it| case.now < it && is_heir(case))
}

fn beat_missed_at(case: Case) -> Moment {
    case.promised_until() - case.timing.takeover().after / 2
}

/// Returns whether this process carries `address`, or has just inherited it from the last one, and
/// the claim and the promises have stopped extending its time.
fn is_running_out(case: Case, address: IpAddr) -> bool {
    let is_new = case.rights.observed.received.is_none()
        && case.now < case.promises.started + case.timing.release_after();
    let is_kept = case.held.carries(address) || is_new && case.rights.has_address(address);
    let overdue = case.now - case.timing.renew_every() * 2;
    let is_unrenewed = case.held.renewed_at(address).is_none_or(|at| at <= overdue)
        && case.held.deadline(address) <= overdue + case.timing.release_after();
    is_kept && (is_unrenewed || case.is_heir_silent(address))
}

/// Returns whether the holder's beats have stopped, and etcd may be unable to replace it.
fn has_lost_holder(case: Case) -> bool {
    case.rights.may_take()
        && beat_missed_at(case) <= case.now
        && (lacks_quorum(case) || is_heir(case))
}

/// Returns whether the peer can be carrying the VIP only if it reaches the tiebreaker too.
fn is_vacant(case: Case) -> bool {
    let (rights, vip, now) = (case.rights, case.vip, case.now);
    let (after, release_after) = (case.timing.takeover().after, case.timing.release_after());
    let free_at = case.addresses().map(|address| {
        let holder = rights.seen().claim(address).map_or("", |it| &it.holder);
        case.promises.free_at(address, holder, release_after)
    });
    let mut free_at = free_at.max().unwrap_or_default();
    let Some(vacant_since) = case.probes.unanswered_since(probed(vip), now) else {
        return false;
    };
    // The peer may have had the claim with no fence and a whole lifetime. etcd can have had its
    // quorum unseen, and struck this node as heir, for as long as the peer was on the link.
    let is_informed = vacant_since <= rights.silent_since() + case.timing.renew_every() * 2 + after;
    if !(is_heir(case) && is_informed) {
        free_at = free_at.max(rights.silent_since().max(vacant_since) + release_after);
    }
    // Two nodes that have both been without the VIP must not begin at the same moment.
    let goes_second = case.preference() != 0 && case.promised_until() + release_after <= now;
    let delay = after * u32::from(goes_second);
    lacks_quorum(case)
        && free_at + delay <= now
        && after + delay <= case.probes.vacant_for(probed(vip), now)
}

fn is_heir(case: Case) -> bool {
    case.addresses().all(|it| case.rights.is_heir(it))
}

fn lacks_quorum(case: Case) -> bool {
    case.rights.silent_since() + case.timing.renew_every() * 2 <= case.now
}
