//! This module tells how far each VIP is ready for a crash of its holder and for an outage of etcd,
//! and what to do about one that is not.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Finding;
use crate::config::model::{Cluster, Vip};
use crate::vip::daemon::journal::list;
use crate::vip::election::VipReport;
use crate::vip::store::{Reason, ReasonKind, Snapshot, Store, Unarmed, in_words};

const POLL: Duration = Duration::from_millis(250);
/// A long promise, or a move of etcd's leadership, is over within `release_after` and this margin.
const MARGIN: Duration = Duration::from_secs(2);

/// This is part of the JSON of `status`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct ArmingStatus {
    pub heir: Option<String>,
    pub armed: bool,
    pub outlasts_etcd: bool,
    /// Only the holder's own daemon can tell this.
    pub on_promises_alone: bool,
    pub unarmed: Reasons,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Reasons {
    pub takeover: Option<String>,
    pub outage: Option<String>,
    /// This says what to do about the first of those two that there is.
    #[serde(skip)]
    pub fix: Option<String>,
}

impl From<&Unarmed> for Reasons {
    fn from(unarmed: &Unarmed) -> Self {
        let mut lacks = [&unarmed.takeover, &unarmed.outage].into_iter();
        Self {
            fix: lacks.find(|it| !it.is_empty()).map(|it| fix(it)),
            takeover: in_words(&unarmed.takeover),
            outage: in_words(&unarmed.outage),
        }
    }
}

impl ArmingStatus {
    /// Goes by the daemon if it carries the VIP or if etcd cannot be read, and otherwise by the
    /// records.
    pub fn new(
        index: usize,
        vip: &Vip,
        seen: Option<&Snapshot>,
        daemon: Option<&VipReport>,
    ) -> Self {
        match (daemon, seen) {
            (Some(report), _)
                if report.phase.is_carried() && report.phase.has_claim() || seen.is_none() =>
            {
                Self {
                    heir: report.arming.heir().map(str::to_owned),
                    armed: report.arming.is_armed(),
                    outlasts_etcd: report.outlasts_etcd,
                    on_promises_alone: report.phase.is_on_promises_alone(),
                    unarmed: Reasons::from(&report.unarmed),
                }
            }
            _ => seen
                .and_then(|seen| Self::of_records(index, vip, seen))
                .unwrap_or_default(),
        }
    }

    fn of_records(index: usize, vip: &Vip, seen: &Snapshot) -> Option<Self> {
        let (_, claim) = seen.lead(&vip.addresses).filter(|(_, it)| !it.released)?;
        let unarmed = unarmed(index, vip, seen)?;
        Some(Self {
            heir: claim.heir().map(|it| it.node.clone()),
            armed: claim.heir().is_some() && unarmed.takeover.is_empty(),
            outlasts_etcd: !claim.peers().is_empty() && unarmed.outage.is_empty(),
            on_promises_alone: false,
            unarmed: Reasons::from(&unarmed),
        })
    }
}

/// Returns what the holder of `vip` says that it lacks, if it has a holder.
fn unarmed(index: usize, vip: &Vip, seen: &Snapshot) -> Option<Unarmed> {
    let (address, claim) = seen.lead(&vip.addresses).filter(|(_, it)| !it.released)?;
    let holder = &claim.holder;
    let offer = seen.offer(holder, index, address);
    let mut unarmed = offer.map(|it| it.unarmed.clone()).unwrap_or_default();
    // A holder that cannot reach etcd has bound its heir by a long promise.
    if claim.heir().is_some() && !seen.nodes.contains_key(holder) {
        let text = format!("its holder, {holder}, has no lease in etcd");
        unarmed.takeover.push(ReasonKind::NoLease.of(holder, text));
    }
    Some(unarmed)
}

