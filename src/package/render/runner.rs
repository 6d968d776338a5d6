//! Renders the drop-in that starts the runner's socket with the daemon. The runner's own units are
//! in the runtime package, since a release hook can outlast the config that had it.

use askama::Template;

use super::fill;
use crate::names::{DAEMON_UNIT, RUNNER_SOCKET_UNIT, UNIT_FOLDER, in_package};

#[derive(Template)]
#[template(path = "vip/runner.conf", escape = "none")]
struct DropIn;

pub(super) fn drop_in() -> (String, String) {
    let path = format!("{UNIT_FOLDER}/{DAEMON_UNIT}.d/holdfast-runner.conf");
    (in_package(&path), fill(DropIn))
}
