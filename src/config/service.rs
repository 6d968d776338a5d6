//! `[[service]]`: what a package does to a unit.

use super::error::Fault;
use super::limits::MAX_SERVICES;
use super::reader::{Table, Value};
use super::unique::{Unique, distinct};
use super::values;

/// A unit that the package's scripts look after. Nothing here can ask for a stop.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub unit: String,
    pub upgrade: Upgrade,
    /// Whether an install starts it.
    pub start: bool,
    /// Whether an install makes it start at boot, if the package ships it.
    pub enable: bool,
    /// Other packages' paths whose upgrade restarts it.
    pub restart_on: Vec<String>,
}

/// What an upgrade of the package does to the unit, if it is running.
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

/// The trigger paths under `restart_on`.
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
        .and_then(|value| units.admit(value, "a [[service]]", values::service));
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
