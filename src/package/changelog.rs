//! Gives source packages their changelog, from which Debian's tools take the date of every file.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::Context;
use jiff::Timestamp;

use super::tool::{self, field};
use super::{BadInput, Source, version};

pub(super) const PATH: &str = "debian/changelog";

/// This is a site's own changelog, which dpkg has accepted.
pub struct Changelog(String);

impl Changelog {
    /// Reads the file `named`, or else the one beside `config` if there is one. Its first entry
    /// must be for `version`.
    pub fn find(
        config: &Path,
        named: Option<&Path>,
        version: &str,
    ) -> anyhow::Result<Option<Self>> {
        let beside = config.with_extension("changelog");
        let path = named.unwrap_or(&beside);
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
                return Ok(None);
            }
            Err(error) => Err(BadInput(format!("cannot read {}: {error}", path.display())))?,
            Ok(text) => text,
        };
        let lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        let changelog = Self(lines.map(|it| format!("{}\n", it.trim_end())).collect());
        changelog.check(path, version)?;
        Ok(Some(changelog))
    }

    /// Makes this the changelog of `source`, with that package's name in every entry.
    pub fn apply(&self, source: &mut Source) {
        let Some(name) = field(source.text("debian/control"), "Source") else {
            return;
        };
        let rename = |line: &str| match line.split_once(" (") {
            Some((first, rest)) if !first.contains([' ', '\t', '#']) && rest.contains(';') => {
                format!("{name} ({rest}\n")
            }
            _ => format!("{line}\n"),
        };
        let text: String = self.0.trim_start().lines().map(rename).collect();
        source.add(PATH, text);
    }

    fn check(&self, path: &Path, version: &str) -> anyhow::Result<()> {
        let path = path.display();
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        fs::write(scratch.path().join("changelog"), &self.0)?;
        let parse = |range| {
            let mut command = Command::new("dpkg-parsechangelog");
            command.args(["--file", "changelog", range]);
            tool::run(command.current_dir(scratch.path()))
        };
        // dpkg only warns of most mistakes, and then builds a package with no date.
        let complaints = String::from_utf8_lossy(&parse("--all")?.stderr).into_owned();
        let entry = String::from_utf8_lossy(&parse("--count=1")?.stdout).into_owned();
        let date = field(&entry, "Timestamp").and_then(|it| it.parse::<i64>().ok());
        let Some(date) = date.filter(|_| complaints.is_empty()) else {
            let (line, what) = complaints
                .split_once("changelog(l")
                .and_then(|(_, rest)| rest.lines().next()?.split_once("): "))
                .unwrap_or(("1", "there is no entry"));
            let line = line.parse().unwrap_or(1).max(1);
            return Err(BadInput(format!(
                "{path}:{line}: {what}\n  fix: write it as deb-changelog(5) describes, or let dch write it"
            )))?;
        };
        let line_of = |start: &str| {
            let is_it = |line: &str| !line.is_empty() && line.starts_with(start);
            self.0.lines().position(is_it).unwrap_or(0) + 1
        };
        let newest = field(&entry, "Version").unwrap_or_default();
        if newest != version {
            Err(BadInput(format!(
                "{path}:{}: the first entry is for {newest}, but the config's version is {version}\n  \
                 fix: make them agree, as with `dch --changelog {path} --newversion {version}`",
                line_of("")
            )))?;
        }
        // dpkg only moves dates back, so files would keep the time of the build.
        if date > Timestamp::now().as_second() {
            Err(BadInput(format!(
                "{path}:{}: the date is in the future, so the build would not be reproducible\n  \
                 fix: write what `date -R` prints",
                line_of(" -- ")
            )))?;
        }
        Ok(())
    }
}

/// Gives `source` the version and date of this executable. `earlier` has the entries before that.
pub(super) fn stamp(source: &mut Source, earlier: &str) {
    let control = source.text("debian/control");
    let get = |name| field(control, name).expect("a source package has this field");
    let heading = format!("{} ({}) ", get("Source"), version::VERSION);
    // The changelog of holdfast's own source package has the entry already.
    let text = if earlier.starts_with(&heading) {
        earlier.to_owned()
    } else {
        format!(
            "{heading}unstable; urgency=medium\n\n  * Built from holdfast's source of this date.\n\n -- {}  {}\n\n{earlier}",
            get("Maintainer"),
            version::date().strftime("%a, %d %b %Y %T +0000"),
        )
    };
    source.add(PATH, format!("{}\n", text.trim_end()));
}

/// Gives the newest entry another `version`, and leaves its date.
pub(super) fn set_version(source: &mut Source, version: &str) {
    let [old, new] = [source.version(), version].map(|it| format!("({it})"));
    source.add(PATH, source.text(PATH).replacen(&old, &new, 1));
}
