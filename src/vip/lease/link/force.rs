//! Rules on a VIP that the operator has forced. That rests on the word that the other nodes are off.

use std::time::Duration;

use super::{Case, Right, Ruling, probed};

/// Two forced nodes that have yielded to each other begin again this far apart, by preference.
const STAGGER: Duration = Duration::from_millis(500);

pub(super) fn rule(case: Case, obstacle: Option<String>) -> Ruling {
    let Case { rights, now, .. } = case;
    if let Some(why) = obstacle {
        return Ruling::Drop(why);
    }
    let carry = Ruling::Carry(Right::Force);
    if case.is_overridden() {
        return if case.is_claimed_again() {
            Ruling::End
        } else if !rights.in_touch(now) && case.is_answered_by_a_peer() {
            Ruling::Yield
        } else {
            carry
        };
    }
    if rights.observed.received > Some(rights.link.forced_at) {
        return Ruling::End;
    }
    // A holder that is only out of reach has let go by then.
    let free_at = (rights.silent_since() + case.timing.release_after()).max(case.promised_until());
    // After a yield, the peers that have a quorum get their turn. Later they ask the link first.
    let silence = if case.watch.has_yielded {
        rights.doubt_after() + STAGGER * (1 + case.preference().min(16) as u32)
    } else {
        case.stragglers()
    };
    let is_vacant = case.probes.is_unanswered(probed(case.vip), silence, now);
    if case.is_here() || free_at <= now && is_vacant {
        carry
    } else {
        Ruling::Ask
    }
}
