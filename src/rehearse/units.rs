//! Works out from systemd's own account what an upgrade did to each unit. It is pure.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::package::tool::field;

pub const KINDS: [&str; 4] = ["*.service", "*.socket", "*.timer", "*.path"];
pub const PROPERTIES: &str =
    "--property=Id,LoadState,ActiveState,SubState,InvocationID,TriggeredBy,StopWhenUnneeded";

/// This has what `systemctl show` said of each unit.
#[derive(Clone, Default)]
pub struct Snapshot(BTreeMap<String, String>);

/// Two snapshots that are some seconds apart tell a unit that runs from one that comes and goes.
pub struct Span(pub Snapshot, pub Snapshot);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    LeftStopped,
    Failed,
    Restarted,
    Started,
    /// The unit is not needed here now, or a socket, timer or path will start it again.
    Stopped,
    Removed,
}

impl Snapshot {
    pub fn parse(shown: &str) -> Self {
        let stanzas = shown.split("\n\n").map(|it| it.replace('=', ": "));
        Self(
            stanzas
                .filter_map(|it| Some((field(&it, "Id")?.to_owned(), it)))
                .collect(),
        )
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

    fn get(&self, unit: &str, property: &str) -> &str {
        self.0
            .get(unit)
            .and_then(|it| field(it, property))
            .unwrap_or_default()
    }

    fn has_failed(&self, unit: &str) -> bool {
        self.get(unit, "ActiveState") == "failed"
            || self.get(unit, "SubState").starts_with("auto-restart")
    }
}

impl Span {
    /// Returns the invocation of a unit that ran all the time.
    fn run(&self, unit: &str) -> Option<&str> {
        let [first, last] =
            [&self.0, &self.1].map(|it| it.is_active(unit).then(|| it.get(unit, "InvocationID")));
        last.filter(|_| first == last)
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
        (Some(old), Some(new)) => (old != new).then_some(Effect::Restarted),
        (None, Some(_)) => (!before.1.is_active(unit)).then_some(Effect::Started),
        (_, None) if matches!(last.get(unit, "LoadState"), "not-found") => {
            before.run(unit).map(|_| Effect::Removed)
        }
        (None, None) => {
            let had_failed = before.0.has_failed(unit) || before.1.has_failed(unit);
            (last.has_failed(unit) && !had_failed).then_some(Effect::Failed)
        }
        (Some(_), None) => {
            let mut triggers = last.get(unit, "TriggeredBy").split_whitespace();
            let is_on_demand = triggers.any(|it| last.is_active(it))
                || last.get(unit, "StopWhenUnneeded") == "yes";
            // A unit that ran in both snapshots, and not all the time, keeps ending.
            let keeps_ending = after.0.is_active(unit) && last.is_active(unit) && !is_on_demand;
            Some(if last.has_failed(unit) || keeps_ending {
                Effect::Failed
            } else if last.is_active(unit) {
                Effect::Restarted
            } else if is_on_demand || may_stop(unit) {
                Effect::Stopped
            } else {
                Effect::LeftStopped
            })
        }
    };
    last.names()
        .filter_map(|unit| Some((unit.clone(), effect(unit)?)))
        .collect()
}
