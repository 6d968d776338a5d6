//! Each folder under `src/` uses only those above it in the table of
//! `docs/contributing/architecture.md`.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The layers are the first column of that table, and then `main`.
static LAYERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let page = include_str!("../docs/contributing/architecture.md");
    let rows = page.lines().take_while(|line| !line.starts_with("## "));
    let parts = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    parts.chain(["main"]).collect()
});

/// Returns the place in [`LAYERS`] of a path such as `vip/lease/held`.
fn layer(path: &str) -> Option<usize> {
    LAYERS.iter().position(|it| Path::new(path).starts_with(it))
}

/// Returns each path in `source` that names something in a layer below `own`.
fn forbidden_uses(own: usize, source: &str) -> Vec<String> {
    let paths = source.split("crate::").skip(1).map(|rest| {
        let is_in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
        let path = rest.split(|it| !is_in_path(it)).next().unwrap();
        path.replace("::", "/")
    });
    // A group such as `crate::vip::{a, b}` would hide its layers from this search.
    let is_group = |path: &str| matches!(path, "" | "vip/");
    paths
        .filter(|path| is_group(path) || layer(path).is_some_and(|used| used > own))
        .collect()
}

#[test]
fn a_folder_uses_only_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
    let mut seen = vec![false; LAYERS.len()];
    for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let module = module.to_str().unwrap();
        let is_for_tests = |part| matches!(part, "sim" | "testing" | "fuzz" | "tests");
        if matches!(module, "lib" | "vip/mod") || module.split('/').any(is_for_tests) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        seen[own] = true;
        let uses = forbidden_uses(own, &fs::read_to_string(&file).unwrap());
        assert!(uses.is_empty(), "{module} must not use {uses:?}");
    }
    assert_eq!(seen, vec![true; LAYERS.len()], "a layer has no file");
}

#[test]
fn a_use_of_a_lower_folder_is_found() {
    let source = "use crate::sys::log; use crate::vip::lease::Carry; use crate::vip::{store};";
    let uses = forbidden_uses(layer("etcd/lock").unwrap(), source);
    assert_eq!(uses, ["vip/lease/Carry", "vip/"]);
}
