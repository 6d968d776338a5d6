//! Turns the values of one scrape into series. This module is pure.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::etcd::certificate::Expiry;
use crate::etcd::{Lock, Voter, spare_voters};
use crate::sys::moment::Moment;
use crate::vip::election::{ProblemKind, Report, VipReport};

#[derive(Debug, Default)]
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
    pub ignored_by_reason: Vec<(&'static str, u64)>,
}

struct Page<'a>(DescriptorEncoder<'a>);

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Scrape {
    pub fn render(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("holdfast");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn add_vips(&self, page: &mut Page) -> fmt::Result {
        let vips = || {
            let all = self.report.vips.iter();
            all.flat_map(|vip| names(vip).map(move |name| (name, vip)))
        };
        let flags = |of: fn(&VipReport) -> bool| {
            vips().map(move |(name, vip)| (vec![("vip", name)], flag(of(vip))))
        };
        page.add(
            "vip_holder",
            "1 if this node carries the VIP.",
            flags(|vip| vip.phase.is_carried()),
        )?;
        page.add(
            "vip_eligible",
            "1 if this node may carry the VIP.",
            flags(|vip| vip.eligibility.is_eligible()),
        )?;
        page.add(
            "vip_without_quorum",
            "1 if this node carries the VIP by holdfast force or by the tiebreaker.",
            flags(|vip| vip.phase.without_quorum().is_some()),
        )?;
        page.add(
            "vip_takeover_armed",
            "1 if the heir would take the VIP over within takeover.",
            flags(|vip| vip.arming.is_armed()),
        )?;
        page.add(
            "vip_outlasts_etcd",
            "1 if the VIP would outlast an outage of etcd.",
            flags(|vip| vip.outlasts_etcd),
        )?;
        page.add(
            "vip_on_promises_alone",
            "1 if this node carries the VIP only because its peers keep promising.",
            flags(|vip| vip.phase.is_on_promises_alone()),
        )?;
        let heirs = vips().filter_map(|(name, vip)| Some((name, vip.arming.heir()?)));
        page.add(
            "vip_heir",
            "1 for the node that the VIP's claim names as its heir.",
            heirs.map(|(name, heir)| (vec![("vip", name), ("node", heir)], flag(true))),
        )?;
        let epochs = || vips().filter_map(|(name, vip)| Some((vec![("vip", name)], vip.epoch?)));
        page.add(
            "vip_epoch",
            "The epoch of the VIP's claim.",
            epochs().map(|(labels, epoch)| (labels, ConstGauge::new(epoch))),
        )?;
        page.add(
            "vip_moves",
            "Moves of the VIP, counted as its epoch minus one.",
            epochs().map(|(labels, epoch)| (labels, ConstCounter::new(epoch.saturating_sub(1)))),
        )?;
        let renewals = self.report.vips.iter().zip(&self.renewals);
        let ages = renewals.filter_map(|(vip, &sent)| Some((vip, self.now.since(sent?))));
        page.add(
            "vip_renewal_age_seconds",
            "Time since the holder sent its last confirmed renewal.",
            ages.flat_map(|(vip, age)| {
                names(vip).map(move |it| (vec![("vip", it)], ConstGauge::new(age.as_secs_f64())))
            }),
        )?;
        page.add(
            "check_healthy",
            "1 if the check passes, 0 if it fails.",
            vips().flat_map(|(name, vip)| {
                vip.checks.iter().filter_map(move |it| {
                    Some((vec![("vip", name), ("check", &it.name)], flag(it.healthy?)))
                })
            }),
        )
    }

    fn add_etcd(&self, page: &mut Page) -> fmt::Result {
        page.add(
            "etcd_up",
            "1 if etcd answers this node.",
            [(vec![], flag(self.report.in_touch))],
        )?;
        let voters = self.voters.iter();
        page.add(
            "etcd_voter_healthy",
            "1 if the voter serves a linearizable read.",
            voters.map(|it| (vec![("voter", &*it.name)], flag(it.healthy))),
        )?;
        page.add(
            "etcd_spare_voters",
            "How many more voters may fail before etcd loses its quorum.",
            spare_voters(&self.voters).map(|count| (vec![], ConstGauge::new(count))),
        )?;
        let certificates = self.certificates.iter();
        page.add(
            "certificate_days_left",
            "Whole days until the certificate expires; negative once it has.",
            certificates.map(|it| (vec![("file", &*it.file)], ConstGauge::new(it.days_left))),
        )?;
        let age = |lock: &Option<Lock>| ConstGauge::new(lock.as_ref().map_or(0, Lock::age_s));
        page.add(
            "lock_age_seconds",
            "Time for which the restart and reboot lock has been held; 0 if it is free.",
            self.lock.iter().map(|lock| (vec![], age(lock))),
        )?;
        let given_up = self.gates_given_up;
        page.add(
            "gate_gave_up",
            "Times that etcd stopped here after the gate's wait ran out.",
            given_up.map(|count| (vec![], ConstCounter::new(count))),
        )
    }

    fn add_node(&self, page: &mut Page) -> fmt::Result {
        let problems = &self.report.problems;
        page.add(
            "problems",
            "How many problems of the kind this node sees.",
            ProblemKind::ALL.map(|kind| {
                let count = problems.iter().filter(|it| it.kind == kind).count();
                (vec![("kind", kind.word())], ConstGauge::new(count))
            }),
        )?;
        page.add(
            "problem_info",
            "1 for each such problem, with its cause.",
            problems.iter().map(|it| {
                let vip = it.vip.as_deref().unwrap_or_default();
                let labels = vec![("kind", it.kind.word()), ("vip", vip), ("cause", &it.cause)];
                (labels, flag(true))
            }),
        )?;
        page.add(
            "log_lines_dropped",
            "Log lines that the journal did not take in time.",
            [(vec![], ConstCounter::new(self.lines_dropped))],
        )?;
        let ignored = self.ignored_by_reason.iter();
        page.add(
            "datagrams_ignored",
            "Datagrams that this node has ignored.",
            ignored.map(|&(reason, count)| (vec![("reason", reason)], ConstCounter::new(count))),
        )
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        self.add_vips(&mut page)?;
        self.add_etcd(&mut page)?;
        self.add_node(&mut page)
    }
}

impl Page<'_> {
    /// The encoder adds `_total` to the name of a counter.
    fn add<'a, M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, value) in samples {
            value.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

/// A VIP's series are repeated under the name of each VIP that follows it.
fn names(vip: &VipReport) -> impl Iterator<Item = &str> {
    let names = [&vip.name].into_iter().chain(&vip.followers);
    names.map(String::as_str)
}

fn flag(value: bool) -> ConstGauge {
    ConstGauge::new(value.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::election::Problem;
    use crate::vip::election::{Arming, Basis, Phase};

    /// Leaves out `holdfast_problems`, which has a sample for every kind.
    fn samples(report: Report, scrape: Scrape) -> Vec<String> {
        let report = report.into();
        let page = Scrape { report, ..scrape }.render().unwrap();
        let samples = page.lines().filter_map(|it| it.strip_prefix("holdfast_"));
        let samples = samples.filter(|it| !it.starts_with("problems"));
        samples.map(str::to_owned).collect()
    }

    #[test]
    fn a_label_stays_one_label() {
        let report = Report {
            problems: vec![Problem {
                kind: ProblemKind::Renamed,
                vip: None,
                cause: "a\"} 1\nb\\".into(),
            }],
            ..Report::default()
        };
        let expected = r#"problem_info{kind="renamed",vip="",cause="a\"} 1\nb\\"} 1"#;
        assert_eq!(samples(report, Scrape::default())[1], expected);
    }

    #[test]
    fn what_is_known_has_a_sample_and_what_is_unknown_has_none() {
        let armed = VipReport {
            name: "a".into(),
            arming: Arming::Armed { heir: "n2".into() },
            epoch: Some(7),
            ..VipReport::default()
        };
        let promised = VipReport {
            name: "b".into(),
            outlasts_etcd: true,
            phase: Phase::Carrying(Basis::PromisesAlone),
            ..VipReport::default()
        };
        let report = Report {
            vips: vec![armed, promised],
            ..Report::default()
        };
        let scrape = Scrape {
            renewals: vec![None; 2],
            gates_given_up: Some(2),
            lines_dropped: 3,
            ignored_by_reason: vec![("forged", 4)],
            ..Scrape::default()
        };
        let expected = [
            r#"vip_holder{vip="a"} 0"#,
            r#"vip_holder{vip="b"} 1"#,
            r#"vip_eligible{vip="a"} 0"#,
            r#"vip_eligible{vip="b"} 0"#,
            r#"vip_without_quorum{vip="a"} 0"#,
            r#"vip_without_quorum{vip="b"} 0"#,
            r#"vip_takeover_armed{vip="a"} 1"#,
            r#"vip_takeover_armed{vip="b"} 0"#,
            r#"vip_outlasts_etcd{vip="a"} 0"#,
            r#"vip_outlasts_etcd{vip="b"} 1"#,
            r#"vip_on_promises_alone{vip="a"} 0"#,
            r#"vip_on_promises_alone{vip="b"} 1"#,
            r#"vip_heir{vip="a",node="n2"} 1"#,
            r#"vip_epoch{vip="a"} 7"#,
            r#"vip_moves_total{vip="a"} 6"#,
            "etcd_up 0",
            "gate_gave_up_total 2",
            "log_lines_dropped_total 3",
            r#"datagrams_ignored_total{reason="forged"} 4"#,
        ];
        assert_eq!(samples(report, scrape), expected);
    }

    #[test]
    fn the_page_has_every_series_that_the_alerts_use() {
        let page = Scrape::default().render().unwrap();
        let alerts = include_str!("../../../../monitoring/alerts.yml");
        let words = alerts.split(|it: char| !it.is_ascii_lowercase() && it != '_');
        for series in words.filter(|it| it.starts_with("holdfast_")) {
            assert!(page.contains(&format!("# TYPE {series} ")), "{series}");
        }
    }
}
