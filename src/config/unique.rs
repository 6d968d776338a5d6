//! Rejects a name, address or list item that appears twice.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::error::Fault;
use super::reader::Value;

/// This remembers where each value first appeared, and in what role.
pub(super) struct Unique<'a, T>(BTreeMap<T, (Value<'a>, &'static str)>);

/// Returns the strings of a list that pass `check`. One that repeats another is a fault.
pub(super) fn distinct<T: Clone + Display + Ord>(
    items: Vec<Value>,
    check: impl Fn(&str) -> Result<T, Fault>,
) -> Vec<T> {
    let mut seen = Unique::new();
    items
        .into_iter()
        .filter_map(|item| seen.admit(item, "in this list", &check))
        .collect()
}

impl<'a, T: Clone + Display + Ord> Unique<'a, T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Checks `value` and records it as `role`, unless it is already taken.
    pub fn admit(
        &mut self,
        value: Value<'a>,
        role: &'static str,
        check: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Option<T> {
        self.record(value, role, value.text(check)?)
    }

    /// Works as `admit` does, for an `item` that is derived from `value`.
    pub fn record(&mut self, value: Value<'a>, role: &'static str, item: T) -> Option<T> {
        if let Some((first, role)) = self.0.get(&item) {
            return value.reject(Fault::new(
                format!("{item} is already {role}, on line {}", first.line()),
                "change or remove one of the two",
            ));
        }
        self.0.insert(item.clone(), (value, role));
        Some(item)
    }
}
