//! The two commands of the drop-in for `etcd.service`.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Gate, Turn};
use crate::host::systemd;
use crate::log::{self, Once};

const START_PATIENCE: Duration = Duration::from_secs(60);
const SYSTEMD_POLL: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub enum Passage {
    Open,
    ShuttingDown,
    /// The wait ran out. systemd will stop etcd all the same.
    Forced,
}

/// `ExecStop`: returns when this node's member may stop, or when `wait` is over.
pub async fn stop(gate: &mut Gate, wait: Duration) -> Passage {
    let unit = gate.unit.clone();
    // systemd sets this for ExecStop while the main process lives, which saves a question.
    if let Some(passage) = reason_not_to_wait(&unit, std::env::var_os("MAINPID").is_none()).await {
        return passage;
    }
    let interruption = async {
        loop {
            sleep(SYSTEMD_POLL).await;
            if let Some(passage) = reason_not_to_wait(&unit, true).await {
                return passage;
            }
        }
    };
    tokio::select! {
        passage = interruption => passage,
        passage = queue(gate, wait) => passage,
    }
}

async fn queue(gate: &mut Gate, wait: Duration) -> Passage {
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
            log::warn(format_args!(
                "GAVE UP waiting for {reason}; etcd stops regardless, and the cluster may lose quorum"
            ));
            return Passage::Forced;
        }
    }
    Passage::Open
}

async fn reason_not_to_wait(unit: &str, check_process: bool) -> Option<Passage> {
    if systemd::is_shutting_down().await == Some(true) {
        log::info("not waiting: the system is shutting down");
        return Some(Passage::ShuttingDown);
    }
    if check_process && systemd::main_pid(unit).await == Some(None) {
        log::info("not waiting: etcd is not running");
        return Some(Passage::Open);
    }
    None
}

/// `ExecStartPost`: gives the lock back once this node's member serves. It cannot fail.
pub async fn started(gate: &mut Gate) {
    if timeout(START_PATIENCE, gate.rejoin()).await.is_err() {
        log::warn(
            "etcd has started but does not serve reads; any lock of this node is left to expire",
        );
    }
}
