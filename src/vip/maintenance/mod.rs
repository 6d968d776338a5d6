//! The commands and units do planned work on the VIPs here, through the daemon or in its place.

pub mod drain;
pub mod force;
pub mod keepalived;
pub mod promote;
pub mod rekey;
pub mod reload;
pub mod remote_drain;
pub mod resign;
pub mod service;
pub mod stopped;
pub mod sweep;

use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use crate::sys::log;
use crate::vip::daemon::control::{Reply, Request};
use crate::vip::election::Report;

const POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
/// A daemon that was killed, or is restarting, is back within this time.
const RESTART_TIMEOUT: Duration = Duration::from_secs(3);

/// Kills a daemon that does not answer, because only one process may carry or release. Its helper
/// dies with it.
fn kill_daemon(pid: Pid) -> bool {
    log::warn("the daemon does not answer; killing it");
    kill(pid, Signal::SIGKILL).is_ok()
}

/// Returns the daemon's answer to `request`, or `None` if no daemon runs. A frozen daemon is
/// killed, and its successor answers.
pub async fn ask_daemon(request: Request) -> Option<Report> {
    let reply = match request.send().await {
        // A busy machine can hold a healthy process up for a second, and nobody is in a hurry here.
        Reply::Silent(_) => request.send().await,
        reply => reply,
    };
    match reply {
        Reply::Report(report) => Some(report),
        Reply::Silent(pid) if kill_daemon(pid) => {
            await_report(request, RESTART_TIMEOUT, |_| true).await.ok()
        }
        Reply::Silent(_) | Reply::Absent => None,
    }
}

/// Asks the daemon, across any restart, until `is_done` accepts its report.
async fn await_report(
    request: Request,
    limit: Duration,
    is_done: impl Fn(&Report) -> bool,
) -> Result<Report> {
    let deadline = Instant::now() + limit;
    loop {
        let asked = Instant::now();
        let report = request.send().await.report();
        match report {
            Some(report) if is_done(&report) => return Ok(report),
            // A large report costs the daemon time that a handover needs, so a slow answer slows
            // the polling.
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
                    limit.as_secs(),
                    states.join("; ")
                )
            }
            None => bail!("the daemon does not answer"),
        }
    }
}
