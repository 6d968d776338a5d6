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
}

/// Each key of the config has its line.
type Settings = BTreeMap<&'static str, String>;

/// keepalived numbers the rules that have no priority downwards from this.
pub const FIRST_RULE_PRIORITY: u32 = 16384;
const ROUTE_KEYS: [&str; 6] = ["to", "via", "source", "blackhole", "metric", "table"];
const RULE_KEYS: [&str; 7] = ["from", "to", "fwmark", "iif", "oif", "table", "priority"];
/// Without these a route still leads the same way.
const TUNING: &str = "mtu advmss hoplimit window cwnd initcwnd initrwnd ssthresh rtt rttvar rto_min reordering \
    quickack congctl realms pref expires";

impl<'a> Route<'a> {
    pub fn read(entry: &'a Statement, link: &Link) -> Option<Self> {
        let (mut interface, mut via) = (None, None);
        let settings = settings(entry, |word, value| {
            Some(match word {
                "to" | "unicast" | "inet" | "add" | "append" | "prepend" | "no_track" => None,
                "default" | "any" | "all" if !entry.words.iter().any(|it| it == "inet6") => {
                    text("to", "default")
                }
                "default" | "any" | "all" | "default6" | "any6" | "all6" => text("to", "::/0"),
                "inet6" => None,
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
                "metric" | "priority" | "preference" => number("metric", value()?)?,
                "table" => table(value()?)?,
                "scope" | "protocol" | "proto" | "track_group" => value().map(|_| None)?,
                _ if TUNING.split(' ').any(|it| it == word) => {
                    entry.change("an option that tunes the route, such as `mtu`, is left out");
                    value().map(|_| None)?
                }
                _ => text("to", network::spell(network::parse(word)?)),
            })
        });
        let (lines, part) = lines(entry, settings, "[[vip.route]]", &ROUTE_KEYS)?;
        let route = part.routes.first()?;
        Some(Self {
            entry,
            lines,
            key: format!("{} {} {}", route.to, route.metric, route.table),
            interface: interface.filter(|_| !route.blackhole),
            via,
        })
    }

    /// A rule with no priority gets `next_priority`, which then falls by one.
    pub fn read_rule(entry: &'a Statement, next_priority: &mut u32) -> Option<Self> {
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
                "iif" | "dev" => text("iif", value()?),
                "oif" => text("oif", value()?),
                "table" | "lookup" => table(value()?)?,
                "priority" | "preference" | "order" => number("priority", value()?)?,
                "protocol" | "track_group" => value().map(|_| None)?,
                _ => return None,
            })
        });
        if let Some(settings) = settings.as_mut().filter(|it| !it.contains_key("priority")) {
            settings.insert("priority", writer::pair("priority", *next_priority));
            *next_priority = next_priority.saturating_sub(1);
        }
        let (lines, part) = lines(entry, settings, "[[vip.rule]]", &RULE_KEYS)?;
        Some(Self {
            entry,
            lines,
            key: part.rules.first()?.to_string(),
            interface: None,
            via: None,
        })
    }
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

fn number(key: &'static str, text: &str) -> Option<Setting> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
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
