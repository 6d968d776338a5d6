//! This is the daemon's end of the runner's socket.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use super::{Reply, Request};
use crate::config::model::Cluster;
use crate::names::{RUNNER_CONFIG, RUNNER_SOCKET, RUNNER_SOCKET_UNIT};
use crate::sys::command::Failure;
use crate::sys::log;
use crate::vip::state::runtime_file;

/// The socket is away for less than this while it is restarted.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// systemd starts no runner while it reloads or re-executes, as it does during an upgrade.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// The runner enforces a command's timeout. One that is this much later has hung.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// A client keeps its connection, and so its runner. A sample then needs nothing of systemd, and
/// leaves no line in the journal.
#[derive(Default)]
pub struct Client(Option<BufReader<UnixStream>>);

impl Client {
    /// Returns the outcome of a request whose command may take up to `limit`.
    pub async fn ask(&mut self, request: &Request, limit: Duration) -> Result<String, Failure> {
        // A runner that has ended since the last request is replaced.
        if self.0.is_some() {
            match timeout(limit + REPLY_TIMEOUT, self.exchange(request)).await {
                Ok(Ok(reply)) => return reply.outcome,
                Ok(Err(_)) => {}
                Err(_) => return Err(silence()),
            }
        }
        match timeout(limit + START_TIMEOUT, self.exchange(request)).await {
            Ok(reply) => reply.map_err(Failure::unable)?.outcome,
            Err(_) => Err(silence()),
        }
    }

    /// The connection is kept only after a whole reply.
    async fn exchange(&mut self, request: &Request) -> Result<Reply> {
        let mut stream = match self.0.take() {
            Some(stream) => stream,
            None => BufReader::new(connect().await?),
        };
        let mut line = runtime_file::encode(request)?;
        line.push(b'\n');
        let mut reply = Vec::new();
        if stream.write_all(&line).await.is_ok() {
            let _ = stream.read_until(b'\n', &mut reply).await;
        }
        let reply = runtime_file::decode(&reply).ok();
        self.0 = reply.is_some().then_some(stream);
        reply.context("the runner ended with no answer; see `journalctl -u 'holdfast-runner*'`")
    }
}

/// Has root keep a copy of the config for as long as this daemon's hooks may be asked for.
pub async fn adopt_config(cluster: &Cluster) {
    if (cluster.has_accounts() || Path::new(RUNNER_CONFIG).exists())
        && let Err(why) = Client::default().ask(&Request::Adopt, Duration::ZERO).await
    {
        log::warn(format_args!("the runner has no copy of the config: {why}"));
    }
}

async fn connect() -> Result<UnixStream> {
    let started = Instant::now();
    loop {
        match UnixStream::connect(RUNNER_SOCKET).await {
            Err(_) if started.elapsed() < CONNECT_TIMEOUT => sleep(CONNECT_TIMEOUT / 20).await,
            stream => {
                return stream.with_context(|| {
                    format!("a command with a `user` needs {RUNNER_SOCKET_UNIT} to be running")
                });
            }
        }
    }
}

fn silence() -> Failure {
    Failure::unable(anyhow::anyhow!("the runner does not answer"))
}
