//! These commands repair the etcd that holdfast has formed.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::form::not_formed;
use super::{Usage, answer, say};
use crate::cluster::backup::{self, Backup};
use crate::cluster::certs::{self, Machine};
use crate::cluster::membership;
use crate::cluster::restore::{self, Restoration};
use crate::config::model::Cluster;
use crate::sys::privileges::require_root;
use crate::sys::site::{Site, names};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace or remove a member of the etcd that holdfast formed
    #[command(subcommand)]
    Member(MemberCommand),
    /// Save a snapshot of that etcd; one member's disk is enough, even if etcd is down
    #[command(after_long_help = "\
Example:
  holdfast backup /var/backups/etcd.db

Exit status: 0 saved, 1 not saved and FILE is as it was, 2 bad usage or config.")]
    Backup {
        /// The file to write; an existing one is replaced only by a later snapshot of its cluster
        file: PathBuf,
        /// Read this member's folder instead, such as /var/lib/holdfast-etcd/member.SECONDS
        #[arg(long, value_name = "FOLDER")]
        from: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Start this machine's member from a snapshot; run it with the same file on every member
    #[command(after_long_help = "\
Use it when most of etcd's members have lost their data. It waits 17 s, so that no earlier holder \
can still have a VIP. The member's old data is kept in /var/lib/holdfast-etcd.

Example:
  holdfast restore /var/backups/etcd.db

Exit status: 0 restored, 1 refused or failed, 2 bad usage, config or snapshot.")]
    Restore {
        /// A snapshot from `holdfast backup` or `etcdctl snapshot save`
        file: PathBuf,
        /// Even if etcd has its quorum, which loses all that is newer than the file
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum MemberCommand {
    /// Let a member whose data is lost or damaged join again, with a copy from the others
    #[command(after_long_help = "\
Run it on the machine NAME. On another member it does the cluster's part, and `holdfast form` on \
NAME then does the rest.

Example:
  holdfast member replace n3

Exit status: 0 done, 1 refused or interrupted, 2 bad usage or config.")]
    Replace {
        /// The name of the node or witness
        name: String,
    },
    /// Remove a member that the config no longer has
    #[command(after_long_help = "\
Example:
  holdfast member remove n4

Exit status: 0 done, 1 refused, 2 bad usage or config.")]
    Remove {
        /// The member's name or address
        name: String,
    },
}

pub async fn run(command: Command, site: &Site) -> Result<ExitCode> {
    let (cluster, host) = (&site.cluster_or_packaged()?, &site.host);
    if !cluster.etcd.form {
        return Err(not_formed("the config").into());
    }
    require_root("repair or back up etcd")?;
    match command {
        Command::Member(MemberCommand::Replace { name }) => {
            let target = member(cluster, &name)?;
            let is_here = certs::machine(cluster, host).is_some_and(|it| it.name == target.name);
            membership::replace(cluster, host, &target, is_here).await?;
            say(match is_here {
                true => format!("{name} is an etcd member again, and votes"),
                false => format!("etcd now waits for a new {name}; run `holdfast form` there"),
            });
        }
        Command::Member(MemberCommand::Remove { name }) => {
            membership::remove_named(cluster, host, &name).await?;
            say(format_args!(
                "{name} is no longer an etcd member; its data stays on its disk"
            ));
        }
        Command::Backup { file, from, json } => {
            let backup = backup::save(&cluster.etcd, host, &file, from.as_deref()).await?;
            return answer(&backup, json, saved, true);
        }
        Command::Restore { file, force } => {
            let checksum = backup::checksum(&file).map_err(|error| {
                Usage(format!(
                    "{error:#}\n  fix: name a whole copy of a file from `holdfast backup`, which also makes \
                     one from a member's own database"
                ))
            })?;
            let me = member(cluster, host)?;
            let restored = restore::restore(cluster, &me, site.path(), (&file, &checksum), force);
            say(match restored.await? {
                Restoration::Restored => format!(
                    "{host} is restored; etcd serves once most of its members have restored the same file"
                ),
                Restoration::Joined => {
                    format!("the other members are restored already, and {host} has joined them")
                }
            });
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn member<'a>(cluster: &'a Cluster, name: &str) -> Result<Machine<'a>, Usage> {
    certs::machine(cluster, name)
        .filter(|it| it.runs_etcd)
        .ok_or_else(|| {
            let known = names(cluster.etcd.members.iter().map(|it| &it.name));
            Usage(format!(
                "the config has no etcd member {name:?}; the members are: {known}"
            ))
        })
}

fn saved(backup: &Backup) -> String {
    let (bytes, file, member) = (backup.bytes, &backup.file, &backup.member);
    let caveat = match backup.quorum {
        true => "",
        false => ", which has no quorum and may lack the last writes",
    };
    format!(
        "saved {bytes} bytes to {file} from {member}{caveat}; the file holds all of etcd's secrets"
    )
}
