//! Reads `[[vip.route]]` and `[[vip.rule]]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::interface::Candidates;
use crate::config::error::Fault;
use crate::config::model::{Route, Rule, default_metric};
use crate::config::reader::Value;
use crate::config::unique::Unique;
use crate::config::{addresses, values};

pub(super) fn route(
    value: Value,
    candidates: Candidates,
    taken: &mut Unique<String>,
) -> Option<Route> {
    let entry = value.table()?;
    let to = entry.get("to").and_then(|it| network(it, "default"));
    let [via, source] = ["via", "source"].map(|key| entry.text(key, addresses::on_link_address));
    let blackhole = entry.flag("blackhole");
    let place = "a route that is not a blackhole";
    entry.only_if(!blackhole, &["via", "source", "interface"], place);
    let [metric, table] = ["metric", "table"].map(|key| entry.whole(key));
    let interface = candidates.interface(&entry);
    let all = everything(value, [to?.map(|it| it.addr()), via, source])?;
    let (to, table) = (to?.unwrap_or(all), table?);
    let metric = metric.filter(|&it| it > 0).unwrap_or(default_metric(to));
    let way = format!("the way to {to} with metric {metric} in table {table}");
    taken.record(value, "a route", way)?;
    Some(Route {
        to,
        via,
        source,
        metric,
        table,
        interface,
        blackhole,
    })
}

pub(super) fn rule(value: Value, taken: &mut Unique<String>) -> Option<Rule> {
    let entry = value.table()?;
    let [from, to] = ["from", "to"].map(|key| network(entry.get(key)?, "all")?);
    let [iif, oif] = ["iif", "oif"].map(|key| entry.text(key, values::plain_interface));
    let [fwmark, priority, table] = ["fwmark", "priority", "table"].map(|key| entry.whole(key));
    let all = everything(value, [from, to].map(|net| net.map(|it| it.addr())))?;
    let rule = Rule {
        from: from.unwrap_or(all),
        to: to.unwrap_or(all),
        fwmark,
        iif,
        oif,
        table: table?,
        priority: priority?,
    };
    taken.record(value, "a rule", format!("`{rule}`"))?;
    Some(rule)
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
