//! The watchdog ends a member that hangs as it stops.
//!
//! A unit has one timeout for its `ExecStop` and for the wait after SIGTERM, so the minutes that the
//! gate needs would be granted to etcd too. And etcd does hang: a leader asks its peers for their
//! versions with no timeout, and will not exit while a crashed peer owes it an answer.

use std::io::stdin;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGTERM, SigSet};
use nix::sys::signalfd::SignalFd;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::sys::log;

/// A healthy member can take 7 s to drain each listener, and as long to hand over its leadership.
const EXIT_TIMEOUT_S: u16 = 30;

/// Leaves the watchdog in the unit, if this process is the `ExecStop` of one whose etcd still runs.
pub fn start() -> Result<()> {
    let main = std::env::var_os("SERVICE_RESULT").and(std::env::var("MAINPID").ok());
    let Some(etcd) = main.and_then(|pid| Pid::from_raw(pid.parse().ok()?)) else {
        return Ok(());
    };
    let etcd = pidfd_open(etcd, PidfdFlags::empty())?;
    // The child inherits the mask, so SIGTERM waits for it to look, however early that comes.
    let terminate = SigSet::from(SIGTERM);
    terminate.thread_block()?;
    let spawned = Command::new("/proc/self/exe")
        .arg0("holdfast")
        .args(["gate", "watchdog"])
        .stdin(etcd)
        .stdout(Stdio::null())
        .spawn();
    terminate.thread_unblock()?;
    Ok(spawned.map(drop)?)
}

/// Returns when etcd has ended. Standard input is its pidfd.
pub fn watchdog() -> Result<()> {
    let (etcd, terminate) = (stdin(), SignalFd::new(&SIGTERM.into())?);
    let mut events = [etcd.as_fd(), terminate.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
    // systemd signals every process of the unit together, once the last `ExecStop` is over.
    poll(&mut events, PollTimeout::NONE)?;
    if poll(&mut events[..1], EXIT_TIMEOUT_S * 1000)? == 0 {
        log::warn(format_args!(
            "etcd has not exited {EXIT_TIMEOUT_S} s after SIGTERM; killing it"
        ));
        pidfd_send_signal(&etcd, Signal::KILL).context("cannot kill etcd")?;
    }
    Ok(())
}
