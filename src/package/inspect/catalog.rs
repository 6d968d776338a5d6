//! Lists the units that a package ships or names, and how they depend on each other.

use std::collections::{BTreeMap, BTreeSet};

use super::archive::{Entry, Package, UNIT_FOLDERS, USER_UNIT_FOLDERS};
use super::is_listed;
use super::shell::file_name;
use crate::sys::unit_file::{self, Setting};

#[derive(Debug, Default)]
pub struct Catalog {
    pub manager: Manager,
    pub units: BTreeMap<String, Unit>,
    /// This maps an alias to the unit's own name.
    aliases: BTreeMap<String, String>,
    /// The package ships a generator, which may make a unit want instances.
    pub has_generator: bool,
    /// D-Bus starts the owners of these names on demand.
    bus_names: BTreeSet<String>,
    /// The package deletes the init scripts of these units.
    deleted: BTreeSet<String>,
}

/// The system and each logged-in user have a systemd of their own, with separate units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Manager {
    #[default]
    System,
    User,
}

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub origin: Origin,
    pub tenure: Tenure,
    /// These come from the unit's file and its drop-ins, whatever their section.
    settings: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Origin {
    UnitFile,
    /// systemd generates the unit from the package's init script.
    InitScript,
    #[default]
    OtherPackage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tenure {
    #[default]
    Kept,
    Added,
    Dropped,
}

/// In place of a template's `@.`, this names an instance that stands for all of them.
pub const ANY_INSTANCE: &str = "@INSTANCE.";

/// A oneshot that these want only makes the boot wait for something.
const WAITING_TARGETS: &str = "network-online.target time-sync.target";
const GENERATORS: &str = "/usr/lib/systemd/system-generators/";
const BUS_SERVICES: &str = "/usr/share/dbus-1/system-services/";
const USER_BUS_SERVICES: &str = "/usr/share/dbus-1/services/";
const KINDS: &str = "service socket timer path target mount automount swap slice scope";

impl Catalog {
    /// Lists the units that `manager` has from either version of a package.
    pub fn of_upgrade(old: &Package, new: &Package, manager: Manager) -> Self {
        let mut catalog = Self::of(&[old, new], manager);
        let [before, after] = [old, new].map(|it| Self::of(&[it], manager));
        // systemd carries a running unit over to its new name, if the old one stays as an alias.
        catalog
            .units
            .retain(|name, _| !after.aliases.contains_key(name));
        catalog.aliases.extend(after.aliases.clone());
        let renamed = before.units.keys().map(|it| after.resolve(it));
        let renamed = BTreeSet::from_iter(renamed.filter(|it| !before.units.contains_key(it)));
        for (name, unit) in &mut catalog.units {
            unit.tenure = match (
                before.ships(name) || renamed.contains(name),
                after.ships(name),
            ) {
                (true, false) => Tenure::Dropped,
                (false, true) => Tenure::Added,
                _ => Tenure::Kept,
            };
        }
        catalog.deleted = new
            .deleted_init_scripts()
            .map(|it| after.resolve(it))
            .collect();
        catalog
    }

    /// Where two of `packages` ship a unit, the later one describes it.
    fn of(packages: &[&Package], manager: Manager) -> Self {
        let mut catalog = Self {
            manager,
            ..Self::default()
        };
        let is_system = manager == Manager::System;
        let (folders, bus): (&[_], &[_]) = match manager {
            Manager::System => (&UNIT_FOLDERS, &[BUS_SERVICES]),
            Manager::User => (&USER_UNIT_FOLDERS, &[USER_BUS_SERVICES]),
        };
        for package in packages {
            for (name, entry) in under(package, folders) {
                catalog.add_file(name, entry);
            }
            for (name, entry) in under(package, folders) {
                catalog.add_extension(name, entry);
            }
            catalog.has_generator |= is_system && under(package, &[GENERATORS]).next().is_some();
            let names = under(package, bus).map(|it| it.0.trim_end_matches(".service"));
            catalog.bus_names.extend(names.map(str::to_owned));
        }
        for (name, unit) in &catalog.units {
            let aliases = unit
                .words("Alias")
                .map(|alias| (alias.to_owned(), name.clone()));
            catalog.aliases.extend(aliases);
        }
        catalog
            .aliases
            .retain(|alias, _| !catalog.units.contains_key(alias));
        for package in packages.iter().filter(|_| is_system) {
            for (name, entry) in under(package, &["/etc/init.d/"]) {
                let name = catalog.resolve(name.trim_end_matches(".sh"));
                if matches!(entry, Entry::File { executable, .. } if *executable) {
                    let unit = catalog.units.entry(name).or_default();
                    if unit.origin == Origin::OtherPackage {
                        unit.origin = Origin::InitScript;
                    }
                }
            }
        }
        catalog
    }

    /// Returns the unit that `systemctl` takes `name` to mean.
    pub fn resolve(&self, name: &str) -> String {
        let full = if is_unit(name) {
            name.replace(ANY_INSTANCE, "@.")
        } else {
            format!("{name}.service")
        };
        self.aliases.get(&full).cloned().unwrap_or(full)
    }

    /// Adds a unit that only a script names: an instance, or another package's.
    pub fn add(&mut self, name: &str) {
        let instance = split_instance(name).and_then(|(template, instance)| {
            let mut unit = self.units.get(&template)?.clone();
            for value in unit.settings.values_mut().flatten() {
                *value = value.replace("%i", instance);
            }
            Some(unit)
        });
        let mut unit = instance.unwrap_or_default();
        if self.deleted.contains(name) {
            unit.tenure = Tenure::Dropped;
        }
        self.units.entry(name.to_owned()).or_insert(unit);
    }

    /// Returns the pairs `(a, b)` of known units in which one of a's `keys` names b.
    pub fn relations(&self, keys: &str) -> BTreeSet<(String, String)> {
        let pairs = self.units.iter().flat_map(|(name, unit)| {
            let others = keys.split(' ').flat_map(|key| unit.words(key));
            others.map(|other| (name.clone(), self.resolve(&other.replace("%i", ""))))
        });
        pairs
            .filter(|(a, b)| a != b && self.units.contains_key(b))
            .collect()
    }

    /// Returns the service to which a socket passes its descriptors, unless each connection has one.
    pub fn service_of(&self, socket: &str) -> Option<String> {
        let (stem, unit) = (socket.strip_suffix(".socket")?, self.units.get(socket)?);
        let default = format!("{stem}.service");
        (!unit.flag("Accept")).then(|| self.resolve(unit.last("Service").unwrap_or(&default)))
    }

    /// Returns true if nothing is lost while the unit is stopped. What stops with it is judged apart.
    pub fn may_stay_stopped(&self, name: &str) -> bool {
        let unit = &self.units[name];
        let stem = name.trim_end_matches(".service");
        let is_activated = |kind| self.units.contains_key(&format!("{stem}.{kind}"));
        let is_on_demand = ["socket", "timer", "path"].iter().any(is_activated)
            || unit.words("BusName").any(|it| self.bus_names.contains(it));
        let mut wanted_by = unit.words("WantedBy");
        let only_waits = unit.last("Type") == Some("oneshot")
            && !unit.has("ExecStop ExecStopPost RequiredBy")
            && wanted_by.all(|it| is_listed(WAITING_TARGETS, it));
        match unit.origin {
            _ if unit.tenure == Tenure::Dropped => true,
            Origin::UnitFile if !unit.has("WantedBy RequiredBy UpheldBy") => {
                is_on_demand || name.ends_with(".target")
            }
            Origin::UnitFile => only_waits,
            _ => false,
        }
    }

    /// Returns true if the upgrade takes away the file of a unit that has a process or a port.
    pub fn must_stop(&self, name: &str) -> bool {
        let unit = &self.units[name];
        let is_daemon = name.ends_with(".service") && unit.last("Type") != Some("oneshot");
        unit.tenure == Tenure::Dropped
            && self.ships(name)
            && (is_daemon || name.ends_with(".socket"))
    }

    /// Either of two units may declare their conflict.
    pub fn conflicts(&self, name: &str) -> Vec<&String> {
        let names =
            |unit: &Unit, other: &str| unit.words("Conflicts").any(|it| self.resolve(it) == other);
        let units = self.units.iter();
        let found =
            units.filter(|(other, unit)| names(unit, name) || names(&self.units[name], other));
        found.map(|(other, _)| other).collect()
    }

    fn ships(&self, name: &str) -> bool {
        let unit = self.units.get(name);
        unit.is_some_and(|it| it.origin != Origin::OtherPackage)
    }

    fn add_file(&mut self, name: &str, entry: &Entry) {
        match entry {
            _ if name.contains('/') || !is_unit(name) => {}
            Entry::File { text, .. } => {
                let mut unit = Unit {
                    origin: Origin::UnitFile,
                    ..Unit::default()
                };
                unit.read(text);
                self.units.insert(name.to_owned(), unit);
            }
            Entry::Link(target) => {
                let target = file_name(target);
                if target != name && is_unit(target) {
                    self.aliases.insert(name.to_owned(), target.to_owned());
                }
            }
            Entry::Folder => {}
        }
    }

    fn add_extension(&mut self, path: &str, entry: &Entry) {
        let Some((folder, file)) = path.split_once('/') else {
            return;
        };
        let Some((name, suffix)) = folder.rsplit_once('.').filter(|(name, _)| is_unit(name)) else {
            return;
        };
        let name = self.resolve(name);
        match (suffix, entry, self.units.get_mut(&name)) {
            ("wants", _, Some(unit)) => unit.read(&format!("Wants={file}")),
            ("requires", _, Some(unit)) => unit.read(&format!("Requires={file}")),
            ("d", Entry::File { text, .. }, _) if file.ends_with(".conf") => {
                self.add(&name);
                self.units.entry(name).or_default().read(text);
            }
            _ => {}
        }
    }
}

impl Unit {
    pub fn is_installable(&self) -> bool {
        self.has("WantedBy RequiredBy UpheldBy Alias")
    }

    /// Returns true for a oneshot that does not remain active after its work.
    pub fn exits_when_done(&self) -> bool {
        self.last("Type") == Some("oneshot") && !self.flag("RemainAfterExit")
    }

    /// Returns `None` when the package does not tell.
    pub fn can_reload(&self) -> Option<bool> {
        let can =
            self.has("ExecReload PropagatesReloadTo") || self.last("Type") == Some("notify-reload");
        (self.origin == Origin::UnitFile).then_some(can)
    }

    /// Returns the conditions that must hold on the node for a start to have any effect.
    pub fn conditions(&self) -> Vec<String> {
        let kinds = ["Condition", "Assert", "ExecCondition"];
        let tests = |key: &str| kinds.iter().any(|it| key.starts_with(it));
        let settings = self.settings.iter().filter(|(key, _)| tests(key));
        let mut seen = BTreeSet::new();
        settings
            .flat_map(|(key, values)| values.iter().map(move |value| format!("{key}={value}")))
            // The old package's drop-ins are read as well as the new one's.
            .filter(|condition| seen.insert(condition.clone()))
            .collect()
    }

    pub fn flag(&self, key: &str) -> bool {
        let value = self.last(key).unwrap_or_default().to_ascii_lowercase();
        is_listed("yes true on 1 y t", &value)
    }

    pub fn last(&self, key: &str) -> Option<&str> {
        Some(self.settings.get(key)?.last()?)
    }

    pub fn words(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        let values = self.settings.get(key).into_iter().flatten();
        values.flat_map(|value| value.split_whitespace())
    }

    fn has(&self, keys: &str) -> bool {
        keys.split(' ').any(|key| self.settings.contains_key(key))
    }

    fn read(&mut self, text: &str) {
        for Setting { key, value, .. } in unit_file::settings(text) {
            if value.is_empty() {
                self.settings.remove(&key);
            } else {
                self.settings.entry(key).or_default().push(value);
            }
        }
    }
}

pub fn is_template(name: &str) -> bool {
    name.contains("@.")
}

/// Returns the name of the unit's template, and its instance.
pub fn split_instance(name: &str) -> Option<(String, &str)> {
    let (stem, rest) = name.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    Some((format!("{stem}@.{kind}"), instance))
}

fn is_unit(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, kind)| is_listed(KINDS, kind))
}

fn under<'a>(
    package: &'a Package,
    folders: &'a [&str],
) -> impl Iterator<Item = (&'a str, &'a Entry)> {
    folders.iter().flat_map(|folder| {
        let files = package.files.iter();
        files.filter_map(move |(path, entry)| Some((path.strip_prefix(folder)?, entry)))
    })
}
