//! Tells whether the config allows a value. It asks the config's own parser, so the two cannot
//! differ.

use std::net::IpAddr;
use std::path::Path;

use crate::config::model::Config;
use crate::config::writer;

pub fn allows_address(address: IpAddr) -> bool {
    allows(&format!(
        "[keepalived]\n{}",
        writer::strings("addresses", &[address])
    ))
}

pub fn allows_interface(name: &str) -> bool {
    allows_check(&writer::string("link", name))
}

pub fn allows_check(settings: &str) -> bool {
    allows_cluster(&format!(
        "[[vip]]\nname = 'v'\naddresses = ['192.0.2.2']\ninterface = 'i'\n[[vip.check]]\n{settings}"
    ))
}

pub fn allows_etcd(settings: &str) -> bool {
    allows_cluster(&format!("[etcd]\n{settings}"))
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

fn allows_cluster(tables: &str) -> bool {
    allows(&format!(
        "[[node]]\nname = 'n'\naddress = '192.0.2.1'\n{tables}"
    ))
}

fn allows(tables: &str) -> bool {
    let text = format!("[package]\nname = 'pp'\nversion = '1'\nmaintainer = 'm <m@m>'\n{tables}");
    Config::parse(&text, Path::new("")).is_ok()
}
