//! Gives typed access to a TOML document. It notes each fault and carries on, so that one run
//! reports them all. A method that returns `None` for a value that is present has noted why.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::canonical::Spellings;
use super::error::{Fault, Lines, MAX_FOUND, Problem};
use super::values;

/// A report collects the faults of one text.
pub(super) struct Report<'a> {
    text: &'a str,
    lines: Lines,
    problems: RefCell<Vec<Problem>>,
    spellings: RefCell<Spellings>,
    /// A syntax error may have swallowed keys, so none is reported as missing.
    damaged: bool,
}

/// The unknown keys of this table have been reported already.
pub(super) struct Table<'a> {
    report: &'a Report<'a>,
    title: &'static str,
    at: usize,
    entries: &'a DeTable<'a>,
    /// These keys were suggested for a misspelt one, and so need not be reported as missing.
    suggested: Vec<&'static str>,
}

/// This is the value of a key, or one item of its list.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    report: &'a Report<'a>,
    key: &'static str,
    inner: &'a Spanned<DeValue<'a>>,
}

impl<'a> Report<'a> {
    pub fn new(text: &'a str, damaged: bool) -> Self {
        Self {
            text,
            lines: Lines::of(text),
            problems: RefCell::default(),
            spellings: RefCell::default(),
            damaged,
        }
    }

    pub fn take(&self) -> (Vec<Problem>, Spellings) {
        (self.problems.take(), self.spellings.take())
    }

    pub fn table(
        &'a self,
        title: &'static str,
        at: usize,
        entries: &'a DeTable<'a>,
        known: &[&'static str],
    ) -> Table<'a> {
        let mut suggested = Vec::new();
        for key in entries.keys() {
            let name: &str = key.get_ref();
            if known.contains(&name) || self.is_full() {
                continue;
            }
            let nearest = nearest(name, known.iter().copied());
            suggested.extend(nearest);
            let fix = match nearest {
                Some(nearest) => format!("write `{nearest}`"),
                None => format!(
                    "remove it, or move it to its own table; the keys here are {}",
                    known.join(", ")
                ),
            };
            self.note(
                key.span().start,
                Fault::new(format!("unknown key `{name}` in {title}"), fix),
            );
        }
        Table {
            report: self,
            title,
            at,
            entries,
            suggested,
        }
    }

    fn is_full(&self) -> bool {
        self.problems.borrow().len() >= MAX_FOUND
    }

    fn note(&self, at: usize, fault: Fault) {
        self.problems.borrow_mut().push((at, fault));
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        let inner = self.entries.get(key)?;
        Some(Value {
            report: self.report,
            key,
            inner,
        })
    }

