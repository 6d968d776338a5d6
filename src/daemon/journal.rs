//! Says each change of state once, in the journal and in `systemctl status`.

use std::collections::BTreeMap;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::Instant;

use crate::election::Report;
use crate::etcd;
use crate::log::{self, Once};

/// States that last only until etcd's first answer are not worth a line.
const SETTLING: Duration = Duration::from_secs(1);
const WATCHDOG_EVERY: Duration = Duration::from_secs(2);

pub struct Journal {
    started: Instant,
    fed: Instant,
    vips: BTreeMap<String, Once>,
    complained: bool,
}

impl Journal {
    /// Tells systemd that the daemon is up. That needs no etcd, so an install never waits for one.
    pub fn ready() -> Self {
        notify(NotifyState::Ready);
        Self {
            started: Instant::now(),
            fed: Instant::now(),
            vips: BTreeMap::new(),
            complained: false,
        }
    }

    pub fn record(&mut self, report: &Report, trouble: Option<&etcd::Error>) {
        if self.fed.elapsed() >= WATCHDOG_EVERY {
            self.fed = Instant::now();
            notify(NotifyState::Watchdog);
        }
        if !report.in_touch && self.started.elapsed() < SETTLING {
            return;
        }
        match (report.in_touch, self.complained, trouble) {
            (false, false, Some(trouble)) => log::warn(trouble),
            (true, true, _) => log::info("etcd answers again"),
            _ => {}
        }
        self.complained = !report.in_touch && (self.complained || trouble.is_some());

        let lines = report
            .vips
            .iter()
            .map(|vip| format!("{}: {}", vip.name, vip.reason));
        let mut changed = false;
        for (vip, line) in report.vips.iter().zip(lines.clone()) {
            changed |= self.vips.entry(vip.name.clone()).or_default().info(line);
        }
        if changed {
            let more = if report.vips.len() > 4 {
                "; see holdfast status for the rest"
            } else {
                ""
            };
            notify(NotifyState::Status(
                &(lines.take(4).collect::<Vec<_>>().join("; ") + more),
            ));
        }
    }
}

fn notify(state: NotifyState) {
    // systemd may be re-executing. A watchdog ping that is lost is followed by another.
    let _ = sd_notify::notify(&[state]);
}
