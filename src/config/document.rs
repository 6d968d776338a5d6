//! Parses the TOML of a whole file, and words its syntax errors.

use std::collections::BTreeMap;

use toml::de::DeTable;

use super::error::{Fault, Lines, MAX_FOUND, Problem};
use super::model::{Config, Package};
use super::reader::Report;
use super::{canonical, keys, sections};

/// Returns the config and its canonical text.
pub(super) fn parse(text: &str, owner: Option<Package>) -> Result<(Config, String), Vec<Problem>> {
    let (document, errors) = DeTable::parse_recoverable(text);
    let (report, root) = (Report::new(text, !errors.is_empty()), document.get_ref());
    let config = sections::config(&report.table(keys::FILE, 0, Some(root)), owner);
    let (problems, spellings) = report.take();
    if !errors.is_empty() {
        return Err(with_syntax_errors(text, &errors, problems));
    }
    let config = config.filter(|_| problems.is_empty()).ok_or(problems)?;
    let text = canonical::write(&config.package, root, &spellings);
    Ok((config, text))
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
