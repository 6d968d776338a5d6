//! This module runs the checks that poll. A check that follows an etcd key is part of the election.

mod http;
mod probe;
mod tally;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::config::model::{Check, Cluster, Probe};
use crate::sys::{clock, dpkg, log, systemd};
use crate::vip::placement::{Verdicts, check_id};
use crate::vip::runner::Client;
use crate::vip::vips_for;
pub use probe::{NeighbourSockets, Sampler};
use tally::{Sample, Tally};
pub use tls::provider;

pub enum Change {
    Verdict(bool),
    /// This says why the check's failing samples do not count, or with `None` that they do again.
    Excuse(Option<String>),
    /// This says why no sample can be taken, or with `None` that one can again.
    Obstacle(Option<String>),
}

/// Calls `changed` with a check's id whenever something about it changes. It returns only if this
/// node has no checks.
pub async fn watch(
    cluster: &Cluster,
    me: &str,
    sockets: NeighbourSockets,
    inherited: &Verdicts,
    changed: impl Fn(&str, Change),
) {
    // VIPs that have the same check share its samples.
    let mut distinct: BTreeMap<String, (&Check, BTreeSet<&str>)> = BTreeMap::new();
    for vip in vips_for(cluster, me) {
        let is_polled = |check: &&Check| !matches!(check.probe, Probe::EtcdKey { .. });
        for check in vip.checks.iter().filter(is_polled) {
            let (_, services) = distinct
                .entry(check_id(check))
                .or_insert((check, BTreeSet::new()));
            services.extend(vip.services.iter().map(String::as_str));
            if let Probe::Unit(unit) = &check.probe {
                services.insert(unit);
            }
        }
    }
    let (changed, sampler) = (&changed, &Sampler::new(cluster, me, sockets));
    let each = distinct.iter().map(|(id, (check, services))| {
        let tally = Tally::new(inherited.get(id).copied());
        poll(sampler, check, services, tally, move |it| changed(id, it))
    });
    join_all(each).await;
}

async fn poll(
    sampler: &Sampler<'_>,
    check: &Check,
    services: &BTreeSet<&str>,
    mut tally: Tally,
    changed: impl Fn(Change),
) {
    let mut ticks = interval(check.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut passed_at = clock::uptime();
    let (mut shown, mut obstacle) = (None, None);
    let mut runner = Client::default();
    loop {
        ticks.tick().await;
        let began = clock::uptime();
        let outcome = sampler.sample(check, &mut runner).await;
        let unable = outcome.as_ref().err().filter(|it| it.is_unable);
        let unable = unable.map(|it| it.cause.clone());
        let is_link = matches!(check.probe, Probe::Link(_) | Probe::Neighbour { .. });
        let mut excuse = None;
        if outcome.is_ok() {
            passed_at = began;
        } else if tally.healthy != Some(false) && !is_link {
            excuse = find_excuse(services, passed_at).await;
        }
        let sample = match (&outcome, &excuse) {
            (Ok(_), _) => Sample::Pass,
            (Err(_), Some(_)) => Sample::Excused,
            (Err(_), None) => Sample::Fail,
        };
        let now = clock::now();
        if tally.record(check, sample, now) {
            match outcome {
                Ok(_) => log::info(format_args!("check {} passes", check.name)),
                Err(why) => log::warn(format_args!("check {} fails: {why}", check.name)),
            }
            changed(Change::Verdict(sample == Sample::Pass));
        }
        // A file that is missing for a moment, as during its package's upgrade, is no problem.
        let unable = unable.filter(|_| tally.healthy == Some(false));
        if unable != obstacle {
            obstacle.clone_from(&unable);
            changed(Change::Obstacle(unable));
        }
        excuse.take_if(|_| !tally.is_in_grace(check, now));
        if excuse != shown {
            if let Some(why) = &excuse {
                log::info(format_args!(
                    "check {} is excused for now: {why}",
                    check.name
                ));
            }
            shown.clone_from(&excuse);
            changed(Change::Excuse(excuse));
        }
    }
}

/// Returns a reason for which a failing sample need not count, if there is one.
async fn find_excuse(services: &BTreeSet<&str>, passed_at: Duration) -> Option<String> {
    let state = async |&unit: &&str| systemd::state(unit).await;
    let states = join_all(services.iter().map(state)).await;
    let known = services.iter().zip(&states);
    let mut known = known.filter_map(|(unit, it)| Some((unit, it.as_ref()?)));
    let has_crashed = known.clone().any(|(_, it)| it.has_crashed());
    if let Some((unit, _)) = known.find(|(_, it)| it.has_restarted_since(passed_at)) {
        return Some(format!("{unit} is restarting"));
    }
    // Some packages stop their service for as long as their upgrade takes. They do not crash it.
    (!has_crashed && dpkg::is_installing()).then(|| "dpkg is installing packages".to_owned())
}
