//! This module reports each change of state once, in the journal and in `systemctl status`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::time::Instant;

use crate::etcd;
use crate::sys::log::{self, Once};
use crate::sys::thread;
use crate::vip::election::{Problem, ProblemKind, Report};

/// States that last only until etcd's first answer, or for one handover, are not worth a line.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const WATCHDOG_EVERY: Duration = Duration::from_secs(2);
/// `systemctl status` shows at most this many VIPs.
const SHOWN_VIPS: usize = 4;
/// At most this many problems are logged at once, as a thousand VIPs that fail together have one
/// cause.
const PROBLEMS_AT_ONCE: usize = 16;

pub struct Journal {
    started: Instant,
    watchdog_pinged: Instant,
    systemd: SyncSender<Notice>,
    /// The states of this report were logged last.
    logged: Arc<Report>,
    vips: BTreeMap<String, Once>,
    /// Each problem maps to the time when it began, or to `None` once it is logged.
    problems: BTreeMap<Problem, Option<Instant>>,
    has_logged_outage: bool,
}

enum Notice {
    Ready,
    Alive,
    Status(String),
}

impl Journal {
    /// Tells systemd that the daemon is up. That needs no etcd, so an install never waits for one.
    pub fn ready() -> Result<Self> {
        // A systemd that does not read its socket holds up this thread alone.
        let (systemd, notices) = sync_channel(16);
        thread::spawn("holdfast-notify", move || {
            notices.iter().for_each(Notice::send)
        })?;
        let _ = systemd.send(Notice::Ready);
        Ok(Self {
            started: Instant::now(),
            watchdog_pinged: Instant::now(),
            systemd,
            logged: Arc::default(),
            vips: BTreeMap::new(),
            problems: BTreeMap::new(),
            has_logged_outage: false,
        })
    }

    pub fn record(&mut self, report: &Arc<Report>, etcd_error: Option<&etcd::Error>) {
        if self.watchdog_pinged.elapsed() >= WATCHDOG_EVERY {
            self.watchdog_pinged = Instant::now();
            let _ = self.systemd.try_send(Notice::Alive);
        }
        if !report.in_touch && self.started.elapsed() < SETTLING_TIME {
            return;
        }
        match (report.in_touch, self.has_logged_outage, etcd_error) {
            (false, false, Some(etcd_error)) => log::warn(etcd_error),
            (true, true, _) => log::info("etcd answers again"),
            _ => {}
        }
        self.has_logged_outage =
            !report.in_touch && (self.has_logged_outage || etcd_error.is_some());
        if !Arc::ptr_eq(&self.logged, report) {
            self.logged = report.clone();
            self.record_states(report);
            self.track_problems(report);
        }
        let mut lasting = self.problems.iter_mut().filter_map(|(problem, since)| {
            since
                .take_if(|it| it.elapsed() >= SETTLING_TIME)
                .map(|_| problem)
        });
        for problem in lasting.by_ref().take(PROBLEMS_AT_ONCE) {
            log::warn(format_args!("{}: {problem}", problem.kind.word()));
        }
        if let more @ 1.. = lasting.count() {
            log::warn(format_args!(
                "{more} more problems; `holdfast status` lists them"
            ));
        }
    }

    fn record_states(&mut self, report: &Report) {
        let lines = report
            .vips
            .iter()
            .map(|vip| format!("{}: {}", vip.name, vip.reason));
        let mut changed = false;
        for (vip, line) in report.vips.iter().zip(lines.clone()) {
            changed |= self.vips.entry(vip.name.clone()).or_default().info(line);
        }
        if changed {
            let more = (report.vips.len() > SHOWN_VIPS)
                .then(|| "see holdfast status for the rest".to_owned());
            let shown: Vec<_> = lines.take(SHOWN_VIPS).chain(more).collect();
            let _ = self.systemd.try_send(Notice::Status(shown.join("; ")));
        }
    }

    fn track_problems(&mut self, report: &Report) {
        let before = std::mem::take(&mut self.problems);
        // A hook logs its own failure, each time.
        for problem in report
            .problems
            .iter()
            .filter(|it| it.kind != ProblemKind::HookFailed)
        {
            let since = before.get(problem).copied().unwrap_or(Some(Instant::now()));
            self.problems.insert(problem.clone(), since);
        }
    }
}

impl Notice {
    fn send(self) {
        let state = match &self {
            Self::Ready => NotifyState::Ready,
            Self::Alive => NotifyState::Watchdog,
            Self::Status(text) => NotifyState::Status(text),
        };
        // systemd may be re-executing. A watchdog ping that is lost is followed by another.
        let _ = sd_notify::notify(&[state]);
    }
}
