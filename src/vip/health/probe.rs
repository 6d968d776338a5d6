//! A probe takes one sample of a check.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{http, tls};
use crate::config::model::{Check, Cluster, Probe};
use crate::sys::command::{self, Failure, Tail};
use crate::sys::links;
use crate::sys::reachability::{Asker, Sockets};
use crate::sys::systemd::{self, Processes};
use crate::vip::runner::{self, Client, Request};
use crate::vip::vips_for;

/// A neighbour is asked this many times within a check's timeout, so one lost frame fails nothing.
const QUESTIONS: u32 = 4;

/// A sampler has what this node's checks share.
pub struct Sampler<'a> {
    me: &'a str,
    vip_addresses: BTreeSet<IpAddr>,
    neighbours: Result<Asker>,
}

/// These are the sockets of a node's `neighbour` checks, or the reason why it has none.
pub struct NeighbourSockets(Result<Sockets>);

impl NeighbourSockets {
    /// The process must not have given up its capabilities yet.
    pub fn open(cluster: &Cluster, me: &str) -> Self {
        let checks = vips_for(cluster, me).flat_map(|vip| &vip.checks);
        let neighbours = checks.filter_map(|check| match check.probe {
            Probe::Neighbour { address, .. } => Some(address),
            _ => None,
        });
        Self(Sockets::open(&Vec::from_iter(neighbours)).context("cannot open a packet socket"))
    }
}

impl<'a> Sampler<'a> {
    pub fn new(cluster: &Cluster, me: &'a str, sockets: NeighbourSockets) -> Self {
        let addresses = cluster.vips.iter().flat_map(|vip| &vip.addresses);
        Self {
            me,
            vip_addresses: addresses.copied().collect(),
            neighbours: sockets.0.and_then(|it| Ok(it.register()?)),
        }
    }

    /// Takes a sample within the check's timeout, and returns the end of any output. `runner` serves
    /// this check alone.
    pub async fn sample(&self, check: &Check, runner: &mut Client) -> Result<String, Failure> {
        let limit = check.timeout;
        if let Some(digest) = runner::check_digest(check) {
            return runner.ask(&Request::Check { digest }, limit).await;
        }
        let mut body = Tail::default();
        let outcome = match &check.probe {
            Probe::Command(words) => return command::run(words, &[], limit, true).await,
            Probe::Unit(unit) => timeout(limit, unit_is_active(unit)).await,
            Probe::Tcp(address) => {
                let connect = async { Ok(TcpStream::connect(address).await.map(drop)?) };
                timeout(limit, connect).await
            }
            Probe::Http { url, status } => {
                let connector = check.tls.as_ref().map(tls::connector).transpose();
                let connector = connector.map_err(Failure::unable)?;
                let page = http::page_answers(url, connector, *status, &mut body);
                timeout(limit, page).await
            }
            Probe::Link(interface) => Ok(link_is_up(interface)),
            Probe::Neighbour {
                address,
                interface,
                source,
            } => {
                let asker = self.neighbours.as_ref();
                let asker = asker.map_err(|it| Failure::unable(anyhow!("{it:#}")))?;
                let interface = interface.on(self.me);
                let period = limit / QUESTIONS;
                let asked = asker.ask(interface, *address, *source, &self.vip_addresses, period);
                let silence = |_| bail!("no answer on {interface} within {limit:?}");
                Ok(timeout(limit, asked).await.unwrap_or_else(silence))
            }
            Probe::EtcdKey { .. } => Ok(Err(anyhow!("the election follows this key itself"))),
        };
        let outcome = outcome.unwrap_or_else(|_| bail!("timed out after {limit:?}"));
        body.attach_to(outcome.map_err(|error| format!("{error:#}")))
    }
}

fn link_is_up(interface: &str) -> Result<()> {
    match links::usable()?.get(interface) {
        Some(true) => Ok(()),
        Some(false) => bail!("it is down"),
        None => bail!("there is no such interface"),
    }
}

async fn unit_is_active(unit: &str) -> Result<()> {
    match systemd::state(unit).await {
        Some(state) => ensure!(state.is_active(), "it is {}", state.active),
        // Without root, systemd is reached through D-Bus, which may be down or not installed.
        None => ensure!(
            !Processes::of(unit, None).list().is_empty(),
            "it has no process"
        ),
    }
    Ok(())
}
