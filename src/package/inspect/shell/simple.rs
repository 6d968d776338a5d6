//! Interprets redirections and assignments.

use std::collections::BTreeMap;

use super::Shell;
use super::expand::{Expanded, Undecided};
use super::syntax::{Command, Kind, Part, Word};
use super::tools::{contents, is_tracked};
use crate::package::inspect::archive::canonical;
use crate::package::inspect::is_listed;
use crate::package::inspect::state::{End, Ends, Field, INPUT, OUTPUT, State, Value, function_key};

/// dash keeps an assignment that stands before one of these, and bash does not.
const SPECIAL: &str =
    ": . break continue eval exec exit export readonly return set shift trap unset";

impl Shell<'_> {
    pub(super) fn redirected(&mut self, command: &Command, mut state: State) -> Expanded<Ends> {
        let (mut outer, mut written) = (BTreeMap::new(), None);
        let mut may_fail = false;
        for redirect in &command.redirects {
            if let Some(document) = redirect.document.get() {
                let text = self.text(document, &mut state)?;
                outer.entry(INPUT).or_insert(state.get(INPUT));
                let text = text.filter(|_| redirect.descriptor == 0);
                state.set(INPUT, Value::if_known(text));
                continue;
            }
            let target = self.text(&redirect.target, &mut state)?;
            let path = target
                .filter(|it| it.starts_with('/'))
                .map(|it| canonical(&it));
            let held = path
                .as_ref()
                .map_or(Value::Unknown, |path| contents(path, &state));
            let (stream, value) = match (redirect.descriptor, redirect.operator, path) {
                (0, "<", _) => {
                    may_fail |= held.known().is_none();
                    (INPUT, held)
                }
                (0, ..) => (INPUT, Value::Unknown),
                (1, ">", Some(path)) if is_tracked(&path) => {
                    written = Some(path);
                    (OUTPUT, Value::text(""))
                }
                (1, ">>", Some(path)) if is_tracked(&path) => {
                    written = Some(path);
                    let before = held.certain().map(|it| it.unwrap_or_default().to_owned());
                    (OUTPUT, Value::if_known(before))
                }
                (descriptor, operator, path) => {
                    if let Some(path) = path.filter(|_| operator.contains('>')) {
                        self.invalidate(&path, &mut state);
                    }
                    if descriptor != 1 {
                        continue;
                    }
                    (OUTPUT, Value::Unknown)
                }
            };
            outer.entry(stream).or_insert(state.get(stream));
            state.set(stream, value);
        }
        // `exec` alone keeps its redirections.
        if let Kind::Simple { words, .. } = &command.kind
            && let [word] = &words[..]
            && literal(word) == Some("exec")
        {
            state.set(INPUT, Value::Unknown);
            return Ok(Ends::success(state.with(OUTPUT, Value::Unknown)));
        }
        let mut ends = self.kind(&command.kind, state.clone())?;
        ends.add(End::Status(false), may_fail.then_some(state));
        Ok(ends.map(|end, mut state| {
            if let Some(path) = &written {
                state.set(path, state.get(OUTPUT));
            }
            outer
                .iter()
                .for_each(|(stream, value)| state.set(stream, value.clone()));
            (end, state)
        }))
    }

    pub(super) fn simple(
        &mut self,
        assignments: &[(String, Word)],
        words: &[Word],
        mut state: State,
    ) -> Expanded<Ends> {
        let first = words.first().and_then(literal);
        let declares = matches!(first, Some("local" | "export" | "readonly"));
        let fields = if declares {
            self.declarations(words, &mut state)?
        } else {
            self.fields(words, &mut state)?
        };
        let outer: Vec<_> = assignments
            .iter()
            .map(|(name, _)| (name, state.get(name)))
            .collect();
        for (name, word) in assignments {
            let value = Value::if_known(self.text(word, &mut state)?);
            state.set(name, value);
        }
        if fields.is_empty() {
            let mut pieces = assignments.iter().map(|it| &it.1).chain(words).flatten();
            let ran = pieces.any(|piece| matches!(piece.part, Part::Output(_)));
            return Ok(Ends::status((!ran).then_some(true), state));
        }
        let function = function_key(fields[0].known().unwrap_or_default());
        let definition = match state.get(&function) {
            Value::OneOf(choices) if choices.len() > 1 => return Err(Undecided(function, choices)),
            value => value.certain().map(|index| index?.parse().ok()),
        };
        let ends = match definition {
            Some(Some(index)) => match self.services_question(&fields, &state) {
                Some(answer) => answer,
                None => self.call(index, &fields[1..], state),
            },
            Some(None) => self.builtin(&fields, state),
            None => self.give_up("calls a function that has many definitions", state),
        };
        let may_keep = fields[0].known().is_some_and(|it| is_listed(SPECIAL, it));
        Ok(ends.map(|end, mut state| {
            for (name, before) in &outer {
                match may_keep {
                    true => state.set(name, before.join(&state.get(name))),
                    false => state.set(name, before.clone()),
                }
            }
            (end, state)
        }))
    }

    /// Expands the arguments of `local`, `export` and `readonly`. They are not split, and keep
    /// their names when a value is unknown.
    fn declarations(&mut self, words: &[Word], state: &mut State) -> Expanded<Vec<Field>> {
        let mut fields = Vec::new();
        for word in words {
            let name = match word.first().map(|piece| &piece.part) {
                Some(Part::Text(text)) => text.split_once('=').map(|(name, _)| name),
                _ => None,
            };
            fields.push(match (self.text(word, state)?, name) {
                (Some(text), _) => Field::Known(text),
                (None, Some(name)) => Field::Known(format!("{name}?")),
                (None, None) => Field::Several,
            });
        }
        Ok(fields)
    }
}

fn literal(word: &Word) -> Option<&str> {
    match &word[..] {
        [piece] => match &piece.part {
            Part::Text(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
}
