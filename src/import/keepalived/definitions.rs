//! Finds what an entry of `track_script` or the like names, and the weight that it has there.

use std::collections::BTreeMap;

use super::globals::Globals;
use super::probes::Probe;
use super::scripts;
use super::tree::{Statement, UNUSABLE};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Script,
    Process,
    File,
    Interface,
}

pub struct Definitions<'a, 'g> {
    by_name: BTreeMap<(Kind, &'a str), &'a Statement>,
    /// Caches the probe of each definition, so that each is converted once.
    probes: BTreeMap<(Kind, &'a str), Option<Probe>>,
    globals: &'g Globals<'a>,
}

#[derive(Clone, Copy)]
struct Weight {
    amount: i32,
    reversed: bool,
}

/// The keyword of the lists that track each kind.
pub const LISTS: [(Kind, &[&str]); 4] = [
    (Kind::Script, &["track_script"]),
    (Kind::Process, &["track_process"]),
    (Kind::File, &["track_file"]),
    (Kind::Interface, &["track_interface"]),
];
/// A file with this weight makes a fault.
pub const FAULT_WEIGHT: i32 = -254;

impl<'a, 'g> Definitions<'a, 'g> {
    pub fn new(root: &'a Statement, globals: &'g Globals<'a>) -> Self {
        let mut by_name = BTreeMap::new();
        for definition in &root.block {
            let (kind, subject) = match definition.keyword() {
                "vrrp_script" => (Kind::Script, "script"),
                "vrrp_track_process" => (Kind::Process, "process"),
                "vrrp_track_file" | "track_file" => (Kind::File, "file"),
                _ => continue,
            };
            let Some(name) = definition.value() else {
                definition.refuse("keepalived does not start with this file, as this has no name");
                continue;
            };
            let is_unwatchable = |path: &str| {
                kind == Kind::File && ["/proc/", "/sys/"].iter().any(|it| path.starts_with(it))
            };
            match definition.get(subject) {
                None => definition.ignore(&format!(
                    "it has no `{subject}`, so keepalived ignores it too"
                )),
                Some(it) if it.value().is_some_and(is_unwatchable) => {
                    definition.ignore("keepalived cannot watch /proc or /sys, and ignores it too");
                }
                Some(_) => drop(by_name.entry((kind, name)).or_insert(definition)),
            }
        }
        Self {
            by_name,
            probes: BTreeMap::new(),
            globals,
        }
    }

    /// Tells whether keepalived heeds `entry`, and reports it if not.
    pub fn heeds(&self, kind: Kind, entry: &Statement) -> bool {
        let why = match self.by_name.get(&(kind, entry.keyword())) {
            None if kind != Kind::Interface => "what it tracks is not defined",
            Some(definition) if definition.order > entry.order => {
                "what it tracks is defined only further down"
            }
            Some(definition)
                if definition
                    .get("script")
                    .is_some_and(scripts::names_no_program) =>
            {
                "its script begins with no program"
            }
            _ if matches!(entry.arguments()[..], [] | ["weight", _, ..]) => return true,
            _ => "only a weight may follow the name",
        };
        entry.ignore(&format!("{why}, so keepalived ignores it too"));
        false
    }

    pub fn weight(&self, kind: Kind, entry: &Statement) -> Option<i32> {
        let usual = self.usual_weight(kind, entry.keyword());
        let weight = match entry.arguments()[..] {
            [_, ref words @ ..] => weight(words, usual.reversed).map(|it| match kind {
                Kind::Script | Kind::Interface => Weight {
                    amount: it.amount.clamp(-253, 253),
                    ..it
                },
                _ => it,
            }),
            [] => Some(usual),
        };
        match weight {
            Some(weight) if !weight.reversed => return Some(weight.amount),
            Some(_) => entry.refuse(
                "a check counts against a node only when it fails, which `reverse` turns round",
            ),
            None => entry.refuse("holdfast cannot use the words after the name"),
        }
        None
    }

    fn usual_weight(&self, kind: Kind, name: &str) -> Weight {
        let default = i32::from(kind == Kind::File);
        let mut usual = Weight {
            amount: default,
            reversed: false,
        };
        let definition = self.by_name.get(&(kind, name));
        for statement in definition.iter().flat_map(|it| it.all(&["weight"])) {
            if kind != Kind::Script && usual.amount != default {
                statement.ignore("an earlier line sets this, so keepalived ignores it too");
            } else if let Some(weight) = weight(&statement.arguments(), usual.reversed) {
                statement.carry();
                usual = weight;
            } else {
                statement.refuse(UNUSABLE);
            }
        }
        usual
    }

    /// Returns the test of a script, process or file that is defined.
    pub fn probe(&mut self, kind: Kind, name: &'a str) -> Option<Probe> {
        let definition = self.by_name.get(&(kind, name))?;
        let convert = || {
            let mut probe = match kind {
                Kind::Script => Probe::script(definition, &self.globals.scripts),
                Kind::Process => Probe::process(definition),
                _ => Probe::file(definition),
            }?;
            definition.carry();
            let origin = format!("{}, {}", definition.keyword(), definition.place);
            probe.check.annotation.comments.insert(0, origin);
            Some(probe)
        };
        self.probes
            .entry((kind, name))
            .or_insert_with(convert)
            .clone()
    }
}

fn weight(words: &[&str], reversed: bool) -> Option<Weight> {
    let (amount, reversed) = match *words {
        [amount] => (amount, reversed),
        [amount, "reverse"] => (amount, true),
        [amount, "noreverse"] => (amount, false),
        _ => return None,
    };
    let amount = amount.parse().ok().filter(|it| (-254..=254).contains(it))?;
    Some(Weight { amount, reversed })
}
