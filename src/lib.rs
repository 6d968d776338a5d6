//! Virtual IPs and etcd quorum that survive `apt full-upgrade`.
//!
//! The `holdfast` binary is the supported interface. `docs/architecture.md` maps the modules.

pub mod config;
