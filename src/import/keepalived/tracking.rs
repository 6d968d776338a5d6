//! Reads what a group tracks, with the weights that keepalived ends up giving.

use std::collections::BTreeSet;

use super::addresses::Address;
use super::definitions::{Definitions, FAULT_WEIGHT, Kind, LISTS};
use super::election::{self, OWNER};
use super::globals::Globals;
use super::group::Instance;
use super::probes::Probe;
use super::routes::Line;
use super::tree::Statement;
use crate::config::limits::MAX_ENTRIES;
use crate::config::{PLACEHOLDER, values};
use crate::import::draft::Test;
use crate::import::network;

pub struct Track<'a> {
    pub entry: &'a Statement,
    pub name: String,
    pub probe: Probe,
    /// A failure makes a fault if this is 0. Otherwise it costs the node this much priority, which
    /// a positive weight has added while the test passed.
    pub weight: i32,
}

pub struct Tracker<'a, 'g> {
    definitions: Definitions<'a, 'g>,
    globals: &'g Globals<'a>,
}

/// A line makes one instance track something.
#[derive(Clone)]
struct Watch<'a> {
    entry: &'a Statement,
    kind: Kind,
    name: String,
    weight: i32,
}

impl<'a, 'g> Tracker<'a, 'g> {
    pub fn new(root: &'a Statement, globals: &'g Globals<'a>) -> Self {
        Self {
            definitions: Definitions::new(root, globals),
            globals,
        }
    }

    /// Returns what the group `head` tracks.
    pub fn tracks(&mut self, head: &'a Statement, instances: &[Instance<'a>]) -> Vec<Track<'a>> {
        let each = self.watches(head, instances);
        let addresses: Vec<_> = instances.iter().flat_map(|it| &it.addresses).collect();
        let is_needed = |name: &str| {
            let mut all = each.iter().flatten();
            all.any(|it| it.kind == Kind::Interface && it.name == name && it.weight == 0)
        };
        instances
            .iter()
            .for_each(|it| review_untracked(it, &addresses, is_needed));
        let (mut tracks, mut seen) = (Vec::new(), BTreeSet::new());
        for watch in each.iter().flatten() {
            if watch.kind == Kind::Interface && carries(&addresses, &watch.name) {
                if watch.entry.keyword() == watch.name {
                    let text = "holdfast always watches the interfaces of a VIP";
                    watch.entry.restate(text);
                }
            } else if seen.insert((watch.kind, &watch.name)) {
                let weight = weight_in_group(watch, &each);
                if let Some(track) = self.track(watch, weight, &addresses) {
                    add(&mut tracks, track);
                }
            }
        }
        tracks
    }

    /// Returns what each instance tracks, by its own lines and by those of its sync group.
    fn watches(&self, head: &'a Statement, instances: &[Instance<'a>]) -> Vec<Vec<Watch<'a>>> {
        let is_synced = head.keyword() == "vrrp_sync_group";
        let allows_weights =
            !is_synced || head.flag("sync_group_tracking_weight") | head.flag("global_tracking");
        let is_owner = |it: &Instance| election::priority(it.statement()) == OWNER;
        let mut shared = match is_synced {
            true => self.listed(head),
            false => Vec::new(),
        };
        if instances.iter().any(is_owner) {
            shared.iter_mut().for_each(Watch::lose_weight);
        }
        let of = |instance: &Instance<'a>| {
            let mut own = self.listed(instance.statement());
            own.retain_mut(|it| it.is_kept(instance, allows_weights, is_owner(instance)));
            // A later line replaces a weight, and nothing replaces the lack of one.
            for later in implied(instance).chain(shared.iter().cloned()) {
                match own.iter_mut().find(|it| it.is_of(&later)) {
                    Some(earlier) if earlier.weight == 0 => {}
                    Some(earlier) => *earlier = later,
                    None => own.push(later),
                }
            }
            own
        };
        instances.iter().map(of).collect()
    }

    /// Returns the entries of `track_script` and the like that keepalived heeds.
    fn listed(&self, owner: &'a Statement) -> Vec<Watch<'a>> {
        let (mut watches, mut seen) = (Vec::new(), BTreeSet::new());
        for (kind, keywords) in LISTS {
            let entries = owner.entries(keywords);
            for entry in entries.filter(|it| self.definitions.heeds(kind, it)) {
                if !seen.insert((kind, entry.keyword())) {
                    entry.ignore("an earlier line tracks this, so keepalived ignores it too");
                } else if watches.len() == 2 * MAX_ENTRIES {
                    entry.refuse("a VIP has at most 32 checks");
                } else if let Some(weight) = self.definitions.weight(kind, entry) {
                    entry.carry();
                    watches.push(Watch {
                        entry,
                        kind,
                        name: entry.keyword().to_owned(),
                        weight,
                    });
                }
            }
        }
        watches
    }

    fn track(
        &mut self,
        watch: &Watch<'a>,
        weight: i32,
        addresses: &[&Address],
    ) -> Option<Track<'a>> {
        let Watch { entry, kind, .. } = *watch;
        if kind == Kind::File && weight > 0 {
            entry.refuse("the number in the file raises the priority, which no check can do");
            return None;
        }
        let probe = match kind {
            Kind::Interface => values::interface(&watch.name)
                .is_ok()
                .then(|| self.link(watch)),
            _ => self.definitions.probe(kind, entry.keyword()),
        };
        let Some(mut probe) = probe else {
            entry.refuse("what it tracks is not carried over");
            return None;
        };
        if kind == Kind::File && watch.weight != 0 {
            entry
                .assume("the file only ever holds 0 or 1; its number does not multiply the weight");
        }
        if let Some(ip) = probe
            .pings
            .filter(|&it| network::is_neighbour(addresses[0].net, it))
            .filter(|&ip| addresses.iter().all(|it| it.net.addr() != ip))
        {
            entry.restate(
                "the ping of a neighbour becomes a `neighbour` check, which asks by ARP or NS",
            );
            probe.check.test = Test::Neighbour(ip);
        }
        Some(Track {
            entry,
            name: watch.name.clone(),
            probe,
            weight,
        })
    }

    fn link(&self, watch: &Watch) -> Probe {
        let debounce = self.globals.debounces.get(&*watch.name).copied();
        let mut probe = Probe::link(&watch.name, debounce.unwrap_or(0.0));
        let origin = format!("A tracked interface, {}", watch.entry.place);
        probe.check.annotation.comments.push(origin);
        probe
    }
}