/// Returns what [`judge`] finds, once any cause that ends by itself has had the time to.
pub async fn examine(cluster: &Cluster, host: &str) -> Vec<Finding> {
    let store = Store::new(cluster, host);
    let deadline = Instant::now() + cluster.timing.release_after() + MARGIN;
    let may_pass = |seen: &Snapshot| {
        let vips = cluster.vips.iter().enumerate();
        let lacking = vips.filter_map(|(index, vip)| unarmed(index, vip, seen));
        let mut kinds = lacking.flat_map(|it| it.takeover).map(|it| it.kind);
        kinds.any(|it| matches!(it, ReasonKind::LeadsEtcd | ReasonKind::LongPromise))
    };
    // An etcd that does not answer is a finding of its own.
    while let Ok(seen) = store.read().await {
        if Instant::now() >= deadline || !may_pass(&seen) {
            return judge(cluster, &seen);
        }
        sleep(POLL).await;
    }
    Vec::new()
}

/// VIPs that lack the same thing for the same reason make one finding.
pub fn judge(cluster: &Cluster, seen: &Snapshot) -> Vec<Finding> {
    let mut lacking: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let mut stranded = Vec::new();
    for (index, vip) in cluster.vips.iter().enumerate() {
        let Unarmed { takeover, outage } = unarmed(index, vip, seen).unwrap_or_default();
        for (kind, what, reasons) in [
            ("not-armed", "fast takeover is not armed", takeover),
            ("needs-etcd", "would not outlast an outage of etcd", outage),
        ] {
            if let Some(words) = in_words(&reasons) {
                let vips = lacking
                    .entry((kind, what, words, fix(&reasons)))
                    .or_default();
                vips.push(&vip.name);
            }
        }
        stranded.extend(stranded_claims(cluster, index, vip, seen));
    }
    let finding = |((kind, what, words, fix), vips): ((_, _, String, String), Vec<_>)| {
        Finding::new(kind, format!("{}: {what}: {words}", list(&vips)), fix)
    };
    lacking.into_iter().map(finding).chain(stranded).collect()
}

fn fix(reasons: &[Reason]) -> String {
    let fix = |reason: &Reason| match reason.kind {
        ReasonKind::NotRunning => "start holdfast on that node",
        ReasonKind::Silent => {
            "start that node, or open that UDP port in both directions between the candidates"
        }
        ReasonKind::NoTakeover => "upgrade holdfast and its overlays on that node",
        ReasonKind::OtherConfig => "give every node the same config",
        ReasonKind::LeadsEtcd => {
            "move the leadership to a third machine with `etcdctl move-leader`, or add a candidate"
        }
        ReasonKind::LongPromise => {
            "find out why etcd answers the holder late, or why holdfast keeps restarting on that node"
        }
        ReasonKind::NotEligible => "make that node eligible",
        ReasonKind::NoFence => {
            "install the current overlays on that node, and run it where it may load BPF programs"
        }
        ReasonKind::NoPort => {
            "stop the program that has that UDP port, or set another `port` under [cluster]"
        }
        ReasonKind::NoLease => {
            "if that node is up, `holdfast doctor` there says why it cannot reach etcd"
        }
        ReasonKind::NoProof => "add a [[vip.check]] with http = \"http://127.0.0.1:8008/primary\"",
        ReasonKind::ProofFails => "make that check pass on the holder",
        ReasonKind::OnlyCandidate => "add a node to the VIP's `candidates`",
        ReasonKind::Other => "remove that cause; `holdfast status` on the holder says more",
    };
    let mut fixes = Vec::from_iter(reasons.iter().map(fix));
    fixes.dedup();
    fixes.join("; ")
}

