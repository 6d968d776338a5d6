//! Holds a Debian source package in memory.

use std::collections::BTreeMap;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::changelog;
use super::tool::field;

/// A source package with no files stands for one that the config does not need.
#[derive(Default)]
pub struct Source {
    pub folder: &'static str,
    /// Each key is a path relative to `folder`.
    pub(super) files: BTreeMap<String, File>,
    pub(super) build_profiles: Vec<&'static str>,
    /// This is the architecture to build for, if it is not dpkg's own.
    pub(super) foreign: Option<&'static str>,
}

#[derive(Clone, PartialEq)]
pub(super) struct File {
    pub content: Vec<u8>,
    pub executable: bool,
}

impl Source {
    pub(super) fn new(folder: &'static str) -> Self {
        Self {
            folder,
            ..Self::default()
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        self.files == other.files
    }

    /// Returns true if an overlay installs the file `path`, or one in that folder.
    pub fn installs_under(&self, path: &str) -> bool {
        let path = Path::new(path.trim_start_matches('/'));
        let mut installed = self.text("debian/install").lines().map(Path::new);
        installed.any(|it| it.starts_with(path) || it.starts_with(Path::new("usr").join(path)))
    }

    /// Returns the name of a wanted source, which is also that of its first binary package.
    pub(super) fn name(&self) -> &str {
        field(self.text("debian/control"), "Source").expect("a source package has a name")
    }

    /// Returns the version of a wanted source.
    pub(super) fn version(&self) -> &str {
        let mut parts = self.text(changelog::PATH).split(['(', ')']);
        parts.nth(1).expect("a changelog starts with a version")
    }

    pub(super) fn makes(&self, package: &str) -> bool {
        let mut lines = self.text("debian/control").lines();
        lines.any(|it| it.strip_prefix("Package: ") == Some(package))
    }

    /// Returns the content of a rendered file, or "" if the package has no such file.
    pub(super) fn text(&self, path: &str) -> &str {
        self.files.get(path).map_or("", |file| {
            str::from_utf8(&file.content).expect("rendered files are text")
        })
    }

    pub(super) fn add(&mut self, path: impl Into<String>, content: impl Into<Vec<u8>>) {
        let path = path.into();
        let file = File {
            content: content.into(),
            // debhelper sets the modes of everything that it installs.
            executable: matches!(path.as_str(), "debian/rules" | "holdfast"),
        };
        self.files.insert(path, file);
    }
}

pub(super) fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
