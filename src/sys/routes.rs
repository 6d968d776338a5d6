//! This module lists, adds and deletes the routes and policy rules that bear holdfast's mark.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use nix::libc::{EHOSTUNREACH, ENETUNREACH, ENODEV, ENOENT, ESRCH};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::RouteNetlinkMessage::{
    DelRoute, DelRule, GetRoute, GetRule, NewRoute, NewRule,
};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};

use super::netlink::{MARK, Netlink, family};
use super::network::host_prefix;
use crate::config::model::{Route, Rule};

/// This socket has the kernel filter its listings, as a router can have a million other routes.
pub struct Tables(Netlink);

const PROTOCOL: RouteProtocol = RouteProtocol::Other(MARK);

impl Tables {
    pub fn open() -> io::Result<Self> {
        let netlink = Netlink::open()?;
        netlink.0.set_netlink_get_strict_chk(true)?;
        Ok(Self(netlink))
    }

    /// Each route names its interface by index.
    pub fn routes(&self) -> io::Result<Vec<Route<u32>>> {
        let mut routes = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut filter = RouteMessage::default();
            (filter.header.address_family, filter.header.protocol) = (family, PROTOCOL);
            for record in self.0.dump(GetRoute(filter))? {
                // A kernel with no IPv6 answers for every other family in its place.
                if let NewRoute(it) = record
                    && (it.header.address_family, it.header.protocol) == (family, PROTOCOL)
                {
                    routes.extend(route(&it));
                }
            }
        }
        Ok(routes)
    }

    /// Returns the route that a packet to `address` would take, and `None` if there is none.
    pub fn lookup(&self, address: IpAddr) -> io::Result<Option<Route<u32>>> {
        let mut question = RouteMessage::default();
        question.header.address_family = family(address);
        question.header.destination_prefix_length = host_prefix(address);
        question.header.flags = RouteFlags::FibMatch;
        question.attributes = vec![RouteAttribute::Destination(address.into())];
        match self.0.get(GetRoute(question)) {
            Ok(NewRoute(it)) => Ok(route(&it)),
            Ok(_) => Err(io::ErrorKind::InvalidData.into()),
            Err(error) if matches!(error.raw_os_error(), Some(ENETUNREACH | EHOSTUNREACH)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn rules(&self) -> io::Result<Vec<Rule>> {
        let records = self.0.dump(GetRule(RuleMessage::default()))?;
        let is_marked =
            |it: &RuleMessage| it.attributes.contains(&RuleAttribute::Protocol(PROTOCOL));
        let own = records.into_iter().filter_map(|record| match record {
            NewRule(it) if is_marked(&it) => rule(&it),
            _ => None,
        });
        Ok(own.collect())
    }

    /// Adds a route, and leaves any other to the same network in place. An IPv4 route goes in front
    /// of one with the same metric. IPv6 would share the traffic between the two, so there it fails.
    pub fn add_route(&self, route: &Route<u32>) -> io::Result<()> {
        let mut message = route_message(route);
        if route.via.is_none() && !route.blackhole {
            message.header.scope = RouteScope::Link;
        }
        let flags = match route.to {
            IpNet::V4(_) => NLM_F_CREATE,
            IpNet::V6(_) => NLM_F_CREATE | NLM_F_EXCL,
        };
        self.0.change_one(NewRoute(message), flags)
    }

    pub fn delete_route(&self, route: &Route<u32>) -> io::Result<()> {
        let mut message = route_message(route);
        message.header.scope = RouteScope::NoWhere;
        unless_gone(self.0.change_one(DelRoute(message), 0))
    }

    pub fn add_rule(&self, rule: &Rule) -> io::Result<()> {
        let request = NewRule(rule_message(rule));
        self.0.change_one(request, NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn delete_rule(&self, rule: &Rule) -> io::Result<()> {
        unless_gone(self.0.change_one(DelRule(rule_message(rule)), 0))
    }
}

pub(super) fn unless_gone(deleted: io::Result<()>) -> io::Result<()> {
    match deleted {
        Err(error) if matches!(error.raw_os_error(), Some(ESRCH | ENOENT | ENODEV)) => Ok(()),
        deleted => deleted,
    }
}

fn route_message(route: &Route<u32>) -> RouteMessage {
    let mut message = RouteMessage::default();
    let header = &mut message.header;
    header.address_family = family(route.to.addr());
    header.destination_prefix_length = route.to.prefix_len();
    header.protocol = PROTOCOL;
    header.kind = if route.blackhole {
        RouteType::BlackHole
    } else {
        RouteType::Unicast
    };
    let attributes = [
        Some(RouteAttribute::Destination(route.to.addr().into())),
        Some(RouteAttribute::Table(route.table)),
        Some(RouteAttribute::Priority(route.metric)),
        route.via.map(|it| RouteAttribute::Gateway(it.into())),
        route.source.map(|it| RouteAttribute::PrefSource(it.into())),
        route.interface.map(RouteAttribute::Oif),
    ];
    message.attributes = attributes.into_iter().flatten().collect();
    message
}

fn route(message: &RouteMessage) -> Option<Route<u32>> {
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(it) => Some(IpAddr::from(it)),
        RouteAddress::Inet6(it) => Some(it.into()),
        _ => None,
    };
    let header = &message.header;
    let mut route = Route {
        to: everything(header.address_family)?,
        via: None,
        source: None,
        metric: 0,
        table: header.table.into(),
        interface: None,
        blackhole: header.kind == RouteType::BlackHole,
    };
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(it) => {
                route.to = IpNet::new(ip(it)?, header.destination_prefix_length).ok()?;
            }
            RouteAttribute::Gateway(it) => route.via = ip(it),
            RouteAttribute::PrefSource(it) => route.source = ip(it),
            RouteAttribute::Priority(it) => route.metric = *it,
            RouteAttribute::Table(it) => route.table = *it,
            RouteAttribute::Oif(it) if !route.blackhole => route.interface = Some(*it),
            _ => {}
        }
    }
    Some(route)
}

fn rule_message(rule: &Rule) -> RuleMessage {
    let mut message = RuleMessage::default();
    let header = &mut message.header;
    header.family = family(rule.from.addr());
    (header.src_len, header.dst_len) = (rule.from.prefix_len(), rule.to.prefix_len());
    header.action = RuleAction::ToTable;
    let address = |net: IpNet| (net.prefix_len() > 0).then(|| net.addr());
    let attributes = [
        Some(RuleAttribute::Table(rule.table)),
        Some(RuleAttribute::Priority(rule.priority)),
        Some(RuleAttribute::Protocol(PROTOCOL)),
        address(rule.from).map(RuleAttribute::Source),
        address(rule.to).map(RuleAttribute::Destination),
        rule.fwmark.map(RuleAttribute::FwMark),
        rule.iif.clone().map(RuleAttribute::Iifname),
        rule.oif.clone().map(RuleAttribute::Oifname),
    ];
    message.attributes = attributes.into_iter().flatten().collect();
    message
}

fn rule(message: &RuleMessage) -> Option<Rule> {
    let header = &message.header;
    let all = everything(header.family)?;
    let mut rule = Rule {
        from: all,
        to: all,
        fwmark: None,
        iif: None,
        oif: None,
        table: header.table.into(),
        priority: 0,
    };
    for attribute in &message.attributes {
        match attribute {
            RuleAttribute::Source(it) => rule.from = IpNet::new(*it, header.src_len).ok()?,
            RuleAttribute::Destination(it) => rule.to = IpNet::new(*it, header.dst_len).ok()?,
            RuleAttribute::FwMark(it) => rule.fwmark = Some(*it),
            RuleAttribute::Iifname(it) => rule.iif = Some(it.clone()),
            RuleAttribute::Oifname(it) => rule.oif = Some(it.clone()),
            RuleAttribute::Table(it) => rule.table = *it,
            RuleAttribute::Priority(it) => rule.priority = *it,
            _ => {}
        }
    }
    Some(rule)
}

fn everything(family: AddressFamily) -> Option<IpNet> {
    let unspecified = match family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    IpNet::new(unspecified, 0).ok()
}
