//! With `on_restart = "move"`, a VIP leaves before a service behind it stops.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{ask_daemon, await_report};
use crate::config::OnRestart;
use crate::config::model::Cluster;
use crate::vip::daemon::control::Request;
use crate::vip::election::{Report, Successor, Tenure, VipReport};
use crate::vip::state::Flag;

/// Peers may be restarting the same service, and are worth waiting for.
const PEER_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns when no VIP in front of `unit` is here, or when no other node could take it.
pub async fn stopping(cluster: &Cluster, unit: &str) -> Result<()> {
    let vips = moved_by(cluster, unit);
    if vips.is_empty() {
        return Ok(());
    }
    Flag::service_stopped(unit).set(true)?;
    let request = Request::ServiceStopped {
        unit: unit.to_owned(),
    };
    if ask_daemon(request).await?.is_none() {
        return Ok(());
    }
    // The daemon may be restarting too, in the same upgrade.
    let in_touch = await_report(Request::Report, Duration::from_secs(2), |report| {
        report.in_touch
    })
    .await;
    in_touch.with_context(|| format!("{unit} stops with no move, as etcd does not answer"))?;
    let gone = |vip: &VipReport| {
        !vips.contains(&&*vip.name)
            || !vip.phase.has_claim() && vip.tenure != Tenure::Arriving
            || vip.successor == Successor::Nobody
    };
    let is_done = |report: &Report| report.published && report.vips.iter().all(gone);
    let moved = await_report(Request::Report, PEER_TIMEOUT, is_done).await;
    moved
        .map(drop)
        .with_context(|| format!("{unit} stops, though no peer became ready"))
}

pub async fn started(cluster: &Cluster, unit: &str) -> Result<()> {
    if !moved_by(cluster, unit).is_empty() {
        Flag::service_stopped(unit).set(false)?;
        let unit = unit.to_owned();
        Request::ServiceStarted { unit }.send().await;
    }
    Ok(())
}

fn moved_by<'a>(cluster: &'a Cluster, unit: &str) -> Vec<&'a str> {
    let moving = cluster
        .vips
        .iter()
        .filter(|vip| vip.on_restart == OnRestart::Move);
    moving
        .filter(|vip| vip.services.iter().any(|it| it == unit))
        .map(|vip| &*vip.name)
        .collect()
}
