//! Finds out what installing, upgrading and removing a package does to systemd's units.
//!
//! The maintainer scripts are interpreted against a model of a node, in which only their own calls
//! of a service manager act on units. Where a value is not known, every path is followed, and an
//! effect is reported only if all the paths agree on it.

mod archive;
mod catalog;
mod dpkg;
#[cfg(test)]
mod fuzz;
mod objections;
mod report;
mod request;
mod scenarios;
mod shell;
mod state;
mod systemctl;
mod systemd;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

pub use archive::Package;
pub use catalog::is_template;
pub use objections::Objection;
pub use report::{Effect, Finding, Report, UnitReport};
pub use shell::Step;

use catalog::{Catalog, Manager};
use dpkg::{Dpkg, Release};
use scenarios::Scenarios;
use shell::{MAX_HIDDEN, Trace};
use systemd::Systemd;

const MAX_UNITS: usize = 512;
const MAX_PROPAGATIONS: usize = 16_384;
/// This much fuel lasts for some seconds.
const FUEL: usize = 200_000_000;

/// Reports on `package`. An upgrade starts from `old`, or else from a version with the same
/// scripts.
pub fn inspect(package: &Package, old: Option<&Package>) -> Result<Report> {
    if let Some(old) = old {
        ensure!(
            old.name == package.name,
            "it is {}, but --from names {}",
            package.name,
            old.name
        );
    }
    inspect_with(package, old, FUEL)
}

fn inspect_with(package: &Package, old: Option<&Package>, fuel: usize) -> Result<Report> {
    ensure!(
        package.interests().len() <= 1024,
        "it has more than 1024 triggers"
    );
    let (units, mut seen) = follow(package, old, Manager::System, fuel)?;
    let from = old.unwrap_or(package);
    let mut user_units = Vec::new();
    if seen.reaches_other_manager
        || !Catalog::of_upgrade(from, package, Manager::User)
            .units
            .is_empty()
    {
        let (units, of_users) = follow(package, old, Manager::User, fuel)?;
        user_units = units;
        seen.hidden.extend(of_users.hidden);
    }
    Ok(Report {
        package: package.name.clone(),
        version: package.version.clone(),
        upgraded_from: from.version.clone(),
        units,
        user_units,
        hidden: seen.hidden.into_iter().collect(),
    })
}

/// Returns what the scripts do to the units of `manager`, and what else was seen on the way.
fn follow(
    package: &Package,
    old: Option<&Package>,
    manager: Manager,
    mut fuel: usize,
) -> Result<(Vec<UnitReport>, Trace)> {
    let (any_older, old) = (old.is_none(), old.unwrap_or(package));
    let mut unknown_units = BTreeSet::<String>::new();
    // A script may name units that the package does not ship. They join the next round.
    loop {
        let mut catalog = Catalog::of_upgrade(old, package, manager);
        unknown_units.iter().for_each(|name| catalog.add(name));
        ensure!(
            catalog.units.len() <= MAX_UNITS,
            "it has or names more than {MAX_UNITS} units"
        );
        let dpkg = Dpkg {
            systemd: Systemd::new(catalog),
            old: Release::new(old),
            new: Release::new(package),
            fuel,
        };
        ensure!(
            dpkg.systemd.size() <= MAX_PROPAGATIONS,
            "its units have more than {MAX_PROPAGATIONS} effects on each other"
        );
        let mut scenarios = Scenarios {
            dpkg,
            seen: Trace::default(),
            first_runs: BTreeMap::new(),
        };
        let units = scenarios.units(any_older)?;
        let mut seen = scenarios.seen;
        ensure!(
            seen.hidden.len() <= MAX_HIDDEN,
            "its scripts have more than {MAX_HIDDEN} commands that cannot be followed"
        );
        if seen.unknown_units.is_subset(&unknown_units) {
            return Ok((units, seen));
        }
        unknown_units.append(&mut seen.unknown_units);
        fuel = scenarios.dpkg.fuel.saturating_sub(fuel / 32);
    }
}

/// Spaces separate the words of `list`.
fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn is_pattern(word: &str) -> bool {
    word.contains(['*', '?', '['])
}

fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    // debversion reads each run of digits as a machine integer.
    let read = |text: &str| {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit());
        let fits = numbers.all(|digits| digits.len() <= 18);
        let parsed = text.parse::<debversion::Version>().ok();
        let mut version = parsed.filter(|_| fits && text.is_ascii() && !text.is_empty())?;
        // debversion takes an invalid revision for part of the upstream version.
        if version.debian_revision.is_none() && text.contains('-') {
            return None;
        }
        // dpkg takes a missing number at the end for 0, and debversion takes it for less.
        for part in [&mut version.upstream_version]
            .into_iter()
            .chain(&mut version.debian_revision)
        {
            if !part.ends_with(|c: char| c.is_ascii_digit()) {
                part.push('0');
            }
        }
        Some(version)
    };
    Some(read(a)?.cmp(&read(b)?))
}
