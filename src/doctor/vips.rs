//! The doctor reports each problem that leaves a VIP unserved or at risk, with its fix.

use anyhow::Result;

use super::{Finding, problems};
use crate::config::model::Cluster;
use crate::names::DAEMON_UNIT;
use crate::vip::election::{Problem, ProblemKind};

pub async fn examine(cluster: &Cluster, host: &str) -> Result<Vec<Finding>> {
    let finding = |it: Problem| Finding::new(it.kind.word(), it.to_string(), fix(it.kind));
    let problems = problems::lasting(cluster, host).await?;
    Ok(problems.into_iter().map(finding).collect())
}

fn fix(kind: ProblemKind) -> String {
    let journal = format!(
        "`journalctl -u {}`",
        DAEMON_UNIT.trim_end_matches(".service")
    );
    match kind {
        ProblemKind::NoHolder => {
            "remove that cause on one candidate; `holdfast status` there says more".into()
        }
        ProblemKind::AddressMissing => {
            "remove that cause on the holder, or on another candidate, to which the VIP then moves".into()
        }
        ProblemKind::DuplicateName => format!(
            "give each host its own name and [[node]], and restart {DAEMON_UNIT} on the renamed one"
        ),
        ProblemKind::OffSubnet => {
            "correct the address or `interface`; if a route leads here on purpose, use `--ignore off-subnet`".into()
        }
        ProblemKind::AddressConflict => {
            "remove the address from that machine, or give the VIP another; if it is a forced node, let it reach etcd".into()
        }
        ProblemKind::StateNotSaved => "make room under /run; until then this node takes no VIP".into(),
        ProblemKind::HookFailed => {
            format!("{journal} has its output; this finding ends when it next succeeds")
        }
        ProblemKind::CheckNeverPassed => {
            format!("{journal} says why it fails; correct it, and try the result with `holdfast plan`")
        }
        ProblemKind::CheckCannotRun => "remove that cause; the check then runs with no restart".into(),
        ProblemKind::WithoutQuorum => "bring etcd's other members back; this then ends by itself".into(),
        ProblemKind::TiebreakerSilent => {
            "make `tiebreaker` a neighbour on the VIP's link that is always on, such as the gateway".into()
        }
        ProblemKind::RouteMissing => "repair that link, or correct the entry under [[vip.route]] or [[vip.rule]]; until then a node that can route is preferred".into(),
        ProblemKind::UnitFailed => "`systemctl status` of that unit says why; until it starts here, a healthier node is preferred".into(),
        ProblemKind::MacUnused => "let the fence load, use an interface that can receive for a second MAC, or remove `mac`".into(),
        ProblemKind::Renamed => "give the host its name back, or give its [[node]] the new one and roll that out".into(),
        ProblemKind::Unknown => format!("see {journal}"),
    }
}
