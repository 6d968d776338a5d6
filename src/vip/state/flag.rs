//! A flag keeps a wish for a daemon that has yet to start, or for a later command. A running daemon
//! hears of a change by a request.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::folders;
use crate::names::{RUNTIME_FOLDER, STATE_FOLDER};

const FORCED: &str = "forced.";
const STOPPED: &str = "stopped.";

/// A flag is set while its file exists.
pub struct Flag(PathBuf);

impl Flag {
    /// Returns the flag of `holdfast drain`.
    pub fn drained() -> Self {
        Self(Path::new(STATE_FOLDER).join("drained"))
    }

    /// Returns the flag that says that this node may have the lock for a reboot, and must give it
    /// back afterwards.
    pub fn rebooting() -> Self {
        Self(Path::new(STATE_FOLDER).join("rebooting"))
    }

    /// Returns the flag that is set while `unit` is stopped. `unit` must come from the config,
    /// which allows no slash in it.
    pub fn service_stopped(unit: &str) -> Self {
        Self(format!("{RUNTIME_FOLDER}/{STOPPED}{unit}").into())
    }

    /// Returns the flag by which the daemon remembers a force. `vip` must come from the config too.
    pub fn forced(vip: &str) -> Self {
        Self(format!("{RUNTIME_FOLDER}/{FORCED}{vip}").into())
    }

    pub fn stopped_services() -> BTreeSet<String> {
        names_after(STOPPED)
    }

    pub fn forced_vips() -> BTreeSet<String> {
        names_after(FORCED)
    }

    /// Returns when the flag was set, in milliseconds since 1970, if it is set.
    pub fn set_at(&self) -> Option<u64> {
        let file = self.0.symlink_metadata().ok()?;
        Some((file.mtime() * 1000 + file.mtime_nsec() / 1_000_000).unsigned_abs())
    }

    pub fn is_set(&self) -> bool {
        self.0.symlink_metadata().is_ok()
    }

    /// Returns once the change would survive a power cut.
    pub fn set(&self, value: bool) -> Result<()> {
        if value == self.is_set() {
            return Ok(());
        }
        let folder = self.0.parent().unwrap_or(&self.0);
        let change = || {
            if value {
                folders::create(folder)?;
                // Exclusive creation follows no link that the daemon's user might have left.
                File::create_new(&self.0)?;
            } else {
                fs::remove_file(&self.0)?;
            }
            File::open(folder)?.sync_all()
        };
        change().with_context(|| format!("cannot change {}", self.0.display()))
    }
}

fn names_after(prefix: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(RUNTIME_FOLDER).into_iter().flatten().flatten();
    let name = |it: fs::DirEntry| Some(it.file_name().to_str()?.strip_prefix(prefix)?.to_owned());
    entries.filter_map(name).collect()
}
