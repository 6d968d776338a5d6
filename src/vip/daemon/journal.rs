//! This module reports each change of state once, in the journal and in `systemctl status`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::time::Instant;

use super::datagrams::IGNORED;
use crate::etcd;
use crate::sys::log::{self, Once};
use crate::sys::thread;
use crate::vip::election::{Arming, Problem, ProblemKind, Report, VipReport};
use crate::vip::store::in_words;

/// States that last only until etcd's first answer, or for one handover, are not worth a line.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const WATCHDOG_EVERY: Duration = Duration::from_secs(5);
/// `systemctl status` shows at most this many VIPs.
const SHOWN_VIPS: usize = 4;
/// At most this many problems are logged at once, as a thousand VIPs that fail together have one
/// cause.
const PROBLEMS_AT_ONCE: usize = 16;
/// A line about several VIPs names this many of them.
const NAMED_VIPS: usize = 3;
/// Anyone can send a datagram, so those that are ignored get at most one line in this time.
const IGNORED_EVERY: Duration = Duration::from_secs(600);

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
    arming: ArmingLog,
    /// This has the time of the last line about ignored datagrams, and their number until then.
    ignored: Option<(Instant, u64)>,
}

/// This remembers what was last logged of each VIP that the node carries: about its heir, about an
/// outage, and about resting on promises.
#[derive(Default)]
struct ArmingLog(BTreeMap<String, [Option<Line>; 3]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Info(String),
    Warning(String),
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
            arming: ArmingLog::default(),
            ignored: None,
        })
    }

    pub fn record(&mut self, report: &Arc<Report>, etcd_error: Option<&etcd::Error>) {
        if self.watchdog_pinged.elapsed() >= WATCHDOG_EVERY {
            self.watchdog_pinged = Instant::now();
            let _ = self.systemd.try_send(Notice::Alive);
            self.record_ignored();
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
            for (line, vips) in self.arming.changes(report) {
                match line {
                    Line::Info(text) => log::info(format_args!("{}: {text}", list(&vips))),
                    Line::Warning(text) => log::warn(format_args!("{}: {text}", list(&vips))),
                }
            }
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

    fn record_ignored(&mut self) {
        let counts = IGNORED.counts();
        let total = counts.iter().map(|(_, count)| count).sum();
        let is_due = |(at, logged): (Instant, u64)| total > logged && at.elapsed() >= IGNORED_EVERY;
        if total > 0 && self.ignored.is_none_or(is_due) {
            self.ignored = Some((Instant::now(), total));
            let counts = counts.map(|(reason, count)| format!("{count} {reason}"));
            log::info(format_args!(
                "datagrams ignored since the daemon started: {}",
                counts.join(", ")
            ));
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

impl ArmingLog {
    /// Returns each line that is new, with the VIPs that it is about.
    fn changes<'a>(&mut self, report: &'a Report) -> BTreeMap<Line, Vec<&'a str>> {
        let mut changes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for vip in &report.vips {
            let mut logged = self.0.remove(&vip.name).unwrap_or_default();
            let lines = Self::lines(vip, logged[2].is_some());
            for (line, logged) in lines.into_iter().zip(&mut logged) {
                if let Some(line) = line.filter(|it| logged.as_ref() != Some(it)) {
                    *logged = Some(line.clone());
                    changes.entry(line).or_default().push(vip.name.as_str());
                }
            }
            logged[2].take_if(|_| !vip.phase.is_on_promises_alone());
            if vip.phase.is_carried() {
                self.0.insert(vip.name.clone(), logged);
            }
        }
        changes
    }

    /// A lack that has no reason yet may pass in a moment, and gets no line.
    fn lines(vip: &VipReport, was_on_promises: bool) -> [Option<Line>; 3] {
        let info = |text: &str| Some(Line::Info(text.to_owned()));
        let warning = |text: &str| Some(Line::Warning(text.to_owned()));
        if !vip.phase.is_carried() {
            let text = "no longer carried here, on promises or otherwise";
            return [None, None, warning(text).filter(|_| was_on_promises)];
        }
        let takeover = match (&vip.arming, in_words(&vip.unarmed.takeover)) {
            (Arming::Armed { heir }, _) => {
                info(&format!("fast takeover is armed; the heir is {heir}"))
            }
            // Without etcd nothing can take over, and another line says so.
            _ if vip.phase.is_beyond_claim() => None,
            (_, Some(reason)) => warning(&format!("fast takeover is not armed: {reason}")),
            _ => None,
        };
        let outage = match in_words(&vip.unarmed.outage) {
            _ if vip.outlasts_etcd => info("would outlast an outage of etcd"),
            Some(reason) => warning(&format!("would not outlast an outage of etcd: {reason}")),
            None => None,
        };
        let promises = match (vip.phase.is_on_promises_alone(), was_on_promises) {
            (true, _) => warning("carried on promises alone; nothing can move until etcd answers"),
            (false, true) => info("no longer carried on promises alone"),
            (false, false) => None,
        };
        [takeover, outage, promises]
    }
}

/// Names the first few of `vips`, and counts the rest.
pub fn list(vips: &[&str]) -> String {
    let (named, rest) = vips.split_at(vips.len().min(NAMED_VIPS));
    match rest.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::election::{Basis, Phase};

    /// Returns what is logged when 250 VIPs are all in the state of `vip`.
    fn lines(log: &mut ArmingLog, vip: &VipReport) -> Vec<String> {
        let named = |number| VipReport {
            name: format!("v{number}"),
            ..vip.clone()
        };
        let report = Report {
            vips: (0..250).map(named).collect(),
            ..Report::default()
        };
        let text = |(Line::Info(text) | Line::Warning(text), vips): (_, Vec<_>)| {
            assert_eq!(list(&vips), "v0, v1, v2 and 247 more");
            text
        };
        log.changes(&report).into_iter().map(text).collect()
    }

    #[test]
    fn the_holder_logs_a_lasting_change_of_arming_once_for_all_its_vips() {
        let mut log = ArmingLog::default();
        let arming = |is_armed| Arming::new(Some("n2".into()), is_armed);
        let mut vip = VipReport {
            arming: arming(true),
            ..VipReport::default()
        };
        assert!(lines(&mut log, &vip).is_empty());
        vip.phase = Phase::Carrying(Basis::Claim);
        let armed = ["fast takeover is armed; the heir is n2"];
        assert_eq!(lines(&mut log, &vip), armed);
        for armed in [true, false, true, false] {
            vip.arming = arming(armed);
            assert!(lines(&mut log, &vip).is_empty());
        }
        vip.unarmed.takeover = vec![crate::vip::store::ReasonKind::Other.of("n2", "why".into())];
        assert_eq!(lines(&mut log, &vip), ["fast takeover is not armed: why"]);
        vip.arming = arming(true);
        assert_eq!(lines(&mut log, &vip), armed);
    }

    #[test]
    fn resting_on_promises_is_logged_when_it_starts_and_however_it_ends() {
        let mut log = ArmingLog::default();
        let (claim, promises) = (
            Phase::Carrying(Basis::Claim),
            Phase::Carrying(Basis::PromisesAlone),
        );
        for (phase, words) in [
            (claim, ""),
            (promises, "carried on promises alone"),
            (promises, ""),
            (claim, "no longer carried on promises alone"),
            (claim, ""),
            (promises, "carried on promises alone"),
            (
                Phase::StandingBy,
                "no longer carried here, on promises or otherwise",
            ),
            (Phase::StandingBy, ""),
        ] {
            let vip = VipReport {
                phase,
                ..VipReport::default()
            };
            let logged = lines(&mut log, &vip).concat();
            assert_eq!(logged.split(';').next(), Some(words));
        }
    }
}
