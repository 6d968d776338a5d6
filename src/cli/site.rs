//! The config as a node finds it, and the node's place in it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Usage;
use crate::config::{self, Cluster, Config, Mode, Node};
use crate::{host, log};

const NODE_CONFIG: &str = "/etc/holdfast/holdfast.toml";
/// Unpacked with the drop-in for etcd, and so in place before any script has run.
const GATE_CONFIG: &str = "/usr/share/holdfast/gate.toml";

pub struct Site {
    pub host: String,
    chosen: Option<PathBuf>,
}

impl Site {
    pub fn new(chosen: Option<PathBuf>) -> Result<Self> {
        Ok(Self {
            host: host::name()?,
            chosen,
        })
    }

    pub fn config(&self) -> Result<Config, config::Error> {
        Config::load(self.path())
    }

    pub fn cluster(&self) -> Result<Cluster> {
        self.only_cluster(self.config()?)
    }

    /// For commands that also serve a node which has the etcd overlay alone.
    pub fn cluster_or_packaged(&self) -> Result<Cluster> {
        self.falling_back(config::Error::is_missing)
    }

    /// A slip in an edit must not leave etcd with no gate.
    pub fn cluster_for_gate(&self) -> Result<Cluster> {
        self.falling_back(|_| true)
    }

    pub fn node<'a>(&self, cluster: &'a Cluster) -> Result<&'a Node, Usage> {
        cluster.node(&self.host).ok_or_else(|| {
            Usage(format!(
                "{} has no [[node]] named {}, which is this host's name\n  fix: add one, or name one of {}",
                self.path().display(),
                self.host,
                names(cluster.nodes.iter().map(|node| &node.name)),
            ))
        })
    }

    fn falling_back(&self, when: impl Fn(&config::Error) -> bool) -> Result<Cluster> {
        let config = self.config().or_else(|error| {
            if self.chosen.is_some() || !when(&error) || !Path::new(GATE_CONFIG).exists() {
                return Err(error);
            }
            if !error.is_missing() {
                log::warn(format_args!(
                    "using the packaged {GATE_CONFIG} because of this: {error}"
                ));
            }
            Config::load(Path::new(GATE_CONFIG))
        });
        self.only_cluster(config?)
    }

    fn only_cluster(&self, config: Config) -> Result<Cluster> {
        match config.mode {
            Mode::Cluster(cluster) => Ok(cluster),
            Mode::Services => Err(Usage(format!(
                "{} has no [[node]] tables, and this command needs them",
                self.path().display()
            ))
            .into()),
            Mode::Keepalived(_) => Err(Usage(format!(
                "{} leaves the VIPs to keepalived, and this command needs [[node]] tables",
                self.path().display()
            ))
            .into()),
        }
    }

    fn path(&self) -> &Path {
        self.chosen.as_deref().unwrap_or(Path::new(NODE_CONFIG))
    }
}

pub fn names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(String::as_str).collect::<Vec<_>>().join(", ")
}
