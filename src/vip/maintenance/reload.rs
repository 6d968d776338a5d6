//! `holdfast reload` is the daemon's `ExecReload`. It applies a changed config by a hitless restart,
//! and leaves the daemon alone if that config is of no use.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::names::{DAEMON_UNIT, WIREGUARD_UNIT};
use crate::sys::service::{Unit, systemctl};
use crate::sys::site::Site;

pub fn reload(site: &Site) -> Result<()> {
    site.cluster_and_name()
        .context("not reloading; the daemon keeps the config that it has")?;
    // systemd merges the restart into the job that runs this command, so `systemctl reload` waits
    // for the new daemon. The restart's SIGTERM reaches this process too, and must not fail the unit.
    let _terminate = signal(SignalKind::terminate())?;
    if Unit::show(WIREGUARD_UNIT)?.has_process() {
        systemctl(&["try-restart", "--no-block", WIREGUARD_UNIT])?;
    }
    systemctl(&["restart", "--no-block", DAEMON_UNIT]).map(drop)
}
