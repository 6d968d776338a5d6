//! Works out how the units that a package ships relate to those that its config lists.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::model::Service;
use crate::sys::unit_file::{self, Setting};

#[derive(Default)]
pub(super) struct UnitFiles {
    settings: BTreeMap<String, Vec<Setting>>,
    /// This maps the name of each symbolic link to the unit that it leads to.
    links: BTreeMap<String, String>,
    is_overlay: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    OwnFile,
    /// The unit is an instance of a template that the package ships.
    OwnTemplate,
    OtherPackage,
}

/// A unit's name is `PREFIX.KIND`, `PREFIX@.KIND` or `PREFIX@INSTANCE.KIND`.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub prefix: &'a str,
    /// This is empty for a template.
    pub instance: Option<&'a str>,
    pub kind: &'a str,
}

/// A unit stops when one that it names in these settings does.
const REQUIREMENTS: [&str; 5] = [
    "Requires",
    "Requisite",
    "BindsTo",
    "PartOf",
    "StopPropagatedFrom",
];

impl UnitFiles {
    /// The services overlay ships no file at all.
    pub fn of_overlay() -> Self {
        Self {
            is_overlay: true,
            ..Self::default()
        }
    }

    pub fn is_overlay(&self) -> bool {
        self.is_overlay
    }

    /// Adds the text of a unit's file, or of a drop-in after it.
    pub fn add(&mut self, name: &str, text: &str) {
        let settings = self.settings.entry(name.to_owned()).or_default();
        settings.extend(unit_file::settings(text));
    }

    pub fn add_link(&mut self, name: &str, target: &str) {
        self.links.insert(name.to_owned(), target.to_owned());
    }

    /// Maps each other name of a shipped unit to the unit.
    pub fn aliases(&self) -> BTreeMap<String, String> {
        let declared = self.settings.keys().flat_map(|unit| {
            let names = self.words(unit, &["Alias"]).into_iter();
            names.map(move |alias| (alias, unit.clone()))
        });
        let all = self.links.clone().into_iter().chain(declared);
        all.filter(|(alias, unit)| {
            !self.settings.contains_key(alias) && self.settings.contains_key(unit)
        })
        .collect()
    }

    pub fn origin(&self, unit: &str) -> Origin {
        if self.settings.contains_key(unit) {
            Origin::OwnFile
        } else if self.settings.contains_key(&Name::of(unit).file()) {
            Origin::OwnTemplate
        } else {
            Origin::OtherPackage
        }
    }

    /// Returns the shipped units that have no table, and that activate a listed service, are
    /// activated by a listed unit, or activate the same service as one.
    pub fn companions(&self, tables: &[Service]) -> BTreeSet<String> {
        let listed = || tables.iter().map(|table| table.unit.clone());
        let activated = listed().filter_map(|unit| self.activated_by(&unit));
        let services: BTreeSet<_> = listed().chain(activated).collect();
        let activators = services.iter().flat_map(|it| self.activators_of(it));
        let mut units: BTreeSet<_> = activators.chain(services.iter().cloned()).collect();
        units.retain(|unit| {
            // A name from a unit file goes into scripts, so it must be as plain as a listed one.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._@:".contains(c);
            unit.starts_with(|c: char| c.is_ascii_alphanumeric())
                && unit.chars().all(is_plain)
                && self.origin(unit) != Origin::OtherPackage
                && listed().all(|it| it != *unit && it != Name::of(unit).file())
        });
        units
    }

    /// Returns the shipped sockets, timers and paths that activate `service`.
    pub fn activators_of(&self, service: &str) -> Vec<String> {
        let instance = Name::of(service).instance.unwrap_or_default();
        self.settings
            .keys()
            .map(|file| instantiate(file, instance))
            .filter(|unit| self.activated_by(unit).as_deref() == Some(service))
            .chain(self.words(service, &["Sockets"]))
            .collect()
    }

