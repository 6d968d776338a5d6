//! Every `toml` block in the manual is a valid config, or valid tables of one.

use std::fs;
use std::path::Path;

use holdfast::config::Config;

use crate::site::{NODES, PACKAGE, in_checkout};

/// Adds `[package]`, and nodes n1 to n3, to an example that leaves them out.
fn completed(example: &str) -> String {
    let has = |header| {
        example
            .lines()
            .any(|line| line.trim_start().starts_with(header))
    };
    let package = if has("[package]") { "" } else { PACKAGE };
    let nodes = if has("[[node]]") || has("[keepalived]") {
        ""
    } else {
        NODES
    };
    format!("{example}\n{package}{nodes}")
}

#[test]
fn every_config_example_in_the_manual_is_valid() {
    let entries = ["", "docs", "docs/contributing"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(in_checkout(folder)).unwrap());
    let pages = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    let mut checked = 0;
    for page in pages {
        for rest in fs::read_to_string(&page)
            .unwrap()
            .split("```toml\n")
            .skip(1)
        {
            let (example, _) = rest.split_once("```").unwrap();
            if let Err(error) = Config::parse(&completed(example), Path::new("example")) {
                panic!("{}:\n{example}\n{error}", page.display());
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "found no examples");
}

#[test]
fn the_manual_installs_all_that_the_build_depends_on() {
    let read = |path| fs::read_to_string(in_checkout(path)).unwrap();
    let control = read("debian/control");
    let (_, relations) = control.split_once("Build-Depends:\n").unwrap();
    let relations = relations.lines().take_while(|it| it.starts_with(' '));
    let needed = Vec::from_iter(relations.map(|it| {
        let name = it.split_whitespace().next().unwrap();
        name.trim_end_matches(',').trim_end_matches("-compat")
    }));
    assert!(needed.contains(&"clang"), "{needed:?}");
    for page in ["README.md", "docs/getting-started.md"] {
        let text = read(page);
        let line = text.lines().find(|it| it.contains("build-essential"));
        let installed = Vec::from_iter(line.expect(page).split_whitespace());
        for package in &needed {
            assert!(installed.contains(package), "{page} leaves out {package}");
        }
    }
}
