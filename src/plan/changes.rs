//! Compares two configs. It is pure.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use super::keys;
use super::packages::Overlays;
use crate::config::Canonical;
use crate::config::model::{Cluster, Mode, OnRestart, Part, Vip};
use crate::names::DAEMON_UNIT;

/// This has the node that holds each VIP now, by the VIP's name, where that is known.
pub type Holders = BTreeMap<String, String>;

/// This is part of the command's JSON, so a release may only add fields.
#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub action: Action,
    /// This names a VIP, a node, an etcd member, a unit or a package.
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Remove,
    Move,
    Restart,
    Add,
    Change,
}

#[derive(Default)]
pub(super) struct Changes(Vec<Change>);

/// Returns what replacing `old` with `new` on every node does. What clients notice comes first.
/// There is no change only if both configs render the same packages.
pub fn changes(old: &Canonical, new: &Canonical, holders: &Holders) -> Vec<Change> {
    let overlays = Overlays::of(old, new);
    if overlays.are_same() {
        return Vec::new();
    }
    let mut all = Changes::default();
    match (&old.config.mode, &new.config.mode) {
        (Mode::Cluster(old), Mode::Cluster(new)) => all.of_cluster(old, new, holders),
        (old, new) if old == new => {}
        (Mode::Cluster(old), _) => {
            old.vips.iter().for_each(|vip| all.of_removed(vip));
            all.note(
                Action::Remove,
                DAEMON_UNIT,
                "it stops, as holdfast no longer elects a holder",
            );
        }
        (_, Mode::Cluster(new)) => {
            new.vips.iter().for_each(|vip| all.of_added(vip));
            all.note(
                Action::Add,
                DAEMON_UNIT,
                "it starts; whatever has the addresses now must let them go",
            );
        }
        _ => all.note(
            Action::Change,
            "keepalived",
            "what is handed over at shutdown; it does not restart",
        ),
    }
    all.of_packages(&old.config, &new.config, &overlays);
    let keys = Vec::from_iter(keys::that_differ(&old.text, &new.text));
    all.note(Action::Change, "config", list(&keys));
    all.0.sort_by_key(|it| it.action);
    all.0
}

/// Returns the change for a site whose daemon has the `unit` that 0.2.0 rendered for a config without
/// `takeover`. No comparison of configs shows it.
pub fn new_fence(unit: &str, new: &Cluster) -> Option<Change> {
    (!unit.contains("CAP_BPF")).then(|| Change {
        action: Action::Change,
        subject: "cluster".to_owned(),
        detail: format!(
            "it gains fast takeover and the fence; open UDP port {} between the nodes",
            new.timing.takeover().port
        ),
    })
}

impl Changes {
    pub(super) fn note(&mut self, action: Action, subject: &str, detail: impl Display) {
        self.0.push(Change {
            action,
            subject: subject.to_owned(),
            detail: detail.to_string(),
        });
    }

    /// Notes each of the settings that differs, in the words beside it.
    pub(super) fn of_settings(&mut self, subject: &str, settings: &[(bool, &str)]) {
        for (_, what) in settings.iter().filter(|(differs, _)| *differs) {
            self.note(Action::Change, subject, what);
        }
    }

    fn of_cluster(&mut self, old: &Cluster, new: &Cluster, holders: &Holders) {
        self.of_daemons(old, new);
        self.of_machines(old, new);
        let settings = [
            (
                old.timing.takeover() != new.timing.takeover(),
                "`takeover`, `port` or `tiebreaker`; a takeover is slower until every node has it",
            ),
            (
                old.timing.with_default_takeover() != new.timing.with_default_takeover(),
                "the timing",
            ),
            (old.announce_every != new.announce_every, "`announce_every`"),
            (old.metrics != new.metrics, "where the metrics are served"),
            (old.reboot != new.reboot, "the window for reboots"),
        ];
        self.of_settings("cluster", &settings);
        for vip in &new.vips {
            // An address has its own claim, so a VIP under another name is the same VIP.
            let shares_an_address =
                |it: &&Vip| it.addresses.iter().any(|it| vip.addresses.contains(it));
            match old.vips.iter().find(shares_an_address) {
                None => self.of_added(vip),
                Some(before) => self.of_vip(before, vip, old, holders),
            }
        }
        for vip in &old.vips {
            let mut gone = vip.clone();
            gone.addresses
                .retain(|address| new.vips.iter().all(|it| !it.addresses.contains(address)));
            if !gone.addresses.is_empty() {
                self.of_removed(&gone);
            }
            let is_gone = |part: &&Part| part.ips().all(|it| gone.addresses.contains(&it));
            vip.parts
                .iter()
                .filter(is_gone)
                .for_each(|it| self.of_removed_part(it));
        }
    }

