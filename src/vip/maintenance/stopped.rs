//! `holdfast stopped` is the daemon's `ExecStopPost`. It decides what the daemon's end means for
//! the addresses.

use anyhow::{Context, Result};

use super::sweep;
use crate::names::DAEMON_UNIT;
use crate::sys::site::Site;
use crate::sys::systemd::{self, Job};
use crate::sys::{log, priority};
use crate::vip::daemon;
use crate::vip::resource::hooks;
use crate::vip::vips_for;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Restart,
    /// Nothing is renewed, so a daemon that keeps crashing loses its VIPs.
    Crash,
    Stop,
}

pub async fn stopped(site: &Site) -> Result<()> {
    // The daemon reports a bad config. Here it only limits what can be done.
    let cluster = site.cluster().ok();
    let (cluster, host) = (cluster.as_ref(), site.host.as_str());
    let result = std::env::var("SERVICE_RESULT").ok();
    let node = cluster.and_then(|cluster| cluster.node(host));
    let me = node.map_or(host, |node| &node.name);
    let ending = match ending(systemd::job(DAEMON_UNIT).await, result.as_deref()) {
        // An upgrade has taken this node out of the config, so no daemon will follow.
        Ending::Restart if cluster.is_some() && node.is_none() => Ending::Stop,
        // The heir would not wait for the next daemon. Since this takes the heir off, a daemon that
        // keeps crashing gains only one renewal.
        Ending::Crash if daemon::counts_on_promises()? => Ending::Restart,
        ending => ending,
    };
    let outcome = match (ending, cluster) {
        (Ending::Crash, _) | (Ending::Restart, None) => return Ok(()),
        (Ending::Stop, None) => sweep::clear().await,
        (Ending::Restart, Some(cluster)) => daemon::renew_once(cluster, me)
            .await
            .context("no last renewal; the addresses keep the lifetime that they have"),
        (Ending::Stop, Some(cluster)) => daemon::leave(cluster, me)
            .await
            .context("claims not released; peers will wait them out"),
    };
    // An error here does not fail the unit, because the kernel's deadline keeps single holder
    // anyway.
    outcome.unwrap_or_else(log::warn_of);
    if ending == Ending::Stop {
        priority::give_up();
        let own = cluster.iter().flat_map(|it| vips_for(it, me));
        hooks::stop(&Vec::from_iter(own.flat_map(|it| &it.parts)), me).await?;
    }
    Ok(())
}

/// `result` is `$SERVICE_RESULT`, which only systemd sets.
fn ending(job: Option<Job>, result: Option<&str>) -> Ending {
    match (job, result) {
        (Some(Job::Stop), _) => Ending::Stop,
        (Some(Job::Restart), _) => Ending::Restart,
        // A stop mistaken for a restart costs seconds. The reverse would break hitless upgrade.
        (None, Some("success")) => Ending::Restart,
        (_, Some(_)) | (Some(Job::Other), None) => Ending::Crash,
        (_, None) => Ending::Stop,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_decides_even_if_the_daemon_had_to_be_killed() {
        assert_eq!(ending(Some(Job::Stop), Some("timeout")), Ending::Stop);
        assert_eq!(ending(Some(Job::Restart), Some("timeout")), Ending::Restart);
    }

    #[test]
    fn a_daemon_that_ends_unasked_or_fails_to_start_earns_no_renewal() {
        assert_eq!(ending(Some(Job::None), Some("signal")), Ending::Crash);
        assert_eq!(ending(Some(Job::None), Some("success")), Ending::Crash);
        assert_eq!(ending(Some(Job::Other), Some("exit-code")), Ending::Crash);
    }

    #[test]
    fn when_systemd_cannot_be_asked_the_address_stays() {
        assert_eq!(ending(None, Some("success")), Ending::Restart);
        assert_eq!(ending(None, Some("signal")), Ending::Crash);
    }
}
