//! This pure module writes the metrics' page.

use std::fmt::Write;
use std::sync::Arc;

use crate::etcd::certificate::Expiry;
use crate::etcd::{Lock, Voter, spare_voters};
use crate::sys::moment::Moment;
use crate::vip::election::{Problem, ProblemKind, Report, VipReport};

/// A scrape holds the values for one page.
pub struct Scrape {
    pub report: Arc<Report>,
    /// These are in the order of the report's VIPs.
    pub renewals: Vec<Option<Moment>>,
    pub now: Moment,
    /// This is `None` if etcd could not be asked, and `Some(None)` if the lock is free.
    pub lock: Option<Option<Lock>>,
    /// This is empty if etcd could not be asked.
    pub voters: Vec<Voter>,
    pub certificates: Vec<Expiry>,
    /// This is `None` if the record could not be read.
    pub gates_given_up: Option<u64>,
    pub lines_dropped: u64,
    /// This counts the ignored datagrams by reason, and is `None` without `takeover`.
    pub ignored: Option<Vec<(&'static str, u64)>>,
}

struct Page(String);

impl Scrape {
    pub fn render(&self) -> String {
        let vips = || self.report.vips.iter().flat_map(labelled);
        let checks = vips().flat_map(|(labels, vip)| {
            let verdicts = vip
                .checks
                .iter()
                .filter_map(|check| Some((&check.name, check.healthy?)));
            verdicts.map(move |(name, healthy)| {
                (format!("{labels},{}", label("check", name)), flag(healthy))
            })
        });
        let epochs = || vips().filter_map(|(labels, vip)| Some((labels, vip.epoch?)));
        let lock_age = self
            .lock
            .as_ref()
            .map(|lock| lock.as_ref().map_or(0, Lock::age_s));
        let renewals = self.report.vips.iter().zip(&self.renewals);
        let renewals =
            renewals.flat_map(|(vip, &sent)| labelled(vip).map(move |(it, _)| (it, sent)));
        let plain = |value| (String::new(), value);

        let mut page = Page(String::new());
        page.add(
            "vip_holder",
            "1 if this node carries the VIP.",
            vips().map(|(it, vip)| (it, flag(vip.carried))),
        );
        page.add(
            "vip_eligible",
            "1 if this node may carry the VIP.",
            vips().map(|(it, vip)| (it, flag(vip.eligible))),
        );
        page.add(
            "vip_epoch",
            "The epoch of the VIP's claim.",
            epochs().map(|(it, epoch)| (it, epoch as f64)),
        );
        page.add(
            "vip_moves_total",
            "Moves of the VIP, counted as its epoch minus one.",
            epochs().map(|(it, epoch)| (it, epoch.saturating_sub(1) as f64)),
        );
        page.add(
            "vip_renewal_age_seconds",
            "Time since the holder sent its last confirmed renewal.",
            renewals.filter_map(|(it, sent)| Some((it, self.now.since(sent?).as_secs_f64()))),
        );
        page.add(
            "check_healthy",
            "1 if the check passes, 0 if it fails.",
            checks,
        );
        page.add(
            "etcd_up",
            "1 if etcd answers this node.",
            [plain(flag(self.report.in_touch))],
        );
        page.add(
            "lock_age_seconds",
            "Time for which the restart and reboot lock has been held; 0 if it is free.",
            lock_age.map(|age| plain(age as f64)),
        );
        page.add(
            "gate_gave_up_total",
            "Times that etcd stopped here after the gate's wait ran out.",
            self.gates_given_up.map(|count| plain(count as f64)),
        );
        page.add(
            "log_lines_dropped_total",
            "Log lines that the journal did not take in time.",
            [plain(self.lines_dropped as f64)],
        );
        page.add(
            "vip_without_quorum",
            "1 if this node carries the VIP by holdfast force or by the tiebreaker.",
            vips().map(|(it, vip)| (it, flag(vip.without_quorum.is_some()))),
        );
        self.add_etcd(&mut page);
        self.add_problems(&mut page);
        if let Some(ignored) = &self.ignored {
            self.add_takeover(&mut page, ignored);
        }
        page.0
    }

    fn add_etcd(&self, page: &mut Page) {
        page.add(
            "etcd_voter_healthy",
            "1 if the voter serves a linearizable read.",
            self.voters
                .iter()
                .map(|it| (label("voter", &it.name), flag(it.healthy))),
        );
        page.add(
            "etcd_spare_voters",
            "How many more voters may fail before etcd loses its quorum.",
            spare_voters(&self.voters).map(|count| (String::new(), count as f64)),
        );
        page.add(
            "certificate_days_left",
            "Whole days until the certificate expires; negative once it has.",
            self.certificates
                .iter()
                .map(|it| (label("file", &it.file), it.days_left as f64)),
        );
    }

