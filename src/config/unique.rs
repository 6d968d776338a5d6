//! Rejects a name, address or list item that appears twice.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::error::Fault;
use super::reader::Value;

/// The line on which each value first appeared, and its role there.
pub(super) struct Unique<T>(BTreeMap<T, (usize, &'static str)>);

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

impl<T: Clone + Display + Ord> Unique<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Checks `value` and records it as `role`, unless it is already taken.
    pub fn admit(
        &mut self,
        value: Value,
        role: &'static str,
        check: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Option<T> {
        self.record(value, role, value.text(check)?)
    }

    /// Works as `admit` does, for an `item` that is derived from `value`.
    pub fn record(&mut self, value: Value, role: &'static str, item: T) -> Option<T> {
        if let Some((line, role)) = self.0.get(&item) {
            return value.reject(Fault::new(
                format!("{item} is already {role}, on line {line}"),
                "change or remove one of the two",
            ));
        }
        self.0.insert(item.clone(), (value.line(), role));
        Some(item)
    }
}
