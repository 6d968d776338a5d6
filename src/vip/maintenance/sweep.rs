//! These functions remove addresses with no daemon's help. Removing one can never break single
//! holder.

use anyhow::{Context, Result};

use crate::config::model::Cluster;
use crate::sys::log;
use crate::sys::netlink::{self, Netlink};
use crate::sys::network::{Network, Placed};
use crate::sys::routes::Tables;
use crate::vip::daemon::control::Request;
use crate::vip::resource::packets::macs::VirtualMac;
use crate::vip::resource::packets::{filters, reception};
use crate::vip::resource::routing::{self, Change, Routing, Wanted};

/// Removes the addresses, MACs and routes that a daemon would, unless a daemon answers. This is `holdfast audit`.
pub async fn audit(cluster: &Cluster, me: &str) -> Result<()> {
    if Request::Report.send().await.is_answer() {
        return Ok(());
    }
    let places = cluster.places(me);
    let network = listing()?;
    remove(|placed| placed.offence(places.get(&placed.address), &network))?;
    let network = listing()?;
    let (netlink, carried) = (Netlink::open()?, network.bounded());
    for mac in VirtualMac::all(cluster, me) {
        if !mac.is_among(&carried) {
            // An interface that is absent, or refuses such entries, has none.
            let _ = reception::listen(&netlink, &mac, false);
        }
    }
    keep_routes(&routing::wanted(&routing::paths(cluster, me), &network))
}

pub fn remove_marked() -> Result<()> {
    remove(|placed| placed.marked.then_some("holdfast is stopping"))
}

/// Removes holdfast's addresses, its routes and then its fence, unless a daemon is in charge of them.
pub async fn clear() -> Result<()> {
    if Request::Report.send().await.is_answer() {
        return Ok(());
    }
    remove_marked()?;
    keep_routes(&[])?;
    filters::clear(&Netlink::open()?)
}

/// Returns the addresses on this node that holdfast added.
pub fn carried() -> Result<Vec<Placed>> {
    let mut addresses = listing()?.addresses;
    addresses.retain(|placed| placed.marked);
    Ok(addresses)
}

fn listing() -> Result<Network> {
    netlink::network().context("cannot list the addresses")
}

/// Removes each route and rule of holdfast's that is not `wanted`.
fn keep_routes(wanted: &[Wanted]) -> Result<()> {
    let log_removal = |change| {
        if let Change::Deleted = change {
            log::warn("removed a route or rule of a VIP that is not here");
        }
    };
    let kept = Routing(Tables::open()?).reconcile(wanted, log_removal);
    kept.context("cannot remove a route")
}

fn remove(reason: impl Fn(&Placed) -> Option<&'static str>) -> Result<()> {
    let removed = Netlink::open()?.delete(|placed| reason(placed).is_some());
    for placed in removed.context("cannot remove an address")? {
        let why = reason(&placed).unwrap_or_default();
        log::warn(format_args!(
            "removed {} from {}: {why}",
            placed.address, placed.interface
        ));
    }
    Ok(())
}
