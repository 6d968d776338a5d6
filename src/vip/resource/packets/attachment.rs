//! Follows whether this process's classifier is attached, and says when the helper must see to it.

use std::time::Duration;

use super::filters::{Coverage, Wanted};
use crate::sys::log;
use crate::sys::moment::Moment;

/// After a failure the filters are tried no more often than this, as a failed attempt can itself
/// make the kernel report a change.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// In the methods, `is_needed` says whether the fence has any address.
pub struct Attachment {
    has_classifier: bool,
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
        /// Something may have changed since the last attempt.
        is_worth_retrying: bool,
    },
}

impl Attachment {
    pub fn new(has_classifier: bool) -> Self {
        Self {
            has_classifier,
            state: State::Inherited,
        }
    }

    /// Notes that the fence has new members, and returns whether the helper must see to the filters.
    pub fn follow_members(&mut self, is_needed: bool) -> bool {
        match self.state {
            State::Inherited if self.has_classifier || !is_needed => {
                self.state = State::Ordered;
                true
            }
            State::Failed { .. } => !is_needed,
            _ => false,
        }
    }

    pub fn wanted(&self, is_needed: bool) -> Wanted {
        match (self.has_classifier, is_needed) {
            (false, _) => Wanted::Absent,
            (true, false) => Wanted::AttachedOrAbsent,
            (true, true) => Wanted::Attached,
        }
    }

    /// Returns whether the election may be counting on the filters.
    pub fn is_relied_on(&self, is_needed: bool) -> bool {
        match self.state {
            State::Inherited | State::Failed { .. } => false,
            State::Ordered => is_needed,
            State::Settled => self.has_classifier,
        }
    }

    /// Returns true once for each look that the helper must take at the filters.
    pub fn is_look_due(&mut self, may_have_changed: bool, now: Moment) -> bool {
        match &mut self.state {
            State::Inherited => false,
            State::Ordered | State::Settled => may_have_changed && self.has_classifier,
            State::Failed {
                retry_at,
                is_worth_retrying,
                ..
            } => {
                *is_worth_retrying |= may_have_changed;
                let is_due = *is_worth_retrying && *retry_at <= now;
                if is_due {
                    (*retry_at, *is_worth_retrying) = (now + RETRY_AFTER, false);
                }
                is_due
            }
        }
    }

    /// Takes in the helper's account of the filters. Returns each change in whether they work.
    pub fn record(&mut self, coverage: Coverage, now: Moment) -> Vec<Result<(), String>> {
        let mut changes = Vec::new();
        if let Some(cause) = coverage.lapse.filter(|_| self.state == State::Settled) {
            changes.extend(self.fail(cause, now).map(Err));
        }
        if let Some(cause) = coverage.fault {
            changes.extend(self.fail(cause, now).map(Err));
        } else if self.state != State::Settled {
            if self.state != State::Ordered && self.has_classifier {
                log::info("the fence is in place again");
            }
            self.state = State::Settled;
            changes.push(Ok(()));
        }
        // With no classifier, the reason for that must stand.
        changes.retain(|_| self.has_classifier);
        changes
    }

    /// Returns the cause if it is new.
    fn fail(&mut self, cause: String, now: Moment) -> Option<String> {
        if matches!(&self.state, State::Failed { cause: known, .. } if *known == cause) {
            return None;
        }
        log::warn(&cause);
        self.state = State::Failed {
            cause: cause.clone(),
            retry_at: now + RETRY_AFTER,
            is_worth_retrying: true,
        };
        Some(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(Duration::from_millis(millis))
    }

    #[test]
    fn with_no_classifier_the_last_filters_stay_while_needed_and_no_fence_is_reported() {
        let mut attachment = Attachment::new(false);
        assert!(!attachment.follow_members(true) && !attachment.is_look_due(true, at(0)));
        assert!(attachment.follow_members(false));
        assert_eq!(attachment.wanted(false), Wanted::Absent);
        assert_eq!(attachment.record(Coverage::default(), at(0)), []);
        assert!(!attachment.is_relied_on(false));
    }

    #[test]
    fn a_lasting_failure_is_tried_again_after_a_change_and_at_most_once_a_second() {
        let mut attachment = Attachment::new(true);
        attachment.follow_members(false);
        let refused = Coverage {
            fault: Some("no".to_owned()),
            lapse: None,
        };
        assert_eq!(attachment.record(refused, at(0)), [Err("no".to_owned())]);
        assert!(!attachment.is_relied_on(true));
        let mut is_due = |has_changed, millis| attachment.is_look_due(has_changed, at(millis));
        assert!(!is_due(false, 999) && is_due(false, 1_000));
        assert!(!is_due(true, 1_500) && is_due(false, 2_000));
        assert!(!is_due(false, 4_000) && is_due(true, 4_001));
        assert_eq!(attachment.record(Coverage::default(), at(4_002)), [Ok(())]);
    }
}
