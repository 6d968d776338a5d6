//! Turns the config of keepalived or vip-manager into a `holdfast.toml`.

mod draft;
#[cfg(test)]
mod fuzz;
mod keepalived;
mod network;
mod render;
mod report;
mod roster;
mod secrets;
mod source;
#[cfg(test)]
mod tests;
mod vip_manager;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::config::limits::{MAX_BYTES, MAX_NODES};
use crate::config::{Takeover, model::Config};
use draft::Draft;
use render::render;
use source::Source;
use vip_manager::settings;

pub use draft::TODO;
pub use keepalived::{Balancer, SCRIPT_USER};
pub use report::{Effect, Note, Place, Treatment, verdict};

pub struct Import {
    /// `None` when the input has no address that holdfast can carry.
    pub toml: Option<String>,
    /// These configs keep keepalived's load balancing, if it has any.
    pub balancers: Vec<Balancer>,
    /// The notes are in the order of the input.
    pub notes: Vec<Note>,
    /// Each sentence says which node an input is.
    pub identities: Vec<String>,
}

#[derive(Default, clap::Args)]
pub struct Options {
    /// What FILE is [default: told from its content]
    #[arg(long)]
    pub format: Option<Format>,
    /// A node's host name and own address; give each, most preferred first or in the order of the files
    #[arg(long = "node", value_name = "NAME=ADDRESS", value_parser = node)]
    pub nodes: Vec<(String, IpAddr)>,
    /// The name of the packages
    #[arg(long)]
    pub name: Option<String>,
    /// Their maintainer, as "Name <email>"
    #[arg(long)]
    pub maintainer: Option<String>,
    /// The node to read keepalived's @ conditions as [default: each that they name]
    #[arg(long)]
    pub id: Option<String>,
    /// Copy the arguments of scripts unless they look like secrets
    #[arg(long)]
    pub keep_arguments: bool,
    /// If this is true, the nodes have the user as which keepalived runs scripts by default.
    #[arg(skip)]
    pub has_script_user: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// keepalived.conf
    Keepalived,
    /// vip-manager.yml
    Yaml,
    /// vip-manager's VIP_* settings
    Settings,
}

/// Imports the files of one site, each of which is the config of one node.
pub fn from_files(paths: &[PathBuf], options: &Options) -> Result<Import> {
    ensure!(
        (1..=MAX_NODES).contains(&paths.len()),
        "give from 1 to {MAX_NODES} files, one for each node"
    );
    let mut sources: Vec<Source> = Vec::new();
    for path in paths {
        let source = Source::read(path)?;
        ensure!(
            sources.iter().all(|it| it.name != source.name),
            "{} is given twice\n  fix: give each node's file once",
            source.name
        );
        sources.push(source);
    }
    let format = |source: &Source| options.format.unwrap_or_else(|| recognise(source));
    let is_keepalived = format(&sources[0]) == Format::Keepalived;
    for source in &sources {
        ensure!(
            (format(source) == Format::Keepalived) == is_keepalived,
            "{} and {} are not configs of the same program\n  fix: import them one at a time",
            sources[0].name,
            source.name
        );
    }
    let origin = Vec::from_iter(sources.iter().map(|it| &*it.name)).join(", ");
    let draft = if is_keepalived {
        keepalived::convert(&sources, options)?
    } else {
        let read = |source: &Source| {
            let settings = match format(source) {
                Format::Yaml => settings::from_yaml(&source.name, &source.text)?,
                _ => settings::from_lines(&source.name, &source.text),
            };
            Ok((source.name.clone(), settings))
        };
        vip_manager::convert(sources.iter().map(read).collect::<Result<_>>()?, options)?
    };
    finish(draft, &origin, options)
}

pub fn from_environment(
    variables: impl Iterator<Item = (String, String)>,
    options: &Options,
) -> Result<Import> {
    const ORIGIN: &str = "the environment";
    let input = (ORIGIN.into(), settings::from_environment(variables));
    finish(vip_manager::convert(vec![input], options)?, ORIGIN, options)
}

/// Returns a keepalived.conf as the node `id` sees it, with includes and parameters expanded and
/// comments removed.
pub fn keepalived_text(path: &Path, id: &str) -> String {
    keepalived::Lines::expanded(path, id)
}

/// Returns the `ip` of a vip-manager.yml.
pub fn vip_manager_address(path: &Path) -> Option<String> {
    let source = Source::read(path).ok()?;
    let settings = settings::from_yaml(&source.name, &source.text).ok()?;
    settings
        .into_iter()
        .rfind(|it| it.key == "ip")?
        .values?
        .pop()
}

pub fn takeover_advice() -> String {
    let port = Takeover::DEFAULT_PORT;
    format!("`takeover` needs UDP port {port} to be open between the nodes.")
}

fn finish(mut draft: Draft, origin: &str, options: &Options) -> Result<Import> {
    let toml = (!draft.vips.is_empty()).then(|| render(&draft, origin, options));
    if let Some(toml) = &toml {
        ensure!(
            toml.len() <= MAX_BYTES,
            "{origin} would make a config of more than 1 MiB"
        );
        // Each value has been validated on its own, so only the options or a limit can fail here.
        draft.invent_addresses();
        Config::parse(&render(&draft, origin, options), Path::new("the result"))?;
    }
    if toml.is_some() && draft.lacks_quorum() {
        let text = "you give etcd a third member, or two nodes a `tiebreaker`; without that no VIP outlasts a node";
        draft
            .notes
            .push(Note::about(&"etcd".into(), Effect::Assumes, text));
    }
    draft.notes.append(&mut draft.roster.notes);
    Ok(Import {
        toml,
        balancers: draft.balancers,
        notes: draft.notes,
        identities: draft.roster.identities,
    })
}

fn node(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parts = text
        .split_once('=')
        .and_then(|(name, address)| Some((name.to_owned(), address.parse().ok()?)));
    parts.ok_or("write it as in n1=192.0.2.11")
}

fn recognise(source: &Source) -> Format {
    let clue = |line: &str| {
        let line = line.trim_start().trim_start_matches("export ");
        let word = line
            .split_whitespace()
            .next()
            .filter(|it| !it.starts_with(['#', '!', '$', '@']))?;
        match word {
            _ if word.starts_with("VIP_") && !word.ends_with(':') => Some(Format::Settings),
            _ if word.ends_with(':') || word == "---" || word == "{" => Some(Format::Yaml),
            _ if line.contains('=') => None,
            _ => Some(Format::Keepalived),
        }
    };
    let is_yaml = |it: &std::ffi::OsStr| it == "yml" || it == "yaml";
    match source.text.lines().find_map(clue) {
        Some(Format::Settings) => Format::Settings,
        _ if source.path.extension().is_some_and(is_yaml) => Format::Yaml,
        format => format.unwrap_or(Format::Keepalived),
    }
}
