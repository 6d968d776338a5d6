//! The top level of the file, `[package]` and `[keepalived]`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use toml::de::DeTable;

use super::error::{Fault, Problem};
use super::reader::{Report, Table, Value};
use super::{Config, Keepalived, Mode, Package, cluster, values};

/// Values that may appear only once, and what each was first used as.
pub(super) struct Unique<'a, T>(BTreeMap<T, (Value<'a>, &'static str)>);

pub(super) const MAX_ADDRESSES: usize = 1024;
const CLUSTER_TABLES: [&str; 6] = ["cluster", "node", "etcd", "vip", "reboot", "metrics"];

pub(super) fn parse(text: &str) -> Result<Config, Vec<Problem>> {
    // What follows a syntax error is guesswork, so only the first is reported.
    let document = DeTable::parse(text).map_err(|error| {
        let fix =
            "correct the TOML; text goes in straight quotes, and a key or [table] appears once";
        vec![(
            error.span().map_or(0, |span| span.start),
            Fault::new(error.message(), fix),
        )]
    })?;
    let report = Report::new(text);
    let known = [&["package", "keepalived"], &CLUSTER_TABLES[..]].concat();
    let root = report.table("the file", 0, document.get_ref(), &known);
    let package = root
        .require(
            "package",
            "a [package] section with name, version and maintainer",
        )
        .and_then(package);
    let mode = mode(&root);
    match (package, mode, report.take()) {
        (Some(package), Some(mode), problems) if problems.is_empty() => {
            Ok(Config { package, mode })
        }
        (.., problems) => Err(problems),
    }
}

fn package(value: Value) -> Option<Package> {
    let table = value.table(
        "[package]",
        &["name", "version", "maintainer", "restart_on"],
    )?;
    let text = |key, example: &str, check: fn(&str) -> Result<String, Fault>| {
        table
            .require(key, &format!("{key} = {example:?}"))?
            .text(check)
    };
    let name = text("name", "acme", values::package_name);
    let version = text("version", "1.0.0", values::version);
    let maintainer = text(
        "maintainer",
        "Acme Ops <ops@example.org>",
        values::maintainer,
    );
    let restart_on = distinct(table.list("restart_on"), values::trigger_path);
    Some(Package {
        name: name?,
        version: version?,
        maintainer: maintainer?,
        restart_on,
    })
}

fn mode(root: &Table) -> Option<Mode> {
    let Some(value) = root.get("keepalived") else {
        return cluster::parse(root).map(Mode::Cluster);
    };
    for key in CLUSTER_TABLES {
        if let Some(other) = root.get(key) {
            other.reject::<()>(Fault::new(
                format!("`{key}` cannot be used with [keepalived], on line {}", value.line()),
                format!("remove `{key}` to keep keepalived, or [keepalived] to let holdfast elect the holder"),
            ));
        }
    }
    keepalived(value).map(Mode::Keepalived)
}

fn keepalived(value: Value) -> Option<Keepalived> {
    let table = value.table(
        "[keepalived]",
        &["addresses", "services", "unit", "managed"],
    )?;
    let managed = table.flag("managed", true);
    if managed {
        table.require("addresses", "addresses = [\"192.0.2.50\"]");
    }
    let listed = table
        .get("addresses")
        .and_then(|value| value.list_of(0..=MAX_ADDRESSES));
    let addresses: Vec<IpAddr> = distinct(listed.unwrap_or_default(), values::address);
    let unit = table
        .get("unit")
        .and_then(|value| value.text(values::service));
    let unit = unit.unwrap_or_else(|| "keepalived.service".to_owned());
    let services = distinct(table.list("services"), |text| {
        if text == unit {
            return Err(Fault::new(
                format!("{text:?} is keepalived itself, not a service behind it"),
                "remove it",
            ));
        }
        values::service(text)
    });
    let addresses = if managed { addresses } else { Vec::new() };
    Some(Keepalived {
        addresses,
        services,
        unit,
    })
}

/// The strings of a list that pass `check`. One that repeats another is a fault.
pub(super) fn distinct<T: Clone + Display + Ord>(
    items: Vec<Value>,
    check: impl Fn(&str) -> Result<T, Fault>,
) -> Vec<T> {
    let mut seen = Unique::new();
    items
        .into_iter()
        .filter_map(|item| seen.admit(item, "in this list", &check))
        .collect()
}

impl<'a, T: Clone + Display + Ord> Unique<'a, T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Checks `value` and records it as `role`, unless it is already taken.
    pub fn admit(
        &mut self,
        value: Value<'a>,
        role: &'static str,
        check: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Option<T> {
        self.record(value, role, value.text(check)?)
    }

    /// The same for an `item` that `value` only implies.
    pub fn record(&mut self, value: Value<'a>, role: &'static str, item: T) -> Option<T> {
        if let Some((first, role)) = self.0.get(&item) {
            return value.reject(Fault::new(
                format!("{item} is already {role}, on line {}", first.line()),
                "change or remove one of the two",
            ));
        }
        self.0.insert(item.clone(), (value, role));
        Some(item)
    }
}
