//! This pure module decides whether one VIP's units should run, and whether they have failed.

use std::time::Duration;

use crate::sys::moment::Moment;
use crate::vip::election::{Phase, VipReport};
use crate::vip::placement::Backoff;
use crate::vip::resource::units::{State, Unit, Wanted};

/// The daemon puts back within this time an address that something else has removed.
const REPAIR_TIME: Duration = Duration::from_secs(1);
/// A unit that ends within this time of becoming active has failed to start.
const TRIAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Policy {
    /// This is true while the units should run.
    is_holder: bool,
    missing_since: Option<Moment>,
    /// The units were started, and are on trial until this time.
    trial_ends: Option<Moment>,
    /// A unit has stopped cleanly in this trial. Once may be an operator's doing.
    has_stopped: bool,
    /// Every look since this time has found a unit waiting for systemd to restart it.
    crashed_since: Option<Moment>,
    retry_at: Moment,
    failure: Option<String>,
    /// This says which unit is down and could not be started, as a standby can know beforehand.
    flaw: Option<String>,
    backoff: Backoff,
}

impl Policy {
    /// `is_holder` is what the last supervisor had decided.
    pub fn new(is_holder: bool) -> Self {
        Self {
            is_holder,
            ..Self::default()
        }
    }

    /// `report` is the daemon's last, which says nothing new once the daemon is dead or frozen. The
    /// kernel then ends the tenure, so `has_address` comes from the kernel.
    pub fn wanted(&mut self, report: Option<&VipReport>, has_address: bool, now: Moment) -> Wanted {
        let phase = report.map(|it| it.phase);
        let has_right = |it| {
            matches!(
                it,
                Phase::Acquiring(_) | Phase::Carrying(_) | Phase::Releasing
            )
        };
        self.missing_since = (!has_address).then(|| self.missing_since.unwrap_or(now));
        self.is_holder = match self.is_holder {
            true => {
                phase.is_none_or(has_right)
                    && self.missing_since.is_none_or(|it| now < it + REPAIR_TIME)
            }
            false => has_address && matches!(phase, Some(Phase::Carrying(_))),
        };
        if !self.is_holder {
            (self.trial_ends, self.retry_at, self.has_stopped) = (None, Moment::default(), false);
            // A standby can prove itself only by taking the VIP, so it is trusted again in time.
            self.failure.take_if(|_| !self.backoff.is_running(now));
            Wanted::Stopped
        } else if self.trial_ends.is_some() || now < self.retry_at || !has_address {
            Wanted::Permitted
        } else {
            Wanted::Running
        }
    }

    /// Judges the units as they were before any repair.
    pub fn judge(&mut self, units: &[Unit], now: Moment) {
        let mut down = units.iter().filter(|it| it.state.is_down());
        self.flaw = down.find_map(|it| Some(format!("{} {}", it.name, it.flaw?)));
        let has_ended =
            |it: &&Unit| matches!(it.state, State::Inactive | State::Failed | State::Crashed);
        let are_active = units.iter().all(|it| it.state == State::Active);
        let has_crashed = units.iter().any(|it| it.state == State::Crashed);
        self.crashed_since = has_crashed.then(|| self.crashed_since.unwrap_or(now));
        let stays_down = self.crashed_since.is_some_and(|it| it + TRIAL <= now);
        match (self.trial_ends, units.iter().find(has_ended)) {
            _ if !self.is_holder => {}
            (Some(_), Some(unit)) if unit.state == State::Inactive && !self.has_stopped => {
                (self.trial_ends, self.has_stopped) = (None, true);
            }
            (Some(_), Some(unit)) => self.fail(
                format!("{} did not start, or ended at once", unit.name),
                now,
            ),
            (Some(ends), None) if are_active && ends <= now => {
                (self.trial_ends, self.failure, self.has_stopped) = (None, None, false)
            }
            (Some(_), None) if are_active => {}
            (Some(_), None) => self.started(now),
            (None, Some(unit)) if stays_down && self.failure.is_none() => {
                self.fail(format!("{} has crashed, and stays down", unit.name), now);
            }
            // systemd or an operator has started it again.
            (None, None)
                if self.failure.is_some() || units.iter().any(|it| it.state == State::Starting) =>
            {
                self.started(now)
            }
            (None, _) => {}
        }
    }

    /// Returns why this node cannot count on running the units, if it cannot.
    pub fn objection(&self) -> Option<String> {
        self.flaw.as_ref().or(self.failure.as_ref()).cloned()
    }

