//! Keeps each WireGuard VIP in its holder's AllowedIPs.
//!
//! This runs apart from the daemon, which so needs no access to WireGuard's keys and never waits
//! for an interface.

mod device;
mod kernel;
mod plan;
mod record;
mod userspace;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

pub use device::peers;
pub use plan::{Peer, peer_of};

use crate::config::{Cluster, Vip};
use crate::sys::log;
use crate::vip::daemon::control::{Follower, Request};
use crate::vip::election::Report;
use plan::Key;
use record::Entries;

/// WireGuard does not tell when its peers change.
const REPAIR_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_EVERY: Duration = Duration::from_millis(100);

/// Acts on each change of holder, and repairs what others change.
pub async fn follow(cluster: &Cluster, me: &str) -> Result<Infallible> {
    let wanted = entries(Some(cluster));
    record::save(&record::load() | &wanted)?;
    let mut complaints = Complaints::default();
    let mut follower = None;
    let mut swept = false;
    loop {
        if !swept {
            let outcome = sweep(Some(cluster)).await;
            swept = outcome.is_ok();
            complaints.note("former VIPs", outcome);
        }
        // Asked afresh, so that the last word of a frozen daemon is not acted on.
        let report = Request::Report.send().await.report().unwrap_or_default();
        for vip in cluster.vips.iter().filter(|vip| vip.wireguard) {
            if let Some(holder) = holder(&report, vip) {
                complaints.note(&vip.name, steer(cluster, me, vip, holder).await);
            }
        }
        let _ = timeout(REPAIR_EVERY, news(&mut follower)).await;
    }
}

/// Returns when the daemon's report has changed, or a new daemon has come.
async fn news(follower: &mut Option<Follower>) {
    loop {
        if let Some(connected) = follower
            && connected.next().await.is_some()
        {
            return;
        }
        sleep(RECONNECT_EVERY).await;
        *follower = Follower::connect().await;
    }
}

/// Takes from the peers every address that holdfast steered and `cluster` no longer has.
pub async fn sweep(cluster: Option<&Cluster>) -> Result<()> {
    let (recorded, wanted) = (record::load(), entries(cluster));
    for (interface, address) in &recorded - &wanted {
        if device::exists(&interface) {
            let peers = peers(&interface).await?;
            if place(&interface, &peers, address, None).await? {
                log::info(format_args!(
                    "removed {address}, no longer a VIP, from the peers of {interface}"
                ));
            }
        }
    }
    record::save(&recorded & &wanted)
}

fn entries(cluster: Option<&Cluster>) -> Entries {
    let vips = cluster.into_iter().flat_map(|cluster| &cluster.vips);
    vips.filter(|vip| vip.wireguard)
        .flat_map(|vip| vip.addresses.iter().map(|&it| (vip.interface.clone(), it)))
        .collect()
}

/// A daemon that has lost touch with etcd knows only who held it.
fn holder<'a>(report: &'a Report, vip: &Vip) -> Option<&'a str> {
    let state = report.vips.iter().find(|it| it.name == vip.name)?;
    state.holder.as_deref().filter(|_| report.in_touch)
}

async fn steer(cluster: &Cluster, me: &str, vip: &Vip, holder: &str) -> Result<()> {
    let (name, interface) = (&vip.name, &vip.interface);
    let node = cluster.nodes.iter().find(|node| node.name == holder);
    let node =
        node.with_context(|| format!("its holder, {holder}, is not in this node's config"))?;
    let peers = peers(interface).await?;
    let target = (holder != me).then(|| peer_of(node, &peers)).transpose();
    // With no way to the holder, the address still must not stay with a peer that has lost it.
    let to = *target.as_ref().unwrap_or(&None);
    for &address in &vip.addresses {
        if place(interface, &peers, address, to).await? {
            let peer = to.map_or("no peer".to_owned(), |key| format!("peer {key}"));
            log::info(format_args!(
                "{name}: {holder} holds it, so {address} is now with {peer} of {interface}"
            ));
        }
    }
    target.map(drop).map_err(|missing| {
        anyhow!(
            "cannot reach its holder through {interface}: {missing}; {}",
            missing.fix()
        )
    })
}

/// Returns whether anything had to change.
async fn place(interface: &str, peers: &[Peer], address: IpAddr, to: Option<Key>) -> Result<bool> {
    let edits = plan::edits(peers, address, to);
    if !edits.is_empty() {
        device::apply(interface, &edits).await?;
    }
    Ok(!edits.is_empty())
}

/// What is wrong with each subject, so that it is logged once.
#[derive(Default)]
struct Complaints(BTreeMap<String, String>);

impl Complaints {
    fn note(&mut self, subject: &str, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.0.remove(subject);
            return;
        };
        let line = format!("{subject}: {error:#}");
        if self.0.insert(subject.to_owned(), line.clone()).as_ref() != Some(&line) {
            log::warn(line);
        }
    }
}
