//! What the commands do on a node, apart from the daemon and the gate themselves.

pub mod doctor;
pub mod drain;
mod problems;
pub mod promote;
pub mod reboot;
mod reboot_intent;
pub mod resign;
pub mod service;
pub mod status;
pub mod stopped;
pub mod sweep;

use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use crate::daemon::control::{Reply, Request};
use crate::election::Report;
use crate::log;

const POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
/// A daemon that was killed, or is restarting, is back within this time.
const RESTART: Duration = Duration::from_secs(3);

/// Only one process may carry or release, so a daemon that does not answer must go.
/// Its helper dies with it.
fn kill_daemon(pid: Pid) -> bool {
    log::warn("the daemon does not answer; killing it");
    kill(pid, Signal::SIGKILL).is_ok()
}

/// The daemon's answer to `request`, from its successor if it is frozen. `None` if none runs.
async fn ask_daemon(request: Request) -> Option<Report> {
    let reply = match request.send().await {
        // A busy machine can hold a healthy process up for a second, and nobody is in a hurry here.
        Reply::Silent(_) => request.send().await,
        reply => reply,
    };
    match reply {
        Reply::Report(report) => Some(report),
        Reply::Silent(pid) if kill_daemon(pid) => {
            await_report(request, RESTART, |_| true).await.ok()
        }
        Reply::Silent(_) | Reply::Absent => None,
    }
}

/// Asks the daemon, across any restart, until `is_done` accepts its report.
async fn await_report(
    request: Request,
    patience: Duration,
    is_done: impl Fn(&Report) -> bool,
) -> Result<Report> {
    let deadline = Instant::now() + patience;
    loop {
        let asked = Instant::now();
        let report = request.send().await.report();
        match report {
            Some(report) if is_done(&report) => return Ok(report),
            // A large report is work for the daemon, which has better things to do just now.
            _ if Instant::now() < deadline => {
                sleep(asked.elapsed().clamp(POLL, SLOWEST_POLL)).await
            }
            Some(report) => {
                let states: Vec<_> = report
                    .vips
                    .iter()
                    .take(10)
                    .map(|vip| format!("{}: {}", vip.name, vip.reason))
                    .collect();
                bail!(
                    "still waiting after {} s ({})",
                    patience.as_secs(),
                    states.join("; ")
                )
            }
            None => bail!("the daemon does not answer"),
        }
    }
}
