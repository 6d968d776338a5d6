//! The apt hook is the one place that can refuse an upgrade, because dpkg has not yet touched
//! anything.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep};

use super::{Gate, RETRY_EVERY, Verdict, version};
use crate::sys::log::{self, Once};
use crate::sys::site::Site;
use crate::sys::{dpkg, systemd};

const PACKAGE: &str = "etcd-server";
/// This variable, in apt's environment, skips the hook.
const OVERRIDE: &str = "HOLDFAST_FORCE";

/// Fails if apt must not go on to install the files that it lists on standard input.
pub async fn hook(site: &Site) -> Result<()> {
    let packages = std::io::read_to_string(std::io::stdin())?;
    let mut files = packages.lines().map(Path::new);
    let Some(file) = files.find(|it| dpkg::is_package(it, PACKAGE)) else {
        return Ok(());
    };
    if std::env::var_os(OVERRIDE).is_some_and(|value| !value.is_empty() && value != "0") {
        log::warn(format_args!(
            "{OVERRIDE} is set, so etcd's health is not checked, nor its version"
        ));
        return Ok(());
    }
    let admit = async {
        let cluster = site.cluster_for_gate()?;
        let mut gate = Gate::new(&cluster, &site.host);
        let mut present = gate.etcd.versions().await;
        present.extend(dpkg::installed_version(PACKAGE));
        version::require_supported_step(&present, &dpkg::version_of(file)?)?;
        let admitted = admit_upgrade(&mut gate, cluster.etcd.wait).await;
        admitted.map_err(|reason| anyhow!("still waiting for {reason}"))
    };
    admit.await.map_err(|error: anyhow::Error| {
        anyhow!(
            "refusing to upgrade etcd-server: {error:#}\n  \
             Nothing has been changed. `holdfast upgrade-check` shows the cluster.\n  \
             To upgrade regardless, run apt with {OVERRIDE}=1 in its environment."
        )
    })
}

/// Waits until etcd-server may be upgraded here, or says what it was still waiting for.
///
/// It takes no lock: upgrades that pass together then queue at the gate.
async fn admit_upgrade(gate: &mut Gate, wait: Duration) -> Result<(), String> {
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
        sleep(RETRY_EVERY).await;
    }
}

/// Returns whether the unit's member runs. One that is still starting has not joined a quorum, and
/// counts as down.
async fn is_running(unit: &str) -> bool {
    match systemd::property(unit, "ActiveState").await.as_deref() {
        Some("inactive" | "failed" | "activating") => false,
        Some(_) => true,
        None => systemd::is_booted(),
    }
}
