//! Does the work of keepalived's preprocessor on comments, `@` conditions, `$` parameters and
//! includes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config::limits::MAX_NODES;
use crate::import::secrets::names_a_secret;
use crate::import::source::{MAX_FILES, Reader, Source, name_of};
use crate::import::{Effect, Note, Place, Treatment};

pub struct Line {
    pub place: Place,
    pub text: String,
}

#[derive(Default)]
pub struct Lines {
    pub lines: Vec<Line>,
    /// Each note comes with the number of lines before it, by which the notes are sorted.
    pub notes: Vec<(usize, Note)>,
    /// The values of the parameters that are named like secrets.
    pub secrets: BTreeSet<String>,
    /// The `@` conditions name these nodes, in this order.
    pub named: Vec<String>,
    /// The conditions are tested against this name, which by default is the first that they have.
    pub id: Option<String>,
    /// The places of the lines that a condition left out.
    pub skipped: Vec<(usize, Place)>,
    reader: Reader,
    parameters: BTreeMap<String, String>,
    /// These files are being read, and the outermost comes first.
    open: Vec<PathBuf>,
    work: usize,
    searched: usize,
}

const MAX_DEPTH: usize = 16;
const MAX_LINES: usize = 100_000;
const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_WORK: usize = 16 << 20;
const MAX_SEARCHED: usize = 100_000;
const INCLUDES: [&str; 6] = [
    "include", "includer", "includem", "includew", "includeb", "includea",
];

impl Lines {
    pub fn read(source: &Source, id: Option<String>) -> Result<Self> {
        let mut lines = Self {
            reader: source.reader.clone(),
            id,
            ..Self::default()
        };
        lines.file(&source.path, &source.text)?;
        Ok(lines)
    }

    /// Returns the file as keepalived sees it on the node `id`, up to the first part that cannot be
    /// read.
    pub fn expanded(path: &Path, id: &str) -> String {
        let mut lines = Self {
            id: Some(id.to_owned()),
            ..Self::default()
        };
        let _ = lines
            .reader
            .read(path)
            .and_then(|text| lines.file(path, &text));
        lines.lines.into_iter().map(|it| it.text + "\n").collect()
    }

