//! `holdfast force` has this node carry a VIP without quorum, and `holdfast unforce` ends that.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::sleep;

use super::{ask_daemon, await_report};
use crate::config::model::{Cluster, Mac, Vip};
use crate::names::DAEMON_UNIT;
use crate::sys::neighbours::Prober;
use crate::vip::daemon::control::Request;
use crate::vip::election::{Override, Report, VipReport};
use crate::vip::state::Flag;
use crate::vip::store::Store;

const PROBES: u32 = 3;
const ANSWER_WITHIN: Duration = Duration::from_millis(150);
/// The daemon first waits for `release_after` at most, and then needs no more than this.
const MARGIN: Duration = Duration::from_secs(5);

/// Returns once this node's kernel has `vip`. If it fails, nothing is forced.
pub async fn force(cluster: &Cluster, me: &str, vip: &Vip) -> Result<()> {
    let name = &vip.name;
    ensure!(
        vip.candidates.iter().any(|it| it == me),
        "{me} is not a candidate for {name}"
    );
    let store = Store::new(cluster, me);
    ensure!(
        store.read().await.is_err(),
        "etcd has its quorum, so the election decides\n  \
         fix: run `holdfast promote {name}`; `holdfast status` says what is in its way"
    );
    let report = ask_daemon(Request::Report).await?;
    let report = report.with_context(|| {
        format!("the daemon is not running\n  fix: run `systemctl start {DAEMON_UNIT}`")
    })?;
    let state = report.vip(&vip.name).with_context(|| {
        format!("the daemon runs an older config\n  fix: restart {DAEMON_UNIT}")
    })?;
    if let Some(peer) = &state.heard_from {
        bail!(
            "{peer} says that it carries {name}\n  fix: if it should not, switch it off or stop {DAEMON_UNIT} there"
        );
    }
    require_unanswered(vip, me).await?;

    let is_carried = |report: &Report| report.vip(name).is_some_and(|it| it.phase.is_carried());
    match begin(vip, cluster.timing.release_after() + MARGIN).await {
        Ok(report) if is_carried(&report) => Ok(()),
        Ok(_) => bail!("etcd has its quorum again, so the election decides"),
        Err(error) => end(name).await.and(Err(error)),
    }
}

/// Returns the names of those `vips` that were forced, once their addresses are gone.
pub async fn unforce<'a>(vips: &[&'a Vip]) -> Result<Vec<&'a str>> {
    let report = ask_daemon(Request::Report).await?;
    let forced = report.map_or_else(Flag::forced_vips, |it| it.forced);
    let mut ended = Vec::new();
    for vip in vips.iter().filter(|it| forced.contains(&it.name)) {
        end(&vip.name).await?;
        ended.push(vip.name.as_str());
    }
    Ok(ended)
}

/// Returns the report in which `vip` is carried by force, or is no longer forced.
async fn begin(vip: &Vip, limit: Duration) -> Result<Report> {
    let name = vip.name.clone();
    let granted = ask_daemon(Request::Force { vip: name }).await?;
    granted.context("the daemon does not answer")?;
    let is_carried = |it: &VipReport| {
        it.phase.is_carried() && it.phase.without_quorum() == Some(Override::Force)
    };
    let is_over = |report: &Report| {
        report.vip(&vip.name).is_some_and(is_carried) || !report.forced.contains(&vip.name)
    };
    await_report(Request::Report, limit, is_over).await
}

async fn end(vip: &str) -> Result<()> {
    let request = Request::Unforce {
        vip: vip.to_owned(),
    };
    if ask_daemon(request.clone()).await?.is_none() {
        Flag::forced(vip).set(false)?;
        // A daemon that has started meanwhile may have read the flag.
        ask_daemon(request).await?;
    }
    Ok(())
}

async fn require_unanswered(vip: &Vip, me: &str) -> Result<()> {
    let prober = Prober::open().context("cannot open a packet socket")?;
    for _ in 0..PROBES {
        for part in &vip.parts {
            prober.ask(part.interface.on(me), &Vec::from_iter(part.ips()))?;
        }
        sleep(ANSWER_WITHIN).await;
        let answers = prober.answers()?;
        if let Some((address, mac)) = answers.iter().find(|(it, _)| vip.addresses.contains(it)) {
            let mac = Mac(*mac);
            bail!(
                "another machine, {mac}, answers for {address}\n  fix: switch it off, or take the address off it"
            );
        }
    }
    Ok(())
}
