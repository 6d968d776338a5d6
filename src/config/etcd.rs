//! Reads `[etcd]`, which says where etcd is, how to log in, and whether holdfast forms it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::endpoint::{self, host_of, is_loopback};
use super::error::Fault;
use super::limits::MAX_ENDPOINTS;
use super::model::names_host;
use super::reader::{Table, Value};
use super::timing::whole_seconds_up;
use super::unique::distinct;
use super::{Node, values};
use crate::names::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, TLS_FOLDER};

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
    /// If this is true, the etcd overlay sets the cluster up.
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

pub(super) const KEYS: [&str; 13] = [
    "endpoints",
    "port",
    "cluster_id",
    "prefix",
    "unit",
    "wait",
    "ca_file",
    "cert_file",
    "key_file",
    "user",
    "password_file",
    "form",
    "witness",
];
const DAY: Duration = Duration::from_secs(24 * 3600);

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

/// `members` are the nodes that run etcd and the witnesses.
pub(super) fn parse(table: Option<&Table>, members: Vec<Member>) -> Etcd {
    let get = |key| table?.get(key);
    let form = table.is_some_and(|table| table.flag("form", false));
    if let Some(table) = table {
        let formed = [
            "endpoints",
            "cluster_id",
            "ca_file",
            "cert_file",
            "key_file",
        ];
        table.only_if(!form, &formed, "an etcd that exists, not with form = true");
        table.only_if(
            get("endpoints").is_none(),
            &["port"],
            "etcd at the nodes' addresses, not with `endpoints`",
        );
    }
    let listed = get("endpoints").and_then(|value| value.list_of(1..=MAX_ENDPOINTS));
    let listed = distinct(listed.unwrap_or_default(), endpoint::etcd);
    let tls = if form {
        Some(formed_tls())
    } else {
        table.and_then(|table| tls(table, &listed))
    };
    let port = get("port")
        .and_then(Value::port)
        .unwrap_or(Etcd::DEFAULT_PORT);
    let (members, endpoints) = if listed.is_empty() {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let hosts = [IpAddr::from([127, 0, 0, 1])]
            .into_iter()
            .chain(members.iter().filter_map(|it| it.address));
        let endpoints = hosts
            .map(|host| format!("{scheme}://{}", SocketAddr::new(host, port)))
            .collect();
        (members, endpoints)
    } else {
        at_endpoints(listed, members)
    };
    let wait = get("wait").and_then(|value| value.duration(Duration::from_secs(1)..=DAY));
    Etcd {
        members,
        endpoints,
        port,
        cluster_id: get("cluster_id").and_then(|value| {
            value
                .keyword(cluster_id)
                .inspect(|id| value.respell(format_args!("{id:x}")))
        }),
        prefix: get("prefix")
            .and_then(|value| value.text(prefix))
            .unwrap_or_else(|| Etcd::DEFAULT_PREFIX.to_owned()),
        unit: get("unit")
            .and_then(|value| value.text(values::service))
            .unwrap_or_else(|| Etcd::DEFAULT_UNIT.to_owned()),
        wait: wait.map_or(Etcd::DEFAULT_WAIT, whole_seconds_up),
        tls,
        login: table.and_then(login),
        form,
    }
}

/// Returns the members behind `endpoints`, and the endpoints with loopback first. A loopback
/// endpoint identifies no member, since a freshly installed etcd answers there too, so it brings in
/// all of `hosts`.
fn at_endpoints(mut endpoints: Vec<String>, hosts: Vec<Member>) -> (Vec<Member>, Vec<String>) {
    endpoints.sort_by_key(|url| !is_loopback(host_of(url)));
    let mut members = Vec::new();
    for host in endpoints
        .iter()
        .map(|url| host_of(url))
        .filter(|host| !is_loopback(host))
    {
        let known = hosts.iter().find(|member| member.is(host)).cloned();
        let member = known.unwrap_or_else(|| Member {
            name: host.to_owned(),
            address: host.parse().ok(),
        });
        if !members.contains(&member) {
            members.push(member);
        }
    }
    let local_too = endpoints.iter().any(|url| is_loopback(host_of(url)));
    if local_too {
        members.retain(|member| !hosts.contains(member));
        members.extend(hosts);
    }
    (members, endpoints)
}

fn formed_tls() -> Tls {
    let file = |name| PathBuf::from(TLS_FOLDER).join(name);
    Tls {
        ca_file: Some(file(CA_CERTIFICATE)),
        identity: Some((file(CLIENT_CERTIFICATE), file(CLIENT_KEY))),
    }
}

fn tls(table: &Table, endpoints: &[String]) -> Option<Tls> {
    let path = |key| table.get(key)?.text(values::file).map(PathBuf::from);
    table.together("cert_file", "key_file");
    let tls = Tls {
        ca_file: path("ca_file"),
        identity: path("cert_file").zip(path("key_file")),
    };
    let secure = endpoints.iter().any(|url| url.starts_with("https:"))
        || tls.ca_file.is_some()
        || tls.identity.is_some();
    if let Some(plain) = endpoints
        .iter()
        .find(|url| secure && url.starts_with("http:"))
    {
        let fix = "write every endpoint with https://, or none and remove the certificate files";
        table.get("endpoints")?.reject::<()>(Fault::new(
            format!("{plain} is not encrypted, but TLS is set up"),
            fix,
        ));
    }
    secure.then_some(tls)
}

fn login(table: &Table) -> Option<Login> {
    table.together("user", "password_file");
    let user = table.get("user").and_then(|value| value.text(values::line));
    let password_file = table
        .get("password_file")
        .and_then(|value| value.text(values::file));
    Some(Login {
        user: user?,
        password_file: password_file?.into(),
    })
}

fn prefix(text: &str) -> Result<String, Fault> {
    values::trigger_path(text).map_err(|_| {
        Fault::new(
            format!("{text:?} is not a key prefix"),
            "write it as in \"/holdfast/site-a\", in letters, digits and / - . _",
        )
    })
}

fn cluster_id(text: &str) -> Result<u64, Fault> {
    u64::from_str_radix(text, 16).map_err(|_| {
        Fault::new(
            format!("{text:?} is not a cluster id"),
            "write it in hexadecimal, as `etcdctl member list -w json --hex` prints it",
        )
    })
}
