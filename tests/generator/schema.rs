//! The reference and the starter config have the keys that the JSON Schema declares.

use std::fs;

use serde_json::{Map, Value};

use crate::site::{Site, in_checkout};

struct Table {
    header: String,
    keys: Map<String, Value>,
}

fn tables() -> Vec<Table> {
    let schema: Value =
        serde_json::from_str(&Site::empty().holdfast("schema").exits(0).stdout).unwrap();
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), String::new(), schema)];
    while let Some((prefix, header, schema)) = pending.pop() {
        assert_eq!(schema["additionalProperties"], false, "{header}");
        let mut keys = schema["properties"].as_object().unwrap().clone();
        for (key, inner) in &keys {
            let (header, inner) = match inner.get("items") {
                Some(item) => (format!("[[{prefix}{key}]]"), item),
                None => (format!("[{prefix}{key}]"), inner),
            };
            if inner.get("properties").is_some() {
                pending.push((format!("{prefix}{key}."), header, inner.clone()));
            }
        }
        keys.retain(|_, schema| !is_table(schema));
        found.extend((!keys.is_empty()).then_some(Table { header, keys }));
    }
    assert!(found.len() > 1, "the schema has no tables");
    found
}

fn is_table(schema: &Value) -> bool {
    schema["type"] == "object" && schema.get("properties").is_some()
        || schema["items"].get("properties").is_some()
}

#[test]
fn the_reference_has_exactly_the_schemas_keys_and_defaults() {
    let reference = fs::read_to_string(in_checkout("docs/configuration.md")).unwrap();
    for Table { header, mut keys } in tables() {
        let (_, rest) = reference
            .split_once(&format!("## `{header}`\n"))
            .expect(&header);
        let rows = rest
            .lines()
            .take_while(|line| !line.starts_with("## "))
            .filter(|line| line.starts_with("| `"));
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
fn the_starter_config_shows_exactly_the_schemas_keys_and_defaults() {
    let site = Site::empty();
    site.holdfast("init").exits(0);
    let starter = site.read("holdfast.toml");
    let lines = Vec::from_iter(starter.lines().map(|it| it.trim_start_matches(['#', ' '])));
    for Table { header, keys } in tables() {
        let shown: Vec<_> = match header.as_str() {
            "[cluster.timing]" => vec![
                *lines
                    .iter()
                    .find(|it| it.starts_with("timing = {"))
                    .unwrap(),
            ],
            _ => {
                let below = lines
                    .iter()
                    .skip_while(|it| !it.starts_with(&header))
                    .skip(1);
                let own = Vec::from_iter(below.take_while(|it| !it.starts_with('[')).copied());
                for (key, _) in own.iter().filter_map(|it| it.split_once(" = ")) {
                    assert!(keys.contains_key(key), "{header} has no {key}");
                }
                own
            }
        };
        for (key, schema) in keys {
            let wanted = match schema.get("default") {
                Some(default) if !default.is_array() => format!("{key} = {default}"),
                _ => format!("{key} = "),
            };
            assert!(
                shown.iter().any(|it| it.contains(&wanted)),
                "{header} lacks {wanted}"
            );
        }
    }
}
