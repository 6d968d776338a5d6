//! Builds the site in the lab, and installs its releases.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use super::etcd;
use super::lab::{Lab, Output};
use super::release::Release;
use super::site::{FIRST_LINK, Machine, Role, Site};
use super::verdict::runs_on_holder;
use crate::config::model::{Cluster, Probe};
use crate::names::{DAEMON_UNIT, NODE_CONFIG};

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

impl Stage<'_> {
    /// Fetches from the mirror what the image lacks for `release` and the packages `with`.
    pub async fn download(&self, suite: &str, release: &Release, with: &[String]) -> Result<()> {
        let mut words = Vec::from(["download", suite, suite].map(OsString::from));
        words.push(self.downloads().into());
        words.extend(["install", "--allow-downgrades"].map(OsString::from));
        words.extend(release.packages.iter().map(|it| it.path.clone().into()));
        words.extend(with.iter().map(OsString::from));
        self.lab.run(&words).await.map(drop)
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
            let script = r#"
                hostname "$1"
                echo "$1" >/etc/hostname
                printf %s "$2" >/etc/hosts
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
            let mut command = [&APT[..], &["install", "--allow-downgrades"]].concat();
            command.extend(names.iter().map(String::as_str));
            lab.on(&machine.id, &command).await?;
            let Some((text, cluster)) = release.unpackaged.as_ref().zip(release.cluster()) else {
                return Ok(());
            };
            lab.put(&machine.id, NODE_CONFIG, "644", text).await?;
            if cluster.etcd.form {
                lab.on(&machine.id, &["holdfast", "form"]).await?;
            }
            if is_node {
                let command = ["systemctl", "reload-or-restart", DAEMON_UNIT];
                lab.on(&machine.id, &command).await?;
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
            self.lab.on(&node.id, &["/root/setup"]).await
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
        units.retain(|unit| !runs_on_holder(unit, Some(cluster)));
        let units = Vec::from_iter(units.into_iter().map(String::as_str));
        let script = r#"for unit; do systemctl start "$unit" || true; done"#;
        each(self.site.nodes(), async |node| {
            self.lab.sh(&node.id, script, &units, "").await
        })
        .await
        .map(drop)
    }

    pub async fn full_upgrade(&self) -> Result<Vec<Output>> {
        let command = [&APT[..], &["full-upgrade"]].concat();
        each(self.site.own(), async |it| {
            self.lab.try_on(&it.id, &command).await
        })
        .await
    }
}

/// Does `work` on all of `machines` at once.
pub async fn each<'a, T>(
    machines: impl Iterator<Item = &'a Machine>,
    work: impl AsyncFn(&'a Machine) -> Result<T>,
) -> Result<Vec<T>> {
    let named = async |machine| {
        work(machine)
            .await
            .with_context(|| format!("on {}", machine.name))
    };
    try_join_all(machines.map(named)).await
}
