//! Reads `[[vip.route]]` and `[[vip.rule]]`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::addresses;
use super::error::Fault;
use super::limits::MAX_ENTRIES;
use super::model::{Cluster, Vip};
use super::part::{self, Address, Context, Interface};
use super::reader::{Table, Value};
use super::unique::Unique;
use super::values;

/// The holder has this route. `I` says how its interface is named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route<I = Interface> {
    pub to: IpNet,
    pub via: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: u32,
    pub table: u32,
    /// Without this, a route leaves by the interface that reaches `via`, or else by the VIP's.
    pub interface: Option<I>,
    pub blackhole: bool,
}

/// The holder has this policy rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// Both networks are of the rule's family, and one with the prefix length zero matches all.
    pub from: IpNet,
    pub to: IpNet,
    pub fwmark: Option<u32>,
    pub iif: Option<String>,
    pub oif: Option<String>,
    pub table: u32,
    pub priority: u32,
}

pub const MAIN_TABLE: u32 = 254;
/// The kernel gives an IPv6 route this metric in place of zero.
pub const IPV6_METRIC: u32 = 1024;
/// This comes just before the rule for the main table, which has 32766.
pub const RULE_PRIORITY: u32 = 32000;
const LARGEST: i64 = u32::MAX as i64;

impl Cluster {
    pub fn needs_supervisor(&self) -> bool {
        let needs_it = |it: &Vip| it.units().next().is_some() || it.has_lasting_routes();
        self.vips.iter().any(needs_it)
    }
}

impl Vip {
    /// Returns whether a holder has routes or rules that the kernel would not take away with the
    /// address. It does take the route to an IPv4 subnet.
    pub fn has_lasting_routes(&self) -> bool {
        let has_route = |it: &Address| {
            matches!(it.net, IpNet::V6(net) if !net.addr().is_unicast_link_local())
                && !it.is_alone()
        };
        self.parts.iter().any(|it| {
            !(it.routes.is_empty() && it.rules.is_empty()) || it.addresses.iter().any(has_route)
        })
    }
}

pub(super) fn routes<'a>(
    vip: &Table<'a>,
    context: &Context,
    taken: &mut Unique<'a, String>,
) -> Vec<Route> {
    let admit = |value| {
        let route = route(value, context)?;
        let (to, metric, table) = (route.to, route.metric, route.table);
        let key = format!("the way to {to} with metric {metric} in table {table}");
        taken.record(value, "a route", key).and(Some(route))
    };
    let entries = vip.list("route", MAX_ENTRIES).into_iter();
    entries.filter_map(admit).collect()
}

pub(super) fn rules<'a>(vip: &Table<'a>, taken: &mut Unique<'a, String>) -> Vec<Rule> {
    let admit = |value| {
        let rule = rule(value)?;
        let key = format!("`{rule}`");
        taken.record(value, "a rule", key).and(Some(rule))
    };
    let entries = vip.list("rule", MAX_ENTRIES).into_iter();
    entries.filter_map(admit).collect()
}

fn route(value: Value, context: &Context) -> Option<Route> {
    let known = [
        "to",
        "via",
        "source",
        "metric",
        "table",
        "interface",
        "blackhole",
    ];
    let entry = value.table("[[vip.route]]", &known)?;
    let to = entry.require("to", "to = \"default\" or to = \"10.1.0.0/16\"");
    let to = to.and_then(|it| network(it, "default"));
    let host = |key| entry.get(key)?.text(addresses::on_link_address);
    let (via, source) = (host("via"), host("source"));
    let blackhole = entry.flag("blackhole", false);
    let place = "a route that is not a blackhole";
    entry.only_if(!blackhole, &["via", "source", "interface"], place);
    let metric = entry.get("metric").and_then(|it| it.whole(0..=LARGEST));
    let table = entry.get("table").and_then(table);
    let interface = entry.get("interface");
    let interface = interface.and_then(|it| part::interface(it, context));
    let to = to?;
    let all = everything(value, [to.map(|it| it.addr()), via, source])?;
    let least_metric = if all.addr().is_ipv6() { IPV6_METRIC } else { 0 };
    Some(Route {
        to: to.unwrap_or(all),
        via,
        source,
        metric: metric.filter(|&it| it > 0).unwrap_or(least_metric),
        table: table.unwrap_or(MAIN_TABLE),
        interface,
        blackhole,
    })
}

