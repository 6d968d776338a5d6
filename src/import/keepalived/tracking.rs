//! Reads what a group tracks, with the weights that keepalived ends up giving.

use std::collections::BTreeMap;

use super::addresses::{Address, Link};
use super::election::OWNER;
use super::globals::Globals;
use super::probes::Probe;
use super::tree::Statement;
use crate::config::limits::MAX_ENTRIES;
use crate::config::writer;
use crate::import::draft::comment;
use crate::import::{network, rules};

pub struct Track<'a> {
    pub entry: &'a Statement,
    /// This names the check.
    pub name: String,
    pub probe: Probe,
    /// A failure makes a fault if this is 0. Otherwise it costs the node this much priority, which
    /// a positive weight has added while the test passed.
    pub weight: i32,
}

pub struct Tracker<'a, 'g> {
    /// Each key is the keyword that tracks the definition, and the definition's name.
    definitions: BTreeMap<(&'static str, &'a str), &'a Statement>,
    /// This caches the probe of each definition, so that each is converted once.
    probes: BTreeMap<(&'static str, &'a str), Option<Probe>>,
    globals: &'g Globals<'a>,
}

#[derive(Clone, Copy)]
struct Weight {
    amount: i32,
    reversed: bool,
}

const KINDS: [(&str, &[&str]); 4] = [
    ("track_script", &["vrrp_script"]),
    ("track_process", &["vrrp_track_process"]),
    ("track_file", &["vrrp_track_file", "track_file"]),
    ("track_interface", &[]),
];

impl<'a, 'g> Tracker<'a, 'g> {
    pub fn new(root: &'a Statement, globals: &'g Globals<'a>) -> Self {
        let mut definitions = BTreeMap::new();
        for (kind, keywords) in KINDS {
            for definition in root.all(keywords).filter(|it| it.words.len() == 2) {
                definitions
                    .entry((kind, definition.words[1].as_str()))
                    .or_insert(definition);
            }
        }
        Self {
            definitions,
            probes: BTreeMap::new(),
            globals,
        }
    }

    /// Returns what the group `head` tracks, whose instances have these `links`.
    pub fn tracks(
        &mut self,
        head: &'a Statement,
        links: &[Link<'a>],
        addresses: &[Address],
        priority: u8,
    ) -> Vec<Track<'a>> {
        let is_carrier = |name: &str| {
            addresses
                .iter()
                .any(|it| it.interface.as_deref() == Some(name))
        };
        let is_synced = head.keyword() == "vrrp_sync_group";
        let allows_weights =
            !is_synced || head.flag("sync_group_tracking_weight") | head.flag("global_tracking");
        let mut tracks = Vec::new();
        for link in links {
            // keepalived tracks the interface that it speaks VRRP on, even if no address is there.
            if let Some(name) = link.interface.as_deref()
                && !is_carrier(name)
                && link.instance.get("dont_track_primary").is_none()
            {
                add(
                    &mut tracks,
                    link.instance,
                    name,
                    self.link(name, link.instance),
                    0,
                );
            }
        }
        let instances = links.iter().map(|it| (it.instance, true));
        for (owner, is_instance) in instances.chain(is_synced.then_some((head, false))) {
            for (kind, _) in &KINDS {
                for entry in owner.entries(std::slice::from_ref(kind)) {
                    let name = entry.keyword();
                    if *kind == "track_interface" && is_carrier(name) {
                        entry.restate("holdfast always watches the interfaces of a VIP");
                        continue;
                    }
                    let Some(mut weight) = self.weight(kind, entry) else {
                        continue;
                    };
                    if weight != 0 && (priority == OWNER || (is_instance && !allows_weights)) {
                        let stays = match *kind {
                            _ if !is_instance => true,
                            "track_interface" => !allows_weights,
                            "track_file" => weight == 1,
                            _ => false,
                        };
                        if stays {
                            entry.restate("in a sync group or at priority 255, keepalived ignores this weight");
                            weight = 0;
                        } else if *kind != "track_process" {
                            entry.ignore("in a sync group or at priority 255, keepalived ignores what is tracked with a weight");
                            continue;
                        }
                    }
                    if *kind == "track_file" && weight > 0 {
                        entry.refuse(
                            "the number in the file raises the priority, which no check can do",
                        );
                        continue;
                    }
                    let Some(mut probe) = self.probe(kind, entry) else {
                        entry.refuse("what it tracks is not carried over");
                        continue;
                    };
                    if *kind == "track_file" && weight != 0 {
                        entry.assume("the file only ever holds 0 or 1; its number does not multiply the weight");
                    }
                    if let Some(ip) = probe
                        .pings
                        .filter(|&it| network::is_neighbour(addresses[0].net, it))
                        .filter(|&ip| addresses.iter().all(|it| it.net.addr() != ip))
                    {
                        entry.restate("the ping of a neighbour becomes a `neighbour` check, which asks by ARP or NS");
                        probe.test.lines = vec![writer::string("neighbour", ip)];
                    }
                    // A weight of -254 makes a fault.
                    add(&mut tracks, entry, name, probe, weight % 254);
                }
            }
        }
        tracks
    }

