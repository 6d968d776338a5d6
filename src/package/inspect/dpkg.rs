//! Runs maintainer scripts in the order in which dpkg does.

use std::collections::BTreeMap;

use super::archive::Package;
use super::is_listed;
use super::shell::{Script, Shell, Trace, Unpacked};
use super::state::{State, TRIGGERS, Value};
use super::systemd::Systemd;

/// The scripts are parsed once, because every scenario runs them.
pub struct Release<'a> {
    pub package: &'a Package,
    scripts: BTreeMap<&'static str, Script>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// This installs the version that an upgrade starts from.
    InstallOld,
    Install,
    /// This upgrades from the version with this number.
    Upgrade(String),
    Trigger(String),
    Remove,
}

pub struct Dpkg<'a> {
    pub systemd: Systemd,
    pub old: Release<'a>,
    pub new: Release<'a>,
    pub fuel: usize,
}

impl<'a> Release<'a> {
    pub fn new(package: &'a Package) -> Self {
        let script = |name| Some((name, Script::new(name, package.control.get(name)?)));
        let scripts = ["preinst", "postinst", "prerm", "postrm"]
            .into_iter()
            .filter_map(script);
        Self {
            package,
            scripts: scripts.collect(),
        }
    }
}

impl Dpkg<'_> {
    pub fn run(&mut self, action: &Action, mut state: State) -> (State, Trace) {
        use Unpacked::{Conffiles, NotYet, Wholly};
        let (old, new) = (&self.old, &self.new);
        let version = new.package.version.as_str();
        // Each call has the script's release, its name and its arguments, then the release whose
        // files are on the disk and how much of it is.
        let calls = match action {
            Action::InstallOld | Action::Install => {
                let it = if *action == Action::Install { new } else { old };
                vec![
                    (it, "preinst", vec!["install"], it, NotYet),
                    (it, "postinst", vec!["configure", ""], it, Wholly),
                ]
            }
            Action::Upgrade(from) => vec![
                (old, "prerm", vec!["upgrade", version], old, Wholly),
                (new, "preinst", vec!["upgrade", from, version], old, Wholly),
                (old, "postrm", vec!["upgrade", version], new, Wholly),
                (new, "postinst", vec!["configure", from], new, Wholly),
            ],
            Action::Trigger(name) => vec![(new, "postinst", vec!["triggered", name], new, Wholly)],
            Action::Remove => {
                vec![
                    (new, "prerm", vec!["remove"], new, Wholly),
                    (new, "postrm", vec!["remove"], new, Conffiles),
                ]
            }
        };
        let mut shell = Shell::new(&self.systemd, new.package, self.fuel);
        let postinst = calls[calls.len() - 1].0.scripts.get("postinst");
        state.set(TRIGGERS, Value::text(""));
        for (release, name, arguments, on_disk, unpacked) in calls {
            if let Some(script) = release.scripts.get(name) {
                (shell.package, shell.unpacked) = (on_disk.package, unpacked);
                shell.is_upgraded = std::ptr::eq(on_disk, new);
                state = shell.run(script, &arguments, state);
            }
        }
        // dpkg then runs the triggers that the postinst has set off for its own package.
        if let (Some(postinst), Value::OneOf(choices)) = (postinst, state.get(TRIGGERS)) {
            let ends = choices.iter().flatten().map(|names| {
                let mut own = shell.package.interests();
                own.retain(|it| is_listed(names, it));
                match own.join(" ").as_str() {
                    "" => state.clone(),
                    own => shell.run(postinst, &["triggered", own], state.clone()),
                }
            });
            state = ends.reduce(|a, b| a.join(&b)).unwrap_or(state);
        }
        self.fuel = shell.fuel;
        (state, shell.trace)
    }
}
