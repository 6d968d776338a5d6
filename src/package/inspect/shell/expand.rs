//! Expands words into arguments.

use std::collections::BTreeSet;
use std::rc::Rc;

use glob::Pattern;

use super::Shell;
use super::syntax::{List, Part, Word};
use crate::package::inspect::state::{ERREXIT, Field, OUTPUT, State, Value};

/// Expansion stopped at this variable, because each of its possible values must be tried in turn.
pub(super) struct Undecided(pub String, pub Rc<BTreeSet<Option<String>>>);

pub(super) type Expanded<T> = Result<T, Undecided>;

/// A span is a part of a word after expansion.
struct Span {
    /// This is `None` if the text is not known.
    text: Option<String>,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Quoted,
    Bare,
    /// This is the result of an unquoted expansion, which is split at blanks.
    Split,
    /// This is the gap between two arguments of `"$@"`.
    Gap,
}

const LONGEST_MATCHED: usize = 512;

impl Shell<'_> {
    pub(super) fn fields(&mut self, words: &[Word], state: &mut State) -> Expanded<Vec<Field>> {
        let mut fields = Vec::new();
        for word in words {
            let spans = self.spans(word, state)?;
            let usual_blanks = state.splits_at_blanks();
            let uncountable = |span: &Span| {
                span.quoting == Quoting::Split && (span.text.is_none() || !usual_blanks)
            };
            if spans.iter().any(uncountable) {
                fields.push(Field::Several);
            } else {
                split(&spans, &mut fields);
            }
        }
        Ok(fields)
    }

    /// Expands the word without splitting it, as in an assignment.
    pub(super) fn text(&mut self, word: &Word, state: &mut State) -> Expanded<Option<String>> {
        Ok(self
            .spans(word, state)?
            .into_iter()
            .map(|span| span.text)
            .collect())
    }

    pub(super) fn pattern(&mut self, word: &Word, state: &mut State) -> Expanded<Option<String>> {
        let escape = |span: Span| match span.quoting {
            Quoting::Quoted => span.text.map(|text| Pattern::escape(&text)),
            _ => span.text,
        };
        Ok(self.spans(word, state)?.into_iter().map(escape).collect())
    }

    /// Expands a word. Words nest as commands do, so they count towards the same limit on depth.
    fn spans(&mut self, word: &Word, state: &mut State) -> Expanded<Vec<Span>> {
        self.depth += 1;
        let spans = self.pieces(word, state);
        self.depth -= 1;
        spans
    }

    fn pieces(&mut self, word: &Word, state: &mut State) -> Expanded<Vec<Span>> {
        let mut spans = Vec::new();
        for piece in word {
            let quoting = match piece.part {
                _ if piece.quoted => Quoting::Quoted,
                Part::Text(_) => Quoting::Bare,
                _ => Quoting::Split,
            };
            let more = match &piece.part {
                Part::Text(text) => vec![span(Some(text.clone()), quoting)],
                Part::Output(list) => vec![span(self.output(list, state), quoting)],
                Part::Opaque(word) => {
                    self.spans(word, state)?;
                    vec![span(None, quoting)]
                }
                Part::Parameter {
                    name, operator: "", ..
                } if name == "@" || (name == "*" && !piece.quoted) => all_arguments(state, quoting),
                Part::Parameter {
                    name,
                    operator,
                    word,
                } => self.parameter(name, operator, word, quoting, state)?,
            };
            let length: usize = more
                .iter()
                .map(|span| 1 + span.text.as_ref().map_or(0, String::len))
                .sum();
            if !self.spend_fuel(1 + length / 4) {
                return Ok(vec![span(None, Quoting::Split)]);
            }
            spans.extend(more);
        }
        Ok(spans)
    }

    fn parameter(
        &mut self,
        name: &str,
        operator: &str,
        word: &Word,
        quoting: Quoting,
        state: &mut State,
    ) -> Expanded<Vec<Span>> {
        let one = |text| Ok(vec![span(text, quoting)]);
        let Some(value) = lookup(name, state)? else {
            let before = state.clone();
            self.spans(word, state)?;
            *state = before.join(state);
            return one(None);
        };
        let is_set = value
            .as_ref()
            .is_some_and(|it| !it.is_empty() || !operator.starts_with(':'));
        let value = value.unwrap_or_default();
        match (operator.trim_start_matches(':'), is_set) {
            ("-", false) | ("+", true) => {
                let mut spans = self.spans(word, state)?;
                for span in spans
                    .iter_mut()
                    .filter(|span| span.quoting == Quoting::Bare)
                {
                    span.quoting = Quoting::Split;
                }
                spans.push(span(Some(String::new()), quoting));
                Ok(spans)
            }
            ("+", false) => one(Some(String::new())),
            ("=", false) => {
                let text = self.text(word, state)?;
                state.set(name, Value::if_known(text.clone()));
                one(text)
            }
            ("?", false) => one(None),
            ("%" | "%%" | "#" | "##", _) => {
                let pattern = self.pattern(word, state)?;
                let affordable = |pattern: &String| {
                    self.spend_fuel(pattern.len() * value.len() * value.len() / 256)
                };
                one(pattern
                    .filter(affordable)
                    .and_then(|pattern| trim(&value, operator, &pattern)))
            }
            _ => one(Some(value)),
        }
    }

    fn output(&mut self, list: &List, state: &mut State) -> Option<String> {
        let line = self.line;
        // dash keeps `set -e` in here, even within a condition, and bash does not.
        let inner = state.clone().with(OUTPUT, Value::text(""));
        let mut ends = self.subshell(inner, |shell, inner| {
            shell.testing(false, |it| {
                it.list(list, inner.with(ERREXIT, Value::Unknown))
            })
        });
        self.line = line;
        let after = ends.take_either()?;
        let printed = after.get(OUTPUT);
        *state = after.with(OUTPUT, state.get(OUTPUT));
        Some(printed.known()?.trim_end_matches('\n').to_owned())
    }
}

