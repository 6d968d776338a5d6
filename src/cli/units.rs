//! The generated units and the apt hook call these commands.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::{WAIT_RAN_OUT, text};
use crate::cluster::form;
use crate::gate::{self, Step, reboot};
use crate::plan::trial;
use crate::sys::site::Site;
use crate::vip::daemon::{self, name};
use crate::vip::maintenance::{reload, resign, service, stopped, sweep};
use crate::vip::runner;

#[derive(clap::Subcommand)]
pub enum Command {
    /// For units: the daemon
    Run,
    /// For units: start and stop the units that run on a VIP's holder only
    Supervise,
    /// For units: stop those units and give up the VIPs, if the daemon is stopping for good
    Stopping,
    /// For units: renew, keep or release the VIPs after the daemon has ended
    Stopped,
    /// For units: apply a changed config, unless it is invalid
    Reload,
    /// For units: run the checks and hooks that have a user, as the daemon asks
    Runner,
    /// For `holdfast plan`: run one check of the config on standard input
    #[command(hide = true)]
    Sample { vip: String, check: String },
    /// For units: remove copies of the VIPs that nothing bounds
    Audit {
        /// Remove every VIP, and the fence
        #[arg(long)]
        clear: bool,
    },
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
    /// Keep apt from waiting for a member that can have no quorum
    Starting,
    /// Give the lock back once this node's member serves
    Started,
    /// Kill a member that hangs as it stops
    #[command(hide = true)]
    Watchdog,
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
        Command::Run => daemon::run(&name::wait_for(site).await?).await?,
        Command::Supervise => daemon::supervisor::run(&name::wait_for(site).await?).await?,
        Command::Stopping => resign::before_daemon_stops(site).await?,
        Command::Stopped => stopped::stopped(site).await?,
        Command::Reload => reload::reload(site)?,
        Command::Runner => runner::serve(site).await?,
        Command::Sample { vip, check } => {
            super::say(trial::sample(&site.host, &vip, &check).await?)
        }
        Command::Audit { clear: true } => sweep::clear().await?,
        Command::Audit { .. } => {
            let (cluster, me) = site.cluster_and_name()?;
            sweep::audit(&cluster, &me).await?;
        }
        Command::Resign => resign::resign(site).await?,
        Command::Gate(GateCommand::Stop { wait }) => return pass(Step::Stop { wait }, site).await,
        Command::Gate(GateCommand::Starting) => return pass(Step::Starting, site).await,
        Command::Gate(GateCommand::Started) => return pass(Step::Started, site).await,
        Command::Gate(GateCommand::Watchdog) => gate::watchdog()?,
        Command::AptHook => return pass(Step::Install, site).await,
        Command::Service(ServiceCommand::Stopping { unit }) => {
            service::stopping(&site.cluster()?, &unit).await?
        }
        Command::Service(ServiceCommand::Started { unit }) => {
            service::started(&site.cluster()?, &unit).await?
        }
        Command::Rebooted => reboot::rebooted(&site.cluster_for_gate()?, &site.host).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn pass(step: Step, site: &Site) -> Result<ExitCode> {
    let is_in_time = gate::pass(step, site, form::is_pending).await?;
    Ok(if is_in_time {
        ExitCode::SUCCESS
    } else {
        WAIT_RAN_OUT.into()
    })
}
