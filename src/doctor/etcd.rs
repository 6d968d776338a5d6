//! The doctor checks that etcd answers, is the configured cluster, and can spare a member.

use super::Finding;
use crate::cluster::form;
use crate::config::model::Cluster;
use crate::etcd::{self, Etcd, Voter};
use crate::sys::site::names;

struct Facts {
    voters: etcd::Result<Vec<Voter>>,
    alarms: Vec<String>,
    has_tiebreaker: bool,
    /// These are the members that have no vote, if holdfast formed etcd.
    learners: Vec<String>,
    /// These are the voters of whichever cluster this node's own member is in, if it should have a
    /// member and that answers.
    local_voters: Option<Vec<Voter>>,
}

pub async fn examine(cluster: &Cluster, host: &str, is_member: bool) -> Vec<Finding> {
    if is_member && form::is_pending(cluster) {
        return vec![Finding::new(
            "not-formed",
            "this node's etcd has not been made a member of the cluster",
            "run `holdfast form`, which does it or says what stands in the way",
        )];
    }
    if is_member && form::lacks_data(cluster) {
        return vec![Finding::new(
            "no-data",
            "this node's etcd member has no data, and does not start without",
            "run `holdfast form`, which says what it waits for, or how to get the data back",
        )];
    }
    let configured = Etcd::new(cluster, host);
    let local = async {
        let mut local = is_member.then(|| Etcd::new(cluster, host))?;
        let id = local.follow_local_member().await?;
        local.voters(Some(id)).await.ok()
    };
    let (voters, alarms, mut learners, local_voters) = tokio::join!(
        configured.voters(None),
        configured.alarms(),
        configured.learners(),
        local
    );
    learners.retain(|_| cluster.etcd.form);
    judge(&Facts {
        voters,
        alarms: alarms.unwrap_or_default(),
        has_tiebreaker: cluster.timing.tiebreaker().is_some(),
        learners,
        local_voters,
    })
}

fn judge(facts: &Facts) -> Vec<Finding> {
    let voters = facts.voters.as_deref().unwrap_or_default();
    let is_known = |it: &Voter| voters.iter().any(|voter| voter.id == it.id);
    let local_voters = facts.local_voters.as_deref();
    let foreign = local_voters.filter(|local| !local.iter().any(is_known));
    let mut findings = Vec::new();
    match (&facts.voters, foreign) {
        (_, Some(local)) => findings.push(wrong_etcd(format!(
            "this node's etcd is not the configured cluster: its voters are [{}]",
            names(local.iter().map(|it| &it.name))
        ))),
        (Err(error), None) => findings.push(no_answer(error)),
        (Ok(_), None) => {}
    }
    if let count @ 1..3 = voters.len()
        && !facts.has_tiebreaker
    {
        findings.push(Finding::new(
            "too-few-voters",
            format!("etcd has too few voters, {count}, so any restart loses quorum"),
            "add members or promote learners until three vote; an [[etcd.witness]] will do. \
             Two nodes can have a `tiebreaker` instead",
        ));
    }
    let away = names(voters.iter().filter(|it| !it.healthy).map(|it| &it.name));
    if !away.is_empty() {
        findings.push(Finding::new(
            "voter-away",
            format!("these etcd voters are not healthy: {away}"),
            "read `journalctl -u etcd` there and start it; if its data is lost, replace it with \
             `holdfast member replace`, or with etcdctl if holdfast did not form etcd",
        ));
    }
    for name in &facts.learners {
        let problem = format!("the etcd member {name} has not finished joining, and has no vote");
        findings.push(Finding::new(
            "learner",
            problem,
            "run `holdfast form` on its machine",
        ));
    }
    findings.extend(facts.alarms.iter().map(|name| alarm(name)));
    findings
}

fn no_answer(error: &etcd::Error) -> Finding {
    let problem = error.to_string();
    match error {
        etcd::Error::Credentials(_) | etcd::Error::Denied | etcd::Error::MembersDenied => {
            Finding::new(
                "credentials",
                problem,
                "check the files and the user that [etcd] names",
            )
        }
        etcd::Error::WrongCluster(_) => wrong_etcd(problem),
        _ => Finding::new(
            "no-etcd",
            problem,
            "start etcd on most of its members, and check the firewall and [etcd] in the config",
        ),
    }
}

fn wrong_etcd(problem: String) -> Finding {
    let fix = "join it to the nodes' cluster; or name the right one with `endpoints` under [etcd]; \
               or, if it is a fresh etcd-server, set `form = true` there";
    Finding::new("wrong-etcd", problem, fix)
}

fn alarm(name: &str) -> Finding {
    let remedy = match name {
        "NOSPACE" => "run `etcdctl compact` and `etcdctl defrag`, or raise etcd's quota",
        _ => "replace the member that `etcdctl alarm list` names",
    };
    Finding::new(
        "alarm",
        format!("etcd has raised the alarm {name}, so no VIP can move"),
        format!("{remedy}; then run `etcdctl alarm disarm`"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(configured: &[u64], local: Option<&[u64]>, alarms: &[&str]) -> Vec<&'static str> {
        let voter = |&id| Voter {
            id,
            name: format!("n{id}"),
            healthy: true,
            local: false,
        };
        let facts = Facts {
            voters: Ok(configured.iter().map(voter).collect()),
            alarms: alarms.iter().map(ToString::to_string).collect(),
            has_tiebreaker: false,
            learners: Vec::new(),
            local_voters: local.map(|ids| ids.iter().map(voter).collect()),
        };
        judge(&facts).iter().map(|finding| finding.kind).collect()
    }

    #[test]
    fn a_healthy_cluster_elsewhere_does_not_hide_a_stray_local_member() {
        assert!(kinds(&[1, 2, 3], Some(&[1, 2, 3]), &[]).is_empty());
        assert!(kinds(&[1, 2, 3], None, &[]).is_empty());
        assert_eq!(kinds(&[1, 2, 3], Some(&[9]), &[]), ["wrong-etcd"]);
    }

    #[test]
    fn each_mistake_is_reported() {
        assert_eq!(
            kinds(&[1, 2], None, &["NOSPACE"]),
            ["too-few-voters", "alarm"]
        );
    }
}
