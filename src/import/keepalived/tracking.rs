//! Turns `track_script`, `track_interface`, `track_process` and `track_file` into checks.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::scripts;
use super::tree::Statement;
use crate::config::limits::MAX_ENTRIES;
use crate::config::writer;
use crate::import::draft::{Table, comment, todo};
use crate::import::rules;
use crate::import::secrets::Redactor;

pub struct Tracker<'a> {
    /// Each key is the keyword that tracks the definition, and the definition's name.
    definitions: BTreeMap<(&'static str, &'a str), &'a Statement>,
    /// This caches the check of each definition, so that each is converted once.
    probes: BTreeMap<(&'static str, &'a str), Option<(Table, Weight)>>,
    redactor: &'a Redactor,
}

#[derive(Clone, Copy)]
struct Weight {
    amount: i32,
    reversed: bool,
}

const KINDS: [(&str, &[&str]); 4] = [
    ("track_script", &["vrrp_script"]),
    ("track_process", &["vrrp_track_process"]),
    ("track_file", &["vrrp_track_file", "track_file"]),
    ("track_interface", &[]),
];
const SOFT: &str =
    "a soft check moves the VIP whenever a healthier node exists, whatever the priorities";

impl<'a> Tracker<'a> {
    pub fn new(root: &'a Statement, redactor: &'a Redactor) -> Self {
        let mut definitions = BTreeMap::new();
        for (kind, keywords) in KINDS {
            for definition in root.all(keywords).filter(|it| it.words.len() == 2) {
                definitions
                    .entry((kind, definition.words[1].as_str()))
                    .or_insert(definition);
            }
        }
        Self {
            definitions,
            probes: BTreeMap::new(),
            redactor,
        }
    }

