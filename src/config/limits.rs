//! These limits bound the size of one config.

use std::time::Duration;

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_NODES: usize = 256;
pub const MAX_ENDPOINTS: usize = 64;
/// This counts the addresses of all the VIPs together.
pub const MAX_ADDRESSES: usize = 1024;
/// This counts the addresses of a VIP and of those that follow it.
pub const MAX_VIP_ADDRESSES: usize = 32;
/// This counts the services behind all the VIPs together.
pub const MAX_VIP_SERVICES: usize = 256;
/// One VIP may have this many checks, and as many hooks, routes, rules and units to run.
pub const MAX_ENTRIES: usize = 32;
/// Each followed key is read in every transaction, and etcd limits those to 128 operations.
pub const MAX_FOLLOWED_KEYS: usize = 16;
pub const MAX_SERVICES: usize = 256;
/// Without quorum, a node probes the link for each VIP many times a second.
pub const MAX_TIEBREAKER_VIPS: usize = 64;
/// This counts the routes and rules of all the VIPs together.
pub const MAX_ROUTES: usize = 1024;
pub const MAX_TRIGGERS: usize = 64;
pub const MAX_COMMAND_WORDS: usize = 256;
pub const LONGEST_DEBOUNCE: Duration = Duration::from_secs(60);
