//! Finds what stands in the way of a VIP's routes, with no change to the kernel. A standby could
//! otherwise learn that only by taking the VIP.

use std::io;
use std::net::IpAddr;

use super::Paths;
use crate::config::model::{MAIN_TABLE, Route};
use crate::sys::network::{Network, is_link_local};

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: String,
    /// This is false if the kernel may know of a way round it.
    pub is_certain: bool,
}

/// `L` does what [`crate::sys::routes::Tables::lookup`] does.
pub struct Surroundings<'a, L> {
    /// What any VIP brings counts as there, since the holder may have that VIP too.
    pub paths: &'a [Paths],
    pub of_vips: &'a dyn Fn(IpAddr) -> bool,
    pub network: &'a Network,
    pub lookup: L,
}

impl<L: Fn(IpAddr) -> io::Result<Option<Route<u32>>>> Surroundings<'_, L> {
    /// Returns why a route would pass nothing, even if the kernel has accepted it.
    pub fn dead_link(&self, paths: &Paths) -> Option<String> {
        paths.routes.iter().find_map(|route| {
            let link = self.link_of(route)?;
            let state = match self.network.links.get(link) {
                Some(true) => return None,
                Some(false) => "down",
                None => "missing",
            };
            Some(format!(
                "the route {route} leaves by {link}, which is {state}"
            ))
        })
    }

    /// Returns why this node, which does not have the VIP, could not route for it.
    pub fn obstacle(&self, paths: &Paths) -> Option<Obstacle> {
        let is_certain = true;
        let dead = self
            .dead_link(paths)
            .map(|cause| Obstacle { cause, is_certain });
        dead.or_else(|| paths.routes.iter().find_map(|it| self.refusal(it)))
    }

    /// Returns the links by which the VIP's routes leave, with `None` for a blackhole.
    pub fn links_of<'p>(&'p self, paths: &'p Paths) -> Vec<Option<&'p str>> {
        let has_route =
            |&it: &_| super::subnets::route(it, &paths.interface, self.network).is_some();
        let own = paths
            .subnets
            .iter()
            .any(has_route)
            .then_some(Some(paths.interface.as_str()));
        let link = |route: &'p Route<String>| match route.blackhole {
            true => Some(None),
            false => self.link_of(route).map(Some),
        };
        paths.routes.iter().filter_map(link).chain(own).collect()
    }

    fn refusal(&self, route: &Route<String>) -> Option<Obstacle> {
        let refused = |why: String, is_certain| {
            let cause = format!("cannot add the route {route}: {why}");
            Some(Obstacle { cause, is_certain })
        };
        let link = self.link_of(route);
        if let Some(link) = link.filter(|it| self.network.lacks_family(it, route.to.addr())) {
            return refused(format!("IPv6 is disabled on {link}"), true);
        }
        let is_local =
            |it| (self.of_vips)(it) || self.network.addresses.iter().any(|own| own.address == it);
        if let Some(source) = route.source.filter(|&it| !is_local(it)) {
            return refused(format!("this node does not have {source}"), true);
        }
        if let Some(via) = route.via.filter(|&it| self.is_off_link(it)) {
            // Another table can have a way of its own to the gateway, which no lookup here sees.
            return refused(
                format!("{via} is on no link of this node"),
                route.table == MAIN_TABLE,
            );
        }
        let is_rival =
            |it: Route<u32>| (it.to, it.metric, it.table) == (route.to, route.metric, route.table);
        if route.to.addr().is_ipv6()
            && (self.lookup)(route.to.addr()).is_ok_and(|it| it.is_some_and(is_rival))
        {
            return refused("another has the same metric".to_owned(), true);
        }
        None
    }

    fn is_off_link(&self, via: IpAddr) -> bool {
        !is_link_local(via)
            && self.link_to(via).is_none()
            && (self.lookup)(via).is_ok_and(|it| it.is_none_or(|it| it.via.is_some()))
    }

    fn link_of<'p>(&'p self, route: &'p Route<String>) -> Option<&'p str> {
        route
            .interface
            .as_deref()
            .or_else(|| self.link_to(route.via?))
    }

    /// Returns the link on which a gateway is a neighbour. Of several, one that works comes first.
    fn link_to(&self, via: IpAddr) -> Option<&str> {
        let brought = self.paths.iter().flat_map(|paths| {
            let subnets = paths.subnets.iter().filter(move |it| it.contains(&via));
            let direct = paths
                .routes
                .iter()
                .filter(move |it| it.via.is_none() && it.to.contains(&via));
            let direct = direct.filter_map(|it| it.interface.as_deref());
            subnets.map(|_| paths.interface.as_str()).chain(direct)
        });
        let own = self.network.addresses.iter().filter(|it| it.covers(via));
        let links = Vec::from_iter(brought.chain(own.map(|it| it.interface.as_str())));
        let usable = links
            .iter()
            .find(|it| self.network.links.get(**it) == Some(&true));
        usable.or(links.first()).copied().or_else(|| {
            let found = (self.lookup)(via).ok()?.filter(|it| it.via.is_none())?;
            let mut names = self.network.indexes.iter();
            Some(names.find(|(_, index)| Some(**index) == found.interface)?.0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::paths_of;
    use super::*;
    use crate::sys::network::Placed;

    /// The node has 10.1.0.11/24 on eth1, which is down, a way to 10.2.0.1 on eth2, and default routes.
    fn obstacle(routes: &str) -> Option<(String, bool)> {
        let paths = paths_of("'192.0.2.50/24'", routes);
        let network = Network {
            links: [("lo", true), ("eth1", false), ("eth2", true)]
                .map(|(name, up)| (name.to_owned(), up))
                .into(),
            indexes: [("eth2".to_owned(), 2)].into(),
            addresses: vec![Placed {
                address: [10, 1, 0, 11].into(),
                prefix: 24,
                interface: "eth1".to_owned(),
                label: None,
                valid_s: u32::MAX,
                marked: false,
            }],
            ..Network::default()
        };
        let lookup = |address: IpAddr| {
            let own = match address {
                IpAddr::V6(_) => "{ to = 'default', via = 'fe80::1' }",
                _ if address == IpAddr::from([10, 2, 0, 1]) => "{ to = '10.2.0.1' }",
                _ => "{ to = 'default', via = '10.2.0.1' }",
            };
            Ok(Some(paths_of("'192.0.2.50'", own)[0].routes[0].by(Some(2))))
        };
        let surroundings = Surroundings {
            paths: &paths,
            of_vips: &|it| paths[0].addresses.contains(&it),
            network: &network,
            lookup,
        };
        let found = surroundings.obstacle(&paths[0]);
        found.map(|it| (it.cause, it.is_certain))
    }

    #[test]
    fn a_standby_sees_each_kind_of_obstacle() {
        for (route, part, is_certain) in [
            (
                "to = '10.9.0.0/16', interface = 'eth9'",
                "eth9, which is missing",
                true,
            ),
            (
                "to = 'default', via = '10.1.0.1'",
                "eth1, which is down",
                true,
            ),
            ("to = 'default', via = '10.3.0.1'", "on no link", true),
            (
                "to = 'default', via = '10.3.0.1', table = 9",
                "on no link",
                false,
            ),
            (
                "to = '10.9.0.0/16', source = '10.3.0.1'",
                "does not have 10.3.0.1",
                true,
            ),
            ("to = 'default', via = 'fe80::2'", "the same metric", true),
        ] {
            let found = obstacle(&format!("{{ {route} }}")).unwrap();
            assert!(
                found.0.contains(part) && found.1 == is_certain,
                "{route}: {found:?}"
            );
        }
    }

    #[test]
    fn what_the_vip_itself_brings_is_no_obstacle() {
        for routes in [
            "{ to = 'default', via = '192.0.2.1', source = '192.0.2.50' }",
            "{ to = 'default', via = '10.3.0.1' }, { to = '10.3.0.1' }",
            "{ to = 'default', via = '10.2.0.1' }",
            "{ to = 'default', via = 'fe80::2', metric = 5 }",
            "{ to = '10.9.0.0/16', blackhole = true }",
        ] {
            assert_eq!(obstacle(routes), None, "{routes}");
        }
    }
}
