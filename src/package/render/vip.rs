//! Renders `NAME-overlay-vip`, which has the config, the daemon, its audit, and the units that hand
//! VIPs over.

use std::collections::BTreeSet;

use askama::Template;

use super::overlay::{Overlay, Role, Start};
use super::run;
use crate::config::model::{Cluster, Config, Mode, Part, Transition, Vip};
use crate::config::{Keepalived, OnRestart, Package};
use crate::names::{
    AUDIT_TIMER, AUDIT_UNIT, DAEMON_UNIT, NODE_CONFIG, PACKAGED_CONFIG, RESIGN_UNIT, RUN_UNIT,
    RUNNER_SOCKET_UNIT, WIREGUARD_UNIT, move_unit,
};

#[derive(Template)]
#[template(path = "vip/holdfast-vip.service", escape = "none")]
struct Daemon {
    /// The release hooks can take this many seconds.
    release_hooks: u128,
}

#[derive(Template)]
#[template(path = "vip/slice.conf", escape = "none")]
struct SliceDropIn;

#[derive(Template)]
#[template(path = "vip/runner.conf", escape = "none")]
struct RunnerDropIn;

#[derive(Template)]
#[template(path = "vip/holdfast-audit.service", escape = "none")]
struct Audit<'a> {
    /// If this is empty, the unit runs on any host.
    hosts: &'a [&'a str],
}

#[derive(Template)]
#[template(path = "vip/holdfast-audit.timer", escape = "none")]
struct AuditTimer;

#[derive(Template)]
#[template(path = "vip/holdfast-resign.service", escape = "none")]
struct Resign {
    after: Vec<String>,
    /// The release hooks can take this many seconds.
    release_hooks: u128,
}

#[derive(Template)]
#[template(path = "vip/holdfast-move.service", escape = "none")]
struct Move<'a> {
    service: &'a str,
}

#[derive(Template)]
#[template(path = "vip/holdfast-wireguard.service", escape = "none")]
struct Wireguard;

#[derive(Template)]
#[template(path = "vip/move.conf", escape = "none")]
struct MoveDropIn<'a> {
    unit: &'a str,
}

#[derive(Template)]
#[template(path = "vip/generic.conf", escape = "none")]
struct GenericDropIn<'a> {
    unit: &'a str,
}

/// The generic units allow this many seconds for the release hooks.
const GENERIC_RELEASE_HOOKS: u128 = 300;

pub(super) fn overlay<'a>(config: &'a Config, text: &str) -> Overlay<'a> {
    let mut overlay = Overlay::new(Role::Vip, &config.package);
    overlay.add_file(PACKAGED_CONFIG, text);
    match &config.mode {
        Mode::Cluster(cluster) => add_cluster(&mut overlay, cluster),
        Mode::Keepalived(keepalived) => add_keepalived(&mut overlay, keepalived),
        Mode::Services => {}
    }
    overlay
}

/// Returns the overlay for any site. Its units run once the node has a config.
pub(super) fn generic(package: &Package) -> Overlay<'_> {
    // The services are not known, and all that start at boot come before this target.
    let after = [DAEMON_UNIT, "multi-user.target"].map(str::to_owned).into();
    let mut overlay = Overlay::new(Role::Vip, package);
    add_daemon(&mut overlay, &[], GENERIC_RELEASE_HOOKS);
    add_runner(&mut overlay);
    add_resign(&mut overlay, after, GENERIC_RELEASE_HOOKS);
    for unit in [DAEMON_UNIT, AUDIT_TIMER, RESIGN_UNIT, RUN_UNIT] {
        overlay.add_drop_in(unit, GenericDropIn { unit });
    }
    run::add(&mut overlay, GENERIC_RELEASE_HOOKS, [].iter());
    overlay
}

fn add_daemon(overlay: &mut Overlay, hosts: &[&str], release_hooks: u128) {
    overlay.add_unit(DAEMON_UNIT, Start::OnInstall, Daemon { release_hooks });
    overlay.add_unit(AUDIT_UNIT, Start::ByTimer, Audit { hosts });
    overlay.add_unit(AUDIT_TIMER, Start::OnInstall, AuditTimer);
    // The low number lets any setting of the administrator's win.
    overlay.add_named_drop_in("system.slice", "10-holdfast", SliceDropIn);
}

