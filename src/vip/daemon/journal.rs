//! Says each change of state once, in the journal and in `systemctl status`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::time::Instant;

use crate::etcd;
use crate::sys::log::{self, Once};
use crate::vip::election::{Problem, ProblemKind, Report};

/// States that last only until etcd's first answer, or for one handover, are not worth a line.
const SETTLING: Duration = Duration::from_secs(1);
const WATCHDOG_EVERY: Duration = Duration::from_secs(2);
/// How many VIPs `systemctl status` speaks of.
const SHOWN_VIPS: usize = 4;
/// A thousand VIPs that fail together have one cause.
const PROBLEMS_AT_ONCE: usize = 16;

pub struct Journal {
    started: Instant,
    fed: Instant,
    systemd: SyncSender<Notice>,
    /// The report whose states were last logged.
    logged: Arc<Report>,
    vips: BTreeMap<String, Once>,
    /// Since when each has lasted, or `None` once it is logged.
    problems: BTreeMap<Problem, Option<Instant>>,
    complained: bool,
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
        let thread = std::thread::Builder::new().name("holdfast-notify".to_owned());
        let tell_all = move || notices.iter().for_each(Notice::send);
        thread.spawn(tell_all).context("cannot start a thread")?;
        let _ = systemd.send(Notice::Ready);
        Ok(Self {
            started: Instant::now(),
            fed: Instant::now(),
            systemd,
            logged: Arc::default(),
            vips: BTreeMap::new(),
            problems: BTreeMap::new(),
            complained: false,
        })
    }

    pub fn record(&mut self, report: &Arc<Report>, trouble: Option<&etcd::Error>) {
        if self.fed.elapsed() >= WATCHDOG_EVERY {
            self.fed = Instant::now();
            let _ = self.systemd.try_send(Notice::Alive);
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
        if !Arc::ptr_eq(&self.logged, report) {
            self.logged = report.clone();
            self.record_states(report);
            self.track_problems(report);
        }
        let mut ripe = self.problems.iter_mut().filter_map(|(problem, since)| {
            since
                .take_if(|it| it.elapsed() >= SETTLING)
                .map(|_| problem)
        });
        for problem in ripe.by_ref().take(PROBLEMS_AT_ONCE) {
            log::warn(format_args!("{}: {problem}", problem.kind.word()));
        }
        if let more @ 1.. = ripe.count() {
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
