//! `holdfast doctor` prints its findings as text or as JSON.

use std::process::ExitCode;

use anyhow::Result;

use super::answer;
use crate::config::model::Mode;
use crate::doctor::{self, Diagnosis, Finding};
use crate::sys::privileges::require_root;
use crate::sys::site::Site;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Leave out findings of this kind; may be repeated
    #[arg(long, value_name = "KIND")]
    ignore: Vec<String>,
}

pub async fn run(Arguments { json, ignore }: Arguments, site: &Site) -> Result<ExitCode> {
    require_root("see all that the doctor looks at")?;
    let diagnosis = match site.config().map(|config| config.mode) {
        Ok(Mode::Keepalived(keepalived)) => doctor::examine_keepalived(&keepalived, &site.host)?,
        _ => doctor::examine(&site.cluster_or_packaged()?, &site.host).await?,
    }
    .without(&ignore);
    answer(&diagnosis, json, words, diagnosis.healthy)
}

fn words(diagnosis: &Diagnosis) -> String {
    let Diagnosis { node, findings, .. } = diagnosis;
    let entry = |Finding { kind, problem, fix }: &_| format!("{kind}: {problem}\n  fix: {fix}\n");
    let suggestions = diagnosis.suggestions.iter();
    let suggested = suggestions.map(|it| format!("suggestion {}", entry(it)));
    let entries: String = suggested.chain(findings.iter().map(entry)).collect();
    match findings.len() {
        0 => format!("{entries}found no mistake on {node}"),
        1 => format!("{entries}found 1 mistake on {node}"),
        count => format!("{entries}found {count} mistakes on {node}"),
    }
}
