//! The daemon's loop joins the election to etcd and to this machine.

mod conflicts;
mod connections;
pub mod control;
mod datagrams;
mod driver;
mod fence;
pub mod helper;
pub mod historian;
pub mod journal;
pub mod leader;
mod lock;
mod metrics;
pub mod name;
mod orders;
mod publisher;
mod requests;
mod storage;
pub mod supervisor;
mod wire;
pub mod wireguard;
mod wishes;
mod worker;

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::config::model::Cluster;
use crate::sys::moment::Moment;
use crate::sys::site::Site;
use crate::sys::{clock, log, privileges};
use crate::vip::election::{Event, Problem, Role};
use crate::vip::health::NeighbourSockets;
use crate::vip::state::running_config;
use crate::vip::store::{News, Versions};
use control::{Call, Caller};
use driver::Driver;
use journal::Journal;
use name::Renaming;
use publisher::Publisher;
use wishes::Wishes;
use worker::Findings;

/// The unit restarts at once and for ever, so that a repaired config needs no further step. This
/// pause keeps it from spinning meanwhile.
const BAD_CONFIG_PAUSE: Duration = Duration::from_secs(2);
/// After SIGTERM the daemon serves for at most this long.
const PARTING_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs the daemon until SIGTERM. It then leaves the addresses where they are, because only
/// `holdfast stopped` can know whether another daemon is about to follow.
pub async fn run(site: &Site) -> Result<()> {
    let found = site.daemon_config();
    if found.is_err() && std::env::var_os("NOTIFY_SOCKET").is_some() {
        sleep(BAD_CONFIG_PAUSE).await;
    }
    let (canonical, cluster, me) = found?;
    let versions = Versions {
        holdfast: env!("HOLDFAST_BUILD_VERSION").to_owned(),
        config: canonical.digest(),
        package: canonical.config.package.version,
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let sockets = NeighbourSockets::open(&cluster, &me);
    let mut driver = tokio::select! {
        biased;
        _ = terminate.recv() => return Ok(()),
        driver = Driver::start(&cluster, &me, Role::Serve) => driver?,
    };
    driver.handle(Event::Versions(versions));
    name::remember(&me)
        .and(running_config::save(canonical.text))
        .unwrap_or_else(log::warn_of);
    let parting = Notify::new();
    let mut serving = pin!(serve(driver, &cluster, &me, sockets, &parting));
    tokio::select! {
        biased;
        _ = terminate.recv() => {}
        failure = &mut serving => return failure,
    }

    parting.notify_one();
    let parted = timeout(PARTING_TIMEOUT, serving).await;
    let parted = parted.unwrap_or_else(|_| Err(anyhow!("etcd and the peers did not answer")));
    // `holdfast stopped` tries again, so the unit has not failed.
    if let Err(error) = parted {
        log::warn(format_args!("exiting before the peers know: {error:#}"));
    }
    Ok(())
}

/// Serves until the election has finished, which it can do only after `parting`.
async fn serve(
    mut driver: Driver,
    cluster: &Cluster,
    me: &str,
    sockets: NeighbourSockets,
    parting: &Notify,
) -> Result<()> {
    let (sender, mut calls) = mpsc::unbounded_channel();
    let mut publisher = Publisher::default();
    let (reports, renewals) = (
        publisher.reports.subscribe(),
        publisher.renewals.subscribe(),
    );
    let terms = driver.store.etcd.terms();
    let (history, moves) = mpsc::unbounded_channel();
    let mut findings = worker::start(
        cluster,
        me,
        sockets,
        reports.clone(),
        renewals,
        terms,
        moves,
    )?;
    let mut of_worker = forward_findings(&findings, &mut driver);
    control::listen(sender, reports)?;
    // A command that has found no socket has left its flag by now, and any other will ask.
    driver.wishes = Wishes::load();
    let mut journal = Journal::ready()?;

    let (store, changed) = (driver.store.clone(), Notify::new());
    let unread = RefCell::new(News::default());
    let mut watching = pin!(store.watch(|news| {
        let mut unread = unread.borrow_mut();
        unread.revision = news.revision;
        unread.claims.extend(news.claims);
        changed.notify_one();
    }));
    let (mut arrived, mut callers) = (Vec::new(), Vec::new());
    let mut renaming = Renaming::default();
    let (mut signalled, mut is_parting) = (pin!(parting.notified()), false);
    loop {
        driver.act().await?;
        if driver.is_finished() {
            return Ok(());
        }
        for entry in driver.election.take_history() {
            let _ = history.send(entry);
        }
        driver.look_for_conflicts()?;
        // Hooks and commands rely on an address being gone once a report says so.
        if !driver.is_removing() {
            let renamed = renaming.problem(cluster, me, clock::now())?;
            let problems = of_worker.iter().chain(renamed).cloned();
            let problems = driver.conflicts.problems().chain(problems);
            let report =
                publisher.publish(&driver.election, problems.collect(), driver.wishes.forced());
            driver.etcd_error.take_if(|_| report.in_touch);
            journal.record(&report, driver.etcd_error.as_ref());
            for caller in callers.drain(..) {
                let _ = Caller::send(caller, Ok(report.clone()));
            }
        }
        tokio::select! {
            never = &mut watching => match never {},
            () = changed.notified() => {
                // This may be a request for a move, which only a node that is fit now may accept.
                driver.observe_at = Moment::default();
                driver.handle(Event::Changed(unread.take()));
            }
            Ok(()) = findings.changed() => of_worker = forward_findings(&findings, &mut driver),
            1.. = calls.recv_many(&mut arrived, usize::MAX) => {
                (driver.observe_at, renaming) = Default::default();
                for Call { request, caller } in arrived.drain(..) {
                    match driver.wishes.grant(request, cluster, me, clock::now()) {
                        Ok(()) => callers.push(caller),
                        Err(why) => _ = caller.send(Err(format!("{why:#}"))),
                    }
                }
            }
            () = &mut signalled, if !is_parting => {
                is_parting = true;
                driver.part();
            }
            woken = driver.wait() => woken?,
        }
    }
}

/// Tells the election what the checks have found, and returns the problems of checks and hooks.
fn forward_findings(findings: &watch::Receiver<Findings>, driver: &mut Driver) -> Vec<Problem> {
    let findings = findings.borrow().clone();
    let problems = findings.problems();
    driver.handle(Event::Verdicts(findings.verdicts));
    driver.handle(Event::Excuses(findings.excuses));
    driver.handle(Event::LeadsEtcd(findings.leads_etcd));
    problems
}

/// Returns whether the last daemon has left a claim with an heir or peers.
pub fn counts_on_promises() -> Result<bool> {
    Ok(privileges::as_service_user(storage::load)?.has_terms())
}

/// Renews what this node holds, once, so that the next daemon starts with a full lifetime.
pub async fn renew_once(cluster: &Cluster, me: &str) -> Result<()> {
    let mut driver = Driver::start(cluster, me, Role::RenewOnce).await?;
    // The next daemon will keep trying, so waiting longer here gains nothing.
    finish(
        &mut driver,
        (cluster.timing.renew_every() * 3).min(Duration::from_secs(3)),
    )
    .await
}

/// Drops every address, releases its claim and removes the fence. Only the release needs etcd.
pub async fn leave(cluster: &Cluster, me: &str) -> Result<()> {
    let mut driver = Driver::start(cluster, me, Role::Leave).await?;
    worker::forget_verdicts();
    // Connecting first keeps that time out of the clients' gap.
    let sent = clock::now();
    if let Ok(Ok(snapshot)) = timeout(Duration::from_millis(100), driver.store.read()).await {
        driver.handle(Event::Read { sent, snapshot });
    }
    let released = finish(&mut driver, Duration::from_secs(4)).await;
    if let Some(lease) = driver.election.lease().filter(|_| released.is_ok()) {
        // Peers stop counting on this node now, rather than when the lease runs out.
        let _ = timeout(
            cluster.timing.renew_every().min(Duration::from_secs(1)) * 2,
            driver.store.etcd.revoke(lease.id),
        )
        .await;
    }
    // This comes last, because the removal of a qdisc could lose a packet to etcd.
    let cleared = driver.clear_fence().await;
    released.and(cleared)
}

async fn finish(driver: &mut Driver, limit: Duration) -> Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        driver.act().await?;
        if driver.is_finished() {
            return Ok(());
        }
        match timeout_at(deadline, driver.wait()).await {
            Ok(woken) => woken?,
            Err(_) => {
                return Err(driver
                    .etcd_error
                    .take()
                    .map_or(anyhow!("etcd did not answer in time"), Into::into));
            }
        }
    }
}
