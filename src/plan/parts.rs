//! Compares what the VIPs of two configs put on their holder.

use std::fmt::Display;

use super::changes::{Action, Changes, without};
use crate::config::model::{Cluster, Part, Vip};

impl Changes {
    /// `before` is what `vip` was in the `old` config.
    pub(super) fn of_parts(&mut self, before: &Vip, vip: &Vip, old: &Cluster) {
        self.of_part(Some(&before.parts[0]), &vip.parts[0]);
        for part in &vip.parts[1..] {
            let is_earlier = |it: &&Part| it.ips().any(|it| part.ips().any(|own| own == it));
            if before.part(&part.name).is_none() {
                self.note(
                    Action::Change,
                    &part.name,
                    format_args!("it follows {}", vip.name),
                );
            }
            self.of_part(old.parts().find(is_earlier), part);
        }
        for part in before.parts[1..]
            .iter()
            .filter(|it| vip.part(&it.name).is_none())
        {
            let what = format_args!("it no longer follows {}", vip.name);
            self.note(Action::Change, &part.name, what);
        }
    }

    /// `before` is `None` for a part that is new.
    pub(super) fn of_part(&mut self, before: Option<&Part>, part: &Part) {
        let name = &part.name;
        let (routes, rules, run) = before.map_or((&[][..], &[][..], &[][..]), |it| {
            (&it.routes, &it.rules, &it.run)
        });
        self.of_list(name, "route", routes, &part.routes, ["", ""]);
        self.of_list(name, "rule", rules, &part.rules, ["", ""]);
        let effects = [
            ", which stops on every node but the holder",
            ", which is left as it is on each node",
        ];
        self.of_list(name, "run", run, &part.run, effects);
        let Some(before) = before else { return };
        if before.interface != part.interface {
            let what = format_args!("from {} to {}", before.interface, part.interface);
            self.note(Action::Move, name, what);
        }
        for address in &part.addresses {
            let mut earlier = before.addresses.iter();
            if earlier.any(|it| it.net.addr() == address.net.addr() && it != address) {
                let what = format_args!(
                    "the prefix length or label of {address}; the holder adds it anew"
                );
                self.note(Action::Change, name, what);
            }
        }
        let rest = [
            (
                before.mac != part.mac,
                "its MAC; a client that ignores announcements loses it until its ARP entry ages",
            ),
            (
                is_reordered(&before.run, &part.run),
                "the order in which its units start",
            ),
            (before.debounce != part.debounce, "its debounce"),
            (
                before.hooks != part.hooks,
                "its hooks; none runs now, unless the VIP had none for this kind of event",
            ),
            (
                before.wireguard != part.wireguard,
                "whether WireGuard's peers follow it",
            ),
        ];
        self.of_settings(name, &rest);
    }

    pub(super) fn of_removed_part(&mut self, part: &Part) {
        let bare = Part {
            routes: Vec::new(),
            rules: Vec::new(),
            run: Vec::new(),
            ..part.clone()
        };
        self.of_part(Some(part), &bare);
    }

    /// The last two texts say what comes of an item that is added, and of one that is removed.
    fn of_list<T: Display + PartialEq>(
        &mut self,
        name: &str,
        kind: &str,
        old: &[T],
        new: &[T],
        [if_added, if_removed]: [&str; 2],
    ) {
        for item in without(new, old) {
            self.note(Action::Add, name, format!("{kind} {item}{if_added}"));
        }
        for item in without(old, new) {
            self.note(Action::Remove, name, format!("{kind} {item}{if_removed}"));
        }
    }
}

/// Returns true if the items that both lists have are in another order.
fn is_reordered(old: &[String], new: &[String]) -> bool {
    let kept = old.iter().filter(|it| new.contains(it));
    kept.ne(new.iter().filter(|it| old.contains(it)))
}
