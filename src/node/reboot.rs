//! `reboot` and `rebooted`: one node at a time, and the next only when the last is back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep};

use super::{ask_daemon, resign};
use crate::config::Cluster;
use crate::daemon::control::Request;
use crate::daemon::state::Flag;
use crate::election::Stored;
use crate::etcd::{Lock, Purpose};
use crate::gate::{Gate, Turn};
use crate::host::{dpkg, systemd};
use crate::log::{self, Once};

const RETRY: Duration = Duration::from_secs(1);

/// Returns false if `wait` ran out first, and true once the reboot has begun.
pub async fn reboot(cluster: &Cluster, host: &str, wait: Option<Duration>) -> Result<bool> {
    let mut gate = Gate::new(cluster, host);
    let started = Instant::now();
    let mut waiting = Once::default();
    let (lock, _dpkg) = loop {
        match turn(cluster, &mut gate).await? {
            Ok(locks) => break locks,
            Err(reason) if wait.is_some_and(|wait| started.elapsed() >= wait) => {
                log::warn(format_args!("not rebooting: gave up waiting for {reason}"));
                return Ok(false);
            }
            Err(reason) => waiting.info(format!("waiting for {reason}")),
        };
        sleep(RETRY).await;
    };
    let outcome = go(&gate, &lock).await;
    if outcome.is_err() {
        Request::Resume.send().await;
        // Otherwise the flag stays, and the next boot gives the lock back.
        match gate.abandon(&lock.value).await {
            Ok(()) => Flag::rebooting().set(false)?,
            Err(_) => log::warn(
                "this node may still hold the lock: reboot again, or run `holdfast unlock`",
            ),
        }
    }
    outcome.map(|()| true)
}

/// Both locks, or what there is to wait for.
async fn turn(
    cluster: &Cluster,
    gate: &mut Gate,
) -> Result<Result<(Stored<Lock>, dpkg::Idle), String>> {
    let report = ask_daemon(Request::Report).await.unwrap_or_default();
    let shared = |name: &str| {
        cluster
            .vip(name)
            .is_some_and(|vip| vip.candidates.len() > 1)
    };
    if let Some(vip) = report
        .vips
        .iter()
        .find(|vip| vip.claimed && vip.relief.is_none() && shared(&vip.name))
    {
        return Ok(Err(format!("another node that can take {}", vip.name)));
    }
    // dpkg's first: an upgrade that is under way may need etcd's lock to finish.
    let Some(idle) = dpkg::hold_idle()? else {
        return Ok(Err("apt or dpkg to finish".to_owned()));
    };
    Ok(match gate.take_turn(Purpose::Reboot).await {
        Turn::Taken(lock) => Ok((lock, idle)),
        Turn::Wait(reason) | Turn::Exempt(reason) => Err(reason),
    })
}

async fn go(gate: &Gate, lock: &Stored<Lock>) -> Result<()> {
    resign::hand_over()
        .await
        .context("not rebooting: the VIPs were not handed over")?;
    Flag::rebooting().set(true)?;
    let kept = gate.keep(lock).await.context("not rebooting")?;
    ensure!(kept, "not rebooting: the lock was cleared meanwhile");
    log::info("rebooting");
    systemd::reboot().await
}

/// Run at boot: gives the lock back once this node's etcd member serves again.
pub async fn rebooted(cluster: &Cluster, host: &str) -> Result<()> {
    let mut gate = Gate::new(cluster, host);
    let mut waiting = Once::default();
    while !gate.return_from_reboot().await {
        waiting.info("waiting for etcd before the next node may reboot".to_owned());
        sleep(RETRY).await;
    }
    log::info("this node is back; the next may reboot");
    Flag::rebooting().set(false)
}
