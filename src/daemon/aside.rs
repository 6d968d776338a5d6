//! The daemon's second thread. Users' commands and strangers' connections never delay a renewal.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{hooks, metrics, state};
use crate::config::Cluster;
use crate::election::{Report, Verdicts, check_id};
use crate::etcd::Etcd;
use crate::{health, log};

const HEALTH: &str = "health.json";

#[derive(Default, Serialize, Deserialize)]
struct Health {
    verdicts: Verdicts,
}

/// Starts the checks, the hooks and the metrics. The verdicts begin as the last daemon left them.
///
/// A thread inherits capabilities, so call this only after they are gone.
pub fn start(
    cluster: &Cluster,
    me: &str,
    reports: watch::Receiver<Report>,
) -> Result<watch::Receiver<Verdicts>> {
    let mut inherited = state::recall::<Health>(HEALTH).verdicts;
    let configured: Vec<_> = cluster
        .vips
        .iter()
        .flat_map(|vip| &vip.checks)
        .map(check_id)
        .collect();
    inherited.retain(|id, _| configured.contains(id));
    let (verdicts, receiver) = watch::channel(inherited.clone());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (cluster, me) = (cluster.clone(), me.to_owned());
    let work = move || {
        let checks = health::watch(&cluster, &me, &inherited, |id, healthy| {
            verdicts.send_modify(|verdicts| verdicts.extend([(id.to_owned(), healthy)]));
            let health = Health {
                verdicts: verdicts.borrow().clone(),
            };
            state::save(HEALTH, &health)
                .unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
        });
        let metrics = async {
            if let Some(listen) = cluster.metrics {
                metrics::serve(listen, Etcd::new(&cluster, &me), reports.clone()).await;
            }
        };
        runtime.block_on(async {
            tokio::join!(
                checks,
                hooks::follow(&cluster, &me, reports.clone()),
                metrics
            )
        });
    };
    std::thread::Builder::new()
        .name("holdfast-aside".to_owned())
        .spawn(work)
        .context("cannot start a thread")?;
    Ok(receiver)
}

/// After a plain stop, the next daemon may come too late to trust these.
pub fn forget_verdicts() {
    state::forget(HEALTH);
}
