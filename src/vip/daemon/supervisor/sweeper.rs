//! Removes the routes and rules of a VIP whose addresses the kernel has expired. They have no
//! lifetime of their own, and whatever freezes or kills the daemon does the same to its helper.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::sys::monitor::Monitor;
use crate::sys::routes::Tables;
use crate::sys::{log, netlink, thread};
use crate::vip::resource::routing::{self, Paths, Routing};

/// A daemon that runs has done the same work by then, and a handover has had the processor.
const HEAD_START: Duration = Duration::from_millis(100);

/// The sweeper has a thread, so that a slow systemd cannot delay it.
pub struct Sweeper(watch::Sender<Vec<Paths>>);

impl Sweeper {
    pub fn start() -> Result<Self> {
        let (sender, paths) = watch::channel(Vec::new());
        thread::spawn_async("holdfast-sweeper", async move || {
            if let Err(error) = run(paths).await {
                // systemd starts the supervisor again, and shows that it has failed.
                log::warn(format_args!(
                    "cannot follow the kernel's addresses: {error:#}"
                ));
                std::process::exit(1);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn follow(&self, paths: Vec<Paths>) {
        self.0.send_replace(paths);
    }
}

/// A change of routes wakes nothing here, so a daemon with another config is never fought.
async fn run(mut configured: watch::Receiver<Vec<Paths>>) -> Result<()> {
    let (monitor, routing) = (Monitor::open(false, false)?, Routing(Tables::open()?));
    loop {
        let paths = configured.borrow_and_update().clone();
        if !paths.is_empty() {
            sleep(HEAD_START).await;
            if let Err(error) = sweep(&routing, &paths) {
                log::warn(format_args!("{error:#}"));
            }
        }
        tokio::select! {
            changed = monitor.changed(), if !paths.is_empty() => drop(changed?),
            changed = configured.changed() => if changed.is_err() {
                return Ok(());
            },
        }
    }
}

fn sweep(routing: &Routing, paths: &[Paths]) -> Result<()> {
    // In this order, the routes of a VIP that arrives in between are not taken for leftovers.
    let listed = routing.list().context("cannot list the routes")?;
    let network = netlink::network().context("cannot list the addresses")?;
    for it in routing::leftovers(paths, &network, &listed) {
        let removed = routing.delete(&it.entry);
        removed.with_context(|| format!("{}: cannot remove {}", it.vip, it.words))?;
        log::warn(format_args!(
            "{}: removed {}, which had outlasted its address",
            it.vip, it.words
        ));
    }
    Ok(())
}
