//! Reads `[[service]]`, which says what a package does to a unit.

use super::error::Fault;
use super::limits::MAX_SERVICES;
use super::reader::{Table, Value};
use super::unique::{Unique, distinct};
use super::values;
use crate::names::UNIT_PREFIX;

/// The package's maintainer scripts look after this unit. No setting can make an upgrade stop it.
///
/// A setting is `None` if the table leaves it out, since its default depends on the unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// This names a service, socket, timer or path, which may be a template or an instance.
    pub unit: String,
    pub upgrade: Option<Upgrade>,
    /// If this is true, an install starts the unit.
    pub start: Option<bool>,
    /// If this is true, an install enables the unit.
    pub enable: Option<bool>,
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

impl Service {
    /// Returns what each new version of the services overlay does to the unit, if it is running.
    /// An overlay has no file that could concern a unit which is listed only for its `restart_on`.
    pub fn upgrade_in_overlay(&self) -> Upgrade {
        match self.upgrade {
            Some(upgrade) => upgrade,
            None if self.restart_on.is_empty() => Upgrade::Restart,
            None => Upgrade::Leave,
        }
    }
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
    let flag = |key| table.get(key).map(|_| table.flag(key, true));
    Some(Service {
        upgrade,
        start: flag("start"),
        enable: flag("enable"),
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
