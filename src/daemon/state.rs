//! The node's own files: under /run what a reboot must erase, under /var/lib what it must not.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::config::{Cluster, OnRestart};
use crate::election::{Memory, Wishes};
use crate::host::privileges;
use crate::log;

const RUN: &str = "/run/holdfast";
const MEMORY: &str = "/run/holdfast/state.json";
const LOCK: &str = "/run/holdfast/lock";
pub const SOCKET: &str = "/run/holdfast/control";
const MEMORY_VERSION: u32 = 1;

/// A fact that is true while a file exists.
pub struct Flag(PathBuf);

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    memory: Memory,
}

impl Flag {
    pub fn drained() -> Self {
        Self("/var/lib/holdfast/drained".into())
    }

    /// This node has taken the lock for a reboot, and must give it back afterwards.
    pub fn rebooting() -> Self {
        Self("/var/lib/holdfast/rebooting".into())
    }

    /// `unit` must come from the config, which allows no slash in it.
    pub fn service_stopped(unit: &str) -> Self {
        Self(format!("{RUN}/stopped.{unit}").into())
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

pub fn wishes(cluster: &Cluster, resigned: bool) -> Wishes {
    let moving = cluster
        .vips
        .iter()
        .filter(|vip| vip.on_restart == OnRestart::Move);
    let services = moving.flat_map(|vip| &vip.services);
    Wishes {
        drained: Flag::drained().is_set(),
        resigned,
        stopped_services: services
            .filter(|unit| Flag::service_stopped(unit).is_set())
            .cloned()
            .collect(),
    }
}

/// Does what `RuntimeDirectory=` does, for a command that root runs outside the unit.
pub fn prepare() -> Result<()> {
    if !nix::unistd::Uid::effective().is_root() {
        return Ok(());
    }
    let user = privileges::service_user()?;
    make_folder(Path::new(RUN)).with_context(|| format!("cannot create {RUN}"))?;
    // Under the unit this is neither permitted nor needed. Elsewhere `lock` reports a failure.
    let _ = chown(RUN, Some(user.uid.as_raw()), Some(user.gid.as_raw()));
    Ok(())
}

/// Only the process that has this lock, and its helper, may carry or release an address.
pub async fn lock(patience: Duration) -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(LOCK);
    let file = file.with_context(|| format!("cannot open {LOCK}"))?;
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(Duration::from_millis(5)).await;
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another holdfast process is in charge of the VIPs")
            }
            Err(error) => return Err(error).with_context(|| format!("cannot lock {LOCK}")),
        }
    }
}

/// Forgetting is always safe: this node's claims are then someone else's, to be waited out.
pub fn recall() -> Memory {
    let text = match fs::read(MEMORY) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Memory::default(),
        text => text.context("cannot read it"),
    };
    text.and_then(|text| decode(&text)).unwrap_or_else(|error| {
        log::warn(format_args!("ignoring {MEMORY}: {error:#}"));
        Memory::default()
    })
}

pub fn save(memory: Memory) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(RUN)?;
        file.write_all(&serde_json::to_vec(&Versioned {
            version: MEMORY_VERSION,
            memory,
        })?)?;
        file.persist(MEMORY)?;
        Ok(())
    };
    // A token that could not be retired must not be found again by the next daemon.
    write()
        .inspect_err(|_| drop(fs::remove_file(MEMORY)))
        .with_context(|| format!("cannot write {MEMORY}"))
}

fn decode(text: &[u8]) -> Result<Memory> {
    let Versioned { version, memory } = serde_json::from_slice(text)?;
    anyhow::ensure!(
        version == MEMORY_VERSION,
        "its format, {version}, is unknown to this release"
    );
    Ok(memory)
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

    const VERSION_1: &str = r#"{"version":1,"lease":{"id":7,"ttl_s":8},
        "tickets":{"2001:db8::50":{"token":"t-1","stage":"held"}}}"#;

    #[test]
    fn state_of_format_1_opens_whole() {
        let memory = decode(VERSION_1.as_bytes()).unwrap();
        assert_eq!(memory.lease.unwrap().id, 7);
        assert!(memory.holds("2001:db8::50".parse().unwrap()));
    }

    #[test]
    fn state_of_an_unknown_format_is_not_guessed_at() {
        assert!(
            decode(
                VERSION_1
                    .replace("\"version\":1", "\"version\":2")
                    .as_bytes()
            )
            .is_err()
        );
    }
}
