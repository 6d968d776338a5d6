//! Names the keys in which two configs differ, whatever they mean. It is pure.

use std::collections::BTreeSet;

use similar::{Algorithm, ChangeTag, utils::diff_slices};

/// Returns keys such as `vip.check.interval`. Both texts are canonical, so a key has one line.
pub(super) fn that_differ(old: &str, new: &str) -> BTreeSet<String> {
    let (old, new) = (entries(old), entries(new));
    let runs = diff_slices(Algorithm::Myers, &old, &new).into_iter();
    let changed = runs.filter(|(tag, _)| *tag != ChangeTag::Equal);
    let mut keys = BTreeSet::from_iter(changed.flat_map(|(_, run)| run).map(|it| it.0.clone()));
    // A table is named only if none of its keys is.
    for key in keys.clone() {
        keys.remove(key.rsplit_once('.').map_or("", |(table, _)| table));
    }
    keys
}

/// Returns the whole name of each table and key, with its value.
fn entries(text: &str) -> Vec<(String, &str)> {
    let mut table = "";
    let lines = text.lines().filter(|it| !it.is_empty());
    let entries = lines.map(|line| match line.split_once(" = ") {
        Some((key, value)) => (format!("{table}.{key}"), value),
        None => {
            table = line.trim_matches(['[', ']']);
            (table.to_owned(), "")
        }
    });
    entries.collect()
}
