//! The commands that the generated units and the apt hook call.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::site::Site;
use super::{WAIT_RAN_OUT, text};
use crate::cluster::form;
use crate::config::Mode;
use crate::gate::{self, Gate, Passage, reboot};
use crate::sys::privileges::require_root;
use crate::sys::{dpkg, log};
use crate::vip::daemon;
use crate::vip::maintenance::{resign, service, stopped, sweep};

/// The unit restarts at once and for ever, so that a repaired config needs no further step.
const BAD_CONFIG_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// For units: the daemon
    Run,
    /// For units: renew, keep or release the VIPs after the daemon has ended
    Stopped,
    /// For units: remove copies of the VIPs that nothing bounds
    Audit,
    /// For units: give up the VIPs if the system is shutting down
    Resign,
    /// For units: let etcd members restart one at a time
    #[command(subcommand)]
    Gate(GateCommand),
    /// For units: move a VIP before a service behind it restarts
    #[command(subcommand)]
    Service(ServiceCommand),
    /// For units: give the lock back after `holdfast reboot`
    Rebooted,
    /// For apt: refuse an upgrade of etcd-server that would lose quorum
    AptHook,
}

#[derive(clap::Subcommand)]
pub enum GateCommand {
    /// Wait until this node's member may stop
    Stop {
        /// Exit 16 after this long [default: the config's etcd.wait, 300]
        #[arg(long, value_name = "SECONDS", value_parser = text::seconds)]
        wait: Option<Duration>,
    },
    /// Give the lock back once this node's member serves
    Started,
}

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Hand over the VIPs in front of a unit
    Stopping { unit: String },
    /// Be ready for them again
    Started { unit: String },
}

pub async fn run(command: Command, site: &Site) -> Result<ExitCode> {
    match command {
        Command::Run => serve(site).await?,
        Command::Stopped => {
            // The daemon reports a bad config. Here it only limits what can be done.
            stopped::stopped(site.cluster().ok().as_ref(), &site.host).await?;
        }
        Command::Audit => {
            let cluster = site.cluster()?;
            site.node(&cluster)?;
            sweep::audit(&cluster).await?;
        }
        Command::Resign => give_up(site).await?,
        // Until it is formed, the local etcd is not the cluster's, and has no turn to wait for.
        Command::Gate(_) | Command::AptHook if is_unformed(site) => {}
        // The package has been removed, and systemd has yet to forget its drop-in.
        Command::Gate(GateCommand::Stop { .. }) if site.has_no_config() => {
            site.cluster_for_gate()?;
        }
        Command::Gate(GateCommand::Stop { wait }) => {
            match gate::stop(|| site.cluster_for_gate(), &site.host, wait).await? {
                Passage::Open => {}
                Passage::ShuttingDown => resign::before_etcd_stops().await,
                Passage::Forced => {
                    daemon::state::note_gate_gave_up()
                        .unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
                    return Ok(WAIT_RAN_OUT.into());
                }
            }
        }
        Command::Gate(GateCommand::Started) => match site.cluster_for_gate() {
            Ok(cluster) => gate::started(&mut Gate::new(&cluster, &site.host)).await,
            Err(error) => log::warn(error),
        },
        Command::Service(ServiceCommand::Stopping { unit }) => {
            service::stopping(&site.cluster()?, &unit).await?
        }
        Command::Service(ServiceCommand::Started { unit }) => {
            service::started(&site.cluster()?, &unit).await?
        }
        Command::Rebooted => reboot::rebooted(&site.cluster_for_gate()?, &site.host).await?,
        Command::AptHook => apt_hook(site).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_unformed(site: &Site) -> bool {
    site.cluster_for_gate()
        .is_ok_and(|it| form::is_pending(&it))
}

async fn serve(site: &Site) -> Result<()> {
    let find = || -> Result<_> {
        let cluster = site.cluster()?;
        let me = site.node(&cluster)?.name.clone();
        Ok((cluster, me))
    };
    let found = find();
    if found.is_err() && std::env::var_os("NOTIFY_SOCKET").is_some() {
        tokio::time::sleep(BAD_CONFIG_PAUSE).await;
    }
    let (cluster, me) = found?;
    daemon::run(&cluster, &me).await
}

async fn give_up(site: &Site) -> Result<()> {
    require_root("resign")?;
    match site.config().map(|config| config.mode) {
        Ok(Mode::Keepalived(keepalived)) => resign::resign_keepalived(&keepalived).await,
        Ok(Mode::Services) => resign::resign_blind().await,
        Ok(Mode::Cluster(cluster)) => match cluster.node(&site.host) {
            Some(node) => resign::resign(&cluster, &node.name).await,
            None => resign::resign_blind().await,
        },
        Err(error) => resign::resign_blind().await.and(Err(error.into())),
    }
}

async fn apt_hook(site: &Site) -> Result<()> {
    let packages = std::io::read_to_string(std::io::stdin())?;
    if !packages
        .lines()
        .any(|file| dpkg::is_package(Path::new(file), "etcd-server"))
    {
        return Ok(());
    }
    if std::env::var_os(gate::OVERRIDE).is_some_and(|value| !value.is_empty() && value != "0") {
        log::warn(format_args!(
            "{} is set, so etcd's health is not checked",
            gate::OVERRIDE
        ));
        return Ok(());
    }
    let admit = async {
        let cluster = site.cluster_for_gate()?;
        let admitted =
            gate::admit_upgrade(&mut Gate::new(&cluster, &site.host), cluster.etcd.wait).await;
        admitted.map_err(|reason| anyhow!("still waiting for {reason}"))
    };
    admit.await.map_err(|error: anyhow::Error| {
        anyhow!(
            "refusing to upgrade etcd-server: {error:#}\n  \
             Nothing has been changed. `holdfast upgrade-check` shows the cluster.\n  \
             To upgrade regardless, run apt with {}=1 in its environment.",
            gate::OVERRIDE
        )
    })
}
