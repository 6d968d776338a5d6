//! Resign first: a node that shuts down gives up its VIPs before its services and network stop.

use std::time::Duration;

use anyhow::Result;

use super::{ask_daemon, await_report, keepalived, kill_daemon, sweep};
use crate::config::{Cluster, Keepalived};
use crate::sys::netlink::Netlink;
use crate::sys::{log, systemd};
use crate::vip::daemon;
use crate::vip::daemon::control::{Reply, Request};
use crate::vip::election::Report;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(4);

/// `ExecStop` of the resign unit, for holdfast's own VIPs.
pub async fn resign(cluster: &Cluster, me: &str) -> Result<()> {
    if systemd::is_shutting_down().await == Some(false) {
        return Ok(());
    }
    match Request::Resign.send().await {
        Reply::Report(report) if has_let_go(&report) => Ok(()),
        // The addresses are gone by the time of its first answer. What follows spares peers a wait.
        Reply::Report(_) => await_report(Request::Resign, RELEASE_TIMEOUT, has_let_go)
            .await
            .map(drop),
        Reply::Silent(pid) => {
            kill_daemon(pid);
            daemon::leave(cluster, me).await
        }
        Reply::Absent if sweep::carried()?.is_empty() => Ok(()),
        Reply::Absent => daemon::leave(cluster, me).await,
    }
}

/// The same for keepalived's.
pub async fn resign_keepalived(keepalived: &Keepalived) -> Result<()> {
    let netlink = Netlink::open()?;
    if !keepalived::has_vip(keepalived, &netlink)? {
        return Ok(());
    }
    match systemd::is_shutting_down().await {
        Some(false) => Ok(()),
        answer => keepalived::resign(keepalived, &netlink, answer.is_some()).await,
    }
}

/// With no config, all that can be done is to remove what bears holdfast's mark.
pub async fn resign_blind() -> Result<()> {
    if systemd::is_shutting_down().await == Some(false) {
        return Ok(());
    }
    hand_over().await.unwrap_or_else(log::warn);
    sweep::remove_marked()
}

/// Has the daemon, if one runs, give up its VIPs and take no more.
pub async fn hand_over() -> Result<()> {
    if ask_daemon(Request::Resign).await.is_some() {
        await_report(Request::Resign, RELEASE_TIMEOUT, has_let_go).await?;
    }
    Ok(())
}

/// Lets a handover finish before this node's etcd member, which may be the leader, goes away.
pub async fn before_etcd_stops() {
    let taken = |report: &Report| {
        has_let_go(report)
            && report
                .vips
                .iter()
                .all(|vip| vip.holder.is_some() || vip.best_peer.is_none())
    };
    if Request::Resign
        .send()
        .await
        .report()
        .is_some_and(|report| report.in_touch)
    {
        let _ = await_report(Request::Resign, Duration::from_secs(1), taken).await;
    }
}

fn has_let_go(report: &Report) -> bool {
    report.vips.iter().all(|vip| !vip.claimed)
}
