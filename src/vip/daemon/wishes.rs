//! Keeps what the commands have asked of this node.

use std::collections::BTreeSet;
use std::time::Duration;

use super::control::Request;
use crate::config::OnRestart;
use crate::config::model::Cluster;
use crate::sys::log;
use crate::sys::moment::Moment;
use crate::vip::placement::Intent;
use crate::vip::state::Flag;

/// A node that resigned, and then did not go down after all, is eligible again after this long.
const RESIGNATION_TTL: Duration = Duration::from_secs(600);
/// A drain that is interrupted ends by itself this long after its last request.
const DRAIN_REQUEST_TTL: Duration = Duration::from_secs(3);

pub struct Wishes {
    resigned_until: Moment,
    draining_until: Moment,
    forced: BTreeSet<String>,
}

impl Default for Wishes {
    fn default() -> Self {
        Self {
            resigned_until: Moment::default(),
            draining_until: Moment::default(),
            forced: Flag::forced_vips(),
        }
    }
}

impl Wishes {
    pub fn take(&mut self, request: Request, now: Moment) {
        self.forced = Flag::forced_vips();
        match request {
            Request::Report => {}
            Request::Resign => self.resigned_until = now + RESIGNATION_TTL,
            Request::Drain => self.draining_until = now + DRAIN_REQUEST_TTL,
            Request::Resume => (self.resigned_until, self.draining_until) = (now, now),
        }
    }

    pub fn unforce(&mut self, vip: &str) {
        Flag::forced(vip)
            .set(false)
            .unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
        self.forced.remove(vip);
    }

    pub fn intent(&self, cluster: &Cluster, now: Moment) -> Intent {
        Intent {
            resigned: now < self.resigned_until,
            draining: now < self.draining_until,
            forced: self.forced.clone(),
            ..flagged_intent(cluster)
        }
    }
}

/// Returns the part of the intent that commands have left as flags.
fn flagged_intent(cluster: &Cluster) -> Intent {
    let moving = cluster
        .vips
        .iter()
        .filter(|vip| vip.on_restart == OnRestart::Move);
    let services: BTreeSet<_> = moving.flat_map(|vip| &vip.services).collect();
    let drain_mark = Flag::drained().set_at();
    Intent {
        drained: drain_mark.is_some(),
        drain_mark,
        rebooting: Flag::rebooting().is_set(),
        stopped_services: services
            .into_iter()
            .filter(|unit| Flag::service_stopped(unit).is_set())
            .cloned()
            .collect(),
        ..Intent::default()
    }
}
