//! Virtual IPs and etcd quorum that survive `apt full-upgrade`.
//!
//! The `holdfast` binary is the supported interface. `docs/architecture.md` maps the modules.

mod certs;
pub mod cli;
pub mod config;
mod daemon;
mod election;
mod etcd;
mod form;
#[cfg(test)]
mod fuzz;
mod gate;
mod health;
mod host;
mod import;
mod inspect;
mod log;
mod moment;
mod node;
mod packaging;
#[cfg(test)]
mod seeds;
#[cfg(test)]
mod story;
mod unit_file;
mod wireguard;
