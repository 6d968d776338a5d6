//! This module gathers what `upgrade-check` reports. Its type is that command's JSON, so a release may
//! only add fields.

use anyhow::Result;
use serde::Serialize;

use super::status::{FORMAT, LockStatus, VoterStatus, is_here, network};
use super::{problems, takeover};
use crate::config::model::Cluster;
use crate::gate::Gate;
use crate::vip::election::{Problem, ProblemKind};
use crate::vip::store::Store;

#[derive(Serialize)]
pub struct UpgradeCheck {
    pub version: u32,
    pub safe: bool,
    pub problems: Vec<String>,
    /// These problems of the VIPs are no reason to put an upgrade off.
    pub warnings: Vec<String>,
    pub voters: Vec<VoterStatus>,
    pub lock: Option<LockStatus>,
    pub alarms: Vec<String>,
    /// Only those that this node carries are listed.
    pub vips: Vec<String>,
}

pub async fn check(cluster: &Cluster, host: &str) -> Result<UpgradeCheck> {
    let mut gate = Gate::new(cluster, host);
    let store = Store::new(cluster, host);
    let (survey, found, seen) = tokio::join!(
        gate.survey(),
        problems::lasting(cluster, host),
        store.read()
    );
    let unarmed = seen.iter().flat_map(|seen| takeover::judge(cluster, seen));
    let network = network()?;
    let is_blocking = |it: &Problem| {
        matches!(
            it.kind,
            ProblemKind::NoHolder | ProblemKind::DuplicateName | ProblemKind::CheckNeverPassed
        )
    };
    let (blocking, minor): (Vec<_>, Vec<_>) = found?.into_iter().partition(is_blocking);
    let mut problems = survey.objections(cluster.timing.tiebreaker().is_some());
    problems.extend(blocking.iter().map(Problem::to_string));
    let warnings = minor.iter().map(Problem::to_string);
    let warnings = warnings.chain(unarmed.map(|it| it.problem)).collect();
    Ok(UpgradeCheck {
        version: FORMAT,
        safe: problems.is_empty(),
        problems,
        warnings,
        voters: survey.voters.into_iter().map(VoterStatus::from).collect(),
        lock: survey.lock.map(LockStatus::new),
        alarms: survey.alarms,
        vips: cluster
            .vips
            .iter()
            .filter(|vip| is_here(vip, &network))
            .flat_map(|vip| vip.parts.iter().map(|it| it.name.clone()))
            .collect(),
    })
}
