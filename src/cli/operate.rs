//! An operator runs these commands on a node.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Usage, WAIT_RAN_OUT, answer, history, say, status as words, text};
use crate::config::Node;
use crate::config::model::{Cluster, Vip};
use crate::doctor::{status, upgrade};
use crate::gate::Gate;
use crate::gate::reboot::{self, Reboot};
use crate::sys::privileges::require_root;
use crate::sys::site::{Site, names};
use crate::vip::maintenance::{drain, force, promote, rekey, remote_drain};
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
    /// List the site's moves: when, from and to, why, and how long nobody carried
    #[command(after_long_help = "\
Examples:
  holdfast history
  holdfast history web --json

Exit status: 0 done, 1 no etcd member answers, 2 bad usage or config.")]
    History {
        /// Only this VIP's moves
        vip: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Hand a VIP to a node, and return when that node carries it
    Promote {
        /// The VIP's name
        vip: String,
        /// The node to move it to [default: this one]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
    },
    /// Have a node hand its VIPs over and take none, also after a reboot
    Drain {
        /// The node's name [default: this one]
        node: Option<String>,
        /// Even if no other node can take them
        #[arg(long)]
        force: bool,
    },
    /// Let a node carry VIPs again
    Undrain {
        /// The node's name [default: this one]
        node: Option<String>,
    },
    /// Carry a VIP here while etcd has no quorum, on your word that the other nodes are off
    #[command(after_long_help = "\
It refuses while etcd has quorum, a peer says that it carries the VIP, or any machine answers for \
it. It ends when quorum returns, or at a reboot.

Example:
  holdfast force web --yes

Exit status: 0 this node carries it, 1 refused, 2 bad usage or config.")]
    Force {
        /// The VIP's name
        vip: String,
        /// Confirm that no other node can be carrying it
        #[arg(long)]
        yes: bool,
    },
    /// Stop carrying what `holdfast force` has put here
    #[command(after_long_help = "\
Example:
  holdfast unforce web

Exit status: 0 nothing is forced now, 1 failed, 2 bad usage or config.")]
    Unforce {
        /// The VIP's name [default: every VIP]
        vip: Option<String>,
    },
    /// Replace the key that authenticates beats and promises; no VIP moves
    #[command(after_long_help = "\
Example:
  holdfast rekey

Exit status: 0 replaced, 1 refused or failed, 2 bad usage or config.")]
    Rekey,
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
                    words::change(status)
                };
                Ok(writeln!(std::io::stdout(), "{text}").is_ok())
            };
            status::watch(&cluster, &site.host, print).await?;
        }
        Command::Status { json, watch: false } => {
            let status =
                status::status(&cluster, &site.host, &Store::new(&cluster, &site.host)).await?;
            return answer(&status, json, words::status, status.etcd.reachable);
        }
        Command::UpgradeCheck { json } => {
            let check = upgrade::check(&cluster, &site.host).await?;
            return answer(&check, json, words::upgrade_check, check.safe);
        }
        Command::Promote { vip, to } => promote_to(site, &cluster, &vip, to.as_deref()).await?,
        Command::History { vip, json } => {
            // A follower's moves are its leader's, and the config may no longer have the VIP at all.
            let vip = vip
                .as_deref()
                .map(|name| cluster.vip(name).map_or(name, |it| &it.name));
            return history::run(&cluster, &site.host, vip, json).await;
        }
        Command::Drain { node, force } => {
            drain_node(site, &cluster, node.as_deref(), force).await?
        }
        Command::Undrain { node } => undrain_node(site, &cluster, node.as_deref()).await?,
        Command::Force { vip, yes } => force_here(site, &cluster, &vip, yes).await?,
        Command::Unforce { vip } => {
            let vips = match vip {
                Some(name) => vec![find_vip(&cluster, &name)?],
                None => cluster.vips.iter().collect(),
            };
            require_root("unforce a VIP")?;
            match &force::unforce(&vips).await?[..] {
                [] => say("nothing is forced here"),
                names => say(format_args!("no longer forced: {}", names.join(", "))),
            }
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
                Reboot::Begun => {}
                Reboot::NotRequired => say("no reboot is required"),
                Reboot::WindowClosed => say("the maintenance window is closed"),
                Reboot::WaitRanOut => return Ok(WAIT_RAN_OUT.into()),
            }
        }
        Command::Rekey => {
            require_root("replace the key for datagrams")?;
            rekey::rekey(&cluster, &site.host).await?;
            say(format_args!(
                "the key for datagrams is replaced; the daemons accept the old one for {} s more",
                cluster.timing.release_after().as_secs_f64()
            ));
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

fn find_vip<'a>(cluster: &'a Cluster, name: &str) -> Result<&'a Vip, Usage> {
    cluster.vip(name).ok_or_else(|| {
        let known = names(cluster.parts().map(|it| &it.name));
        Usage(format!(
            "there is no VIP named {name:?}; the VIPs are: {known}"
        ))
    })
}

