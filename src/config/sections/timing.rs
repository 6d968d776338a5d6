//! Reads the durations of the election from `[cluster]`.

use std::net::IpAddr;
use std::time::Duration;

use crate::config::error::Fault;
use crate::config::model::{Takeover, Timing, UnsafeTiming};
use crate::config::reader::{Table, Value};

pub(super) fn parse(cluster: &Table, tiebreaker: Option<IpAddr>) -> Timing {
    let given = cluster.get("timing").map_or(Some(Timing::LAN), timing);
    let timing = given.unwrap_or(Timing::LAN);
    let after = cluster.get("takeover").and_then(|it| after(it, given));
    timing.with_takeover(Takeover {
        after: after.unwrap_or(timing.takeover().after),
        port: cluster.whole("port").unwrap_or_default(),
        tiebreaker,
    })
}

/// `timing` is `None` if it is faulty, and then sets no limit.
fn after(value: Value, timing: Option<Timing>) -> Option<Duration> {
    let after = value.duration()?;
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

fn timing(value: Value) -> Option<Timing> {
    if !value.is_table() {
        return value.keyword(|text| match text {
            "lan" => Ok(Timing::LAN),
            "wan" => Ok(Timing::WAN),
            "fast" => Ok(Timing::FAST),
            _ => Err(Fault::new(
                format!("{text:?} is not a timing profile"),
                "write \"lan\", \"wan\", \"fast\", or a table of renew_every, release_after and lease_ttl",
            )),
        });
    }
    let table = value.table()?;
    let [renew_every, release_after, lease_ttl] = ["renew_every", "release_after", "lease_ttl"]
        .map(|key| match table.get(key) {
            // A default in place of a faulty value could make the others look unsafe.
            Some(value) => value.duration(),
            None => Some(table.duration(key)),
        });
    let broken = match Timing::new(renew_every?, release_after?, lease_ttl?) {
        Ok(timing) => return Some(timing),
        Err(broken) => broken,
    };
    let (key, fix) = match broken {
        UnsafeTiming::RenewTooOften => (
            "renew_every",
            format!("at least \"{:?}\"", Timing::SHORTEST_RENEWAL),
        ),
        UnsafeTiming::ReleaseTooLate => (
            "release_after",
            format!("at most \"{:?}\"", Timing::LONGEST_RELEASE),
        ),
        UnsafeTiming::ReleaseTooSoon { least } if least > Timing::LONGEST_RELEASE => {
            ("renew_every", "a shorter time, such as \"1s\"".into())
        }
        UnsafeTiming::ReleaseTooSoon { least } => (
            "release_after",
            format!("at least \"{least:?}\", or shorten renew_every"),
        ),
        UnsafeTiming::BadLease { least } => (
            "lease_ttl",
            format!("whole seconds, at least \"{least:?}\""),
        ),
    };
    let culprit = table.get(key).or(table.get("renew_every")).unwrap_or(value);
    culprit.reject(Fault::new(
        format!("unsafe timing: {broken}"),
        format!("set {key} to {fix}"),
    ))
}
