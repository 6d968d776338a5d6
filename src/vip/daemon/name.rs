//! A machine is the node that its host name says, and that name can come late or change.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::config::model::Cluster;
use crate::names::NODE_NAME;
use crate::sys::files::{self, Durability};
use crate::sys::moment::Moment;
use crate::sys::site::Site;
use crate::sys::{host_name, log};
use crate::vip::election::{Problem, renamed};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RECHECK_EVERY: Duration = Duration::from_secs(5);

/// Notices that the host name has changed under a running daemon.
#[derive(Default)]
pub(super) struct Renaming {
    problem: Option<Problem>,
    look_at: Moment,
}

impl Renaming {
    pub fn problem(
        &mut self,
        cluster: &Cluster,
        me: &str,
        now: Moment,
    ) -> Result<Option<&Problem>> {
        if self.look_at <= now {
            (self.problem, self.look_at) =
                (renamed(cluster, me, &host_name()?), now + RECHECK_EVERY);
        }
        Ok(self.problem.as_ref())
    }
}

/// Returns the site once its config names this host. Only a unit's main process waits, and only
/// while the config is valid: the caller reports anything else.
pub async fn wait_for(site: &Site) -> Result<Site> {
    let is_unit = std::env::var("SYSTEMD_EXEC_PID") == Ok(std::process::id().to_string());
    let facts = || {
        let edited = site.path().metadata().and_then(|it| it.modified());
        (host_name().ok(), edited.ok())
    };
    loop {
        let before = facts();
        let site = site.afresh()?;
        let cluster = is_unit.then(|| site.cluster().ok()).flatten();
        if cluster.is_none_or(|it| it.node(&site.host).is_some()) {
            return Ok(site);
        }
        let state = format!("idle, as the config does not name this host, {}", site.host);
        log::info(&state);
        // An install must not wait for the name. systemd may miss a notice, and gets the next.
        while facts() == before {
            let status = NotifyState::Status(&state);
            let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog, status]);
            sleep(LOOK_EVERY).await;
        }
    }
}

/// Keeps this machine the node `me` until it reboots, if it gets a name that is no node's.
pub(super) fn remember(me: &str) -> Result<()> {
    files::replace(
        Path::new(NODE_NAME),
        me.as_bytes(),
        0o644,
        Durability::Process,
    )
    .with_context(|| format!("cannot write {NODE_NAME}"))
}
