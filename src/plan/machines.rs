//! Compares the nodes and the etcd of two configs.

use super::changes::{Action, Changes, without};
use crate::config::model::Cluster;
use crate::config::{Etcd, Member};

impl Changes {
    pub(super) fn of_machines(&mut self, old: &Cluster, new: &Cluster) {
        for node in &new.nodes {
            match old.nodes.iter().find(|it| it.name == node.name) {
                None => self.note(
                    Action::Add,
                    &node.name,
                    format_args!("a node at {}", node.address),
                ),
                Some(before) if before.address != node.address => self.note(
                    Action::Change,
                    &node.name,
                    format_args!("its address, from {} to {}", before.address, node.address),
                ),
                Some(before) if before != node => {
                    self.note(Action::Change, &node.name, "its WireGuard key");
                }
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
        self.of_etcd(&old.etcd, &new.etcd);
    }

    fn of_etcd(&mut self, before: &Etcd, after: &Etcd) {
        if after.form && !before.form {
            let what =
                "on each member, to form a new cluster; holdfast refuses an etcd that is in use";
            self.note(Action::Restart, &after.unit, what);
        }
        let has =
            |etcd: &Etcd, member: &Member| etcd.members.iter().any(|it| it.name == member.name);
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
        for member in without(&after.members, &before.members) {
            match member.address.filter(|_| has(before, member)) {
                None => self.note(Action::Add, &member.name, joins),
                Some(address) if after.form => self.note(
                    Action::Restart,
                    &after.unit,
                    format_args!("on {}, whose member moves to {address}", member.name),
                ),
                Some(address) => self.note(
                    Action::Change,
                    &member.name,
                    format_args!(
                        "holdfast expects its etcd member at {address}; move that yourself"
                    ),
                ),
            }
        }
        for member in before.members.iter().filter(|it| !has(after, it)) {
            self.note(Action::Remove, &member.name, leaves);
        }
        if before.prefix != after.prefix {
            self.note(Action::Remove, "etcd", "every claim, as the prefix changes; stop every daemon first, or two nodes will carry each VIP");
        }
        let has_other_endpoints = before.members == after.members
            && before.endpoints != after.endpoints
            || before.port != after.port;
        let access = |it: &Etcd| (it.tls.clone(), it.login.clone(), it.cluster_id, it.form);
        let settings = [
            (
                has_other_endpoints || access(before) != access(after),
                "how the nodes reach it; a node that cannot loses its VIPs",
            ),
            (
                (&before.unit, before.wait) != (&after.unit, after.wait),
                "the gate's unit or its wait; etcd does not restart",
            ),
        ];
        self.of_settings("etcd", &settings);
    }
}
