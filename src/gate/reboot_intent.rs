//! The reboot intent tells `holdfast rebooted` whether a reboot of this node is still to come.
//!
//! `holdfast reboot` keeps a file locked while it has the cluster's lock, so the kernel shows when
//! the command has ended, even by a kill. Once systemd has accepted the reboot, the command writes
//! this start-up's id to the file.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};

use crate::sys::{log, systemd};
use crate::vip::state::folders;

const FILE: &str = "reboot-intent-v1";

/// No other process begins a reboot, or ends one, until this is dropped.
pub struct RebootIntent(File);

impl RebootIntent {
    /// Locks the file, or returns `None` while another process has it.
    pub fn acquire() -> Result<Option<Self>> {
        let path = folders::state_folder()?.join(FILE);
        let file = open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    /// Asks for the reboot, and records that: logind may delay it until this process has ended.
    pub async fn carry_out(&self) -> Result<()> {
        let id = start_up_id()
            .await
            .context("not rebooting: systemd does not answer")?;
        self.withdraw()?;
        systemd::reboot().await?;
        // The reboot comes whether or not this is written, so the lock must not be given back.
        self.0
            .write_all_at(id.as_bytes(), 0)
            .unwrap_or_else(|error| log::warn(format_args!("cannot write {FILE}: {error}")));
        Ok(())
    }

    pub fn withdraw(&self) -> Result<()> {
        Ok(self.0.set_len(0)?)
    }

    /// Returns whether a reboot was announced and the system has not started up since. If systemd
    /// cannot be asked, an announcement still counts.
    pub async fn is_announced(&mut self) -> Result<bool> {
        let mut announced = String::new();
        self.0.read_to_string(&mut announced)?;
        Ok(!announced.is_empty() && start_up_id().await.is_none_or(|id| id == announced))
    }
}

fn open(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    // Whoever can open it can lock it.
    options.read(true).write(true).create(true).mode(0o600);
    options.truncate(false).open(path)
}

/// Returns an id of this start-up. Unlike the kernel's boot id, it also changes at a soft reboot.
async fn start_up_id() -> Option<String> {
    let id = systemd::property("sysinit.target", "InvocationID").await;
    id.filter(|id| !id.is_empty())
}