/// With no `name`, this returns the node that the command runs on.
fn find_node<'a>(site: &Site, cluster: &'a Cluster, name: Option<&str>) -> Result<&'a Node> {
    let Some(name) = name else {
        return Ok(site.node(cluster)?);
    };
    cluster.node(name).ok_or_else(|| {
        let known = names(cluster.nodes.iter().map(|node| &node.name));
        Usage(format!("unknown node {name:?}; the nodes are: {known}")).into()
    })
}

async fn drain_node(site: &Site, cluster: &Cluster, name: Option<&str>, force: bool) -> Result<()> {
    require_root("drain a node")?;
    let node = find_node(site, cluster, name)?;
    let tell = |vip: &str, holder: Option<String>| {
        say(format_args!(
            "{vip} is now on {}",
            holder.as_deref().unwrap_or("no node")
        ));
    };
    let name = &node.name;
    if cluster.node(&site.host) == Some(node) {
        for it in drain::drain(cluster, name, force).await? {
            tell(&it.name, it.holder);
        }
        say(format_args!("{name} is drained until `holdfast undrain`"));
    } else {
        for (vip, holder) in remote_drain::drain(cluster, &site.host, name, force).await? {
            tell(vip, holder);
        }
        say(format_args!(
            "{name} is drained until `holdfast undrain {name}`"
        ));
    }
    Ok(())
}

async fn undrain_node(site: &Site, cluster: &Cluster, name: Option<&str>) -> Result<()> {
    require_root("undrain a node")?;
    let named = name.map(|_| find_node(site, cluster, name)).transpose()?;
    let Some(Node { name, .. }) = named.filter(|&it| cluster.node(&site.host) != Some(it)) else {
        drain::undrain(cluster, &site.host).await?;
        say(format_args!("{} is not drained", site.host));
        return Ok(());
    };
    say(
        match remote_drain::undrain(cluster, &site.host, name).await? {
            true => format!("{name} is not drained"),
            false => format!(
                "{name} is not running; if it was drained on its own machine, run this again once it is"
            ),
        },
    );
    Ok(())
}

async fn force_here(site: &Site, cluster: &Cluster, vip: &str, yes: bool) -> Result<()> {
    let (vip, me) = (find_vip(cluster, vip)?, &site.node(cluster)?.name);
    let name = &vip.name;
    if !yes {
        let message = format!(
            "if another node still runs and reaches clients, this puts {name} on two nodes\n  \
             fix: make sure that the others are off, and run `holdfast force {name} --yes`"
        );
        return Err(Usage(message).into());
    }
    require_root("force a VIP")?;
    force::force(cluster, me, vip)
        .await
        .with_context(|| format!("{name} is not forced"))?;
    say(format_args!(
        "{me} carries {name} without quorum, until etcd is back, a reboot or `holdfast unforce`"
    ));
    Ok(())
}

async fn promote_to(site: &Site, cluster: &Cluster, vip: &str, to: Option<&str>) -> Result<()> {
    let vip = find_vip(cluster, vip)?;
    let target = &find_node(site, cluster, to)?.name;
    let epoch = promote::promote(cluster, &site.host, vip, target).await?;
    let moved = names(vip.parts.iter().map(|it| &it.name));
    say(format_args!("{target} carries {moved}, epoch {epoch}"));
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
