//! The WireGuard unit runs this command, and so does the removal of its package.

use std::process::ExitCode;

use anyhow::Result;

use crate::sys::privileges::require_root;
use crate::sys::site::Site;
use crate::vip::daemon::{self, name};
use crate::vip::resource::wireguard;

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
    } else {
        daemon::wireguard::run(&name::wait_for(site).await?).await?;
    }
    Ok(ExitCode::SUCCESS)
}