    /// Returns the units whose stop would stop `unit`, directly or through other shipped units.
    pub fn requirements(&self, unit: &str) -> BTreeSet<String> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![unit.to_owned()]);
        // Templates can require ever longer instances of each other.
        while let Some(unit) = pending.pop().filter(|_| found.len() < 1024) {
            let required = self.words(&unit, &REQUIREMENTS).into_iter();
            pending.extend(required.filter(|it| found.insert(it.clone())));
        }
        found
    }

    /// Returns the name that `unit` is most likely a misspelling of, among the shipped units that
    /// have no table.
    pub fn nearest(&self, unit: &str, tables: &[Service]) -> Option<String> {
        let wanted = Name::of(unit);
        let (file, instance) = (wanted.file(), wanted.instance.unwrap_or_default());
        let choices = self.settings.keys().filter_map(|choice| {
            let name = Name::of(choice);
            let distance = match name.prefix == wanted.prefix {
                true => usize::from(name.kind != wanted.kind),
                false => strsim::damerau_levenshtein(&file, choice),
            };
            let spelt = instantiate(choice, instance);
            let is_near = distance <= (name.prefix.len() / 4).clamp(1, 2);
            (is_near && tables.iter().all(|it| it.unit != spelt)).then_some((distance, spelt))
        });
        choices.min().map(|(_, spelt)| spelt)
    }

    /// Returns the service that a socket, timer or path starts. For a socket with `Accept=yes`,
    /// that is a template.
    fn activated_by(&self, unit: &str) -> Option<String> {
        let name = Name::of(unit);
        let last = |key| self.words(unit, &[key]).pop();
        let accepts = last("Accept").is_some_and(|it| {
            ["yes", "true", "on", "1", "y", "t"].contains(&it.to_lowercase().as_str())
        });
        let named = match name.kind {
            "socket" if accepts => return Some(format!("{}@.service", name.prefix)),
            "socket" => last("Service"),
            "timer" | "path" => last("Unit"),
            _ => return None,
        };
        Some(named.unwrap_or_else(|| format!("{}service", &unit[..unit.len() - name.kind.len()])))
    }

    /// Returns the words that `keys` have in the unit's file, with the specifiers of its name
    /// filled in.
    fn words(&self, unit: &str, keys: &[&str]) -> Vec<String> {
        let name = Name::of(unit);
        let settings = self
            .settings
            .get(unit)
            .or_else(|| self.settings.get(&name.file()));
        let values = settings
            .into_iter()
            .flatten()
            .filter(|it| keys.contains(&it.key.as_str()));
        values
            .flat_map(|it| it.value.split_whitespace())
            .map(|word| {
                word.replace("%i", name.instance.unwrap_or_default())
                    .replace("%p", name.prefix)
                    .replace("%N", unit.rsplit_once('.').map_or(unit, |it| it.0))
            })
            .collect()
    }
}

impl<'a> Name<'a> {
    pub fn of(unit: &'a str) -> Self {
        let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, ""));
        let (prefix, instance) = match stem.split_once('@') {
            Some((prefix, instance)) => (prefix, Some(instance)),
            None => (stem, None),
        };
        Self {
            prefix,
            instance,
            kind,
        }
    }

    pub fn is_template(self) -> bool {
        self.instance == Some("")
    }

    pub fn is_instance(self) -> bool {
        self.instance.is_some_and(|it| !it.is_empty())
    }

    /// Returns the name of the template for an instance, and otherwise the unit's own.
    pub fn file(self) -> String {
        let at = if self.instance.is_some() { "@" } else { "" };
        format!("{}{at}.{}", self.prefix, self.kind)
    }
}

/// Returns the unit that `file` defines, which for a template is this `instance` of it.
fn instantiate(file: &str, instance: &str) -> String {
    match Name::of(file) {
        name if name.is_template() => format!("{}@{instance}.{}", name.prefix, name.kind),
        _ => file.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(units: &[(&str, &str)]) -> UnitFiles {
        let mut files = UnitFiles::default();
        units.iter().for_each(|(name, text)| files.add(name, text));
        files
    }

    fn tables(units: &[&str]) -> Vec<Service> {
        let table = |unit: &&str| Service {
            unit: unit.to_string(),
            upgrade: None,
            start: None,
            enable: None,
            restart_on: Vec::new(),
        };
        units.iter().map(table).collect()
    }

    #[test]
    fn companions_are_found_from_either_side() {
        let files = files(&[
            ("a.service", ""),
            ("a.socket", ""),
            ("admin.socket", "Service=a.service"),
            ("a.timer", "Unit=job.service"),
            ("job.service", ""),
            ("each.socket", "Accept=Yes"),
            ("each@.service", ""),
            ("t@.socket", ""),
            ("t@.service", ""),
            ("$(x).socket", "Service=job.service"),
        ]);
        let of = |listed| Vec::from_iter(files.companions(&tables(listed)));
        assert_eq!(of(&["a.service"]), ["a.socket", "admin.socket"]);
        assert_eq!(of(&["a.socket"]), ["a.service", "admin.socket"]);
        assert_eq!(of(&["a.timer"]), ["job.service"]);
        assert_eq!(of(&["each.socket"]), ["each@.service"]);
        assert_eq!(of(&["t@1.service"]), ["t@1.socket"]);
        assert_eq!(of(&["t@1.socket", "t@.service"]), ["t@.socket"]);
        assert!(of(&["foreign.socket"]).is_empty());
    }

    #[test]
    fn requirements_are_followed_through_cycles_and_templates() {
        let files = files(&[
            ("a@.service", "Requires=b@%i.service\nWants=no.service"),
            ("b@.service", "PartOf=c.target a@%i.service"),
        ]);
        assert_eq!(
            Vec::from_iter(files.requirements("a@1.service")),
            ["a@1.service", "b@1.service", "c.target"]
        );
    }

    #[test]
    fn a_misspelling_is_matched_with_a_unit_that_has_no_table() {
        let files = files(&[("api.service", ""), ("worker@.service", "")]);
        let nearest = |unit| files.nearest(unit, &tables(&[unit]));
        assert_eq!(nearest("aip.service").unwrap(), "api.service");
        assert_eq!(nearest("api.socket").unwrap(), "api.service");
        assert_eq!(nearest("wroker@1.service").unwrap(), "worker@1.service");
        assert_eq!(nearest("worker.service").unwrap(), "worker@.service");
        assert_eq!(nearest("nginx.service"), None);
        assert_eq!(
            files.nearest("apt.service", &tables(&["api.service"])),
            None
        );
    }
}