    fn add_takeover(&self, page: &mut Page, ignored: &[(&str, u64)]) {
        let vips = || self.report.vips.iter().flat_map(labelled);
        let flags = |of: fn(&VipReport) -> bool| vips().map(move |(it, vip)| (it, flag(of(vip))));
        let heir = |(labels, vip): (String, &VipReport)| {
            Some((
                format!("{labels},{}", label("node", vip.heir.as_ref()?)),
                1.0,
            ))
        };
        page.add(
            "vip_heir",
            "1 for the node that the VIP's claim names as its heir.",
            vips().filter_map(heir),
        );
        page.add(
            "vip_takeover_armed",
            "1 if the heir would take the VIP over within takeover.",
            flags(|vip| vip.armed),
        );
        page.add(
            "vip_outlasts_etcd",
            "1 if the VIP would outlast an outage of etcd.",
            flags(|vip| vip.outlasts_etcd),
        );
        page.add(
            "vip_on_promises_alone",
            "1 if this node carries the VIP only because its peers keep promising.",
            flags(|vip| vip.on_promises_alone),
        );
        let count = |&(reason, count): &(&str, u64)| (label("reason", reason), count as f64);
        page.add(
            "datagrams_ignored_total",
            "Datagrams that this node has ignored.",
            ignored.iter().map(count),
        );
    }

    fn add_problems(&self, page: &mut Page) {
        let problems = &self.report.problems;
        let count = |kind: ProblemKind| {
            let count = problems.iter().filter(|it| it.kind == kind).count();
            (label("kind", kind.word()), count as f64)
        };
        page.add(
            "problems",
            "How many problems of the kind this node sees.",
            ProblemKind::ALL.map(count),
        );
        let describe = |Problem { kind, vip, cause }: &Problem| {
            let vip = vip.as_deref().unwrap_or_default();
            let labels = [
                label("kind", kind.word()),
                label("vip", vip),
                label("cause", cause),
            ];
            (labels.join(","), 1.0)
        };
        page.add(
            "problem_info",
            "1 for each such problem, with its cause.",
            problems.iter().map(describe),
        );
    }
}

impl Page {
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.0,
            "# HELP holdfast_{name} {help}\n# TYPE holdfast_{name} {kind}"
        );
        for (labels, value) in samples {
            let labels = if labels.is_empty() {
                labels
            } else {
                format!("{{{labels}}}")
            };
            let _ = writeln!(self.0, "holdfast_{name}{labels} {value}");
        }
    }
}

/// Returns the report under its own label, and under that of each VIP that follows it.
fn labelled(vip: &VipReport) -> impl Iterator<Item = (String, &VipReport)> {
    let names = [&vip.name].into_iter().chain(&vip.followers);
    names.map(move |name| (label("vip", name), vip))
}

fn flag(value: bool) -> f64 {
    f64::from(u8::from(value))
}

fn label(name: &str, value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{name}=\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_one_label() {
        assert_eq!(label("check", "a\"} 1\nb\\"), r#"check="a\"} 1\nb\\""#);
    }

    #[test]
    fn what_is_unknown_has_no_sample() {
        let report = Report {
            vips: vec![Default::default()],
            ..Report::default()
        };
        let page = Scrape {
            report: report.into(),
            renewals: vec![None],
            lines_dropped: 3,
            now: Moment::default(),
            lock: None,
            voters: Vec::new(),
            certificates: Vec::new(),
            gates_given_up: Some(2),
            ignored: None,
        }
        .render();
        let is_sample =
            |line: &&str| !line.starts_with('#') && !line.starts_with("holdfast_problems");
        let samples: Vec<_> = page.lines().filter(is_sample).collect();
        let expected = [
            r#"holdfast_vip_holder{vip=""} 0"#,
            r#"holdfast_vip_eligible{vip=""} 0"#,
            "holdfast_etcd_up 0",
            "holdfast_gate_gave_up_total 2",
            "holdfast_log_lines_dropped_total 3",
            r#"holdfast_vip_without_quorum{vip=""} 0"#,
        ];
        assert_eq!(samples, expected);
    }

    #[test]
    fn takeover_adds_its_series_and_with_them_all_that_the_alerts_use() {
        let armed = VipReport {
            name: "a".into(),
            heir: Some("n2".into()),
            armed: true,
            ..VipReport::default()
        };
        let promised = VipReport {
            name: "b".into(),
            outlasts_etcd: true,
            on_promises_alone: true,
            ..VipReport::default()
        };
        let report = Report {
            vips: vec![armed, promised],
            ..Report::default()
        };
        let page = Scrape {
            report: report.into(),
            renewals: Vec::new(),
            lines_dropped: 0,
            now: Moment::default(),
            lock: None,
            voters: Vec::new(),
            certificates: Vec::new(),
            gates_given_up: None,
            ignored: Some(vec![("forged", 4)]),
        }
        .render();
        let alerts = include_str!("../../../../monitoring/alerts.yml");
        let words = alerts.split(|it: char| !it.is_ascii_lowercase() && it != '_');
        for series in words.filter(|it| it.starts_with("holdfast_")) {
            assert!(page.contains(&format!("# TYPE {series} ")), "{series}");
        }
        let lines = page.lines().skip_while(|it| !it.contains("vip_heir"));
        let samples: Vec<_> = lines.filter(|it| !it.starts_with('#')).collect();
        let expected = [
            r#"holdfast_vip_heir{vip="a",node="n2"} 1"#,
            r#"holdfast_vip_takeover_armed{vip="a"} 1"#,
            r#"holdfast_vip_takeover_armed{vip="b"} 0"#,
            r#"holdfast_vip_outlasts_etcd{vip="a"} 0"#,
            r#"holdfast_vip_outlasts_etcd{vip="b"} 1"#,
            r#"holdfast_vip_on_promises_alone{vip="a"} 0"#,
            r#"holdfast_vip_on_promises_alone{vip="b"} 1"#,
            r#"holdfast_datagrams_ignored_total{reason="forged"} 4"#,
        ];
        assert_eq!(samples, expected);
    }
}
