//! The WireGuard unit runs this loop, which follows the daemon's reports.
//!
//! It runs in a process of its own, so that the daemon needs no access to WireGuard's keys and never
//! waits for an interface.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::control::Request;
use super::supervisor::follow::{Heard, follow};
use crate::config::model::{Cluster, Mode, Vip};
use crate::sys::log;
use crate::sys::site::Site;
use crate::vip::election::Report;
use crate::vip::resource::wireguard::{remember, steer, sweep};

/// The peers are polled this often, as WireGuard does not tell when they change.
const REPAIR_EVERY: Duration = Duration::from_secs(1);

/// Follows the holders until SIGTERM, and then removes the addresses that the config has dropped.
pub async fn run(site: &Site) -> Result<()> {
    let mut stop = signal(SignalKind::terminate())?;
    let (cluster, me) = site.cluster_and_name()?;
    tokio::select! {
        failure = follow_holders(&cluster, &me) => match failure? {},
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
async fn follow_holders(cluster: &Cluster, me: &str) -> Result<Infallible> {
    remember(cluster, me)?;
    let mut failures = BTreeMap::<String, log::Once>::new();
    let mut note = |subject: &str, result: Result<()>| {
        let failure = result.err().map(|it| format!("{subject}: {it:#}"));
        failures
            .entry(subject.to_owned())
            .or_default()
            .warn(failure);
    };
    let mut has_swept = false;
    let repair = async |_: &Heard| {
        if !has_swept {
            let swept = sweep(Some((cluster, me))).await;
            has_swept = swept.is_ok();
            note("former VIPs", swept);
        }
        // The report is asked for afresh, so that nothing follows the last report of a frozen
        // daemon.
        let report = Request::Report.send().await.report().unwrap_or_default();
        for vip in &cluster.vips {
            for part in vip.parts.iter().filter(|it| it.wireguard) {
                if let Some(holder) = holder(&report, vip) {
                    note(&part.name, steer(cluster, me, part, holder).await);
                }
            }
        }
        Ok(REPAIR_EVERY)
    };
    follow(None, repair).await
}

/// Returns the holder of `vip`. A daemon that cannot reach etcd knows only who used to hold it, so
/// its report gives `None`.
fn holder<'a>(report: &'a Report, vip: &Vip) -> Option<&'a str> {
    let state = report.vip(&vip.name)?;
    state.holder.as_deref().filter(|_| report.in_touch)
}
