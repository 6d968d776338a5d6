//! `holdfast.toml` as validated types. No other module sees the raw text.

mod model;
mod timing;

pub use model::{Cluster, Config, Etcd, Keepalived, Member, Mode, Node, OnRestart, Vip};
pub use timing::Timing;
