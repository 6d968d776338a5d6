//! The worker thread runs the checks, the hooks, the metrics and the history, and follows etcd's
//! leadership, where none of that can delay a renewal.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::{historian, leader, metrics};
use crate::config::model::{Cluster, Vip};
use crate::sys::moment::Moment;
use crate::sys::{log, thread};
use crate::vip::election::{Problem, ProblemKind, Report};
use crate::vip::health::{self, Change, NeighbourSockets};
use crate::vip::placement::{Verdicts, check_id};
use crate::vip::resource::hooks;
use crate::vip::state::runtime_file;
use crate::vip::store::history::Entry;
use crate::vip::vips_for;

const HEALTH: &str = "health.json";

#[derive(Clone, Default)]
pub struct Findings {
    pub verdicts: Verdicts,
    /// This says, by [`check_id`], why a check's failing samples do not count yet.
    pub excuses: BTreeMap<String, String>,
    failed_hooks: Vec<Problem>,
    /// This says, by [`check_id`], why a check cannot be run at all.
    obstacles: BTreeMap<String, Vec<Problem>>,
    pub leads_etcd: bool,
}

impl Findings {
    pub fn problems(&self) -> Vec<Problem> {
        let of_checks = self.obstacles.values().flatten();
        of_checks.chain(&self.failed_hooks).cloned().collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Health {
    verdicts: Verdicts,
}

/// Starts the checks, the hooks and the metrics. The verdicts begin as the last daemon left them.
pub fn start(
    cluster: &Cluster,
    me: &str,
    sockets: NeighbourSockets,
    reports: watch::Receiver<Arc<Report>>,
    renewals: watch::Receiver<Vec<Option<Moment>>>,
    terms: watch::Receiver<u64>,
    moves: mpsc::UnboundedReceiver<Entry>,
) -> Result<watch::Receiver<Findings>> {
    let mut inherited = runtime_file::load::<Health>(HEALTH).verdicts;
    let checks = cluster.vips.iter().flat_map(|vip| &vip.checks);
    let configured = Vec::from_iter(checks.map(check_id));
    inherited.retain(|id, _| configured.contains(id));
    let (findings, receiver) = watch::channel(Findings {
        verdicts: inherited.clone(),
        ..Findings::default()
    });
    let metrics = cluster.metrics.zip(Some(renewals));
    let (cluster, me) = (cluster.clone(), me.to_owned());
    thread::spawn_async("holdfast-worker", async move || {
        let mine = Vec::from_iter(vips_for(&cluster, &me));
        let checks = health::watch(&cluster, &me, sockets, &inherited, |id, change| {
            record(&findings, &mine, id, change)
        });
        let hooks = hooks::follow(&cluster, &me, reports.clone(), |failed| {
            findings.send_modify(|it| it.failed_hooks = failed);
        });
        let metrics = async {
            if let Some((listen, renewals)) = metrics {
                let sources = metrics::Sources::new(&cluster, &me, &reports, &renewals);
                metrics::serve(listen, &sources).await;
            }
        };
        let leader = leader::follow(&cluster, &me, terms, reports.clone(), |leads| {
            findings.send_if_modified(|it| std::mem::replace(&mut it.leads_etcd, leads) != leads);
        });
        tokio::join!(
            checks,
            hooks,
            metrics,
            leader,
            historian::store(&cluster, &me, moves)
        );
    })?;
    Ok(receiver)
}

/// Removes the saved verdicts. After a plain stop, the next daemon may come too late to trust them.
pub fn forget_verdicts() {
    runtime_file::remove(HEALTH).unwrap_or_else(log::warn_of);
}

fn record(findings: &watch::Sender<Findings>, mine: &[&Vip], id: &str, change: Change) {
    match change {
        Change::Obstacle(None) => findings.send_modify(|it| drop(it.obstacles.remove(id))),
        Change::Obstacle(Some(why)) => {
            let problems = mine.iter().filter_map(|vip| {
                let check = vip.checks.iter().find(|it| check_id(it) == id)?;
                let cause = format!("check {} cannot run: {why}", check.name);
                Some(Problem::of_vip(
                    ProblemKind::CheckCannotRun,
                    &vip.name,
                    cause,
                ))
            });
            findings.send_modify(|it| it.obstacles.extend([(id.to_owned(), problems.collect())]));
        }
        Change::Excuse(None) => findings.send_modify(|it| drop(it.excuses.remove(id))),
        Change::Excuse(Some(why)) => {
            findings.send_modify(|it| it.excuses.extend([(id.to_owned(), why)]))
        }
        Change::Verdict(healthy) => {
            findings.send_modify(|it| it.verdicts.extend([(id.to_owned(), healthy)]));
            let health = Health {
                verdicts: findings.borrow().verdicts.clone(),
            };
            runtime_file::save(HEALTH, &health).unwrap_or_else(log::warn_of);
        }
    }
}
