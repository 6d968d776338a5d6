//! A [`Site`] finds the config on a node, and the node's place in it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{local_etcd, log};
use crate::config::model::{Cluster, Config, Mode};
use crate::config::{self, Canonical, Node};
use crate::names::{GATE_CONFIG, NODE_CONFIG, NODE_NAME, PACKAGED_CONFIG};

/// Every copy of the VIP overlay's config begins with these words.
const PACKAGED_HEADER: &str = "# holdfast-config-v1 ";

/// The generic etcd overlay has no config to ship, and ships a file that begins with these words.
pub const GENERIC_GATE_HEADER: &str = "# holdfast-generic-gate-v1";

pub struct Site {
    /// This is the host name, or the node's former name if only that is in the config.
    pub host: String,
    chosen: Option<PathBuf>,
}

/// The config is valid, but it lacks what the command needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub String);

impl Site {
    pub fn new(chosen: Option<PathBuf>) -> Result<Self> {
        let host = super::host_name()?;
        let mut site = Self { host, chosen };
        if let Ok(former) = std::fs::read_to_string(NODE_NAME)
            && former != site.host
            && let Ok(cluster) = site.cluster()
            && cluster.node(&site.host).is_none()
            && cluster.node(&former).is_some()
        {
            site.host = former;
        }
        Ok(site)
    }

    /// Returns the same site, under the name that the host has now.
    pub fn afresh(&self) -> Result<Self> {
        Self::new(self.chosen.clone())
    }

    pub fn config(&self) -> Result<Config, config::Error> {
        Config::load(self.path())
    }

    pub fn cluster(&self) -> Result<Cluster> {
        self.only_cluster(self.config()?)
    }

    /// Returns the cluster and this node's name in it, and fails on a host that it does not list.
    pub fn cluster_and_name(&self) -> Result<(Cluster, String)> {
        let cluster = self.cluster()?;
        let name = self.node(&cluster)?.name.clone();
        Ok((cluster, name))
    }

    /// Returns what [`Self::cluster_and_name`] does, after the whole config.
    pub fn daemon_config(&self) -> Result<(Canonical, Cluster, String)> {
        let canonical = Canonical::read(self.path())?;
        let cluster = self.only_cluster(canonical.config.clone())?;
        let name = self.node(&cluster)?.name.clone();
        Ok((canonical, cluster, name))
    }

    /// Falls back on the etcd overlay's config if the node has no other, as on a witness.
    pub fn cluster_or_packaged(&self) -> Result<Cluster> {
        self.falling_back(is_missing)
    }

    /// Falls back on the etcd overlay's config after any error, because a slip in an edit must not
    /// leave etcd with no gate.
    pub fn cluster_for_gate(&self) -> Result<Cluster> {
        self.falling_back(|_| true)
    }

    pub fn has_no_config(&self) -> bool {
        [self.path(), Path::new(GATE_CONFIG)]
            .iter()
            .all(|it| matches!(it.try_exists(), Ok(false)))
    }

    pub fn node<'a>(&self, cluster: &'a Cluster) -> Result<&'a Node, Mismatch> {
        cluster.node(&self.host).ok_or_else(|| {
            Mismatch(format!(
                "{} has no [[node]] named {}, which is this host's name\n  fix: add one, or name one of {}",
                self.path().display(),
                self.host,
                names(cluster.nodes.iter().map(|node| &node.name)),
            ))
        })
    }

    fn falling_back(&self, when: impl Fn(&anyhow::Error) -> bool) -> Result<Cluster> {
        if self.chosen.is_some() || !Path::new(GATE_CONFIG).exists() {
            return self.cluster();
        }
        if !is_left_behind() {
            match self.cluster() {
                Err(error) if is_missing(&error) => {}
                Err(error) if when(&error) => log::warn(format_args!(
                    "using the packaged {GATE_CONFIG} because of this: {error}"
                )),
                cluster => return cluster,
            }
        }
        if has_generic_gate() {
            return local_etcd::cluster();
        }
        self.only_cluster(Config::load(Path::new(GATE_CONFIG))?)
    }

    fn only_cluster(&self, config: Config) -> Result<Cluster> {
        let lack = match config.mode {
            Mode::Cluster(cluster) => return Ok(cluster),
            Mode::Services => "has no [[node]] tables, and this command needs them",
            Mode::Keepalived(_) => {
                "leaves the VIPs to keepalived, and this command needs [[node]] tables"
            }
        };
        Err(Mismatch(format!("{} {lack}", self.path().display())).into())
    }

    pub fn path(&self) -> &Path {
        self.chosen.as_deref().unwrap_or(Path::new(NODE_CONFIG))
    }
}

pub fn has_generic_gate() -> bool {
    std::fs::read(GATE_CONFIG).is_ok_and(|it| it.starts_with(GENERIC_GATE_HEADER.as_bytes()))
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(config::Error::is_missing)
}

/// Returns whether the node's config came from a VIP overlay that has been removed, so that no
/// upgrade keeps it current.
fn is_left_behind() -> bool {
    !Path::new(PACKAGED_CONFIG).exists()
        && std::fs::read(NODE_CONFIG).is_ok_and(|it| it.starts_with(PACKAGED_HEADER.as_bytes()))
}

pub fn names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
