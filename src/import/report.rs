//! Says what became of each line of the input, and what that comes to.
//!
//! A note names a line and never repeats its values, so no secret can reach the report.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

/// A note reports a line that was not carried over as it stood.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub place: Place,
    pub treatment: Treatment,
    pub effect: Effect,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Changed,
    NotCarried,
}

/// What the operator would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Same,
    /// The behaviour is the same on a condition that the input cannot prove.
    Assumes,
    Differs,
    /// The config must be edited before it is used.
    Unusable,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub file: Rc<str>,
    /// Lines count from 1. A variable of the environment has no line.
    pub line: Option<usize>,
}

/// The verdict lists this many notes of each effect. The report has them all.
const MAX_LISTED: usize = 10;

impl Place {
    pub fn new(file: &Rc<str>, line: Option<usize>) -> Self {
        let file = file.clone();
        Self { file, line }
    }
}

impl Note {
    pub fn new(place: &Place, treatment: Treatment, effect: Effect, text: &str) -> Self {
        Self {
            place: place.clone(),
            treatment,
            effect,
            text: text.to_owned(),
        }
    }

    /// Returns a note about a file as a whole.
    pub fn about(file: &Rc<str>, effect: Effect, text: &str) -> Self {
        Self::new(&Place::new(file, None), Treatment::Changed, effect, text)
    }

    fn printable(&self) -> String {
        self.text.replace(char::is_control, " ")
    }
}

/// Returns the lines with which an import ends.
pub fn verdict(notes: &[Note]) -> String {
    let headings = [
        (
            Effect::Unusable,
            "verdict: cannot be used until you settle these:",
            "",
        ),
        (
            Effect::Differs,
            "verdict: differs in these ways:",
            "It also differs in these ways:",
        ),
        (
            Effect::Assumes,
            "verdict: behaves the same, if these hold:",
            "Check that these hold:",
        ),
    ];
    let mut lines = Vec::new();
    for (effect, first, later) in headings {
        let mut said = BTreeSet::new();
        let listed: Vec<_> = notes
            .iter()
            .filter(|note| note.effect == effect && said.insert(&note.text))
            .map(|note| format!("  {}: {}", note.place, note.printable()))
            .collect();
        if listed.is_empty() {
            continue;
        }
        lines.push(if lines.is_empty() { first } else { later }.to_owned());
        let more = listed.len().saturating_sub(MAX_LISTED);
        lines.extend(listed.into_iter().take(MAX_LISTED));
        lines.extend((more > 0).then(|| format!("  and {more} more, which the report has")));
    }
    if lines.is_empty() {
        return "verdict: behaves the same".into();
    }
    lines.join("\n")
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let treatment = match self.treatment {
            Treatment::Changed => "changed",
            Treatment::NotCarried => "not carried over",
        };
        write!(out, "{}: {treatment}: {}", self.place, self.printable())
    }
}
