//! Reads the top level of the file, `[package]` and `[keepalived]`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use toml::de::DeTable;

use super::addresses;
use super::error::{Fault, Lines, MAX_FOUND, Problem};
use super::limits::{MAX_ADDRESSES, MAX_VIP_SERVICES};
use super::model::{Config, Mode};
use super::reader::{Report, Table, Value};
use super::unique::distinct;
use super::{Canonical, Keepalived, Package, canonical, cluster, service, values};

const CLUSTER_TABLES: [&str; 6] = ["cluster", "node", "etcd", "vip", "reboot", "metrics"];

pub(super) fn parse(text: &str, owner: Option<Package>) -> Result<Canonical, Vec<Problem>> {
    let (document, errors) = DeTable::parse_recoverable(text);
    let report = Report::new(text, !errors.is_empty());
    let known = [&["package", "keepalived", "service"], &CLUSTER_TABLES[..]].concat();
    let root = report.table("the file", 0, document.get_ref(), &known);
    let (package, mode) = (package(&root, owner), mode(&root));
    let services = service::services(&root);
    let (problems, spellings) = report.take();
    match (package, mode) {
        _ if !errors.is_empty() => Err(with_syntax_errors(text, &errors, problems)),
        (Some(package), Some(mode)) if problems.is_empty() => Ok(Canonical {
            text: canonical::write(&package, document.get_ref(), &spellings),
            config: Config {
                package,
                mode,
                services,
            },
        }),
        _ => Err(problems),
    }
}

/// Returns the first syntax error of each line, and those `problems` that a syntax error cannot
/// have caused.
fn with_syntax_errors(
    text: &str,
    errors: &[toml::de::Error],
    mut problems: Vec<Problem>,
) -> Vec<Problem> {
    let lines = Lines::of(text);
    let texts: Vec<_> = text.lines().collect();
    let mut broken = BTreeMap::new();
    for error in errors.iter().take(MAX_FOUND) {
        let at = error.span().map_or(0, |span| span.start);
        let number = lines.number(at);
        broken.entry(number).or_insert_with(|| {
            (
                at,
                Fault::new(
                    error.message(),
                    syntax_fix(texts.get(number - 1).unwrap_or(&"")),
                ),
            )
        });
    }
    // The keys below a broken header land in the wrong table.
    let header = text
        .lines()
        .zip(1..)
        .find(|(line, number)| broken.contains_key(number) && line.trim_start().starts_with('['));
    let trusted = 1..header.map_or(usize::MAX, |(_, number)| number);
    problems.retain(|(at, _)| {
        let number = lines.number(*at);
        trusted.contains(&number) && !broken.contains_key(&number)
    });
    problems.extend(broken.into_values());
    problems
}

/// Suggests a fix. It names what an editor or a paste has put on the line, since that is hard to
/// see.
fn syntax_fix(line: &str) -> &'static str {
    if line.contains('\r') {
        "its lines end in a lone carriage return; save it with Unix or Windows line ends"
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains(|c: char| {
        !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
    }) {
        "replace the no-break or invisible space with a plain one"
    } else if line.starts_with("```") {
        "remove this Markdown fence"
    } else {
        "correct the TOML; text goes in straight quotes, and a key or [table] appears once"
    }
}

fn package(root: &Table, owner: Option<Package>) -> Option<Package> {
    let value = match owner {
        Some(_) => root.get("package"),
        None => root.require(
            "package",
            "a [package] section with name, version and maintainer",
        ),
    };
    let Some(value) = value else { return owner };
    let table = value.table(
        "[package]",
        &["name", "version", "maintainer", "restart_on"],
    )?;
    let restart_on = service::restart_on(&table);
    if let Some(owner) = owner {
        for key in ["name", "version", "maintainer"] {
            let ignored = |_: &str| -> Result<(), Fault> {
                Err(Fault::new(
                    format!("the {key} of a Debian package does not come from this file"),
                    "remove the line; debian/control and debian/changelog give it",
                ))
            };
            table.get(key).and_then(|value| value.keyword(ignored));
        }
        return Some(Package {
            restart_on,
            ..owner
        });
    }
    let text = |key, example: &str, check: fn(&str) -> Result<String, Fault>| {
        table
            .require(key, &format!("{key} = {example:?}"))?
            .text(check)
    };
    let name = text("name", "acme", values::package_name);
    let version = text("version", "1.0.0", values::version);
    let maintainer = text(
        "maintainer",
        "Acme Ops <ops@example.org>",
        values::maintainer,
    );
    Some(Package {
        name: name?,
        version: version?,
        maintainer: maintainer?,
        restart_on,
    })
}

fn mode(root: &Table) -> Option<Mode> {
    let Some(value) = root.get("keepalived") else {
        if root.get("service").is_some() && CLUSTER_TABLES.iter().all(|key| root.get(key).is_none())
        {
            return Some(Mode::Services);
        }
        return cluster::parse(root).map(Mode::Cluster);
    };
    for key in CLUSTER_TABLES {
        if let Some(other) = root.get(key) {
            other.reject::<()>(Fault::new(
                format!("`{key}` cannot be used with [keepalived], on line {}", value.line()),
                format!("remove `{key}` to keep keepalived, or [keepalived] to let holdfast elect the holder"),
            ));
        }
    }
    keepalived(value).map(Mode::Keepalived)
}

fn keepalived(value: Value) -> Option<Keepalived> {
    let table = value.table(
        "[keepalived]",
        &["addresses", "services", "unit", "managed"],
    )?;
    let managed = table.flag("managed", true);
    if managed {
        table.require("addresses", "addresses = [\"192.0.2.50\"]");
    }
    let listed = table
        .get("addresses")
        .and_then(|value| value.list_of(0..=MAX_ADDRESSES));
    let addresses: Vec<IpAddr> = distinct(listed.unwrap_or_default(), addresses::address);
    let unit = table
        .get("unit")
        .and_then(|value| value.text(values::service));
    let unit = unit.unwrap_or_else(|| "keepalived.service".to_owned());
    let services = distinct(table.list("services", MAX_VIP_SERVICES), |text| {
        if text == unit {
            return Err(Fault::new(
                format!("{text:?} is keepalived itself, not a service behind it"),
                "remove it",
            ));
        }
        values::service(text)
    });
    let addresses = if managed { addresses } else { Vec::new() };
    Some(Keepalived {
        addresses,
        services,
        unit,
    })
}
