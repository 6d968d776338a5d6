//! Virtual IPs and etcd quorum that survive `apt full-upgrade`.
//!
//! The `holdfast` binary is the supported interface. `docs/contributing/architecture.md` maps the modules.

pub mod cli;
mod cluster;
pub mod config;
mod doctor;
mod etcd;
mod gate;
mod import;
mod names;
mod package;
mod plan;
mod rehearse;
mod sys;
#[cfg(test)]
mod testing;
mod vip;
