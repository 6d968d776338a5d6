//! What installing, upgrading and removing a package does to systemd's units.
//!
//! The maintainer scripts are interpreted against a model of a node. Where a value is not known,
//! every path is followed, and an effect is reported only if all the paths agree on it.

mod archive;
mod catalog;
mod dpkg;
#[cfg(test)]
mod fuzz;
mod managers;
mod report;
mod request;
mod shell;
mod state;
mod survey;
mod systemd;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};

pub use archive::Package;
pub use catalog::is_template;
pub use report::{Effect, Finding, Report, UnitReport};
pub use shell::Step;

use catalog::Catalog;
use dpkg::{Dpkg, Release};
use survey::Survey;
use systemd::Systemd;

const MAX_UNITS: usize = 512;
const MAX_TIES: usize = 16_384;
/// A few seconds of work.
const FUEL: usize = 60_000_000;

/// `old` is the version that an upgrade starts from. Without it, that has the same scripts.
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

fn inspect_with(package: &Package, old: Option<&Package>, mut fuel: usize) -> Result<Report> {
    let (any_older, old) = (old.is_none(), old.unwrap_or(package));
    ensure!(
        package.interests().len() <= 1024,
        "it has more than 1024 triggers"
    );
    let mut strangers = BTreeSet::<String>::new();
    // A script may name units that the package does not ship. They join the next round.
    loop {
        let mut catalog = Catalog::of(&[old, package]);
        strangers.iter().for_each(|name| catalog.add(name));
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
            dpkg.systemd.size() <= MAX_TIES,
            "its units have more than {MAX_TIES} effects on each other"
        );
        let mut survey = Survey {
            dpkg,
            hidden: Vec::new(),
            strangers: strangers.clone(),
            versions: BTreeSet::new(),
        };
        let units = survey.units(any_older)?;
        if survey.strangers == strangers {
            return Ok(Report {
                package: package.name.clone(),
                version: package.version.clone(),
                upgraded_from: old.version.clone(),
                units,
                hidden: survey.hidden,
            });
        }
        (strangers, fuel) = (survey.strangers, survey.dpkg.fuel.saturating_sub(fuel / 8));
    }
}

fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    // The crate reads each run of digits as a machine integer.
    let read = |text: &str| {
        let fits = text
            .split(|c: char| !c.is_ascii_digit())
            .all(|digits| digits.len() <= 18);
        let parsed = text.parse::<debversion::Version>().ok();
        let mut version = parsed.filter(|_| fits && text.is_ascii() && !text.is_empty())?;
        // It takes a revision that is not valid for part of the upstream version.
        if version.debian_revision.is_none() && text.contains('-') {
            return None;
        }
        // To dpkg a number that is missing at the end is 0, and to the crate it is less.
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
