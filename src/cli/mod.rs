//! Parses the arguments and prints the results. The other folders make the decisions.

mod build;
mod doctor;
mod form;
mod history;
mod import;
mod inspect;
mod manual;
mod operate;
mod plan;
mod rehearse;
mod repair;
mod status;
mod text;
mod units;
mod wireguard;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;

use crate::config;
use crate::names::{GATE_CONFIG, NODE_CONFIG};
use crate::package;
use crate::sys::site::{Mismatch, Site, has_generic_gate};
use crate::sys::{log, thread};
use crate::vip::daemon::helper;

const NO: u8 = 1;
const BAD_INPUT: u8 = 2;
const WAIT_RAN_OUT: u8 = 16;

/// Virtual IPs and etcd quorum that survive apt full-upgrade
#[derive(Parser)]
#[command(
    version = package::version::VERSION,
    after_help = "The manual page holdfast(1) also has the commands that only units and apt call.\n\n\
                  Exit status: 0 done, 1 the answer is no, 2 bad usage or config, 16 a wait ran out."
)]
struct Arguments {
    /// The config [default: ./holdfast.toml to build, /etc/holdfast/holdfast.toml on a node]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Build(build::Command),
    /// Make the CA and each machine's certificates, for an etcd that holdfast forms
    Certs(form::Certs),
    /// Turn a keepalived or vip-manager config into a holdfast.toml
    Import(import::Arguments),
    /// Say what installing, upgrading and removing a package does to each unit
    Inspect(inspect::Arguments),
    /// Upgrade a throwaway copy of the site under pings, and say what clients would see
    Rehearse(rehearse::Arguments),
    /// Say what a changed config would restart, move and remove; on a node, try its new checks
    Plan(plan::Arguments),
    #[command(flatten)]
    Operate(operate::Command),
    /// Find the usual mistakes on this node, and say how to fix each
    Doctor(doctor::Arguments),
    /// Make this node's etcd a member of the cluster, as installing the etcd overlay does
    Form(form::Form),
    #[command(flatten)]
    Repair(repair::Command),
    #[command(flatten)]
    Unit(units::Command),
    /// For units: keep each WireGuard VIP in its holder's AllowedIPs
    Wireguard(wireguard::Arguments),
}

/// The command line cannot be carried out as written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    // The one process with capabilities runs no parser, and so keeps less code resident.
    let result = if std::env::args_os().skip(1).eq([helper::COMMAND]) {
        helper::main().map(|()| ExitCode::SUCCESS)
    } else {
        run(parse())
    };
    let status = result.unwrap_or_else(|error| {
        log::info(format_args!("holdfast: {error:#}"));
        let bad_input = error.chain().any(|cause| {
            cause.is::<config::Error>()
                || cause.is::<Usage>()
                || cause.is::<Mismatch>()
                || cause.is::<package::BadInput>()
        });
        ExitCode::from(if bad_input { BAD_INPUT } else { NO })
    });
    log::flush();
    status
}

/// Only the help leaves out the commands that units call. The manual pages and the completions are
/// made from [`Arguments`] as it is, so whoever reads a unit can still look its command up.
fn parse() -> Arguments {
    let hide = |command: clap::Command| {
        let name = command.get_name();
        match units::Command::has_subcommand(name) || name == "wireguard" {
            true => command.hide(true),
            false => command,
        }
    };
    let matches = Arguments::command().mut_subcommands(hide).get_matches();
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn run(Arguments { config, command }: Arguments) -> Result<ExitCode> {
    let to_build = config.clone().unwrap_or("holdfast.toml".into());
    // A node has no config in the working folder, and a witness has only the etcd overlay's.
    let mut present = [&to_build, Path::new(NODE_CONFIG), Path::new(GATE_CONFIG)]
        .into_iter()
        .filter(|it| it.exists() && !(*it == Path::new(GATE_CONFIG) && has_generic_gate()));
    let to_check = config
        .as_deref()
        .or(present.next())
        .unwrap_or(&to_build)
        .to_owned();
    match command {
        Command::Build(command @ build::Command::Validate) => build::run(command, &to_check),
        Command::Plan(arguments) => on_node(config, async |site| {
            plan::run(arguments, &to_check, site).await
        }),
        Command::Repair(command) => on_node(config, async |site| repair::run(command, site).await),
        Command::Build(command) => build::run(command, &to_build),
        Command::Import(arguments) => import::run(arguments, &to_build),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Rehearse(arguments) => rehearse::run(arguments, &to_build, config.is_some()),
        Command::Operate(command) => {
            on_node(config, async |site| operate::run(command, site).await)
        }
        Command::Certs(arguments) => form::certs(arguments, &to_build),
        Command::Doctor(arguments) => {
            on_node(config, async |site| doctor::run(arguments, site).await)
        }
        Command::Form(arguments) => on_node(config, async |site| form::form(arguments, site).await),
        Command::Wireguard(arguments) => {
            on_node(config, async |site| wireguard::run(arguments, site).await)
        }
        Command::Unit(command) => on_node(config, async |site| units::run(command, site).await),
    }
}

/// Runs a node's command on one thread, because capabilities belong to a thread and there is little
/// to compute.
fn on_node(
    config: Option<PathBuf>,
    command: impl AsyncFnOnce(&Site) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let site = Site::new(config)?;
    let runtime = thread::runtime()?;
    let result = runtime.block_on(command(&site));
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Prints `findings` as JSON or in `words`, and returns the exit status for the answer `yes`.
fn answer<T: Serialize>(
    findings: &T,
    json: bool,
    words: fn(&T) -> String,
    yes: bool,
) -> Result<ExitCode> {
    say(if json {
        serde_json::to_string_pretty(findings)?
    } else {
        words(findings)
    });
    Ok(if yes { ExitCode::SUCCESS } else { NO.into() })
}

/// Prints a line. A reader that has gone, as `head` does, is no error.
fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
