//! The loop that joins the election to etcd and to the host.

mod aside;
pub mod control;
mod driver;
pub mod helper;
pub mod hooks;
mod journal;
mod metrics;
pub mod state;

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::config::Cluster;
use crate::election::{Event, News, Report, Role};
use crate::host::clock;
use control::Request;
use driver::Driver;
use journal::Journal;

/// Self-repair: a node that resigned and then did not go down after all is eligible again.
const RESIGNATION: Duration = Duration::from_secs(600);

/// `holdfast run`. It leaves the addresses where they are when it is told to stop: only
/// `holdfast stopped` can know whether another daemon is about to follow.
pub async fn run(cluster: &Cluster, me: &str) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    // At any step, even one that waits for a frozen helper: the addresses' time is running.
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        failure = serve(cluster, me) => failure,
    }
}

async fn serve(cluster: &Cluster, me: &str) -> Result<()> {
    let mut driver = Driver::start(cluster, me, Role::Serve).await?;
    let (sender, mut calls) = mpsc::unbounded_channel();
    let (reports, follower) = watch::channel(Report::default());
    let mut verdicts = aside::start(cluster, me, follower.clone())?;
    driver.tell(Event::Verdicts(verdicts.borrow().clone()));
    control::listen(sender, follower)?;
    let mut journal = Journal::ready();

    let (etcd, changed) = (driver.etcd.clone(), Notify::new());
    let unread = RefCell::new(News::default());
    let mut watching = pin!(etcd.watch(|news| {
        let mut unread = unread.borrow_mut();
        unread.revision = news.revision;
        unread.claims.extend(news.claims);
        changed.notify_one();
    }));
    let mut caller: Option<oneshot::Sender<Report>> = None;
    loop {
        driver.act().await?;
        let report = driver.election.report(clock::now());
        driver.trouble.take_if(|_| report.in_touch);
        journal.record(&report, driver.trouble.as_ref());
        if let Some(caller) = caller.take() {
            let _ = caller.send(report.clone());
        }
        reports.send_if_modified(|last| std::mem::replace(last, report) != *last);
        tokio::select! {
            never = &mut watching => match never {},
            () = changed.notified() => driver.tell(Event::Changed(unread.take())),
            Ok(()) = verdicts.changed() => driver.tell(Event::Verdicts(verdicts.borrow().clone())),
            Some((request, reply)) = calls.recv() => {
                match request {
                    Request::Report => {}
                    Request::Resign => driver.resigned_until = clock::now() + RESIGNATION,
                    Request::Resume => driver.resigned_until = clock::now(),
                }
                caller = Some(reply);
            }
            woken = driver.wait() => woken?,
        }
    }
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

/// Drops every address and releases its claim. The addresses are gone even if that fails.
pub async fn leave(cluster: &Cluster, me: &str) -> Result<()> {
    let mut driver = Driver::start(cluster, me, Role::Leave).await?;
    aside::forget_verdicts();
    // Connecting first keeps that time out of the clients' gap.
    let sent = clock::now();
    if let Ok(Ok(snapshot)) = timeout(Duration::from_millis(100), driver.etcd.read()).await {
        driver.tell(Event::Read { sent, snapshot });
    }
    finish(&mut driver, Duration::from_secs(4)).await?;
    if let Some(lease) = driver.election.lease() {
        // Peers stop counting on this node now, rather than when the lease runs out.
        let _ = timeout(
            cluster.timing.renew_every().min(Duration::from_secs(1)) * 2,
            driver.etcd.revoke(lease.id),
        )
        .await;
    }
    Ok(())
}

async fn finish(driver: &mut Driver, patience: Duration) -> Result<()> {
    let deadline = Instant::now() + patience;
    loop {
        driver.act().await?;
        if driver.election.is_finished() {
            return Ok(());
        }
        match timeout_at(deadline, driver.wait()).await {
            Ok(woken) => woken?,
            Err(_) => {
                return Err(driver
                    .trouble
                    .take()
                    .map_or(anyhow!("etcd did not answer in time"), Into::into));
            }
        }
    }
}
