//! `holdfast plan` finds the two configs to compare, and prints the result as text or as JSON.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{Usage, answer};
use crate::config::{Canonical, Cluster};
use crate::names::{DAEMON_UNIT, NODE_CONFIG, PACKAGED_CONFIG, UNIT_FOLDER, in_package};
use crate::package::render::load_config;
use crate::plan::trial::{self, Trial};
use crate::plan::{self, Change, Holders};
use crate::sys::privileges::require_root;
use crate::sys::site::Site;
use crate::vip::daemon::control::Request;
use crate::vip::state::running_config;

#[derive(clap::Args)]
#[command(after_long_help = "\
Examples:
  holdfast plan --from old.toml            on the build machine
  holdfast plan --config /root/new.toml    on a node, which also tries the new checks

Exit status: 0 done, 1 a new check fails here, 2 bad usage or config.")]
pub struct Arguments {
    /// The config in use [default: the one that this node's daemon runs, or else the one last rendered here]
    #[arg(long, value_name = "OLD.toml")]
    from: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// This is the command's JSON, so a release may only add fields.
#[derive(Serialize)]
struct Plan {
    version: u32,
    changes: Vec<Change>,
    warnings: Vec<String>,
    /// This is empty except on a node.
    checks: Vec<Trial>,
}

pub async fn run(
    Arguments { from, json }: Arguments,
    path: &Path,
    site: &Site,
) -> Result<ExitCode> {
    let new = load_config(path)?;
    let is_node = Path::new(NODE_CONFIG).exists();
    let old = match &from {
        Some(from) => load_config(from)?,
        None => config_in_use(path, is_node)?,
    };
    let report = Request::Report.send().await.report().unwrap_or_default();
    let holders: Holders = report
        .vips
        .into_iter()
        .filter_map(|it| Some((it.name, it.holder?)))
        .collect();
    let mut plan = Plan {
        version: 1,
        changes: plan::changes(&old, &new, &holders),
        warnings: new
            .config
            .cluster()
            .map(Cluster::warnings)
            .unwrap_or_default(),
        checks: Vec::new(),
    };
    let unit = from.is_none().then(|| unit_in_use(path, is_node)).flatten();
    if let Some((unit, after)) = unit.zip(new.config.cluster()) {
        plan.changes.extend(plan::new_fence(&unit, after));
    }
    let here = new.config.cluster().filter(|_| is_node);
    if let Some((after, me)) = here.and_then(|it| Some((it, it.node(&site.host)?))) {
        for (vip, check) in trial::new_checks(old.config.cluster(), after, &me.name) {
            require_root("try a check in the daemon's sandbox")?;
            plan.checks.push(trial::run(&new, vip, check)?);
        }
    }
    answer(&plan, json, words, plan.checks.iter().all(|it| it.passed))
}

fn config_in_use(path: &Path, is_node: bool) -> Result<Canonical> {
    if let Some(text) = running_config::load() {
        return Ok(Canonical::of_text(&text, Path::new("the daemon's config"))?);
    }
    let rendered = rendered(path, PACKAGED_CONFIG);
    if is_node && path != Path::new(NODE_CONFIG) {
        Ok(Canonical::read(Path::new(NODE_CONFIG))?)
    } else if rendered.exists() {
        Ok(Canonical::read(&rendered)?)
    } else {
        let message = format!(
            "there is no earlier config to compare {} with\n  fix: name it with --from OLD.toml",
            path.display()
        );
        Err(Usage(message).into())
    }
}

fn unit_in_use(config: &Path, is_node: bool) -> Option<String> {
    let installed = format!("{UNIT_FOLDER}/{DAEMON_UNIT}");
    match is_node {
        true => fs::read_to_string(installed).ok(),
        false => fs::read_to_string(rendered(config, &installed)).ok(),
    }
}

/// Returns where `render` has put the file that the VIP overlay installs as `installed`.
fn rendered(config: &Path, installed: &str) -> PathBuf {
    let overlay = config.with_file_name("overlay-vip");
    overlay.join(in_package(installed))
}

fn words(plan: &Plan) -> String {
    let mut lines = Vec::from_iter(plan.changes.iter().map(ToString::to_string));
    if lines.is_empty() {
        lines.push("nothing would change".to_owned());
    }
    for trial in &plan.checks {
        let (vip, check, output) = (&trial.vip, &trial.check, &trial.output);
        lines.push(match &trial.cause {
            None => format!("passes   {vip}: check {check}"),
            Some(cause) => format!("FAILS    {vip}: check {check}: {cause}"),
        });
        lines.extend((!output.is_empty()).then(|| format!("         its output ends: {output}")));
    }
    lines.extend(plan.warnings.iter().map(|it| format!("warning: {it}")));
    lines.join("\n")
}
