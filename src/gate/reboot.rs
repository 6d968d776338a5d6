//! `holdfast reboot` and `holdfast rebooted` let one node reboot at a time, and the next only when
//! the last is back.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep};

use super::reboot_intent::RebootIntent;
use super::{Gate, Turn, Verdict};
use crate::config::model::Cluster;
use crate::etcd::{Lock, Purpose, Stored};
use crate::names::REBOOTED_UNIT;
use crate::sys::log::{self, Once};
use crate::sys::privileges::require_root;
use crate::sys::service::{Unit, systemctl};
use crate::sys::site::{Mismatch, Site};
use crate::sys::{dpkg, kernel, systemd};
use crate::vip::daemon::control::{DrainCause, Request};
use crate::vip::election::VipReport;
use crate::vip::maintenance::{ask_daemon, drain, resign};
use crate::vip::state::Flag;

const REBOOT_REQUIRED: &str = "/run/reboot-required";
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A reboot that was asked for and has not begun after this long is taken to be cancelled.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Conditions {
    /// The node reboots only if a package has asked for that, or a new kernel is installed.
    pub if_required: bool,
    /// The node waits for its turn only while the config's window is open.
    pub in_window: bool,
    pub wait: Option<Duration>,
}

pub enum Reboot {
    Begun,
    NotRequired,
    WindowClosed,
    WaitRanOut,
}

/// This node must hold all of these before it reboots.
struct Locks {
    cluster: Stored<Lock>,
    intent: RebootIntent,
    _dpkg: dpkg::Idle,
}

/// Reboots this node when its turn comes, if the `conditions` hold.
pub async fn reboot(site: &Site, cluster: &Cluster, conditions: Conditions) -> Result<Reboot> {
    if conditions.if_required && !is_required()? {
        return Ok(Reboot::NotRequired);
    }
    let mut wait = conditions.wait;
    if conditions.in_window {
        let window = cluster.reboot.as_ref().ok_or_else(|| {
            Mismatch("--in-window needs a [reboot] table in the config".to_owned())
        })?;
        let Some(remaining) = window.remaining(jiff::ZonedDateTime::now().datetime()) else {
            return Ok(Reboot::WindowClosed);
        };
        wait = Some(wait.map_or(remaining, |wait| wait.min(remaining)));
    }
    require_root("reboot a node")?;
    // The config must name this host, which also keeps a stray command from rebooting a workstation.
    if !cluster.etcd.members.iter().any(|it| it.is(&site.host)) {
        site.node(cluster)?;
    }
    reboot_in_turn(cluster, &site.host, wait).await
}

fn is_required() -> Result<bool> {
    Ok(Path::new(REBOOT_REQUIRED).exists()
        || kernel::awaits_reboot()
            .context("cannot compare the installed kernels with the running one")?)
}

async fn reboot_in_turn(cluster: &Cluster, host: &str, wait: Option<Duration>) -> Result<Reboot> {
    let mut gate = Gate::new(cluster, host);
    let survey = gate.survey().await;
    let is_unprotected = !cluster.vips.is_empty() && cluster.timing.tiebreaker().is_none();
    if let Some(cause) = survey
        .too_few_voters()
        .filter(|_| is_unprotected && !survey.is_outsider)
    {
        log::warn(format_args!(
            "this reboot will take every VIP down until this node is back: {cause}. \
             A witness or a `tiebreaker` would keep them up"
        ));
    }
    let started = Instant::now();
    let mut waiting = Once::default();
    loop {
        match attempt(cluster, host, &mut gate).await? {
            None => return Ok(Reboot::Begun),
            Some(reason) if wait.is_some_and(|wait| started.elapsed() >= wait) => {
                log::warn(format_args!("not rebooting: gave up waiting for {reason}"));
                return Ok(Reboot::WaitRanOut);
            }
            Some(reason) => waiting.info(format!("waiting for {reason}")),
        };
        sleep(RETRY_EVERY).await;
    }
}

