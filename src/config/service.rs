//! Reads `[[service]]`, which says what a package does to a unit.

use super::error::Fault;
use super::limits::MAX_SERVICES;
use super::reader::{Table, Value};
use super::unique::{Unique, distinct};
use super::values;
use crate::names::UNIT_PREFIX;

/// The package's maintainer scripts look after this unit. No setting can make an upgrade stop it.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// This names a service, socket, timer or path, which may be a template or an instance.
    pub unit: String,
    pub upgrade: Upgrade,
    /// If this is true, an install starts the unit.
    pub start: bool,
    /// If this is true and the package ships the unit, an install enables it.
    pub enable: bool,
    /// An upgrade of any of these paths in other packages restarts the unit.
    pub restart_on: Vec<String>,
}

/// An upgrade of the package does this to the unit, if it is running.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upgrade {
    #[default]
    Restart,
    Reload,
    Leave,
}

pub(super) fn services(root: &Table) -> Vec<Service> {
    let mut units = Unique::new();
    root.list("service", MAX_SERVICES)
        .into_iter()
        .filter_map(|value| service(value, &mut units))
        .collect()
}

/// Returns the trigger paths under `restart_on`.
pub(super) fn restart_on(table: &Table) -> Vec<String> {
    distinct(table.list("restart_on", 64), values::trigger_path)
}

fn service<'a>(value: Value<'a>, units: &mut Unique<'a, String>) -> Option<Service> {
    let table = value.table(
        "[[service]]",
        &["unit", "upgrade", "start", "enable", "restart_on"],
    )?;
    let unit = table
        .require("unit", "unit = \"acme.service\"")
        .and_then(|value| units.admit(value, "a [[service]]", unit));
    let upgrade = table
        .get("upgrade")
        .and_then(|value| value.keyword(upgrade));
    Some(Service {
        upgrade: upgrade.unwrap_or_default(),
        start: table.flag("start", true),
        enable: table.flag("enable", true),
        restart_on: restart_on(&table),
        unit: unit?,
    })
}

fn unit(text: &str) -> Result<String, Fault> {
    values::word(text, "unit name", "-._@:", 200)?;
    let (what, fix) = match text.rsplit_once('.') {
        _ if text.starts_with(UNIT_PREFIX) => (
            "is one of holdfast's own units",
            "remove it; holdfast's packages look after it".into(),
        ),
        _ if text.matches('@').count() > 1 => (
            "has more than one @",
            "name a template or one instance, as in \"acme@.service\" or \"acme@a.service\"".into(),
        ),
        // That check refuses the services that halt the machine, which an install would start.
        Some((stem, "service")) if !stem.ends_with('@') && stem.starts_with("systemd-") => {
            return values::service(text);
        }
        Some((_, "service" | "socket" | "timer" | "path")) => return Ok(text.to_owned()),
        Some((_, "target" | "mount" | "automount" | "swap" | "slice" | "scope" | "device")) => (
            "is not a service, socket, timer or path",
            "list the units that run the package's programs instead".into(),
        ),
        _ => (
            "is not a full unit name",
            format!("write \"{text}.service\", or end it in .socket, .timer or .path"),
        ),
    };
    Err(Fault::new(format!("{text:?} {what}"), fix))
}

fn upgrade(text: &str) -> Result<Upgrade, Fault> {
    match text {
        "restart" => Ok(Upgrade::Restart),
        "reload" => Ok(Upgrade::Reload),
        "leave" => Ok(Upgrade::Leave),
        _ => Err(Fault::new(
            format!("{text:?} is not a choice for upgrade"),
            "write \"restart\", \"reload\" or \"leave\"; an upgrade never stops a unit",
        )),
    }
}
