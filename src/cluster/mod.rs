//! Sets up the etcd cluster that `form = true` asks for, and makes its certificates.

pub mod certs;
pub mod form;
