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

/// The supervisor writes this to a file for the daemon. Its maps are by the VIP's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitsReport {
    pub at: Moment,
    /// The units are down, as the release that began at this time asked.
    pub stopped: BTreeMap<String, Moment>,
    /// This says which unit has recently failed to start here, and how.
    pub failures: BTreeMap<String, String>,
}

pub struct Units {
    report: UnitsReport,
    /// The supervisor's silence counts from this time at the earliest.
    since: Moment,
    is_silent: bool,
}

impl Units {
    pub fn new(now: Moment) -> Self {
        Self {
            report: UnitsReport::default(),
            since: now,
            is_silent: false,
        }
    }

    /// Returns whether anything but the time has changed.
    pub fn hear(&mut self, report: UnitsReport, now: Moment) -> bool {
        self.since = self.since.max(report.at);
        let is_silent = self.since + SILENCE <= now;
        let before = (&self.report.stopped, &self.report.failures, self.is_silent);
        let is_news = before != (&report.stopped, &report.failures, is_silent);
        (self.report, self.is_silent) = (report, is_silent);
        is_news
    }

    pub fn has_stopped(&self, vip: &str, since: Moment) -> bool {
        self.report.stopped.get(vip) == Some(&since)
    }

    /// Returns why this node cannot count on running the units of `vip`, if it cannot.
    pub fn failure(&self, vip: &Vip) -> Option<String> {
        let unit = vip.units().next()?;
        if self.is_silent {
            return Some(format!(
                "{RUN_UNIT} is not running, so nothing starts or stops {unit}"
            ));
        }
        self.report.failures.get(&vip.name).cloned()
    }
}