/// Begins the reboot, or returns what there is to wait for, with every lock given back.
async fn attempt(cluster: &Cluster, host: &str, gate: &mut Gate) -> Result<Option<String>> {
    let candidates = |it: &VipReport| cluster.vip(&it.name).map(|vip| vip.candidates.len());
    let is_shared = |it: &VipReport| candidates(it) > Some(1);
    let report = ask_daemon(Request::Report).await?.unwrap_or_default();
    if let Some(vip) = drain::stranded(&report, is_shared).first() {
        return Ok(Some(format!("another node that can take {vip}")));
    }
    let locks = match take_locks(gate).await? {
        Ok(locks) => locks,
        Err(reason) => return Ok(Some(reason)),
    };
    let obstacle =
        match drain::hand_over(cluster, host, DrainCause::Reboot, &report, is_shared).await {
            Ok(stranded) if stranded.is_empty() => begin_reboot(gate, &locks).await.map(|()| None),
            Ok(stranded) => Ok(Some(format!(
                "another node that can take {}",
                stranded.join(", ")
            ))),
            Err(error) => Err(error.context("not rebooting: the VIPs were not handed over")),
        };
    if !matches!(obstacle, Ok(None)) {
        Request::Resume.send().await;
        // If this fails, `holdfast rebooted` goes on trying.
        let _ = gate.abandon(&locks.cluster.value).await;
    }
    obstacle
}

/// Takes every lock or none. An inner error says what there is to wait for.
async fn take_locks(gate: &mut Gate) -> Result<Result<Locks, String>> {
    // The first survey holds no lock, because it is slow just when there is a voter to wait for.
    if let Verdict::Wait(reason) = gate.survey().await.reboot() {
        return Ok(Err(reason));
    }
    let Some(intent) = RebootIntent::acquire()? else {
        return Ok(Err("another `holdfast reboot` on this node".to_owned()));
    };
    // dpkg's lock comes before etcd's, as an upgrade that is under way may need etcd's to finish.
    let Some(_dpkg) = dpkg::hold_idle()? else {
        return Ok(Err("apt or dpkg to finish".to_owned()));
    };
    start_watcher()?;
    Ok(match gate.take_turn(Purpose::Reboot).await {
        Turn::Taken(cluster) => Ok(Locks {
            cluster,
            intent,
            _dpkg,
        }),
        Turn::Wait(reason) | Turn::Exempt(reason) => Err(reason),
    })
}

/// Starts the unit that gives the lock back even if this process is killed.
fn start_watcher() -> Result<()> {
    ensure!(
        Unit::show(REBOOTED_UNIT)?.is_enabled(),
        "not rebooting: nothing would give the lock back afterwards\n  \
         fix: install the site's overlay-etcd package, or run `systemctl enable {REBOOTED_UNIT}`"
    );
    Flag::rebooting().set(true)?;
    // A mere start would not do, as an instance that is running may be about to end.
    systemctl(&["restart", "--no-block", REBOOTED_UNIT]).map(drop)
}

async fn begin_reboot(gate: &Gate, locks: &Locks) -> Result<()> {
    resign::hand_over()
        .await
        .context("not rebooting: the VIPs were not handed over")?;
    let kept = gate.keep(&locks.cluster).await.context("not rebooting")?;
    ensure!(kept, "not rebooting: the lock was cleared meanwhile");
    log::info("rebooting");
    locks.intent.carry_out().await
}

/// Gives the lock back once no reboot is to come and this node's etcd member serves.
///
/// It runs at boot, and beside `holdfast reboot` in case that comes to nothing.
pub async fn rebooted(cluster: &Cluster, host: &str) -> Result<()> {
    let mut gate = Gate::new(cluster, host);
    let mut waiting = Once::default();
    let mut announced_since = None;
    loop {
        if !gate.return_from_reboot().await {
            waiting.info("waiting for etcd before the next node may reboot".to_owned());
        } else if let Some(mut intent) = RebootIntent::acquire()? {
            let is_announced = intent.is_announced().await?;
            announced_since = is_announced.then(|| announced_since.unwrap_or_else(Instant::now));
            let is_to_come = announced_since.is_some_and(|it| it.elapsed() < REBOOT_TIMEOUT)
                || systemd::is_shutting_down().await != Some(false);
            if !is_to_come && gate.end_any_reboot().await.is_ok() {
                Request::Resume.send().await;
                log::info("this node is back; the next may reboot");
                intent.withdraw()?;
                return Flag::rebooting().set(false);
            }
        }
        sleep(RETRY_EVERY).await;
    }
}
