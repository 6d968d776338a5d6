//! Reads `[[vip.check]]`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::error::Fault;
use super::hook::{self, Account};
use super::limits::MAX_ENTRIES;
use super::model::{Cluster, Interface, Part};
use super::reader::{Table, Value};
use super::unique::Unique;
use super::{Tls, addresses, endpoint, values};

/// A node must pass each of a VIP's hard checks to carry it, and is less preferred while a soft one
/// fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// No other check of the VIP has this name.
    pub name: String,
    pub probe: Probe,
    pub interval: Duration,
    pub timeout: Duration,
    /// A failed check recovers after this many passes in a row.
    pub rise: u32,
    /// A check fails after this many failed probes in a row.
    pub fall: u32,
    /// Failures are excused for this long while a service restarts or dpkg runs.
    pub restart_grace: Duration,
    /// A soft check's failure counts this much against the node. A hard check has `None`.
    pub weight: Option<u32>,
    /// Only a command can have this.
    pub account: Option<Account>,
    /// Every check of an `https` URL has this, and no other does.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Unit(String),
    Tcp(SocketAddr),
    Http {
        url: String,
        status: Option<u16>,
    },
    /// The first word is the program's absolute path, and the rest are its arguments.
    Command(Vec<String>),
    Link(String),
    /// The neighbour must answer on the interface of the `[[vip]]` table that has the check.
    Neighbour {
        address: IpAddr,
        interface: Interface,
        /// A node that has no address in an IPv4 neighbour's subnet asks from this one.
        source: Option<Ipv4Addr>,
    },
    /// The key must hold this node's name, or its entry in `values`.
    EtcdKey {
        key: String,
        values: BTreeMap<String, String>,
    },
}

const KINDS: [&str; 7] = [
    "unit",
    "tcp",
    "http",
    "command",
    "link",
    "neighbour",
    "etcd_key",
];
const POLLING: [&str; 5] = ["interval", "timeout", "rise", "fall", "restart_grace"];
const ACCOUNT: [&str; 2] = ["user", "group"];
const TLS: [&str; 3] = ["ca", "cert", "key"];
pub(super) const SHORTEST_DURATION: Duration = Duration::from_millis(50);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

impl Check {
    /// Returns the settings that the first release lacks, as a part of the check's id. The text is
    /// empty for a check that has none.
    pub fn newer_settings(&self) -> String {
        let mut settings = Vec::new();
        if let Some(Account { user, group }) = &self.account {
            settings.push(format!(" as {user}:{}", group.as_deref().unwrap_or("")));
        }
        if let Some(Tls { ca_file, identity }) = &self.tls {
            settings.push(format!(" with {ca_file:?} {identity:?}"));
        }
        if let Probe::Neighbour {
            address,
            interface,
            source,
        } = &self.probe
        {
            settings.push(format!(" on {interface}"));
            // A neighbour may answer one sender and ignore another, so a pass proves only its own.
            if address.is_ipv4() {
                settings.push(format!(" from {source:?}"));
            }
        }
        settings.concat()
    }
}

impl Cluster {
    /// Returns whether any check or hook has a `user`.
    pub fn has_accounts(&self) -> bool {
        let mut checks = self.vips.iter().flat_map(|vip| &vip.checks);
        let mut hooks = self.parts().flat_map(|part| &part.hooks);
        checks.any(|it| it.account.is_some()) || hooks.any(|it| it.account.is_some())
    }
}

/// `part` is what the same table puts on the holder, unless that has a fault.
pub(super) fn checks(vip: &Table, nodes: &[String], part: Option<&Part>) -> Vec<Check> {
    let mut names = Unique::new();
    let entries = vip.list("check", MAX_ENTRIES).into_iter();
    entries
        .filter_map(|value| check(value, nodes, part, &mut names))
        .collect()
}

fn check<'a>(
    value: Value<'a>,
    nodes: &[String],
    part: Option<&Part>,
    names: &mut Unique<'a, String>,
) -> Option<Check> {
    let known = [
        &KINDS[..],
        &POLLING,
        &ACCOUNT,
        &TLS,
        &["name", "soft", "weight", "status", "values", "source"],
    ]
    .concat();
    let table = value.table("[[vip.check]]", &known)?;
    let mut kinds = KINDS
        .into_iter()
        .filter_map(|kind| Some((kind, table.get(kind)?)));
    let Some((kind, subject)) = kinds.next() else {
        let fix = format!(
            "add one of {}, as in unit = \"haproxy.service\"",
            KINDS.join(", ")
        );
        return value.reject(Fault::new("this check has nothing to test", fix));
    };
    for (other, value) in kinds {
        let what = format!("one check cannot test both `{kind}` and `{other}`");
        value.reject::<()>(Fault::new(what, "give each its own [[vip.check]]"));
    }
    let soft = table.flag("soft", false);
    table.only_if(kind == "http", &["status"], "an `http` check");
    table.only_if(kind == "command", &ACCOUNT, "a `command` check");
    table.only_if(kind == "neighbour", &["source"], "a `neighbour` check");
    table.only_if(kind == "etcd_key", &["values"], "an `etcd_key` check");
    table.only_if(
        kind != "etcd_key",
        &POLLING,
        "a check that polls; `etcd_key` is watched",
    );
    table.only_if(soft, &["weight"], "a check with soft = true");

    let duration = |key, least, default| {
        table
            .get(key)
            .and_then(|it| it.duration(least..=HOUR))
            .unwrap_or(default)
    };
    let count = |key, default| {
        table
            .get(key)
            .and_then(|it| it.whole(1..=1000))
            .unwrap_or(default)
    };
    let interval = duration("interval", SHORTEST_DURATION, Duration::from_secs(1));
    let timeout = duration("timeout", SHORTEST_DURATION, Duration::from_secs(2));
    let restart_grace = duration("restart_grace", Duration::ZERO, Duration::from_secs(30));
    let (rise, fall, weight) = (count("rise", 2), count("fall", 3), count("weight", 1));
    let account = (kind == "command").then(|| hook::account(&table));
    let probe = probe(kind, subject, &table, nodes, part)?;
    let tls = tls(&table, &probe);
    let role = "the name of a check of this VIP";
    let name = match table.get("name") {
        Some(name) => names.admit(name, role, values::check_name)?,
        None => names.record(subject, role, probe.to_string())?,
    };
    Some(Check {
        name,
        probe,
        interval,
        timeout,
        rise,
        fall,
        restart_grace,
        weight: soft.then_some(weight),
        account: account.flatten(),
        tls,
    })
}

