//! Decides which machines stand in for a site, and how they are wired. It is pure.
//!
//! Every interface is on one link. The config has no subnets, so each machine reaches every address
//! directly, and the client plays the gateways.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};

use crate::config::Member;
use crate::config::host_of;
use crate::config::model::{Cluster, Probe};

/// The lab has no more nodes than this.
const MOST_MACHINES: usize = 9;
/// Every node of the lab is born with this interface.
pub const FIRST_LINK: &str = "eth0";

#[derive(Debug, PartialEq)]
pub struct Machine {
    /// The lab knows the machine by this name.
    pub id: String,
    pub name: String,
    /// The config's etcd endpoints also call it by these names.
    pub aliases: Vec<String>,
    pub address: IpAddr,
    /// Of the other family, so that the machine can reach every peer.
    second_address: IpAddr,
    pub role: Role,
    pub runs_etcd: bool,
    /// There is at least one interface, and the first has `address`.
    pub links: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Node,
    Witness,
    /// Only `endpoints` names this machine, so it gets none of the site's packages.
    Outsider,
}

pub struct Site {
    pub machines: Vec<Machine>,
    client: [IpAddr; 2],
    /// The site expects a gateway, or another neighbour, to answer at these addresses.
    neighbours: BTreeSet<IpAddr>,
    /// A VIP brings no route to these neighbours, so each machine needs its own.
    unrouted: BTreeSet<IpAddr>,
}

impl Site {
    /// The machines are those of `old`, with the interfaces and neighbours that `new` needs too.
    pub fn new(old: Option<&Cluster>, new: Option<&Cluster>) -> Result<Self> {
        let clusters = || old.into_iter().chain(new);
        let mut neighbours: BTreeSet<_> = clusters().flat_map(neighbours).collect();
        let own: BTreeSet<_> = clusters().flat_map(own_addresses).collect();
        neighbours.retain(|it| !own.contains(it));
        // RFC 2544 and RFC 5180 set these networks aside for tests.
        let is_free = |it: &IpAddr| !own.contains(it) && !neighbours.contains(it);
        let mut spare4 = (0xc612_0001..).map(|it| Ipv4Addr::from_bits(it).into());
        let mut spare6 = (1..).map(|it| Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, it).into());
        let mut spare = |is_ipv6| {
            let found = if is_ipv6 {
                spare6.find(is_free)
            } else {
                spare4.find(is_free)
            };
            found.expect("the range is longer than any config")
        };
        let client = [spare(false), spare(true)];

