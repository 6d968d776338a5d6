//! The doctor checks the units that the overlays ship, and the gate in etcd's unit.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Finding;
use crate::config::model::Cluster;
use crate::config::{Keepalived, OnRestart};
use crate::names::{
    AUDIT_TIMER, DAEMON_UNIT, REBOOT_TIMER, REBOOTED_UNIT, RESIGN_UNIT, RUN_UNIT, WIREGUARD_UNIT,
    move_unit,
};
use crate::sys::service::Unit;

pub fn examine(cluster: &Cluster, is_node: bool, is_member: bool) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut running = Vec::new();
    if is_node && !cluster.vips.is_empty() {
        running.extend([DAEMON_UNIT, AUDIT_TIMER, RESIGN_UNIT]);
        let has_mesh = cluster.parts().any(|it| it.wireguard);
        running.extend(has_mesh.then_some(WIREGUARD_UNIT));
        running.extend(cluster.needs_supervisor().then_some(RUN_UNIT));
    }
    let moving = cluster
        .vips
        .iter()
        .filter(|it| is_node && it.on_restart == OnRestart::Move);
    for name in BTreeSet::from_iter(moving.flat_map(|it| &it.services).map(|it| move_unit(it))) {
        let unit = Unit::show(&name)?;
        findings.extend(judge(&name, &unit, false).filter(|_| !unit.exists()));
    }
    if is_member {
        findings.extend(gate(&cluster.etcd.unit, &Unit::show(&cluster.etcd.unit)?));
    }
    // Only a member must have the etcd overlay, and the gate's finding says so.
    let rebooted = Unit::show(REBOOTED_UNIT)?;
    if rebooted.exists() {
        findings.extend(judge(REBOOTED_UNIT, &rebooted, false));
        running.extend(cluster.reboot.as_ref().map(|_| REBOOT_TIMER));
    }
    for name in running {
        findings.extend(judge(name, &Unit::show(name)?, true));
    }
    Ok(findings)
}

pub fn examine_keepalived(keepalived: &Keepalived) -> Result<Vec<Finding>> {
    if keepalived.addresses.is_empty() {
        return Ok(Vec::new());
    }
    let unit = Unit::show(RESIGN_UNIT)?;
    Ok(Vec::from_iter(judge(RESIGN_UNIT, &unit, true)))
}

fn judge(name: &str, unit: &Unit, must_run: bool) -> Option<Finding> {
    let (problem, fix) = match (unit.get("LoadState"), unit.get("ActiveState")) {
        ("not-found", _) => (
            "is not installed",
            "install the overlay packages that `holdfast build` makes of this config".to_owned(),
        ),
        ("masked", _) => (
            "is masked",
            format!("run `systemctl unmask {name}`, then enable and start it"),
        ),
        (_, state) if must_run && state != "active" => (
            "is not running",
            format!(
                "run `systemctl enable --now {name}`; `journalctl -u {name}` says why it fails"
            ),
        ),
        _ if !unit.is_enabled() => (
            "is not enabled, so it will not start at boot",
            format!("run `systemctl enable {name}`"),
        ),
        _ => return None,
    };
    Some(Finding::new("unit", format!("{name} {problem}"), fix))
}

fn gate(name: &str, unit: &Unit) -> Option<Finding> {
    let calls = |property, command| unit.commands(property).any(|it| it.contains(command));
    let is_gated =
        calls("ExecStop", "holdfast gate stop") && calls("ExecStartPost", "holdfast gate started");
    if !unit.exists() {
        Some(Finding::new(
            "no-gate",
            format!("the config has an etcd member here, and there is no {name}"),
            "install etcd-server, name its unit with `unit` under [etcd], or give this node `etcd = false`",
        ))
    } else if !is_gated {
        Some(Finding::new(
            "no-gate",
            format!("{name} does not call the gate, so members can restart together"),
            format!(
                "install the site's overlay-etcd package; if it is there, \
                 `systemctl cat {name}` shows what hides or resets its holdfast.conf"
            ),
        ))
    } else if unit.get("UnitFileState") == "disabled" {
        judge(name, unit, false)
    } else {
        None
    }
}
