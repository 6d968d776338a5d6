//! Renders what the units in `run` need.

use askama::Template;

use super::overlay::{Overlay, Start};
use crate::names::{DAEMON_UNIT, RUN_PERMITS, RUN_UNIT};
use crate::vip::STOP_TIMEOUT;

#[derive(Template)]
#[template(path = "vip/holdfast-run.service", escape = "none")]
struct Supervisor;

#[derive(Template)]
#[template(path = "vip/run.conf", escape = "none")]
struct Permit<'a> {
    unit: &'a str,
}

#[derive(Template)]
#[template(path = "vip/stopping.conf", escape = "none")]
struct Stopping {
    /// The stop may take this many seconds.
    timeout: u128,
}

/// The release hooks can take `release_hooks` seconds.
pub(super) fn add<'a>(
    overlay: &mut Overlay,
    release_hooks: u128,
    units: impl Iterator<Item = &'a String>,
) {
    let name = "holdfast-run";
    let timeout = 10 + release_hooks + u128::from(STOP_TIMEOUT.as_secs());
    overlay.add_named_drop_in(DAEMON_UNIT, name, Stopping { timeout });
    for unit in units {
        overlay.add_named_drop_in(unit, name, Permit { unit });
    }
    overlay.add_unit(RUN_UNIT, Start::OnInstall, Supervisor);
}
