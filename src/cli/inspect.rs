//! Defines the arguments and output of `holdfast inspect`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{BAD_INPUT, NO, Usage, say};
use crate::package::inspect::{
    Effect, Finding, Objection, Package, Report, Step, UnitReport, inspect, is_template,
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
    /// Also exit 1 for an unknown effect, and for a program or a line that was not followed
    #[arg(long)]
    strict: bool,
    /// Do not exit 1 for this unit, program or SCRIPT:LINE; may be repeated
    #[arg(long, value_name = "NAME")]
    accept: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspected {
    file: String,
    #[serde(flatten)]
    report: Report,
    objections: Vec<Objection>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let accept = &arguments.accept;
    let read_old = |path| Package::read(path).map_err(|error| unreadable(path, &error));
    let old = arguments.from.as_deref().map(read_old).transpose()?;
    let (mut packages, mut errors) = (Vec::new(), Vec::new());
    for path in &arguments.files {
        match Package::read(path).and_then(|package| inspect(&package, old.as_ref())) {
            Ok(report) => packages.push(Inspected {
                file: path.display().to_string(),
                objections: report.objections(arguments.strict, accept),
                report,
            }),
            Err(error) => errors.push(unreadable(path, &error).0),
        }
    }
    if arguments.json {
        let all = serde_json::json!({ "version": 1, "packages": packages, "errors": errors });
        say(serde_json::to_string_pretty(&all)?);
    } else {
        packages
            .iter()
            .flat_map(|package| describe(package, accept))
            .for_each(|line| say(printable(&line)));
    }
    let mut status = 0;
    let note = |text: &str| log::info(format_args!("holdfast: {}", printable(text)));
    for objection in packages.iter().flat_map(|it| &it.objections) {
        if objection.accepted {
            note(&format!("accepted: {}", objection.text));
        } else {
            note(&objection.text);
            status = NO;
        }
    }
    let all = packages
        .iter()
        .flat_map(|it| it.report.objections(true, &[]));
    let found: BTreeSet<_> = all.map(|it| it.name).collect();
    for name in accept.iter().filter(|it| !found.contains(*it)) {
        note(&format!(
            "--accept {name} matches no finding; correct it or remove it"
        ));
    }
    for error in &errors {
        note(error);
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

fn describe(package: &Inspected, accept: &[String]) -> Vec<String> {
    let (file, report) = (&package.file, &package.report);
    let mark = |is_accepted| if is_accepted { " (accepted)" } else { "" };
    let mut lines = vec![format!("{} {} ({file})", report.package, report.version)];
    let of_system = report.units.iter().map(|it| (it, ""));
    for (unit, owner) in of_system.chain(report.user_units.iter().map(|it| (it, " (user unit)"))) {
        let accepts = |it: &Objection| it.accepted && it.name == unit.name;
        let mark = mark(package.objections.iter().any(accepts));
        lines.extend(describe_unit(unit, &format!("{owner}{mark}")));
    }
    if !report.hidden.is_empty() {
        lines.push("  caveat: what these lines do to units is unknown".into());
        for step in &report.hidden {
            let mark = mark(accept.contains(&step.name()));
            lines.push(format!("    {}{mark}", place(step)));
        }
    } else if report.units.is_empty() && report.user_units.is_empty() {
        lines.push("  ships no unit and acts on none".into());
    }
    lines
}

fn describe_unit(unit: &UnitReport, mark: &str) -> Vec<String> {
    let remark = match (unit.shipped, is_template(&unit.name)) {
        _ if unit.dropped => " (an earlier version's)",
        (false, _) => " (another package's)",
        (true, true) => " (any instance)",
        (true, false) => "",
    };
    let rows = unit.rows();
    let width = rows
        .iter()
        .map(|(label, _)| label.chars().count())
        .max()
        .unwrap_or(0)
        .min(60);

    let mut lines = vec![format!("  {}{remark}{mark}", unit.name)];
    for (label, finding) in rows {
        let is_fault =
            unit.left_stopped && label.starts_with("upgrade") && finding.effect == Effect::Stopped;
        let verdict = verdict(unit, &label, finding, is_fault);
        lines.push(format!("    {label:width$}  {verdict}"));
        let is_open = finding.effect == Effect::Unknown
            && (label == "upgrade" || !finding.possible.is_empty());
        if is_fault || is_open {
            for step in &finding.steps {
                lines.push(format!("    {:width$}    {}", "", place(step)));
            }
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

fn verdict(unit: &UnitReport, label: &str, finding: &Finding, is_fault: bool) -> String {
    let possible: Vec<_> = finding.possible.iter().map(Effect::to_string).collect();
    match (&possible[..], &unit.gives_way_to) {
        _ if is_fault => "STOPPED, and never started".into(),
        _ if label == "upgrade" && unit.left_running => "LEFT RUNNING, with no unit file".into(),
        ([], Some(rival)) if label == "upgrade" => format!("stopped, to give way to {rival}"),
        ([], _) => finding.effect.to_string(),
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
