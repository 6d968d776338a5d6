//! This module gathers the problems that `status`, `doctor` and `upgrade-check` report, with or
//! without a daemon.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use crate::config::Cluster;
use crate::sys::netlink;
use crate::sys::network::Network;
use crate::vip::daemon::control::Request;
use crate::vip::election::{Problem, ProblemKind, Report, cluster_problems, off_subnet};
use crate::vip::store::{Snapshot, Store};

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
            seen.nodes.contains_key(&claim.holder) && !seen.challenges.contains_key(&address)
        })
    });
    if let Some(node) = cluster.node(host) {
        problems.extend(off_subnet(cluster, &node.name, network));
    }
    let is_new = |it: &&Problem| !it.kind.is_cluster_wide() && it.kind != ProblemKind::OffSubnet;
    problems.extend(
        daemon
            .iter()
            .flat_map(|it| &it.problems)
            .filter(is_new)
            .cloned(),
    );
    problems
}

/// Returns the problems that [`gather`] finds, without those that pass in a moment.
pub async fn lasting(cluster: &Cluster, host: &str) -> Result<Vec<Problem>> {
    let store = Store::new(cluster, host);
    let started = Instant::now();
    loop {
        let (seen, daemon) = tokio::join!(store.read(), Request::Report.send());
        let network = netlink::network().context("cannot list this node's addresses")?;
        let problems = gather(
            cluster,
            host,
            &network,
            seen.as_deref().ok(),
            daemon.report().as_ref(),
        );
        let may_pass =
            |it: &Problem| matches!(it.kind, ProblemKind::NoHolder | ProblemKind::AddressMissing);
        if started.elapsed() >= SETTLING_TIME || !problems.iter().any(may_pass) {
            return Ok(problems);
        }
        sleep(POLL).await;
    }
}
