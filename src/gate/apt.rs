//! The apt hook: the one place that can refuse, because dpkg has not yet touched anything.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Gate, RETRY, Verdict};
use crate::sys::log::{self, Once};
use crate::sys::systemd;

/// Set this in apt's environment to skip the hook.
pub const OVERRIDE: &str = "HOLDFAST_FORCE";

/// Waits until etcd-server may be upgraded here, or says what it was still waiting for.
///
/// It takes no lock: upgrades that pass together then queue at the gate.
pub async fn admit_upgrade(gate: &mut Gate, wait: Duration) -> Result<(), String> {
    let started = Instant::now();
    let mut unchanged_since = started;
    let mut waiting = Once::default();
    loop {
        if !is_running(&gate.unit).await {
            log::info("holdfast: etcd is not running here, so upgrading it costs no quorum");
            return Ok(());
        }
        let survey = gate.survey().await;
        match survey.upgrade() {
            Verdict::Clear => return Ok(()),
            Verdict::Exempt(reason) => {
                log::info(format_args!("holdfast: going ahead: {reason}"));
                return Ok(());
            }
            Verdict::Wait(reason) => {
                if waiting.info(format!("holdfast: waiting for {reason}")) {
                    unchanged_since = Instant::now();
                }
                if unchanged_since.elapsed() >= survey.apt_timeout() || started.elapsed() >= wait {
                    return Err(reason);
                }
            }
        }
        sleep(RETRY).await;
    }
}

/// A member that is still starting has not joined a quorum, and is as good as down.
async fn is_running(unit: &str) -> bool {
    match systemd::property(unit, "ActiveState").await.as_deref() {
        Some("inactive" | "failed" | "activating") => false,
        Some(_) => true,
        None => systemd::is_booted(),
    }
}
