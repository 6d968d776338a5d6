//! Defines the routes and policy rules of a holder.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::interface::Interface;

/// `I` says how its interface is named.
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

pub fn default_metric(to: IpNet) -> u32 {
    if to.addr().is_ipv6() { IPV6_METRIC } else { 0 }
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
        let metric = Some(self.metric).filter(|&it| it != default_metric(self.to));
        let table = Some(self.table).filter(|&it| it != MAIN_TABLE);
        word(out, "via", self.via)?;
        word(out, "dev", self.interface.as_ref())?;
        word(out, "src", self.source)?;
        word(out, "metric", metric)?;
        word(out, "table", table)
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
