//! Config to Debian source packages in memory, and from there to disk or to `.deb` files.
//!
//! Nothing here is escaped: `config` admits only text that is inert where the templates put it.

mod deb;
mod etcd;
mod manifest;
mod overlay;
mod runtime;
mod staging;
mod tree;
mod vip;

use std::collections::BTreeMap;

use askama::Template;

pub use deb::build;
pub use runtime::runtime;
pub use staging::create_new;
pub use tree::Plan;

use crate::config::{Config, Mode};

/// A Debian source package. One with no files is not wanted for this config.
pub struct Source {
    /// The name of its folder.
    pub folder: &'static str,
    /// By path within the folder.
    files: BTreeMap<String, File>,
}

#[derive(Clone, PartialEq)]
struct File {
    content: Vec<u8>,
    executable: bool,
}

/// The commented config that a new site starts from.
pub const STARTER_CONFIG: &str = include_str!("../../templates/holdfast.toml");

/// Both overlays for `config`. They ship `text`, the file that it was parsed from.
pub fn overlays(config: &Config, text: &str) -> [Source; 2] {
    let etcd = match &config.mode {
        Mode::Cluster(cluster) => etcd::overlay(&config.package, cluster, text).source(),
        Mode::Keepalived(_) => Source::new(overlay::Role::Etcd.folder()),
    };
    [vip::overlay(config, text).source(), etcd]
}

impl Source {
    fn new(folder: &'static str) -> Self {
        Self {
            folder,
            files: BTreeMap::new(),
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.files.is_empty()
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