impl Watch<'_> {
    fn is_of(&self, other: &Watch) -> bool {
        self.kind == other.kind && self.name == other.name
    }

    fn lose_weight(&mut self) {
        if std::mem::take(&mut self.weight) != 0 {
            let text = "in a sync group or at priority 255, keepalived ignores this weight";
            self.entry.restate(text);
        }
    }

    /// Tells whether an entry in the lists of `instance` has any effect.
    fn is_kept(&mut self, instance: &Instance, allows_weights: bool, is_owner: bool) -> bool {
        let own = instance.link.protocol.interface.as_deref();
        let why = match self.kind {
            Kind::Interface if own.is_none_or(|it| it == self.name) => {
                "keepalived ignores this for the instance's own interface, or if it has none"
            }
            _ if self.weight == 0 || (allows_weights && !is_owner) => return true,
            Kind::File if self.weight == 1 => {
                self.lose_weight();
                return true;
            }
            // keepalived logs that it ignores an interface's weight in a sync group, but keeps it.
            Kind::Interface | Kind::Process if !is_owner => return true,
            _ => {
                "in a sync group or at priority 255, keepalived ignores what is tracked with a weight"
            }
        };
        self.entry.ignore(why);
        false
    }
}

impl Track<'_> {
    /// Tells whether the two test the same thing. With a placeholder, only the names can say.
    pub fn tests_as(&self, other: &Track) -> bool {
        let test = &self.probe.check.test;
        let has_placeholder =
            matches!(test, Test::Command(it) if it.words.iter().any(|it| it.contains(PLACEHOLDER)));
        *test == other.probe.check.test && (self.name == other.name || !has_placeholder)
    }
}

