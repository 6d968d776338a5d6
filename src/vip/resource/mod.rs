//! A resource is something that moves with a VIP: its addresses, routes, virtual MAC, units and
//! hooks, and its entries in WireGuard's peers.
//!
//! A resource does not know why something is wanted: that comes from the election, by way of the
//! daemon. Each change must be safe to repeat, as the process may die before it can tell.

pub mod addresses;
pub mod hooks;
pub mod packets;
pub mod routing;
pub mod units;
pub mod wireguard;
