//! The virtual IPs: who may carry them, who should, and the daemon that does.

pub mod daemon;
pub mod election;
mod health;
mod lease;
pub mod maintenance;
mod placement;
#[cfg(test)]
mod sim;
pub mod store;
pub mod wireguard;
