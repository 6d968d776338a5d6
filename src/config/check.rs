//! Reads `[[vip.check]]` and `[[vip.hook]]`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::limits::MAX_ENTRIES;
use super::reader::{Table, Value};
use super::unique::Unique;
use super::{endpoint, values};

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
    /// The key must hold this node's name, or its entry in `values`.
    EtcdKey {
        key: String,
        values: BTreeMap<String, String>,
    },
}

/// A hook runs a command when a node gains or loses a VIP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub on: Transition,
    /// The first word is the program's absolute path, and the rest are its arguments.
    pub command: Vec<String>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Acquire,
    Release,
}

const KINDS: [&str; 6] = ["unit", "tcp", "http", "command", "link", "etcd_key"];
const POLLING: [&str; 5] = ["interval", "timeout", "rise", "fall", "restart_grace"];
const SHORTEST_DURATION: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn checks(vip: &Table, nodes: &[String]) -> Vec<Check> {
    let mut names = Unique::new();
    entries(vip, "check")
        .filter_map(|value| check(value, nodes, &mut names))
        .collect()
}

pub(super) fn hooks(vip: &Table) -> Vec<Hook> {
    entries(vip, "hook").filter_map(hook).collect()
}

fn entries<'a>(vip: &Table<'a>, key: &'static str) -> impl Iterator<Item = Value<'a>> + use<'a> {
    vip.list(key, MAX_ENTRIES).into_iter()
}

fn check<'a>(value: Value<'a>, nodes: &[String], names: &mut Unique<'a, String>) -> Option<Check> {
    let known = [
        &KINDS[..],
        &POLLING,
        &["name", "soft", "weight", "status", "values"],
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
    let probe = probe(kind, subject, &table, nodes)?;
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
    })
}

fn probe<'a>(kind: &str, subject: Value, table: &Table<'a>, nodes: &[String]) -> Option<Probe> {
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
        "command" => Probe::Command(command(subject)?),
        "link" => Probe::Link(subject.text(values::interface)?),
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

fn hook(value: Value) -> Option<Hook> {
    let table = value.table("[[vip.hook]]", &["on", "command", "timeout"])?;
    let on = table
        .require("on", "on = \"acquire\" or on = \"release\"")
        .and_then(|value| {
            value.text(|text| match text {
                "acquire" => Ok(Transition::Acquire),
                "release" => Ok(Transition::Release),
                _ => Err(Fault::new(
                    format!("{text:?} is not an event"),
                    "write \"acquire\" or \"release\"",
                )),
            })
        });
    let command = table
        .require("command", "command = [\"/usr/local/bin/move-ip\"]")
        .and_then(command);
    let timeout = table
        .get("timeout")
        .and_then(|value| value.duration(SHORTEST_DURATION..=HOUR));
    Some(Hook {
        on: on?,
        command: command?,
        timeout: timeout.unwrap_or(Duration::from_secs(30)),
    })
}

/// Reads a command. No shell interprets it, so an argument may be any text.
fn command(value: Value) -> Option<Vec<String>> {
    let word = |(index, item): (usize, Value)| {
        item.text(|text| match text {
            _ if text.contains('\0') => Err(Fault::new("an argument cannot contain NUL", "remove it")),
            _ if index == 0 && (!text.starts_with('/') || text.contains(char::is_control)) => Err(Fault::new(
                format!("{text:?} is not the absolute path of a program"),
                "write it as in [\"/usr/bin/test\", \"-e\", \"/run/ok\"], or use [\"/bin/sh\", \"-c\", \"...\"]",
            )),
            _ => Ok(text.to_owned()),
        })
    };
    value
        .list_of(1..=256)?
        .into_iter()
        .enumerate()
        .map(word)
        .collect()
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
            Self::EtcdKey { key, .. } => write!(out, "etcd key {key}"),
        }
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Acquire {
            "acquire"
        } else {
            "release"
        })
    }
}
