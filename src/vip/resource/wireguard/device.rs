//! These functions read and change a WireGuard interface, whether the kernel or a process runs it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_nametoindex;
use tokio::time::timeout;

use super::plan::{Edit, Peer};
use super::{kernel, userspace};

const DEVICE_TIMEOUT: Duration = Duration::from_secs(2);

pub fn exists(interface: &str) -> bool {
    if_nametoindex(interface).is_ok()
}

pub async fn peers(interface: &str) -> Result<Vec<Peer>> {
    ensure!(exists(interface), "there is no interface {interface}");
    let read = async {
        match userspace::connect(interface).await {
            Some(socket) => userspace::peers(socket).await,
            None => kernel::peers(interface).await,
        }
    };
    in_time(read)
        .await
        .with_context(|| format!("cannot read the peers of {interface}"))
}

pub async fn apply(interface: &str, edits: &[Edit]) -> Result<()> {
    let write = async {
        match userspace::connect(interface).await {
            Some(socket) => userspace::apply(socket, edits).await,
            None => kernel::apply(interface, edits).await,
        }
    };
    in_time(write)
        .await
        .with_context(|| format!("cannot change the peers of {interface}"))
}

async fn in_time<T>(exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(DEVICE_TIMEOUT, exchange)
        .await
        .context("it does not answer")?
}
