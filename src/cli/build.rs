//! Defines the commands of the build machine, such as `init`, `validate`, `render` and `build`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::{manual, say};
use crate::config::{self, Config, Mode};
use crate::package::build::{self, Executable, Wanted};
use crate::package::render::{Plan, debhelper, load_config};
use crate::package::repository::{Destination, Key, parse_url};
use crate::package::{self, Changelog, Source};
use crate::sys::log;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a commented config to start from
    Init,
    /// Check the config, and warn of what may be regretted; on a node, check the installed one
    Validate,
    /// Write the source packages, such as overlay-vip/ and overlay-etcd/
    Render {
        /// The folder to write them in
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
        /// Write nothing; print a diff and exit 1 if they differ from the config
        #[arg(long)]
        check: bool,
        /// The site's Debian changelog [default: holdfast.changelog beside the config, if it exists]
        #[arg(long, value_name = "FILE")]
        changelog: Option<PathBuf>,
    },
    /// Build every .deb that a node needs
    Build(Build),
    /// Print the JSON Schema of the config, for editors
    Schema,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages, for debian/rules
    #[command(hide = true)]
    Manual { out: PathBuf },
    /// Install into a package's tree and print what its control files need, for dh_holdfast
    #[command(hide = true)]
    Debhelper { package: String, tree: PathBuf },
}

#[derive(clap::Args)]
pub struct Build {
    /// The folder to leave them in
    #[arg(long, value_name = "DIR", default_value = "dist")]
    out: PathBuf,
    /// Also write Packages and Release, which make the folder a flat apt repository
    #[arg(long)]
    repository: bool,
    /// Sign the repository with this gpg key, and write the key and a .sources file; implies --repository and --strict
    #[arg(long, value_name = "KEY")]
    sign: Option<String>,
    /// Where the nodes find the folder, for the .sources file [default: as before, or else its own path]
    #[arg(long, requires = "sign", value_parser = parse_url)]
    url: Option<String>,
    /// Refuse a changed package whose version the folder already has, instead of raising it
    #[arg(long)]
    strict: bool,
    /// The site's Debian changelog [default: holdfast.changelog beside the config, if it exists]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["add_on", "generic"])]
    changelog: Option<PathBuf>,
    /// Pack this holdfast executable, which may be for another architecture
    #[arg(long, value_name = "FILE")]
    runtime: Option<PathBuf>,
    /// Build holdfast and its debhelper add-on instead; needs no config
    #[arg(long)]
    add_on: bool,
    /// Build packages that suit any site and ship no config, for Ansible or the like
    #[arg(long, conflicts_with = "add_on")]
    generic: bool,
}

pub fn run(command: Command, config: &Path) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init => init(config)?,
        Command::Validate => validate(config)?,
        Command::Render {
            out,
            check: only_check,
            changelog,
        } => {
            let sources = sources(config, changelog.as_deref())?;
            if only_check {
                return check(config, &sources, &out);
            }
            render(&sources, &out)?;
        }
        Command::Build(arguments) => build(&arguments, config)?,
        Command::Schema => say(format_args!("{:#}", config::schema())),
        Command::Completions { shell } => say(manual::completions(shell).trim_end()),
        Command::Manual { out } => manual::write_pages(&out)?,
        Command::Debhelper { package, tree } => {
            let additions = debhelper::extend_package(config, &package, &tree)?;
            say(serde_json::to_string(&additions)?);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn init(path: &Path) -> anyhow::Result<()> {
    match package::create_new(path, package::STARTER_CONFIG) {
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

fn build(arguments: &Build, config: &Path) -> anyhow::Result<()> {
    let site;
    let (wanted, name) = match (arguments.add_on, arguments.generic) {
        (true, _) => (Wanted::AddOn, "holdfast"),
        (_, true) => (Wanted::Generic, "holdfast"),
        _ => {
            site = load_config(config)?;
            let package = &site.config.package;
            let changelog =
                Changelog::find(config, arguments.changelog.as_deref(), &package.version)?;
            (Wanted::Site(&site, changelog), package.name.as_str())
        }
    };
    let destination = Destination {
        folder: &arguments.out,
        site: name,
        repository: arguments.repository,
        strict: arguments.strict,
        key: arguments.sign.as_deref().map(Key::find).transpose()?,
        url: arguments.url.as_deref(),
    };
    destination.check()?;
    let executable = arguments
        .runtime
        .as_deref()
        .map(Executable::load)
        .transpose()?;
    let sources = build::sources(wanted, executable)?;
    for path in destination.publish(sources, &|step| log::info(step))? {
        say(path.display());
    }
    Ok(())
}

fn sources(config: &Path, changelog: Option<&Path>) -> anyhow::Result<[Source; 3]> {
    let site = load_config(config)?;
    let changelog = Changelog::find(config, changelog, &site.config.package.version)?;
    Ok(build::site_sources(&site, changelog))
}

fn render(sources: &[Source], out: &Path) -> anyhow::Result<()> {
    Plan::new(out, sources)?.apply()?;
    for source in sources.iter().filter(|source| source.is_wanted()) {
        say(out.join(source.folder).display());
    }
    Ok(())
}

fn check(config: &Path, sources: &[Source], out: &Path) -> anyhow::Result<ExitCode> {
    let plan = Plan::new(out, sources)?;
    let drift = plan.drift();
    if drift.is_empty() {
        say(format!("the source packages match {}", config.display()));
        return Ok(ExitCode::SUCCESS);
    }
    plan.diff().split_terminator('\n').for_each(say);
    log::info(format_args!(
        "holdfast: the source packages differ from {}\n  {}\n  fix: run the same command without --check",
        config.display(),
        drift.join("\n  ")
    ));
    Ok(ExitCode::FAILURE)
}

fn validate(path: &Path) -> anyhow::Result<()> {
    let config = load_config(path)?.config;
    if let Some(cluster) = config.cluster() {
        for warning in cluster.warnings() {
            log::warn(format_args!("{}: {warning}", path.display()));
        }
    }
    say(format!("{} is valid: {}", path.display(), summary(&config)));
    Ok(())
}

fn summary(config: &Config) -> String {
    let count = |number: usize, noun: &str| match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    };
    let site = match &config.mode {
        Mode::Cluster(cluster) => format!(
            "{}, {}, {}, takeover in {} s over UDP port {}{}",
            count(cluster.nodes.len(), "node"),
            count(cluster.etcd.members.len(), "etcd member"),
            count(cluster.vips.len(), "managed VIP"),
            cluster.timing.takeover().after.as_secs_f64(),
            cluster.timing.takeover().port,
            cluster
                .timing
                .tiebreaker()
                .map_or_else(String::new, |it| format!(", tiebreaker {it}")),
        ),
        Mode::Keepalived(keepalived) => {
            let addresses = count(keepalived.addresses.len(), "managed address");
            format!("keepalived with {addresses}")
        }
        Mode::Services => "no cluster".to_owned(),
    };
    let services = match config.services.len() {
        0 => String::new(),
        number => format!(", {}", count(number, "service")),
    };
    format!(
        "{} {}, {site}{services}",
        config.package.name, config.package.version
    )
}
