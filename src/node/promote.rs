//! `promote`: asks for a move, and waits while the target and the holder carry it out.
//!
//! The holder lets go only after the target has accepted, so a dead target moves nothing.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::ask_daemon;
use crate::config::{Cluster, Timing, Vip};
use crate::daemon::control::Request;
use crate::election::{Change, Edit, Key, Move, Snapshot};
use crate::etcd::Etcd;

const POLL: Duration = Duration::from_millis(10);
/// Enough to wait out a holder that has died meanwhile, under any timing.
const PATIENCE: Duration = Timing::LONGEST_RELEASE.saturating_mul(2);

/// Returns the epoch once `target` carries `vip`.
pub async fn promote(cluster: &Cluster, host: &str, vip: &Vip, target: &str) -> Result<u64> {
    // A frozen daemon here would make its peers wait out its claims.
    ask_daemon(Request::Report).await;
    let etcd = Etcd::new(cluster, host);
    let seen = vet(&etcd, cluster.timing, vip, target).await?;

    // The lease withdraws the request if this command is killed.
    let lease = etcd.grant(PATIENCE).await?.id;
    let outcome = request(&etcd, cluster.timing, vip, target, lease, seen).await;
    let _ = etcd.revoke(lease).await;
    outcome
}

/// Returns a snapshot in which `target` is alive and ready for `vip`.
async fn vet(etcd: &Etcd, timing: Timing, vip: &Vip, target: &str) -> Result<Snapshot> {
    // A daemon that has just come back needs a moment to replace a lease that has run out.
    let deadline = Instant::now() + timing.renew_every() * 4;
    loop {
        let seen = etcd.read().await?;
        let alive = match seen.nodes.get(target) {
            Some(presence) => {
                let (remaining_s, granted_s) = etcd.time_to_live(presence.lease).await?;
                !presence.value.is_silent(remaining_s, granted_s)
            }
            None => false,
        };
        let reason = match objection(&seen, vip, target) {
            None if alive => return Ok(seen),
            _ if !alive && Instant::now() < deadline => {
                sleep(timing.renew_every() / 10).await;
                continue;
            }
            None => format!("{target} has stopped renewing its lease"),
            Some(reason) => reason,
        };
        bail!("{} stays where it is: {reason}", vip.name);
    }
}

async fn request(
    etcd: &Etcd,
    timing: Timing,
    vip: &Vip,
    target: &str,
    lease: i64,
    seen: Snapshot,
) -> Result<u64> {
    let lead = seen.lead(&vip.addresses);
    let (at, epoch) = lead.map_or((vip.addresses[0], 0), |(address, claim)| {
        (address, claim.epoch)
    });
    let request = Move {
        to: target.to_owned(),
        epoch,
        accepted: false,
    };
    let change = Change::single(&seen, Key::Move(at), Edit::Move { at, request, lease });
    let mut seen = etcd.write(&[change]).await?;
    let started = Instant::now();
    let answer_within = timing.renew_every() * 4 + Duration::from_secs(1);
    while let Some(pending) = seen.moves.get(&at) {
        ensure!(
            pending.value.to == target,
            "another move, to {}, came first",
            pending.value.to
        );
        if !pending.value.accepted && !holds(&seen, at, target) && started.elapsed() > answer_within
        {
            bail!("{} stays where it is: {target} does not answer", vip.name);
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "{target} has not got {}; see holdfast status",
            vip.name
        );
        sleep(POLL).await;
        // An etcd election in the middle of a move only delays it.
        seen = etcd.read().await.unwrap_or(seen);
    }
    match seen.claim(at).filter(|_| holds(&seen, at, target)) {
        Some(claim) => Ok(claim.epoch),
        None => {
            let reason =
                objection(&seen, vip, target).unwrap_or_else(|| "it moved meanwhile".to_owned());
            bail!("{target} did not take {}: {reason}", vip.name)
        }
    }
}

fn holds(seen: &Snapshot, address: IpAddr, node: &str) -> bool {
    seen.claim(address)
        .is_some_and(|claim| claim.holder == node && !claim.released)
}

/// Why `node` should not be given `vip`, by its own account.
pub(super) fn objection(seen: &Snapshot, vip: &Vip, node: &str) -> Option<String> {
    if !seen.nodes.contains_key(node) {
        return Some(format!(
            "{node} is not running holdfast, or cannot reach etcd"
        ));
    }
    match vip
        .addresses
        .iter()
        .find_map(|&address| seen.offer(node, address))
    {
        None => Some(format!("the config of {node} does not have {}", vip.name)),
        Some(offer) => offer
            .fitness
            .objection()
            .map(|reason| format!("{node} is not eligible: {reason}")),
    }
}
