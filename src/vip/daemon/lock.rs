//! A file lock lets one process at a time manage this node's VIPs.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use crate::names::DAEMON_LOCK;

/// This is long enough for a process that is leaving to finish.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

/// Takes the lock. Only the process that has it, and its helper, may carry or release an address.
pub async fn acquire() -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(DAEMON_LOCK);
    let file = file.with_context(|| format!("cannot open {DAEMON_LOCK}"))?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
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
