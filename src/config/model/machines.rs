//! Defines the nodes, and the etcd that they use.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// This is the host name, in lower case.
    pub name: String,
    pub address: IpAddr,
    /// This public key identifies the node's WireGuard peer where `address` does not.
    pub wireguard_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Etcd {
    /// These hosts run etcd, and holdfast recognises the right cluster by them. There is at least
    /// one.
    pub members: Vec<Member>,
    /// There is at least one client URL, and those on loopback come first.
    pub endpoints: Vec<String>,
    /// Members that `endpoints` does not list serve clients on this port.
    pub port: u16,
    /// If this is set, holdfast recognises the right cluster by it alone.
    pub cluster_id: Option<u64>,
    /// The prefix starts with a slash and does not end with one.
    pub prefix: String,
    pub unit: String,
    /// The gate waits this long for its turn.
    pub wait: Duration,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// Whether the etcd overlay sets the cluster up.
    pub form: bool,
}

/// A member runs on a node, or on a witness, which is a machine that only votes.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    /// This is `None` only for an endpoint that is given by name.
    pub address: Option<IpAddr>,
}

/// These paths are on the node, not on the build machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// Without this file, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    /// The first path is the client's certificate, and the second is its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password_file: PathBuf,
}

impl Etcd {
    pub(crate) const DEFAULT_PORT: u16 = 2379;
    pub(crate) const DEFAULT_PREFIX: &str = "/holdfast";
    pub(crate) const DEFAULT_UNIT: &str = "etcd.service";
    pub(crate) const DEFAULT_WAIT: Duration = Duration::from_secs(300);
}

impl Member {
    /// Returns true if `host`, which is a host name or an address, is this member.
    pub fn is(&self, host: &str) -> bool {
        names_host(&self.name, host)
            || (self.address.is_none() && names_host(&host.to_ascii_lowercase(), &self.name))
            || self
                .address
                .is_some_and(|address| host.parse() == Ok(address))
    }
}

impl From<&Node> for Member {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            address: Some(node.address),
        }
    }
}

/// Returns true if `host` is `name`, or `name` followed by a domain.
pub(super) fn names_host(name: &str, host: &str) -> bool {
    host.to_ascii_lowercase()
        .strip_prefix(name)
        .is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
}
