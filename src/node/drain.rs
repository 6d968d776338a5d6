//! `drain` and `undrain`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{ask_daemon, await_report};
use crate::config::Cluster;
use crate::daemon::control::Request;
use crate::daemon::state::Flag;
use crate::election::{Report, VipReport};
use crate::etcd::Etcd;

const PATIENCE: Duration = Duration::from_secs(15);

/// Returns the VIPs that this node gave up, as they now are.
pub async fn drain(cluster: &Cluster, host: &str, force: bool) -> Result<Vec<VipReport>> {
    let before = match ask_daemon(Request::Report).await {
        // A daemon that has just started, here or on a peer, is not yet known to the others.
        Some(report) if !can_hand_over(&report) => {
            await_report(Request::Report, Duration::from_secs(2), can_hand_over)
                .await
                .unwrap_or(report)
        }
        report => report.unwrap_or_default(),
    };
    let held: Vec<_> = before.vips.iter().filter(|vip| vip.claimed).collect();
    if !force && !held.is_empty() && before.in_touch {
        let stranded: Vec<_> = held
            .iter()
            .filter(|vip| vip.relief.is_none())
            .map(|vip| &*vip.name)
            .collect();
        ensure!(
            stranded.is_empty(),
            "not drained: no other node can take {}; `holdfast status` says why, and --force drains anyway",
            stranded.join(", ")
        );
        let alarms = Etcd::new(cluster, host).alarms().await.unwrap_or_default();
        ensure!(
            alarms.is_empty(),
            "not drained: no VIP can move while etcd has the alarm {}; --force drains anyway",
            alarms.join(", ")
        );
    }
    Flag::drained().set(true)?;
    if before.vips.is_empty() {
        return Ok(Vec::new());
    }
    let was_held = |vip: &VipReport| held.iter().any(|it| it.name == vip.name);
    let moved = |vip: &VipReport| !vip.claimed && (vip.holder.is_some() || vip.relief.is_none());
    let is_done = |report: &Report| {
        !report.in_touch
            || (report.published || force)
                && report.vips.iter().filter(|it| was_held(it)).all(moved)
    };
    let after = await_report(Request::Report, PATIENCE, is_done).await;
    Ok(after
        .context("drained, but the handover is not finished")?
        .vips
        .into_iter()
        .filter(was_held)
        .collect())
}

fn can_hand_over(report: &Report) -> bool {
    report.in_touch
        && report
            .vips
            .iter()
            .all(|vip| !vip.claimed || vip.relief.is_some())
}

/// Returns once peers can see that this node is eligible, so that a `promote` may follow.
pub async fn undrain() -> Result<()> {
    Flag::drained().set(false)?;
    if ask_daemon(Request::Resume).await.is_some() {
        let told = |report: &Report| report.published || !report.in_touch;
        await_report(Request::Report, PATIENCE, told)
            .await
            .context("undrained, but peers do not know yet")?;
    }
    Ok(())
}
