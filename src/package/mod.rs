//! Config to Debian source packages in memory, and from there to disk or to `.deb` files.
//!
//! Nothing here is escaped: `config` admits only text that is inert where the templates put it.

mod addon;
mod deb;
mod etcd;
pub mod inspect;
mod manifest;
mod overlay;
mod repository;
mod runtime;
mod services;
mod staging;
mod tree;
mod vip;

use std::collections::BTreeMap;

use askama::Template;
use sha2::{Digest, Sha256};

pub use addon::{extend_package, owner};
pub use deb::build;
pub use repository::index;
pub use runtime::runtime;
pub use staging::create_new;
pub use tree::Plan;

use crate::config::{Canonical, Mode};

/// A Debian source package. One with no files is not wanted for this config.
pub struct Source {
    /// The name of its folder.
    pub folder: &'static str,
    /// By path within the folder.
    files: BTreeMap<String, File>,
    /// Build profiles.
    profiles: &'static [&'static str],
}

#[derive(Clone, PartialEq)]
struct File {
    content: Vec<u8>,
    executable: bool,
}

/// The commented config that a new site starts from.
pub const STARTER_CONFIG: &str = include_str!("../../templates/holdfast.toml");

/// The JSON Schema of the config.
pub const SCHEMA: &str = include_str!("../../holdfast.schema.json");

/// Every overlay, wanted or not.
pub fn overlays(site: &Canonical) -> [Source; 3] {
    overlays_around(site, &|_| false)
}

/// The same, for a package that `ships` units of its own.
fn overlays_around(site: &Canonical, ships: &dyn Fn(&str) -> bool) -> [Source; 3] {
    let Canonical { config, text } = site;
    let vip = match &config.mode {
        Mode::Services => Source::new(overlay::Role::Vip.folder()),
        _ => vip::overlay(config, &sealed(text)).source(),
    };
    let etcd = match &config.mode {
        Mode::Cluster(cluster) => etcd::overlay(&config.package, cluster, text).source(),
        _ => Source::new(overlay::Role::Etcd.folder()),
    };
    [vip, etcd, services::source(config, ships)]
}

/// Puts the hash of the rest on the first line, by which postinst tells an edited config.
fn sealed(config: &str) -> String {
    let rest = format!(
        "# Upgrades replace this file until you edit it. From then on yours stays, and a newer\n\
         # one is left beside it as holdfast.toml.dpkg-dist. See holdfast.toml(5).\n\n{config}"
    );
    format!("# holdfast-config-v1 {}\n{rest}", sha256(rest.as_bytes()))
}

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

impl Source {
    fn new(folder: &'static str) -> Self {
        Self {
            folder,
            files: BTreeMap::new(),
            profiles: &[],
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.files.is_empty()
    }

    /// The text of one of its files; empty if there is none.
    fn text(&self, path: &str) -> &str {
        let file = self.files.get(path);
        file.and_then(|file| str::from_utf8(&file.content).ok())
            .unwrap_or_default()
    }

    fn add(&mut self, path: impl Into<String>, content: impl Into<Vec<u8>>) {
        let path = path.into();
        // debhelper sets the modes of everything that it installs.
        let executable = path == "debian/rules";
        self.files.insert(
            path,
            File {
                content: content.into(),
                executable,
            },
        );
    }
}

/// A template's text, ending in one newline.
fn fill(template: impl Template) -> String {
    let text = template
        .render()
        .expect("templates format only strings and numbers");
    format!("{}\n", text.trim_end())
}
