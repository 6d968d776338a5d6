//! Whatever leaves a VIP unserved or at risk, with what to do about it.

use anyhow::Result;

use super::{Finding, problems};
use crate::config::Cluster;
use crate::vip::election::{Problem, ProblemKind};

pub async fn examine(cluster: &Cluster, host: &str) -> Result<Vec<Finding>> {
    let finding = |it: Problem| Finding::new(it.kind.word(), it.to_string(), fix(it.kind));
    let problems = problems::lasting(cluster, host).await?;
    Ok(problems.into_iter().map(finding).collect())
}

fn fix(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::NoHolder => {
            "remove that cause on one candidate; `holdfast status` there says more"
        }
        ProblemKind::AddressMissing => {
            "remove that cause on the holder, or on another candidate, to which the VIP then moves"
        }
        ProblemKind::DuplicateName => {
            "give each host its own name and [[node]], and restart holdfast-vip.service on the renamed one"
        }
        ProblemKind::OffSubnet => {
            "correct the address or `interface`; if a route leads here on purpose, use `--ignore off-subnet`"
        }
        ProblemKind::AddressConflict => {
            "remove the address from that machine, or give the VIP another"
        }
        ProblemKind::StateNotSaved => "make room under /run; until then this node takes no VIP",
        ProblemKind::HookFailed => {
            "`journalctl -u holdfast-vip` has its output; this finding ends when it next succeeds"
        }
        ProblemKind::Unknown => "see `journalctl -u holdfast-vip`",
    }
}