    fn weight(&self, kind: &'static str, entry: &Statement) -> Option<i32> {
        let mut usual = Weight {
            amount: i32::from(kind == "track_file"),
            reversed: false,
        };
        match self.definitions.get(&(kind, entry.keyword())) {
            Some(definition) => {
                if let Some(statement) = definition.get("weight") {
                    match weight(&statement.arguments(), false) {
                        Some(weight) => {
                            usual = weight;
                            statement.carry();
                        }
                        None => statement.refuse("holdfast cannot use this value"),
                    }
                }
            }
            None if kind == "track_interface" => {}
            None => {
                entry.ignore("what it tracks is not defined, so keepalived ignores it too");
                return None;
            }
        }
        let weight = match entry.arguments()[..] {
            [] => Some(usual),
            ["weight", ref rest @ ..] => weight(rest, usual.reversed),
            _ => None,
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

    fn probe(&mut self, kind: &'static str, entry: &'a Statement) -> Option<Probe> {
        let key = (kind, entry.keyword());
        let Some(definition) = self.definitions.get(&key) else {
            return rules::allows_interface(key.1).then(|| self.link(key.1, entry));
        };
        let convert = || {
            let mut probe = match kind {
                "track_script" => Probe::script(definition, &self.globals.scripts),
                "track_process" => Probe::process(definition),
                _ => Probe::file(definition),
            }?;
            definition.carry();
            let origin = format!("{}, {}", definition.keyword(), definition.place);
            probe.test.comments.insert(0, comment(&origin));
            Some(probe)
        };
        self.probes.entry(key).or_insert_with(convert).clone()
    }

    fn link(&self, name: &str, origin: &Statement) -> Probe {
        let debounce = self.globals.debounces.get(name).copied();
        let mut probe = Probe::link(name, debounce.unwrap_or(0.0));
        let origin = format!("A tracked interface, {}", origin.place);
        probe.test.comments.push(comment(&origin));
        probe
    }
}

impl Track<'_> {
    /// Tells whether the two test the same thing. With a placeholder, only the names can say.
    pub fn tests_as(&self, other: &Track) -> bool {
        let (own, theirs) = (&self.probe.test, &other.probe.test);
        own.lines == theirs.lines && (!own.unfinished || self.name == other.name)
    }
}

fn add<'a>(
    tracks: &mut Vec<Track<'a>>,
    entry: &'a Statement,
    name: &str,
    probe: Probe,
    weight: i32,
) {
    entry.carry();
    let track = Track {
        entry,
        name: name.to_owned(),
        probe,
        weight,
    };
    // Instances of one group often track the same thing.
    if tracks
        .iter()
        .any(|it| it.tests_as(&track) && it.weight == weight)
    {
        return;
    }
    if tracks.len() == MAX_ENTRIES {
        return entry.refuse("a VIP has at most 32 checks");
    }
    tracks.push(track);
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
