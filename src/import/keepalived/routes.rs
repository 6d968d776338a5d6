//! Reads the lines of `virtual_routes` and `virtual_rules`, which are written as for ip(8).

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::addresses::Link;
use super::tree::Statement;
use crate::config::model::Part;
use crate::config::writer;
use crate::import::network;
use crate::import::rules;

/// This is a route or a policy rule.
pub struct Route<'a> {
    pub entry: &'a Statement,
    /// These are all its settings but the interface.
    pub lines: Vec<String>,
    /// The config allows one route or rule with this key.
    pub key: String,
    pub interface: Option<String>,
    pub via: Option<IpAddr>,
    /// These are the interfaces that the line names.
    pub links: Vec<String>,
    /// This is false with `no_track`.
    pub is_tracked: bool,
}

/// This has the priority that keepalived gives each rule that has none.
pub struct RulePriorities(BTreeMap<*const Statement, u32>);

/// Each key of the config has its line.
type Settings = BTreeMap<&'static str, String>;

/// keepalived numbers the rules of each family that have no priority downwards from this.
const FIRST_RULE_PRIORITY: u32 = 16384;
const PRIORITY_WORDS: [&str; 3] = ["priority", "preference", "order"];
const EVERYTHING: [&str; 3] = ["default", "any", "all"];
const UNREADABLE: &str = "keepalived cannot read this line, and ignores it too";
const ROUTE_KEYS: [&str; 6] = ["to", "via", "source", "blackhole", "metric", "table"];
const RULE_KEYS: [&str; 7] = ["from", "to", "fwmark", "iif", "oif", "table", "priority"];
/// Without these a route still leads the same way.
const TUNING: &str = "mtu advmss hoplimit window cwnd initcwnd initrwnd ssthresh rtt rttvar rto_min reordering \
    quickack congctl realms pref expires";

impl RulePriorities {
    /// keepalived counts through the whole file, in which it heeds these `instances`.
    pub fn new(root: &Statement, instances: &[&Statement]) -> Self {
        let (mut priorities, mut next) = (BTreeMap::new(), [FIRST_RULE_PRIORITY; 2]);
        let lists = instances.iter().flat_map(|it| it.all(&["virtual_rules"]));
        let mut lists: Vec<_> = lists.chain(root.all(&["static_rules"])).collect();
        lists.sort_by_key(|it| it.order);
        for entry in lists.iter().flat_map(|it| &it.block) {
            if is_readable_rule(entry) && !PRIORITY_WORDS.iter().any(|it| has(entry, it)) {
                let is_ipv6 = entry.text.contains(':') || has(entry, "inet6");
                let next = &mut next[usize::from(is_ipv6)];
                priorities.insert(std::ptr::from_ref(entry), *next);
                *next = next.saturating_sub(1);
            }
        }
        Self(priorities)
    }
}

impl<'a> Route<'a> {
    pub fn read(entry: &'a Statement, link: &Link) -> Option<Self> {
        if !is_readable_route(entry) {
            entry.ignore(UNREADABLE);
            return None;
        }
        let (mut interface, mut via) = (None, None);
        let settings = settings(entry, |word, value| {
            Some(match word {
                "to" | "unicast" | "prepend" | "no_track" => None,
                "inet" | "inet6" => value().and(None),
                "add" | "append" => {
                    entry.assume("the node has no route of its own to the same place; this one now goes in front of it");
                    None
                }
                "default" | "any" | "all" if !has(entry, "inet6") => text("to", "default"),
                "default" | "any" | "all" | "default6" => text("to", "::/0"),
                "blackhole" => Some(("blackhole", writer::pair("blackhole", true))),
                "via" | "gw" => {
                    let first = value()?;
                    let gateway = if first.starts_with("inet") {
                        value()?
                    } else {
                        first
                    };
                    text("via", *via.insert(gateway.parse::<IpAddr>().ok()?))
                }
                "src" => text("source", network::parse(value()?)?.addr()),
                "dev" | "oif" => {
                    interface = Some(link.device(value()?)?);
                    None
                }
                "metric" | "priority" | "preference" => Some((
                    "metric",
                    writer::pair("metric", value()?.parse::<u32>().ok()?),
                )),
                "table" => table(value()?)?,
                "scope" | "protocol" => value().map(|_| None)?,
                _ if TUNING.split(' ').any(|it| it == word) => {
                    entry.change("an option that tunes the route, such as `mtu`, is left out");
                    value().map(|_| None)?
                }
                _ => text("to", network::spell(network::parse(word)?)),
            })
        });
        let (lines, part) = lines(entry, settings, "[[vip.route]]", &ROUTE_KEYS)?;
        let route = part.routes.first()?;
        let is_local = entry.words.windows(2).any(|it| it == ["scope", "link"]);
        let is_refused = match (route.blackhole, via, &interface) {
            (false, None, None) => true,
            (true, _, Some(_)) => route.to.addr().is_ipv4(),
            (_, via, _) => is_local && via.is_some_and(|it| it.is_ipv4()),
        };
        if is_refused {
            entry.change(
                "the kernel refuses this route as keepalived gives it, and accepts holdfast's",
            );
        }
        Some(Self {
            entry,
            lines,
            key: format!("{} {} {}", route.to, route.metric, route.table),
            links: Vec::from_iter(interface.clone()),
            is_tracked: !has(entry, "no_track"),
            interface: interface.filter(|_| !route.blackhole),
            via,
        })
    }

