//! Builds the site in the lab, installs the old release, and asks the machines how they are.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use serde::Deserialize;

use super::etcd;
use super::lab::{Lab, Outcome};
use super::release::Release;
use super::site::{FIRST_LINK, Machine, Role, Site};
use super::units::{KINDS, PROPERTIES, Snapshot};
use super::verdict::Installed;
use crate::config::model::{Cluster, Probe};
use crate::names::{DAEMON_UNIT, NODE_CONFIG};

const ASK_EVERY: Duration = Duration::from_millis(500);
/// An edited conffile stays, as it does under unattended-upgrades.
const APT: [&str; 4] = [
    "apt-get",
    "-qy",
    "-oDpkg::Options::=--force-confold",
    "--no-install-recommends",
];

pub struct Stage<'a> {
    pub lab: &'a Lab,
    pub site: &'a Site,
}

/// This is the part of `holdfast status --json` that counts here, from any release.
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

impl Stage<'_> {
    /// Fetches from the mirror what the image lacks for `release` and the packages `with`.
    pub async fn download(&self, suite: &str, release: &Release, with: &[String]) -> Result<()> {
        let command = ["download", suite, suite].map(OsString::from).into_iter();
        let words = command
            .chain([
                self.downloads().into(),
                "install".into(),
                "--allow-downgrades".into(),
            ])
            .chain(release.packages.iter().map(|it| it.path.clone().into()))
            .chain(with.iter().map(OsString::from));
        self.lab.run(&Vec::from_iter(words)).await.map(drop)
    }

    fn downloads(&self) -> PathBuf {
        self.lab.folder.join("downloads")
    }

    pub async fn boot(&self, suite: &str) -> Result<()> {
        let Self { lab, site } = self;
        lab.run(&["up", suite, &site.machines.len().to_string()])
            .await?;
        lab.sh("client", "ip -batch -", &[], &site.network_of_client())
            .await?;
        each(site.machines.iter(), async |machine| {
            for link in machine.links.iter().filter(|it| *it != FIRST_LINK) {
                lab.run(&["link", &machine.id, link]).await?;
            }
            // With every interface on one link, each must answer only for its own addresses.
            let script = r#"
                hostname "$1"
                echo "$1" >/etc/hostname
                printf %s "$2" >/etc/hosts
                cd /proc/sys/net/ipv4/conf
                echo 1 >all/arp_ignore
                echo 2 >all/arp_announce
                for link in *; do echo 0 >"$link/rp_filter"; done
                ip -batch -"#;
            let arguments = [&machine.name.replace(':', "-"), &site.hosts_file()];
            lab.sh(
                &machine.id,
                script,
                &arguments.map(String::as_str),
                &site.network_of(machine),
            )
            .await
        })
        .await
        .map(drop)
    }

    /// Makes the packages of `release`, and what was downloaded, all that apt can see.
    pub async fn offer(&self, release: &Release) -> Result<()> {
        let mut words = vec![PathBuf::from("offer")];
        for entry in fs::read_dir(self.downloads())? {
            words.extend(
                Some(entry?.path()).filter(|it| it.extension().is_some_and(|it| it == "deb")),
            );
        }
        // apt takes a file name for a URL, so the packages go by plain ones.
        let links = tempfile::tempdir_in(&self.lab.folder)?;
        for deb in &release.packages {
            words.push(links.path().join(format!("{}.deb", deb.name)));
            std::os::unix::fs::symlink(&deb.path, &words[words.len() - 1])?;
        }
        self.lab.run(&words).await.map(drop)
    }

    /// The site gets the etcd of `cluster`, which is the new release's if `release` has none.
    pub async fn install(
        &self,
        release: &Release,
        cluster: Option<&Cluster>,
        with: &[String],
    ) -> Result<()> {
        let Self { lab, site } = self;
        if let Some(cluster) = cluster.filter(|it| !it.etcd.form) {
            let start = async |machine| etcd::start(lab, site, machine, &cluster.etcd).await;
            each(site.members(), start)
                .await
                .context("cannot start etcd")?;
        }
        self.offer(release).await?;
        each(site.own(), async |machine| {
            let is_node = machine.role == Role::Node;
            let debs = release
                .packages
                .iter()
                .filter(|it| is_node || release.for_witnesses.contains(&it.name));
            let mut names = Vec::from_iter(debs.map(|it| format!("{}={}", it.name, it.version)));
            names.extend(with.iter().filter(|_| is_node).cloned());
            let command = [
                &["on", &machine.id],
                &APT[..],
                &["install", "--allow-downgrades"],
            ]
            .concat();
            lab.run(&Vec::from_iter(
                command.into_iter().chain(names.iter().map(String::as_str)),
            ))
            .await?;
            let Some((text, cluster)) = release.unpackaged.as_ref().zip(release.cluster()) else {
                return Ok(());
            };
            lab.put(&machine.id, NODE_CONFIG, "644", text).await?;
            if cluster.etcd.form {
                lab.run(&["on", &machine.id, "holdfast", "form"]).await?;
            }
            if is_node {
                lab.run(&[
                    "on",
                    &machine.id,
                    "systemctl",
                    "reload-or-restart",
                    DAEMON_UNIT,
                ])
                .await?;
            }
            Ok(())
        })
        .await
        .map(drop)
    }

    /// Runs the user's script on every node.
    pub async fn set_up(&self, script: &str) -> Result<()> {
        each(self.site.nodes(), async |node| {
            self.lab.put(&node.id, "/root/setup", "700", script).await?;
            self.lab.run(&["on", &node.id, "/root/setup"]).await
        })
        .await
        .map(drop)
    }

    /// Starts the services that a real node would be running behind the VIPs, as far as it can.
    pub async fn start_services(&self, cluster: &Cluster) -> Result<()> {
        let mut units = BTreeSet::new();
        for vip in &cluster.vips {
            units.extend(&vip.services);
            units.extend(vip.checks.iter().filter_map(|check| match &check.probe {
                Probe::Unit(unit) => Some(unit),
                _ => None,
            }));
        }
        units.retain(|unit| {
            cluster
                .vips
                .iter()
                .all(|vip| !vip.units().any(|it| it == *unit))
        });
        let units = Vec::from_iter(units.into_iter().map(String::as_str));
        let script = r#"for unit; do systemctl start "$unit" || true; done"#;
        each(self.site.nodes(), async |node| {
            self.lab.sh(&node.id, script, &units, "").await
        })
        .await
        .map(drop)
    }

    pub async fn full_upgrade(&self) -> Result<Vec<Outcome>> {
        each(self.site.own(), async |machine| {
            let words = [&["on", &machine.id], &APT[..], &["full-upgrade"]].concat();
            self.lab.try_run(&words, "").await
        })
        .await
    }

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
    pub async fn ask(&self, cluster: &Cluster, options: &[&str]) -> Result<Outcome> {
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
            let is_ready = |name: &&String| {
                status
                    .nodes
                    .iter()
                    .any(|it| it.name == **name && it.ready_for.contains(&vip.name))
            };
            let best = vip.candidates.iter().find(is_ready);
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

/// Does `work` on all of `machines` at once.
async fn each<'a, T>(
    machines: impl Iterator<Item = &'a Machine>,
    work: impl AsyncFn(&'a Machine) -> Result<T>,
) -> Result<Vec<T>> {
    let named = async |machine| {
        work(machine)
            .await
            .with_context(|| format!("on {}", machine.name))
    };
    try_join_all(machines.map(|it| named(it))).await
}
