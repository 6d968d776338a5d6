//! Sums a site's status up in one line, and finds the nodes that differ from the rest. It is pure.

use std::collections::BTreeMap;

use serde::Serialize;

use super::files::WARNING_DAYS;
use super::status::{NodeStatus, Status};
use crate::config::model::Cluster;
use crate::vip::daemon::journal::list;
use crate::vip::election::ProblemKind;
use crate::vip::follows_a_key;

/// This is part of the JSON of `status`.
#[derive(Default, Serialize)]
pub struct Summary {
    pub health: Health,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Ok,
    /// Every VIP is served, but the site would not bear the faults that it should.
    Degraded,
    /// Some VIP is not served, or this machine cannot tell.
    Critical,
}

/// The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    Outage,
    /// Two machines may answer for an address.
    Danger,
    Fault,
    /// The site may well be meant to be this way.
    Note,
}

impl Severity {
    pub(super) fn of(kind: ProblemKind) -> Self {
        use ProblemKind::*;
        match kind {
            NoHolder | AddressMissing => Self::Outage,
            WithoutQuorum | AddressConflict | DuplicateName => Self::Danger,
            OffSubnet => Self::Note,
            _ => Self::Fault,
        }
    }
}

pub fn of(status: &Status, cluster: &Cluster) -> Summary {
    let (health, causes) = match (outages(status), risks(status, cluster)) {
        (outages, _) if !outages.is_empty() => (Health::Critical, outages),
        (_, risks) if !risks.is_empty() => (Health::Degraded, risks),
        _ => (Health::Ok, vec![all_is_well(status)]),
    };
    let more = match causes.len() - 1 {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    let word = format!("{health:?}").to_uppercase();
    Summary {
        health,
        text: format!("{word}: {}{more}", causes[0]),
    }
}

fn all_is_well(status: &Status) -> String {
    let served = match &status.vips[..] {
        [] => "the site has no VIP".to_owned(),
        [vip] => format!(
            "{} is on {}",
            vip.name,
            vip.holder.as_deref().unwrap_or_default()
        ),
        vips => format!("all {} VIPs are served", vips.len()),
    };
    format!("{served}, and every node runs")
}

fn outages(status: &Status) -> Vec<String> {
    let problems = status.problems.iter();
    let unserved = problems.filter(|it| Severity::of(it.kind) == Severity::Outage);
    let mut outages = Vec::from_iter(unserved.map(ToString::to_string));
    let elsewhere = status.vips.iter().filter(|it| !it.carried_here);
    let elsewhere = Vec::from_iter(elsewhere.map(|it| it.name.as_str()));
    if !status.etcd.reachable && !elsewhere.is_empty() {
        outages.push(format!(
            "etcd does not answer, so no VIP can move, and this machine cannot tell who carries {}",
            list(&elsewhere)
        ));
    }
    outages
}

fn risks(status: &Status, cluster: &Cluster) -> Vec<String> {
    let problems = |severity| {
        let problems = status.problems.iter();
        let meant = problems.filter(move |it| Severity::of(it.kind) == severity);
        meant.map(ToString::to_string)
    };
    let mut risks = Vec::from_iter(problems(Severity::Danger));
    if !status.etcd.reachable {
        risks.push("etcd does not answer, so no VIP can move".to_owned());
    }
    for alarm in &status.etcd.alarms {
        risks.push(format!("etcd has raised the alarm {alarm}"));
    }
    risks.extend(problems(Severity::Fault));
    let away = status.nodes.iter().filter(|it| !it.present);
    risks.extend(
        away.map(|it| format!("{} is not running holdfast, or cannot reach etcd", it.name)),
    );
    let peers = status.nodes.iter().filter(|it| it.name != status.node);
    risks.extend(peers.filter_map(|it| it.impairment.clone()));
    let unhealthy = status
        .voters
        .iter()
        .filter(|it| !it.healthy && status.etcd.reachable);
    risks.extend(unhealthy.map(|it| format!("etcd voter {} is not healthy", it.name)));
    let leaders = status.vips.iter().filter(|it| it.follows.is_none());
    for (vip, state) in cluster.vips.iter().zip(leaders) {
        let is_standby = |it: &NodeStatus| {
            Some(&it.name) != state.holder.as_ref() && it.ready_for.contains(&vip.name)
        };
        // A VIP that follows a key has one eligible node by design.
        let needs_one = vip.candidates.len() > 1 && !follows_a_key(vip) && status.etcd.reachable;
        if needs_one && !status.nodes.iter().any(is_standby) {
            risks.push(format!("no other node is ready to take {}", vip.name));
        } else if let Some(why) = &state.arming.unarmed.takeover {
            risks.push(format!("fast takeover of {} is not armed: {why}", vip.name));
        }
    }
    if (1..3).contains(&status.voters.len()) && status.tiebreaker.is_none() {
        risks.push("etcd cannot lose a member".to_owned());
    }
    let expiring = status
        .certificates
        .iter()
        .filter(|it| it.days_left < WARNING_DAYS);
    risks.extend(expiring.map(|it| format!("{} has {} days left", it.file, it.days_left)));
    risks.extend(status.differences.iter().cloned());
    risks.extend(problems(Severity::Note));
    risks
}

/// Returns a sentence for each group of running nodes that differs from the largest group.
pub fn differences(nodes: &[NodeStatus]) -> Vec<String> {
    let program = |node: &NodeStatus| match &node.versions {
        Some(it) => Some(format!("holdfast {}", it.holdfast)),
        None => Some("an older holdfast".to_owned()),
    };
    let config = |node: &NodeStatus| {
        node.versions
            .as_ref()
            .map(|it| format!("config {} ({})", it.package, it.config))
    };
    [minorities(nodes, program), minorities(nodes, config)].concat()
}

fn minorities(nodes: &[NodeStatus], of: impl Fn(&NodeStatus) -> Option<String>) -> Vec<String> {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for node in nodes.iter().filter(|it| it.present) {
        if let Some(value) = of(node) {
            groups.entry(value).or_default().push(&node.name);
        }
    }
    let Some((usual, most)) = groups.iter().max_by_key(|(_, nodes)| nodes.len()) else {
        return Vec::new();
    };
    let others = groups.iter().filter(|(value, _)| *value != usual);
    let most = list(most);
    others
        .map(|(value, nodes)| format!("{value} runs on {}, and {usual} on {most}", list(nodes)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::store::Versions;

    #[test]
    fn only_the_running_nodes_that_differ_from_most_are_named() {
        let node = |name: &str, present, config: Option<&str>| NodeStatus {
            name: name.to_owned(),
            present,
            ready_for: Vec::new(),
            reason: None,
            not_ready_for: BTreeMap::new(),
            impairment: None,
            versions: config.map(|it| Versions {
                holdfast: "2".into(),
                package: "1".into(),
                config: it.into(),
            }),
        };
        let mut nodes = vec![
            node("a", true, Some("x")),
            node("b", true, Some("x")),
            node("c", false, None),
        ];
        assert!(differences(&nodes).is_empty());
        nodes.extend([node("d", true, Some("y")), node("e", true, None)]);
        let expected = [
            "an older holdfast runs on e, and holdfast 2 on a, b, d",
            "config 1 (y) runs on d, and config 1 (x) on a, b",
        ];
        assert_eq!(differences(&nodes), expected);
    }
}