/// Finds the claims that a running candidate could take, were they not kept for nodes that are gone.
fn stranded_claims(cluster: &Cluster, index: usize, vip: &Vip, seen: &Snapshot) -> Option<Finding> {
    let is_stranded = |&address: &_| {
        let claim = seen.claim(address).filter(|it| !it.peers().is_empty())?;
        let offers = |node: &String| seen.offer(node, index, address).is_some();
        (vip.candidates.iter().any(offers) && !claim.peers().iter().any(offers))
            .then_some((address, claim))
    };
    let stranded: Vec<_> = vip.addresses.iter().filter_map(is_stranded).collect();
    let peers = stranded.first()?.1.peers().join(", ");
    let prefix = &cluster.etcd.prefix;
    let delete = |(address, _): &_| format!("`etcdctl del {prefix}/v1/vip/claim/{address}`");
    Some(Finding::new(
        "stranded-claim",
        format!(
            "{}: only {peers} may take its claim, and none of them runs holdfast with this VIP",
            vip.name
        ),
        format!(
            "start one of them; or, once you are sure that all of them are off, run {}",
            Vec::from_iter(stranded.iter().map(delete)).join(" and ")
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site::{records, site};
    use crate::vip::store::Heir;

    fn set_terms(seen: &mut Snapshot, heir: Option<&str>, peers: &[&str]) {
        for claim in seen.claims.values_mut() {
            let heir = heir.map(|node| Heir {
                node: node.to_owned(),
                token: 1,
            });
            let peers = peers.iter().map(ToString::to_string).collect();
            claim.value.set_terms(Duration::from_secs(6), heir, peers);
        }
    }

    fn set_reasons(seen: &mut Snapshot, takeover: &[ReasonKind], outage: &[ReasonKind]) {
        let reasons =
            |kinds: &[ReasonKind]| kinds.iter().map(|it| it.of("n2", "why".into())).collect();
        let presence = std::sync::Arc::make_mut(&mut seen.nodes.get_mut("n1").unwrap().value);
        for offer in &mut presence.offers {
            offer.unarmed = Unarmed {
                takeover: reasons(takeover),
                outage: reasons(outage),
            };
        }
    }

    #[test]
    fn a_machine_with_no_daemon_reads_the_arming_from_the_records() {
        let cluster = site(1, "");
        let mut seen = records(&cluster, &["n1"], &[]);
        let flags = |seen: &Snapshot| {
            let it = ArmingStatus::new(0, &cluster.vips[0], Some(seen), None);
            (it.heir, it.armed, it.outlasts_etcd)
        };
        assert_eq!(flags(&seen), (None, false, false));
        set_terms(&mut seen, Some("n2"), &["n1", "n2", "n3"]);
        assert_eq!(flags(&seen), (Some("n2".into()), true, true));
        set_reasons(&mut seen, &[ReasonKind::LongPromise], &[]);
        assert_eq!(flags(&seen), (Some("n2".into()), false, true));
        seen.nodes.remove("n1");
        assert_eq!(flags(&seen), (Some("n2".into()), false, true));
    }

    #[test]
    fn only_a_reason_that_the_holder_has_given_is_a_finding_and_many_vips_share_it() {
        let cluster = site(9, "");
        let mut seen = records(&cluster, &["n1"; 9], &[]);
        assert!(judge(&cluster, &seen).is_empty());

        let closed = ReasonKind::Silent;
        set_reasons(&mut seen, &[closed, ReasonKind::LeadsEtcd], &[closed]);
        let [outage, takeover] = &judge(&cluster, &seen)[..] else {
            panic!("expected two findings")
        };
        assert_eq!((outage.kind, takeover.kind), ("needs-etcd", "not-armed"));
        assert!(takeover.problem.starts_with("v0, v1, v2 and 6 more: "));
        assert!(
            takeover.fix.contains("open that UDP port") && takeover.fix.contains("move-leader")
        );
        assert!(!outage.fix.contains("move-leader"));
    }

    #[test]
    fn a_claim_is_stranded_only_if_a_running_candidate_is_shut_out_and_none_of_its_peers_runs() {
        let cluster = site(1, "");
        let fix = |seen: &Snapshot| {
            let mut findings = judge(&cluster, seen).into_iter();
            Some(findings.find(|it| it.kind == "stranded-claim")?.fix)
        };
        let mut seen = records(&cluster, &["old1"], &[]);
        set_terms(&mut seen, None, &["old1", "n3"]);
        assert_eq!(fix(&seen), None);

        seen.nodes.remove("n3");
        let delete = "etcdctl del /holdfast/v1/vip/claim/192.0.2.50";
        assert!(fix(&seen).unwrap().contains(delete));

        seen.nodes.clear();
        assert_eq!(fix(&seen), None);
    }
}