    /// Works as `get` does, but reports a missing key, with the advice to add `example`.
    pub fn require(&self, key: &'static str, example: &str) -> Option<Value<'a>> {
        let value = self.get(key);
        if value.is_none() && !self.suggested.contains(&key) && !self.report.damaged {
            let what = format!("{} has no `{key}`", self.title);
            self.report
                .note(self.at, Fault::new(what, format!("add {example}")));
        }
        value
    }

    pub fn flag(&self, key: &'static str, default: bool) -> bool {
        self.get(key).and_then(Value::flag).unwrap_or(default)
    }

    /// Returns the list under `key`, which may have up to `most` items and is empty if it is
    /// absent.
    pub fn list(&self, key: &'static str, most: usize) -> Vec<Value<'a>> {
        self.get(key)
            .and_then(|value| value.list_of(0..=most))
            .unwrap_or_default()
    }

    /// Rejects `keys` unless they apply. `place` says where they would apply.
    pub fn only_if(&self, applies: bool, keys: &[&'static str], place: &str) {
        for value in keys
            .iter()
            .filter(|_| !applies)
            .filter_map(|key| self.get(key))
        {
            value.reject::<()>(Fault::new(
                format!("`{}` is only for {place}", value.key),
                "remove it",
            ));
        }
    }

    /// Rejects either key without the other.
    pub fn together(&self, one: &'static str, other: &'static str) {
        for (given, missing) in [(one, other), (other, one)] {
            if let (Some(value), None) = (self.get(given), self.get(missing)) {
                let fix = format!("add `{missing}`, or remove `{given}`");
                value.reject::<()>(Fault::new(format!("`{given}` needs `{missing}`"), fix));
            }
        }
    }
}

impl<'a> Value<'a> {
    pub fn reject<T>(self, fault: Fault) -> Option<T> {
        self.report.note(self.inner.span().start, fault);
        None
    }

    pub fn line(self) -> usize {
        self.report.lines.number(self.inner.span().start)
    }

    pub fn is_empty_list(self) -> bool {
        self.inner
            .get_ref()
            .as_array()
            .is_some_and(|it| it.is_empty())
    }

    pub fn is_table(self) -> bool {
        self.inner.get_ref().is_table()
    }

    pub fn table(self, title: &'static str, known: &[&'static str]) -> Option<Table<'a>> {
        match self.inner.get_ref() {
            DeValue::Table(entries) => {
                Some(
                    self.report
                        .table(title, self.inner.span().start, entries, known),
                )
            }
            _ => self.mistyped("a table", format!("write it as a {title} section")),
        }
    }

    fn list(self) -> Option<Vec<Self>> {
        match self.inner.get_ref() {
            DeValue::Array(items) => {
                Some(items.iter().map(|inner| Self { inner, ..self }).collect())
            }
            DeValue::Table(_) => self.mistyped(
                "a list",
                "give each entry a header in double brackets, as in [[node]]",
            ),
            _ => self.mistyped(
                "a list",
                format!("write {} = [{}]", self.key, self.source()),
            ),
        }
    }

    /// Returns the entries of a table whose keys the user chooses.
    pub fn pairs(self) -> Option<Vec<(String, Self)>> {
        let DeValue::Table(entries) = self.inner.get_ref() else {
            return self.mistyped(
                "a table",
                format!("write {} = {{ n1 = \"...\" }}", self.key),
            );
        };
        let pair = |(key, inner): (&Spanned<_>, _)| {
            (ToString::to_string(key.get_ref()), Self { inner, ..self })
        };
        Some(entries.iter().take(MAX_FOUND).map(pair).collect())
    }

    /// Returns the items of a list whose length is in `range`.
    pub fn list_of(self, range: RangeInclusive<usize>) -> Option<Vec<Self>> {
        let items = self.list()?;
        if range.contains(&items.len()) {
            return Some(items);
        }
        self.reject(Fault::new(
            format!("`{}` has {} entries", self.key, items.len()),
            format!("give it from {} to {}", range.start(), range.end()),
        ))
    }

    /// Reads a string that passes `check`. The result's `Display` becomes its canonical spelling.
    pub fn text<T: Display>(self, check: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        self.keyword(check).inspect(|found| self.respell(found))
    }

    /// Reads a string that passes `check`, and keeps its spelling.
    pub fn keyword<T>(self, check: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        match self.inner.get_ref() {
            _ if self.report.is_full() => None,
            DeValue::String(text) => self.checked(check(text)),
            DeValue::Array(_) | DeValue::Table(_) => {
                self.mistyped("a string", "give one value, in quotes")
            }
            _ => self.mistyped(
                "a string",
                format!("write \"{}\", in quotes", self.source()),
            ),
        }
    }

    /// Reads a string or a TOML local time, and returns the minutes after midnight.
    pub fn time_of_day(self) -> Option<u16> {
        let minutes = match self.inner.get_ref() {
            DeValue::Datetime(_) => self.checked(values::time_of_day(self.source())),
            DeValue::String(_) => self.keyword(values::time_of_day),
            _ => self.mistyped("a time of day", "write it as in \"03:00\""),
        }?;
        self.respell(format_args!("{:02}:{:02}", minutes / 60, minutes % 60));
        Some(minutes)
    }

    pub fn whole<T: TryFrom<i64>>(self, range: RangeInclusive<i64>) -> Option<T> {
        let number = self.integer().filter(|number| range.contains(number));
        number
            .and_then(|number| number.try_into().ok())
            .or_else(|| {
                self.reject(Fault::new(
                    format!("{} = {} is out of range", self.key, self.source()),
                    format!(
                        "write a whole number from {} to {}, without quotes",
                        range.start(),
                        range.end()
                    ),
                ))
            })
    }

    pub fn port(self) -> Option<u16> {
        match self.integer().and_then(|number| u16::try_from(number).ok()) {
            Some(port @ 1..) => Some(port),
            _ => self.reject(Fault::new(
                format!("{} is not a port number", self.source()),
                "write a number from 1 to 65535, without quotes",
            )),
        }
    }

    /// Reads a duration within `range`, to the nearest millisecond.
    pub fn duration(self, range: RangeInclusive<Duration>) -> Option<Duration> {
        let seconds = match self.inner.get_ref() {
            DeValue::String(text) => values::seconds(text),
            DeValue::Float(number) => number.as_str().parse().ok(),
            _ => self.integer().map(|number| number as f64),
        };
        let Some(seconds) = seconds.filter(|seconds| seconds.is_finite() && *seconds >= 0.0) else {
            return self.reject(Fault::new(
                format!("{} is not a duration", self.source()),
                "write it as in \"500ms\", \"6s\" or \"2m\", or as a number of seconds",
            ));
        };
        let duration = Duration::from_millis((seconds * 1000.0).round() as u64);
        if range.contains(&duration) {
            self.respell(format_args!("{}s", duration.as_millis() as f64 / 1000.0));
            return Some(duration);
        }
        self.reject(Fault::new(
            format!("{} = {} is out of range", self.key, self.source()),
            format!(
                "give from \"{:?}\" to \"{:?}\"; a bare number counts seconds",
                range.start(),
                range.end()
            ),
        ))
    }

    /// Makes the canonical config spell this value as the string `spelling`.
    pub fn respell(self, spelling: impl Display) {
        let mut spellings = self.report.spellings.borrow_mut();
        spellings.insert(self.inner.span().start, spelling.to_string());
    }

    fn flag(self) -> Option<bool> {
        let flag = self.inner.get_ref().as_bool();
        flag.or_else(|| self.mistyped("true or false", "write true or false, without quotes"))
    }

    fn integer(self) -> Option<i64> {
        let number = self.inner.get_ref().as_integer()?;
        i64::from_str_radix(number.as_str(), number.radix()).ok()
    }

    fn source(self) -> &'a str {
        &self.report.text[self.inner.span()]
    }

    pub fn checked<T>(self, result: Result<T, Fault>) -> Option<T> {
        result.map_or_else(|fault| self.reject(fault), Some)
    }

    fn mistyped<T>(self, wanted: &str, fix: impl Into<String>) -> Option<T> {
        let found = self.inner.get_ref().type_str();
        self.reject(Fault::new(
            format!("`{}` takes {wanted}, not this {found}", self.key),
            fix,
        ))
    }
}

/// Returns the choice that `word` is most likely a misspelling of.
pub(super) fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    choices
        .map(|choice| (strsim::damerau_levenshtein(&word, choice), choice))
        .filter(|(distance, choice)| *distance <= (choice.len() / 3).max(1))
        .min()
        .map(|(_, choice)| choice)
}
