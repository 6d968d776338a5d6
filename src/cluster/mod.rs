//! The etcd cluster that `form = true` sets up, and its certificates.

pub mod certs;
pub mod form;
