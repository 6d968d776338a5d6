//! A VIP's hooks run when this node gains it, loses it, stands by for it, cannot carry it, or stops.
//!
//! A file under /run records which hooks have run, and the hooks follow the difference between that
//! record and the election's report. So a hitless restart runs none, and loses none.

mod record;
mod retry;
mod run;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::config::model::{Cluster, Part, Transition};
use crate::sys::{clock, privileges};
use crate::vip::election::{Problem, Report};
use crate::vip::runner;
use crate::vip::vips_for;
use record::{Due, has_idle_hooks};
use run::Hooks;

/// Until etcd answers, a node cannot know that it has been drained from elsewhere. Standby and
/// fault hooks wait this long for that answer.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Follows `reports` for as long as the daemon runs.
pub async fn follow(
    cluster: &Cluster,
    me: &str,
    mut reports: watch::Receiver<Arc<Report>>,
    failed: impl Fn(Vec<Problem>),
) {
    let hooks = &Hooks::load(&failed);
    let own = Vec::from_iter(vips_for(cluster, me).flat_map(|it| &it.parts));
    let orphans = hooks.adopt(&own, me);
    // The election's first step has removed the addresses that the config no longer has.
    if reports.changed().await.is_err() {
        return;
    }
    // These releases come first, as a new VIP may have the name of one that is gone.
    let release = |pending| hooks.release_orphan(pending, Transition::Standby);
    join_all(orphans.into_iter().map(release)).await;
    runner::adopt_config(cluster).await;
    let slots = cluster.vips.iter().enumerate();
    let parts = slots.flat_map(|(slot, vip)| vip.parts.iter().map(move |part| (slot, part)));
    let hooked = parts
        .filter(|(_, part)| !part.hooks.is_empty() && own.iter().any(|it| it.name == part.name));
    join_all(hooked.map(|(slot, part)| track(hooks, part, me, slot, reports.clone()))).await;
}

/// Runs every pending release hook, for a stop after which no daemon will do it, and then the stop
/// hooks of `parts`.
pub async fn stop(parts: &[&Part], me: &str) -> Result<()> {
    // The daemon's user can write the record of these commands, so root must not run them.
    privileges::drop_all()?;
    Hooks::load(&drop).stop(parts, me).await;
    Ok(())
}

/// Keeps the hooks of one `[[vip]]` table in step with the reports. Those of a follower run beside
/// its leader's. `slot` is the VIP's index in the config, and so in a report.
async fn track(
    hooks: &Hooks<'_>,
    part: &Part,
    me: &str,
    slot: usize,
    mut reports: watch::Receiver<Arc<Report>>,
) {
    let unsure_until = Instant::now() + FIRST_ANSWER_TIMEOUT;
    let has_idle_hooks = has_idle_hooks(part);
    loop {
        let Some(report) = reports.borrow_and_update().vips.get(slot).cloned() else {
            return;
        };
        let is_sure = report.epoch.is_some() || unsure_until <= Instant::now();
        let (entry, now) = (hooks.entry(&part.name), clock::now());
        if let Some(due) = entry.due(&report, has_idle_hooks && is_sure, now) {
            match due {
                Due::Acquire { epoch } => hooks.acquire(part, me, epoch).await,
                Due::Release(pending) => hooks.release(pending).await,
                Due::Notice { event, epoch } => hooks.notify(part, me, event, epoch).await,
                Due::Retry { retry, epoch } => hooks.retry(part, me, &retry, epoch).await,
            }
            // The VIP may have moved again while its hooks ran.
            continue;
        }
        let retry_at = entry.retry.map(|it| it.at).filter(|&it| now < it);
        tokio::select! {
            () = sleep(retry_at.unwrap_or(now).since(now)), if retry_at.is_some() => {}
            changed = reports.changed() => if changed.is_err() {
                return;
            },
            () = sleep_until(unsure_until), if !is_sure => {}
        }
    }
}
