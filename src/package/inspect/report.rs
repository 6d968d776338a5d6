//! Defines what `inspect` finds. These types are also its JSON.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::shell::Step;
use super::state::{UnitState, UnitStates};

#[derive(Debug, Serialize)]
pub struct Report {
    pub package: String,
    pub version: String,
    /// An upgrade was taken to run the prerm and postrm of this version.
    pub upgraded_from: String,
    pub units: Vec<UnitReport>,
    /// These belong to the systemd of each user who is logged in.
    pub user_units: Vec<UnitReport>,
    /// These lines were not followed, and could act on any unit, even on one that is not listed.
    pub hidden: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub struct UnitReport {
    pub name: String,
    /// This is false for another package's unit that this one acts on or extends.
    pub shipped: bool,
    /// This is true if an upgrade stops the unit and never starts it, and that does harm.
    pub left_stopped: bool,
    /// This is true for a unit that only an earlier version of the package has.
    pub dropped: bool,
    /// This is true if an upgrade takes the unit's file away, and leaves its process or its port.
    pub left_running: bool,
    /// An upgrade stops the unit by starting this one, which the package runs in its place.
    pub gives_way_to: Option<String>,
    pub install: Finding,
    /// This is set only for another package's unit, which may or may not be running before the
    /// install.
    pub install_if_stopped: Option<Finding>,
    pub upgrade: Finding,
    pub upgrade_if_stopped: Finding,
    /// In these circumstances an upgrade has a different effect on the running unit.
    pub upgrade_exceptions: Vec<Case>,
    /// These triggers have an effect on the running unit.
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
    /// An unknown effect is one of these. If there are none, it could be anything.
    pub possible: BTreeSet<Effect>,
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

impl UnitReport {
    /// Returns the circumstance that it takes for an upgrade to stop the unit, if it takes one.
    pub(super) fn stopped_when(&self) -> Option<&str> {
        let stops =
            |it: &&Case| it.finding.effect == Effect::Stopped && !it.when.starts_with("if ");
        let case = self.upgrade_exceptions.iter().find(stops)?;
        (self.upgrade.effect != Effect::Stopped).then_some(&case.when)
    }

    /// Returns every finding with the name of its situation, in the order of a package's life.
    pub fn rows(&self) -> Vec<(String, &Finding)> {
        let mut rows = vec![("install".into(), &self.install)];
        let if_stopped = self.install_if_stopped.iter();
        rows.extend(if_stopped.map(|it| ("install if stopped".into(), it)));
        rows.push(("upgrade".into(), &self.upgrade));
        rows.push(("upgrade if stopped".into(), &self.upgrade_if_stopped));
        let upgrades = self.upgrade_exceptions.iter().map(|it| ("upgrade", it));
        let cases = upgrades.chain(self.triggers.iter().map(|it| ("trigger", it)));
        rows.extend(cases.map(|(action, it)| (format!("{action} {}", it.when), &it.finding)));
        rows.push(("remove".into(), &self.remove));
        rows
    }
}

impl Finding {
    pub(super) fn new(was_running: bool, unit_states: &UnitStates, steps: Vec<Step>) -> Self {
        let effects = unit_states.iter().map(|it| effect(was_running, it));
        let mut possible = BTreeSet::from_iter(effects);
        let effect = (possible.len() == 1).then(|| possible.pop_first());
        Self {
            effect: effect.flatten().unwrap_or(Effect::Unknown),
            possible,
            steps,
        }
    }

    pub(super) fn differs(&self, other: &Self) -> bool {
        (self.effect, &self.possible) != (other.effect, &other.possible)
    }
}

fn effect(was_running: bool, unit_state: &UnitState) -> Effect {
    match (was_running, unit_state.running) {
        (true, false) => Effect::Stopped,
        (true, true) if unit_state.was.stopped => Effect::StoppedThenStarted,
        (true, true) if unit_state.was.restarted => Effect::Restarted,
        (true, true) if unit_state.was.reloaded => Effect::Reloaded,
        (false, false) if unit_state.was.stopped => Effect::StartedThenStopped,
        (false, _) if unit_state.was.started => Effect::Started,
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
