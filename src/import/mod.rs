//! Turns the config of keepalived or vip-manager into a `holdfast.toml`.
//!
//! A note names a line and never repeats its values, so no secret can reach the report.

mod draft;
#[cfg(test)]
mod fuzz;
mod keepalived;
mod rules;
mod secrets;
mod source;
#[cfg(test)]
mod tests;
mod vip_manager;

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::config::limits::MAX_BYTES;
use draft::Draft;
use source::Reader;
use vip_manager::settings;

pub use draft::TODO;

pub struct Import {
    /// This is `None` when the input has no address that holdfast can carry.
    pub toml: Option<String>,
    /// The notes are in the order of the input.
    pub notes: Vec<Note>,
    /// This sentence says what the operator must do about `takeover`.
    pub takeover_advice: String,
}

/// The command line supplies what the input cannot tell.
#[derive(Default)]
pub struct Options {
    pub format: Option<Format>,
    pub name: Option<String>,
    pub maintainer: Option<String>,
    /// The most preferred node comes first.
    pub nodes: Vec<(String, IpAddr)>,
    /// keepalived's `@` conditions are tested against this name.
    pub id: Option<String>,
    /// If this is true, every argument of a script is copied unless it looks like a secret.
    pub keep_arguments: bool,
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

/// A note reports a line that was not carried over as it stood.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub place: Place,
    pub verdict: Verdict,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Changed,
    NotCarried,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: Rc<str>,
    /// Lines count from 1. A variable of the environment has no line.
    pub line: Option<usize>,
}

pub fn from_file(path: &Path, options: &Options) -> Result<Import> {
    let mut reader = Reader::default();
    let text = reader.read(path)?;
    let file = source::name_of(path);
    let (draft, notes) = match options.format.unwrap_or_else(|| recognise(path, &text)) {
        Format::Keepalived => keepalived::convert(path, &text, reader, options)?,
        Format::Yaml => vip_manager::convert(settings::from_yaml(&file, &text)?, options),
        Format::Settings => vip_manager::convert(settings::from_lines(&file, &text), options),
    };
    finish(draft, notes, &file, options)
}

pub fn from_environment(
    variables: impl Iterator<Item = (String, String)>,
    options: &Options,
) -> Result<Import> {
    let (draft, notes) = vip_manager::convert(settings::from_environment(variables), options);
    finish(draft, notes, "the environment", options)
}

/// Returns a keepalived.conf as the node `id` sees it, with includes and parameters expanded and
/// comments removed.
pub fn keepalived_text(path: &Path, id: &str) -> String {
    keepalived::Lines::expanded(path, id)
}

/// Returns the `ip` of a vip-manager.yml.
pub fn vip_manager_address(path: &Path) -> Option<String> {
    let text = Reader::default().read(path).ok()?;
    let settings = settings::from_yaml(&source::name_of(path), &text).ok()?;
    settings
        .into_iter()
        .rfind(|it| it.key == "ip")?
        .values?
        .pop()
}

fn finish(draft: Draft, notes: Vec<Note>, origin: &str, options: &Options) -> Result<Import> {
    let toml = (!draft.vips.is_empty()).then(|| draft.render(origin, options));
    if let Some(toml) = &toml {
        ensure!(
            toml.len() <= MAX_BYTES,
            "{origin} would make a config of more than 1 MiB"
        );
        // Each value has been validated on its own, so only the options or a limit can fail here.
        crate::config::model::Config::parse(toml, Path::new("the result"))?;
    }
    Ok(Import {
        toml,
        notes,
        takeover_advice: draft.takeover_advice(),
    })
}

fn recognise(path: &Path, text: &str) -> Format {
    if path
        .extension()
        .is_some_and(|it| it == "yml" || it == "yaml")
    {
        return Format::Yaml;
    }
    let clue = |line: &str| {
        let line = line.trim_start().trim_start_matches("export ");
        let word = line
            .split_whitespace()
            .next()
            .filter(|it| !it.starts_with(['#', '!', '$', '@']))?;
        match word {
            _ if word.starts_with("VIP_") => Some(Format::Settings),
            _ if word.ends_with(':') || word == "---" || word == "{" => Some(Format::Yaml),
            _ if line.contains('=') => None,
            _ => Some(Format::Keepalived),
        }
    };
    text.lines().find_map(clue).unwrap_or(Format::Keepalived)
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Changed => "changed",
            Verdict::NotCarried => "not carried over",
        };
        write!(
            out,
            "{}: {verdict}: {}",
            self.place,
            self.text.replace(char::is_control, " ")
        )
    }
}
