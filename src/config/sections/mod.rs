//! Reads the tables of a config into the model: here the top level, `[package]` and `[keepalived]`.
//!
//! A faulty value is noted and replaced by its default or left out, so that the rest is still
//! checked. The caller discards the result if any fault was noted.

mod check;
mod cluster;
mod etcd;
mod hook;
mod interface;
mod part;
mod routing;
mod service;
mod timing;
mod vip;
mod window;

use super::error::Fault;
use super::model::{Config, Keepalived, Mode, Package};
use super::reader::{Table, Value};
use super::unique::distinct;
use super::{addresses, values};

const CLUSTER_TABLES: [&str; 6] = ["cluster", "node", "etcd", "vip", "reboot", "metrics"];

/// The name, version and maintainer of an `owner` take the place of the file's own.
pub(super) fn config(root: &Table, owner: Option<Package>) -> Option<Config> {
    let (package, mode) = (package(root, owner), mode(root));
    Some(Config {
        services: service::services(root),
        package: package?,
        mode: mode?,
    })
}

fn package(root: &Table, owner: Option<Package>) -> Option<Package> {
    let value = match owner {
        Some(_) => root.get("package"),
        None => root.require("package"),
    };
    let Some(value) = value else { return owner };
    let table = value.table()?;
    let restart_on = service::restart_on(&table);
    if let Some(owner) = owner {
        for key in ["name", "version", "maintainer"] {
            let ignored = |_: &str| -> Result<(), Fault> {
                Err(Fault::new(
                    format!("the {key} of a Debian package does not come from this file"),
                    "remove the line; debian/control and debian/changelog give it",
                ))
            };
            table.get(key).and_then(|value| value.keyword(ignored));
        }
        return Some(Package {
            restart_on,
            ..owner
        });
    }
    let text = |key, check: fn(&str) -> Result<String, Fault>| table.require(key)?.text(check);
    let name = text("name", values::package_name);
    let version = text("version", values::version);
    let maintainer = text("maintainer", values::maintainer);
    Some(Package {
        name: name?,
        version: version?,
        maintainer: maintainer?,
        restart_on,
    })
}

fn mode(root: &Table) -> Option<Mode> {
    let Some(value) = root.get("keepalived") else {
        if root.has("service") && !CLUSTER_TABLES.iter().any(|key| root.has(key)) {
            return Some(Mode::Services);
        }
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
    let table = value.table()?;
    let managed = table.flag("managed");
    if managed {
        table.require("addresses");
    }
    let addresses = distinct(table.list("addresses"), addresses::address);
    let unit = table.text("unit", values::service)?;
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
