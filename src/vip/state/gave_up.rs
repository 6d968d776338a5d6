//! The gate adds a line to this record whenever its wait runs out, and a metric counts the lines.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::folders;
use crate::names::STATE_FOLDER;

const FILE: &str = "gate-gave-up";

pub fn record() -> Result<()> {
    let path = folders::state_folder()?.join(FILE);
    let append = || {
        let mut file = File::options().append(true).create(true).open(&path)?;
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        writeln!(file, "{}", jiff::Timestamp::now())
    };
    append().with_context(|| format!("cannot write {}", path.display()))
}

/// Returns `None` if the record cannot be read, as zero would hide what it may hold.
pub fn count() -> Option<u64> {
    match fs::read_to_string(Path::new(STATE_FOLDER).join(FILE)) {
        Ok(text) => Some(text.lines().count() as u64),
        Err(error) => (error.kind() == ErrorKind::NotFound).then_some(0),
    }
}
