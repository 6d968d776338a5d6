//! These modules talk to this machine: its clock, addresses, privileges, files, systemd and dpkg.

pub mod account;
pub mod announce;
pub mod clock;
pub mod command;
pub mod dpkg;
pub mod files;
pub mod kernel;
pub mod links;
pub mod listeners;
mod local_etcd;
pub mod log;
pub mod moment;
pub mod monitor;
pub mod neighbours;
pub mod netlink;
pub mod network;
pub mod packets;
pub mod priority;
pub mod privileges;
pub mod reachability;
mod readiness;
pub mod routes;
mod scripts;
pub mod service;
pub mod site;
pub mod systemd;
pub mod thread;
pub mod trust;
pub mod udp;
pub mod unit_file;

use anyhow::{Context, Result};

/// Returns the host name in lower case.
pub fn host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read the host name")?;
    Ok(name.to_string_lossy().to_ascii_lowercase())
}

/// Returns the kernel's id of this boot. It is empty if the kernel does not say, and an empty id
/// matches no boot.
pub fn boot_id() -> String {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    text.unwrap_or_default().trim().to_owned()
}
