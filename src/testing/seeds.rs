//! Which seeds the random tests try.

use std::ops::Range;

/// Those of `HOLDFAST_SEEDS=from..to`, or else `default`.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOLDFAST_SEEDS") else {
        return default;
    };
    let range = text
        .split_once("..")
        .and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("HOLDFAST_SEEDS is from..to")
}
