//! Defines the arguments and output of `holdfast import`.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::{Usage, say};
use crate::import::{self, Format, Import, Options, TODO, Verdict};
use crate::package;
use crate::sys::log;

#[derive(clap::Args)]
pub struct Arguments {
    /// A keepalived.conf, a vip-manager.yml, or a file of VIP_* settings
    #[arg(required_unless_present = "env")]
    file: Option<PathBuf>,
    /// Read vip-manager's VIP_* settings from the environment
    #[arg(long, conflicts_with_all = ["file", "format"])]
    env: bool,
    /// What FILE is [default: told from its content]
    #[arg(long)]
    format: Option<Format>,
    /// A node's host name and own address; give each, most preferred first
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = node)]
    node: Vec<(String, IpAddr)>,
    /// The name of the packages
    #[arg(long)]
    name: Option<String>,
    /// Their maintainer, as "Name <email>"
    #[arg(long)]
    maintainer: Option<String>,
    /// The node to read keepalived's @ conditions as [default: the first that they name]
    #[arg(long)]
    id: Option<String>,
    /// Copy the arguments of scripts unless they look like secrets
    #[arg(long)]
    keep_arguments: bool,
    /// Print the config, and write no file
    #[arg(long)]
    stdout: bool,
}

pub fn run(arguments: Arguments, config: &Path) -> Result<ExitCode> {
    let Arguments {
        file,
        format,
        node: nodes,
        name,
        maintainer,
        id,
        keep_arguments,
        stdout,
        ..
    } = arguments;
    let options = Options {
        format,
        name,
        maintainer,
        nodes,
        id,
        keep_arguments,
    };
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let Import {
        toml,
        notes,
        takeover_advice,
    } = match &file {
        Some(file) => import::from_file(file, &options),
        None => import::from_environment(
            std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))),
            &options,
        ),
    }
    .map_err(|error| Usage(format!("{error:#}")))?;

    notes
        .iter()
        .for_each(|note| log::info(format_args!("{note}")));
    let Some(toml) = toml else {
        bail!(
            "found no virtual address to import, and wrote nothing\n  \
             fix: name a file with a vrrp_instance and its virtual_ipaddress, or with vip-manager's `ip` or VIP_IP"
        );
    };
    if stdout {
        say(toml.trim_end());
        return Ok(ExitCode::SUCCESS);
    }
    match package::create_new(config, &toml) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{} already exists\n  fix: name a new file with --config, or print with --stdout",
                config.display()
            )
        }
        other => other.with_context(|| format!("cannot write {}", config.display()))?,
    }
    let count = |verdict| notes.iter().filter(|note| note.verdict == verdict).count();
    say(format!(
        "wrote {}: {} not carried over, {} changed, {} marked {TODO}",
        config.display(),
        count(Verdict::NotCarried),
        count(Verdict::Changed),
        toml.matches(&format!("# {TODO}")).count(),
    ));
    say(takeover_advice);
    Ok(ExitCode::SUCCESS)
}

fn node(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parts = text
        .split_once('=')
        .and_then(|(name, address)| Some((name.to_owned(), address.parse().ok()?)));
    parts.ok_or("write it as in n1=192.0.2.11")
}
