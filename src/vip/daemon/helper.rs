//! The helper is the daemon's child, and keeps the capabilities that the daemon gives up. From the
//! network it reads only the answers to its probes.
//!
//! Its first line of input fixes which addresses it may touch, and is sent before the daemon has
//! spoken to anyone. Each later line is an [`Order`], answered by one line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, Write};
use std::net::IpAddr;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::{prctl, signal::Signal};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::config::Cluster;
use crate::sys::announce::{Announcer, Mac};
use crate::sys::clock;
use crate::sys::neighbours::Prober;
use crate::sys::netlink::{BATCH, Netlink};
use crate::sys::network::Placed;
use crate::vip::election::owners;
use crate::vip::lease::{Carry, lifetime};
use crate::vip::resource::addresses::{Addresses, Interfaces, Refusals, Wanted};
use crate::vip::resource::reconcile;

/// The daemon starts the helper with this as its only argument.
pub const COMMAND: &str = "helper";

/// A helper that takes longer is frozen. Under `lan` timing its successor is still in time.
pub const HELPER_TIMEOUT: Duration = Duration::from_secs(2);
/// That time is counted in slices, so that a stall of the daemon itself costs the helper only one.
const SLICES: u32 = 20;

#[derive(Serialize, Deserialize)]
pub enum Order<'a> {
    Carry(Cow<'a, [Carry]>),
    Drop(Vec<IpAddr>),
    Evict(Placed),
    /// The helper asks the link who has these addresses.
    Probe(Vec<IpAddr>),
    /// The helper reports who has answered the last probes.
    Listen,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub refusals: Refusals,
    /// These other machines answer for a VIP's address.
    pub answers: BTreeMap<IpAddr, Mac>,
    /// The daemon logs these, as the helper must never wait for the journal.
    pub warnings: Vec<String>,
}

/// The daemon gives its orders through this handle.
pub struct Helper {
    process: Child,
    orders: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Helper {
    /// Starts the helper. It shares `lock`, so nobody else can take charge while it might still
    /// act.
    pub async fn spawn(cluster: &Cluster, lock: &File) -> Result<Self> {
        fcntl(lock, FcntlArg::F_SETFD(FdFlag::empty()))?;
        // This path runs the same code as this process, even if dpkg has replaced the file.
        let mut process = Command::new("/proc/self/exe")
            .arg0("holdfast")
            .arg(COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the helper")?;
        fcntl(lock, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (orders, replies) = pipes.context("the helper has no pipes")?;
        let mut helper = Self {
            process,
            orders,
            replies: BufReader::new(replies).lines(),
        };
        let owners = owners(cluster).into_iter();
        let configured: Interfaces = owners
            .map(|(address, vip)| (address, cluster.vips[vip].interface.clone()))
            .collect();
        helper.send(&configured).await?;
        Ok(helper)
    }

    /// Returns once the kernel has acknowledged every part of the order.
    pub async fn order(&mut self, order: &Order<'_>) -> Result<Outcome> {
        let mut exchange = pin!(async {
            self.send(order).await?;
            let line = self
                .replies
                .next_line()
                .await?
                .context("the helper has died")?;
            Ok(serde_json::from_str(&line)?)
        });
        for _ in 0..SLICES {
            if let Ok(outcome) = timeout(HELPER_TIMEOUT / SLICES, &mut exchange).await {
                return outcome;
            }
        }
        bail!("the helper does not answer")
    }

    pub async fn died(&mut self) -> anyhow::Error {
        match self.process.wait().await {
            Ok(status) => anyhow!("the helper has died: {status}"),
            Err(error) => error.into(),
        }
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.orders
            .write_all(line.as_bytes())
            .await
            .context("the helper has died")
    }
}

/// Runs `holdfast helper` until its input ends. It fails if an address cannot be removed.
pub fn main() -> Result<()> {
    prctl::set_name(c"holdfast-helper")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut lines = std::io::stdin().lock().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let kernel = Kernel {
        addresses: Addresses {
            configured: serde_json::from_str(&first?)?,
            table: Netlink::open().context("cannot open a netlink socket")?,
        },
        announcer: Announcer::open().context("cannot open a packet socket")?,
        prober: Prober::open().context("cannot open a packet socket")?,
    };
    for line in lines {
        let outcome = kernel.perform(serde_json::from_str(&line?)?)?;
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&outcome)?)?;
    }
    Ok(())
}

/// The helper holds these privileged sockets.
struct Kernel {
    addresses: Addresses,
    announcer: Announcer,
    prober: Prober,
}

impl Kernel {
    fn perform(&self, order: Order) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match order {
            Order::Carry(orders) => {
                // Each batch has a plan of its own, so that a slow one cannot make the next late.
                for batch in orders.chunks(BATCH) {
                    self.reconcile(Wanted::Present(batch), &mut outcome)?;
                }
                self.announce(&orders, &mut outcome);
            }
            Order::Drop(addresses) => self.reconcile(Wanted::Absent(addresses), &mut outcome)?,
            Order::Evict(copy) => self.reconcile(Wanted::Evicted(copy), &mut outcome)?,
            Order::Probe(addresses) => {
                self.prober.answers()?;
                for (interface, addresses) in self.by_interface(addresses.into_iter()) {
                    self.prober.ask(interface, &addresses)?;
                }
            }
            Order::Listen => {
                outcome.answers = self.prober.answers()?;
                let configured = &self.addresses.configured;
                outcome.answers.retain(|it, _| configured.contains_key(it));
            }
        }
        Ok(outcome)
    }

    fn reconcile(&self, wanted: Wanted, outcome: &mut Outcome) -> Result<()> {
        let record = |refusals: Refusals| outcome.refusals.extend(refusals);
        // The helper has no runtime, and needs none: netlink does its work within the call.
        let finished = reconcile(&self.addresses, wanted, record).now_or_never();
        finished.context("a change of addresses did not finish")??;
        Ok(())
    }

    fn announce(&self, orders: &[Carry], outcome: &mut Outcome) {
        // A late announcement would point clients away from the next holder.
        let now = clock::now();
        let is_due = |it: &&Carry| {
            it.announce
                && lifetime(it.deadline, now).is_some()
                && !outcome.refusals.contains_key(&it.address)
        };
        let due = self.by_interface(orders.iter().filter(is_due).map(|it| it.address));
        for (interface, addresses) in due {
            if let Err(error) = self.announcer.announce(interface, &addresses) {
                let warning = format!("cannot announce on {interface}: {error}");
                outcome.warnings.push(warning);
            }
        }
    }

    fn by_interface(&self, addresses: impl Iterator<Item = IpAddr>) -> BTreeMap<&str, Vec<IpAddr>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (interface, address) in self.addresses.places(addresses) {
            groups.entry(interface).or_default().push(address);
        }
        groups
    }
}
