//! Compares two configs. It is pure.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use crate::config::model::{Cluster, Config, Mode, Part, Vip};
use crate::names::{DAEMON_UNIT, RUN_UNIT, WIREGUARD_UNIT};

/// This has the node that holds each VIP now, by the VIP's name, where that is known.
pub type Holders = BTreeMap<String, String>;

/// This is part of the command's JSON, so a release may only add fields.
#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub action: Action,
    /// This names a VIP, a node, an etcd member or a unit.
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
pub fn changes(old: &Config, new: &Config, holders: &Holders) -> Vec<Change> {
    let mut all = Changes::default();
    match (&old.mode, &new.mode) {
        (old, new) if old == new => {}
        (Mode::Cluster(old), Mode::Cluster(new)) => all.of_cluster(old, new, holders),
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
            "what is handed over at shutdown; nothing restarts",
        ),
    }
    for service in new.services.iter().filter(|it| !old.services.contains(it)) {
        let is_new = old.services.iter().all(|it| it.unit != service.unit);
        let action = if is_new { Action::Add } else { Action::Change };
        all.note(
            action,
            &service.unit,
            "the services overlay starts it, and treats it by its `upgrade` at each upgrade",
        );
    }
    for service in old
        .services
        .iter()
        .filter(|it| new.services.iter().all(|new| new.unit != it.unit))
    {
        all.note(
            Action::Change,
            &service.unit,
            "the services overlay no longer looks after it",
        );
    }
    if old.package.restart_on != new.package.restart_on {
        all.note(
            Action::Change,
            DAEMON_UNIT,
            "the paths whose upgrade restarts it",
        );
    }
    all.0.sort_by_key(|it| it.action);
    all.0
}

impl Changes {
    pub(super) fn note(&mut self, action: Action, subject: &str, detail: impl Display) {
        self.0.push(Change {
            action,
            subject: subject.to_owned(),
            detail: detail.to_string(),
        });
    }