    /// Returns the checks of the instances and the sync group that make up one VIP.
    pub fn checks(&mut self, owners: &[&'a Statement]) -> Vec<Table> {
        let mut checks: Vec<(String, Table)> = Vec::new();
        for (owner, (kind, _)) in owners
            .iter()
            .flat_map(|&owner| KINDS.iter().map(move |kind| (owner, kind)))
        {
            for entry in owner.entries(std::slice::from_ref(kind)) {
                let Some(check) = self.check(kind, entry) else {
                    continue;
                };
                if checks.iter().any(|(_, other)| {
                    other.lines == check.lines && (!check.unfinished || *other == check)
                }) {
                    continue;
                }
                if checks.len() == MAX_ENTRIES {
                    entry.refuse("a VIP has at most 32 checks");
                    continue;
                }
                checks.push((
                    rules::name(entry.keyword(), |name| checks.iter().any(|it| it.0 == name)),
                    check,
                ));
            }
        }
        let named = |(name, mut check): (String, Table)| {
            check.lines.insert(0, writer::string("name", name));
            check
        };
        checks.into_iter().map(named).collect()
    }

    fn check(&mut self, kind: &'static str, entry: &'a Statement) -> Option<Table> {
        let key = (kind, entry.keyword());
        let probe = match self.definitions.get(&key) {
            Some(definition) => self
                .probes
                .entry(key)
                .or_insert_with(|| probe(kind, definition, self.redactor))
                .clone(),
            None if kind == "track_interface" && rules::allows_interface(entry.keyword()) => {
                let lines = vec![writer::string("link", entry.keyword())];
                let comments = vec![comment(&format!("track_interface, {}", entry.place))];
                Some((
                    Table {
                        comments,
                        lines,
                        unfinished: false,
                    },
                    Weight {
                        amount: 0,
                        reversed: false,
                    },
                ))
            }
            None => None,
        };
        let Some((mut check, usual)) = probe else {
            entry.refuse("what it tracks is not defined, or is not carried over");
            return None;
        };
        let weight = match entry.arguments()[..] {
            [] => Some(usual),
            ["weight", ref rest @ ..] => weight(rest, usual.reversed),
            _ => None,
        };
        // A file's number is multiplied by its weight, so a positive weight raises the priority,
        // which no check can do.
        let usable = |it: &Weight| !it.reversed && (kind != "track_file" || it.amount <= 0);
        let Some(Weight { amount, .. }) = weight.filter(usable) else {
            entry.refuse(
                "a check can only count against a node when it fails, which this weight does not",
            );
            return None;
        };
        entry.carry();
        if amount != 0 && amount != -254 {
            entry.change(SOFT);
            check.lines.extend([
                writer::pair("soft", true),
                writer::pair("weight", amount.abs()),
            ]);
        }
        Some(check)
    }
}

fn weight(words: &[&str], reversed: bool) -> Option<Weight> {
    let (amount, reversed) = match *words {
        [amount] => (amount, reversed),
        [amount, "reverse"] => (amount, true),
        [amount, "noreverse"] => (amount, false),
        _ => return None,
    };
    let amount = amount.parse().ok().filter(|it| (-254..=254).contains(it))?;
    Some(Weight { amount, reversed })
}

fn probe(kind: &str, definition: &Statement, redactor: &Redactor) -> Option<(Table, Weight)> {
    let mut check = match kind {
        "track_script" => script(definition, redactor)?,
        "track_process" => {
            let named = definition.get("process");
            let check = process(
                named.unwrap_or(definition),
                named.unwrap_or(definition).words.get(1)?,
            )?;
            named
                .filter(|it| it.words.len() > 2)
                .inspect(|it| it.change("the process's arguments are not tested"));
            check
        }
        _ => {
            let path = definition.take("file", |path| {
                path.starts_with('/').then(|| path.to_owned())
            })?;
            definition.change("the check fails while the file holds any number but 0, and the number is not a weight");
            let command = ["/bin/sh", "-c", "! grep -qs '[1-9]' \"$0\"", &path];
            Table {
                lines: vec![writer::strings("command", &command)],
                ..Table::default()
            }
        }
    };
    definition.carry();
    check.comments.insert(
        0,
        comment(&format!("{}, {}", definition.keyword(), definition.place)),
    );
    let mut usual = Weight {
        amount: i32::from(kind == "track_file"),
        reversed: false,
    };
    if let Some(statement) = definition.get("weight") {
        match weight(&statement.arguments(), false) {
            Some(weight) => {
                usual = weight;
                statement.carry();
            }
            None => statement.refuse("holdfast cannot use this value"),
        }
    }
    Some((check, usual))
}

fn script(definition: &Statement, redactor: &Redactor) -> Option<Table> {
    let statement = definition.get("script")?;
    let command = scripts::command_of(statement)?;
    let mut check = native(statement, &command)
        .or_else(|| scripts::table(statement, &command, &[], redactor))?;
    let seconds = |text: &str| {
        text.parse()
            .ok()
            .filter(|it: &f64| (0.05..=3600.0).contains(it))
    };
    let count = |text: &str| text.parse().ok().filter(|it: &u32| (1..=1000).contains(it));
    // These defaults are keepalived's, which differ from holdfast's.
    let interval = definition.take("interval", seconds).unwrap_or(1.0);
    let timeout = definition.take("timeout", seconds).unwrap_or(interval);
    for (key, seconds) in [("interval", interval), ("timeout", timeout)] {
        let duration = format!("{seconds:.3}s").replace(".000s", "s");
        check.lines.push(writer::string(key, duration));
    }
    for key in ["rise", "fall"] {
        let count = definition.take(key, count).unwrap_or(1);
        check.lines.push(writer::pair(key, count));
    }
    Some(check)
}

/// Converts a common one-line script to the check that holdfast has for the same purpose.
fn native(statement: &Statement, command: &[String]) -> Option<Table> {
    let program = command[0].rsplit('/').next()?;
    let arguments: Vec<_> = command[1..]
        .iter()
        .map(String::as_str)
        .filter(|it| !["-q", "--quiet"].contains(it))
        .collect();
    let line = match (program, &arguments[..]) {
        ("killall" | "pkill", ["-0", name]) | ("pidof" | "pgrep", [name] | ["-x", name]) => {
            return process(statement, name);
        }
        ("systemctl", ["is-active" | "status", unit]) if unit.contains('.') => {
            writer::string("unit", unit)
        }
        ("systemctl", ["is-active" | "status", unit]) => {
            writer::string("unit", format_args!("{unit}.service"))
        }
        ("bash" | "sh", ["-c", text]) => tcp(text)?,
        (_, []) => tcp(&command[0])?,
        _ => return None,
    };
    rules::allows_check(&line).then(|| {
        statement.carry();
        Table {
            lines: vec![line],
            ..Table::default()
        }
    })
}

fn tcp(text: &str) -> Option<String> {
    let (host, port) = text
        .strip_prefix('<')?
        .trim()
        .strip_prefix("/dev/tcp/")?
        .split_once('/')?;
    let host: IpAddr = if host == "localhost" {
        "127.0.0.1"
    } else {
        host
    }
    .parse()
    .ok()?;
    Some(writer::string(
        "tcp",
        SocketAddr::new(host, port.parse().ok()?),
    ))
}

/// Converts a test for a process to a unit check, since an unprivileged check cannot signal another
/// user's process.
fn process(statement: &Statement, name: &str) -> Option<Table> {
    let name = name.rsplit('/').next()?;
    let unit = if name == "sshd" { "ssh" } else { name };
    let line = writer::string("unit", format_args!("{unit}.service"));
    rules::allows_check(&line).then(|| {
        statement.change("the check tests the unit of that name, in place of the process");
        Table {
            comments: vec![todo("check that this is the unit which runs the process.")],
            lines: vec![line],
            unfinished: false,
        }
    })
}
