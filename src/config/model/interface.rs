//! Defines what a holder puts on an interface.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::addresses;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// This is the address itself, with the prefix length of its subnet.
    pub net: IpNet,
    /// Only an IPv4 address can have a label.
    pub label: Option<String>,
}

/// A name may be an interface's alternative name.
#[derive(Clone, Debug, PartialEq)]
pub enum Interface {
    Everywhere(String),
    /// This names every candidate, so it is never empty.
    ByNode(BTreeMap<String, String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

/// A place says how one node puts one address on an interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub interface: String,
    pub prefix: u8,
    pub label: Option<String>,
}

impl Address {
    /// Returns whether the address brings no subnet with it.
    pub fn is_alone(&self) -> bool {
        self.net.prefix_len() == self.net.max_prefix_len()
    }
}

impl Interface {
    /// Returns the name on `node`. A node that is no candidate, and so has no need of one, gets
    /// another node's.
    pub fn on(&self, node: &str) -> &str {
        match self {
            Self::Everywhere(name) => name,
            Self::ByNode(names) => {
                let name = names.get(node).or(names.values().next());
                name.map_or("", String::as_str)
            }
        }
    }

    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::Everywhere(name) => vec![name],
            Self::ByNode(names) => names.values().collect(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&addresses::spell(self.net))
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Everywhere(name) => out.write_str(name),
            Self::ByNode(names) => {
                let names = names.iter().map(|(node, name)| format!("{node}'s {name}"));
                out.write_str(&Vec::from_iter(names).join(", "))
            }
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.map(|it| format!("{it:02x}")).join(":"))
    }
}
