//! An operator runs these commands on a node.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{NO, Usage, WAIT_RAN_OUT, say, text};
use crate::config::Cluster;
use crate::doctor::status;
use crate::gate::{Gate, reboot};
use crate::sys::privileges::require_root;
use crate::sys::site::{Site, names};
use crate::vip::maintenance::{drain, promote};
use crate::vip::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who holds each VIP, since when, and why this node does or does not
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep running, and print again at each change; with --json, one line each time
        #[arg(long)]
        watch: bool,
    },
    /// Hand a VIP to a node, and return when that node carries it
    Promote {
        /// The VIP's name
        vip: String,
        /// The node to move it to [default: this one]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
    },
    /// Hand this node's VIPs over and take none, also after a reboot
    Drain {
        /// Even if no other node can take them
        #[arg(long)]
        force: bool,
    },
    /// Let this node carry VIPs again
    Undrain,
    /// Exit 1 if this node should not be upgraded now; changes nothing
    UpgradeCheck {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Wait for this node's turn and a healthy cluster, hand the VIPs over, and reboot
    Reboot {
        /// Only if /run/reboot-required exists, or a new kernel has been installed
        #[arg(long)]
        if_required: bool,
        /// Only while the config's [reboot] window is open
        #[arg(long)]
        in_window: bool,
        /// Exit 16 if the turn has not come by then [default: no limit]
        #[arg(long, value_name = "SECONDS", value_parser = text::seconds)]
        wait: Option<Duration>,
    },
    /// Clear the lock of a node that will not finish its restart or reboot
    Unlock,
}

pub async fn run(command: Command, site: &Site) -> Result<ExitCode> {
    let cluster = site.cluster_or_packaged()?;
    match command {
        Command::Status { json, watch: true } => {
            let print = |status: &status::Status| {
                let text = if json {
                    serde_json::to_string(status)?
                } else {
                    text::change(status)
                };
                Ok(writeln!(std::io::stdout(), "{text}").is_ok())
            };
            status::watch(&cluster, &site.host, print).await?;
        }
        Command::Status { json, watch: false } => {
            let status =
                status::status(&cluster, &site.host, &Store::new(&cluster, &site.host)).await?;
            return answer(&status, json, text::status, status.etcd.reachable);
        }
        Command::UpgradeCheck { json } => {
            let check = status::upgrade_check(&cluster, &site.host).await?;
            return answer(&check, json, text::upgrade_check, check.safe);
        }
        Command::Promote { vip, to } => promote_to(site, &cluster, &vip, to.as_deref()).await?,
        Command::Drain { force } => {
            require_root("drain a node")?;
            let me = &site.node(&cluster)?.name;
            for vip in drain::drain(&cluster, me, force).await? {
                say(format_args!(
                    "{} is now on {}",
                    vip.name,
                    vip.holder.as_deref().unwrap_or("no node")
                ));
            }
            say(format_args!("{me} is drained until `holdfast undrain`"));
        }
        Command::Undrain => {
            require_root("undrain a node")?;
            drain::undrain().await?;
            say(format_args!("{} is not drained", site.host));
        }
        Command::Reboot {
            if_required,
            in_window,
            wait,
        } => {
            let conditions = reboot::Conditions {
                if_required,
                in_window,
                wait,
            };
            match reboot::reboot(site, &cluster, conditions).await? {
                reboot::Outcome::Begun => {}
                reboot::Outcome::NotRequired => say("no reboot is required"),
                reboot::Outcome::WindowClosed => say("the maintenance window is closed"),
                reboot::Outcome::WaitRanOut => return Ok(WAIT_RAN_OUT.into()),
            }
        }
        Command::Unlock => {
            require_root("clear the lock")?;
            match Gate::new(&cluster, &site.host).clear_lock().await? {
                Some(lock) => say(format_args!("cleared the lock of {}", lock.owner)),
                None => say("nobody holds the lock"),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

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

async fn promote_to(site: &Site, cluster: &Cluster, vip: &str, to: Option<&str>) -> Result<()> {
    let vip = cluster.vip(vip).ok_or_else(|| {
        Usage(format!(
            "there is no VIP named {vip:?}; the VIPs are: {}",
            names(cluster.vips.iter().map(|it| &it.name))
        ))
    })?;
    let target = match to {
        None => site.node(cluster)?,
        Some(name) => cluster.node(name).ok_or_else(|| {
            let known = names(cluster.nodes.iter().map(|node| &node.name));
            Usage(format!("unknown node {name:?}; the nodes are: {known}"))
        })?,
    };
    let target = &target.name;
    let epoch = promote::promote(cluster, &site.host, vip, target).await?;
    say(format_args!("{target} carries {}, epoch {epoch}", vip.name));
    if let Some(after) = vip
        .failback
        .filter(|_| vip.candidates.first() != Some(target))
    {
        say(format_args!(
            "failback is on: a more preferred node takes it back in {} s unless it is drained",
            after.as_secs()
        ));
    }
    Ok(())
}
