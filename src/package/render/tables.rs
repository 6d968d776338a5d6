//! Finds the tables that a package's scripts could not carry out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Serialize;

use super::debhelper::{UNIT_FOLDERS, entries};
use super::units::{Name, Origin, UnitFiles};
use crate::config::model::{Config, Mode, Service};

/// This unit has a table, and the package has no file for it.
#[derive(Serialize)]
pub(super) struct Missing {
    unit: String,
    /// This is the file and line of the table.
    place: String,
    /// This other package of the source has the file.
    sibling: Option<String>,
    /// If the package seems meant to ship the unit, this says how to put that right.
    fix: Option<String>,
}

/// Refuses a table that would have no effect. That is for the build to do, since a node must go
/// on reading the config that an earlier release built.
pub(super) fn check(config: &Path, site: &Config, files: &UnitFiles) -> anyhow::Result<()> {
    ensure!(
        site.package.restart_on.is_empty() || matches!(site.mode, Mode::Cluster(_)),
        "{}: `restart_on` in [package] restarts the daemon, and a config without nodes has none\n  \
         fix: remove it, or move it to a [[service]] table",
        config.display()
    );
    let aliases = files.aliases();
    let fault = |table: &Service| {
        let unit = &table.unit;
        let asks = [("start", table.start), ("enable", table.enable)];
        let asked = asks.into_iter().find(|(_, value)| *value == Some(true));
        let (what, fix) = match (aliases.get(unit), asked) {
            (Some(real), _) => (
                format!("{unit} is only another name for {real}"),
                format!("write {real:?}"),
            ),
            (_, Some((key, _))) if Name::of(unit).is_template() => (
                format!("{unit} is a template, which an install cannot {key}"),
                format!("remove `{key} = true`, and give each such instance a table"),
            ),
            _ => return None,
        };
        Some(format!("{}: {what}\n  fix: {fix}", place(config, unit)))
    };
    let faults: Vec<_> = site.services.iter().filter_map(fault).collect();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// Returns the listed units that the package in `tree` neither ships nor extends.
pub(super) fn missing(
    config: &Path,
    package: &str,
    tree: &Path,
    tables: &[Service],
    files: &UnitFiles,
) -> Vec<Missing> {
    let mut siblings = entries(tree.parent().unwrap_or(tree));
    // debian/tmp has what upstream installs, whether or not a package takes it.
    siblings.retain(|it| it != tree && !it.ends_with("tmp"));
    let describe = |unit: &String| {
        let name = Name::of(unit);
        let definitions = definitions(unit);
        let sibling = siblings.iter().find(|it| has_any(it, &definitions));
        let drop_ins = UNIT_FOLDERS.map(|folder| format!("{folder}/{unit}.d"));
        let is_extended = |tree: &PathBuf| has_any(tree, &drop_ins);
        let is_known = is_extended(&tree.to_owned()) || siblings.iter().any(is_extended);
        if has_any(tree, &definitions) || (is_known && sibling.is_none()) {
            return None;
        }
        let is_namesake = name.prefix == package || name.prefix.starts_with(&format!("{package}-"));
        Some(Missing {
            unit: unit.clone(),
            place: place(config, unit),
            sibling: sibling.and_then(|it| Some(it.file_name()?.to_string_lossy().into_owned())),
            fix: match files.nearest(unit, tables) {
                Some(nearest) => Some(format!("write {nearest:?}")),
                None => is_namesake.then(|| "correct the name, or install the unit's file".into()),
            },
        })
    };
    let units = tables.iter().map(|table| &table.unit);
    let unshipped = units.filter(|it| files.origin(it) == Origin::OtherPackage);
    unshipped.filter_map(describe).collect()
}

/// Returns each path at which a package could define `unit`.
fn definitions(unit: &str) -> Vec<String> {
    let names = [unit.to_owned(), Name::of(unit).file()];
    let files = UNIT_FOLDERS
        .iter()
        .flat_map(|folder| names.iter().map(move |it| format!("{folder}/{it}")));
    let script = unit.strip_suffix(".service");
    files
        .chain(script.map(|it| format!("etc/init.d/{it}")))
        .collect()
}

fn has_any(tree: &Path, paths: &[String]) -> bool {
    paths
        .iter()
        .any(|it| tree.join(it).symlink_metadata().is_ok())
}

/// Returns the file and line that name `unit`.
fn place(config: &Path, unit: &str) -> String {
    let names_it = |line: &str| {
        let code = line.split('#').next().unwrap_or_default();
        code.contains("unit") && code.split(['"', '\'']).any(|it| it == unit)
    };
    let text = fs::read_to_string(config).unwrap_or_default();
    match text.lines().position(names_it) {
        Some(at) => format!("{}:{}", config.display(), at + 1),
        None => config.display().to_string(),
    }
}
