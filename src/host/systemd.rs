//! Questions for systemd, put through `systemctl`: for root that works even while D-Bus is down.
//!
//! `None` means that systemd could not be asked, as while it re-executes or late in a shutdown.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

pub const DAEMON_UNIT: &str = "holdfast-vip.service";

const PATIENCE: Duration = Duration::from_secs(3);

/// What systemd is about to do with a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Restart,
    Stop,
    Other,
    None,
}

/// False in a chroot, and on a machine with another init.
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

/// The processes of a unit. The kernel knows them even when systemd does not answer.
pub struct Processes(PathBuf);

impl Processes {
    /// `control_group` is the unit's property of that name, if systemd gave it.
    pub fn of(unit: &str, control_group: Option<String>) -> Self {
        let group = control_group.filter(|group| !group.is_empty());
        let group = group.unwrap_or_else(|| format!("/system.slice/{unit}"));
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

    /// The oldest ancestor among them.
    pub fn main(&self) -> Option<Pid> {
        let all = self.list();
        all.iter()
            .copied()
            .find(|&pid| parent(pid).is_some_and(|parent| !all.contains(&parent)))
    }
}

pub async fn reboot() -> Result<()> {
    let status = Command::new("systemctl")
        .arg("reboot")
        .status()
        .await
        .context("cannot run systemctl")?;
    // The shutdown may end systemctl before it has heard back.
    ensure!(
        status.success() || is_shutting_down().await == Some(true),
        "systemctl reboot failed"
    );
    Ok(())
}

fn parent(pid: Pid) -> Option<Pid> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().map(Pid::from_raw)
}

async fn ask(arguments: &[&str]) -> Option<String> {
    if !is_booted() {
        return None;
    }
    let attempts = async {
        loop {
            let mut command = Command::new("systemctl");
            command
                .args(arguments)
                .stdin(Stdio::null())
                .env_remove("NOTIFY_SOCKET")
                .kill_on_drop(true);
            match command.output().await {
                Ok(output) if output.status.success() => {
                    return String::from_utf8_lossy(&output.stdout).into_owned();
                }
                // An upgrade re-executes systemd, and replaces systemctl and its libraries.
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    timeout(PATIENCE, attempts).await.ok()
}