    pub fn read_rule(
        entry: &'a Statement,
        link: &Link,
        priorities: &RulePriorities,
    ) -> Option<Self> {
        if !is_readable_rule(entry) {
            entry.ignore(UNREADABLE);
            return None;
        }
        let mut links = Vec::new();
        let mut settings = settings(entry, |word, value| {
            let selector = |key, written: &str| match written {
                "all" | "any" | "default" => Some(None),
                _ => Some(text(key, network::spell(network::parse(written)?.trunc()))),
            };
            Some(match word {
                "inet" | "no_track" => None,
                "from" => selector("from", value()?)?,
                "to" => selector("to", value()?)?,
                "fwmark" => number("fwmark", value()?)?,
                "iif" | "dev" | "oif" => {
                    links.push(link.device(value()?)?);
                    text(if word == "oif" { "oif" } else { "iif" }, links.last()?)
                }
                "table" | "lookup" => table(value()?)?,
                "priority" | "preference" | "order" => number("priority", value()?)?,
                "protocol" => value().map(|_| None)?,
                _ => return None,
            })
        });
        let priority = priorities.0.get(&std::ptr::from_ref(entry));
        if let (Some(settings), Some(&priority)) = (&mut settings, priority) {
            settings.insert("priority", writer::pair("priority", priority));
        }
        let (lines, part) = lines(entry, settings, "[[vip.rule]]", &RULE_KEYS)?;
        Some(Self {
            entry,
            lines,
            key: part.rules.first()?.to_string(),
            interface: None,
            via: None,
            links,
            is_tracked: !has(entry, "no_track"),
        })
    }
}

fn has(entry: &Statement, word: &str) -> bool {
    entry.words.iter().any(|it| it == word)
}

/// Tells whether keepalived accepts a route, as far as it is stricter than ip(8). It skips the word
/// after `inet` or `inet6`, and takes `default` only while the line has no family yet.
fn is_readable_route(entry: &Statement) -> bool {
    let (mut has_family, mut has_destination) = (false, false);
    let mut words = entry.words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        match word {
            "proto" | "track_group" => return false,
            "inet" | "inet6" => drop(words.next()),
            "src" | "via" | "gw" | "or" => {
                let address = words.find(|it| !it.starts_with("inet"));
                if address.is_none_or(|it| it.contains('/')) {
                    return false;
                }
            }
            "dev" | "oif" | "table" => {
                words.next();
                continue;
            }
            _ if EVERYTHING.contains(&word) && has_family => return false,
            _ if EVERYTHING.contains(&word) => {
                has_destination = true;
                continue;
            }
            _ if word == "default6" || word.contains(['.', ':']) => has_destination = true,
            _ => continue,
        }
        has_family = true;
    }
    has_destination
}

/// Does the same for a rule.
fn is_readable_rule(entry: &Statement) -> bool {
    let mut has_family = false;
    entry.words.windows(2).all(|pair| match &*pair[0] {
        "inet" | "inet6" | "track_group" => false,
        "from" | "to" if EVERYTHING.contains(&&*pair[1]) => !has_family,
        "from" | "to" => {
            has_family = true;
            true
        }
        _ => true,
    })
}

/// A word gives one key of the config with its line, or none.
type Setting = Option<(&'static str, String)>;

/// Gives each word to `read`, with a way to take the words after it. Returns `None` if `read` does,
/// or if a key comes twice, as it does in a route with several gateways.
fn settings<'a>(
    entry: &'a Statement,
    mut read: impl FnMut(&'a str, &mut dyn FnMut() -> Option<&'a str>) -> Option<Setting>,
) -> Option<Settings> {
    let (mut words, mut settings) = (entry.words.iter().map(String::as_str), Settings::new());
    while let Some(word) = words.next() {
        if let Some((key, line)) = read(word, &mut || words.next())?
            && settings.insert(key, line).is_some()
        {
            return None;
        }
    }
    Some(settings)
}

fn lines(
    entry: &Statement,
    settings: Option<Settings>,
    header: &str,
    keys: &[&str],
) -> Option<(Vec<String>, Part)> {
    let lines = settings
        .map(|mut settings| Vec::from_iter(keys.iter().filter_map(|key| settings.remove(key))))
        .and_then(|lines| {
            let part = rules::in_vip(&format!("{header}\n{}", lines.join("\n")))?;
            Some((lines, part))
        });
    match lines {
        Some(_) => entry.carry(),
        None => entry.refuse(&format!(
            "a {header} cannot say this; it has only {}, and a table needs its number",
            keys.join(", ")
        )),
    }
    lines
}

fn text(key: &'static str, value: impl std::fmt::Display) -> Setting {
    Some((key, writer::string(key, value)))
}

/// Reads a number as C writes one.
fn number(key: &'static str, text: &str) -> Option<Setting> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None if text.starts_with('0') => u32::from_str_radix(text, 8),
        None => text.parse(),
    };
    Some(Some((key, writer::pair(key, number.ok()?))))
}

/// Only the node's own rt_tables knows the number of any other name.
fn table(name: &str) -> Option<Setting> {
    match name {
        "main" => number("table", "254"),
        "default" => number("table", "253"),
        _ => number("table", name),
    }
}
