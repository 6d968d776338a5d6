//! Asks the machines how they are, and waits for them to come to rest.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;

use super::lab::Output;
use super::site::Machine;
use super::stage::{Stage, each};
use super::units::{KINDS, PROPERTIES, Snapshot};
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
            let is_whole = match cluster {
                Some(cluster) => {
                    let status = self.status(cluster).await?;
                    self.is_whole(&status, cluster) && is_enough(&status)
                }
                None => true,
            };
            if is_idle && is_whole || Instant::now() > deadline {
                return Ok(is_idle && is_whole);
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Returns a line for each job that a machine's systemd has not finished.
    pub async fn jobs(&self) -> Result<Vec<String>> {
        let lines = each(self.site.own(), async |machine| {
            let jobs = self
                .lab
                .run(&["on", &machine.id, "systemctl", "list-jobs", "--no-legend"])
                .await?;
            Ok(Vec::from_iter(
                jobs.lines()
                    .map(|job| format!("{}: job {job}", machine.name)),
            ))
        });
        Ok(lines.await?.concat())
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
    pub fn nodes_of(&self, cluster: &Cluster) -> impl Iterator<Item = &Machine> {
        self.site
            .nodes()
            .filter(|node| cluster.nodes.iter().any(|it| it.name == node.name))
    }

    /// Runs `holdfast status` on a node. It fails when it finds a problem, and prints all the same.
    pub async fn ask(&self, cluster: &Cluster, options: &[&str]) -> Result<Output> {
        let node = self
            .nodes_of(cluster)
            .next()
            .unwrap_or(&self.site.machines[0]);
        let words = [&["on", &node.id, "holdfast", "status"], options].concat();
        self.lab.try_run(&words, "").await
    }

    pub async fn status(&self, cluster: &Cluster) -> Result<Status> {
        let answer = self.ask(cluster, &["--json"]).await?;
        Ok(serde_json::from_str(&answer.stdout).unwrap_or_default())
    }

    /// Puts each VIP with failback where it would go by itself, so that it does not go there during
    /// the upgrade.
    pub async fn fail_back(&self, cluster: &Cluster) -> Result<()> {
        let status = self.status(cluster).await?;
        for vip in cluster.vips.iter().filter(|it| it.failback.is_some()) {
            let best = (vip.candidates.iter()).find(|it| status.is_ready(it, &vip.name));
            let is_there = status
                .vips
                .iter()
                .any(|it| it.name == vip.name && it.holder.as_ref() == best);
            if let Some(node) = self
                .site
                .nodes()
                .find(|it| !is_there && Some(&it.name) == best)
            {
                self.lab
                    .run(&["on", &node.id, "holdfast", "promote", &vip.name])
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns each machine's units. systemd forgets one that has stopped, unless `earlier` names it.
    pub async fn units(&self, earlier: &[Snapshot]) -> Result<Vec<Snapshot>> {
        let known =
            BTreeSet::from_iter(earlier.iter().flat_map(Snapshot::names).map(String::as_str));
        each(self.site.own(), async |machine| {
            let command = [
                "on",
                &machine.id,
                "systemctl",
                "show",
                "--all",
                PROPERTIES,
                "--",
            ];
            let words = Vec::from_iter(
                command
                    .into_iter()
                    .chain(KINDS)
                    .chain(known.iter().copied()),
            );
            Ok(Snapshot::parse(&self.lab.run(&words).await?))
        })
        .await
    }

    /// Makes systemd see which unit files are gone, as the next upgrade of any service would.
    pub async fn reload_systemd(&self) -> Result<()> {
        each(self.site.own(), async |machine| {
            let words = ["on", &machine.id, "systemctl", "daemon-reload"];
            self.lab.run(&words).await
        })
        .await
        .map(drop)
    }

    /// Returns the version of each package that is fully installed, for each machine.
    pub async fn packages(&self) -> Result<Vec<Installed>> {
        let format = "--showformat=${Package} ${Version} ${db:Status-Status}\\n";
        each(self.site.own(), async |machine| {
            let listed = self
                .lab
                .run(&["on", &machine.id, "dpkg-query", "--show", format])
                .await?;
            let present = listed.lines().filter_map(|line| {
                let (name, rest) = line.split_once(' ')?;
                let version = match rest.split_once(' ')? {
                    (_, "config-files" | "not-installed") => return None,
                    (version, "installed") => version.to_owned(),
                    (version, state) => format!("{version} ({state})"),
                };
                Some((name.to_owned(), version))
            });
            Ok(present.collect())
        })
        .await
    }

    pub async fn journal(&self, machine: &Machine, unit: &str) -> Result<Vec<String>> {
        let unit = format!("--unit={unit}");
        let words = [
            "on",
            &machine.id,
            "journalctl",
            "--quiet",
            "--no-hostname",
            "--lines=8",
            &unit,
        ];
        Ok(self.lab.try_run(&words, "").await?.end())
    }
}
