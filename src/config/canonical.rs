//! Writes a valid config in its one canonical spelling, which is what packages ship.
//!
//! It is written from the TOML tree and not from the model, so no key can be left out.

use std::fmt;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_writer::{ToTomlKey, TomlWrite, WriteTomlValue};

use super::model::Package;
use super::reader::Spellings;
use super::writer::{self, Quoted};

type Entry<'a> = (&'a str, &'a Spanned<DeValue<'a>>);

/// This value is written as the reader understood it, whatever its spelling in the file.
struct Respelt<'a> {
    value: &'a Spanned<DeValue<'a>>,
    spellings: &'a Spellings,
}

pub(super) fn write(package: &Package, root: &DeTable, spellings: &Spellings) -> String {
    let mut lines = vec![
        "[package]".to_owned(),
        writer::string("name", &package.name),
        writer::string("version", &package.version),
        writer::string("maintainer", &package.maintainer),
    ];
    if !package.restart_on.is_empty() {
        lines.push(writer::strings("restart_on", &package.restart_on));
    }
    let mut entries = sorted(root);
    entries.retain(|(key, _)| *key != "package");
    sections(&mut lines, "", &entries, spellings);
    lines.join("\n") + "\n"
}

fn sections(lines: &mut Vec<String>, prefix: &str, entries: &[Entry], spellings: &Spellings) {
    for (key, value) in entries {
        let path = format!("{prefix}{}", key.to_toml_key());
        let header = match value.get_ref() {
            DeValue::Table(_) => format!("[{path}]"),
            _ => format!("[[{path}]]"),
        };
        for table in tables(value) {
            lines.extend([String::new(), header.clone()]);
            let entries = sorted(table);
            for (key, value) in entries.iter().filter(|(_, value)| tables(value).is_empty()) {
                // The only keys that a user chooses are host names, whose case means nothing.
                let key = key.to_ascii_lowercase();
                lines.push(writer::pair(&key, Respelt { value, spellings }));
            }
            sections(lines, &format!("{path}."), &entries, spellings);
        }
    }
}

/// Returns the value if it is a table, or the tables in it if it is a list.
fn tables<'a>(value: &'a Spanned<DeValue<'a>>) -> Vec<&'a DeTable<'a>> {
    match value.get_ref() {
        DeValue::Table(table) => vec![table],
        DeValue::Array(items) => items.iter().flat_map(tables).collect(),
        _ => Vec::new(),
    }
}

/// Returns the entries with `name` first and the rest in alphabetical order.
fn sorted<'a>(table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = table
        .iter()
        .map(|(key, value)| (key.get_ref().as_ref(), value))
        .collect();
    entries.sort_by_key(|(key, _)| (*key != "name", key.to_ascii_lowercase()));
    entries
}

impl WriteTomlValue for Respelt<'_> {
    fn write_toml_value<W: TomlWrite + ?Sized>(&self, writer: &mut W) -> fmt::Result {
        let Self { value, spellings } = *self;
        match (value.get_ref(), spellings.get(&value.span().start)) {
            (DeValue::Array(items), _) => writer.value(Vec::from_iter(
                items.iter().map(|value| Self { value, spellings }),
            )),
            (_, Some(understood)) => writer.value(Quoted(understood)),
            (DeValue::String(text), _) => writer.value(Quoted(text)),
            (DeValue::Boolean(flag), _) => writer.value(flag),
            (DeValue::Integer(number), _) => writer.value(
                i64::from_str_radix(number.as_str(), number.radix())
                    .expect("the reader accepts only integers that fit"),
            ),
            (DeValue::Float(_) | DeValue::Datetime(_), _) => {
                unreachable!("the reader respells each duration and time of day")
            }
            (DeValue::Table(_), _) => unreachable!("no valid list mixes tables with other values"),
        }
    }
}
