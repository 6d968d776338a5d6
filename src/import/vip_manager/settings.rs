//! Reads vip-manager's settings from YAML, from a file of variables or from the environment.

use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};
use saphyr_parser::{Event, Parser};

use crate::import::Place;

pub struct Setting {
    pub place: Place,
    /// The key is in lower case with hyphens, as in the YAML. It is empty for a line that sets
    /// nothing.
    pub key: String,
    /// `None` for anything but text or a list of texts.
    pub values: Option<Vec<String>>,
}

const MAX_SETTINGS: usize = 4096;

pub fn from_yaml(file: &Rc<str>, text: &str) -> Result<Vec<Setting>> {
    let mut parser = Parser::new_from_str(text);
    let mut settings: Vec<Setting> = Vec::new();
    let (mut depth, mut documents, mut in_value) = (0_usize, 0, false);
    for _ in 0..MAX_SETTINGS {
        let Some(next) = parser.next_event() else {
            return Ok(settings);
        };
        // The parser's own message is dropped, because it may quote a secret.
        let (event, span) = next.map_err(|error| {
            anyhow!(
                "{file}:{}: this is not valid YAML\n  fix: check its quotes and indentation",
                error.marker().line()
            )
        })?;
        let place = Place::new(file, Some(span.start.line()));
        let wrong = format!(
            "{place}: this is not a vip-manager config, which is one list of `key: value` lines"
        );
        let current = settings.last_mut().map(|setting| &mut setting.values);
        match (event, depth, current) {
            (Event::StreamEnd, ..) => return Ok(settings),
            (
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing,
                ..,
            ) => {}
            (Event::Scalar(text, ..), 0, _) if text.is_empty() || text == "~" => {}
            (Event::MappingStart(..), 0, _) => {
                (depth, documents) = (1, documents + 1);
                ensure!(documents == 1, wrong);
            }
            (Event::MappingEnd | Event::SequenceEnd, ..) => {
                depth = depth.saturating_sub(1);
                in_value &= depth > 1;
            }
            (Event::Scalar(key, ..), 1, _) if !in_value => {
                settings.push(Setting {
                    place,
                    key: normal(key.strip_prefix("VIP_").unwrap_or(&key)),
                    values: Some(Vec::new()),
                });
                in_value = true;
            }
            (event, 1.., Some(values)) if in_value => {
                match (&event, &mut *values) {
                    (Event::Scalar(text, ..), _) if matches!(&**text, "" | "~" | "null") => {}
                    (Event::Scalar(text, ..), Some(values)) => values.push(text.to_string()),
                    (Event::SequenceStart(..), _) if depth == 1 => {}
                    _ => *values = None,
                }
                depth += usize::from(matches!(
                    event,
                    Event::SequenceStart(..) | Event::MappingStart(..)
                ));
                in_value = depth > 1;
            }
            _ => return Err(anyhow!(wrong)),
        }
    }
    Err(anyhow!(
        "{file} has more than {MAX_SETTINGS} keys and values"
    ))
}

/// Reads a file that systemd takes as an `EnvironmentFile`, or that a shell sources.
pub fn from_lines(file: &Rc<str>, text: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let place = Place::new(file, Some(index + 1));
        let (name, value) = line
            .trim_start_matches("export ")
            .split_once('=')
            .unwrap_or_default();
        let words = shlex::split(value).map(|words| words.join(" "));
        settings.push(variable(place, name.trim(), words));
    }
    settings
}

pub fn from_environment(variables: impl Iterator<Item = (String, String)>) -> Vec<Setting> {
    let mut ours: Vec<_> = variables
        .filter(|(name, _)| name.starts_with("VIP_"))
        .collect();
    ours.sort();
    let setting = |(name, value): (String, String)| {
        let file = format!("${}", name.replace(char::is_control, " ")).into();
        variable(Place { file, line: None }, &name, Some(value))
    };
    ours.into_iter().map(setting).collect()
}

fn variable(place: Place, name: &str, value: Option<String>) -> Setting {
    let key = normal(name.strip_prefix("VIP_").unwrap_or_default());
    let values = value.map(|text| Vec::from_iter((!text.is_empty()).then_some(text)));
    Setting { place, key, values }
}

fn normal(key: &str) -> String {
    key.to_ascii_lowercase().replace('_', "-")
}
