//! Defines the arguments and output of `holdfast import`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::{Usage, say};
use crate::import::{self, Effect, Import, Note, Options, SCRIPT_USER, TODO, Treatment};
use crate::package;
use crate::sys::files::{self, Durability};
use crate::sys::log;

#[derive(clap::Args)]
pub struct Arguments {
    /// Each node's keepalived.conf, vip-manager.yml, or file of VIP_* settings
    #[arg(required_unless_present = "env")]
    file: Vec<PathBuf>,
    /// Read vip-manager's VIP_* settings from the environment
    #[arg(long, conflicts_with_all = ["file", "format"])]
    env: bool,
    #[command(flatten)]
    options: Options,
    /// Print the config, and write no file
    #[arg(long)]
    stdout: bool,
}

pub fn run(arguments: Arguments, config: &Path) -> Result<ExitCode> {
    let mut options = arguments.options;
    options.has_script_user = matches!(nix::unistd::User::from_name(SCRIPT_USER), Ok(Some(_)));
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut import = match &arguments.file[..] {
        [] => import::from_environment(
            std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))),
            &options,
        ),
        files => import::from_files(files, &options),
    }
    .map_err(|error| Usage(format!("{error:#}")))?;

    import.notes.iter().for_each(log::info);
    let Some(toml) = import.toml.take() else {
        log::info("verdict: cannot be used");
        bail!(
            "found no virtual address to import, and wrote nothing\n  \
             fix: name a file with a vrrp_instance and its virtual_ipaddress, or with vip-manager's `ip` or VIP_IP"
        );
    };
    if arguments.stdout {
        say(toml.trim_end());
        if let Some(balancer) = import.balancers.first() {
            let text = "this keeps the load balancing, and is written only without --stdout";
            let file = balancer.file_name.as_str().into();
            import.notes.push(Note::about(&file, Effect::Assumes, text));
        }
        import.identities.iter().for_each(log::info);
        log::info(import::verdict(&import.notes));
        return Ok(ExitCode::SUCCESS);
    }
    let balancers = write(config, &toml, &import)?;
    import.identities.iter().for_each(say);
    let count = |treatment| {
        import
            .notes
            .iter()
            .filter(|it| it.treatment == treatment)
            .count()
    };
    say(format!(
        "wrote {}: {} not carried over, {} changed, {} marked {TODO}",
        config.display(),
        count(Treatment::NotCarried),
        count(Treatment::Changed),
        toml.matches(&format!("# {TODO}")).count(),
    ));
    for path in balancers {
        say(format!(
            "wrote {}: it keeps the load balancing, and replaces keepalived.conf at the cutover",
            path.display()
        ));
    }
    say(import::takeover_advice());
    say(import::verdict(&import.notes));
    Ok(ExitCode::SUCCESS)
}

/// Writes the config and keepalived's beside it, or none of them. Returns the paths of the latter.
fn write(config: &Path, toml: &str, import: &Import) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    let mut write_all = || {
        for balancer in &import.balancers {
            let path = config.with_file_name(&balancer.file_name);
            let created = create_private(&path, &balancer.text);
            written.push(created.with_context(|| format!("cannot write {}", path.display()))?);
        }
        match package::create_new(config, toml) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
                "{} already exists\n  fix: name a new file with --config, or print with --stdout",
                config.display()
            ),
            other => other.with_context(|| format!("cannot write {}", config.display())),
        }
    };
    if let Err(error) = write_all() {
        written
            .iter()
            .for_each(|path| drop(std::fs::remove_file(path)));
        return Err(error);
    }
    Ok(written)
}

/// Creates the file at `path`, or with a number in its name if that is taken, and returns its path.
/// Only its owner may read it, because keepalived's checkers can have passwords.
fn create_private(path: &Path, text: &str) -> io::Result<PathBuf> {
    let mut staged = files::write_beside(path, text.as_bytes(), 0o600, Durability::PowerCut)?;
    let (mut free, mut number) = (path.to_owned(), 1);
    loop {
        match staged.persist_noclobber(&free) {
            Ok(()) => return Ok(free),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => staged = failed.path,
            Err(failed) => return Err(failed.error),
        }
        number += 1;
        free = path.with_extension(format!("{number}.conf"));
    }
}
