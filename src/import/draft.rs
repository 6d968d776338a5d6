//! Holds the config that an import makes, and writes it as commented TOML.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::roster::Roster;
use super::{Balancer, Note, Options, network};
use crate::config::limits::MAX_TAKEOVER_CANDIDATES;

pub(crate) use crate::config::PLACEHOLDER;
use crate::config::{Takeover, writer};

pub struct Draft {
    pub roster: Roster,
    /// These lines go under `[etcd]`.
    pub etcd: Vec<String>,
    pub vips: Vec<Vip>,
    pub balancers: Vec<Balancer>,
    pub notes: Vec<Note>,
}

#[derive(Default)]
pub struct Vip {
    pub name: String,
    pub comments: Vec<String>,
    pub addresses: Vec<IpNet>,
    pub interface: Interfaces,
    /// This names the VIP that this one follows.
    pub follows: Option<String>,
    /// These further lines go under `[[vip]]`.
    pub settings: Vec<String>,
    pub routes: Vec<Table>,
    pub rules: Vec<Table>,
    pub checks: Vec<Table>,
    pub hooks: Vec<Table>,
}

/// This has the name of each candidate with that of its interface, where the input gives one.
#[derive(Clone, Default, PartialEq)]
pub struct Interfaces(pub Vec<(String, Option<String>)>);

#[derive(Clone, Default, PartialEq)]
pub struct Table {
    pub comments: Vec<String>,
    pub lines: Vec<String>,
    /// An unfinished table is commented out, because it would misbehave until it is completed.
    pub unfinished: bool,
}

/// This word marks each place that needs the operator.
pub const TODO: &str = "TODO";

impl Draft {
    pub fn new(roster: Roster) -> Self {
        Self {
            roster,
            etcd: Vec::new(),
            vips: Vec::new(),
            balancers: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Returns true if etcd would run on too few nodes to outlast one.
    pub fn lacks_quorum(&self) -> bool {
        self.roster.nodes.len() < 3 && !self.etcd.iter().any(|it| it.starts_with("endpoints"))
    }

    /// Returns the `candidates` line, unless the order of the nodes says the same.
    pub fn candidates(&self, nodes: &[usize]) -> Option<String> {
        let is_usual = nodes.iter().copied().eq(0..self.roster.nodes.len());
        (!is_usual).then(|| writer::strings("candidates", &self.roster.names(nodes)))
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
            "Most preferred first, unless a VIP has `candidates`. Each runs an etcd member, unless [etcd] lists endpoints.",
        ));
        if self.lacks_quorum() {
            lines.push(todo(
                "etcd needs three members to outlive one; add a [[node]] or an [[etcd.witness]], or set `tiebreaker`.",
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

    /// Any node could be a candidate for an imported VIP.
    pub fn allows_takeover(&self) -> bool {
        self.roster.nodes.len() <= MAX_TAKEOVER_CANDIDATES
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

    /// Returns the rendered config with an address for each node that has a placeholder, so that
    /// the rest can be validated.
    pub fn with_examples(&self, toml: &str) -> String {
        let is_free = |address: &IpAddr| {
            let mut carried = self.vips.iter().flat_map(|vip| &vip.addresses);
            !self.roster.has_address(*address) && carried.all(|it| it.addr() != *address)
        };
        let documentation = (11..=254).map(|host| IpAddr::from([198, 51, 100, host]));
        let more = (1..).map(|host| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]));
        let mut examples = documentation.chain(more).filter(is_free);
        let unknown = writer::string("address", PLACEHOLDER);
        let fill = |line: &str| match line.starts_with(&unknown) {
            true => {
                let example = examples.next().expect("the examples outnumber the nodes");
                writer::string("address", example)
            }
            false => line.to_owned(),
        };
        Vec::from_iter(toml.lines().map(fill)).join("\n")
    }

    fn node_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for node in &self.roster.nodes {
            let address = node.address.map(|it| it.to_string());
            lines.extend(
                node.file
                    .iter()
                    .map(|it| comment(&format!("The node of {it}."))),
            );
            lines.extend([
                "[[node]]".into(),
                setting(
                    "name",
                    node.is_named.then_some(&*node.name),
                    &node.name,
                    "its host name, here and wherever else this name stands",
                ),
                setting(
                    "address",
                    address.as_deref(),
                    PLACEHOLDER,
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
            writer::strings(
                "addresses",
                &Vec::from_iter(self.addresses.iter().copied().map(network::spell)),
            ),
            self.interface.line(),
        ]);
        lines.extend(self.follows.iter().map(|it| writer::string("follows", it)));
        lines.extend(self.settings.iter().cloned());
        if self.follows.is_none() {
            lines.push(comment(
                "services = [\"NAME.service\"]  # these stop only after the VIP has left",
            ));
        }
        lines.push(String::new());
        for (header, tables) in [
            ("[[vip.route]]", &self.routes),
            ("[[vip.rule]]", &self.rules),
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

impl Interfaces {
    /// Returns the `interface` line, which has one name if every candidate has the same.
    pub fn line(&self) -> String {
        let name = |it: &Option<String>| it.clone().unwrap_or(PLACEHOLDER.into());
        let line = match &self.0[..] {
            [(_, first), rest @ ..] if rest.iter().all(|it| it.1 == *first) => {
                writer::string("interface", name(first))
            }
            all => table(
                "interface",
                all.iter().map(|it| (it.0.clone(), name(&it.1))),
            ),
        };
        match self.0.iter().all(|it| it.1.is_some()) {
            true => line,
            false => format!("{line}  {}", todo("the interface to carry them on")),
        }
    }
}

/// Returns the line `key = { name = "value" }`, with any number of entries.
pub fn table(key: &str, entries: impl IntoIterator<Item = (String, String)>) -> String {
    let quoted = |(name, value)| (name, writer::Quoted(value));
    writer::pair(key, BTreeMap::from_iter(entries.into_iter().map(quoted)))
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
