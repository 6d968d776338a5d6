//! What `holdfast-wireguard.service` runs.

use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::site::Site;
use crate::config::Mode;
use crate::sys::privileges::require_root;
use crate::vip::wireguard;

#[derive(clap::Args)]
pub struct Arguments {
    /// Take the VIPs from every peer and exit, as a removal of the package does
    #[arg(long)]
    clear: bool,
}

pub async fn run(Arguments { clear }: Arguments, site: &Site) -> Result<ExitCode> {
    require_root("change WireGuard's peers")?;
    if clear {
        wireguard::sweep(None).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut stop = signal(SignalKind::terminate())?;
    let cluster = site.cluster()?;
    tokio::select! {
        failure = wireguard::follow(&cluster, &site.node(&cluster)?.name) => match failure? {},
        _ = stop.recv() => {}
    }
    // An upgrade that drops the last WireGuard VIP drops this unit too, so no successor cleans up.
    match site.config().map(|config| config.mode) {
        Ok(Mode::Cluster(now)) if now.node(&site.host).is_some() => {
            wireguard::sweep(Some(&now)).await?;
        }
        Ok(_) => wireguard::sweep(None).await?,
        Err(_) => {}
    }
    Ok(ExitCode::SUCCESS)
}
