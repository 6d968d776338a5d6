//! Sets up the etcd cluster that `form = true` asks for, makes its certificates, and repairs it.

pub mod backup;
pub mod certs;
pub mod form;
mod local;
pub mod membership;
pub mod restore;
mod roster;
mod shrink;
