//! Reads `[[vip.check]]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{etcd, hook};
use crate::config::error::Fault;
use crate::config::model::{Check, Part, Probe};
use crate::config::reader::{Table, Value};
use crate::config::unique::Unique;
use crate::config::{addresses, endpoint, values};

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

/// `part` is what the same table puts on the holder, unless that has a fault.
pub(super) fn checks(vip: &Table, nodes: &[String], part: Option<&Part>) -> Vec<Check> {
    let mut names = Unique::new();
    let entries = vip.list("check").into_iter();
    entries
        .filter_map(|value| check(value, nodes, part, &mut names))
        .collect()
}

fn check(
    value: Value,
    nodes: &[String],
    part: Option<&Part>,
    names: &mut Unique<String>,
) -> Option<Check> {
    let table = value.table()?;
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
    let soft = table.flag("soft");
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

    let [interval, timeout, restart_grace] =
        ["interval", "timeout", "restart_grace"].map(|key| table.duration(key));
    let [rise, fall, weight] = ["rise", "fall", "weight"].map(|key| table.whole(key));
    let account = (kind == "command").then(|| hook::account(&table));
    let probe = probe(kind, subject, &table, nodes, part)?;
    let is_https = matches!(&probe, Probe::Http { url, .. } if url.starts_with("https:"));
    table.only_if(is_https, &TLS, "an `http` check of an https:// URL");
    let tls = is_https.then(|| etcd::tls_files(&table, TLS));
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
        rise: rise?,
        fall: fall?,
        restart_grace,
        weight: weight.filter(|_| soft),
        account: account.flatten(),
        tls,
    })
}

fn probe(
    kind: &str,
    subject: Value,
    table: &Table,
    nodes: &[String],
    part: Option<&Part>,
) -> Option<Probe> {
    Some(match kind {
        "unit" => Probe::Unit(subject.text(values::service)?),
        "tcp" => Probe::Tcp(subject.text(endpoint::socket)?),
        "http" => Probe::Http {
            status: table.whole("status"),
            url: subject.text(endpoint::page)?,
        },
        "command" => Probe::Command(hook::command(subject)?),
        "link" => Probe::Link(subject.text(values::interface)?),
        "neighbour" => {
            let address = subject.text(|text| neighbour(text, part))?;
            Probe::Neighbour {
                address,
                source: table.text("source", |text| source(text, address, part)),
                interface: part?.interface.clone(),
            }
        }
        _ => {
            let pairs = table
                .get("values")
                .and_then(Value::pairs)
                .unwrap_or_default();
            let mut named = Unique::new();
            let pair = |(node, value): (String, Value)| {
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
