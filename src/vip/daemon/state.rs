//! The node's own files: under /run what a reboot must erase, under /var/lib what it must not.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::statvfs::{FsFlags, statvfs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::config::{Cluster, OnRestart};
use crate::names::{DAEMON_LOCK, RUNTIME_FOLDER, STATE_FOLDER};
use crate::sys::files::{self, Durability};
use crate::sys::{log, privileges};
use crate::vip::placement::Intent;

const GAVE_UP: &str = "gate-gave-up";
/// Of every JSON file under /run.
const FORMAT: u32 = 1;

/// A fact that is true while a file exists.
pub struct Flag(PathBuf);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

impl Flag {
    pub fn drained() -> Self {
        Self(Path::new(STATE_FOLDER).join("drained"))
    }

    /// This node has taken the lock for a reboot, and must give it back afterwards.
    pub fn rebooting() -> Self {
        Self(Path::new(STATE_FOLDER).join("rebooting"))
    }

    /// `unit` must come from the config, which allows no slash in it.
    pub fn service_stopped(unit: &str) -> Self {
        Self(format!("{RUNTIME_FOLDER}/stopped.{unit}").into())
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
                make_folder(folder)?;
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

/// The part of the intent that is kept as files.
pub fn intent(cluster: &Cluster) -> Intent {
    let moving = cluster
        .vips
        .iter()
        .filter(|vip| vip.on_restart == OnRestart::Move);
    let services: BTreeSet<_> = moving.flat_map(|vip| &vip.services).collect();
    Intent {
        drained: Flag::drained().is_set(),
        stopped_services: services
            .into_iter()
            .filter(|unit| Flag::service_stopped(unit).is_set())
            .cloned()
            .collect(),
        ..Intent::default()
    }
}

/// Does what `RuntimeDirectory=` does, for a command that root runs outside the unit.
pub fn prepare() -> Result<()> {
    if !nix::unistd::Uid::effective().is_root() {
        return Ok(());
    }
    let user = privileges::service_user()?;
    make_folder(Path::new(RUNTIME_FOLDER))
        .with_context(|| format!("cannot create {RUNTIME_FOLDER}"))?;
    // Under the unit this is neither permitted nor needed. Elsewhere `lock` reports a failure.
    let _ = chown(
        RUNTIME_FOLDER,
        Some(user.uid.as_raw()),
        Some(user.gid.as_raw()),
    );
    Ok(())
}

/// Only the process that has this lock, and its helper, may carry or release an address.
pub async fn lock(limit: Duration) -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(DAEMON_LOCK);
    let file = file.with_context(|| format!("cannot open {DAEMON_LOCK}"))?;
    let deadline = Instant::now() + limit;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(Duration::from_millis(5)).await;
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another holdfast process is in charge of the VIPs")
            }
            Err(error) => return Err(error).with_context(|| format!("cannot lock {DAEMON_LOCK}")),
        }
    }
}

/// Reads one of the daemon's files under /run. Forgetting is always safe: without its tokens,
/// this node's claims are someone else's, to be waited out.
pub fn recall<T: DeserializeOwned + Default>(name: &str) -> T {
    let path = Path::new(RUNTIME_FOLDER).join(name);
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return T::default(),
        text => text.context("cannot read it"),
    };
    text.and_then(|text| decode(&text)).unwrap_or_else(|error| {
        log::warn(format_args!("ignoring {}: {error:#}", path.display()));
        T::default()
    })
}

/// A save that fails removes the old file, which is out of date.
pub fn save(name: &str, content: &impl Serialize) -> Result<()> {
    let path = Path::new(RUNTIME_FOLDER).join(name);
    let text = serde_json::to_vec(&Versioned {
        version: FORMAT,
        content,
    })?;
    let write = || files::replace(&path, &text, 0o600, Durability::Process);
    // Where /run is full, the old file's room is often enough for the new one.
    let written = write().or_else(|error| forget(name).map_or(Err(error), |()| write()));
    // The kind leaves out the temporary file's name, which differs each time.
    written.map_err(|error| anyhow!("cannot write {}: {}", path.display(), error.kind()))
}

pub fn forget(name: &str) -> Result<()> {
    let path = Path::new(RUNTIME_FOLDER).join(name);
    // A read-only file system refuses even the removal of a file that it does not have.
    match fs::remove_file(&path) {
        Err(error) if path.exists() => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Why a new file of this many bytes cannot be written under /run, if that is plain beforehand.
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

/// The folder whose files outlast a reboot.
pub fn kept_folder() -> Result<&'static Path> {
    make_folder(Path::new(STATE_FOLDER))
        .with_context(|| format!("cannot create {STATE_FOLDER}"))?;
    Ok(Path::new(STATE_FOLDER))
}

/// Adds a line to the record that the metric counts.
pub fn note_gate_gave_up() -> Result<()> {
    let append = || {
        make_folder(Path::new(STATE_FOLDER))?;
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(Path::new(STATE_FOLDER).join(GAVE_UP))?;
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        writeln!(file, "{}", jiff::Timestamp::now())
    };
    append().with_context(|| format!("cannot write {STATE_FOLDER}/{GAVE_UP}"))
}

pub fn gates_given_up() -> u64 {
    fs::read_to_string(Path::new(STATE_FOLDER).join(GAVE_UP))
        .map_or(0, |text| text.lines().count() as u64)
}

fn decode<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let Versioned { version, content } = serde_json::from_slice(text)?;
    anyhow::ensure!(
        version == FORMAT,
        "its format, {version}, is unknown to this release"
    );
    Ok(content)
}

fn make_folder(path: &Path) -> std::io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        // The daemon must be able to look inside, whatever root's umask is.
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::lease::PersistedState;

    const VERSION_1: &str = r#"{"version":1,"lease":{"id":7,"ttl_s":8},
        "tickets":{"2001:db8::50":{"token":"t-1","stage":"held"}}}"#;

    #[test]
    fn state_of_format_1_opens_whole() {
        let persisted: PersistedState = decode(VERSION_1.as_bytes()).unwrap();
        assert_eq!(persisted.lease.unwrap().id, 7);
        assert!(persisted.holds("2001:db8::50".parse().unwrap()));
    }

    #[test]
    fn state_of_an_unknown_format_is_not_guessed_at() {
        assert!(
            decode::<PersistedState>(
                VERSION_1
                    .replace("\"version\":1", "\"version\":2")
                    .as_bytes()
            )
            .is_err()
        );
    }
}
