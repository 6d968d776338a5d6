//! `holdfast doctor` finds the usual mistakes on a node, and gives the fix for each. It changes
//! nothing.
//!
//! Each module gathers the facts of one subject, and judges them in a pure function.

mod commands;
mod etcd;
mod exposure;
mod files;
mod links;
mod neighbours;
mod networkd;
mod problems;
mod rivals;
mod run;
pub mod status;
mod summary;
pub mod takeover;
mod units;
pub mod upgrade;
mod vips;

use anyhow::Result;
use serde::Serialize;

use crate::config::Keepalived;
use crate::config::model::Cluster;
use crate::sys::site::names;
use crate::vip::vips_for;

/// This type is the command's JSON, so a release may only add fields.
#[derive(Serialize)]
pub struct Diagnosis {
    pub version: u32,
    pub node: String,
    pub healthy: bool,
    pub findings: Vec<Finding>,
    /// A suggestion is no mistake, so it leaves the node healthy.
    pub suggestions: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// The kind is one of the fixed words that `docs/operating.md` lists.
    pub kind: &'static str,
    pub problem: String,
    pub fix: String,
}

const FORMAT: u32 = 1;

pub async fn examine(cluster: &Cluster, host: &str) -> Result<Diagnosis> {
    let node = cluster.node(host);
    let is_member = cluster.etcd.members.iter().any(|member| member.is(host));
    if node.is_none() && !is_member {
        return Ok(Diagnosis::new(host, vec![unknown_host(cluster, host)]));
    }
    let mine = node.iter().flat_map(|node| vips_for(cluster, &node.name));
    let mine: Vec<_> = mine.collect();

    let (mut findings, mut suggestions) = (Vec::new(), Vec::new());
    if let Some(node) = node {
        suggestions = neighbours::suggest(cluster, &node.name, &mine).await?;
        findings.extend(links::examine(cluster, node).await?);
        findings.extend(networkd::examine(cluster, &mine, &node.name)?);
        findings.extend(run::examine(cluster, &mine)?);
    }
    findings.extend(rivals::examine(&cluster.vips, host)?);
    findings.extend(files::examine(cluster, &mine, is_member)?);
    findings.extend(commands::examine(&mine)?);
    let (of_etcd, of_vips, of_takeover, of_exposure) = tokio::join!(
        etcd::examine(cluster, host, is_member),
        vips::examine(cluster, host),
        takeover::examine(cluster, host),
        exposure::examine(cluster, host)
    );
    findings.extend(of_etcd);
    findings.extend(units::examine(cluster, node.is_some(), is_member)?);
    findings.extend(of_vips?);
    findings.extend(of_takeover);
    findings.extend(of_exposure);
    Ok(Diagnosis {
        suggestions,
        ..Diagnosis::new(host, findings)
    })
}

pub fn examine_keepalived(keepalived: &Keepalived, host: &str) -> Result<Diagnosis> {
    Ok(Diagnosis::new(host, units::examine_keepalived(keepalived)?))
}

fn unknown_host(cluster: &Cluster, host: &str) -> Finding {
    let known = names(cluster.nodes.iter().map(|it| &it.name));
    Finding::new(
        "unknown-host",
        format!("the config does not name this host, {host}"),
        format!("add a [[node]] for it, or give the host one of the names {known}"),
    )
}

impl Diagnosis {
    pub fn without(mut self, kinds: &[String]) -> Self {
        let is_wanted = |it: &Finding| !kinds.iter().any(|kind| kind == it.kind);
        self.findings.retain(is_wanted);
        self.suggestions.retain(is_wanted);
        self.healthy = self.findings.is_empty();
        self
    }

    fn new(host: &str, findings: Vec<Finding>) -> Self {
        Self {
            version: FORMAT,
            node: host.to_owned(),
            healthy: findings.is_empty(),
            findings,
            suggestions: Vec::new(),
        }
    }
}

impl Finding {
    fn new(kind: &'static str, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            problem: problem.into(),
            fix: fix.into(),
        }
    }
}
