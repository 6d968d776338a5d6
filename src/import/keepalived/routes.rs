//! Reads the lines of `virtual_routes` and `virtual_rules`, which are written as for ip(8).

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv6Net};

use super::addresses::Link;
use super::tree::Statement;
use crate::config::model::{IPV6_METRIC, MAIN_TABLE};
use crate::config::{addresses, values};
use crate::import::draft::{Route, Rule};
use crate::import::network;

/// A route, as yet with no interface, or a policy rule.
pub struct Line<'a, T> {
    pub entry: &'a Statement,
    pub value: T,
    /// The config allows one route or rule with this key.
    pub key: String,
    /// The interfaces that the line names.
    links: Vec<String>,
}

/// The priority that keepalived gives each rule that has none.
pub struct RulePriorities(BTreeMap<*const Statement, u32>);

/// keepalived numbers the rules of each family that have no priority downwards from this.
const FIRST_RULE_PRIORITY: u32 = 16384;
const PRIORITY_WORDS: [&str; 3] = ["priority", "preference", "order"];
const EVERYTHING: [&str; 3] = ["default", "any", "all"];
const UNREADABLE: &str = "keepalived cannot read this line, and ignores it too";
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

impl<'a, T> Line<'a, T> {
    /// Returns the interfaces that keepalived tracks for this line.
    pub fn tracked(&self) -> impl Iterator<Item = (&'a Statement, &String)> {
        let links = self.links.iter().filter(|_| !has(self.entry, "no_track"));
        links.map(|name| (self.entry, name))
    }
}

impl Line<'_, Route> {
    pub fn interface(&self) -> Option<String> {
        let name = self.links.first().cloned();
        name.filter(|_| !self.value.blackhole)
    }
}

pub fn route<'a>(entry: &'a Statement, link: &Link) -> Option<Line<'a, Route>> {
    if !is_readable_route(entry) {
        entry.ignore(UNREADABLE);
        return None;
    }
    let why = cannot_say("route", "to, via, source, blackhole, metric, table");
    entry.carry_or_refuse(read_route(entry, link), &why)
}

pub fn rule<'a>(
    entry: &'a Statement,
    link: &Link,
    priorities: &RulePriorities,
) -> Option<Line<'a, Rule>> {
    if !is_readable_rule(entry) {
        entry.ignore(UNREADABLE);
        return None;
    }
    let priority = priorities.0.get(&std::ptr::from_ref(entry)).copied();
    let why = cannot_say("rule", "from, to, fwmark, iif, oif, table, priority");
    entry.carry_or_refuse(read_rule(entry, link, priority), &why)
}

fn cannot_say(table: &str, keys: &str) -> String {
    format!("a [[vip.{table}]] cannot say this; it has only {keys}, and a table needs its number")
}

fn read_route<'a>(entry: &'a Statement, link: &Link) -> Option<Line<'a, Route>> {
    let (mut route, mut to, mut interface) = (Route::default(), None, None);
    let host = |ip: IpAddr| addresses::on_link_address(&ip.to_string()).ok();
    let mut words = entry.words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        match word {
            "to" | "unicast" | "prepend" | "no_track" => {}
            "inet" | "inet6" => drop(words.next()),
            "add" | "append" => entry.assume("the node has no route of its own to the same place; this one now goes in front of it"),
            "default" | "any" | "all" if !has(entry, "inet6") => set(&mut to, None)?,
            "default" | "any" | "all" | "default6" => set(&mut to, Some(Ipv6Net::default().into()))?,
            "blackhole" if !route.blackhole => route.blackhole = true,
            "via" | "gw" => {
                let gateway = words.next().filter(|it| !it.starts_with("inet")).or_else(|| words.next())?;
                set(&mut route.via, host(gateway.parse().ok()?)?)?;
            }
            "src" => set(&mut route.source, host(network::parse(words.next()?)?.addr())?)?,
            "dev" | "oif" => interface = Some(link.device(words.next()?)?),
            "metric" | "priority" | "preference" => set(&mut route.metric, words.next()?.parse().ok()?)?,
            "table" => set(&mut route.table, table(words.next()?)?)?,
            "scope" | "protocol" => drop(words.next()?),
            _ if TUNING.split(' ').any(|it| it == word) => {
                entry.change("an option that tunes the route, such as `mtu`, is left out");
                words.next()?;
            }
            _ => set(&mut to, Some(network::parse(word).filter(|it| *it == it.trunc())?))?,
        }
    }
    route.to = to?;
    let is_ipv6 = is_ipv6(&[route.to.map(|it| it.addr()), route.via, route.source])?;
    let is_local = entry.words.windows(2).any(|it| it == ["scope", "link"]);
    let is_refused = match (route.blackhole, route.via, &interface) {
        (true, via, _) if via.or(route.source).is_some() => return None,
        (false, None, None) => true,
        (true, _, Some(_)) => !is_ipv6,
        (_, via, _) => is_local && via.is_some() && !is_ipv6,
    };
    if is_refused {
        entry
            .change("the kernel refuses this route as keepalived gives it, and accepts holdfast's");
    }
    let least = is_ipv6.then_some(IPV6_METRIC);
    let metric = route.metric.filter(|&it| it > 0).or(least);
    let table = route.table.unwrap_or(MAIN_TABLE);
    Some(Line {
        entry,
        key: format!("{:?}", (is_ipv6, narrow(route.to), metric, table)),
        value: route,
        links: Vec::from_iter(interface),
    })
}

