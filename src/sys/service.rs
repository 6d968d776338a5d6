//! This module asks systemd how a unit is set up, and waits for as long as the answer takes.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::systemd::systemctl_command;

/// This holds a unit's properties. Some, such as `ExecStop`, come more than once.
pub struct Unit(Vec<(String, String)>);

impl Unit {
    pub fn show(name: &str) -> Result<Self> {
        let text = systemctl(&["show", "--", name])?;
        Ok(Self(text.lines().filter_map(assignment).collect()))
    }

    /// Returns the names of the loaded units that match `pattern`.
    pub fn matching(pattern: &str) -> Result<Vec<String>> {
        let options = ["list-units", "--all", "--plain", "--full", "--no-legend"];
        let listing = systemctl(&[&options[..], &["--", pattern]].concat())?;
        let names = listing
            .lines()
            .filter_map(|it| it.split_whitespace().next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Returns a property's value, which is empty if the unit does not have it.
    pub fn get(&self, property: &str) -> &str {
        self.each(property).next().unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        self.get("LoadState") != "not-found"
    }

    pub fn has_process(&self) -> bool {
        !matches!(self.get("MainPID"), "" | "0")
    }

    pub fn is_enabled(&self) -> bool {
        self.get("UnitFileState") == "enabled"
    }

    /// Returns each command line of a property such as `ExecStart`, with its variables unexpanded.
    pub fn commands<'a>(&'a self, property: &'a str) -> impl Iterator<Item = &'a str> {
        self.each(property)
            .filter_map(|it| it.split_once("argv[]=")?.1.split(" ; ").next())
    }

    /// Returns the environment that the unit would be started with now.
    pub fn environment(&self) -> BTreeMap<String, String> {
        // systemctl quotes an assignment that has a space in it.
        let own = self.get("Environment").split('"').enumerate();
        let own = own.flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        let files: Vec<_> = self
            .each("EnvironmentFiles")
            .filter_map(|it| fs::read(it.rsplit_once(" (")?.0).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).replace("\\\n", ""))
            .collect();
        let lines = files.iter().flat_map(|text| text.lines());
        own.chain(lines.filter(|line| !line.trim_start().starts_with(['#', ';'])))
            .filter_map(assignment)
            .map(|(name, value)| (name, value.trim_matches(['"', '\'']).to_owned()))
            .collect()
    }

    fn each(&self, property: &str) -> impl Iterator<Item = &str> {
        let property = property.to_owned();
        let found = self.0.iter().filter(move |(name, _)| *name == property);
        found.map(|(_, value)| value.as_str())
    }
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = systemctl_command(arguments)
        .output()
        .context("cannot run systemctl")?;
    ensure!(
        output.status.success(),
        "systemctl {} failed: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once('=')?;
    Some((name.trim().to_owned(), value.trim().to_owned()))
}
