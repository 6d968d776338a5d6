//! Runs the checks that poll. A check that follows an etcd key is part of the election.

mod probe;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::config::{Check, Cluster, Probe};
use crate::election::{Verdicts, check_id};
use crate::host::{clock, dpkg, systemd};
use crate::log;
use tally::{Sample, Tally};

/// Calls `changed` with a check's id whenever its verdict changes. Returns only if there are none.
pub async fn watch(
    cluster: &Cluster,
    me: &str,
    inherited: &Verdicts,
    changed: impl Fn(&str, bool),
) {
    // VIPs that have the same check share its samples.
    let mut distinct: BTreeMap<String, (&Check, BTreeSet<&str>)> = BTreeMap::new();
    for vip in cluster
        .vips
        .iter()
        .filter(|vip| vip.candidates.iter().any(|node| node == me))
    {
        for check in vip
            .checks
            .iter()
            .filter(|check| !matches!(check.probe, Probe::EtcdKey { .. }))
        {
            let (_, services) = distinct
                .entry(check_id(check))
                .or_insert((check, BTreeSet::new()));
            services.extend(vip.services.iter().map(String::as_str));
            if let Probe::Unit(unit) = &check.probe {
                services.insert(unit);
            }
        }
    }
    let changed = &changed;
    let each = distinct.iter().map(|(id, (check, services))| {
        poll(
            check,
            services,
            Tally::new(inherited.get(id).copied()),
            move |healthy| changed(id, healthy),
        )
    });
    join_all(each).await;
}

async fn poll(check: &Check, services: &BTreeSet<&str>, mut tally: Tally, changed: impl Fn(bool)) {
    let mut ticks = interval(check.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut passed_at = clock::uptime();
    loop {
        ticks.tick().await;
        let began = clock::uptime();
        let outcome = probe::sample(&check.probe, check.timeout).await;
        let excusable = tally.healthy != Some(false) && !matches!(check.probe, Probe::Link(_));
        let sample = match outcome {
            Ok(()) => {
                passed_at = began;
                Sample::Pass
            }
            Err(_) if excusable && is_restarting(services, passed_at).await => Sample::Excused,
            Err(_) => Sample::Fail,
        };
        if tally.record(check, sample, clock::now()) {
            match outcome {
                Ok(()) => log::info(format_args!("check {} passes", check.name)),
                Err(why) => log::warn(format_args!("check {} fails: {why:#}", check.name)),
            }
            changed(sample == Sample::Pass);
        }
    }
}

/// dpkg counts because some packages stop their service for as long as their upgrade takes.
async fn is_restarting(services: &BTreeSet<&str>, passed_at: Duration) -> bool {
    let restarting = async |unit: &&str| {
        systemd::state(unit)
            .await
            .is_some_and(|it| it.has_restarted_since(passed_at))
    };
    dpkg::is_at_work()
        || join_all(services.iter().map(restarting))
            .await
            .contains(&true)
}
