//! The config that an import makes. Unlike the config's model, it can have gaps and comments, and
//! what it leaves out keeps its default.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use super::roster::Roster;
use super::{Balancer, Note};
use crate::config::Tls;
use crate::config::model::{Account, Address, Mac, Transition};

#[derive(Default)]
pub struct Draft {
    pub roster: Roster,
    pub etcd: Etcd,
    pub vips: Vec<Vip>,
    pub balancers: Vec<Balancer>,
    pub notes: Vec<Note>,
}

#[derive(Default, PartialEq)]
pub struct Etcd {
    pub endpoints: Option<Vec<String>>,
    pub port: Option<u16>,
    pub tls: Option<Tls>,
    pub user: Option<String>,
}

#[derive(Default)]
pub struct Vip {
    pub comments: Vec<String>,
    pub name: String,
    pub addresses: Vec<Address>,
    pub interface: Interfaces,
    pub follows: Option<String>,
    pub mac: Option<Mac>,
    pub debounce: Option<Duration>,
    /// Indexes into the roster. A VIP that follows another has none.
    pub candidates: Vec<usize>,
    pub failback: Option<Duration>,
    pub run: Vec<String>,
    pub routes: Vec<Route>,
    pub rules: Vec<Rule>,
    pub checks: Vec<Check>,
    pub hooks: Vec<Hook>,
}

/// The name of each candidate with that of its interface, where the input gives one.
#[derive(Clone, Default, PartialEq)]
pub struct Interfaces(pub Vec<(String, Option<String>)>);

#[derive(Clone, Default, PartialEq)]
pub struct Route {
    /// `None` is the default route.
    pub to: Option<IpNet>,
    pub via: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub blackhole: bool,
    pub metric: Option<u32>,
    pub table: Option<u32>,
    pub interface: Option<Interfaces>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    pub fwmark: Option<u32>,
    pub iif: Option<String>,
    pub oif: Option<String>,
    pub table: Option<u32>,
    pub priority: Option<u32>,
}

#[derive(Clone)]
pub struct Check {
    pub annotation: Annotation,
    pub name: String,
    pub test: Test,
    pub pace: Pace,
    /// Only a soft check has one.
    pub weight: Option<u32>,
}

#[derive(Clone, PartialEq)]
pub enum Test {
    Unit(String),
    Tcp(SocketAddr),
    Link(String),
    Neighbour(IpAddr),
    Command(Command),
    Http(Http),
    EtcdKey(EtcdKey),
}

/// It follows Patroni's leader as vip-manager does, which excuses no failure.
#[derive(Clone, PartialEq)]
pub struct Http {
    pub url: String,
    pub status: u16,
    pub interval_ms: Option<u32>,
    pub tls: Option<Tls>,
}

#[derive(Clone, PartialEq)]
pub struct EtcdKey {
    pub key: Option<String>,
    pub values: BTreeMap<String, String>,
    pub on_values: Annotation,
}

#[derive(Clone, Default, PartialEq)]
pub struct Pace {
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
    pub rise: Option<u32>,
    pub fall: Option<u32>,
}

pub struct Hook {
    pub annotation: Annotation,
    pub on: Transition,
    pub command: Command,
}

#[derive(Clone, PartialEq)]
pub struct Command {
    pub words: Vec<String>,
    pub account: Option<Account>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Annotation {
    pub comments: Vec<String>,
    /// What is unfinished is commented out, because it would misbehave until it is completed.
    pub is_unfinished: bool,
}

/// Marks each place that needs the operator.
pub const TODO: &str = "TODO";

impl Draft {
    pub fn new(roster: Roster) -> Self {
        Self {
            roster,
            ..Self::default()
        }
    }

    /// Returns true if etcd would run on too few nodes to outlast one.
    pub fn lacks_quorum(&self) -> bool {
        self.roster.nodes.len() < 3 && self.etcd.endpoints.is_none()
    }

    /// Gives each node whose address is unknown one that is free, so that the rest can be validated.
    pub fn invent_addresses(&mut self) {
        let carried = self.vips.iter().flat_map(|it| &it.addresses);
        let known = self.roster.nodes.iter().filter_map(|it| it.address);
        let taken = Vec::from_iter(known.chain(carried.map(|it| it.net.addr())));
        let examples = (1..).map(|host| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]));
        let mut free = examples.filter(|it| !taken.contains(it));
        for node in &mut self.roster.nodes {
            node.address = node.address.or_else(|| free.next());
        }
    }
}

impl Check {
    pub fn new(name: &str, test: Test, pace: Pace) -> Self {
        Self {
            annotation: Annotation::default(),
            name: name.to_owned(),
            test,
            pace,
            weight: None,
        }
    }
}

impl Annotation {
    pub fn comment_out(&mut self, why: String) {
        self.comments.push(why);
        self.is_unfinished = true;
    }
}

pub fn todo(text: &str) -> String {
    format!("{TODO}: {text}")
}

/// Returns the name nearest to `text` that a VIP or a check may have, and that is not `taken`.
pub fn free_name(text: &str, taken: impl Fn(&str) -> bool) -> String {
    let tidy = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c),
        "-",
    );
    let stem: String = tidy
        .trim_start_matches(['-', '.', '_'])
        .chars()
        .take(56)
        .collect();
    let stem = if stem.is_empty() { "unnamed" } else { &stem };
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = std::iter::once(stem.to_owned()).chain(numbered);
    names.find(|it| !taken(it)).expect("the numbers never end")
}