        let mut hosts = Vec::new();
        if let Some(first) = old.or(new) {
            hosts.extend(first.nodes.iter().map(|it| (Member::from(it), Role::Node)));
            for member in &first.etcd.members {
                if hosts.iter().all(|(host, _)| host != member) {
                    // An outsider's name is the host in its endpoint, and so is any address that it has.
                    let is_witness = member.address != member.name.parse().ok();
                    let role = if is_witness {
                        Role::Witness
                    } else {
                        Role::Outsider
                    };
                    hosts.push((member.clone(), role));
                }
            }
        } else {
            let name = "node".to_owned();
            hosts.push((
                Member {
                    name,
                    address: None,
                },
                Role::Node,
            ));
        }
        ensure!(
            hosts.len() <= MOST_MACHINES,
            "the site has {} nodes and other etcd members, and a rehearsal can have {MOST_MACHINES}\n  \
             fix: rehearse packages that are built from a config with fewer nodes",
            hosts.len()
        );
        let machine = |(number, (host, role)): (usize, (Member, Role))| {
            let endpoints = clusters().flat_map(|it| &it.etcd.endpoints);
            let is_alias = |it: &&str| host.is(it) && it.parse::<IpAddr>().is_err();
            let aliases = endpoints.map(|url| host_of(url)).filter(is_alias);
            let mut links = Vec::new();
            for name in clusters()
                .filter(|_| role == Role::Node)
                .flat_map(|it| interfaces(it, &host.name))
            {
                if name != "lo" && !links.contains(&name) {
                    links.push(name);
                }
            }
            links.extend(links.is_empty().then(|| FIRST_LINK.to_owned()));
            let address = host.address.unwrap_or_else(|| spare(false));
            Machine {
                id: format!("n{}", number + 1),
                aliases: Vec::from_iter(BTreeSet::from_iter(aliases.map(str::to_owned))),
                address,
                second_address: spare(address.is_ipv4()),
                runs_etcd: old
                    .or(new)
                    .is_some_and(|it| it.etcd.members.contains(&host)),
                name: host.name,
                role,
                links,
            }
        };
        let machines = hosts.into_iter().enumerate().map(machine).collect();
        let subnets = clusters()
            .flat_map(Cluster::parts)
            .flat_map(|it| &it.addresses);
        let is_routed =
            |it: &IpAddr| is_link_local(it) || subnets.clone().any(|a| a.net.contains(it));
        let mut unrouted = neighbours.clone();
        unrouted.retain(|it| !is_routed(it));
        Ok(Self {
            machines,
            client,
            neighbours,
            unrouted,
        })
    }

    /// Returns the machines that get the site's packages.
    pub fn own(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.role != Role::Outsider)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.role == Role::Node)
    }

    pub fn members(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.runs_etcd)
    }

    /// Returns the site's name for the lab's node `id`.
    pub fn name_of<'a>(&'a self, id: &'a str) -> &'a str {
        let machine = self.machines.iter().find(|it| it.id == id);
        machine.map_or(id, |it| &it.name)
    }

    pub fn hosts_file(&self) -> String {
        let line = |it: &Machine| format!("{} {} {}\n", it.address, it.name, it.aliases.join(" "));
        "127.0.0.1 localhost\n::1 localhost\n".to_owned()
            + &String::from_iter(self.machines.iter().map(line))
    }

    /// Returns the commands for `ip -batch` on `machine`. A holder's routes come before the defaults,
    /// and do not draw away what is for the other machines.
    pub fn network_of(&self, machine: &Machine) -> String {
        let home = &machine.links[0];
        let others = self
            .machines
            .iter()
            .filter(|it| *it != machine)
            .flat_map(|it| [it.address, it.second_address]);
        let mut lines = vec![
            format!("address flush dev {FIRST_LINK} scope global"),
            add_address(machine.address, home),
            add_address(machine.second_address, home),
        ];
        let direct = others
            .chain(self.client)
            .chain(self.unrouted.iter().copied());
        let direct = direct
            .map(|it| it.to_string())
            .chain(["0.0.0.0/0".into(), "::/0".into()]);
        lines.extend(direct.map(|to| format!("route add {to} dev {home} metric 65000")));
        lines.join("\n") + "\n"
    }

    pub fn network_of_client(&self) -> String {
        let mut lines = vec!["address flush dev lan scope global".to_owned()];
        let addresses = self.client.iter().chain(&self.neighbours);
        lines.extend(addresses.map(|it| add_address(*it, "lan")));
        for (to, source) in ["0.0.0.0/0", "::/0"].into_iter().zip(self.client) {
            lines.push(format!("route add {to} dev lan src {source}"));
        }
        lines.join("\n") + "\n"
    }
}

fn add_address(address: IpAddr, link: &str) -> String {
    let options = if address.is_ipv6() { " nodad" } else { "" };
    format!("address add {address} dev {link}{options}")
}

fn is_link_local(address: &IpAddr) -> bool {
    matches!(address, IpAddr::V6(it) if it.is_unicast_link_local())
}

fn own_addresses(cluster: &Cluster) -> impl Iterator<Item = IpAddr> {
    let nodes = cluster.nodes.iter().map(|it| it.address);
    let members = cluster.etcd.members.iter().filter_map(|it| it.address);
    nodes
        .chain(members)
        .chain(cluster.vips.iter().flat_map(|it| it.addresses.clone()))
}

fn probes(cluster: &Cluster) -> impl Iterator<Item = &Probe> {
    cluster
        .vips
        .iter()
        .flat_map(|it| &it.checks)
        .map(|it| &it.probe)
}

fn neighbours(cluster: &Cluster) -> impl Iterator<Item = IpAddr> {
    let checked = probes(cluster).filter_map(|probe| match probe {
        Probe::Neighbour { address, .. } => Some(*address),
        _ => None,
    });
    let gateways = cluster
        .parts()
        .flat_map(|it| &it.routes)
        .filter_map(|it| it.via);
    gateways.chain(checked).chain(cluster.timing.tiebreaker())
}

fn interfaces<'a>(cluster: &'a Cluster, node: &'a str) -> impl Iterator<Item = String> {
    let of_vips = cluster.parts().map(|it| &it.interface);
    let of_routes = cluster
        .parts()
        .flat_map(|it| &it.routes)
        .flat_map(|it| &it.interface);
    let checked = probes(cluster).filter_map(|probe| match probe {
        Probe::Link(name) => Some(name.clone()),
        _ => None,
    });
    of_vips
        .chain(of_routes)
        .map(move |it| it.on(node).to_owned())
        .chain(checked)
}
