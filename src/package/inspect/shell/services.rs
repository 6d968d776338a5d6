//! Answers the questions that the scripts of `[[service]]` put to dpkg and systemd.
//!
//! In every scenario the version changes, no other package does, and each socket keeps its
//! addresses.

use super::Shell;
use super::tools::is_tracked;
use crate::package::inspect::catalog::ANY_INSTANCE;
use crate::package::inspect::state::{Field, Outcome, State};

impl Shell<'_> {
    /// Returns the result of the function that `fields` call, if it is one of those questions.
    pub(super) fn services_question(&self, fields: &[Field], state: &State) -> Option<Outcome> {
        let is = |name, text| state.get(name).certain() == Some(Some(text));
        let is_ours = ["record", "addresses"]
            .iter()
            .any(|it| state.get(it).certain().flatten().is_some_and(is_holdfasts));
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
        let (success, line) = match words[..] {
            ["is_reinstall"] | ["has_new_addresses", _] => (false, None),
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
        Some(Outcome::status(Some(success), state))
    }
}

fn is_holdfasts(path: &str) -> bool {
    is_tracked(path) || path.starts_with("/run/holdfast-services/")
}
