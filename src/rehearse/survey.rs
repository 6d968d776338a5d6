//! Asks the machines how they are, and waits for them to come to rest.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;

use super::lab::Output;
use super::site::Machine;
use super::stage::{Stage, each};
use super::units::{KINDS, SHOW, Snapshot};
use super::verdict::Installed;
use crate::config::model::Cluster;

const ASK_EVERY: Duration = Duration::from_millis(500);

/// The part of `holdfast status --json` that counts here, from any release.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    lock: Option<serde_json::Value>,
    pub vips: Vec<VipStatus>,
    nodes: Vec<NodeStatus>,
    voters: Vec<VoterStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VipStatus {
    pub name: String,
    holder: Option<String>,
    state: String,
    pub armed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    name: String,
    present: bool,
    ready_for: Vec<String>,
}

#[derive(Deserialize)]
struct VoterStatus {
    healthy: bool,
}

impl Status {
    /// A VIP is armed only while its holder has a fence. A config cannot show that, since an earlier
    /// release may have none, and a node may be unable to load it.
    pub fn fenced_addresses(&self, cluster: Option<&Cluster>) -> BTreeSet<IpAddr> {
        let armed = self.vips.iter().filter(|it| it.armed);
        let vips = armed.filter_map(|it| cluster?.vip(&it.name));
        vips.flat_map(|it| it.addresses.iter().copied()).collect()
    }

    pub fn is_ready(&self, node: &str, vip: &str) -> bool {
        let mut own = self.nodes.iter().filter(|it| it.name == node);
        own.any(|it| it.ready_for.iter().any(|it| it == vip))
    }
}

impl Stage<'_> {
    /// Waits until systemd has no job, etcd is whole, every node takes part, every VIP is held, and
    /// `is_enough` agrees. If `limit` passes first, it returns false.
    pub async fn settle(
        &self,
        cluster: Option<&Cluster>,
        limit: Duration,
        is_enough: impl Fn(&Status) -> bool,
    ) -> Result<bool> {
        let deadline = Instant::now() + limit;
        loop {
            let is_idle = self.jobs().await?.is_empty();
            let status = self.status(cluster).await?;
            let is_whole =
                cluster.is_none_or(|it| self.is_whole(&status, it) && is_enough(&status));
            if is_idle && is_whole || Instant::now() > deadline {
                return Ok(is_idle && is_whole);
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Returns what `command` prints on each of the site's own machines.
    async fn on_each(&self, command: &[&str]) -> Result<Vec<String>> {
        each(self.site.own(), async |it| {
            self.lab.on(&it.id, command).await
        })
        .await
    }

    /// Returns a line for each job that a machine's systemd has not finished.
    async fn jobs(&self) -> Result<Vec<String>> {
        let command = ["systemctl", "list-jobs", "--no-legend"];
        let mut lines = Vec::new();
        for (machine, jobs) in self.site.own().zip(self.on_each(&command).await?) {
            let line = |job| format!("{}: job {job}", machine.name);
            lines.extend(jobs.lines().map(line));
        }
        Ok(lines)
    }

    /// Returns what the machines say is keeping them busy.
    pub async fn complaint(&self, cluster: Option<&Cluster>) -> Result<Vec<String>> {
        let mut lines = self.jobs().await?;
        if let Some(cluster) = cluster {
            lines.extend(self.ask(cluster, &[]).await?.lines().map(str::to_owned));
        }
        Ok(lines)
    }

    fn is_whole(&self, status: &Status, cluster: &Cluster) -> bool {
        let is_present = |node: &Machine| {
            status
                .nodes
                .iter()
                .any(|it| it.name == node.name && it.present)
        };
        status.lock.is_none()
            && status.voters.iter().all(|it| it.healthy)
            && self.nodes_of(cluster).all(is_present)
            && status.vips.iter().all(|it| it.state == "held")
    }

    /// Returns the machines that are nodes of `cluster`, which may be the new release's.
    fn nodes_of(&self, cluster: &Cluster) -> impl Iterator<Item = &Machine> {
        self.site
            .nodes()
            .filter(|node| cluster.nodes.iter().any(|it| it.name == node.name))
    }

    /// Runs `holdfast status` on a node. It fails when it finds a problem, and prints all the same.
    async fn ask(&self, cluster: &Cluster, options: &[&str]) -> Result<Output> {
        let node = self
            .nodes_of(cluster)
            .next()
            .unwrap_or(&self.site.machines[0]);
        let command = [&["holdfast", "status"], options].concat();
        self.lab.try_on(&node.id, &command).await
    }

    pub async fn status(&self, cluster: Option<&Cluster>) -> Result<Status> {
        let Some(cluster) = cluster else {
            return Ok(Status::default());
        };
        let answer = self.ask(cluster, &["--json"]).await?;
        Ok(serde_json::from_str(&answer.stdout).unwrap_or_default())
    }

    /// Puts each VIP with failback where it would go by itself, so that it does not go there during
    /// the upgrade.
    pub async fn fail_back(&self, cluster: &Cluster) -> Result<()> {
        let status = self.status(Some(cluster)).await?;
        for vip in cluster.vips.iter().filter(|it| it.failback.is_some()) {
            let best = (vip.candidates.iter()).find(|it| status.is_ready(it, &vip.name));
            let is_there = status
                .vips
                .iter()
                .any(|it| it.name == vip.name && it.holder.as_ref() == best);
            let node = self.site.nodes().find(|it| Some(&it.name) == best);
            if let Some(node) = node.filter(|_| !is_there) {
                let command = ["holdfast", "promote", &vip.name];
                self.lab.on(&node.id, &command).await?;
            }
        }
        Ok(())
    }

    /// Returns each machine's units. systemd forgets one that has stopped, unless `earlier` names it.
    pub async fn units(&self, earlier: &[Snapshot]) -> Result<Vec<Snapshot>> {
        let known =
            BTreeSet::from_iter(earlier.iter().flat_map(Snapshot::names).map(String::as_str));
        let mut command = [SHOW.as_slice(), &KINDS].concat();
        command.extend(known);
        let shown = self.on_each(&command).await?;
        Ok(shown.iter().map(|it| Snapshot::parse(it)).collect())
    }

    /// Makes systemd see which unit files are gone, as the next upgrade of any service would.
    pub async fn reload_systemd(&self) -> Result<()> {
        let command = ["systemctl", "daemon-reload"];
        self.on_each(&command).await.map(drop)
    }

    /// Returns the version of each package that is fully installed, for each machine.
    pub async fn packages(&self) -> Result<Vec<Installed>> {
        let format = "--showformat=${Package} ${Version} ${db:Status-Status}\\n";
        let listed = self.on_each(&["dpkg-query", "--show", format]).await?;
        let installed = |text: &String| text.lines().filter_map(package).collect();
        Ok(listed.iter().map(installed).collect())
    }

    pub async fn journal(&self, machine: &Machine, unit: &str) -> Result<Vec<String>> {
        let unit = format!("--unit={unit}");
        let command = ["journalctl", "--quiet", "--no-hostname", "--lines=8", &unit];
        Ok(self.lab.try_on(&machine.id, &command).await?.end())
    }
}

fn package(line: &str) -> Option<(String, String)> {
    let (name, rest) = line.split_once(' ')?;
    let version = match rest.split_once(' ')? {
        (_, "config-files" | "not-installed") => return None,
        (version, "installed") => version.to_owned(),
        (version, state) => format!("{version} ({state})"),
    };
    Some((name.to_owned(), version))
}
