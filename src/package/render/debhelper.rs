//! Makes the overlays parts of someone else's package, for `dh_holdfast`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::overlays_for_package;
use crate::config::{Canonical, Package};
use crate::package::Source;
use crate::package::staging::Staging;

/// `dh_holdfast` merges these into the package's control files.
#[derive(Serialize)]
pub struct Additions {
    version: u32,
    postinst: String,
    prerm: String,
    postrm: String,
    triggers: Vec<String>,
    depends: Vec<String>,
    pre_depends: Vec<String>,
    /// `dh_installsystemd` must leave these units alone.
    services: Vec<String>,
}

/// Reads the package that a config in a `debian` folder belongs to from the changelog beside it.
/// `name` replaces the source package's name. Returns `None` for a config anywhere else.
pub(super) fn owner(config: &Path, name: Option<&str>) -> anyhow::Result<Option<Package>> {
    let (changelog, control) = (
        config.with_file_name("changelog"),
        config.with_file_name("control"),
    );
    if !changelog.is_file() || !control.is_file() {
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
    let ships = |unit: &str| {
        ["lib", "usr/lib"]
            .iter()
            .any(|lib| tree.join(lib).join("systemd/system").join(unit).is_file())
    };
    let mut sources = Vec::from(overlays_for_package(site, &ships));
    sources.retain(Source::is_wanted);
    let mut staging = Staging::unsynced();
    for (path, file) in sources.iter().flat_map(|source| &source.files) {
        if !path.starts_with("debian/") {
            staging.add(&tree.join(path), &file.content, file.executable)?;
        }
    }
    staging.commit()?;

    let texts = |path| sources.iter().map(move |source| source.text(path));
    let relations = |name| {
        texts("debian/control")
            .filter_map(|control| field(control, name))
            .flat_map(|list| list.split(", "))
            .filter(|relation| !relation.starts_with('$'))
            .map(str::to_owned)
            .collect()
    };
    Ok(Additions {
        version: 1,
        postinst: texts("debian/postinst").map(snippet).collect(),
        prerm: texts("debian/prerm").rev().map(snippet).collect(),
        postrm: texts("debian/postrm").rev().map(snippet).collect(),
        triggers: texts("debian/triggers")
            .flat_map(str::lines)
            .filter_map(|line| Some(line.split_once(' ')?.1.to_owned()))
            .collect(),
        depends: relations("Depends"),
        pre_depends: relations("Pre-Depends"),
        services: site
            .config
            .services
            .iter()
            .map(|service| service.unit.clone())
            .collect(),
    })
}

/// Wraps a script in a subshell, so that its names cannot clash with the maintainer's.
fn snippet(script: &str) -> String {
    let body = script
        .trim_start_matches("#!/bin/sh\n")
        .trim_end_matches("#DEBHELPER#\n");
    format!("(\n{}\n)\n", body.trim_end())
}

fn field<'a>(stanza: &'a str, name: &str) -> Option<&'a str> {
    stanza
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
