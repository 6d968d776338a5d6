//! Finds the values that `import` has left for the operator to fill in.

use toml::de::{DeTable, DeValue};

use super::error::{Fault, Problem};

/// A number may follow it, after a dash.
pub const PLACEHOLDER: &str = "change-me";

/// Returns a problem for each line of `text` that has one outside a comment. `[package]` does not
/// count if `has_owner`, whose name and maintainer replace it.
pub(super) fn find(text: &str, has_owner: bool) -> Vec<Problem> {
    let (document, _) = DeTable::parse_recoverable(text);
    let mut places = Vec::new();
    for (key, value) in document.get_ref() {
        if !has_owner || key.get_ref() != "package" {
            search(value, &mut places);
        }
    }
    places.sort_unstable();
    places.dedup_by(|later, earlier| !text[*earlier..*later].contains('\n'));
    let fault = || {
        Fault::new(
            format!("`{PLACEHOLDER}` is a placeholder that `holdfast import` has left"),
            "replace it with the site's own value",
        )
    };
    places.into_iter().map(|at| (at, fault())).collect()
}

fn search(value: &toml::Spanned<DeValue>, places: &mut Vec<usize>) {
    match value.get_ref() {
        DeValue::String(text) if has_placeholder(text) => places.push(value.span().start),
        DeValue::Array(items) => items.iter().for_each(|it| search(it, places)),
        DeValue::Table(entries) => {
            for (key, value) in entries {
                places.extend(has_placeholder(key.get_ref()).then(|| key.span().start));
                search(value, places);
            }
        }
        _ => {}
    }
}

/// Only a whole word counts, so `exchange-metrics` is a name like any other.
fn has_placeholder(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
    words.any(|word| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word == PLACEHOLDER || stem.strip_suffix('-') == Some(PLACEHOLDER)
    })
}
