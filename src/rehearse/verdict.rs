//! Compares the machines before and after the upgrade, and says what a rehearsal left out. It is pure.

use std::collections::{BTreeMap, BTreeSet};

use debversion::Version;

use super::release::Upgrade;
use super::report::{Broken, Guarantee, PackageChange, Report};
use super::site::Site;
use super::survey::Status;
use super::units::{self, Snapshot, Span};
use super::watch::MOST_ADDRESSES;
use crate::config::model::{Check, Cluster, Mode, Probe};
use crate::names::UNIT_PREFIX;

/// The version of each installed package.
pub type Installed = BTreeMap<String, String>;

/// Each list has an entry for each of the site's own machines.
pub struct State {
    pub packages: Vec<Installed>,
    pub units: Vec<Span>,
}

impl State {
    /// `first` and `last` are the two ends of each machine's span.
    pub fn new(packages: Vec<Installed>, first: Vec<Snapshot>, last: &[Snapshot]) -> Self {
        let ends = first.into_iter().zip(last.iter().cloned());
        let units = ends.map(|(first, last)| Span(first, last)).collect();
        Self { packages, units }
    }

    fn runs(&self, unit: &str) -> bool {
        self.units.iter().any(|it| it.1.is_active(unit))
    }
}

/// Returns what is known beforehand of where the rehearsal differs from the real site.
pub fn caveats(upgrade: &Upgrade, site: &Site) -> Vec<String> {
    let mut notes = upgrade.notes.clone();
    if matches!(upgrade.old.config.mode, Mode::Keepalived(_)) {
        notes.push("keepalived's addresses were not watched, as the config names no nodes".into());
    }
    if let Some(old) = upgrade.old.cluster() {
        let all: usize = old.vips.iter().map(|it| it.addresses.len()).sum();
        if all > MOST_ADDRESSES {
            notes.push(format!(
                "{MOST_ADDRESSES} of the {all} addresses were watched"
            ));
        }
        for name in old.parts().filter(|it| it.wireguard).map(|it| &it.name) {
            notes.push(format!(
                "a plain link stood in for the WireGuard mesh of {name}"
            ));
        }
    }
    let nodes = upgrade.new.cluster().into_iter().flat_map(|it| &it.nodes);
    for name in nodes.map(|it| &it.name) {
        if site.machines.iter().all(|it| it.name != *name) {
            notes.push(format!(
                "{name} is new, so it has nothing to upgrade and was not booted"
            ));
        }
    }
    notes
}

/// Adds each machine's packages and units to `report`, which already has apt's own failures.
pub fn judge(report: &mut Report, upgrade: &Upgrade, site: &Site, before: &State, after: &State) {
    let (old, new) = (upgrade.old.cluster(), upgrade.new.cluster());
    for (index, machine) in site.own().enumerate() {
        let name = &machine.name;
        let (had, has) = (&before.packages[index], &after.packages[index]);
        let has_failed = report
            .broken
            .iter()
            .any(|it| it.machine.as_ref() == Some(name));
        for deb in upgrade.new.packages.iter().filter(|_| !has_failed) {
            let version = has.get(&deb.name).and_then(|it| it.parse::<Version>().ok());
            if version.is_some_and(|it| it < deb.version) {
                let detail = format!("apt kept back {} {} on {name}", deb.name, deb.version);
                report
                    .broken
                    .push(Broken::new(Guarantee::Upgraded, detail).at(name, None));
            }
        }
        let is_node =
            |it: Option<&Cluster>| it.is_some_and(|it| it.nodes.iter().any(|it| it.name == *name));
        let has_left = is_node(old) && !is_node(new);
        let may_stop = |unit: &str| {
            (runs_on_holder(unit, new) && after.runs(unit))
                || (has_left && (unit.starts_with(UNIT_PREFIX) || runs_on_holder(unit, old)))
        };
        let units = units::effects(&before.units[index], &after.units[index], may_stop);
        report.add_machine(name, package_changes(had, has), units);
    }
    let passed_over = upgrade.passed_over.iter().cloned();
    (report.broken).extend(passed_over.map(|it| Broken::new(Guarantee::Upgraded, it)));
    if before.packages == after.packages && report.broken.is_empty() {
        let detail = "apt found nothing to upgrade, so this rehearsal shows nothing".to_owned();
        report.broken.push(Broken::new(Guarantee::Upgraded, detail));
    }
    for name in upgrade.new.packages.iter().map(|it| &it.name) {
        if before
            .packages
            .iter()
            .chain(&after.packages)
            .all(|it| !it.contains_key(name))
        {
            let note = format!(
                "{name} is new and nothing depends on it, so an upgrade does not install it"
            );
            report.notes.push(note);
        }
    }
    let services = upgrade.old.config.services.iter().map(|it| &it.unit);
    let services = services.chain(
        old.iter()
            .flat_map(|it| &it.vips)
            .flat_map(|it| &it.services),
    );
    for unit in BTreeSet::from_iter(services.filter(|it| !it.contains("@.") && !before.runs(it))) {
        let note =
            format!("{unit} was not running before the upgrade; --with and --setup can provide it");
        report.notes.push(note);
    }
}

/// Returns a note for each service of the new packages that has not started on any machine.
pub fn untried(upgrade: &Upgrade, before: &[Snapshot], after: &[Snapshot]) -> Vec<String> {
    let is_untried = |unit: &&String| {
        let mut machines = before.iter().zip(after);
        !unit.starts_with(UNIT_PREFIX)
            && after.iter().any(|it| it.get(unit, "LoadState") == "loaded")
            && !machines.any(|(before, after)| after.has_started_since(before, unit))
    };
    let untried = upgrade.services.iter().filter(is_untried);
    untried
        .map(|unit| {
            format!("{unit} did not start from the new packages, so nothing shows that it can")
        })
        .collect()
}

/// Returns a line for each candidate that could take a VIP over `before` the upgrade, and cannot now.
pub fn lost_standbys(new: &Cluster, before: &Status, after: &Status) -> Vec<String> {
    // A key names one node, so no other is ready.
    let follows_a_key = |it: &Check| matches!(it.probe, Probe::EtcdKey { .. });
    let vips = new
        .vips
        .iter()
        .filter(|it| !it.checks.iter().any(follows_a_key));
    let pairs = vips.flat_map(|vip| vip.candidates.iter().map(|node| (node, &vip.name)));
    pairs
        .filter(|(node, vip)| before.is_ready(node, vip) && !after.is_ready(node, vip))
        .map(|(node, vip)| format!("{node} was ready to carry {vip}, and no longer is"))
        .collect()
}

pub fn runs_on_holder(unit: &str, cluster: Option<&Cluster>) -> bool {
    let parts = cluster.into_iter().flat_map(Cluster::parts);
    parts.flat_map(|it| &it.run).any(|it| it == unit)
}

fn package_changes(before: &Installed, after: &Installed) -> Vec<PackageChange> {
    let names = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let change = |name: &String| PackageChange {
        name: name.clone(),
        from: before.get(name).cloned(),
        to: after.get(name).cloned(),
    };
    names
        .into_iter()
        .map(change)
        .filter(|it| it.from != it.to)
        .collect()
}
