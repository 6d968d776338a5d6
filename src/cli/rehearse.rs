//! Defines the arguments and output of `holdfast rehearse`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::text::table;
use super::{Usage, WAIT_RAN_OUT, answer};
use crate::config;
use crate::names::LAB_CACHE;
use crate::rehearse::{Effect, Guarantee, Lab, Rehearsal, Report, Upgrade, WaitRanOut};
use crate::sys::{log, thread};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder with the packages that the nodes have now
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// The folder with the packages to upgrade to
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// The Debian release of the nodes
    #[arg(long, default_value = "trixie", value_parser = ["trixie", "bookworm"])]
    suite: String,
    /// Install these packages of Debian's on each node too
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',', value_parser = package_name)]
    with: Vec<String>,
    /// Run this script as root on each node, once the old packages are installed
    #[arg(long, value_name = "FILE")]
    setup: Option<PathBuf>,
    /// Keep the nodes' base image here for the next time
    #[arg(long, value_name = "DIR", default_value = LAB_CACHE)]
    cache: PathBuf,
    /// Take Debian from this mirror [default: the one that this machine's apt uses]
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

enum End {
    Finished(Box<Report>),
    Signalled(SignalKind),
}

/// Status 1 is for a broken guarantee alone, so whatever prevents a verdict has another.
pub fn run(arguments: Arguments, config: &Path, has_named_config: bool) -> Result<ExitCode> {
    let json = arguments.json;
    match thread::runtime()?.block_on(rehearse(arguments, config, has_named_config)) {
        Ok(End::Finished(report)) => answer(&*report, json, words, report.broken.is_empty()),
        Ok(End::Signalled(kind)) => Ok(ExitCode::from(128 + u8::try_from(kind.as_raw_value())?)),
        Err(error) if error.is::<WaitRanOut>() => {
            log::info(format_args!("holdfast: {error:#}"));
            Ok(WAIT_RAN_OUT.into())
        }
        Err(error) => Err(Usage(format!("{error:#}")).into()),
    }
}

async fn rehearse(arguments: Arguments, config: &Path, has_named_config: bool) -> Result<End> {
    let upgrade = Upgrade::read(&arguments.from, &arguments.to, config, has_named_config)?;
    let setup = arguments.setup.as_deref().map(read_script).transpose()?;
    let rehearsal = Rehearsal::new(upgrade, arguments.suite, arguments.with, setup)?;
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    let lab = Lab::open(&arguments.cache, arguments.mirror.as_deref())?;
    let kind = tokio::select! {
        report = rehearsal.run(&lab) => return Ok(End::Finished(report?.into())),
        _ = interrupt.recv() => SignalKind::interrupt(),
        _ = terminate.recv() => SignalKind::terminate(),
        _ = hangup.recv() => SignalKind::hangup(),
    };
    log::info("holdfast: interrupted; removing the nodes");
    Ok(End::Signalled(kind))
}

fn read_script(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read the script {}", path.display()))?;
    Ok(config::normalise(&text))
}

fn package_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let name = text.trim();
    let is_name =
        name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || "+-.".contains(it));
    is_name
        .then(|| name.to_owned())
        .ok_or("a package's name has lower-case letters, digits and + - .")
}

fn words(report: &Report) -> String {
    // Each fact stands once, with the machines that it is true of.
    let mut packages: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let mut units: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for machine in &report.machines {
        for it in &machine.packages {
            let [from, to] = [&it.from, &it.to].map(|it| it.clone().unwrap_or("none".into()));
            let fact = (it.name.clone(), from, to);
            packages.entry(fact).or_default().push(&machine.name);
        }
        for it in &machine.units {
            let fact = (it.name.clone(), effect(it.effect).to_owned());
            units.entry(fact).or_default().push(&machine.name);
        }
    }
    let packages = packages.into_iter();
    let packages = packages.map(|((name, from, to), on)| [name, from, to, on.join(", ")]);
    let units = units.into_iter();
    let units = units.map(|((name, effect), on)| [name, effect, on.join(", ")]);
    let mut blocks = vec![
        match packages.len() {
            0 => vec!["apt changed no package.".to_owned()],
            _ => table(["PACKAGE", "FROM", "TO", "ON"], packages),
        },
        match units.len() {
            0 => vec!["No unit was started, restarted or stopped.".to_owned()],
            _ => table(["UNIT", "WAS", "ON"], units),
        },
    ];
    if !report.addresses.is_empty() {
        let rows = report.addresses.iter().map(|it| {
            [
                it.vip.clone(),
                it.address.to_string(),
                it.holders.join(" > "),
                format!("{} of {}", it.pings_lost, it.pings_sent),
                format!("{:.0} ms", it.longest_gap_ms),
            ]
        });
        blocks.push(table(
            ["VIP", "ADDRESS", "HOLDERS", "PINGS LOST", "LONGEST GAP"],
            rows,
        ));
    }
    if let Some(down) = report.most_members_down {
        blocks.push(vec![
            format!(
                "pings lost              {} of {}",
                report.pings_lost, report.pings_sent
            ),
            format!("moves                   {}", report.moves),
            format!("most etcd members down  {down} of {}", report.etcd_members),
        ]);
    }
    let notes = report.notes.iter().map(|it| format!("note: {it}"));
    blocks.push(notes.collect());
    let mut verdict = Vec::new();
    for it in &report.broken {
        verdict.push(format!(
            "BROKEN: {}: {}",
            guarantee(it.guarantee),
            it.detail
        ));
        verdict.extend(it.log.iter().map(|line| format!("  {line}")));
    }
    if verdict.is_empty() {
        verdict.push("Every guarantee was kept.".to_owned());
    }
    blocks.push(verdict);
    blocks.retain(|it| !it.is_empty());
    Vec::from_iter(blocks.iter().map(|it| it.join("\n"))).join("\n\n")
}

fn effect(effect: Effect) -> &'static str {
    match effect {
        Effect::LeftStopped => "LEFT STOPPED",
        Effect::LeftRunning => "LEFT RUNNING",
        Effect::ReloadFailed => "NOT RELOADED",
        Effect::Failed => "LEFT FAILED",
        Effect::Restarted => "restarted",
        Effect::Started => "started",
        Effect::Stopped => "stopped, as it is not needed now",
        Effect::Removed => "removed",
    }
}

fn guarantee(guarantee: Guarantee) -> &'static str {
    match guarantee {
        Guarantee::Upgraded => "upgraded",
        Guarantee::SingleHolder => "single holder",
        Guarantee::HitlessUpgrade => "hitless upgrade",
        Guarantee::QuorumKept => "quorum kept",
        Guarantee::UnitsRunning => "units running",
    }
}
