//! The WireGuard unit runs this loop, which follows the daemon's reports.
//!
//! It runs in a process of its own, so that the daemon needs no access to WireGuard's keys and never
//! waits for an interface.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::control::{Follower, Request};
use crate::config::model::{Cluster, Mode, Vip};
use crate::sys::log;
use crate::sys::site::Site;
use crate::vip::election::Report;
use crate::vip::resource::wireguard::{remember, steer, sweep};

/// The peers are polled this often, as WireGuard does not tell when they change.
const REPAIR_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_EVERY: Duration = Duration::from_millis(100);

/// Follows the holders until SIGTERM, and then removes the addresses that the config has dropped.
pub async fn run(site: &Site) -> Result<()> {
    let mut stop = signal(SignalKind::terminate())?;
    let (cluster, me) = site.cluster_and_name()?;
    tokio::select! {
        failure = follow(&cluster, &me) => match failure? {},
        _ = stop.recv() => {}
    }
    // An upgrade that drops the last WireGuard VIP drops this unit too, so no successor cleans up.
    match site.config().map(|config| config.mode) {
        Ok(Mode::Cluster(now)) => sweep(now.node(&site.host).map(|it| (&now, &*it.name))).await,
        Ok(_) => sweep(None).await,
        // A config that cannot be read may still have the addresses, so they stay.
        Err(_) => Ok(()),
    }
}

/// Acts on each change of holder, and repairs what others change.
async fn follow(cluster: &Cluster, me: &str) -> Result<Infallible> {
    remember(cluster, me)?;
    let mut failures = Failures::default();
    let mut follower = None;
    let mut swept = false;
    loop {
        if !swept {
            let outcome = sweep(Some((cluster, me))).await;
            swept = outcome.is_ok();
            failures.note("former VIPs", outcome);
        }
        // The report is asked for afresh, so that nothing follows the last report of a frozen
        // daemon.
        let report = Request::Report.send().await.report().unwrap_or_default();
        for vip in &cluster.vips {
            for part in vip.parts.iter().filter(|it| it.wireguard) {
                if let Some(holder) = holder(&report, vip) {
                    failures.note(&part.name, steer(cluster, me, part, holder).await);
                }
            }
        }
        let _ = timeout(REPAIR_EVERY, next_report(&mut follower)).await;
    }
}

/// Returns when the daemon's report has changed, or a new daemon has come.
async fn next_report(follower: &mut Option<Follower>) {
    loop {
        if let Some(connected) = follower
            && connected.next().await.is_some()
        {
            return;
        }
        sleep(RECONNECT_EVERY).await;
        *follower = Follower::connect().await;
    }
}

/// Returns the holder of `vip`. A daemon that cannot reach etcd knows only who used to hold it, so
/// its report gives `None`.
fn holder<'a>(report: &'a Report, vip: &Vip) -> Option<&'a str> {
    let state = report.vips.iter().find(|it| it.name == vip.name)?;
    state.holder.as_deref().filter(|_| report.in_touch)
}

/// This keeps the last failure of each subject, so that it is logged once.
#[derive(Default)]
struct Failures(BTreeMap<String, String>);

impl Failures {
    fn note(&mut self, subject: &str, outcome: Result<()>) {
        let Err(error) = outcome else {
            self.0.remove(subject);
            return;
        };
        let line = format!("{subject}: {error:#}");
        if self.0.insert(subject.to_owned(), line.clone()).as_ref() != Some(&line) {
            log::warn(line);
        }
    }
}
