//! Decides what in a report makes `inspect` fail.

use serde::Serialize;

use super::report::{Effect, Report};

/// An objection makes `inspect` exit 1, unless it is accepted.
#[derive(Debug, Serialize)]
pub struct Objection {
    /// This is a unit, a program, a sourced file or `SCRIPT:LINE`, and is what a maintainer accepts.
    pub name: String,
    pub text: String,
    pub accepted: bool,
}

impl Report {
    /// Returns the units that are left stopped or running and, if `strict`, all that is not known.
    pub fn objections(&self, strict: bool, accepted: &[String]) -> Vec<Objection> {
        let mut objections = Vec::<Objection>::new();
        let mut object = |name: &str, text| {
            if objections.iter().all(|it| it.name != name) {
                objections.push(Objection {
                    name: name.to_owned(),
                    text,
                    accepted: accepted.iter().any(|it| it == name),
                });
            }
        };
        let package = &self.package;
        for unit in self.units.iter().chain(&self.user_units) {
            let name = &unit.name;
            if unit.left_stopped {
                let when = unit.stopped_when().map(|it| format!(" {it}"));
                let when = when.unwrap_or_default();
                let text =
                    format!("an upgrade of {package}{when} stops {name} and never starts it");
                object(name, text);
            } else if unit.left_running {
                let from = &self.upgraded_from;
                let text = format!(
                    "an upgrade of {package} from {from} drops {name} and leaves it running"
                );
                object(name, text);
            } else if strict && unit.rows().iter().any(|it| it.1.effect == Effect::Unknown) {
                object(name, format!("what {package} does to {name} is not known"));
            }
        }
        for step in self.hidden.iter().filter(|_| strict) {
            let name = step.name();
            object(&name, format!("{package} may act on units through {name}"));
        }
        objections
    }
}
