//! The commands of the build machine: `init`, `validate`, `render` and `build`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::say;
use crate::config::{self, Config, Mode};
use crate::packaging::{self, Plan, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a commented config to start from
    Init,
    /// Check the config
    Validate,
    /// Write the source packages overlay-vip/ and overlay-etcd/
    Render {
        /// The folder to write them in
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
        /// Write nothing, and exit 1 if they differ from the config
        #[arg(long)]
        check: bool,
    },
    /// Build every .deb that a node needs
    Build {
        /// The folder to leave them in
        #[arg(long, value_name = "DIR", default_value = "dist")]
        out: PathBuf,
    },
}

pub fn run(command: Command, config: &Path) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init => init(config)?,
        Command::Validate => say(format!(
            "{} is valid: {}",
            config.display(),
            summary(&Config::load(config)?)
        )),
        Command::Render { out, check: true } => return check(config, &out),
        Command::Render { out, check: false } => render(config, &out)?,
        Command::Build { out } => build(config, &out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn init(path: &Path) -> anyhow::Result<()> {
    match packaging::create_new(path, packaging::STARTER_CONFIG) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{} already exists\n  fix: edit it, or name a new file with --config",
                path.display()
            )
        }
        other => other.with_context(|| format!("cannot write {}", path.display()))?,
    }
    say(format!(
        "wrote {}; edit it, then run `holdfast build`",
        path.display()
    ));
    Ok(())
}

fn render(config: &Path, out: &Path) -> anyhow::Result<()> {
    let sources = overlays(config)?;
    Plan::new(out, &sources)?.apply()?;
    for source in sources.iter().filter(|source| source.is_wanted()) {
        say(out.join(source.folder).display());
    }
    Ok(())
}

fn check(config: &Path, out: &Path) -> anyhow::Result<ExitCode> {
    let drift = Plan::new(out, &overlays(config)?)?.drift();
    if drift.is_empty() {
        say(format!("the source packages match {}", config.display()));
        return Ok(ExitCode::SUCCESS);
    }
    drift.iter().for_each(say);
    eprintln!(
        "holdfast: the source packages differ from {}\n  fix: run the same command without --check",
        config.display()
    );
    Ok(ExitCode::FAILURE)
}

fn build(config: &Path, out: &Path) -> anyhow::Result<()> {
    let [vip, etcd] = overlays(config)?;
    for package in packaging::build(&[packaging::runtime()?, vip, etcd], out)? {
        say(package.display());
    }
    Ok(())
}

/// Reads the file once, so that the text shipped is the text validated.
fn overlays(path: &Path) -> Result<[Source; 2], config::Error> {
    let text = config::read(path)?;
    Ok(packaging::overlays(&Config::parse(&text, path)?, &text))
}

fn summary(config: &Config) -> String {
    let count = |number: usize, one: &str, many: &str| {
        format!("{number} {}", if number == 1 { one } else { many })
    };
    let site = match &config.mode {
        Mode::Cluster(cluster) => format!(
            "{}, {}, {}",
            count(cluster.nodes.len(), "node", "nodes"),
            count(cluster.etcd.members.len(), "etcd member", "etcd members"),
            count(cluster.vips.len(), "managed VIP", "managed VIPs"),
        ),
        Mode::Keepalived(keepalived) => {
            format!(
                "keepalived with {}",
                count(
                    keepalived.addresses.len(),
                    "managed address",
                    "managed addresses"
                )
            )
        }
    };
    format!("{} {}, {site}", config.package.name, config.package.version)
}
