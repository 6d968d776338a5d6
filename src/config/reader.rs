//! Gives typed access to a TOML document. It notes each fault and carries on, so that one run
//! reports them all. A method that returns `None` for a value that is present has noted why.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Fault, Lines, MAX_FOUND, Problem};
use super::keys::{Key, Kind, Need, Section};
use super::values::{self, nearest};

/// The canonical spelling of each value, by its byte offset in the file.
pub(super) type Spellings = HashMap<usize, String>;

/// A report collects the faults of one text.
pub(super) struct Report<'a> {
    text: &'a str,
    lines: Lines,
    problems: RefCell<Vec<Problem>>,
    spellings: RefCell<Spellings>,
    /// A syntax error may have swallowed keys, so none is reported as missing.
    damaged: bool,
}

/// A table's unknown keys, and those that it must always have, have been reported already. Its typed
/// methods give the declared default for a key that is absent or faulty.
pub(super) struct Table<'a> {
    report: &'a Report<'a>,
    section: Section,
    at: usize,
    /// `None` stands for a table that the file leaves out.
    entries: Option<&'a DeTable<'a>>,
    /// These keys were suggested for a misspelt one, and so need not be reported as missing.
    suggested: Vec<&'static str>,
}

/// This is the value of a key, or one item of its list.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    report: &'a Report<'a>,
    key: &'static Key,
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
        section: Section,
        at: usize,
        entries: Option<&'a DeTable<'a>>,
    ) -> Table<'a> {
        let Section(title, keys) = section;
        let known = Vec::from_iter(keys.iter().map(|it| it.name));
        let mut suggested = Vec::new();
        for key in entries.into_iter().flat_map(DeTable::keys) {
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
        let table = Table {
            report: self,
            section,
            at,
            entries,
            suggested,
        };
        for key in keys {
            if entries.is_some() && matches!(key.need, Need::Always(_)) {
                table.require(key.name);
            }
        }
        table
    }

    fn is_full(&self) -> bool {
        self.problems.borrow().len() >= MAX_FOUND
    }

    fn note(&self, at: usize, fault: Fault) {
        self.problems.borrow_mut().push((at, fault));
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        Some(Value {
            report: self.report,
            key: self.key(name),
            inner: self.entries?.get(name)?,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Works as `get` does, but reports a missing key.
    pub fn require(&self, name: &str) -> Option<Value<'a>> {
        let key = self.key(name);
        let (Need::Always(example) | Need::Sometimes(example)) = key.need else {
            key.misread()
        };
        if !self.has(name) && !self.suggested.contains(&key.name) && !self.report.damaged {
            let what = format!("{} has no `{name}`", self.section.0);
            let fault = Fault::new(what, format!("add {example}"));
            self.report.note(self.at, fault);
        }
        self.get(name)
    }

    pub fn flag(&self, name: &str) -> bool {
        let key = self.key(name);
        let Kind::Flag(default) = key.kind else {
            key.misread()
        };
        self.get(name).and_then(Value::flag).unwrap_or(default)
    }

    pub fn duration(&self, name: &str) -> Duration {
        let key = self.key(name);
        let Kind::Time(_, default) = key.kind else {
            key.misread()
        };
        self.get(name).and_then(Value::duration).unwrap_or(default)
    }

    pub fn whole<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        let key = self.key(name);
        let Kind::Whole(_, default) = key.kind else {
            key.misread()
        };
        let number = self.get(name).and_then(Value::whole).or(default)?;
        Some(number.try_into().unwrap_or_else(|_| key.misread()))
    }

    pub fn text<T: Display>(
        &self,
        name: &str,
        check: impl Fn(&str) -> Result<T, Fault>,
    ) -> Option<T> {
        let key = self.key(name);
        let (Kind::Text(_, default) | Kind::Choice(_, default)) = key.kind else {
            key.misread()
        };
        let given = self.get(name).and_then(|it| it.text(&check));
        given.or_else(|| check(default?).ok())
    }

    pub fn list(&self, name: &str) -> Vec<Value<'a>> {
        self.get(name).and_then(Value::list).unwrap_or_default()
    }

    pub fn section(&self, name: &str) -> Self {
        let given = self.get(name).and_then(Value::table);
        given.unwrap_or_else(|| self.report.table(self.key(name).section(), self.at, None))
    }

    /// Rejects `keys` unless they apply. `place` says where they would apply.
    pub fn only_if(&self, applies: bool, keys: &[&str], place: &str) {
        for key in keys {
            if let Some(value) = self.get(key).filter(|_| !applies) {
                value.reject::<()>(Fault::new(
                    format!("`{key}` is only for {place}"),
                    "remove it",
                ));
            }
        }
    }

    /// Rejects the key `given` without `other`.
    pub fn needs(&self, given: &str, other: &str) {
        if let Some(value) = self.get(given).filter(|_| !self.has(other)) {
            let fix = format!("add `{other}`, or remove `{given}`");
            value.reject::<()>(Fault::new(format!("`{given}` needs `{other}`"), fix));
        }
    }

    /// Rejects either key without the other.
    pub fn together(&self, one: &str, other: &str) {
        self.needs(one, other);
        self.needs(other, one);
    }

    fn key(&self, name: &str) -> &'static Key {
        let key = self.section.1.iter().find(|it| it.name == name);
        key.unwrap_or_else(|| panic!("`{name}` is not declared"))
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

    pub fn table(self) -> Option<Table<'a>> {
        let (section, at) = (self.key.section(), self.inner.span().start);
        match self.inner.get_ref() {
            DeValue::Table(entries) => Some(self.report.table(section, at, Some(entries))),
            _ => self.mistyped("a table", format!("write it as a {} section", section.0)),
        }
    }

    fn items(self) -> Option<Vec<Self>> {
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
                format!("write {} = [{}]", self.key.name, self.source()),
            ),
        }
    }

    /// Returns the entries of a table whose keys the user chooses.
    pub fn pairs(self) -> Option<Vec<(String, Self)>> {
        let DeValue::Table(entries) = self.inner.get_ref() else {
            return self.mistyped(
                "a table",
                format!("write {} = {{ n1 = \"...\" }}", self.key.name),
            );
        };
        let pair = |(key, inner): (&Spanned<_>, _)| {
            (ToString::to_string(key.get_ref()), Self { inner, ..self })
        };
        Some(entries.iter().take(MAX_FOUND).map(pair).collect())
    }

    pub fn list(self) -> Option<Vec<Self>> {
        let (Kind::List(_, range) | Kind::Tables(_, range)) = &self.key.kind else {
            self.key.misread()
        };
        let items = self.items()?;
        if range.contains(&items.len()) {
            return Some(items);
        }
        self.reject(Fault::new(
            format!("`{}` has {} entries", self.key.name, items.len()),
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

    fn whole(self) -> Option<i64> {
        let Kind::Whole(range, _) = &self.key.kind else {
            self.key.misread()
        };
        let number = self.integer().filter(|number| range.contains(number));
        number.or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.out_of_range(format!(
                "write a whole number from {least} to {most}, without quotes"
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

    /// Reads a duration, to the nearest millisecond.
    pub fn duration(self) -> Option<Duration> {
        let Kind::Time(range, _) = &self.key.kind else {
            self.key.misread()
        };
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
            self.respell(values::spell_duration(duration));
            return Some(duration);
        }
        let (least, most) = (range.start(), range.end());
        self.out_of_range(format!(
            "give from \"{least:?}\" to \"{most:?}\"; a bare number counts seconds"
        ))
    }

    /// Makes the canonical config spell this value as the string `spelling`.
    pub fn respell(self, spelling: impl Display) {
        let mut spellings = self.report.spellings.borrow_mut();
        spellings.insert(self.inner.span().start, spelling.to_string());
    }

    pub fn flag(self) -> Option<bool> {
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

    fn out_of_range<T>(self, fix: String) -> Option<T> {
        let what = format!("{} = {} is out of range", self.key.name, self.source());
        self.reject(Fault::new(what, fix))
    }

    fn mistyped<T>(self, wanted: &str, fix: impl Into<String>) -> Option<T> {
        let found = self.inner.get_ref().type_str();
        self.reject(Fault::new(
            format!("`{}` takes {wanted}, not this {found}", self.key.name),
            fix,
        ))
    }
}
