//! Turns `holdfast.toml` into validated types. No other module sees the raw text.
//!
//! Imports run one way: `model` and the rules for single values, then `keys`, `reader`, `sections`
//! and `document`, and this file on top.

pub(crate) mod addresses;
mod canonical;
mod document;
pub(crate) mod endpoint;
mod error;
#[cfg(test)]
mod fuzz;
mod keys;
pub(crate) mod limits;
pub(crate) mod model;
mod placeholders;
mod reader;
mod schema;
mod sections;
mod unique;
pub(crate) mod values;
mod warnings;
pub(crate) mod writer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

pub(crate) use endpoint::{host_of, is_loopback};
pub use error::{Error, Fault};
pub use model::*;
pub(crate) use placeholders::PLACEHOLDER;
pub(crate) use schema::schema;

pub use crate::names::TLS_FOLDER;

use limits::MAX_BYTES;

/// A config, with the text that its packages ship.
pub(crate) struct Canonical {
    pub config: Config,
    /// This text is the same for every spelling of the file.
    pub text: String,
}

/// This leaves room for the comment that a package puts above the config.
const PREAMBLE_BYTES: usize = 512;

impl Config {
    /// Reads and validates the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Ok(Canonical::read(path)?.config)
    }

    /// Validates `text`. Errors name `path` as the file that it came from.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        Ok(Canonical::of_text(text, path)?.config)
    }
}

impl Canonical {
    /// Does what [`Config::load`] does, and keeps the text.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&read(path)?, path, None)
    }

    /// Does what [`Config::parse`] does, and keeps the text.
    pub fn of_text(text: &str, path: &Path) -> Result<Self, Error> {
        if text.len() > MAX_BYTES {
            return Err(Error::too_large(path));
        }
        Self::parse(&normalise(text), path, None)
    }

    /// The name, version and maintainer of an `owner` take the place of the file's own.
    ///
    /// This is for a config that is to be shipped, so a placeholder is an error. A node still reads
    /// one that it already has.
    pub fn load(path: &Path, owner: Option<Package>) -> Result<Self, Error> {
        Self::to_ship(&read(path)?, path, owner)
    }

    /// Does what [`Self::load`] does, for the `text` that [`read`] has returned.
    pub fn to_ship(text: &str, path: &Path, owner: Option<Package>) -> Result<Self, Error> {
        let placeholders = placeholders::find(text, owner.is_some());
        if !placeholders.is_empty() {
            return Err(Error::invalid(path, text, placeholders));
        }
        let canonical = Self::parse(text, path, owner)?;
        // The canonical text can be longer than the original, and a node would then refuse it.
        if canonical.text.len() + PREAMBLE_BYTES > MAX_BYTES {
            return Err(Error::too_large(path));
        }
        Ok(canonical)
    }

    /// Returns a short digest of all but `[package]`, so a new version alone does not change it.
    pub fn digest(&self) -> String {
        let (_, settings) = self.text.split_once("\n\n").unwrap_or_default();
        hex::encode(&Sha256::digest(settings)[..4])
    }

    fn parse(text: &str, path: &Path, owner: Option<Package>) -> Result<Self, Error> {
        let invalid = |problems| Error::invalid(path, text, problems);
        let (config, text) = document::parse(text, owner).map_err(invalid)?;
        Ok(Self { config, text })
    }
}

impl Package {
    /// Validates the fields of a Debian changelog by the rules of `[package]`.
    pub(crate) fn of_debian(
        debian: &Path,
        name: &str,
        version: &str,
        maintainer: &str,
    ) -> Result<Self, Error> {
        let blame = |fault| Error::elsewhere(debian, &fault);
        Ok(Self {
            name: values::package_name(name).map_err(blame)?,
            version: values::version(version).map_err(blame)?,
            maintainer: values::maintainer(maintainer).map_err(blame)?,
            restart_on: Vec::new(),
        })
    }
}

/// Returns the text of the file at `path`, with no byte order mark and with Unix line ends.
pub(crate) fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::unreadable(path, &cause))?;
    if bytes.len() > MAX_BYTES {
        return Err(Error::too_large(path));
    }
    let bad_byte = match str::from_utf8(&bytes) {
        // UTF-16 with no byte order mark passes for UTF-8 that is half NULs.
        Ok(text) => match text.find('\0') {
            None => return Ok(normalise(text)),
            Some(at) => at,
        },
        Err(error) => error.valid_up_to(),
    };
    let line = bytes[..bad_byte].split(|&it| it == b'\n').count();
    Err(Error::not_text(path, line))
}

/// Removes what an editor on Windows adds.
pub(crate) fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
