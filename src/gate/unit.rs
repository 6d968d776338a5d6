//! The drop-in for etcd's unit runs these commands.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::overtime::Slot;
use super::{Gate, Turn};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::sys::log::{self, Once};
use crate::sys::service::{Unit, systemctl};
use crate::sys::{dpkg, systemd};

const REJOIN_TIMEOUT: Duration = Duration::from_secs(60);
const SYSTEMD_POLL: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub enum Passage {
    Open,
    ShuttingDown,
    /// systemd will stop etcd all the same.
    WaitRanOut,
}

/// Returns when this node's member may stop, or when `wait` is over. It is the unit's `ExecStop`.
///
/// systemd stops etcd whatever this returns. So under systemd a config that `load` cannot read is
/// waited for like any other doubt, and a wait that runs out goes into overtime.
pub async fn stop(
    load: impl Fn() -> Result<Cluster>,
    host: &str,
    wait: Option<Duration>,
) -> Result<Passage> {
    let is_under_systemd = std::env::var_os("SERVICE_RESULT").is_some();
    let started = Instant::now();
    let cluster = match load() {
        Err(error) if is_under_systemd => {
            log::warn(format_args!(
                "waiting for a config that can be read: {error:#}"
            ));
            tokio::select! {
                cluster = await_config(load) => cluster,
                passage = interruption(None) => return Ok(passage),
                () = give_up_without_config(host, wait.unwrap_or(Etcd::DEFAULT_WAIT)) => return Ok(Passage::WaitRanOut),
            }
        }
        cluster => cluster?,
    };
    let unit = Some(cluster.etcd.unit.as_str());
    // systemd sets this for ExecStop while the main process lives, which saves a question.
    let unit_in_doubt = unit.filter(|_| std::env::var_os("MAINPID").is_none());
    if let Some(passage) = reason_not_to_wait(unit_in_doubt).await {
        return Ok(passage);
    }
    let wait = wait
        .unwrap_or(cluster.etcd.wait)
        .saturating_sub(started.elapsed());
    let slot = is_under_systemd.then(|| Slot::of(Some(&cluster), host));
    let mut gate = Gate::new(&cluster, host);
    Ok(tokio::select! {
        passage = interruption(unit) => passage,
        passage = queue(&mut gate, wait, slot) => passage,
    })
}

/// `slot` is `None` when nothing stops etcd after a wait that has run out.
async fn queue(gate: &mut Gate, wait: Duration, slot: Option<Slot>) -> Passage {
    let mut once = Once::default();
    let waiting = |reason: &str| {
        once.info(format!("waiting for {reason}"));
    };
    match gate.queue(wait, waiting).await {
        Turn::Taken(_) => {
            log::info("etcd may stop: this node has the lock and the others keep quorum");
        }
        Turn::Exempt(reason) => log::info(format_args!("not waiting: {reason}")),
        Turn::Wait(reason) => {
            warn_of_giving_up(&reason);
            if let Some(slot) = slot {
                gate.overtime(slot).await;
            }
            return Passage::WaitRanOut;
        }
    }
    Passage::Open
}

async fn await_config(load: impl Fn() -> Result<Cluster>) -> Cluster {
    loop {
        sleep(SYSTEMD_POLL).await;
        if let Ok(cluster) = load() {
            return cluster;
        }
    }
}

async fn give_up_without_config(host: &str, wait: Duration) {
    sleep(wait).await;
    warn_of_giving_up("a config that can be read");
    Slot::of(None, host).opening().await;
}

fn warn_of_giving_up(reason: &str) {
    log::warn(format_args!(
        "GAVE UP waiting for {reason}; etcd stops regardless, and the cluster may lose quorum"
    ));
}

async fn interruption(unit: Option<&str>) -> Passage {
    loop {
        sleep(SYSTEMD_POLL).await;
        if let Some(passage) = reason_not_to_wait(unit).await {
            return passage;
        }
    }
}

/// Ends the wait if the system is shutting down, or if `unit` is given and has no main process.
async fn reason_not_to_wait(unit: Option<&str>) -> Option<Passage> {
    if systemd::is_shutting_down().await == Some(true) {
        log::info("not waiting: the system is shutting down");
        return Some(Passage::ShuttingDown);
    }
    if systemd::main_pid(unit?).await == Some(None) {
        log::info("not waiting: etcd is not running");
        return Some(Passage::Open);
    }
    None
}

/// Lets apt go on if the member is about to start with too few peers for a quorum. It is the unit's
/// `ExecStartPre`.
///
/// etcd is ready only with a quorum, and etcd-server's script waits for the start job. A unit goes
/// on starting when its job is cancelled.
pub async fn starting(cluster: &Cluster, host: &str) -> Result<()> {
    if !dpkg::is_locked() || Gate::new(cluster, host).etcd.could_have_quorum().await {
        return Ok(());
    }
    let unit = Unit::show(&cluster.etcd.unit)?;
    let job = unit.get("Job");
    // With no id, systemctl would cancel every job.
    if !job.is_empty() {
        log::warn(
            "too few other members run for a quorum, so apt does not wait for etcd to be ready",
        );
        systemctl(&["cancel", job])?;
    }
    Ok(())
}

/// Gives the lock back once this node's member serves. It is the unit's `ExecStartPost`, so it
/// never fails.
pub async fn started(gate: &mut Gate) {
    if timeout(REJOIN_TIMEOUT, gate.rejoin()).await.is_err() {
        log::warn(
            "etcd has started but does not serve reads; any lock of this node is left to expire",
        );
    }
}
