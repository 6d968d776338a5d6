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

use anyhow::{Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep, timeout_at};

use crate::sys::log;
use crate::vip::daemon::control::{Follower, Reply, Request};
use crate::vip::election::Report;

const RECONNECT_EVERY: Duration = Duration::from_millis(10);
/// The daemon ends a drain that is no longer asked for.
const RENEW_DRAIN_EVERY: Duration = Duration::from_millis(200);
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
pub async fn ask_daemon(request: Request) -> Result<Option<Report>> {
    let reply = match request.send().await {
        // A busy machine can hold a healthy process up for a second, and nobody is in a hurry here.
        Reply::Silent(_) => request.send().await,
        reply => reply,
    };
    match reply {
        Reply::Silent(pid) if kill_daemon(pid) => {
            Ok(await_report(request, RESTART_TIMEOUT, |_| true).await.ok())
        }
        reply => unless_refused(reply),
    }
}

fn unless_refused(reply: Reply) -> Result<Option<Report>> {
    match reply {
        Reply::Refused(why) => bail!("the daemon refuses: {why}"),
        reply => Ok(reply.report()),
    }
}

/// Sends `request`, and follows the reports until `is_done` accepts one. A daemon that restarts
/// meanwhile gets the request again.
async fn await_report(
    request: Request,
    limit: Duration,
    mut is_done: impl FnMut(&Report) -> bool,
) -> Result<Report> {
    let deadline = Instant::now() + limit;
    loop {
        let mut last = unless_refused(request.send().await)?;
        let until = match request {
            Request::Drain(_) => deadline.min(Instant::now() + RENEW_DRAIN_EVERY),
            _ => deadline,
        };
        let mut follower = None;
        while let Some(report) = last.take() {
            if is_done(&report) {
                return Ok(report);
            }
            if follower.is_none() {
                follower = Follower::connect().await;
            }
            match timeout_at(until, async { follower.as_mut()?.next().await }).await {
                Ok(next) => last = next,
                Err(_) if until == deadline => return Err(still_waiting(&report, limit)),
                Err(_) => {}
            }
        }
        ensure!(
            until < deadline || Instant::now() < deadline,
            "the daemon does not answer"
        );
        sleep(RECONNECT_EVERY).await;
    }
}

fn still_waiting(report: &Report, limit: Duration) -> anyhow::Error {
    let vips = report.vips.iter().take(10);
    let states = Vec::from_iter(vips.map(|vip| format!("{}: {}", vip.name, vip.reason)));
    anyhow!(
        "still waiting after {} s ({})",
        limit.as_secs(),
        states.join("; ")
    )
}
