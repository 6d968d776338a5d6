//! Writes single lines of TOML, for the canonical config and for imported ones.
//!
//! Both need control of each line: one has a fixed layout, and the other has comments.

use std::fmt::{self, Display};

use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder, TomlWrite, WriteTomlValue};

/// This value is written as a basic string, which has double quotes and stays on one line.
pub struct Quoted<T>(pub T);

/// Returns the line `key = value`.
pub fn pair(key: &str, value: impl WriteTomlValue) -> String {
    format!("{} = {}", key.to_toml_key(), value.to_toml_value())
}

/// Returns the line `key = "value"`.
pub fn string(key: &str, value: impl Display) -> String {
    pair(key, Quoted(value))
}

/// Returns the line `key = ["one", "two"]`.
pub fn strings(key: &str, values: &[impl Display]) -> String {
    pair(key, Vec::from_iter(values.iter().map(Quoted)))
}

impl<T: Display> WriteTomlValue for Quoted<T> {
    fn write_toml_value<W: TomlWrite + ?Sized>(&self, writer: &mut W) -> fmt::Result {
        let text = self.0.to_string();
        writer.value(TomlStringBuilder::new(&text).as_basic())
    }
}