    fn file(&mut self, path: &Path, text: &str) -> Result<()> {
        self.open
            .push(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let (file, folder) = (name_of(path), path.parent().unwrap_or(Path::new("")));
        let mut lines = text.lines().enumerate();
        while let Some((index, raw)) = lines.next() {
            let place = Place::new(&file, Some(index + 1));
            let mut text = decomment(raw);
            // Only a definition can go on to the next line.
            while text.ends_with('\\') && (text.starts_with(['$', '@']) && text.contains('=')) {
                text.pop();
                text.push('\n');
                text.extend(lines.next().map(|(_, raw)| decomment(raw)));
                ensure!(
                    text.len() <= MAX_LINE_BYTES,
                    "{place}: this definition is longer than 16 KiB"
                );
            }
            self.line(&place, text, folder)?;
        }
        self.open.pop();
        Ok(())
    }

    fn line(&mut self, place: &Place, text: String, folder: &Path) -> Result<()> {
        let mut pending = vec![text];
        while let Some(text) = pending.pop() {
            let text = text.trim();
            self.work += 16 + text.len();
            ensure!(
                text.len() <= MAX_LINE_BYTES,
                "{place}: this line is, or expands to, more than 16 KiB"
            );
            ensure!(
                self.work <= MAX_WORK,
                "{place}: the parameters expand without end, or to more than 16 MiB"
            );
            ensure!(
                self.lines.len() + self.notes.len() + self.skipped.len() < MAX_LINES,
                "{place}: the input has more than {MAX_LINES} lines"
            );
            let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            if let Some(condition) = first.strip_prefix('@') {
                pending.extend(self.applies(place, condition).then(|| rest.to_owned()));
            } else if let Some((name, value)) = definition(text) {
                if names_a_secret(name) && !value.is_empty() {
                    self.secrets.insert(value.trim_matches('"').to_owned());
                }
                self.parameters.insert(name.to_owned(), value.to_owned());
            } else if let Some(expanded) = self.substitute(text, folder) {
                pending.extend(expanded.lines().rev().map(str::to_owned));
            } else if first.starts_with('~') {
                self.note(
                    place,
                    Effect::Unusable,
                    "~SEQ and ~LST are not expanded; write the lines out",
                );
            } else if INCLUDES.contains(&first) {
                self.include(place, rest.trim().trim_matches('"'), folder)?;
            } else if !text.is_empty() {
                self.lines.push(Line {
                    place: place.clone(),
                    text: text.to_owned(),
                });
            }
        }
        Ok(())
    }

    fn applies(&mut self, place: &Place, condition: &str) -> bool {
        let (name, negated) = condition
            .strip_prefix('^')
            .map_or((condition, false), |it| (it, true));
        if self.named.len() <= MAX_NODES && !self.named.iter().any(|it| it == name) {
            self.named.push(name.to_owned());
        }
        let applies = (self.id.get_or_insert_with(|| name.to_owned()) == name) != negated;
        if !applies {
            self.skipped.push((self.lines.len(), place.clone()));
        }
        applies
    }

    /// Replaces the first parameter that is defined. keepalived leaves the others as they are.
    fn substitute(&self, text: &str, folder: &Path) -> Option<String> {
        text.match_indices('$').find_map(|(at, _)| {
            let after = &text[at + 1..];
            let inner = after.strip_prefix('{');
            let body = inner.unwrap_or(after);
            let (name, rest) = body.split_at(body.find(|c| !is_name_part(c)).unwrap_or(body.len()));
            let rest = match inner {
                Some(_) => rest.strip_prefix('}')?,
                None => {
                    Some(rest).filter(|it| it.is_empty() || it.starts_with(char::is_whitespace))?
                }
            };
            let value = match name {
                "_PWD" => std::path::absolute(folder.join("."))
                    .ok()?
                    .display()
                    .to_string(),
                "_INSTANCE" => self.id.clone()?,
                _ => self.parameters.get(name)?.clone(),
            };
            Some(format!("{}{value}{rest}", &text[..at]))
        })
    }

    fn include(&mut self, place: &Place, pattern: &str, folder: &Path) -> Result<()> {
        let mut paths = Vec::new();
        for pattern in alternatives(pattern)
            .with_context(|| format!("{place}: this include has too many alternatives"))?
        {
            paths.extend(
                self.search(&pattern, folder)
                    .with_context(|| place.to_string())?,
            );
        }
        if paths.is_empty() {
            self.note(
                place,
                Effect::Differs,
                "include: no file matches it on this machine, so whatever it adds on the node is missing",
            );
        }
        for path in paths {
            if path.canonicalize().is_ok_and(|it| self.open.contains(&it)) {
                self.note(
                    place,
                    Effect::Same,
                    &format!(
                        "include: {} is already being read, which makes a cycle",
                        name_of(&path)
                    ),
                );
                continue;
            }
            ensure!(
                self.open.len() <= MAX_DEPTH,
                "{place}: includes are nested more than {MAX_DEPTH} deep"
            );
            let text = self.reader.read(&path).with_context(|| place.to_string())?;
            self.file(&path, &text)?;
        }
        Ok(())
    }

    /// Matches as glob(3) does, but one folder at a time, so that the search can be bounded.
    fn search(&mut self, pattern: &str, folder: &Path) -> Result<Vec<PathBuf>> {
        let rules = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let root = pattern.starts_with('/').then_some(Path::new("/"));
        let mut paths = vec![root.unwrap_or(folder).to_owned()];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            self.count_searched(paths.len())?;
            let wild = glob::Pattern::new(&part.replace("**", "*"))
                .ok()
                .filter(|_| part.len() < 256 && part.contains(['*', '?', '[']));
            let Some(wild) = wild else {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            };
            for parent in std::mem::take(&mut paths) {
                for entry in parent.join(".").read_dir().into_iter().flatten().flatten() {
                    self.count_searched(1)?;
                    if wild.matches_with(&entry.file_name().to_string_lossy(), rules) {
                        paths.push(parent.join(entry.file_name()));
                    }
                }
            }
        }
        // A pipe or a device could block for ever.
        paths.retain(|path| path.is_file());
        paths.sort();
        Ok(paths)
    }

    fn count_searched(&mut self, names: usize) -> Result<()> {
        self.searched += names;
        ensure!(
            self.searched <= MAX_SEARCHED,
            "the includes search more than {MAX_SEARCHED} names"
        );
        Ok(())
    }

    fn note(&mut self, place: &Place, effect: Effect, text: &str) {
        let note = Note::new(place, Treatment::NotCarried, effect, text);
        self.notes.push((self.lines.len(), note));
    }
}

/// Removes the comment, which `#` or `!` begins anywhere outside double quotes, even within a word.
fn decomment(raw: &str) -> String {
    let (mut text, mut quoted) = (String::new(), false);
    let mut characters = raw.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '#' | '!' if !quoted => {
                if !text.is_empty() && raw.trim_end().ends_with('\\') {
                    text.push('\\');
                }
                break;
            }
            '\\' => match characters.next() {
                Some(next @ ('#' | '!')) if !quoted => text.push(next),
                next => text.extend(['\\'].into_iter().chain(next)),
            },
            _ => {
                quoted ^= character == '"';
                text.push(character);
            }
        }
    }
    text.trim_end().to_owned()
}

fn definition(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.strip_prefix('$')?.split_once('=')?;
    let name = name.trim_end();
    (!name.is_empty() && name.chars().all(is_name_part)).then(|| (name, value.trim()))
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Expands `{a,b}`, or returns `None` if that makes too many patterns.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    for _ in 0..MAX_FILES {
        let Some(pattern) = pending.pop() else {
            return Some(done);
        };
        let braces = pattern
            .split_once('}')
            .and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match braces {
            Some(((head, choices), tail)) => pending.extend(
                choices
                    .rsplit(',')
                    .take(MAX_FILES)
                    .map(|it| format!("{head}{it}{tail}")),
            ),
            None => done.push(pattern),
        }
    }
    None
}
