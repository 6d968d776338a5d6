//! A node that shuts down gives up its VIPs before its services and its network stop.

use std::time::Duration;

use anyhow::Result;

use super::{ask_daemon, await_report, keepalived, kill_daemon, sweep, unless_refused};
use crate::config::Keepalived;
use crate::config::model::{Cluster, Mode};
use crate::names::DAEMON_UNIT;
use crate::sys::log;
use crate::sys::netlink::Netlink;
use crate::sys::privileges::require_root;
use crate::sys::site::Site;
use crate::sys::systemd::{self, Job};
use crate::vip::STOP_TIMEOUT;
use crate::vip::daemon;
use crate::vip::daemon::control::{Reply, Request};
use crate::vip::election::{Report, Successor, VipReport};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(4);

/// Gives up the VIPs if the system is shutting down. It is the resign unit's `ExecStop`.
pub async fn resign(site: &Site) -> Result<()> {
    require_root("resign")?;
    match site.config().map(|config| config.mode) {
        Ok(Mode::Keepalived(keepalived)) => resign_keepalived(&keepalived).await,
        Ok(Mode::Services) => resign_without_config().await,
        Ok(Mode::Cluster(cluster)) => match cluster.node(&site.host) {
            Some(node) => resign_claims(&cluster, &node.name).await,
            None => resign_without_config().await,
        },
        Err(error) => resign_without_config().await.and(Err(error.into())),
    }
}

async fn resign_claims(cluster: &Cluster, me: &str) -> Result<()> {
    if systemd::is_shutting_down().await == Some(false) {
        return Ok(());
    }
    match Request::Resign.send().await {
        Reply::Report(report) if has_released(&report) => Ok(()),
        // Unless units must stop first, the addresses are gone by the time of its first answer.
        Reply::Report(report) => await_release(&report).await,
        Reply::Silent(pid) => {
            kill_daemon(pid);
            daemon::leave(cluster, me).await
        }
        Reply::Absent if sweep::carried()?.is_empty() => Ok(()),
        Reply::Absent => daemon::leave(cluster, me).await,
        other => unless_refused(other).map(drop),
    }
}

async fn resign_keepalived(keepalived: &Keepalived) -> Result<()> {
    let netlink = Netlink::open()?;
    if !keepalived::has_vip(keepalived, &netlink)? {
        return Ok(());
    }
    match systemd::is_shutting_down().await {
        Some(false) => Ok(()),
        answer => keepalived::resign(keepalived, &netlink, answer.is_some()).await,
    }
}

/// Has any daemon resign, and then removes the addresses that bear holdfast's mark. Nothing more
/// can be done without a config.
async fn resign_without_config() -> Result<()> {
    if systemd::is_shutting_down().await == Some(false) {
        return Ok(());
    }
    hand_over().await.unwrap_or_else(log::warn);
    sweep::remove_marked()
}

/// Has the daemon, if one runs, give up its VIPs and take no more.
pub async fn hand_over() -> Result<()> {
    match ask_daemon(Request::Resign).await? {
        Some(report) => await_release(&report).await,
        None => Ok(()),
    }
}

/// Hands over while the daemon still runs, if it is about to stop for good and has units to stop
/// first. It is the daemon's `ExecStop`.
pub async fn before_daemon_stops(site: &Site) -> Result<()> {
    let runs_units = site.cluster()?.parts().any(|it| !it.run.is_empty());
    if runs_units
        && systemd::job(DAEMON_UNIT).await == Some(Job::Stop)
        && let Some(report) = Request::Resign.send().await.report()
    {
        await_release(&report).await?;
    }
    Ok(())
}

async fn await_release(first: &Report) -> Result<()> {
    let stops_units = |it: &VipReport| it.phase.stopping_since().is_some();
    let limit = RELEASE_TIMEOUT + STOP_TIMEOUT * u32::from(first.vips.iter().any(stops_units));
    await_report(Request::Resign, limit, has_released).await?;
    Ok(())
}

/// Lets a handover finish before this node's etcd member, which may be the leader, goes away.
pub async fn before_etcd_stops() {
    let is_taken = |vip: &VipReport| vip.holder.is_some() || vip.successor == Successor::Nobody;
    let taken = |report: &Report| has_released(report) && report.vips.iter().all(is_taken);
    let report = Request::Resign.send().await.report();
    if report.is_some_and(|it| it.in_touch) {
        let _ = await_report(Request::Resign, Duration::from_secs(1), taken).await;
    }
}

fn has_released(report: &Report) -> bool {
    report.vips.iter().all(|vip| !vip.phase.has_claim())
}