    fn of_added(&mut self, vip: &Vip) {
        self.note(
            Action::Add,
            &vip.name,
            format_args!(
                "{} on {}, after a first claim's 17 s",
                list(&vip.addresses),
                vip.parts[0].interface
            ),
        );
        vip.parts.iter().for_each(|it| self.of_part(None, it));
    }

    fn of_removed(&mut self, vip: &Vip) {
        self.note(
            Action::Remove,
            &vip.name,
            format_args!("{} stops answering", list(&vip.addresses)),
        );
    }

    fn of_vip(&mut self, before: &Vip, vip: &Vip, old: &Cluster, holders: &Holders) {
        let (name, holder) = (&vip.name, holders.get(&before.name));
        if before.name != vip.name {
            self.note(
                Action::Change,
                name,
                format_args!("it was called {}, and stays where it is", before.name),
            );
        }
        for address in without(&vip.addresses, &before.addresses) {
            let (action, what) = match old.vips.iter().find(|it| it.addresses.contains(address)) {
                None => (
                    Action::Add,
                    format!("{address}, after a first claim's 17 s"),
                ),
                Some(other) => {
                    let gain = format!("it gains {address} from {}", other.name);
                    match holder.is_some() && holder == holders.get(&other.name) {
                        true => (Action::Change, gain),
                        false => (Action::Move, gain + ", and all go to one holder"),
                    }
                }
            };
            self.note(action, name, what);
        }
        self.of_parts(before, vip, old);
        self.of_candidates(before, vip, holder);
        for check in without(&vip.checks, &before.checks) {
            let is_new = before.checks.iter().all(|it| it.name != check.name);
            let action = if is_new { Action::Add } else { Action::Change };
            self.note(action, name, format_args!("check {}", check.name));
        }
        for check in before
            .checks
            .iter()
            .filter(|it| vip.checks.iter().all(|new| new.name != it.name))
        {
            self.note(Action::Remove, name, format_args!("check {}", check.name));
        }
        if before.services != vip.services {
            let what = match &vip.services[..] {
                [] => "it has no services now; none stops".to_owned(),
                all => format!("its services are {}; that restarts none", list(all)),
            };
            self.note(Action::Change, name, what);
        }
        if before.on_restart != vip.on_restart {
            let what = match vip.on_restart {
                OnRestart::Move => "`on_restart`: it moves before one of its services restarts",
                OnRestart::Stay => "`on_restart`: it stays while one of its services restarts",
            };
            self.note(Action::Change, name, what);
        }
    }

    fn of_candidates(&mut self, before: &Vip, vip: &Vip, holder: Option<&String>) {
        if (&before.candidates, before.failback) == (&vip.candidates, vip.failback) {
            return;
        }
        let (name, first) = (&vip.name, &vip.candidates[0]);
        let mut dropped = before.candidates.clone();
        dropped
            .retain(|it| !vip.candidates.contains(it) && holder.is_none_or(|holder| holder == it));
        let was_there = holder.map_or(
            before.failback.is_some() && before.candidates[0] == *first,
            |it| it == first,
        );
        if !dropped.is_empty() {
            let condition = holder.map_or(", if it is there", |_| "");
            self.note(
                Action::Move,
                name,
                format_args!(
                    "off {}, which is no longer a candidate{condition}",
                    dropped.join(" or ")
                ),
            );
        }
        if let Some(after) = vip.failback.filter(|_| !was_there) {
            self.note(
                Action::Move,
                name,
                format_args!("to {first} by failback, after {} s", after.as_secs()),
            );
        }
        let failback = vip.failback.map_or("off".to_owned(), |it| {
            format!("on, after {} s", it.as_secs_f64())
        });
        self.note(
            Action::Change,
            name,
            format_args!(
                "its candidates are {}, and failback is {failback}",
                list(&vip.candidates)
            ),
        );
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let action = format!("{:?}", self.action).to_lowercase();
        write!(out, "{action:<8} {}: {}", self.subject, self.detail)
    }
}

/// Returns those of `items` that are not among `others`.
pub(super) fn without<'a, T: PartialEq>(items: &'a [T], others: &[T]) -> Vec<&'a T> {
    items.iter().filter(|it| !others.contains(it)).collect()
}

pub(super) fn list(items: &[impl Display]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")
}
