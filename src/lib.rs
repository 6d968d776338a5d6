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
mod gate;
mod health;
mod host;
mod import;
mod inspect;
mod log;
mod moment;
#[cfg(test)]
mod mutation;
mod node;
mod packaging;
mod unit_file;
mod wireguard;
