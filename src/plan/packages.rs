//! Says which packages a changed config upgrades, and what their scripts then do to units. It is pure.

use std::collections::BTreeSet;

use super::changes::{Action, Changes, list, without};
use crate::config::model::{Cluster, Config, OnRestart, Service};
use crate::config::{Canonical, Upgrade};
use crate::names::{DAEMON_UNIT, RUN_UNIT, WIREGUARD_UNIT};
use crate::package::Source;
use crate::package::render::overlays;

pub(super) struct Overlay {
    old: Source,
    new: Source,
}

/// The overlays are those for VIPs, for etcd and for services.
pub(super) struct Overlays([Overlay; 3]);

impl Overlays {
    pub fn of(old: &Canonical, new: &Canonical) -> Self {
        let mut new = overlays(new).into_iter();
        Self(overlays(old).map(|old| Overlay {
            old,
            new: new.next().expect("both have three"),
        }))
    }

    /// `build` gives an overlay that differs a higher version, so nodes install exactly those.
    pub fn are_same(&self) -> bool {
        !self.0.iter().any(Overlay::differs)
    }

    /// Returns true if dpkg sets off the trigger for `path`.
    fn touch(&self, path: &str) -> bool {
        let mut changed = self.0.iter().filter(|it| it.differs());
        changed.any(|it| it.old.installs_under(path) || it.new.installs_under(path))
    }
}

impl Overlay {
    fn differs(&self) -> bool {
        !self.old.has_same_files(&self.new)
    }

    fn is_upgraded(&self) -> bool {
        self.old.is_wanted() && self.new.is_wanted() && self.differs()
    }
}

impl Changes {
    pub(super) fn of_packages(&mut self, old: &Config, new: &Config, overlays: &Overlays) {
        let (before, after) = (&old.package, &new.package);
        for Overlay { old, new } in &overlays.0 {
            let [was, is] = [before, after].map(|it| format!("{}-{}", it.name, new.folder));
            let (action, name, detail) = match (old.is_wanted(), new.is_wanted()) {
                (true, false) => (
                    Action::Remove,
                    was,
                    "it is no longer built, and stays on each node until you remove it".to_owned(),
                ),
                (false, true) => (Action::Add, is, "install it on each node".to_owned()),
                (true, true) if was != is => (
                    Action::Add,
                    is,
                    format!("install it in place of {was}, as no upgrade does that"),
                ),
                _ => continue,
            };
            self.note(action, &name, detail);
        }
        for (what, was, is) in [
            ("version", &before.version, &after.version),
            ("maintainer", &before.maintainer, &after.maintainer),
        ] {
            if was != is {
                let detail = format_args!("its {what}, from {was} to {is}");
                self.note(Action::Change, "package", detail);
            }
        }
        if before.restart_on != after.restart_on {
            let detail = "the paths whose upgrade restarts it";
            self.note(Action::Change, DAEMON_UNIT, detail);
        }
        self.of_tables(&old.services, &new.services);
        self.of_service_restarts(new, overlays);
    }

    /// The VIP overlay has the whole config, so any change upgrades it, and that restarts its daemons.
    pub(super) fn of_daemons(&mut self, old: &Cluster, new: &Cluster) {
        let detail = "on every node; that alone moves no VIP";
        self.note(Action::Restart, DAEMON_UNIT, detail);
        let has_mesh = [old, new].map(|it| it.parts().any(|it| it.wireguard));
        let has_units = [old, new].map(Cluster::needs_supervisor);
        for (unit, is_shipped, restart) in [
            (WIREGUARD_UNIT, has_mesh, "on every node"),
            (
                RUN_UNIT,
                has_units,
                "on every node; the units in `run` do not restart",
            ),
        ] {
            match is_shipped {
                [true, true] => self.note(Action::Restart, unit, restart),
                [false, true] => self.note(Action::Add, unit, "it starts on every node"),
                [true, false] => self.note(Action::Remove, unit, "it stops on every node"),
                [false, false] => {}
            }
        }
    }

    fn of_tables(&mut self, old: &[Service], new: &[Service]) {
        for service in without(new, old) {
            let (action, detail) = match old.iter().any(|it| it.unit == service.unit) {
                true => (Action::Change, "how the services overlay treats it"),
                false if service.start == Some(false) => {
                    (Action::Add, "the services overlay looks after it")
                }
                false => (Action::Add, "the services overlay starts it"),
            };
            self.note(action, &service.unit, detail);
        }
        // Without a table there is no newer overlay, and the installed one carries on.
        let is_dropped =
            |it: &&Service| !new.is_empty() && new.iter().all(|new| new.unit != it.unit);
        for service in old.iter().filter(is_dropped) {
            let detail = "the services overlay no longer looks after it";
            self.note(Action::Change, &service.unit, detail);
        }
    }

    fn of_service_restarts(&mut self, new: &Config, overlays: &Overlays) {
        let [.., services] = &overlays.0;
        let mut restarted = BTreeSet::new();
        for service in &new.services {
            let policy = services.is_upgraded().then(|| service.upgrade_in_overlay());
            let trigger = service.restart_on.iter().find(|it| overlays.touch(it));
            let cause = match (policy, trigger) {
                (_, Some(path)) => format!("the overlays have files in {path}"),
                (Some(Upgrade::Restart), _) => "the services overlay is upgraded".to_owned(),
                (Some(Upgrade::Reload), _) => {
                    let detail = "only if it cannot reload; it reloads wherever it runs";
                    self.note(Action::Restart, &service.unit, detail);
                    continue;
                }
                _ => continue,
            };
            let socket = service.unit.strip_suffix(".socket");
            let whose = socket.map_or("wherever it runs", |_| "its service, wherever that runs");
            self.note(
                Action::Restart,
                &service.unit,
                format_args!("{whose}, as {cause}"),
            );
            restarted.insert(socket.map_or(service.unit.clone(), |it| format!("{it}.service")));
        }
        let vips = new.cluster().into_iter().flat_map(|it| &it.vips);
        for vip in vips.filter(|it| it.on_restart == OnRestart::Move) {
            let causes = Vec::from_iter(vip.services.iter().filter(|it| restarted.contains(*it)));
            if !causes.is_empty() {
                let detail = format_args!("off its holder, to restart {}", list(&causes));
                self.note(Action::Move, &vip.name, detail);
            }
        }
    }
}
