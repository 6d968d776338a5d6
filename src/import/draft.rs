//! Holds the config that an import makes, and writes it as commented TOML.

use std::net::IpAddr;

use super::Options;
use crate::config::limits::MAX_TAKEOVER_CANDIDATES;
use crate::config::{Takeover, writer};

#[derive(Default)]
pub struct Draft {
    pub nodes: Vec<Node>,
    /// These lines go under `[etcd]`.
    pub etcd: Vec<String>,
    pub vips: Vec<Vip>,
}

pub struct Node {
    pub name: Option<String>,
    pub address: Option<IpAddr>,
}

pub struct Vip {
    pub name: String,
    pub comments: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub interface: Option<String>,
    /// These further lines go under `[[vip]]`.
    pub settings: Vec<String>,
    pub checks: Vec<Table>,
    pub hooks: Vec<Table>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Table {
    pub comments: Vec<String>,
    pub lines: Vec<String>,
    /// An unfinished table is commented out, because it would misbehave until it is completed.
    pub unfinished: bool,
}

/// This word marks each place that needs the operator.
pub const TODO: &str = "TODO";
pub const PLACEHOLDER: &str = "change-me";

impl Draft {
    /// Takes the nodes from the command line, or else puts them at `addresses`, or else makes three
    /// placeholders.
    pub fn set_nodes(&mut self, options: &Options, addresses: &[Option<IpAddr>]) {
        let given = |(name, address): &(String, IpAddr)| Node {
            name: Some(name.clone()),
            address: Some(*address),
        };
        let addresses = if addresses.is_empty() {
            &[None; 3]
        } else {
            addresses
        };
        self.nodes = match &options.nodes[..] {
            [] => addresses
                .iter()
                .map(|&address| Node {
                    name: None,
                    address,
                })
                .collect(),
            nodes => nodes.iter().map(given).collect(),
        };
    }

    pub fn node_name(&self, index: usize) -> String {
        self.nodes[index]
            .name
            .clone()
            .unwrap_or_else(|| format!("{PLACEHOLDER}-{}", index + 1))
    }

    pub fn render(&self, origin: &str, options: &Options) -> String {
        let mut lines = vec![
            comment(&format!("Imported from {origin}.")),
            comment(
                "Compare it with the report of `holdfast import`, then run `holdfast validate`.",
            ),
            String::new(),
            "[package]".into(),
            setting(
                "name",
                options.name.as_deref(),
                PLACEHOLDER,
                "the packages are NAME-overlay-vip and NAME-overlay-etcd",
            ),
            writer::string("version", "1.0.0"),
            setting(
                "maintainer",
                options.maintainer.as_deref(),
                "Change Me <change-me@example.org>",
                "who looks after them",
            ),
            String::new(),
        ];
        lines.extend(self.cluster_lines());
        lines.push(comment(
            "Most preferred first. Each runs an etcd member, unless [etcd] lists endpoints.",
        ));
        if self.nodes.len() < 3 && !self.etcd.iter().any(|line| line.starts_with("endpoints")) {
            lines.push(todo(
                "etcd needs three members to outlive one; add a [[node]] or an [[etcd.witness]].",
            ));
        }
        lines.extend(self.node_lines());
        if !self.etcd.is_empty() {
            lines.push("[etcd]".into());
            lines.extend(self.etcd.iter().cloned().chain([String::new()]));
        }
        lines.extend(self.vips.iter().flat_map(Vip::lines));
        lines.join("\n")
    }

    /// Returns what the operator must do about `takeover`, as a sentence.
    pub fn takeover_advice(&self) -> String {
        if self.allows_takeover() {
            let port = Takeover::DEFAULT_PORT;
            format!("`takeover` needs UDP port {port} to be open between the nodes.")
        } else {
            format!(
                "`takeover` is off, as it allows {MAX_TAKEOVER_CANDIDATES} candidates for a VIP; \
                 to use it, give each VIP `candidates`."
            )
        }
    }

    /// Every node is a candidate for every imported VIP.
    fn allows_takeover(&self) -> bool {
        self.nodes.len() <= MAX_TAKEOVER_CANDIDATES
    }

    fn cluster_lines(&self) -> Vec<String> {
        let table = ["[cluster]".into(), writer::string("takeover", "0.75s")];
        let table = table.map(|line| match self.allows_takeover() {
            true => line,
            false => comment(&line),
        });
        let advice = comment(&self.takeover_advice());
        [&[advice], &table[..], &[String::new()]].concat()
    }

    fn node_lines(&self) -> Vec<String> {
        let is_free = |address: &IpAddr| {
            self.nodes.iter().all(|node| node.address != Some(*address))
                && self.vips.iter().all(|vip| !vip.addresses.contains(address))
        };
        let documentation = (11..=254).map(|host| IpAddr::from([198, 51, 100, host]));
        let more = (1..).map(|host| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]));
        let mut examples = documentation
            .chain(more)
            .filter(is_free)
            .map(|it| it.to_string());
        let mut lines = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let address = node.address.map(|it| it.to_string());
            lines.extend([
                "[[node]]".into(),
                setting(
                    "name",
                    node.name.as_deref(),
                    &self.node_name(index),
                    "its host name",
                ),
                setting(
                    "address",
                    address.as_deref(),
                    &examples.next().expect("the examples outnumber the nodes"),
                    "its own address",
                ),
                String::new(),
            ]);
        }
        lines
    }
}

impl Vip {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.comments.clone();
        lines.extend([
            "[[vip]]".into(),
            writer::string("name", &self.name),
            writer::strings("addresses", &self.addresses),
            setting(
                "interface",
                self.interface.as_deref(),
                PLACEHOLDER,
                "the interface to carry them on",
            ),
        ]);
        lines.extend(self.settings.iter().cloned());
        lines.push(comment(
            "services = [\"NAME.service\"]  # these stop only after the VIP has left",
        ));
        lines.push(String::new());
        for (header, tables) in [
            ("[[vip.check]]", &self.checks),
            ("[[vip.hook]]", &self.hooks),
        ] {
            for table in tables {
                let body = [header]
                    .into_iter()
                    .chain(table.lines.iter().map(String::as_str));
                lines.extend(table.comments.iter().cloned());
                lines.extend(body.map(|line| {
                    if table.unfinished {
                        comment(line)
                    } else {
                        line.to_owned()
                    }
                }));
                lines.push(String::new());
            }
        }
        lines
    }
}

pub fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, " "))
}

pub fn todo(text: &str) -> String {
    comment(&format!("{TODO}: {text}"))
}

/// Returns the line for `key`. If the value is unknown, the line has `example` and a TODO instead.
pub fn setting(key: &str, value: Option<&str>, example: &str, meaning: &str) -> String {
    match value {
        Some(value) => writer::string(key, value),
        None => format!("{}  {}", writer::string(key, example), todo(meaning)),
    }
}
