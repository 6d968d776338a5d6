//! Answers the questions that holdfast's own scripts put to dpkg and systemd.
//!
//! In every scenario the version and the files change, no other package does, each socket keeps its
//! addresses, and no unit fails.

use super::Shell;
use super::tools::{contents, is_tracked};
use crate::package::inspect::archive::UNIT_FOLDERS;
use crate::package::inspect::catalog::{ANY_INSTANCE, Origin, split_instance};
use crate::package::inspect::is_listed;
use crate::package::inspect::state::{Ends, Field, State, Value};

/// These functions only keep records or report, and act on no running unit.
const BOOKKEEPING: &str = "check_units fallen_units forget keep_record note_expected note_release \
    note_running note_touched reset_failures";
/// This has the argument of the last preinst that holdfast rendered. Like a file, it outlasts them.
const TRANSIT: &str = "/<transit>";
/// This has the units that stopped along with a dropped one.
const TAKEN_DOWN: &str = "/<taken down>";

impl Shell<'_> {
    /// Returns the result of the function that `fields` call, if it is one of those questions.
    pub(super) fn services_question(&self, fields: &[Field], state: &State) -> Option<Ends> {
        let is = |name, text| state.get(name).known() == Some(text);
        let is_ours = ["record", "addresses"]
            .iter()
            .any(|it| state.get(it).known().is_some_and(is_holdfasts));
        if !is_ours {
            return None;
        }
        let catalog = &self.systemd.catalog;
        let accepts = |socket: &str| {
            catalog
                .units
                .get(socket)
                .is_some_and(|it| it.flag("Accept"))
        };
        let words: Vec<_> = fields.iter().map(Field::known).collect::<Option<_>>()?;
        let noted =
            |name, text: &str| Some(Ends::success(state.clone().with(name, Value::text(text))));
        let (success, line) = match words[..] {
            [name, ..] if is_listed(BOOKKEEPING, name) => (true, None),
            ["note_unpack", step] => return noted(TRANSIT, step),
            ["note_stopped"] => return noted(TAKEN_DOWN, &stopped_units(state).join(" ")),
            ["has_fallen", unit] => {
                let down = state.get(TAKEN_DOWN);
                (down.known().is_some_and(|it| is_listed(it, unit)), None)
            }
            ["has_new_release"] => (is("event", "configure") && !is("detail", ""), None),
            ["has_new_files"] => (true, None),
            ["dropped_units"] if is(TRANSIT, "upgrade") => {
                let dropped = [self.dropped_files(), self.dropped_instances(state)];
                (true, Some(dropped.concat().join("\n")))
            }
            ["dropped_units"] => (true, None),
            ["has_successor"] => (is(TRANSIT, "upgrade"), None),
            ["abandoned_units"] => (true, Some(self.dropped_files().join("\n"))),
            ["is_reinstall" | "was_only_unpacked"] | ["has_new_addresses", _] => (false, None),
            ["has_changed", path] => (is("event", "triggered") && is("detail", path), None),
            ["is_per_connection", name] => (accepts(&name.replace("@.service", ".socket")), None),
            ["instances_of", name] => (true, Some(name.replace("@.", ANY_INSTANCE))),
            ["service_of", socket] => (true, catalog.service_of(socket)),
            _ => return None,
        };
        let mut state = state.clone();
        if let Some(line) = line {
            state.print(Some(&format!("{line}\n")));
        }
        Some(Ends::status(Some(success), state))
    }

    /// Returns the units that the old version has a file for, and the one on the disk does not.
    fn dropped_files(&self) -> Vec<String> {
        let units = self.systemd.catalog.units.iter();
        let shipped = units.filter(|(_, unit)| unit.origin == Origin::UnitFile);
        let kinds = shipped.map(|(name, _)| name).filter(|name| {
            let kind = name.rsplit('.').next().unwrap_or_default();
            is_listed("service socket timer path", kind) && !name.starts_with("holdfast-move-")
        });
        kinds.filter(|name| !self.has_file(name)).cloned().collect()
    }

    /// Returns the instances of the package's templates that only the old version lists.
    fn dropped_instances(&self, state: &State) -> Vec<String> {
        let text = |value: Value| value.known().unwrap_or_default().to_owned();
        let record = text(contents(&text(state.get("record")), state));
        let managed = text(state.get("managed"));
        let is_dropped = |unit: &&str| {
            unit.contains('@')
                && !unit.contains("@.")
                && self.has_file(unit)
                && !is_listed(&managed, unit)
                && !record.lines().any(|it| it == format!("idle-v1:{unit}"))
        };
        record
            .lines()
            .filter(is_dropped)
            .map(str::to_owned)
            .collect()
    }

    fn has_file(&self, unit: &str) -> bool {
        let template = split_instance(unit).map(|(template, _)| template);
        let mut names = [unit].into_iter().chain(template.as_deref());
        let files = &self.package.files;
        names.any(|name| {
            UNIT_FOLDERS
                .iter()
                .any(|it| files.contains_key(&format!("{it}{name}")))
        })
    }
}

fn stopped_units(state: &State) -> Vec<&str> {
    let units = state.units.iter();
    let stopped = units.filter(|(_, all)| all.iter().all(|it| it.was.stopped && !it.running));
    stopped.map(|(name, _)| name.as_str()).collect()
}

fn is_holdfasts(path: &str) -> bool {
    is_tracked(path) || path.starts_with("/run/holdfast-services/")
}
