//! This module creates the two folders, and tells whether the one under /run has room.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::names::{RUNTIME_FOLDER, STATE_FOLDER};
use crate::sys::privileges;

/// Does what `RuntimeDirectory=` does, for a command that root runs outside the unit.
pub fn prepare_runtime_folder() -> Result<()> {
    if !nix::unistd::Uid::effective().is_root() {
        return Ok(());
    }
    let user = privileges::service_user()?;
    create(Path::new(RUNTIME_FOLDER)).with_context(|| format!("cannot create {RUNTIME_FOLDER}"))?;
    // Under the unit this is neither permitted nor needed. Elsewhere a failure shows when the
    // daemon's lock cannot be opened.
    let _ = chown(
        RUNTIME_FOLDER,
        Some(user.uid.as_raw()),
        Some(user.gid.as_raw()),
    );
    Ok(())
}

/// Returns why a new file of this many bytes cannot be written under /run, if that is plain
/// beforehand.
pub fn lack_of_room(bytes: u64) -> Option<String> {
    let usage = match statvfs(RUNTIME_FOLDER) {
        Ok(usage) => usage,
        Err(error) => return Some(format!("cannot examine {RUNTIME_FOLDER}: {error}")),
    };
    // A file system with no limit reports a total of zero.
    let needed = bytes.div_ceil((usage.fragment_size() as u64).max(1));
    let is_full = usage.blocks() > 0 && (usage.blocks_available() as u64) < needed
        || usage.files() > 0 && usage.files_available() == 0;
    if usage.flags().contains(FsFlags::ST_RDONLY) {
        Some(format!("{RUNTIME_FOLDER} is read-only"))
    } else {
        is_full.then(|| format!("no space is left in {RUNTIME_FOLDER}"))
    }
}

/// Returns the folder whose files outlast a reboot, and creates it if it is missing.
pub fn state_folder() -> Result<&'static Path> {
    create(Path::new(STATE_FOLDER)).with_context(|| format!("cannot create {STATE_FOLDER}"))?;
    Ok(Path::new(STATE_FOLDER))
}

pub(super) fn create(path: &Path) -> std::io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        // The daemon must be able to look inside, whatever root's umask is.
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
