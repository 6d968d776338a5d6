//! A tally turns a check's samples into a verdict. It is pure.

use crate::config::model::Check;
use crate::sys::moment::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    Pass,
    Fail,
    /// The sample failed while its service was restarting or being upgraded.
    Excused,
}

#[derive(Debug)]
pub struct Tally {
    /// This is `None` until there is a verdict.
    pub healthy: Option<bool>,
    /// This many samples in a row have contradicted the verdict.
    streak: u32,
    failing_since: Option<Moment>,
}

impl Tally {
    pub fn new(inherited: Option<bool>) -> Self {
        Self {
            healthy: inherited,
            streak: 0,
            failing_since: None,
        }
    }

    /// Returns whether the samples have failed for less than the time that a restart may take.
    pub fn is_in_grace(&self, check: &Check, now: Moment) -> bool {
        self.failing_since
            .is_some_and(|since| now.since(since) < check.restart_grace)
    }

    /// Returns whether the verdict has changed.
    pub fn record(&mut self, check: &Check, sample: Sample, now: Moment) -> bool {
        let passed = sample == Sample::Pass;
        self.failing_since = (!passed).then(|| self.failing_since.unwrap_or(now));
        if self.healthy == Some(passed) {
            self.streak = 0;
            return false;
        }
        if sample == Sample::Excused && self.is_in_grace(check, now) {
            return false;
        }
        self.streak += 1;
        let needed = match (passed, self.healthy) {
            (true, None) => 1,
            (true, Some(_)) => check.rise,
            (false, _) => check.fall,
        };
        if self.streak < needed {
            return false;
        }
        self.streak = 0;
        self.healthy = Some(passed);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::model::Probe;

    /// Feeds in one sample a second, and returns the verdict after each. Rise is 2, fall is 3 and
    /// the grace is 5 s.
    fn verdicts(inherited: Option<bool>, samples: &str) -> String {
        let second = Duration::from_secs(1);
        let check = Check {
            name: "it".into(),
            probe: Probe::Link("eth0".into()),
            interval: second,
            timeout: second,
            rise: 2,
            fall: 3,
            restart_grace: second * 5,
            weight: None,
            account: None,
            tls: None,
        };
        let mut tally = Tally::new(inherited);
        let verdict = |(sample, at)| {
            let sample = match sample {
                '+' => Sample::Pass,
                '-' => Sample::Fail,
                _ => Sample::Excused,
            };
            tally.record(&check, sample, Moment(second * at));
            tally
                .healthy
                .map_or('?', |healthy| if healthy { '+' } else { '-' })
        };
        samples.chars().zip(0..).map(verdict).collect()
    }

    #[test]
    fn rise_and_fall_count_samples_in_a_row() {
        assert_eq!(verdicts(Some(true), "--+---+-++"), "+++++----+");
    }

    #[test]
    fn a_new_check_passes_at_once_and_fails_only_after_fall() {
        assert_eq!(verdicts(None, "-+"), "?+");
        assert_eq!(verdicts(None, "---"), "??-");
    }

    #[test]
    fn a_restart_is_no_failure_until_its_grace_is_over() {
        assert_eq!(verdicts(Some(true), "rrrrr+rrrr+"), "+++++++++++");
        assert_eq!(verdicts(Some(true), "rrrrrrrr"), "+++++++-");
    }

    #[test]
    fn a_restart_does_not_count_toward_a_recovery() {
        assert_eq!(verdicts(Some(false), "+r+r++"), "-----+");
    }
}
