//! The loop that joins the election to etcd and to the host.

mod conflicts;
mod connections;
pub mod control;
mod driver;
pub mod helper;
pub mod hooks;
mod journal;
mod metrics;
pub mod state;
mod storage;
mod worker;

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::config::Cluster;
use crate::sys::clock;
use crate::vip::election::{Event, Problem, Report, Role};
use crate::vip::store::News;
use control::Request;
use driver::Driver;
use journal::Journal;
use worker::Findings;

/// Self-repair: a node that resigned and then did not go down after all is eligible again.
const RESIGNATION: Duration = Duration::from_secs(600);
/// A drain that is interrupted ends by itself this long after its last request.
const DRAIN_REQUEST: Duration = Duration::from_secs(3);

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
    let (reports, follower) = watch::channel(Arc::<Report>::default());
    let (renewals, renewed_at) = watch::channel(Vec::new());
    let mut findings = worker::start(cluster, me, follower.clone(), renewed_at)?;
    let mut failed_hooks = pass_on(&findings, &mut driver);
    control::listen(sender, follower)?;
    let mut journal = Journal::ready()?;

    let (store, changed) = (driver.store.clone(), Notify::new());
    let unread = RefCell::new(News::default());
    let mut watching = pin!(store.watch(|news| {
        let mut unread = unread.borrow_mut();
        unread.revision = news.revision;
        unread.claims.extend(news.claims);
        changed.notify_one();
    }));
    let mut callers: Vec<control::Call> = Vec::new();
    let (mut reported, mut dated) = (None, None);
    loop {
        driver.act().await?;
        driver.look_for_conflicts().await?;
        // A report of a thousand VIPs is too dear to make again when nothing has changed.
        let problems: Vec<_> = driver
            .conflicts
            .problems()
            .chain(failed_hooks.clone())
            .collect();
        let sources = Some((driver.election.generation(), problems.clone()));
        if reported != sources {
            reported = sources;
            let mut report = driver.election.report(clock::now());
            report.problems.extend(problems);
            if report != **reports.borrow() {
                reports.send_replace(Arc::new(report));
            }
        }
        let answered = Some((driver.election.generation(), driver.election.last_answer()));
        if std::mem::replace(&mut dated, answered) != answered {
            renewals.send_replace(driver.election.renewals());
        }
        let report = reports.borrow().clone();
        driver.trouble.take_if(|_| report.in_touch);
        journal.record(&report, driver.trouble.as_ref());
        for (_, caller) in callers.drain(..) {
            let _ = caller.send(report.clone());
        }
        tokio::select! {
            never = &mut watching => match never {},
            () = changed.notified() => driver.tell(Event::Changed(unread.take())),
            Ok(()) = findings.changed() => failed_hooks = pass_on(&findings, &mut driver),
            1.. = calls.recv_many(&mut callers, usize::MAX) => {
                callers.iter().for_each(|&(request, _)| grant(request, &mut driver));
            }
            woken = driver.wait() => woken?,
        }
    }
}

/// Tells the election what the checks have found, and returns the hooks that have failed.
fn pass_on(findings: &watch::Receiver<Findings>, driver: &mut Driver) -> Vec<Problem> {
    let findings = findings.borrow().clone();
    driver.tell(Event::Verdicts(findings.verdicts));
    driver.tell(Event::Excuses(findings.excuses));
    findings.failed_hooks
}

fn grant(request: Request, driver: &mut Driver) {
    let now = clock::now();
    match request {
        Request::Report => {}
        Request::Resign => driver.resigned_until = now + RESIGNATION,
        Request::Drain => driver.draining_until = now + DRAIN_REQUEST,
        Request::Resume => (driver.resigned_until, driver.draining_until) = (now, now),
    }
}

/// Runs `work` on a thread and a runtime of its own, where it cannot delay a renewal.
///
/// A thread inherits capabilities, so call this only after they are gone.
fn spawn_thread(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let thread = std::thread::Builder::new().name(name.to_owned());
    let started = thread.spawn(move || runtime.block_on(work()));
    started.map(drop).context("cannot start a thread")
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
    worker::forget_verdicts();
    // Connecting first keeps that time out of the clients' gap.
    let sent = clock::now();
    if let Ok(Ok(snapshot)) = timeout(Duration::from_millis(100), driver.store.read()).await {
        driver.tell(Event::Read { sent, snapshot });
    }
    finish(&mut driver, Duration::from_secs(4)).await?;
    if let Some(lease) = driver.election.lease() {
        // Peers stop counting on this node now, rather than when the lease runs out.
        let _ = timeout(
            cluster.timing.renew_every().min(Duration::from_secs(1)) * 2,
            driver.store.etcd.revoke(lease.id),
        )
        .await;
    }
    Ok(())
}

async fn finish(driver: &mut Driver, limit: Duration) -> Result<()> {
    let deadline = Instant::now() + limit;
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
