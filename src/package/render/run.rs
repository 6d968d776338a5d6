//! Renders what the units in `run` need.

use askama::Template;

use super::fill;
use super::overlay::{Overlay, Start, Unit};
use crate::names::{DAEMON_UNIT, RUN_PERMITS, RUN_UNIT, UNIT_FOLDER, in_package};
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
    let path = |unit: &str| in_package(&format!("{UNIT_FOLDER}/{unit}.d/holdfast-run.conf"));
    overlay
        .units
        .push(Unit::new(RUN_UNIT, Start::OnInstall, Supervisor));
    overlay.files.push((
        path(DAEMON_UNIT),
        fill(Stopping {
            timeout: 10 + release_hooks + u128::from(STOP_TIMEOUT.as_secs()),
        }),
    ));
    overlay
        .files
        .extend(units.map(|unit| (path(unit), fill(Permit { unit }))));
}
