//! etcd's unit and apt enter the gate here. Each step chooses its config, and may skip the gate.

use std::time::Duration;

use anyhow::Result;

use super::unit::{self, Passage};
use super::{Gate, apt, watchdog};
use crate::config::model::Cluster;
use crate::sys::log;
use crate::sys::site::Site;
use crate::vip::maintenance::resign;
use crate::vip::state::gave_up;

pub enum Step {
    /// etcd is about to stop. Without a `wait`, the config says how long the gate may hold it.
    Stop { wait: Option<Duration> },
    /// etcd is about to start.
    Starting,
    /// etcd has started.
    Started,
    /// apt is about to install the packages that it lists on standard input.
    Install,
}

/// Takes one step through the gate, and returns false if a wait ran out.
///
/// `is_unformed` says whether holdfast has yet to form the cluster here. Until it has, the local
/// etcd is not the cluster's, and has no turn to wait for.
pub async fn pass(step: Step, site: &Site, is_unformed: fn(&Cluster) -> bool) -> Result<bool> {
    if matches!(step, Step::Stop { .. })
        && let Err(error) = watchdog::start()
    {
        log::warn(format_args!("cannot watch etcd's exit: {error:#}"));
    }
    if site.cluster_for_gate().is_ok_and(|it| is_unformed(&it)) {
        return Ok(true);
    }
    match step {
        Step::Stop { wait } => return stop(site, wait).await,
        Step::Starting => unit::starting(&site.cluster_for_gate()?, &site.host).await?,
        Step::Started => match site.cluster_for_gate() {
            Ok(cluster) => unit::started(&mut Gate::new(&cluster, &site.host)).await,
            Err(error) => log::warn(error),
        },
        Step::Install => apt::hook(site).await?,
    }
    Ok(true)
}

async fn stop(site: &Site, wait: Option<Duration>) -> Result<bool> {
    // The package has been removed, and systemd has yet to forget its drop-in. No config will
    // come, so the gate reports that at once.
    if site.has_no_config() {
        return site.cluster_for_gate().map(|_| true);
    }
    match unit::stop(|| site.cluster_for_gate(), &site.host, wait).await? {
        Passage::Open => {}
        Passage::ShuttingDown => resign::before_etcd_stops().await,
        Passage::WaitRanOut => {
            gave_up::record().unwrap_or_else(log::warn_of);
            return Ok(false);
        }
    }
    Ok(true)
}