    pub fn started(&mut self, now: Moment) {
        self.trial_ends = Some(now + TRIAL);
    }

    pub fn fail(&mut self, cause: String, now: Moment) {
        (self.trial_ends, self.retry_at) = (None, now + TRIAL);
        self.failure = Some(cause);
        self.backoff.fail(now);
    }

    /// Returns when time alone may next change what is wanted.
    pub fn wake_at(&self) -> Option<Moment> {
        Some(self.missing_since.filter(|_| self.is_holder)? + REPAIR_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::election::Basis;

    fn at(millis: u64) -> Moment {
        Moment(Duration::from_millis(millis))
    }

    fn holding() -> VipReport {
        VipReport {
            phase: Phase::Carrying(Basis::Claim),
            ..VipReport::default()
        }
    }

    fn unit(state: State) -> [Unit; 1] {
        [Unit {
            name: "kea.service".to_owned(),
            state,
            is_permitted: true,
            flaw: None,
        }]
    }

    #[test]
    fn units_outlast_a_repair_of_the_address_and_not_its_expiry_under_a_frozen_daemon() {
        let (mut policy, report) = (Policy::new(true), holding());
        let mut wanted =
            |has_address, millis| policy.wanted(Some(&report), has_address, at(millis));
        assert_eq!(wanted(false, 0), Wanted::Permitted);
        assert_eq!(wanted(true, 50), Wanted::Running);
        assert_eq!(wanted(false, 5_000), Wanted::Permitted);
        assert_eq!(wanted(false, 6_000), Wanted::Stopped);
    }

    #[test]
    fn a_masked_unit_counts_against_a_node_for_as_long_as_it_is_masked_and_down() {
        let mut policy = Policy::new(false);
        let mut objection = |state, flaw| {
            let [unit] = unit(state);
            policy.judge(&[Unit { flaw, ..unit }], at(0));
            policy.objection()
        };
        let masked = Some("is masked");
        assert_eq!(
            objection(State::Inactive, masked).unwrap(),
            "kea.service is masked"
        );
        assert_eq!(objection(State::Active, masked), None);
        assert_eq!(objection(State::Inactive, None), None);
    }

    #[test]
    fn with_no_word_from_a_daemon_units_stay_as_they_are() {
        assert_eq!(Policy::new(true).wanted(None, true, at(0)), Wanted::Running);
        assert_eq!(
            Policy::new(false).wanted(None, true, at(0)),
            Wanted::Stopped
        );
    }

    #[test]
    fn an_end_is_a_failure_only_soon_after_a_start() {
        let failure = |ends_at| {
            let mut policy = Policy::new(true);
            policy.started(at(0));
            policy.judge(&unit(State::Active), at(ends_at - 1));
            policy.judge(&unit(State::Failed), at(ends_at));
            policy.failure
        };
        assert!(failure(4_000).is_some());
        assert_eq!(failure(6_000), None);
    }

    #[test]
    fn a_clean_stop_soon_after_a_start_is_a_failure_only_the_second_time() {
        let mut policy = Policy::new(true);
        let mut has_failed = |millis| {
            policy.started(at(millis));
            policy.judge(&unit(State::Inactive), at(millis + 100));
            policy.failure.is_some()
        };
        assert_eq!([has_failed(0), has_failed(200)], [false, true]);
    }

    #[test]
    fn a_unit_that_systemd_restarts_in_vain_has_failed() {
        let mut policy = Policy::new(true);
        let mut has_failed = |state, millis| {
            policy.judge(&unit(state), at(millis));
            policy.failure.is_some()
        };
        assert!(!has_failed(State::Crashed, 0) && !has_failed(State::Active, 2_000));
        assert!(!has_failed(State::Crashed, 6_000));
        assert!(has_failed(State::Crashed, 11_000));
    }

    #[test]
    fn a_failure_ends_on_the_holder_by_proof_and_on_a_standby_by_time() {
        let (mut holder, mut standby) = (Policy::new(true), Policy::new(false));
        for it in [&mut holder, &mut standby] {
            it.fail("no".to_owned(), at(0));
            it.wanted(None, true, at(29_000));
            assert!(it.failure.is_some());
            it.wanted(None, true, at(30_000));
        }
        assert_eq!((holder.failure.is_some(), standby.failure), (true, None));
        holder.judge(&unit(State::Active), at(31_000));
        holder.judge(&unit(State::Active), at(36_000));
        assert_eq!(holder.failure, None);
    }
}
