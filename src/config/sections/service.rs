//! Reads `[[service]]`.

use crate::config::error::Fault;
use crate::config::model::{Service, Upgrade};
use crate::config::reader::{Table, Value};
use crate::config::unique::{Unique, distinct};
use crate::config::values;
use crate::names::UNIT_PREFIX;

pub(super) fn services(root: &Table) -> Vec<Service> {
    let mut units = Unique::new();
    let entries = root.list("service").into_iter();
    entries.filter_map(|it| service(it, &mut units)).collect()
}

pub(super) fn restart_on(table: &Table) -> Vec<String> {
    distinct(table.list("restart_on"), values::trigger_path)
}

fn service(value: Value, units: &mut Unique<String>) -> Option<Service> {
    let table = value.table()?;
    Some(Service {
        upgrade: table.get("upgrade").and_then(|it| it.keyword(upgrade)),
        start: table.get("start").and_then(Value::flag),
        enable: table.get("enable").and_then(Value::flag),
        restart_on: restart_on(&table),
        unit: units.admit(table.get("unit")?, "a [[service]]", unit)?,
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