    fn of_cluster(&mut self, old: &Cluster, new: &Cluster, holders: &Holders) {
        self.note(
            Action::Restart,
            DAEMON_UNIT,
            "on every node; that alone moves no VIP",
        );
        if new.parts().any(|it| it.wireguard) {
            self.note(Action::Restart, WIREGUARD_UNIT, "on every node");
        }
        if new.parts().any(|it| !it.run.is_empty()) {
            self.note(
                Action::Restart,
                RUN_UNIT,
                "on every node; the units in `run` do not restart",
            );
        }
        self.of_machines(old, new);
        let settings = [
            (
                old.timing.takeover() != new.timing.takeover(),
                "`takeover`, `port` or `tiebreaker`; a takeover is slower until every node has it",
            ),
            (
                old.timing.without_takeover() != new.timing.without_takeover(),
                "the timing",
            ),
            (old.announce_every != new.announce_every, "`announce_every`"),
            (old.metrics != new.metrics, "where the metrics are served"),
            (old.reboot != new.reboot, "the window for reboots"),
        ];
        for (_, what) in settings.iter().filter(|(differs, _)| *differs) {
            self.note(Action::Change, "cluster", what);
        }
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

    fn of_machines(&mut self, old: &Cluster, new: &Cluster) {
        for node in &new.nodes {
            match old.nodes.iter().find(|it| it.name == node.name) {
                None => self.note(
                    Action::Add,
                    &node.name,
                    format_args!("a node at {}", node.address),
                ),
                Some(before) if before != node => self.note(
                    Action::Change,
                    &node.name,
                    "its address or its WireGuard key",
                ),
                Some(_) => {}
            }
        }
        for node in old
            .nodes
            .iter()
            .filter(|it| new.nodes.iter().all(|new| new.name != it.name))
        {
            self.note(
                Action::Remove,
                &node.name,
                "the node hands its VIPs over, and its daemon stops",
            );
        }
        let (before, after) = (&old.etcd, &new.etcd);
        let [joins, leaves] = match after.form {
            true => [
                "it joins etcd when it gets the packages",
                "it leaves etcd once every other member has this config",
            ],
            false => [
                "holdfast expects an etcd member there; add that yourself",
                "holdfast expects no etcd member there; remove that yourself",
            ],
        };
        for member in after
            .members
            .iter()
            .filter(|it| !before.members.contains(it))
        {
            self.note(Action::Add, &member.name, joins);
        }
        for member in before
            .members
            .iter()
            .filter(|it| !after.members.contains(it))
        {
            self.note(Action::Remove, &member.name, leaves);
        }
        if before.prefix != after.prefix {
            self.note(Action::Remove, "etcd", "every claim, as the prefix changes; stop every daemon first, or two nodes will carry each VIP");
        }
        let has_other_endpoints =
            before.members == after.members && before.endpoints != after.endpoints;
        let access =
            |it: &crate::config::Etcd| (it.tls.clone(), it.login.clone(), it.cluster_id, it.form);
        if has_other_endpoints || access(before) != access(after) {
            self.note(
                Action::Change,
                "etcd",
                "how the nodes reach it; a node that cannot loses its VIPs",
            );
        }
        if (&before.unit, before.wait) != (&after.unit, after.wait) {
            self.note(
                Action::Change,
                "etcd",
                "the gate's unit or its wait; etcd does not restart",
            );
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
        for address in vip
            .addresses
            .iter()
            .filter(|it| !before.addresses.contains(it))
        {
            match old.vips.iter().find(|it| it.addresses.contains(address)) {
                None => self.note(
                    Action::Add,
                    name,
                    format_args!("{address}, after a first claim's 17 s"),
                ),
                Some(other) if holder.is_some() && holder == holders.get(&other.name) => {
                    self.note(
                        Action::Change,
                        name,
                        format_args!("it gains {address} from {}", other.name),
                    );
                }
                Some(other) => self.note(
                    Action::Move,
                    name,
                    format_args!(
                        "it gains {address} from {}, and all go to one holder",
                        other.name
                    ),
                ),
            }
        }
        self.of_parts(before, vip, old);
        self.of_candidates(before, vip, holder);
        for check in vip.checks.iter().filter(|it| !before.checks.contains(it)) {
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
        if (&before.services, before.on_restart) != (&vip.services, vip.on_restart) {
            self.note(Action::Change, name, "its services, which do not restart");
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
            let condition = if holder.is_some() {
                ""
            } else {
                ", if it is there"
            };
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
        let failback = if vip.failback.is_some() { "on" } else { "off" };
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

fn list(items: &[impl Display]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: &str = "package = { name = 'a1', version = '1', maintainer = 'A <a@example.org>' }
        node = [{ name = 'n1', address = '192.0.2.11' }, { name = 'n2', address = '192.0.2.12' }]
        vip = [{ name = 'web', addresses = ['192.0.2.50', '192.0.2.51'], interface = 'eth0' }]";

    /// Returns what replacing `from` with `to` moves and removes, while n2 holds the VIP.
    fn harm(from: &str, to: &str) -> Vec<String> {
        let parse = |text: &str| Config::parse(text, "test".as_ref()).unwrap();
        let holders = [("web".to_owned(), "n2".to_owned())].into();
        let all = changes(&parse(SITE), &parse(&SITE.replace(from, to)), &holders);
        let harmful = all.iter().filter(|it| it.action <= Action::Move);
        harmful
            .map(|it| format!("{:?} {}", it.action, it.detail))
            .collect()
    }

    #[test]
    fn only_what_clients_would_notice_is_a_move_or_a_removal() {
        let with = |keys: &str| harm("'eth0'", &format!("'eth0', {keys}"));
        assert!(harm("'web'", "'www'").is_empty());
        assert!(with("candidates = ['n2']").is_empty());
        assert!(with("candidates = ['n2', 'n1'], failback = true").is_empty());
        assert_eq!(
            with("candidates = ['n1']"),
            ["Move off n2, which is no longer a candidate"]
        );
        assert_eq!(
            with("failback = true"),
            ["Move to n1 by failback, after 30 s"]
        );
        assert_eq!(
            harm(", '192.0.2.51'", ""),
            ["Remove 192.0.2.51 stops answering"]
        );
        assert_eq!(harm("eth0", "eth1"), ["Move from eth0 to eth1"]);
    }
}