/// The runner's own units are in the runtime package, since a release hook can outlast the config
/// that had it.
fn add_runner(overlay: &mut Overlay) {
    overlay.add_named_drop_in(DAEMON_UNIT, "holdfast-runner", RunnerDropIn);
}

fn add_resign(overlay: &mut Overlay, after: Vec<String>, release_hooks: u128) {
    let resign = Resign {
        after,
        release_hooks,
    };
    overlay.add_unit(RESIGN_UNIT, Start::OnInstall, resign);
}

/// Returns the daemon and every service behind a VIP.
pub(super) fn serving_units(cluster: &Cluster) -> Vec<String> {
    let services = services(cluster.vips.iter());
    [DAEMON_UNIT]
        .into_iter()
        .chain(services)
        .map(str::to_owned)
        .collect()
}

fn add_cluster(overlay: &mut Overlay, cluster: &Cluster) {
    let hosts = Vec::from_iter(cluster.nodes.iter().map(|node| node.name.as_str()));
    let release_hooks = cluster.parts().map(release_seconds).max().unwrap_or(0);
    // The daemon ships even with no VIP: it is what drops an address that the config has lost.
    add_daemon(overlay, &hosts, release_hooks);
    if cluster.has_accounts() {
        add_runner(overlay);
    }
    if cluster.parts().any(|it| it.wireguard) {
        overlay.add_unit(WIREGUARD_UNIT, Start::OnInstall, Wireguard);
    }
    if cluster.needs_supervisor() {
        let to_run = cluster.vips.iter().flat_map(Vip::units);
        run::add(overlay, release_hooks, to_run);
    }
    let mut after = serving_units(cluster);
    after.extend(tunnel_units(cluster));
    let moves = |vip: &&Vip| vip.on_restart == OnRestart::Move;
    for service in services(cluster.vips.iter().filter(moves)) {
        let unit = move_unit(service);
        overlay.add_unit(&unit, Start::With(service.to_owned()), Move { service });
        overlay.add_drop_in(service, MoveDropIn { unit: &unit });
        after.push(unit);
    }
    if !cluster.vips.is_empty() {
        add_resign(overlay, after, release_hooks);
    }
}

/// Returns the wg-quick units that must outlast the resign unit. They start after the network, so
/// nothing else keeps a tunnel up until the VIPs have left it. The order has no effect where
/// something else makes the tunnel.
fn tunnel_units(cluster: &Cluster) -> BTreeSet<String> {
    let fits_a_unit = |it: &&String| {
        it.chars()
            .all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
    };
    let interfaces = cluster.parts().flat_map(|part| {
        let names = part.interface.names().into_iter();
        names.filter(|it| part.wireguard || it.starts_with("wg"))
    });
    interfaces
        .filter(fits_a_unit)
        .map(|it| format!("wg-quick@{it}.service"))
        .collect()
}

fn add_keepalived(overlay: &mut Overlay, keepalived: &Keepalived) {
    if !keepalived.addresses.is_empty() {
        let after = [&keepalived.unit].into_iter().chain(&keepalived.services);
        add_resign(overlay, after.cloned().collect(), 0);
    }
}

/// Returns the longest that the VIP's release and stop hooks can take. Those of different VIPs run side by
/// side.
fn release_seconds(part: &Part) -> u128 {
    let hooks = part
        .hooks
        .iter()
        .filter(|hook| matches!(hook.on, Transition::Release | Transition::Stop));
    hooks
        .map(|hook| hook.timeout.as_millis())
        .sum::<u128>()
        .div_ceil(1000)
}

fn services<'a>(vips: impl Iterator<Item = &'a Vip>) -> BTreeSet<&'a str> {
    vips.flat_map(|vip| &vip.services)
        .map(String::as_str)
        .collect()
}
