//! Reads `takeover` and `port` in `[cluster]`, and judges `tiebreaker`.

use std::time::Duration;

use super::error::Fault;
use super::limits::MAX_TIEBREAKER_VIPS;
use super::reader::Table;
use super::{Takeover, Timing};

/// `timing` is `None` if it is faulty, and then sets no limit.
pub(super) fn parse(cluster: &Table, timing: Option<Timing>) -> Takeover {
    let default = timing.unwrap_or(Timing::LAN).takeover();
    // The daemon has no privileges, so it cannot bind a lower port.
    let port = cluster.get("port").and_then(|it| it.whole(1024..=65535));
    Takeover {
        after: after(cluster, timing).unwrap_or(default.after),
        port: port.unwrap_or(default.port),
        ..default
    }
}

fn after(cluster: &Table, timing: Option<Timing>) -> Option<Duration> {
    let value = cluster.get("takeover")?;
    let after = value.duration(Duration::ZERO..=Duration::MAX)?;
    if after < Takeover::SHORTEST {
        return value.reject(Fault::new(
            "takeover is so short that a moment's delay would move a VIP",
            format!("set it to at least \"{:?}\"", Takeover::SHORTEST),
        ));
    }
    if let Some(longest) = timing.map(|it| it.release_after() / 2)
        && after > longest
    {
        return value.reject(Fault::new(
            "takeover is more than half of release_after",
            format!(
                "set it to at most \"{:?}\", or choose a longer timing; a bare number counts seconds",
                Duration::from_millis(longest.as_millis() as u64)
            ),
        ));
    }
    Some(after)
}

/// Returns why a cluster of this many nodes and VIPs cannot have a tiebreaker, if it cannot.
pub(super) fn why_no_tiebreaker(nodes: usize, vips: usize) -> Option<Fault> {
    let (what, fix) = if nodes != 2 {
        (
            format!("`tiebreaker` is for exactly two nodes, and this config has {nodes}"),
            "remove it; three etcd members can lose one and need no tiebreaker",
        )
    } else if vips > MAX_TIEBREAKER_VIPS {
        (
            format!("this config has {vips} VIPs, and `tiebreaker` allows {MAX_TIEBREAKER_VIPS}"),
            "put several addresses in one VIP, or replace it with an [[etcd.witness]]",
        )
    } else {
        return None;
    };
    Some(Fault::new(what, fix))
}
