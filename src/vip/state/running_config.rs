//! The daemon keeps a copy of the config that it runs, so that `holdfast plan` can compare a newer
//! one with it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::runtime_file;

const FILE: &str = "config.json";

#[derive(Default, Serialize, Deserialize)]
struct Copy {
    text: Option<String>,
}

/// The copy is private, since the operator may make the original so at any time.
pub fn save(text: String) -> Result<()> {
    runtime_file::save(FILE, &Copy { text: Some(text) })
}

pub fn load() -> Option<String> {
    runtime_file::load::<Copy>(FILE).text
}
