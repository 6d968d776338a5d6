//! The supervisor and the WireGuard unit both keep something in step with the daemon's reports, from
//! a process of their own. This is their loop.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::sys::monitor::Monitor;
use crate::vip::daemon::control::Follower;
use crate::vip::election::Report;

const RECONNECT_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Heard {
    /// This is the last that any daemon has sent, and empty until one has.
    pub report: Report,
    /// The report has just come, and is the first on its connection.
    pub is_new_daemon: bool,
}

/// Calls `repair` at once, and again when a report comes, `monitor` sees a change, or the time that
/// it returned has passed.
pub async fn follow(
    monitor: Option<Monitor>,
    mut repair: impl AsyncFnMut(&Heard) -> Result<Duration>,
) -> Result<Infallible> {
    let (mut follower, mut heard) = (None, Heard::default());
    loop {
        let pause = repair(&heard).await?;
        heard.is_new_daemon = false;
        let changed = async { Some(monitor.as_ref()?.changed().await) };
        tokio::select! {
            news = next(&mut follower) => heard = news,
            Some(changed) = changed => drop(changed?),
            () = sleep(pause) => {}
        }
    }
}

/// The call may be cancelled, as a connection starts with the current report.
async fn next(follower: &mut Option<Follower>) -> Heard {
    let heard = |report, is_new_daemon| Heard {
        report,
        is_new_daemon,
    };
    if let Some(connected) = follower
        && let Some(report) = connected.next().await
    {
        return heard(report, false);
    }
    *follower = None;
    loop {
        if let Some(mut connected) = Follower::connect().await
            && let Some(report) = connected.next().await
        {
            *follower = Some(connected);
            return heard(report, true);
        }
        sleep(RECONNECT_EVERY).await;
    }
}
