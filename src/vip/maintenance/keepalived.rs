//! This module makes keepalived give up its addresses before the node shuts down.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use tokio::time::{Instant, sleep};

use crate::config::Keepalived;
use crate::sys::log;
use crate::sys::netlink::Netlink;
use crate::sys::systemd::{self, Processes};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

pub fn has_vip(keepalived: &Keepalived, netlink: &Netlink) -> Result<bool> {
    let network = netlink.network().context("cannot list the addresses")?;
    Ok(network
        .addresses
        .iter()
        .any(|placed| keepalived.addresses.contains(&placed.address)))
}

/// Returns when the addresses are gone. Without `ask_systemd`, the unit is found by its cgroup.
pub async fn resign(keepalived: &Keepalived, netlink: &Netlink, ask_systemd: bool) -> Result<()> {
    let unit = &keepalived.unit;
    let (group, main) = if ask_systemd {
        tokio::join!(
            systemd::property(unit, "ControlGroup"),
            systemd::main_pid(unit)
        )
    } else {
        (None, None)
    };
    let processes = Processes::of(unit, group);
    // Only the main process is signalled. It has its VRRP child advertise priority 0, so a peer
    // takes over at once.
    let main = main
        .unwrap_or_else(|| processes.main())
        .filter(|&pid| kill(pid, Signal::SIGTERM).is_ok());
    if let Some(main) = main {
        log::info(format_args!("asked {unit} to give up its VIPs"));
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline && kill(main, None).is_ok() && has_vip(keepalived, netlink)?
        {
            sleep(POLL).await;
        }
    }
    if !has_vip(keepalived, netlink)? {
        return Ok(());
    }
    log::warn(format_args!(
        "{unit} is dead or stuck, and has left its VIPs behind"
    ));
    // The processes die first, or one that wakes would put the addresses back.
    for pid in processes.list() {
        let _ = kill(pid, Signal::SIGKILL);
    }
    let deleted = netlink.delete(|placed| keepalived.addresses.contains(&placed.address));
    for placed in deleted.context("cannot remove the VIPs")? {
        log::info(format_args!(
            "removed {} from {}",
            placed.address, placed.interface
        ));
    }
    Ok(())
}
