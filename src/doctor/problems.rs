//! This module gathers the problems that `status`, `doctor` and `upgrade-check` report, with or
//! without a daemon.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::status::network;
use super::summary::Severity;
use crate::config::model::Cluster;
use crate::sys::network::Network;
use crate::vip::daemon::control::Request;
use crate::vip::election::{Problem, ProblemKind, Report, cluster_problems, off_subnet};
use crate::vip::store::{Claim, Snapshot, Store};

/// A handover, or a false suspicion, is over well within this time.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// `seen` is `None` if etcd does not answer, and `daemon` if this node's daemon does not.
pub fn gather(
    cluster: &Cluster,
    host: &str,
    network: &Network,
    seen: Option<&Snapshot>,
    daemon: Option<&Report>,
) -> Vec<Problem> {
    let mut problems = seen.map_or_else(Vec::new, |seen| {
        cluster_problems(cluster, seen, |address, claim| {
            is_alive(seen, address, claim, daemon)
        })
    });
    if let Some(node) = cluster.node(host) {
        problems.extend(off_subnet(cluster, &node.name, network));
    }
    let is_new = |it: &&Problem| !it.kind.is_cluster_wide() && it.kind != ProblemKind::OffSubnet;
    let reported = daemon.iter().flat_map(|it| &it.problems);
    problems.extend(reported.filter(is_new).cloned());
    problems.sort_by_key(|it| Severity::of(it.kind));
    problems
}

/// Judges the holder of an unreleased claim.
///
/// A holder whose claim lists peers can carry on their promises, with no presence in etcd. A peer
/// that stopped hearing it would challenge it, and this node's daemon may hear it now.
fn is_alive(seen: &Snapshot, address: IpAddr, claim: &Claim, daemon: Option<&Report>) -> bool {
    let is_present = |node| seen.nodes.contains_key(node);
    if !seen.challenges.contains_key(&address) {
        return is_present(&claim.holder) || claim.peers().iter().any(is_present);
    }
    let mut vips = daemon
        .iter()
        .filter(|it| it.in_touch)
        .flat_map(|it| &it.vips);
    !claim.peers().is_empty()
        && vips.any(|it| it.name == claim.vip && it.holder.as_ref() == Some(&claim.holder))
}

/// Returns the problems that [`gather`] finds, without those that pass in a moment.
pub async fn lasting(cluster: &Cluster, host: &str) -> Result<Vec<Problem>> {
    let store = Store::new(cluster, host);
    let started = Instant::now();
    loop {
        let (seen, daemon) = tokio::join!(store.read(), Request::Report.send());
        let (seen, report) = (seen.as_deref().ok(), daemon.report());
        let problems = gather(cluster, host, &network()?, seen, report.as_ref());
        let may_pass = |it: &Problem| Severity::of(it.kind) == Severity::Outage;
        if started.elapsed() >= SETTLING_TIME || !problems.iter().any(may_pass) {
            return Ok(problems);
        }
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site::{NODES, records, site, stored};
    use crate::vip::election::VipReport;

    #[test]
    fn a_holder_with_no_presence_is_alive_only_while_its_peers_vouch_for_it() {
        let cluster = site(1, "");
        let address = cluster.vips[0].addresses[0];
        let mut seen = records(&cluster, &["n1"], &[]);
        seen.nodes.remove("n1");
        let mut claim = seen.claim(address).unwrap().clone();
        assert!(!is_alive(&seen, address, &claim, None));

        claim.set_terms(claim.release_after(), None, NODES.map(str::to_owned).into());
        assert!(is_alive(&seen, address, &claim, None));
        let mut deserted = seen.clone();
        deserted.nodes.clear();
        assert!(!is_alive(&deserted, address, &claim, None));

        seen.challenges.insert(address, stored(Default::default()));
        let hearing = |holder: Option<&str>| Report {
            in_touch: true,
            vips: vec![VipReport {
                name: claim.vip.clone(),
                holder: holder.map(str::to_owned),
                ..VipReport::default()
            }],
            ..Report::default()
        };
        assert!(is_alive(&seen, address, &claim, Some(&hearing(Some("n1")))));
        assert!(!is_alive(&seen, address, &claim, Some(&hearing(None))));
    }
}
