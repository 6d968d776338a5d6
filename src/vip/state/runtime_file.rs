//! These JSON files are under /run, so they outlast a restart of the daemon and not a reboot.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::names::RUNTIME_FOLDER;
use crate::sys::files::{self, Durability};
use crate::sys::log;

/// Every such file bears this version.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Reads one of the daemon's files, or returns the default if it cannot.
///
/// Forgetting is always safe: without its tokens, this node takes its claims for someone else's,
/// and waits them out.
pub fn load<T: DeserializeOwned + Default>(name: &str) -> T {
    load_from(&Path::new(RUNTIME_FOLDER).join(name))
}

/// Does what [`load`] does, for a file in any folder.
pub fn load_from<T: DeserializeOwned + Default>(path: &Path) -> T {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return T::default(),
        text => text.context("cannot read it"),
    };
    text.and_then(|text| decode(&text)).unwrap_or_else(|error| {
        log::warn(format_args!("ignoring {}: {error:#}", path.display()));
        T::default()
    })
}

/// Replaces one of the daemon's files. If that fails it tries to remove the old file, which is out
/// of date.
pub fn save(name: &str, content: &impl Serialize) -> Result<()> {
    save_with_mode(name, content, 0o600)
}

/// Does what [`save`] does, for a file that any user may read.
pub fn save_public(name: &str, content: &impl Serialize) -> Result<()> {
    save_with_mode(name, content, 0o644)
}

fn save_with_mode(name: &str, content: &impl Serialize, mode: u32) -> Result<()> {
    let path = Path::new(RUNTIME_FOLDER).join(name);
    let text = encode(content)?;
    let write = || files::replace(&path, &text, mode, Durability::Process);
    // Where /run is full, the old file's room is often enough for the new one.
    let written = write().or_else(|error| remove(name).map_or(Err(error), |()| write()));
    // The kind leaves out the temporary file's name, which differs each time.
    written.map_err(|error| anyhow!("cannot write {}: {}", path.display(), error.kind()))
}

pub fn remove(name: &str) -> Result<()> {
    let path = Path::new(RUNTIME_FOLDER).join(name);
    // A read-only file system refuses even the removal of a file that it does not have.
    match fs::remove_file(&path) {
        Err(error) if path.exists() => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

pub fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let version = FORMAT;
    Ok(serde_json::to_vec(&Versioned { version, content })?)
}

pub fn decode<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let Versioned { version, content } = serde_json::from_slice(text)?;
    anyhow::ensure!(
        version == FORMAT,
        "its format, {version}, is unknown to this release"
    );
    Ok(content)
}
