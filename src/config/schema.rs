//! Writes the JSON Schema against which editors check a config.

use serde_json::{Map, Value, json};

use super::keys::{FILE, Key, Kind, Need, Section};
use super::values::spell_duration;

pub fn schema() -> Value {
    let head =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "holdfast.toml"});
    merged(table(FILE), head)
}

fn table(Section(_, keys): Section) -> Value {
    let property = |key: &Key| {
        let is_empty_by_default = matches!((&key.kind, &key.need), (Kind::List(_, count), Need::Never) if count.contains(&0));
        let about = json!({"description": key.description, "default": is_empty_by_default.then_some([0; 0])});
        (key.name.to_owned(), merged(about, of(&key.kind)))
    };
    let required = keys.iter().filter(|it| matches!(it.need, Need::Always(_)));
    json!({
        "type": "object",
        "additionalProperties": false,
        "required": Vec::from_iter(required.map(|it| it.name)),
        "properties": Map::from_iter(keys.iter().map(property)),
    })
}

fn of(kind: &Kind) -> Value {
    let text = |pattern| merged(json!({"type": "string"}), json!({"pattern": pattern}));
    let list = |items: Value, least, most| json!({"type": "array", "items": items, "minItems": least, "maxItems": most});
    match kind {
        Kind::Flag(default) => json!({"type": "boolean", "default": default}),
        Kind::Text(pattern, default) => merged(text(pattern), json!({"default": default})),
        Kind::Choice(choices, default) => json!({"enum": choices, "default": default}),
        Kind::Whole(range, default) => {
            json!({"type": "integer", "minimum": range.start(), "maximum": range.end(), "default": default})
        }
        Kind::Time(_, default) => {
            json!({"type": ["string", "number"], "default": spell_duration(*default)})
        }
        Kind::List(pattern, count) => list(text(pattern), count.start(), count.end()),
        Kind::Pairs(pattern) => json!({"type": "object", "additionalProperties": text(pattern)}),
        Kind::Table(section) => table(*section),
        Kind::Tables(section, count) => list(table(*section), count.start(), count.end()),
        Kind::Either(one, other) => merged(
            merged(of(one), of(other)),
            json!({"type": ["string", "object"]}),
        ),
    }
}

/// Returns the entries of both objects but for the nulls. Those of `second` win.
fn merged(first: Value, second: Value) -> Value {
    let entries = [&first, &second].into_iter().filter_map(Value::as_object);
    let entries = entries.flat_map(Map::clone);
    entries.filter(|(_, value)| !value.is_null()).collect()
}
