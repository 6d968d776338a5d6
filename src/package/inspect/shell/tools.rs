//! Works out the results of a few text tools, and tracks the files that scripts change.

use std::cmp::Ordering;

use super::{Shell, test};
use crate::names::STATE_FOLDER;
use crate::package::inspect::archive::canonical;
use crate::package::inspect::catalog::Origin;
use crate::package::inspect::compare_versions;
use crate::package::inspect::state::{Ends, INPUT, State, TRIGGERS, Value};
use crate::package::inspect::systemd::Job;

/// The node is taken to have no policy-rc.d.
pub(super) const POLICY: &str = "/usr/sbin/policy-rc.d";

/// Returns true if only the package's scripts write the file, so that it is certainly absent before
/// an install. That is known only of the records that holdfast's own packages keep.
pub(super) fn is_tracked(path: &str) -> bool {
    let name = path.trim_end_matches(".new");
    path.starts_with(STATE_FOLDER)
        && (name.ends_with(".units-v1") || name.ends_with(".instances-v1"))
}

pub(super) fn contents(path: &str, state: &State) -> Value {
    match path {
        "/dev/null" => Value::text(""),
        POLICY if !state.has(path) => Value::unset(),
        _ if is_tracked(path) && !state.has(path) => Value::unset(),
        _ => state.get(path),
    }
}

impl Shell<'_> {
    /// Runs a text tool, or returns `None` unless its whole result is known.
    pub(super) fn tool(&mut self, name: &str, words: &[&str], state: &State) -> Option<Ends> {
        let mut state = state.clone();
        let plain = |text: &&str| !text.contains('\\') && !text.starts_with('-');
        let success = match (name, words) {
            ("echo", _) if words.iter().all(plain) => {
                state.print(Some(&format!("{}\n", words.join(" "))));
                true
            }
            ("printf", ["%s\\n", lines @ ..]) => {
                state.print(Some(&format!("{}\n", lines.join("\n"))));
                true
            }
            ("tr", [" ", "\\n"]) => {
                let text = state.get(INPUT).known()?.replace(' ', "\n");
                state.print(Some(&text));
                state.set(INPUT, Value::text(""));
                true
            }
            ("grep", ["-qsxF" | "-qxF", line, path]) => {
                let held = contents(&canonical(path), &state);
                held.certain()?
                    .is_some_and(|text| text.lines().any(|it| it == *line))
            }
            ("rm", ["-f", paths @ ..]) if paths.iter().all(|path| is_tracked(path)) => {
                for path in paths {
                    state.set(path, Value::unset());
                }
                true
            }
            ("mv", ["-f", from, to]) if is_tracked(from) && is_tracked(to) => {
                state.set(to, Value::text(contents(from, &state).known()?));
                state.set(from, Value::unset());
                true
            }
            ("touch", ["-c", path]) if is_tracked(path) => true,
            // No other package is upgraded in the same run, so only this one's files can be newer.
            ("find", [paths @ .., "-cnewer", record, "-print", "-quit"]) if is_tracked(record) => {
                let is_foreign = |path: &&str| {
                    path.starts_with('/') && !self.package.files.contains_key(&canonical(path))
                };
                let are_foreign = paths.iter().all(is_foreign);
                return are_foreign.then(|| Ends::status(None, state));
            }
            ("holdfast", ["form", ..]) => {
                // `holdfast form` may restart etcd, depending on the node, and touches no other
                // unit.
                let units = self.systemd.catalog.units.iter();
                for (unit, _) in units.filter(|(_, unit)| unit.origin == Origin::OtherPackage) {
                    self.note(unit, "runs holdfast form");
                    self.systemd.submit_job(unit, Job::Unknown, &mut state);
                }
                return Some(Ends::unknown(state));
            }
            ("dpkg-trigger", [.., name]) if self.script == "postinst" => {
                let before = state.get(TRIGGERS);
                let before = before.known().unwrap_or_default();
                state.set(TRIGGERS, Value::text(&format!("{before} {name}")));
                true
            }
            ("dpkg", ["--compare-versions", a, relation, b]) => self.compare(a, relation, b)?,
            _ => return None,
        };
        Some(Ends::status(Some(success), state))
    }

    /// Notes that a command may have changed or removed `path`.
    pub(super) fn invalidate(&mut self, path: &str, state: &mut State) {
        if path.starts_with("/dev/") || !path.starts_with('/') {
            return;
        }
        let path = canonical(path);
        let files = &self.package.files;
        let within = files.range(format!("{path}/")..format!("{path}0"));
        for file in within.map(|(file, _)| file).chain([&path]) {
            if self.spend_fuel(state.size()) {
                state.set(file, Value::Unknown);
            }
        }
        if path == POLICY {
            *state = self.blind("changes policy-rc.d", state.clone());
        }
        if !path.contains("/systemd/system/") {
            return;
        }
        // This is how a unit is enabled, masked or redefined by hand.
        let named = |unit: &&String| {
            path.split('/')
                .any(|part| part.trim_end_matches(".d") == *unit)
        };
        for unit in self.systemd.catalog.units.keys().filter(named) {
            self.note(unit, &format!("changes {path}"));
            state.set_unit(unit, [].into());
        }
    }

    fn compare(&mut self, a: &str, relation: &str, b: &str) -> Option<bool> {
        self.trace.versions.extend([a, b].map(str::to_owned));
        let (relation, empty_is_latest) = relation
            .strip_suffix("-nl")
            .map_or((relation, false), |it| (it, true));
        let order = match (a.is_empty(), b.is_empty()) {
            (false, false) => compare_versions(a, b)?,
            (true, true) => Ordering::Equal,
            (a_is_empty, _) if a_is_empty == empty_is_latest => Ordering::Greater,
            _ => Ordering::Less,
        };
        test::holds(order, relation)
    }
}
