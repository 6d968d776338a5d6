//! The JSON Schema, the parser, the reference and the starter config name the same keys.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use holdfast::config::Config;
use serde_json::{Map, Value};

use crate::site::{Site, in_checkout};

struct Table {
    /// The table's own header comes after those of the tables around it. The file itself has none.
    headers: Vec<String>,
    keys: Map<String, Value>,
}

fn tables() -> Vec<Table> {
    let schema: Value =
        serde_json::from_str(&Site::empty().holdfast("schema").exits(0).stdout).unwrap();
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), Vec::new(), schema)];
    while let Some((prefix, headers, schema)) = pending.pop() {
        assert_eq!(schema["additionalProperties"], false, "{headers:?}");
        let keys = schema["properties"].as_object().unwrap().clone();
        for (key, inner) in &keys {
            let (header, inner) = match inner.get("items") {
                Some(item) => (format!("[[{prefix}{key}]]"), item),
                None => (format!("[{prefix}{key}]"), inner),
            };
            if inner.get("properties").is_some() {
                pending.push((
                    format!("{prefix}{key}."),
                    [&headers[..], &[header]].concat(),
                    inner.clone(),
                ));
            }
        }
        found.push(Table { headers, keys });
    }
    assert!(found.len() > 1, "the schema has no tables");
    found
}

fn is_table(schema: &Value) -> bool {
    schema["type"] == "object" && schema.get("properties").is_some()
        || schema["items"].get("properties").is_some()
}

#[test]
fn the_schema_has_exactly_the_parsers_keys() {
    for Table { headers, keys } in tables() {
        let text = format!("{}\nzzzzzzzz = 1", headers.join("\n"));
        let said = Config::parse(&text, Path::new("")).unwrap_err().to_string();
        let (_, rest) = said
            .split_once("the keys here are ")
            .unwrap_or_else(|| panic!("{said}"));
        let known: BTreeSet<_> = rest.lines().next().unwrap().split(", ").collect();
        assert_eq!(
            known,
            keys.keys().map(String::as_str).collect(),
            "{headers:?}"
        );
    }
}

#[test]
fn the_reference_has_exactly_the_schemas_keys_and_defaults() {
    let reference = fs::read_to_string(in_checkout("docs/configuration.md")).unwrap();
    for Table { headers, mut keys } in tables() {
        let Some(header) = headers.last() else {
            continue;
        };
        let (_, rest) = reference
            .split_once(&format!("## `{header}`\n"))
            .expect(header);
        let rows = rest
            .lines()
            .take_while(|line| !line.starts_with("## "))
            .filter(|line| line.starts_with("| `"));
        keys.retain(|_, schema| !is_table(schema));
        for row in rows {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            for key in cells[1].split(", ") {
                let schema = keys.remove(key.trim_matches('`')).expect(row);
                match schema.get("default") {
                    Some(default) => assert!(cells[2].contains(&format!("`{default}`")), "{row}"),
                    None => assert!(!cells[2].starts_with('`'), "{row}"),
                }
            }
        }
        assert!(keys.is_empty(), "{header} lacks {keys:?}");
    }
}

#[test]
fn the_starter_config_shows_every_key() {
    let site = Site::empty();
    site.holdfast("init").exits(0);
    let starter = site.read("holdfast.toml");
    for Table { headers, keys } in tables() {
        for (key, schema) in keys {
            let shown = match schema.get("default") {
                _ if is_table(&schema) => format!("{key}]"),
                Some(default) if !default.is_array() => format!("{key} = {default}"),
                _ => format!("{key} = "),
            };
            assert!(starter.contains(&shown), "{headers:?} lacks {shown}");
        }
    }
}
