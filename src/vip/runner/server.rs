//! `holdfast runner` serves the connection that systemd gives it as standard input.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

use super::turn::Turn;
use super::{HookRequest, Reply, Request, catalog, check_digest};
use crate::config::model::{Account, Check, Probe};
use crate::names::RUNNER_SOCKET_UNIT;
use crate::sys::account::{self, Launch};
use crate::sys::command::{self, Failure};
use crate::sys::site::Site;
use crate::sys::{log, privileges};
use crate::vip::state::runtime_file;

/// A request with the most addresses that a VIP can have is far shorter than this.
const MAX_REQUEST_BYTES: u64 = 128 << 10;

/// Answers requests until the daemon hangs up. SIGTERM kills the command that is running.
pub async fn serve(site: &Site) -> Result<()> {
    privileges::require_root("run commands for the daemon")?;
    let input = std::io::stdin().as_fd().try_clone_to_owned()?;
    let stream = std::os::unix::net::UnixStream::from(input);
    stream
        .local_addr()
        .with_context(|| format!("only {RUNNER_SOCKET_UNIT} can start the runner"))?;
    stream.set_nonblocking(true)?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        ended = converse(site, BufReader::new(UnixStream::from_std(stream)?)) => ended,
    }
}

/// Takes a sample of a check that has a `user`. The caller is root.
pub async fn sample(check: &Check) -> Result<String, Failure> {
    let Probe::Command(words) = &check.probe else {
        return Err("it has no command".to_owned().into());
    };
    let Launch { words, environment } = launch(check.account.as_ref(), words)?;
    command::run(&words, &environment, check.timeout, true).await
}

async fn converse(site: &Site, mut stream: BufReader<UnixStream>) -> Result<()> {
    // The config is read once for a check, as the daemon reads it once.
    let mut known: Option<Check> = None;
    loop {
        let mut line = Vec::new();
        let mut bounded = (&mut stream).take(MAX_REQUEST_BYTES);
        if !matches!(bounded.read_until(b'\n', &mut line).await, Ok(1..)) {
            return Ok(());
        }
        let done = |result: Result<()>| result.map(|()| String::new()).map_err(Failure::unable);
        let outcome = match runtime_file::decode(&line).context("cannot read the request") {
            Ok(Request::Check { digest }) => tokio::select! {
                outcome = check(site, &digest, &mut known) => outcome,
                _ = stream.fill_buf() => return Ok(()),
            },
            Ok(Request::Hook(request)) => hook(site, &request).await,
            Ok(Request::Abandon { vip }) => done(Turn::cut_short(&vip).await),
            Ok(Request::Adopt) => done(catalog::adopt(site)),
            Err(error) => Err(Failure::unable(error)),
        };
        let mut reply = runtime_file::encode(&Reply { outcome })?;
        reply.push(b'\n');
        if stream.write_all(&reply).await.is_err() {
            return Ok(());
        }
    }
}

async fn check(site: &Site, digest: &str, known: &mut Option<Check>) -> Result<String, Failure> {
    let check = match known.take() {
        Some(check) if check_digest(&check).is_some_and(|it| it == digest) => check,
        _ => catalog::check(site, digest).map_err(Failure::unable)?,
    };
    sample(known.insert(check)).await
}

async fn hook(site: &Site, request: &HookRequest) -> Result<String, Failure> {
    let (hook, facts) = catalog::hook(site, request).map_err(Failure::unable)?;
    let warn = |error| log::warn(format_args!("{error:#}"));
    // A full /run must not keep a hook from running.
    let turn = Turn::take(&facts.vip).await.map_err(warn).ok();
    if let Some(outcome) = turn.as_ref().and_then(|it| it.outcome_of(request.step)) {
        return outcome;
    }
    let mut launch = launch(hook.account.as_ref(), &hook.command)?;
    launch.environment.extend(facts.environment(hook.on));
    let outcome = run_hook(&launch, hook.timeout).await;
    if let Some(turn) = turn {
        turn.finish(request.step, outcome.clone())
            .unwrap_or_else(warn);
    }
    outcome
}

async fn run_hook(launch: &Launch, limit: Duration) -> Result<String, Failure> {
    match command::run_and_leave(&launch.words, &launch.environment, limit).await {
        Ok(()) => Ok(String::new()),
        Err(why) => Err(format!("{why}; its output is in `journalctl -t holdfast-runner`").into()),
    }
}

fn launch(account: Option<&Account>, words: &[String]) -> Result<Launch, Failure> {
    let account = account.context("it has no user");
    let launch = account.and_then(|it| account::launch(it, words));
    launch.map_err(Failure::unable)
}
