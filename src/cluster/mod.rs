//! Sets up the etcd cluster that `form = true` asks for, makes its certificates, and repairs it.

pub mod backup;
pub mod certs;
mod database;
mod disk;
pub mod form;
mod founding;
mod local;
pub mod membership;
mod origin;
pub mod restore;
mod roster;
mod shrink;
mod state;
