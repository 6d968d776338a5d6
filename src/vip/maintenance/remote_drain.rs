//! Drains and undrains another node, by a record in etcd that its daemon heeds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::drain::HANDOVER_TIMEOUT;
use crate::config::model::{Cluster, Vip};
use crate::vip::store::{Change, Drain, DrainStage, Edit, Fitness, Key, Offer, Snapshot, Store};

const POLL: Duration = Duration::from_millis(50);
/// A drain that is interrupted ends by itself after this long.
const REQUEST_TTL: Duration = HANDOVER_TIMEOUT.saturating_mul(2);

/// Returns each VIP that `node` gave up, with its new holder. A node that is off is drained from
/// when it returns.
pub async fn drain<'a>(
    cluster: &'a Cluster,
    host: &str,
    node: &str,
    force: bool,
) -> Result<Vec<(&'a str, Option<String>)>> {
    let store = Store::new(cluster, host);
    let seen = store.read().await.context("not drained")?;
    let before = seen.drains.get(node).map(|it| it.value.clone());
    let before = before.unwrap_or_default();
    let vips = cluster.vips.iter();
    let held = Vec::from_iter(vips.filter(|it| holder(&seen, it) == Some(node)));
    let at = |stage| Drain {
        stage,
        ..before.clone()
    };
    if !force && before.stage != DrainStage::Drained {
        require_successors(cluster, &seen, node)?;
        let lease = store.etcd.grant(REQUEST_TTL).await?.id;
        write(&store, node, at(DrainStage::Draining), lease).await?;
        if let Err(error) =
            await_records(&store, |seen| has_handed_over(cluster, seen, node, &held)).await
        {
            write(&store, node, at(DrainStage::Undrained), 0).await?;
            return Err(error.context(
                "not drained, as the handover did not finish; `holdfast status` says why",
            ));
        }
    }
    write(&store, node, at(DrainStage::Drained), 0).await?;
    let has_left = |seen: &Snapshot| {
        !seen.nodes.contains_key(node) || held.iter().all(|it| holder(seen, it) != Some(node))
    };
    let after = await_records(&store, has_left)
        .await
        .context("drained, but the handover is not finished")?;
    Ok(held
        .iter()
        .map(|it| (it.name.as_str(), holder(&after, it).map(str::to_owned)))
        .collect())
}

/// Also lifts a drain that was run on `node` itself, and returns whether the node runs. One that
/// does not cannot say whether it has such a drain, so that stays.
pub async fn undrain(cluster: &Cluster, host: &str, node: &str) -> Result<bool> {
    let store = Store::new(cluster, host);
    let seen = store.read().await.context("not undrained")?;
    let before = seen.drains.get(node).and_then(|it| it.value.lifted_mark);
    let presence = seen.nodes.get(node);
    let lifted_mark = presence.map_or(before, |it| it.value.drain_mark);
    let stage = DrainStage::Undrained;
    write(&store, node, Drain { stage, lifted_mark }, 0).await?;
    let knows = |seen: &Snapshot| offers(seen, node).iter().all(|it| !it.fitness.is_drained());
    await_records(&store, knows)
        .await
        .with_context(|| format!("{node} has not heard of it yet"))?;
    Ok(presence.is_some())
}

/// Ends a drain that another machine has asked of this node.
pub(super) async fn forget(cluster: &Cluster, me: &str) -> Result<()> {
    let store = Store::new(cluster, me);
    if store.read().await?.drains.contains_key(me) {
        let mut change = Change::default();
        change.edit(Edit::Delete(Key::Drain(me.to_owned())));
        store.write(&[change]).await?;
    }
    Ok(())
}

async fn write(store: &Store, node: &str, drain: Drain, lease: i64) -> Result<()> {
    let mut change = Change::default();
    change.edit(Edit::Drain {
        node: node.to_owned(),
        drain,
        lease,
    });
    Ok(store.write(&[change]).await.map(drop)?)
}

fn holder<'a>(seen: &'a Snapshot, vip: &Vip) -> Option<&'a str> {
    let (_, claim) = seen.lead(&vip.addresses).filter(|(_, it)| !it.released)?;
    Some(&claim.holder)
}

fn offers<'a>(seen: &'a Snapshot, node: &str) -> &'a [Offer] {
    seen.nodes.get(node).map_or(&[], |it| &it.value.offers)
}

fn require_successors(cluster: &Cluster, seen: &Snapshot, node: &str) -> Result<()> {
    let is_stranded = |&(index, vip): &(usize, &Vip)| {
        let can_take = |peer: &String| {
            let offer = seen.offer(peer, index, vip.addresses[0]);
            peer != node && offer.is_some_and(|it| !it.fitness.is_unfit())
        };
        holder(seen, vip) == Some(node) && !vip.candidates.iter().any(can_take)
    };
    let stranded = cluster.vips.iter().enumerate().filter(is_stranded);
    let names: Vec<_> = stranded.map(|(_, vip)| vip.name.as_str()).collect();
    ensure!(
        names.is_empty(),
        "not drained: no other node can take {}; `holdfast status` says why, and --force drains anyway",
        names.join(", ")
    );
    Ok(())
}

/// Returns whether peers carry all that `node` had or has gained, and know to send it no more.
fn has_handed_over(cluster: &Cluster, seen: &Snapshot, node: &str, held: &[&Vip]) -> bool {
    let has_arrived = |vip: &&Vip| {
        seen.lead(&vip.addresses)
            .is_some_and(|(_, it)| !it.released && !it.pending)
    };
    let is_ready = |it: &Offer| it.fitness == Fitness::Ready;
    !offers(seen, node).iter().any(is_ready)
        && cluster.vips.iter().all(|it| holder(seen, it) != Some(node))
        && held.iter().all(has_arrived)
}

async fn await_records(
    store: &Store,
    is_done: impl Fn(&Snapshot) -> bool,
) -> Result<Arc<Snapshot>> {
    let started = Instant::now();
    loop {
        match store.read().await {
            Ok(seen) if is_done(&seen) => return Ok(seen),
            _ if started.elapsed() < HANDOVER_TIMEOUT => sleep(POLL).await,
            Ok(_) => bail!("still waiting after {} s", HANDOVER_TIMEOUT.as_secs()),
            Err(error) => return Err(error.into()),
        }
    }
}
