//! This module asks systemd through `systemctl`, which works for root even while D-Bus is down.
//!
//! `None` means that systemd could not be asked, as while it re-executes or late in a shutdown.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

/// This is short enough for `holdfast stopped` to renew before an address runs out under `lan`
/// timing.
const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(2);

/// A job is what systemd is about to do with a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Restart,
    Stop,
    Other,
    None,
}

/// This holds a unit's `ActiveState`, and what tells a restart from a crash.
#[derive(Debug, Default)]
pub struct State {
    pub active: String,
    /// This is the unit's `LoadState`.
    pub load: String,
    sub: String,
    has_job: bool,
    /// The unit last became active at this time of [`super::clock::uptime`].
    entered: Duration,
}

impl State {
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }

    /// Returns whether systemd is starting or stopping the unit. The pause after a crash is neither.
    pub fn is_busy(&self) -> bool {
        let is_changing = matches!(self.active.as_str(), "activating" | "deactivating");
        (self.has_job || is_changing) && !self.awaits_restart()
    }

    pub fn is_down(&self) -> bool {
        !self.has_job && matches!(self.active.as_str(), "inactive" | "failed")
    }

    pub fn has_crashed(&self) -> bool {
        self.active == "failed" || self.awaits_restart()
    }

    /// Returns whether the unit is being restarted, or has been since `then`. The pause after a
    /// crash counts as neither.
    pub fn has_restarted_since(&self, then: Duration) -> bool {
        let is_renewed = self.active == "reloading" || (self.is_active() && self.entered > then);
        self.is_busy() || (is_renewed && !self.awaits_restart())
    }

    fn awaits_restart(&self) -> bool {
        self.sub.starts_with("auto-restart")
    }
}

/// Asks for a unit's state with no retry, as the caller polls.
pub async fn state(unit: &str) -> Option<State> {
    let properties = "--property=ActiveState,LoadState,SubState,Job,ActiveEnterTimestampMonotonic";
    let show = ["show", properties, "--", unit];
    let text = timeout(SYSTEMCTL_TIMEOUT, ask_once(&show)).await.ok()??;
    let mut state = State::default();
    for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match name {
            "ActiveState" => value.clone_into(&mut state.active),
            "LoadState" => value.clone_into(&mut state.load),
            "SubState" => value.clone_into(&mut state.sub),
            "Job" => state.has_job = !value.is_empty(),
            _ => state.entered = Duration::from_micros(value.parse().ok()?),
        }
    }
    Some(state)
}

/// Returns false in a chroot, and on a machine with another init.
pub fn is_booted() -> bool {
    sd_notify::booted().unwrap_or(false)
}

pub async fn job(unit: &str) -> Option<Job> {
    let listing = ask(&["list-jobs", "--no-legend", "--full", "--", unit]).await?;
    let kind = listing.lines().find_map(|line| {
        let mut columns = line.split_whitespace().skip(1);
        (columns.next()? == unit).then(|| columns.next())?
    });
    Some(match kind {
        Some("stop") => Job::Stop,
        Some("restart" | "try-restart") => Job::Restart,
        Some(_) => Job::Other,
        None => Job::None,
    })
}

pub async fn is_shutting_down() -> Option<bool> {
    let state = ask(&["show", "--property=SystemState", "--value"]).await?;
    Some(state.trim() == "stopping")
}

/// The inner `None` means that the unit has no main process.
pub async fn main_pid(unit: &str) -> Option<Option<Pid>> {
    let pid: i32 = property(unit, "MainPID").await?.parse().ok()?;
    Some((pid > 0).then(|| Pid::from_raw(pid)))
}

pub async fn property(unit: &str, name: &str) -> Option<String> {
    let value = ask(&["show", "--property", name, "--value", "--", unit]).await?;
    Some(value.trim().to_owned())
}

/// This reads a unit's processes from its cgroup, which works even when systemd does not answer.
pub struct Processes(PathBuf);

impl Processes {
    /// `control_group` is the unit's property of that name, if systemd gave it.
    pub fn of(unit: &str, control_group: Option<String>) -> Self {
        let group = control_group.filter(|group| !group.is_empty());
        let group = group.unwrap_or_else(|| match unit.split_once('@') {
            Some((template, _)) => format!(
                "/system.slice/system-{}.slice/{unit}",
                template.replace('-', r"\x2d")
            ),
            None => format!("/system.slice/{unit}"),
        });
        Self(format!("/sys/fs/cgroup{group}/cgroup.procs").into())
    }

    pub fn list(&self) -> Vec<Pid> {
        let text = std::fs::read_to_string(&self.0).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.parse().ok())
            .filter(|&pid| pid > 0)
            .map(Pid::from_raw)
            .collect()
    }

    /// Returns the process whose parent is outside the unit.
    pub fn main(&self) -> Option<Pid> {
        let all = self.list();
        all.iter()
            .copied()
            .find(|&pid| parent(pid).is_some_and(|parent| !all.contains(&parent)))
    }
}

pub async fn reboot() -> Result<()> {
    let status = Command::from(systemctl_command(&["reboot"]))
        .status()
        .await
        .context("cannot run systemctl")?;
    // The shutdown may cut systemctl off before it has heard back. In doubt the lock must stay.
    let begun = status.success() || (is_booted() && is_shutting_down().await != Some(false));
    ensure!(begun, "systemctl reboot failed");
    Ok(())
}

fn parent(pid: Pid) -> Option<Pid> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().map(Pid::from_raw)
}

/// Prepares a call of systemctl. It removes `NOTIFY_SOCKET`, or systemctl would notify systemd in
/// the daemon's name.
pub(super) fn systemctl_command(arguments: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new("systemctl");
    command
        .args(arguments)
        .stdin(Stdio::null())
        .env_remove("NOTIFY_SOCKET");
    command
}

async fn ask(arguments: &[&str]) -> Option<String> {
    if !is_booted() {
        return None;
    }
    let attempts = async {
        loop {
            match ask_once(arguments).await {
                Some(answer) => return answer,
                // An upgrade re-executes systemd, and replaces systemctl and its libraries.
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    timeout(SYSTEMCTL_TIMEOUT, attempts).await.ok()
}

async fn ask_once(arguments: &[&str]) -> Option<String> {
    let output = Command::from(systemctl_command(arguments))
        .kill_on_drop(true)
        .output()
        .await
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
