//! Tells whether the config allows a value. It asks the config's own parser, so the two cannot
//! differ.

use std::net::IpAddr;
use std::path::Path;

use crate::config::model::{Config, Mode, Part};
use crate::config::writer;

pub fn allows_address(address: IpAddr) -> bool {
    allows(&format!(
        "[keepalived]\n{}",
        writer::strings("addresses", &[address])
    ))
}

pub fn allows_node_name(name: &str) -> bool {
    allows(&format!(
        "[[node]]\n{}\naddress = '192.0.2.1'",
        writer::string("name", name)
    ))
}

/// Tells whether a VIP may have `address`, which may have a prefix length, and these `settings`.
pub fn allows_vip(address: &str, settings: &str) -> bool {
    vip(address, settings).is_some()
}

/// Returns what the config makes of a VIP with these `settings`, if it allows them.
pub fn in_vip(settings: &str) -> Option<Part> {
    vip("192.0.2.2", settings)
}

fn vip(address: &str, settings: &str) -> Option<Part> {
    // The node's address must be another than the VIP's.
    let node = if address.contains(':') {
        "192.0.2.1"
    } else {
        "2001:db8::1"
    };
    let config = parse(&format!(
        "[cluster]\ntakeover = '1s'\n[[node]]\nname = 'n'\naddress = '{node}'\n\
         [[vip]]\nname = 'v'\ninterface = 'i'\n{}\n{settings}",
        writer::strings("addresses", &[address])
    ))?;
    match config.mode {
        Mode::Cluster(cluster) => cluster.parts().next().cloned(),
        _ => None,
    }
}

pub fn allows_in_vip(settings: &str) -> bool {
    in_vip(settings).is_some()
}

pub fn allows_interface(name: &str) -> bool {
    allows_check(&writer::string("link", name))
}

pub fn allows_check(settings: &str) -> bool {
    allows_in_vip(&format!("[[vip.check]]\n{settings}"))
}

pub fn allows_etcd(settings: &str) -> bool {
    allows(&format!(
        "[[node]]\nname = 'n'\naddress = '192.0.2.1'\n[etcd]\n{settings}"
    ))
}

/// Returns the name nearest to `text` that a VIP or a check may have, and that is not `taken`.
pub fn name(text: &str, taken: impl Fn(&str) -> bool) -> String {
    let tidy = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c),
        "-",
    );
    let stem: String = tidy
        .trim_start_matches(['-', '.', '_'])
        .chars()
        .take(56)
        .collect();
    let stem = if stem.is_empty() {
        "unnamed".to_owned()
    } else {
        stem
    };
    let mut numbered = (2..).map(|number| format!("{stem}-{number}"));
    if taken(&stem) {
        numbered
            .find(|name| !taken(name))
            .expect("the numbers never end")
    } else {
        stem
    }
}

fn allows(tables: &str) -> bool {
    parse(tables).is_some()
}

fn parse(tables: &str) -> Option<Config> {
    let text = format!("[package]\nname = 'pp'\nversion = '1'\nmaintainer = 'm <m@m>'\n{tables}");
    Config::parse(&text, Path::new("")).ok()
}