fn read_rule<'a>(
    entry: &'a Statement,
    link: &Link,
    priority: Option<u32>,
) -> Option<Line<'a, Rule>> {
    let (mut rule, mut links) = (Rule::default(), Vec::new());
    let mut device = |name| {
        links.push(values::plain_interface(&link.device(name)?).ok()?);
        links.last().cloned()
    };
    let mut words = entry.words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if ["inet", "no_track"].contains(&word) {
            continue;
        }
        match (word, words.next()?) {
            ("from" | "to", "all" | "any" | "default") | ("protocol", _) => {}
            ("from", net) => set(&mut rule.from, network::parse(net)?.trunc())?,
            ("to", net) => set(&mut rule.to, network::parse(net)?.trunc())?,
            ("fwmark", mark) => set(&mut rule.fwmark, positive(mark)?)?,
            ("iif" | "dev", name) => set(&mut rule.iif, device(name)?)?,
            ("oif", name) => set(&mut rule.oif, device(name)?)?,
            ("table" | "lookup", name) => set(&mut rule.table, table(name)?)?,
            ("priority" | "preference" | "order", it) => set(&mut rule.priority, positive(it)?)?,
            _ => return None,
        }
    }
    rule.priority = Some(priority.or(rule.priority).filter(|&it| it > 0)?);
    rule.table?;
    let is_ipv6 = is_ipv6(&[rule.from, rule.to].map(|net| net.map(|it| it.addr())))?;
    let mut key = rule.clone();
    (key.from, key.to) = (narrow(rule.from), narrow(rule.to));
    Some(Line {
        entry,
        key: format!("{is_ipv6} {key:?}"),
        value: rule,
        links,
    })
}

/// Returns `None` if the setting comes twice, as it does in a route with several gateways.
fn set<T>(setting: &mut Option<T>, value: T) -> Option<()> {
    setting.replace(value).is_none().then_some(())
}

/// Returns `None` if the addresses are of both families.
fn is_ipv6(addresses: &[Option<IpAddr>]) -> Option<bool> {
    let has = |family: fn(&IpAddr) -> bool| addresses.iter().flatten().any(family);
    Some(has(IpAddr::is_ipv6)).filter(|&it| !(it && has(IpAddr::is_ipv4)))
}

/// A network of all addresses means the same as none.
fn narrow(net: Option<IpNet>) -> Option<IpNet> {
    net.filter(|it| it.prefix_len() > 0)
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

/// Reads a number as C writes one.
fn positive(text: &str) -> Option<u32> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None if text.starts_with('0') => u32::from_str_radix(text, 8),
        None => text.parse(),
    };
    number.ok().filter(|&it| it > 0)
}

/// Only the node's own rt_tables knows the number of any other name.
fn table(name: &str) -> Option<u32> {
    match name {
        "main" => Some(MAIN_TABLE),
        "default" => Some(253),
        _ => positive(name),
    }
}
