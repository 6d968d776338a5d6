//! `holdfast drain` takes this node out of service, and `holdfast undrain` puts it back.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::{ask_daemon, await_report, remote_drain};
use crate::config::model::Cluster;
use crate::etcd::Etcd;
use crate::sys::log;
use crate::vip::daemon::control::{DrainCause, Request};
use crate::vip::election::{Handover, Report, Successor, Tenure, VipReport};
use crate::vip::state::Flag;

pub(super) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A drain waits this long for a peer to become eligible, as one that is itself draining may.
const STRANDED_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the VIPs that this node gave up, as they now are.
pub async fn drain(cluster: &Cluster, host: &str, force: bool) -> Result<Vec<VipReport>> {
    let before = match ask_daemon(Request::Report).await? {
        // A daemon that has just started, here or on a peer, is not yet known to the others.
        Some(report) if !can_hand_over(&report) => {
            await_report(Request::Report, Duration::from_secs(2), can_hand_over)
                .await
                .unwrap_or(report)
        }
        report => report.unwrap_or_default(),
    };
    let held = held(&before);
    ensure!(
        force || before.in_touch || !before.vips.iter().any(is_carried_without_etcd),
        "not drained: no VIP can move until etcd answers; --force drains anyway, and leaves this node's VIPs unserved"
    );
    if !force && before.in_touch {
        let alarms = Etcd::new(cluster, host).alarms().await.unwrap_or_default();
        ensure!(
            alarms.is_empty(),
            "not drained: no VIP can move while etcd has the alarm {}; --force drains anyway",
            alarms.join(", ")
        );
        let stranded = hand_over(cluster, host, DrainCause::Operator, &before, |_| true).await;
        let stranded = stranded.context("not drained, as the handover did not finish")?;
        ensure!(
            stranded.is_empty(),
            "not drained: no other node can take {}; `holdfast status` says why, and --force drains anyway",
            stranded.join(", ")
        );
    }
    // Another machine may have lifted the mark that is there, and a new one is not lifted.
    if !before.drained {
        Flag::drained().set(false)?;
    }
    Flag::drained().set(true)?;
    if before.vips.is_empty() {
        ask_daemon(Request::Drained).await?;
        return Ok(Vec::new());
    }
    let was_held = |vip: &VipReport| held.contains(vip.name.as_str());
    let moved = |vip: &VipReport| {
        !vip.phase.has_claim()
            && (matches!(vip.tenure, Tenure::Settled | Tenure::Outranked)
                || vip.successor == Successor::Nobody)
    };
    let is_done = |report: &Report| {
        !report.in_touch
            || (report.published || force)
                && report.vips.iter().filter(|it| was_held(it)).all(moved)
    };
    let after = await_report(Request::Drained, HANDOVER_TIMEOUT, is_done).await;
    Ok(after
        .context("drained, but the handover is not finished")?
        .vips
        .into_iter()
        .filter(was_held)
        .collect())
}

/// Moves away the VIPs that `is_meant` picks, and returns once peers' kernels have them. The caller
/// then has a few seconds in which to keep them away, by a flag or a resignation.
///
/// The result is the VIPs that no other node can take. This node then keeps those, and stays
/// eligible.
pub async fn hand_over(
    cluster: &Cluster,
    host: &str,
    cause: DrainCause,
    before: &Report,
    is_meant: impl Fn(&VipReport) -> bool,
) -> Result<Vec<String>> {
    let held = held(before);
    let stranded = stranded(before, &is_meant);
    if !stranded.is_empty() || !before.in_touch {
        return Ok(stranded);
    }
    // Of several nodes that each wait for another, the first gives up first and takes their VIPs.
    let me = cluster.node(host);
    let place = cluster.nodes.iter().position(|it| Some(it) == me);
    let timeout =
        STRANDED_TIMEOUT.max(cluster.timing.renew_every()) * (1 + place.unwrap_or(0) as u32 % 4);
    let progress =
        |report: &Report| report.handover(&is_meant, |vip| held.contains(vip.name.as_str()));
    let mut stranded_since = None;
    let is_over = |report: &Report| {
        let progress = progress(report);
        let is_stranded = matches!(progress, Handover::Stranded(_));
        stranded_since = is_stranded.then(|| stranded_since.unwrap_or_else(Instant::now));
        progress == Handover::Done || stranded_since.is_some_and(|it| it.elapsed() >= timeout)
    };
    let last = await_report(Request::Drain(cause), HANDOVER_TIMEOUT, is_over).await;
    let ending = last.map(|it| progress(&it));
    if !matches!(ending, Ok(Handover::Done)) {
        Request::Resume.send().await;
    }
    Ok(match ending? {
        Handover::Stranded(vips) => vips,
        Handover::Done | Handover::Moving => Vec::new(),
    })
}

/// Returns the names of the VIPs that `is_meant` picks, that this node holds, and that no other node
/// can take.
pub fn stranded(report: &Report, is_meant: impl Fn(&VipReport) -> bool) -> Vec<String> {
    let held = report.vips.iter().filter(|vip| vip.phase.has_claim());
    held.filter(|vip| vip.successor == Successor::Nobody && is_meant(vip))
        .map(|vip| vip.name.clone())
        .collect()
}

fn is_carried_without_etcd(vip: &VipReport) -> bool {
    vip.phase.is_carried() && (vip.outlasts_etcd || vip.phase.is_beyond_claim())
}

fn held(report: &Report) -> BTreeSet<&str> {
    let claimed = report.vips.iter().filter(|vip| vip.phase.has_claim());
    claimed.map(|vip| vip.name.as_str()).collect()
}

fn can_hand_over(report: &Report) -> bool {
    report.in_touch && stranded(report, |_| true).is_empty()
}

/// Returns once peers can see that this node is eligible, so that a `promote` may follow.
pub async fn undrain(cluster: &Cluster, host: &str) -> Result<()> {
    Flag::drained().set(false)?;
    let report = ask_daemon(Request::Undrained).await?;
    let me = cluster.node(host).map_or(host, |node| &node.name);
    match &report {
        Some(report) if report.drained => {
            let forgotten = remote_drain::forget(cluster, me).await;
            forgotten.context(
                "still drained: another machine asked for that, and only etcd can end it",
            )?;
        }
        Some(report) if report.in_touch => {}
        _ => {
            if remote_drain::forget(cluster, me).await.is_err() {
                log::warn(
                    "etcd does not answer, so a drain that another machine has asked for would stay",
                );
            }
        }
    }
    if report.is_some() {
        let told = |report: &Report| report.published && !report.drained || !report.in_touch;
        await_report(Request::Report, HANDOVER_TIMEOUT, told)
            .await
            .context("undrained, but peers do not know yet")?;
    }
    Ok(())
}
