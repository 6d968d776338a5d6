//! These modules decide who may and who should carry each virtual IP, and then carry it.

pub mod daemon;
pub mod election;
pub mod health;
mod lease;
pub mod maintenance;
mod placement;
pub mod resource;
pub mod runner;
#[cfg(test)]
mod sim;
pub mod state;
pub mod store;

pub use lease::LONGEST_WAIT;
pub use placement::{STOP_TIMEOUT, follows_a_key};

use crate::config::model::{Cluster, Vip};

/// Returns the VIPs for which `node` is a candidate.
pub fn vips_for<'a>(cluster: &'a Cluster, node: &str) -> impl Iterator<Item = &'a Vip> {
    let vips = cluster.vips.iter();
    vips.filter(move |vip| vip.candidates.iter().any(|it| it == node))
}