fn rule(value: Value) -> Option<Rule> {
    let known = ["from", "to", "fwmark", "iif", "oif", "table", "priority"];
    let entry = value.table("[[vip.rule]]", &known)?;
    let [from, to] = ["from", "to"].map(|key| network(entry.get(key)?, "all")?);
    let [iif, oif] = ["iif", "oif"].map(|key| entry.get(key)?.text(values::plain_interface));
    let [fwmark, priority] = ["fwmark", "priority"].map(|key| entry.get(key)?.whole(1..=LARGEST));
    let table = entry.require("table", "table = 100").and_then(table);
    let all = everything(value, [from, to].map(|net| net.map(|it| it.addr())))?;
    Some(Rule {
        from: from.unwrap_or(all),
        to: to.unwrap_or(all),
        fwmark,
        iif,
        oif,
        table: table?,
        priority: priority.unwrap_or(RULE_PRIORITY),
    })
}

/// Reads a network. The inner `None` stands for `word`, which means every address.
fn network(value: Value, word: &str) -> Option<Option<IpNet>> {
    let net = value.keyword(|text| match text == word {
        true => Ok(None),
        false => addresses::network(text, word).map(Some),
    })?;
    value.respell(net.map_or(word.to_owned(), addresses::spell));
    Some(net)
}

fn table(value: Value) -> Option<u32> {
    value.whole(1..=LARGEST)
}

/// Returns the network of all addresses in the family of `addresses`, which is IPv4 if none is given.
fn everything<const N: usize>(entry: Value, addresses: [Option<IpAddr>; N]) -> Option<IpNet> {
    let has = |family: fn(&IpAddr) -> bool| addresses.iter().flatten().any(family);
    let unspecified = match (has(IpAddr::is_ipv4), has(IpAddr::is_ipv6)) {
        (true, true) => {
            return entry.reject(Fault::new(
                "this entry mixes IPv4 and IPv6",
                "write one entry for each",
            ));
        }
        (_, true) => Ipv6Addr::UNSPECIFIED.into(),
        (_, false) => Ipv4Addr::UNSPECIFIED.into(),
    };
    Some(IpNet::new_assert(unspecified, 0))
}

impl<I> Route<I> {
    /// Returns the same route by another interface, or by the same under another kind of name.
    pub fn by<J>(&self, interface: Option<J>) -> Route<J> {
        Route {
            to: self.to,
            via: self.via,
            source: self.source,
            metric: self.metric,
            table: self.table,
            interface,
            blackhole: self.blackhole,
        }
    }
}

/// A route is shown in the words of `ip route`.
impl<I: fmt::Display> fmt::Display for Route<I> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.blackhole { "blackhole " } else { "" };
        match self.to.prefix_len() {
            0 => write!(out, "{kind}default"),
            _ => write!(out, "{kind}{}", self.to),
        }?;
        let usual_metric = if self.to.addr().is_ipv6() {
            IPV6_METRIC
        } else {
            0
        };
        word(out, "via", self.via)?;
        word(out, "dev", self.interface.as_ref())?;
        word(out, "src", self.source)?;
        word(
            out,
            "metric",
            Some(self.metric).filter(|&it| it != usual_metric),
        )?;
        word(
            out,
            "table",
            Some(self.table).filter(|&it| it != MAIN_TABLE),
        )
    }
}

/// A rule is shown in the words of `ip rule`.
impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "from {}", self.from)?;
        word(out, "to", Some(self.to).filter(|it| it.prefix_len() > 0))?;
        word(out, "fwmark", self.fwmark)?;
        word(out, "iif", self.iif.as_ref())?;
        word(out, "oif", self.oif.as_ref())?;
        write!(out, " table {} priority {}", self.table, self.priority)
    }
}

fn word(out: &mut fmt::Formatter, name: &str, value: Option<impl fmt::Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(out, " {name} {value}"))
}
