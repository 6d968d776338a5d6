//! Renders `NAME-overlay-etcd`, which has the gate, the apt hook and coordinated reboots.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use askama::Template;

use super::overlay::{Overlay, Role, Start};
use super::vip::serving_units;
use crate::config::model::Cluster;
use crate::config::{Etcd, Package};
use crate::gate::LONGEST_OVERTIME;
use crate::names::{
    APT_HOOK_CONFIG, DAEMON_UNIT, GATE_CONFIG, NODE_CONFIG, REBOOT_TIMER, REBOOT_UNIT,
    REBOOTED_UNIT,
};
use crate::sys::site::GENERIC_GATE_HEADER;

#[derive(Template)]
#[template(path = "etcd/gate.conf", escape = "none")]
struct Gate {
    wait: u64,
    overtime: u64,
}

#[derive(Template)]
#[template(path = "etcd/holdfast-rebooted.service", escape = "none")]
struct Rebooted {
    after: Vec<String>,
}

#[derive(Template)]
#[template(path = "etcd/holdfast-reboot.service", escape = "none")]
struct Reboot<'a> {
    hosts: BTreeSet<&'a String>,
}

#[derive(Template)]
#[template(path = "etcd/holdfast-reboot.timer", escape = "none")]
struct RebootTimer {
    hour: u16,
    minute: u16,
}

/// This is the only conffile. Any change to it makes dpkg prompt those who have edited theirs.
const APT_HOOK_TEXT: &str = include_str!("../../../templates/etcd/apt.conf");

pub(super) fn overlay<'a>(package: &'a Package, cluster: &Cluster, text: &str) -> Overlay<'a> {
    let etcd = &cluster.etcd;
    let mut overlay = Overlay::new(Role::Etcd, package);
    overlay.forms_etcd = etcd.form;
    add_gate(&mut overlay, text, &etcd.unit, etcd.wait);
    let after = serving_units(cluster);
    overlay.add_unit(REBOOTED_UNIT, Start::OnBoot, Rebooted { after });
    if let Some(window) = &cluster.reboot {
        let nodes = cluster.nodes.iter().map(|node| &node.name);
        let members = etcd.members.iter().map(|member| &member.name);
        // A member that is known only from an endpoint may have an address for its name.
        let named = members.filter(|name| name.parse::<IpAddr>().is_err());
        let hosts = nodes.chain(named).collect();
        let (hour, minute) = window.opens_at();
        overlay.add_unit(REBOOT_UNIT, Start::ByTimer, Reboot { hosts });
        overlay.add_unit(REBOOT_TIMER, Start::OnInstall, RebootTimer { hour, minute });
    }
    overlay
}

/// Returns the overlay for any site, which needs no config.
pub(super) fn generic(package: &Package) -> Overlay<'_> {
    let after = vec![DAEMON_UNIT.to_owned(), "multi-user.target".to_owned()];
    let text = format!(
        "{GENERIC_GATE_HEADER}\n# The gate goes by {NODE_CONFIG}, or else by the settings of etcd's own unit.\n"
    );
    let mut overlay = Overlay::new(Role::Etcd, package);
    add_gate(&mut overlay, &text, Etcd::DEFAULT_UNIT, Etcd::DEFAULT_WAIT);
    overlay.add_unit(REBOOTED_UNIT, Start::OnBoot, Rebooted { after });
    overlay
}

fn add_gate(overlay: &mut Overlay, config: &str, unit: &str, wait: Duration) {
    let gate = Gate {
        wait: wait.as_secs(),
        overtime: LONGEST_OVERTIME.as_secs(),
    };
    // The gate has its config from the moment that the drop-in is unpacked.
    overlay.add_file(GATE_CONFIG, config);
    overlay.add_file(APT_HOOK_CONFIG, APT_HOOK_TEXT);
    overlay.add_drop_in(unit, gate);
}
