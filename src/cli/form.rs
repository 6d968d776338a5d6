//! Defines the commands for a site that has no etcd yet. `certs` runs beside the config, and `form`
//! runs on a node.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::{NO, Usage, say};
use crate::cluster::certs::{self, Renewal, Step, Store, Update};
use crate::cluster::form::{self, Formation, waiter};
use crate::config::{Config, Etcd};
use crate::sys::log;
use crate::sys::privileges::require_root;
use crate::sys::site::{Site, names};

#[derive(clap::Args)]
pub struct Certs {
    /// The folder of the CA, with a folder in it for each machine
    #[arg(long, value_name = "DIR", default_value = "certs")]
    out: PathBuf,
    /// Replace the keys and certificates of these machines, or of all
    #[arg(long, value_name = "NAME", num_args = 0..)]
    renew: Option<Vec<String>>,
    /// Take one of the three steps that replace the CA, which shuts out every earlier certificate
    #[arg(long, value_name = "STEP", conflicts_with = "renew")]
    replace_ca: Option<Step>,
    /// How long the machines' new certificates last
    #[arg(long, default_value_t = 1825, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

#[derive(clap::Args)]
pub struct Form {
    /// Found an empty cluster although these members do not answer; any data on them is left out
    #[arg(long, value_name = "NAME", num_args = 1..)]
    without: Vec<String>,
    /// For units: go on until the member needs no more help
    #[arg(long, conflicts_with = "without")]
    until_done: bool,
}

pub fn certs(arguments: Certs, path: &Path) -> Result<ExitCode> {
    let (out, replace_ca) = (arguments.out, arguments.replace_ca);
    let config = Config::load(path)?;
    let cluster = config.cluster().filter(|it| it.etcd.form);
    let cluster = cluster.ok_or_else(|| not_formed(&path.display().to_string()))?;
    let machines = certs::machines(cluster);
    let renew = arguments.renew.or(replace_ca.map(|_| Vec::new()));
    let renewal = Renewal::new(renew, &machines).map_err(|error| Usage(error.to_string()))?;

    if let Some(step) = replace_ca {
        step.take(&out, &config.package.name)?;
    }
    let store = Store::open(&out, &config.package.name)?;
    if store.is_new {
        say(format_args!(
            "made a CA in {}; back up ca.crt and ca.key, and keep the key off the nodes",
            out.display()
        ));
    }
    let mut status = ExitCode::SUCCESS;
    for machine in &machines {
        let (name, folder) = (machine.name, store.folder_of(machine));
        match store.update(machine, &renewal, arguments.days)? {
            Update::Issued => say(format_args!(
                "wrote {}; copy it to {name} and run `sh {name}/install` there",
                folder.display()
            )),
            Update::Kept => say(format_args!("kept {}", folder.display())),
            Update::Unusable(error) => {
                log::info(format_args!(
                    "holdfast: {error:#}\n  fix: run this again with --renew {name}"
                ));
                status = NO.into();
            }
        }
    }
    if let Some(step) = replace_ca {
        say(what_follows(step));
    }
    Ok(status)
}

fn what_follows(step: Step) -> &'static str {
    match step {
        Step::Add => {
            "install them all and restart etcd on each member; then run this with `--replace-ca switch`"
        }
        Step::Switch => {
            "install them all, and back up the new ca.crt and ca.key; then run this with `--replace-ca drop`"
        }
        Step::Drop => {
            "install them all and restart etcd on each member; then run `holdfast rekey` on one node"
        }
    }
}

pub async fn form(arguments: Form, site: &Site) -> Result<ExitCode> {
    if arguments.until_done {
        require_root("form etcd")?;
        return waiter::run(site).await.map(|()| ExitCode::SUCCESS);
    }
    let cluster = site.cluster_or_packaged()?;
    if !cluster.etcd.form {
        return Err(not_formed("the config").into());
    }
    require_root("form etcd")?;
    let (host, journal) = (&site.host, waiter::UNIT);
    require_majority_without(&arguments.without, &cluster.etcd, host)?;
    let formation = form::form(&cluster, host, site.path(), &arguments.without).await?;
    say(match formation {
        Formation::NoMember => {
            format!("the config gives {host} no etcd member; etcd is left alone")
        }
        Formation::Unchanged => format!("{host} is an etcd member already; etcd is left alone"),
        Formation::Retimed => format!(
            "{host} is an etcd member already; its election timeouts change at its next restart, \
             which `systemctl restart {}` does in its turn",
            cluster.etcd.unit
        ),
        Formation::Joined => format!("{host} has joined the etcd that was running"),
        Formation::Waiting(None) => {
            format!("{host} is now an etcd member, and founds the cluster with the others")
        }
        Formation::Waiting(Some(reason)) => format!(
            "{host} is set up as an etcd member, and is waiting for {reason}; {journal} takes it from here"
        ),
        Formation::Moved => {
            format!("{host} is an etcd member at the config's address, with the data that it had")
        }
        Formation::Moving(reason) => format!(
            "{host} keeps its etcd data, and is waiting for {reason}; {journal} takes it from here"
        ),
    });
    Ok(ExitCode::SUCCESS)
}

fn require_majority_without(absent: &[String], etcd: &Etcd, host: &str) -> Result<(), Usage> {
    let others = || {
        etcd.members
            .iter()
            .filter(|it| !it.is(host))
            .map(|it| &it.name)
    };
    if let Some(name) = absent.iter().find(|&name| others().all(|it| it != name)) {
        let known = names(others());
        return Err(Usage(format!(
            "--without names {name:?}, and the other members are: {known}"
        )));
    }
    if others().filter(|&it| absent.contains(it)).count() * 2 >= etcd.members.len() {
        return Err(Usage(
            "--without leaves no majority of the members, and etcd needs one".to_owned(),
        ));
    }
    Ok(())
}

pub(super) fn not_formed(config: &str) -> Usage {
    Usage(format!(
        "{config} does not ask holdfast to form etcd\n  \
         fix: if the nodes have no etcd yet, set `form = true` under [etcd]"
    ))
}
