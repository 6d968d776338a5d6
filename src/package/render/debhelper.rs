//! Makes the overlays parts of someone else's package, for `dh_holdfast`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::overlays_for_package;
use super::services::EARLY_POSTINST;
use super::tables::{self, Missing};
use super::units::{Name, UnitFiles};
use crate::config::{Canonical, Package};
use crate::package::Source;
use crate::package::staging::Staging;
use crate::package::tool::field;

/// `dh_holdfast` merges these into the package's control files.
#[derive(Serialize)]
pub struct Additions {
    version: u32,
    preinst: String,
    early_postinst: String,
    postinst: String,
    prerm: String,
    postrm: String,
    triggers: Vec<String>,
    depends: Vec<String>,
    pre_depends: Vec<String>,
    /// `dh_installsystemd` must leave these units alone.
    services: Vec<String>,
    /// `dh_installsystemd` may enable and start these units, but neither stop nor restart them.
    companions: BTreeSet<String>,
    /// A stop of each key would stop its value, which is one of the units above.
    required_by: BTreeMap<String, String>,
    /// This maps each other name of a shipped unit to the unit.
    aliases: BTreeMap<String, String>,
    missing: Vec<Missing>,
}

/// A package may put a unit in any of these.
pub(super) const UNIT_FOLDERS: [&str; 3] = [
    "lib/systemd/system",
    "usr/lib/systemd/system",
    "etc/systemd/system",
];

/// Reads the package that a config in a `debian` folder belongs to from the changelog beside it.
/// `name` replaces the source package's name. Returns `None` for a config anywhere else.
pub(super) fn owner(config: &Path, name: Option<&str>) -> anyhow::Result<Option<Package>> {
    let changelog = config.with_file_name("changelog");
    if !changelog.is_file() || !config.with_file_name("control").is_file() {
        return Ok(None);
    }
    let output = Command::new("dpkg-parsechangelog")
        .arg("--file")
        .arg(&changelog)
        .output()
        .context("cannot run dpkg-parsechangelog; install dpkg-dev")?;
    ensure!(
        output.status.success(),
        "cannot read {}: {}",
        changelog.display(),
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    let entry = String::from_utf8_lossy(&output.stdout);
    let get = |name| field(&entry, name).unwrap_or_default();
    let name = name.unwrap_or(get("Source"));
    Ok(Some(Package::of_debian(
        &changelog,
        name,
        get("Version"),
        get("Maintainer"),
    )?))
}

/// Installs the overlays' files into `tree`, which is the future root of `package`.
pub fn extend_package(config: &Path, package: &str, tree: &Path) -> anyhow::Result<Additions> {
    let site = &Canonical::load(config, owner(config, Some(package))?)?;
    let tables = &site.config.services;
    let files = unit_files(tree)?;
    tables::check(config, &site.config, &files)?;
    let mut sources = Vec::from(overlays_for_package(site, &files));
    sources.retain(Source::is_wanted);
    let mut staging = Staging::unsynced();
    for (path, file) in sources.iter().flat_map(|source| &source.files) {
        if !path.starts_with("debian/") {
            staging.add(&tree.join(path), &file.content, file.executable)?;
        }
    }
    staging.commit()?;

    let texts = |path| sources.iter().map(move |source| source.text(path));
    let snippets = |path| {
        let scripts = texts(path).filter(|it| !it.is_empty());
        scripts.map(snippet).collect()
    };
    let relations = |name| {
        texts("debian/control")
            .filter_map(|control| field(control, name))
            .flat_map(|list| list.split(", "))
            .filter(|relation| !relation.starts_with('$'))
            .map(str::to_owned)
            .collect()
    };
    let services: Vec<_> = tables.iter().map(|table| table.unit.clone()).collect();
    let companions = files.companions(tables);
    let mut required_by = BTreeMap::new();
    for unit in services.iter().chain(&companions) {
        for required in files.requirements(unit) {
            required_by.insert(required, unit.clone());
        }
    }
    Ok(Additions {
        version: 3,
        preinst: snippets("debian/preinst"),
        early_postinst: snippets(EARLY_POSTINST),
        postinst: snippets("debian/postinst"),
        prerm: texts("debian/prerm").rev().map(snippet).collect(),
        postrm: texts("debian/postrm").rev().map(snippet).collect(),
        triggers: texts("debian/triggers")
            .flat_map(str::lines)
            .filter_map(|line| Some(line.split_once(' ')?.1.to_owned()))
            .collect(),
        depends: relations("Depends"),
        pre_depends: relations("Pre-Depends"),
        aliases: files.aliases(),
        missing: tables::missing(config, package, tree, tables, &files),
        services,
        companions,
        required_by,
    })
}

/// Reads the units in `tree`, each with its drop-ins.
fn unit_files(tree: &Path) -> anyhow::Result<UnitFiles> {
    let mut files = UnitFiles::default();
    for path in UNIT_FOLDERS.iter().flat_map(|it| entries(&tree.join(it))) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let target = fs::read_link(&path).unwrap_or_default();
        let target = target.file_name().unwrap_or_default().to_string_lossy();
        let is_alias = Name::of(&target).kind == Name::of(&name).kind
            && target != Name::of(&name).file()
            && target != name;
        if is_alias {
            files.add_link(&name, &target);
            continue;
        }
        if !path.is_file() {
            continue;
        }
        let mut drop_ins = entries(&path.with_file_name(format!("{name}.d")));
        drop_ins.retain(|it| it.is_file() && it.extension() == Some("conf".as_ref()));
        for part in [&path].into_iter().chain(&drop_ins) {
            let text = fs::read(part).with_context(|| format!("cannot read {}", part.display()))?;
            files.add(&name, &String::from_utf8_lossy(&text));
        }
    }
    Ok(files)
}

/// Returns what is in `folder`, in order. A package need not have the folder.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    Vec::from_iter(BTreeSet::from_iter(entries.map(|entry| entry.path())))
}

/// Wraps a script in a subshell, so that its names cannot clash with the maintainer's.
fn snippet(script: &str) -> String {
    let body = script
        .trim_start_matches("#!/bin/sh\n")
        .trim_end_matches("#DEBHELPER#\n");
    format!("(\n{}\n)\n", body.trim_end())
}
