//! What `inspect` finds. These types are also its JSON.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::shell::Step;
use super::state::{Fate, Fates};

#[derive(Debug, Serialize)]
pub struct Report {
    pub package: String,
    pub version: String,
    /// The version whose prerm and postrm an upgrade was taken to run.
    pub upgraded_from: String,
    pub units: Vec<UnitReport>,
    /// What could do anything to any unit, even one that is not listed.
    pub hidden: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub struct UnitReport {
    pub name: String,
    /// False for another package's unit that this one acts on or extends.
    pub shipped: bool,
    /// Whether an upgrade stops it and never starts it.
    pub left_stopped: bool,
    pub install: Finding,
    /// Only for another package's unit, which may be running before the install or not.
    pub install_if_stopped: Option<Finding>,
    pub upgrade: Finding,
    pub upgrade_if_stopped: Finding,
    /// The other circumstances in which an upgrade does something else to it while it runs.
    pub upgrade_exceptions: Vec<Case>,
    /// What each trigger that does anything does to it while it runs.
    pub triggers: Vec<Case>,
    pub remove: Finding,
    /// systemd skips a start unless these hold.
    pub conditions: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Case {
    pub when: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub effect: Effect,
    /// For an unknown effect, what it could be. Empty if it could be anything.
    pub possible: BTreeSet<Effect>,
    /// The lines behind it.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Untouched,
    Started,
    Reloaded,
    Restarted,
    StoppedThenStarted,
    StartedThenStopped,
    Stopped,
    Unknown,
}

impl Finding {
    pub(super) fn new(was_running: bool, fates: &Fates, steps: Vec<Step>) -> Self {
        let mut possible: BTreeSet<_> =
            fates.iter().map(|fate| effect(was_running, fate)).collect();
        let effect = if possible.len() == 1 {
            possible.pop_first()
        } else {
            None
        };
        Self {
            effect: effect.unwrap_or(Effect::Unknown),
            possible,
            steps,
        }
    }

    pub(super) fn differs(&self, other: &Self) -> bool {
        (self.effect, &self.possible) != (other.effect, &other.possible)
    }
}

fn effect(was_running: bool, fate: &Fate) -> Effect {
    match (was_running, fate.running) {
        (true, false) => Effect::Stopped,
        (true, true) if fate.was.stopped => Effect::StoppedThenStarted,
        (true, true) if fate.was.restarted => Effect::Restarted,
        (true, true) if fate.was.reloaded => Effect::Reloaded,
        (false, false) if fate.was.stopped => Effect::StartedThenStopped,
        (false, _) if fate.was.started => Effect::Started,
        _ => Effect::Untouched,
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Untouched => "untouched",
            Self::Started => "started",
            Self::Reloaded => "reloaded",
            Self::Restarted => "restarted",
            Self::StoppedThenStarted => "stopped, then started",
            Self::StartedThenStopped => "started, then stopped",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        })
    }
}
