//! The only process with capabilities. It reads no file and nothing from the network.
//!
//! Its first line of input fixes which addresses it may touch, and is sent before the daemon has
//! spoken to anyone. Each later line is an [`Order`], answered by one line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, Write};
use std::net::IpAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::{prctl, signal::Signal};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::config::Cluster;
use crate::election::{Carry, Placed, lifetime, owners, send_by};
use crate::host::announce::Announcer;
use crate::host::clock::{self, Fuse};
use crate::host::netlink::Netlink;
use crate::log;

/// The only argument that the daemon gives it.
pub const COMMAND: &str = "helper";

/// A helper that takes longer is frozen. Under `lan` timing its successor is still in time.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Carry(Vec<Carry>),
    Drop(Vec<IpAddr>),
    Evict(Placed),
}

/// The addresses that the kernel would not add, each with the reason.
pub type Refusals = Vec<(IpAddr, String)>;

/// The interface of each configured address.
type Charter = BTreeMap<IpAddr, String>;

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
        let charter: Charter = owners
            .map(|(address, vip)| (address, vip.interface.clone()))
            .collect();
        helper.send(&charter).await?;
        Ok(helper)
    }

    /// Returns once the kernel has acknowledged every part of the order.
    pub async fn order(&mut self, order: &Order) -> Result<Refusals> {
        let exchange = async {
            self.send(order).await?;
            let line = self
                .replies
                .next_line()
                .await?
                .context("the helper has died")?;
            Ok(serde_json::from_str(&line)?)
        };
        timeout(PATIENCE, exchange)
            .await
            .context("the helper does not answer")?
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
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    runtime?.block_on(serve())
}

async fn serve() -> Result<()> {
    prctl::set_name(c"holdfast-helper")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let netlink = Netlink::open().context("cannot open a netlink socket")?;
    let announcer = Announcer::open().context("cannot open a packet socket")?;
    // Nothing else runs here between orders, so reading may block.
    let mut lines = std::io::stdin().lock().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let charter: Charter = serde_json::from_str(&first?)?;
    let permitted = |placed: &Placed| placed.marked || charter.contains_key(&placed.address);
    for line in lines {
        let mut refusals = Refusals::new();
        match serde_json::from_str(&line?)? {
            Order::Carry(orders) => {
                refusals = carry(&netlink, &announcer, &charter, &orders).await?
            }
            Order::Drop(addresses) => {
                netlink
                    .delete(|it| permitted(it) && addresses.contains(&it.address))
                    .await?;
            }
            Order::Evict(copy) => {
                let place = (copy.address, copy.prefix, &copy.interface);
                netlink
                    .delete(|it| permitted(it) && (it.address, it.prefix, &it.interface) == place)
                    .await?;
            }
        }
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&refusals)?)?;
    }
    Ok(())
}

async fn carry(
    netlink: &Netlink,
    announcer: &Announcer,
    charter: &Charter,
    orders: &[Carry],
) -> Result<Refusals> {
    let mut refusals = Refusals::new();
    let mut announcements: BTreeMap<&str, Vec<IpAddr>> = BTreeMap::new();
    for &Carry {
        address,
        deadline,
        announce,
    } in orders
    {
        let interface = charter
            .get(&address)
            .with_context(|| format!("{address} is not a VIP"))?;
        let Some(lifetime) = lifetime(deadline, clock::now()) else {
            continue;
        };
        // Frozen between here and the kernel, this process would wake and overshoot the deadline.
        let _fuse = Fuse::light(send_by(deadline, lifetime))?;
        match netlink.add(interface, address, lifetime).await {
            Ok(()) if announce => announcements.entry(interface).or_default().push(address),
            Ok(()) => {}
            Err(error) => refusals.push((
                address,
                format!("cannot add {address} to {interface}: {error}"),
            )),
        }
    }
    // A late announcement would point clients away from the next holder.
    let earliest = orders.iter().map(|order| order.deadline).min();
    if earliest.is_some_and(|deadline| clock::now() < deadline) {
        for (interface, addresses) in announcements {
            if let Err(error) = announcer.announce(interface, &addresses) {
                log::warn(format_args!("cannot announce on {interface}: {error}"));
            }
        }
    }
    Ok(refusals)
}
