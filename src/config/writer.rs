//! Writes single lines of TOML, for the canonical config and for imported ones.
//!
//! Both need control of each line: one has a fixed layout, and the other has comments.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use toml_writer::{
    ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder, TomlWrite, WriteTomlValue,
};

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

/// Returns the line `key = { "name" = "value" }`.
pub fn inline_table(key: &str, name: &str, value: &str) -> String {
    let entry = (TomlKeyBuilder::new(name).as_basic(), Quoted(value));
    pair(key, BTreeMap::from([entry]))
}

impl<T: Display> WriteTomlValue for Quoted<T> {
    fn write_toml_value<W: TomlWrite + ?Sized>(&self, writer: &mut W) -> fmt::Result {
        let text = self.0.to_string();
        let quoted = TomlStringBuilder::new(&text).as_basic().to_toml_value();
        writer.write_str(&with_lowercase_escapes(&quoted))
    }
}

/// toml_writer escapes ESC as `\u001B`. Sites have committed overlays that say `\u001b`, and
/// `render --check` must go on accepting those.
fn with_lowercase_escapes(quoted: &str) -> String {
    let lower = |piece: &str| {
        let mut parts: Vec<_> = piece.split(r"\u").map(str::to_owned).collect();
        parts[1..]
            .iter_mut()
            .for_each(|part| part[..4].make_ascii_lowercase());
        parts.join(r"\u")
    };
    Vec::from_iter(quoted.split(r"\\").map(lower)).join(r"\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_keep_the_spelling_of_released_packages() {
        assert_eq!(
            strings("a.b", &["it's \"é\"\n", "\u{1b}A\\u001B\\\u{7f}"]),
            r#""a.b" = ["it's \"é\"\n", "\u001bA\\u001B\\\u007f"]"#
        );
    }
}