/// Returns the interfaces that keepalived tracks unasked: the one that it speaks VRRP on, and those
/// that the instance's addresses, routes and rules name.
fn implied<'a>(instance: &Instance<'a>) -> impl Iterator<Item = Watch<'a>> {
    let own = instance.link.protocol.interface.as_ref();
    let tracks_own = instance.statement().get("dont_track_primary").is_none();
    let addresses = instance.addresses.iter().filter(|it| it.is_tracked);
    let addresses = addresses.filter_map(|it| Some((it.entry, it.interface.as_ref()?)));
    let routes = instance.routes.iter().flat_map(Line::tracked);
    let rules = instance.rules.iter().flat_map(Line::tracked);
    let own_line = own.map(|name| (instance.statement(), name));
    own_line
        .into_iter()
        .chain(addresses)
        .filter(move |(_, name)| tracks_own || Some(*name) != own)
        .chain(routes.chain(rules))
        .map(|(entry, name)| Watch {
            entry,
            kind: Kind::Interface,
            name: name.clone(),
            weight: 0,
        })
}

fn carries(addresses: &[&Address], name: &str) -> bool {
    addresses
        .iter()
        .any(|it| it.interface.as_deref() == Some(name))
}

/// Reports each interface that holdfast watches, and whose loss makes no fault under keepalived.
fn review_untracked(instance: &Instance, all: &[&Address], is_needed: impl Fn(&str) -> bool) {
    let is_spared = |it: &Option<String>| it.as_deref().is_some_and(|name| !is_needed(name));
    let own = &instance.link.protocol.interface;
    if let Some(statement) = instance.statement().get("dont_track_primary")
        && !(is_spared(own) && own.as_deref().is_some_and(|it| carries(all, it)))
    {
        statement.carry();
    }
    for address in instance.addresses.iter().filter(|it| !it.is_tracked) {
        match is_spared(&address.interface) {
            true => address.entry.change(
                "with `no_track`, keepalived keeps the instance while this interface is down, and holdfast moves the VIP",
            ),
            false => address
                .entry
                .restate("holdfast puts the address back if it is removed"),
        }
    }
    for route in instance
        .routes
        .iter()
        .filter(|it| is_spared(&it.interface()))
    {
        route.entry.change(
            "with `no_track`, keepalived keeps the instance while this interface is down, and holdfast prefers another node",
        );
    }
}

/// Returns the weight of the group's check, given what `each` of its instances tracks.
fn weight_in_group(watch: &Watch, each: &[Vec<Watch>]) -> i32 {
    let weights = each
        .iter()
        .map(|all| all.iter().find(|it| it.is_of(watch)).map(|it| it.weight));
    let weights: Vec<_> = weights.collect();
    if weights.contains(&Some(0))
        || (watch.kind == Kind::File && weights.contains(&Some(FAULT_WEIGHT)))
    {
        let raising = each
            .iter()
            .flatten()
            .filter(|it| it.is_of(watch) && it.weight > 0);
        for other in raising {
            other.entry.change(
                "another instance of the group has this with no weight, so the fourth argument of `notify` now leaves it out",
            );
        }
        return 0;
    }
    if weights.iter().any(|it| *it != Some(watch.weight)) {
        watch.entry.change(
            "keepalived moves a sync group only if each instance loses its election, and they do not all have this weight; \
             it now counts for the whole VIP",
        );
    }
    watch.weight
}

fn add<'a>(tracks: &mut Vec<Track<'a>>, track: Track<'a>) {
    // Two names can have one test. Their weights add up, so only a second fault is superfluous.
    let is_repeated = |it: &Track| {
        it.tests_as(&track) && it.probe.check.pace == track.probe.check.pace && it.weight == 0
    };
    if track.weight == 0 && tracks.iter().any(is_repeated) {
        return;
    }
    if tracks.len() == MAX_ENTRIES {
        return track.entry.refuse("a VIP has at most 32 checks");
    }
    tracks.push(track);
}