fn span(text: Option<String>, quoting: Quoting) -> Span {
    Span { text, quoting }
}

pub fn matches(pattern: &str, text: &str) -> Option<bool> {
    Some(compile(pattern)?.matches(text))
}

/// Returns `None` for a pattern that the shell may read differently from the glob crate.
fn compile(pattern: &str) -> Option<Pattern> {
    let foreign = ["[^", "[:", "\\", "**"]
        .iter()
        .any(|it| pattern.contains(it));
    Pattern::new(pattern)
        .ok()
        .filter(|_| !foreign && pattern.len() <= LONGEST_MATCHED)
}

/// The outer `None` is for a value that is not known, and the inner for one that is unset.
fn lookup(name: &str, state: &State) -> Expanded<Option<Option<String>>> {
    let arguments = state.counted_arguments();
    if let Ok(position @ 1..) = name.parse::<usize>() {
        return Ok(arguments.and_then(|all| match all.get(position - 1) {
            Some(field) => field.known().map(|text| Some(text.to_owned())),
            None => Some(None),
        }));
    }
    match state.get(name) {
        _ if name == "#" => Ok(arguments.map(|all| Some(all.len().to_string()))),
        Value::OneOf(choices) if choices.len() > 1 => Err(Undecided(name.to_owned(), choices)),
        value => Ok(value.certain().map(|text| text.map(str::to_owned))),
    }
}

fn all_arguments(state: &State, quoting: Quoting) -> Vec<Span> {
    let Some(all) = state.counted_arguments() else {
        return vec![span(None, Quoting::Split)];
    };
    let spans = all.iter().flat_map(|field| {
        let gap = span(Some(" ".into()), Quoting::Gap);
        [gap, span(field.known().map(str::to_owned), quoting)]
    });
    spans.skip(1).collect()
}

fn split(spans: &[Span], fields: &mut Vec<Field>) {
    // This holds the field so far, and whether it has a character that the shell would expand.
    let mut open: Option<(Option<String>, bool)> = None;
    let mut close = |open: &mut Option<(Option<String>, bool)>| {
        fields.extend(open.take().map(|field| match field {
            (Some(text), false) => Field::Known(text),
            // No file in the working directory, which is /, is named like an instance or like `[`.
            (Some(text), true) if text == "[" || text == "[[" => Field::Known(text),
            (Some(text), true) if text.contains("@*") && !text.contains(['/', '{']) => {
                Field::Known(text)
            }
            (None, false) => Field::Unknown,
            (_, true) => Field::Several,
        }));
    };
    for span in spans {
        let Some(text) = &span.text else {
            open.get_or_insert_default().0 = None;
            continue;
        };
        let splits = matches!(span.quoting, Quoting::Split | Quoting::Gap);
        for (index, part) in text.split(|c| splits && " \t\n".contains(c)).enumerate() {
            if index > 0 {
                close(&mut open);
            }
            if !part.is_empty() || span.quoting == Quoting::Quoted {
                let (text, wild) = open.get_or_insert((Some(String::new()), false));
                text.iter_mut().for_each(|text| text.push_str(part));
                *wild |= span.quoting != Quoting::Quoted
                    && part != "{}"
                    && part.contains(['*', '?', '[', '{']);
            }
        }
    }
    close(&mut open);
}

fn trim(value: &str, operator: &str, pattern: &str) -> Option<String> {
    let pattern = compile(pattern).filter(|_| value.len() <= LONGEST_MATCHED)?;
    let cuts = (0..=value.len())
        .filter(|&at| value.is_char_boundary(at))
        .map(|at| value.split_at(at));
    let remainders = cuts.filter_map(|(head, tail)| match operator {
        "#" | "##" => pattern.matches(head).then_some(tail),
        _ => pattern.matches(tail).then_some(head),
    });
    let remainder = match operator.len() {
        1 => remainders.max_by_key(|text| text.len()),
        _ => remainders.min_by_key(|text| text.len()),
    };
    Some(remainder.unwrap_or(value).to_owned())
}
