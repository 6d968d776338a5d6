//! `holdfast promote` asks for a move, and waits while the target and the holder carry it out.
//!
//! The holder lets go only after the target has accepted, so a dead target moves nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::ask_daemon;
use crate::config::Timing;
use crate::config::model::{Cluster, Vip};
use crate::sys::privileges::require_root;
use crate::vip::daemon::control::Request;
use crate::vip::store::{Change, Edit, Key, Move, Snapshot, Store};

const POLL: Duration = Duration::from_millis(10);
/// This is long enough to wait out a holder that has died meanwhile, under any timing.
const MOVE_TIMEOUT: Duration = Timing::LONGEST_RELEASE.saturating_mul(2);

/// Returns the epoch once `target` carries `vip`.
pub async fn promote(cluster: &Cluster, host: &str, vip: &Vip, target: &str) -> Result<u64> {
    ensure!(
        vip.candidates.iter().any(|it| it == target),
        "{} stays where it is: {target} is not a candidate",
        vip.name
    );
    require_root("move a VIP")?;
    // A frozen daemon here would make its peers wait out its claims.
    ask_daemon(Request::Report).await?;
    let store = Store::new(cluster, host);
    let seen = await_ready(&store, cluster.timing, vip, target).await?;

    // The lease withdraws the request if this command is killed.
    let lease = store.etcd.grant(MOVE_TIMEOUT).await?.id;
    let outcome = request(&store, cluster.timing, vip, target, lease, seen).await;
    let _ = store.etcd.revoke(lease).await;
    outcome
}

/// Returns a snapshot in which `target` is alive and ready for `vip`.
async fn await_ready(
    store: &Store,
    timing: Timing,
    vip: &Vip,
    target: &str,
) -> Result<Arc<Snapshot>> {
    // A daemon that has just come back needs a moment to replace a lease that has run out.
    let deadline = Instant::now() + timing.renew_every() * 4;
    loop {
        let seen = store.read().await?;
        let alive = match seen.nodes.get(target) {
            Some(presence) => {
                // Only etcd's leader knows a TTL. Without it, the target's answer will have to show.
                let ttl = store.etcd.time_to_live(presence.lease).await;
                !ttl.is_ok_and(|(left, granted)| presence.value.is_silent(left, granted))
            }
            None => false,
        };
        let reason = match seen.objection(target, 0, vip) {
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
    store: &Store,
    timing: Timing,
    vip: &Vip,
    target: &str,
    lease: i64,
    seen: Arc<Snapshot>,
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
    let mut seen = store.write(&[change]).await?;
    if let Some(other) = seen.moves.get(&at).filter(|it| it.value.to != target) {
        bail!("another move, to {}, came first", other.value.to);
    }
    let started = Instant::now();
    let answer_within = timing.renew_every() * 4 + Duration::from_secs(1);
    loop {
        match seen.moves.get(&at).filter(|it| it.value.to == target) {
            Some(open) => ensure!(
                open.value.accepted
                    || holds(&seen, at, target)
                    || started.elapsed() <= answer_within,
                "{} stays where it is: {target} does not answer",
                vip.name
            ),
            None if carries(&seen, vip, target) => return Ok(seen.last_epoch(at)),
            // The target has yet to say that its kernel has the addresses, or why it has not.
            None if holds(&seen, at, target) && seen.objection(target, 0, vip).is_none() => {}
            None => {
                let reason = explanation(store, timing, vip, target).await;
                bail!("{target} did not take {}: {reason}", vip.name);
            }
        }
        ensure!(
            started.elapsed() < MOVE_TIMEOUT,
            "{target} has not got {}; see holdfast status",
            vip.name
        );
        sleep(POLL).await;
        // An etcd election in the middle of a move only delays it.
        seen = store.read().await.unwrap_or(seen);
    }
}

/// Returns why the target backed out. It deletes the move first, and publishes the reason a moment
/// later.
async fn explanation(store: &Store, timing: Timing, vip: &Vip, target: &str) -> String {
    let started = Instant::now();
    while started.elapsed() < timing.renew_every() {
        let seen = store.read().await.unwrap_or_default();
        if let Some(reason) = seen.objection(target, 0, vip).filter(|_| seen.revision > 0) {
            return reason;
        }
        sleep(POLL).await;
    }
    "it moved meanwhile".to_owned()
}

fn holds(seen: &Snapshot, address: IpAddr, node: &str) -> bool {
    seen.claim(address)
        .is_some_and(|claim| claim.holder == node && !claim.released)
}

/// Returns whether the kernel of `node` has each address of `vip` that its own config lists and
/// that anyone has claimed.
fn carries(seen: &Snapshot, vip: &Vip, node: &str) -> bool {
    let listed = vip
        .addresses
        .iter()
        .filter(|&&it| seen.offer(node, 0, it).is_some());
    let mut claims = listed.filter_map(|&it| seen.claim(it)).peekable();
    claims.peek().is_some() && claims.all(|it| it.holder == node && !it.released && !it.pending)
}
