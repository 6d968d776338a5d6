//! Renders a config into the overlays' source packages, and writes those to disk.
//!
//! Nothing here is escaped: `config` admits only text that is inert where the templates put it.

pub mod debhelper;
mod etcd;
mod manifest;
mod overlay;
mod plan;
mod run;
mod services;
mod tables;
mod units;
mod vip;

use std::path::Path;

use askama::Template;

pub use plan::Plan;
use units::UnitFiles;

use super::source::{Source, sha256};
use super::tool::field;
use crate::config::model::Mode;
use crate::config::{Canonical, Package};

/// Loads the config at `path`. One in a `debian` folder takes its `[package]` from the changelog.
pub fn load_config(path: &Path) -> anyhow::Result<Canonical> {
    let site = Canonical::load(path, debhelper::owner(path, None)?)?;
    tables::check(path, &site.config, &UnitFiles::of_overlay())?;
    Ok(site)
}

/// Renders every overlay. One that the config does not need has no files.
pub fn overlays(site: &Canonical) -> [Source; 3] {
    overlays_for_package(site, &UnitFiles::of_overlay())
}

/// Renders the two overlays that suit any site, for nodes whose config comes by other means.
pub fn generic_overlays() -> [Source; 2] {
    let control = include_str!("../../../debian/control");
    let maintainer = field(control, "Maintainer");
    let package = Package {
        name: "holdfast".to_owned(),
        version: super::version::VERSION.to_owned(),
        maintainer: maintainer
            .expect("a source package has a maintainer")
            .to_owned(),
        restart_on: Vec::new(),
    };
    let mut vip = vip::generic(&package).source();
    vip.add("debian/dirs", "etc/holdfast\n");
    [vip, etcd::generic(&package).source()]
}

/// Renders the overlays as parts of another package. `files` are the units that it ships.
fn overlays_for_package(site: &Canonical, files: &UnitFiles) -> [Source; 3] {
    let Canonical { config, text } = site;
    let vip = match &config.mode {
        Mode::Services => Source::new(overlay::Role::Vip.folder()),
        _ => vip::overlay(config, &with_checksum(text)).source(),
    };
    let etcd = match &config.mode {
        Mode::Cluster(cluster) => etcd::overlay(&config.package, cluster, text).source(),
        _ => Source::new(overlay::Role::Etcd.folder()),
    };
    [vip, etcd, services::source(config, files)]
}

/// Puts a checksum on the first line, so that postinst can tell whether the config was edited.
fn with_checksum(config: &str) -> String {
    let rest = format!(
        "# Upgrades replace this file until you edit it. From then on yours stays, and a newer\n\
         # one is left beside it as holdfast.toml.dpkg-dist. See holdfast.toml(5).\n\n{config}"
    );
    format!("# holdfast-config-v1 {}\n{rest}", sha256(rest.as_bytes()))
}

/// Renders a template, and ends the text with exactly one newline.
fn fill(template: impl Template) -> String {
    let text = template
        .render()
        .expect("templates format only strings and numbers");
    format!("{}\n", text.trim_end())
}
