//! Decides which of the hooks that have failed run again, and when. It is pure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::model::{Hook, Transition};
use crate::sys::moment::Moment;
use crate::vip::runner::hook_digest;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub vip: String,
    pub event: Transition,
    pub at: Moment,
    /// These are digests, so that a new config cannot put another hook in a failed one's place.
    hooks: Vec<String>,
    /// The first retry has the number 1.
    number: u32,
    /// Another hook has failed for good with this cause, which no success of these may hide.
    pub given_up: Option<String>,
}

impl Retry {
    /// Returns what follows a run in which the `failed` hooks had these causes. `last` is that run,
    /// if it was a retry itself.
    pub fn after(
        vip: &str,
        failed: &[(&Hook, &str)],
        last: Option<&Self>,
        now: Moment,
    ) -> Option<Self> {
        let done = last.map_or(0, |it| it.number);
        let (again, spent): (Vec<_>, Vec<_>) = failed
            .iter()
            .copied()
            .partition(|(hook, _)| done < hook.retries);
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(done));
        let given_up = last.and_then(|it| it.given_up.as_deref());
        Some(Self {
            vip: vip.to_owned(),
            event: again.first()?.0.on,
            at: now + pause.min(LONGEST_PAUSE),
            hooks: again.iter().map(|(hook, _)| hook_digest(hook)).collect(),
            number: done + 1,
            given_up: given_up.or(spent.first().map(|it| it.1)).map(str::to_owned),
        })
    }

    pub fn has(&self, hook: &Hook) -> bool {
        self.hooks.contains(&hook_digest(hook))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hook(program: &str, retries: u32) -> Hook {
        Hook {
            on: Transition::Acquire,
            command: vec![program.to_owned()],
            timeout: FIRST_PAUSE,
            account: None,
            retries,
        }
    }

    #[test]
    fn the_pause_doubles_up_to_its_limit_until_the_retries_are_spent() {
        let hook = hook("/a", 8);
        let next =
            |last: Option<&Retry>| Retry::after("web", &[(&hook, "no")], last, Moment::default());
        let retries = std::iter::successors(next(None), |last| next(Some(last)));
        let pauses = Vec::from_iter(retries.map(|it| it.at.0.as_secs()));
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn a_hook_with_no_retries_is_left_out_and_its_failure_is_kept() {
        let (once, again) = (hook("/a", 0), hook("/b", 2));
        let after = |failed, last| Retry::after("web", failed, last, Moment::default());
        let failed = [(&once, "a failed"), (&again, "b failed")];
        let first = after(&failed, None).unwrap();
        assert!(first.has(&again) && !first.has(&once));
        let second = after(&failed[1..], Some(&first)).unwrap();
        assert_eq!(second.given_up.as_deref(), Some("a failed"));
    }
}
