//! The only process with capabilities. From the network it reads only the answers to its probes.
//!
//! Its first line of input fixes which addresses it may touch, and is sent before the daemon has
//! spoken to anyone. Each later line is an [`Order`], answered by one line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, Write};
use std::net::IpAddr;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::{prctl, signal::Signal};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::config::Cluster;
use crate::sys::announce::{Announcer, Mac};
use crate::sys::clock::{self, Fuse};
use crate::sys::neighbours::Prober;
use crate::sys::netlink::{Addition, BATCH, Netlink};
use crate::sys::network::Placed;
use crate::vip::election::owners;
use crate::vip::lease::{Carry, lifetime, send_by};

/// The only argument that the daemon gives it.
pub const COMMAND: &str = "helper";

/// A helper that takes longer is frozen. Under `lan` timing its successor is still in time.
pub const HELPER_TIMEOUT: Duration = Duration::from_secs(2);
/// That time is counted in slices, so that a stall of the daemon itself costs the helper only one.
const SLICES: u32 = 20;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Carry(Vec<Carry>),
    Drop(Vec<IpAddr>),
    Evict(Placed),
    /// Ask the link who has these addresses.
    Probe(Vec<IpAddr>),
    /// Say who has answered.
    Listen,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The addresses that the kernel would not add, each with the reason.
    pub refusals: BTreeMap<IpAddr, String>,
    /// The other machines that answer for a VIP's address.
    pub answers: BTreeMap<IpAddr, Mac>,
    /// For the daemon to log, as the helper must never wait for the journal.
    pub warnings: Vec<String>,
}

/// The interface of each configured address.
type AllowedAddresses = BTreeMap<IpAddr, String>;

/// The daemon's end.
pub struct Helper {
    process: Child,
    orders: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Helper {
    /// The helper shares `lock`, so nobody else can take charge while it might still act.
    pub async fn spawn(cluster: &Cluster, lock: &File) -> Result<Self> {
        fcntl(lock, FcntlArg::F_SETFD(FdFlag::empty()))?;
        // The same code as this process, even if dpkg has replaced the file.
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
        let allowed: AllowedAddresses = owners
            .map(|(address, vip)| (address, cluster.vips[vip].interface.clone()))
            .collect();
        helper.send(&allowed).await?;
        Ok(helper)
    }

    /// Returns once the kernel has acknowledged every part of the order.
    pub async fn order(&mut self, order: &Order) -> Result<Outcome> {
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

/// The helper's end: `holdfast helper`. It exits if an address cannot be removed.
pub fn main() -> Result<()> {
    prctl::set_name(c"holdfast-helper")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut lines = std::io::stdin().lock().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let kernel = Kernel {
        allowed: serde_json::from_str(&first?)?,
        netlink: Netlink::open().context("cannot open a netlink socket")?,
        announcer: Announcer::open().context("cannot open a packet socket")?,
        prober: Prober::open().context("cannot open a packet socket")?,
    };
    for line in lines {
        let outcome = kernel.obey(serde_json::from_str(&line?)?)?;
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&outcome)?)?;
    }
    Ok(())
}

/// The helper's ways into the kernel, and what it may use them for.
struct Kernel {
    allowed: AllowedAddresses,
    netlink: Netlink,
    announcer: Announcer,
    prober: Prober,
}

impl Kernel {
    fn obey(&self, order: Order) -> Result<Outcome> {
        let permitted =
            |placed: &Placed| placed.marked || self.allowed.contains_key(&placed.address);
        let mut outcome = Outcome::default();
        match order {
            Order::Carry(orders) => return self.carry(&orders),
            Order::Drop(addresses) => {
                self.netlink
                    .delete_added(self.places(addresses.iter().copied()))?;
                let addresses = BTreeSet::from_iter(addresses);
                self.netlink
                    .delete(|it| permitted(it) && addresses.contains(&it.address))?;
            }
            Order::Evict(copy) => {
                let place = (copy.address, copy.prefix, &copy.interface);
                self.netlink.delete(|it| {
                    permitted(it) && (it.address, it.prefix, &it.interface) == place
                })?;
            }
            Order::Probe(addresses) => {
                self.prober.answers()?;
                for (interface, addresses) in self.by_interface(addresses.into_iter()) {
                    self.prober.ask(interface, &addresses)?;
                }
            }
            Order::Listen => {
                outcome.answers = self.prober.answers()?;
                outcome
                    .answers
                    .retain(|it, _| self.allowed.contains_key(it));
            }
        }
        Ok(outcome)
    }

    fn carry(&self, orders: &[Carry]) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for batch in orders.chunks(BATCH) {
            self.add(batch, &mut outcome.refusals)?;
        }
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
        Ok(outcome)
    }

    fn add(&self, orders: &[Carry], refusals: &mut BTreeMap<IpAddr, String>) -> Result<()> {
        let now = clock::now();
        let (mut additions, mut latest_sends) = (Vec::new(), Vec::new());
        for &Carry {
            address, deadline, ..
        } in orders
        {
            let interface = self.allowed.get(&address);
            let interface = interface.with_context(|| format!("{address} is not a VIP"))?;
            if let Some(lifetime) = lifetime(deadline, now) {
                additions.push(Addition {
                    interface,
                    address,
                    lifetime,
                });
                latest_sends.push(send_by(deadline, lifetime));
            }
        }
        // Frozen between here and the kernel, this process would wake and overshoot a deadline.
        let _fuse = latest_sends
            .into_iter()
            .min()
            .map(Fuse::light)
            .transpose()?;
        for (
            answer,
            Addition {
                interface, address, ..
            },
        ) in self.netlink.add(&additions)?.into_iter().zip(additions)
        {
            if let Err(error) = answer {
                refusals.insert(
                    address,
                    format!("cannot add {address} to {interface}: {error}"),
                );
            }
        }
        Ok(())
    }

    /// Those of `addresses` that are a VIP's, each with its interface.
    fn places(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> impl Iterator<Item = (&str, IpAddr)> {
        addresses.filter_map(|it| Some((self.allowed.get(&it)?.as_str(), it)))
    }

    fn by_interface(&self, addresses: impl Iterator<Item = IpAddr>) -> BTreeMap<&str, Vec<IpAddr>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (interface, address) in self.places(addresses) {
            groups.entry(interface).or_default().push(address);
        }
        groups
    }
}