fn probe<'a>(
    kind: &str,
    subject: Value,
    table: &Table<'a>,
    nodes: &[String],
    part: Option<&Part>,
) -> Option<Probe> {
    Some(match kind {
        "unit" => Probe::Unit(subject.text(values::service)?),
        "tcp" => Probe::Tcp(subject.text(endpoint::socket)?),
        "http" => {
            let status = table.get("status").and_then(|it| it.whole(100..=599));
            Probe::Http {
                url: subject.text(endpoint::page)?,
                status,
            }
        }
        "command" => Probe::Command(hook::command(subject)?),
        "link" => Probe::Link(subject.text(values::interface)?),
        "neighbour" => {
            let address = subject.text(|text| neighbour(text, part))?;
            let given = table.get("source");
            Probe::Neighbour {
                address,
                source: given.and_then(|it| it.text(|text| source(text, address, part))),
                interface: part?.interface.clone(),
            }
        }
        _ => {
            let pairs = table
                .get("values")
                .and_then(Value::pairs)
                .unwrap_or_default();
            let mut named = Unique::new();
            let pair = |(node, value): (String, Value<'a>)| {
                let node = node.to_ascii_lowercase();
                if !nodes.contains(&node) {
                    let fix = format!("choose from {}", nodes.join(", "));
                    return value.reject(Fault::new(format!("{node:?} is not a [[node]]"), fix));
                }
                let node = named.record(value, "in `values`", node)?;
                Some((node, value.text(values::line)?))
            };
            let values = pairs.into_iter().filter_map(pair).collect();
            Probe::EtcdKey {
                key: subject.text(values::line)?,
                values,
            }
        }
    })
}

fn neighbour(text: &str, part: Option<&Part>) -> Result<IpAddr, Fault> {
    // A gateway is often known by its link-local address.
    let link_local = text.parse().ok().filter(Ipv6Addr::is_unicast_link_local);
    let address = link_local.map_or_else(|| addresses::address(text), |it| Ok(it.into()))?;
    match part {
        Some(part) if part.wireguard => Err(Fault::new(
            "a WireGuard link has no ARP or neighbour discovery",
            "use a `tcp` check of a peer",
        )),
        Some(part) if part.ips().any(|it| it == address) => Err(Fault::new(
            format!("{address} is the VIP's own address, and not a neighbour"),
            "name another machine on the link that is always on, such as the gateway",
        )),
        _ => Ok(address),
    }
}

fn source(text: &str, neighbour: IpAddr, part: Option<&Part>) -> Result<Ipv4Addr, Fault> {
    let fix = "give an address in the neighbour's subnet that no machine has";
    if neighbour.is_ipv6() {
        let what = "an IPv6 neighbour is always asked from a link-local address";
        return Err(Fault::new(what, "remove `source`"));
    }
    let source: Ipv4Addr = text
        .parse()
        .map_err(|_| Fault::new(format!("{text:?} is not an IPv4 address"), fix))?;
    let mut taken = part.into_iter().flat_map(Part::ips).chain([neighbour]);
    if taken.any(|it| it == source) {
        let what =
            format!("a question from {source} would draw its traffic to every node that asks");
        return Err(Fault::new(what, fix));
    }
    Ok(source)
}

/// Returns `None` unless the check is of an `https` URL.
fn tls(table: &Table, probe: &Probe) -> Option<Tls> {
    let is_https = matches!(probe, Probe::Http { url, .. } if url.starts_with("https:"));
    table.only_if(is_https, &TLS, "an `http` check of an https:// URL");
    is_https.then(|| {
        table.together("cert", "key");
        let [ca_file, certificate, key] =
            TLS.map(|key| table.get(key)?.text(values::file).map(PathBuf::from));
        Tls {
            ca_file,
            identity: certificate.zip(key),
        }
    })
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unit(unit) => write!(out, "unit {unit}"),
            Self::Tcp(address) => write!(out, "tcp {address}"),
            Self::Http { url, .. } => write!(out, "{url}"),
            Self::Command(words) => write!(
                out,
                "command {}",
                words.join(" ").replace(char::is_control, " ")
            ),
            Self::Link(interface) => write!(out, "link {interface}"),
            Self::Neighbour { address, .. } => write!(out, "neighbour {address}"),
            Self::EtcdKey { key, .. } => write!(out, "etcd key {key}"),
        }
    }
}
