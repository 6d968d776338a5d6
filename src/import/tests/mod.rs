mod dialect;
mod election;
mod input;
mod resources;
mod scripts;
mod site;
mod vip_manager;

use std::fs;
use std::time::Duration;

use super::*;
use crate::config::model::{Cluster, Config, Mode, Probe, Vip};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import");
const NODES: &str = "n1=192.0.2.11 n2=192.0.2.12 n3=192.0.2.13";
const SAMPLES: [&str; 4] = [
    "keepalived.conf",
    "conf.d/checks.conf",
    "vip-manager.yml",
    "vip-manager.default",
];

pub(super) fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap()
}

/// Imports the first of `files`.
pub(super) fn import_with(files: &[(&str, &str)], options: &Options) -> Result<Import> {
    import_first(1, files, options)
}

/// Imports each of `files` as one node's. `nodes` has the `--node` options, separated by spaces.
pub(super) fn site(files: &[(&str, &str)], nodes: &str) -> Result<Import> {
    let node = |text: &str| {
        let (name, address) = text.split_once('=').unwrap();
        (name.to_owned(), address.parse().unwrap())
    };
    let options = Options {
        nodes: nodes.split_whitespace().map(node).collect(),
        ..Options::default()
    };
    import_first(files.len(), files, &options)
}

/// Imports the files of n1 and n2. n3 is a third member of etcd.
fn pair(one: &str, two: &str) -> Import {
    site(&[("n1", one), ("n2", two)], NODES).unwrap()
}

fn import_first(count: usize, files: &[(&str, &str)], options: &Options) -> Result<Import> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let paths = files[..count].iter().map(|it| folder.path().join(it.0));
    from_files(&Vec::from_iter(paths), options)
}

fn import(text: &str) -> Import {
    import_with(&[("input", text)], &Options::default()).unwrap()
}

fn fixture(name: &str) -> Import {
    from_files(&[Path::new(FIXTURES).join(name)], &Options::default()).unwrap()
}

fn instance(more: &str) -> String {
    let id = match more.contains("virtual_router_id") {
        true => "",
        false => "\nvirtual_router_id 7",
    };
    format!(
        "vrrp_instance a {{\ninterface eth0\nvirtual_ipaddress {{\n192.0.2.50\n}}\n{more}{id}\n}}\n"
    )
}

fn cluster(import: &Import) -> Cluster {
    let fill = |toml: String, host| {
        let example = format!("address = \"203.0.113.{host}\"");
        toml.replacen("address = \"change-me\"", &example, 1)
    };
    let toml = (1..=3).fold(import.toml.clone().unwrap(), fill);
    match Config::parse(&toml, Path::new("")).unwrap().mode {
        Mode::Cluster(cluster) => cluster,
        _ => panic!("not a cluster"),
    }
}

pub(super) fn lines(import: &Import, file: &str, treatment: Treatment) -> Vec<usize> {
    let notes = import
        .notes
        .iter()
        .filter(|note| note.treatment == treatment && note.place.file.ends_with(file));
    let mut lines: Vec<_> = notes.filter_map(|note| note.place.line).collect();
    lines.dedup();
    lines
}

pub(super) fn all_text(import: &Import) -> String {
    import
        .notes
        .iter()
        .map(Note::to_string)
        .chain(import.toml.clone())
        .collect()
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn vip(import: &Import) -> Vip {
    cluster(import).vips.remove(0)
}

/// Returns the text of each note with this effect, on a line of its own.
fn said(import: &Import, effect: Effect) -> String {
    let notes = import.notes.iter().filter(|it| it.effect == effect);
    notes.map(|it| format!("{}\n", it.text)).collect()
}

#[track_caller]
fn assert_says(import: &Import, effect: Effect, part: &str) {
    assert!(
        said(import, effect).contains(part),
        "{}",
        verdict(&import.notes)
    );
}

#[track_caller]
fn assert_keeps_behaviour(import: &Import) {
    assert_eq!(
        said(import, Effect::Differs) + &said(import, Effect::Unusable),
        ""
    );
}
