//! Works out from systemd's own account what an upgrade did to each unit. It is pure.

use std::collections::BTreeMap;

use serde::Serialize;

pub const KINDS: [&str; 4] = ["*.service", "*.socket", "*.timer", "*.path"];
pub const SHOW: [&str; 5] = ["systemctl", "show", "--all", PROPERTIES, "--"];
const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,InvocationID,TriggeredBy,\
    StopWhenUnneeded,NRestarts,ReloadResult,Type,UnitFileState,ExecMainStartTimestampMonotonic,\
    Triggers,Accept,Listen";

/// What `systemctl show` said of each unit.
#[derive(Clone, Default)]
pub struct Snapshot(BTreeMap<String, String>);

/// Two snapshots that are some seconds apart tell a unit that runs from one that comes and goes.
pub struct Span(pub Snapshot, pub Snapshot);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    LeftStopped,
    /// The unit's file is gone or unusable, and its old process or port is still there.
    LeftRunning,
    Failed,
    /// The unit runs on as it was.
    ReloadFailed,
    Restarted,
    Started,
    /// The unit is not needed here now, or a socket, timer or path will start it again.
    Stopped,
    Removed,
}

impl Snapshot {
    pub fn parse(shown: &str) -> Self {
        let named = |it: &str| Some((values(it, "Id").next()?.to_owned(), it.to_owned()));
        Self(shown.split("\n\n").filter_map(named).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn is_active(&self, unit: &str) -> bool {
        matches!(
            self.get(unit, "ActiveState"),
            "active" | "reloading" | "refreshing"
        )
    }

    pub fn get(&self, unit: &str, property: &'static str) -> &str {
        self.all(unit, property).next().unwrap_or_default()
    }

    pub fn all(&self, unit: &str, property: &'static str) -> impl Iterator<Item = &str> + use<'_> {
        values(self.0.get(unit).map_or("", String::as_str), property)
    }

    pub fn has_failed(&self, unit: &str) -> bool {
        self.get(unit, "ActiveState") == "failed"
            || self.get(unit, "SubState").starts_with("auto-restart")
            || self.get(unit, "LoadState") == "bad-setting"
    }

    pub fn has_started_since(&self, earlier: &Self, unit: &str) -> bool {
        !["", earlier.get(unit, "InvocationID")].contains(&self.get(unit, "InvocationID"))
    }

    /// Returns how often systemd has started the unit again by itself.
    pub fn restarts(&self, unit: &str) -> u32 {
        self.get(unit, "NRestarts").parse().unwrap_or(0)
    }

    fn is_orphan(&self, unit: &str) -> bool {
        matches!(self.get(unit, "SubState"), "running" | "listening")
            && self.get(unit, "LoadState") != "loaded"
    }

    fn has_failed_to_reload(&self, unit: &str) -> bool {
        !matches!(self.get(unit, "ReloadResult"), "" | "success")
    }

    fn is_on_demand(&self, unit: &str) -> bool {
        let mut triggers = self.get(unit, "TriggeredBy").split_whitespace();
        triggers.any(|it| self.is_active(it)) || self.get(unit, "StopWhenUnneeded") == "yes"
    }

    /// Returns true for a daemon that is wanted at boot, and that has run and ended.
    fn has_quit(&self, unit: &str) -> bool {
        self.get(unit, "ActiveState") == "inactive"
            && self.get(unit, "UnitFileState") == "enabled"
            && self.get(unit, "Type") != "oneshot"
            && !matches!(self.get(unit, "ExecMainStartTimestampMonotonic"), "" | "0")
            && !self.is_on_demand(unit)
    }
}

fn values<'a>(stanza: &'a str, property: &'static str) -> impl Iterator<Item = &'a str> {
    let lines = stanza.lines();
    lines.filter_map(move |it| it.strip_prefix(property)?.strip_prefix('='))
}

impl Span {
    /// Returns the invocation of a unit that ran all the time.
    fn run(&self, unit: &str) -> Option<&str> {
        let [first, last] =
            [&self.0, &self.1].map(|it| it.is_active(unit).then(|| it.get(unit, "InvocationID")));
        last.filter(|_| first == last)
    }

    /// Returns true if the unit has failed by the end, or keeps ending.
    fn is_failing(&self, unit: &str) -> bool {
        let Self(first, last) = self;
        let ran_twice = first.is_active(unit) && last.is_active(unit) && self.run(unit).is_none();
        last.has_failed(unit)
            || last.restarts(unit) > first.restarts(unit)
            || (ran_twice && !last.is_on_demand(unit))
    }
}

/// Returns the units that changed. One for which `may_stop` is true is not expected to run here.
pub fn effects(
    before: &Span,
    after: &Span,
    may_stop: impl Fn(&str) -> bool,
) -> Vec<(String, Effect)> {
    let last = &after.1;
    let effect = |unit: &str| match (before.run(unit), after.run(unit)) {
        _ if last.is_orphan(unit) && !before.1.is_orphan(unit) => Some(Effect::LeftRunning),
        (Some(old), Some(new)) if old != new => Some(Effect::Restarted),
        (Some(_), Some(_)) => {
            let is_new = last.has_failed_to_reload(unit) && !before.1.has_failed_to_reload(unit);
            is_new.then_some(Effect::ReloadFailed)
        }
        (None, Some(_)) => (!before.1.is_active(unit)).then_some(Effect::Started),
        (_, None) if last.get(unit, "LoadState") == "not-found" => {
            before.run(unit).map(|_| Effect::Removed)
        }
        (None, None) if before.0.has_failed(unit) || before.is_failing(unit) => None,
        (_, None) if after.is_failing(unit) => Some(Effect::Failed),
        (None, None) => {
            let has_quit = last.has_quit(unit) && !before.1.has_quit(unit) && !may_stop(unit);
            (has_quit && !before.1.is_active(unit)).then_some(Effect::LeftStopped)
        }
        (Some(_), None) if last.is_active(unit) => Some(Effect::Restarted),
        (Some(_), None) if last.is_on_demand(unit) || may_stop(unit) => Some(Effect::Stopped),
        (Some(_), None) => Some(Effect::LeftStopped),
    };
    last.names()
        .filter_map(|unit| Some((unit.clone(), effect(unit)?)))
        .collect()
}
