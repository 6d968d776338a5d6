//! Judges what the supervisor says of the units in `run`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::model::Vip;
use crate::names::RUN_UNIT;
use crate::sys::moment::Moment;

/// A planned release waits at most this long for the VIP's units to stop.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// A supervisor that has said nothing for this long is not running.
const SILENCE: Duration = Duration::from_secs(10);
/// A supervisor that is being restarted is back within this time.
const RESTART: Duration = Duration::from_secs(2);

/// The supervisor writes this to a file for the daemon. Its maps are by the VIP's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitsReport {
    pub at: Moment,
    /// The units are down, as the release that began at this time asked.
    pub stopped: BTreeMap<String, Moment>,
    /// This says which unit has recently failed to start here, and how.
    pub failures: BTreeMap<String, String>,
    #[serde(default)]
    pub pid: Option<i32>,
    /// The reader sets this if that process is gone.
    #[serde(skip)]
    pub has_ended: bool,
}

#[derive(Default)]
pub struct Units {
    report: UnitsReport,
    /// The supervisor's silence counts from this time at the earliest.
    since: Moment,
    away_since: Option<Moment>,
    supervisor: Supervisor,
}

/// A holder waits longer for the supervisor than a standby, which has nothing to lose.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Supervisor {
    #[default]
    Running,
    /// The node takes no VIP that needs it, if another can.
    Away,
    /// That is reported as a problem too.
    Overdue,
    /// The node also gives such a VIP up.
    Lost,
}

impl Units {
    pub fn new(now: Moment) -> Self {
        Self {
            since: now,
            ..Self::default()
        }
    }

    /// Returns whether anything but the time has changed.
    pub fn hear(&mut self, report: UnitsReport, now: Moment) -> bool {
        self.since = self.since.max(report.at);
        let has_spoken = report.at != Moment::default() && now < report.at + SILENCE;
        self.away_since = (report.has_ended || !has_spoken).then(|| self.away_since.unwrap_or(now));
        let supervisor = match self.away_since {
            None => Supervisor::Running,
            Some(_) if self.since + SILENCE <= now => Supervisor::Lost,
            Some(since) if since + RESTART <= now => Supervisor::Overdue,
            Some(_) => Supervisor::Away,
        };
        let before = (&self.report.stopped, &self.report.failures, self.supervisor);
        let is_news = before != (&report.stopped, &report.failures, supervisor);
        (self.report, self.supervisor) = (report, supervisor);
        is_news
    }

    /// Returns whether the release that began at `since` has nothing more to wait for.
    pub fn has_stopped(&self, vip: &str, since: Moment) -> bool {
        self.supervisor == Supervisor::Lost || self.report.stopped.get(vip) == Some(&since)
    }

    /// Returns why another node should have `vip`, as far as its units are concerned.
    pub fn objection(&self, vip: &Vip, holding: bool) -> Option<String> {
        let limit = if holding {
            Supervisor::Lost
        } else {
            Supervisor::Away
        };
        self.judge(vip, limit)
    }

    /// Returns what the operator should hear about the units of `vip`, or the supervisor.
    pub fn failure(&self, vip: &Vip) -> Option<String> {
        self.judge(vip, Supervisor::Overdue).or_else(|| {
            (self.supervisor >= Supervisor::Overdue && vip.has_lasting_routes()).then(|| {
                format!("{RUN_UNIT} is not running, so its routes would outlast a frozen daemon")
            })
        })
    }

    fn judge(&self, vip: &Vip, limit: Supervisor) -> Option<String> {
        let unit = vip.units().next()?;
        if self.supervisor >= limit {
            return Some(format!(
                "{RUN_UNIT} is not running, so nothing starts or stops {unit}"
            ));
        }
        self.report.failures.get(&vip.name).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site::site;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    /// Returns whether the standby objects, a problem is reported and the holder objects, at each of
    /// these times. The daemon starts at 100.
    fn verdicts<const N: usize>(word: &UnitsReport, times: [u64; N]) -> [[bool; 3]; N] {
        let mut vip = site(1, "").vips.remove(0);
        vip.parts[0].run.push("kea.service".to_owned());
        let mut units = Units::new(at(100));
        times.map(|now| {
            units.hear(word.clone(), at(now));
            [
                units.objection(&vip, false),
                units.failure(&vip),
                units.objection(&vip, true),
            ]
            .map(|it| it.is_some())
        })
    }

    #[test]
    fn a_new_daemon_trusts_no_supervisor_that_has_ended_or_never_spoken() {
        let ended = UnitsReport {
            at: at(99),
            has_ended: true,
            ..UnitsReport::default()
        };
        for word in [ended, UnitsReport::default()] {
            let expected = [[true, false, false], [true, true, false], [true; 3]];
            assert_eq!(verdicts(&word, [100, 102, 110]), expected);
        }
    }

    #[test]
    fn a_supervisor_that_hangs_is_trusted_only_for_a_time() {
        let word = UnitsReport {
            at: at(100),
            ..UnitsReport::default()
        };
        assert_eq!(verdicts(&word, [109, 110]), [[false; 3], [true; 3]]);
    }
}
