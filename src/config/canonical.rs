//! The one spelling of a valid config, which is what packages ship.
//!
//! It is written from the TOML tree and not from the model, so no key can be left out.

use std::collections::HashMap;
use std::fmt::Write;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Package;

/// What each value was understood as, by its offset in the file.
pub(super) type Spellings = HashMap<usize, String>;

type Entry<'a> = (&'a str, &'a Spanned<DeValue<'a>>);

pub(super) fn write(package: &Package, root: &DeTable, spellings: &Spellings) -> String {
    let mut out = format!(
        "[package]\nname = {}\nversion = {}\nmaintainer = {}\n",
        quote(&package.name),
        quote(&package.version),
        quote(&package.maintainer),
    );
    if !package.restart_on.is_empty() {
        let paths: Vec<_> = package.restart_on.iter().map(|path| quote(path)).collect();
        let _ = writeln!(out, "restart_on = [{}]", paths.join(", "));
    }
    let mut entries = sorted(root);
    entries.retain(|(key, _)| *key != "package");
    sections(&mut out, "", &entries, spellings);
    out
}

fn sections(out: &mut String, prefix: &str, entries: &[Entry], spellings: &Spellings) {
    for (key, value) in entries {
        let path = format!("{prefix}{}", bare(key));
        let header = match value.get_ref() {
            DeValue::Table(_) => format!("[{path}]"),
            _ => format!("[[{path}]]"),
        };
        for table in tables(value) {
            let _ = writeln!(out, "\n{header}");
            let entries = sorted(table);
            for (key, value) in entries.iter().filter(|(_, value)| tables(value).is_empty()) {
                let _ = writeln!(out, "{} = {}", bare(key), inline(value, spellings));
            }
            sections(out, &format!("{path}."), &entries, spellings);
        }
    }
}

/// A table itself, or those of a list.
fn tables<'a>(value: &'a Spanned<DeValue<'a>>) -> Vec<&'a DeTable<'a>> {
    match value.get_ref() {
        DeValue::Table(table) => vec![table],
        DeValue::Array(items) => items.iter().flat_map(tables).collect(),
        _ => Vec::new(),
    }
}

fn sorted<'a>(table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = table
        .iter()
        .map(|(key, value)| (key.get_ref().as_ref(), value))
        .collect();
    entries.sort_by_key(|(key, _)| (*key != "name", key.to_ascii_lowercase()));
    entries
}

fn inline(value: &Spanned<DeValue>, spellings: &Spellings) -> String {
    match (value.get_ref(), spellings.get(&value.span().start)) {
        (DeValue::Array(items), _) => {
            let items: Vec<_> = items.iter().map(|item| inline(item, spellings)).collect();
            format!("[{}]", items.join(", "))
        }
        (_, Some(understood)) => quote(understood),
        (DeValue::String(text), _) => quote(text),
        (DeValue::Boolean(flag), _) => flag.to_string(),
        (DeValue::Integer(number), _) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        (DeValue::Float(number), _) => number.to_string(),
        (DeValue::Datetime(moment), _) => moment.to_string(),
        (DeValue::Table(_), _) => unreachable!("no valid list mixes tables with other values"),
    }
}

/// Only a host name can be a key of the user's own, and its case means nothing.
fn bare(key: &str) -> String {
    let key = key.to_ascii_lowercase();
    if key.contains('.') { quote(&key) } else { key }
}

/// A TOML string on one line, in double quotes.
pub fn quote(text: &str) -> String {
    // TOML takes every JSON string, except that it also wants DEL escaped.
    serde_json::Value::from(text)
        .to_string()
        .replace('\u{7f}', "\\u007f")
}
