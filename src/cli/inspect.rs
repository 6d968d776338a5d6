//! Defines the arguments and output of `holdfast inspect`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{BAD_INPUT, NO, Usage, say};
use crate::package::inspect::{
    Effect, Finding, Package, Report, Step, UnitReport, inspect, is_template,
};
use crate::sys::log;

#[derive(clap::Args)]
pub struct Arguments {
    /// The packages to read
    #[arg(value_name = "FILE.deb", required = true)]
    files: Vec<PathBuf>,
    /// Upgrade from this package, whose prerm and postrm then run [default: one with the same scripts]
    #[arg(long, value_name = "OLD.deb")]
    from: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspected {
    file: String,
    #[serde(flatten)]
    report: Report,
}

pub fn run(Arguments { files, from, json }: Arguments) -> Result<ExitCode> {
    let read_old = |path| Package::read(path).map_err(|error| unreadable(path, &error));
    let old = from.as_deref().map(read_old).transpose()?;
    let (mut packages, mut errors) = (Vec::new(), Vec::new());
    for path in &files {
        match Package::read(path).and_then(|package| inspect(&package, old.as_ref())) {
            Ok(report) => packages.push(Inspected {
                file: path.display().to_string(),
                report,
            }),
            Err(error) => errors.push(unreadable(path, &error).0),
        }
    }
    if json {
        let all = serde_json::json!({ "version": 1, "packages": packages, "errors": errors });
        say(serde_json::to_string_pretty(&all)?);
    } else {
        packages
            .iter()
            .flat_map(describe)
            .for_each(|line| say(printable(&line)));
    }
    let mut status = 0;
    for Inspected { report, .. } in &packages {
        for unit in report.units.iter().filter(|unit| unit.left_stopped) {
            let text = format!(
                "an upgrade of {} stops {} and never starts it",
                report.package, unit.name
            );
            log::info(format_args!("holdfast: {}", printable(&text)));
            status = NO;
        }
    }
    for error in &errors {
        log::info(format_args!("holdfast: {error}"));
        status = BAD_INPUT;
    }
    Ok(ExitCode::from(status))
}

fn unreadable(path: &Path, error: &anyhow::Error) -> Usage {
    Usage(printable(&format!(
        "cannot inspect {}: {error:#}",
        path.display()
    )))
}

fn describe(Inspected { file, report }: &Inspected) -> Vec<String> {
    let mut lines = vec![format!("{} {} ({file})", report.package, report.version)];
    lines.extend(report.units.iter().flat_map(describe_unit));
    if !report.hidden.is_empty() {
        lines.push("  unknown: these lines could act on any unit".into());
        lines.extend(
            report
                .hidden
                .iter()
                .map(|step| format!("    {}", place(step))),
        );
    } else if report.units.is_empty() {
        lines.push("  ships no unit and acts on none".into());
    }
    lines
}

fn describe_unit(unit: &UnitReport) -> Vec<String> {
    let remark = match (unit.shipped, is_template(&unit.name)) {
        (false, _) => " (another package's)",
        (true, true) => " (any instance)",
        (true, false) => "",
    };
    let mut rows = vec![("install".to_owned(), &unit.install)];
    rows.extend(
        unit.install_if_stopped
            .iter()
            .map(|it| ("install if stopped".to_owned(), it)),
    );
    let first_upgrade = rows.len();
    rows.push(("upgrade".to_owned(), &unit.upgrade));
    rows.push(("upgrade if stopped".to_owned(), &unit.upgrade_if_stopped));
    for case in &unit.upgrade_exceptions {
        rows.push((format!("upgrade {}", case.when), &case.finding));
    }
    let upgrades = first_upgrade..rows.len();
    for case in &unit.triggers {
        rows.push((format!("trigger {}", case.when), &case.finding));
    }
    rows.push(("remove".to_owned(), &unit.remove));
    let width = rows
        .iter()
        .map(|(label, _)| label.chars().count())
        .max()
        .unwrap_or(0)
        .min(60);

    let mut lines = vec![format!("  {}{remark}", unit.name)];
    for (row, (label, finding)) in rows.into_iter().enumerate() {
        let is_fault =
            unit.left_stopped && upgrades.contains(&row) && finding.effect == Effect::Stopped;
        lines.push(format!(
            "    {label:width$}  {}",
            verdict(finding, is_fault)
        ));
        let is_open = finding.effect == Effect::Unknown
            && (row == first_upgrade || !finding.possible.is_empty());
        if is_fault || is_open {
            lines.extend(
                finding
                    .steps
                    .iter()
                    .map(|step| format!("    {:width$}    {}", "", place(step))),
            );
        }
    }
    if !unit.conditions.is_empty() {
        lines.push(format!(
            "    starts only with {}",
            unit.conditions.join(", ")
        ));
    }
    lines
}

fn verdict(finding: &Finding, is_fault: bool) -> String {
    let possible: Vec<_> = finding.possible.iter().map(Effect::to_string).collect();
    match &possible[..] {
        _ if is_fault => "STOPPED, and never started".into(),
        [] => finding.effect.to_string(),
        _ => format!("unknown: {}", possible.join(" or ")),
    }
}

fn place(step: &Step) -> String {
    format!("{}:{}: {}", step.script, step.line, step.text)
}

/// Replaces control characters, so that text from a package cannot steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
