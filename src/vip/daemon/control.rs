//! Commands reach the daemon through this socket. A connection carries one word in, and [`Report`]s
//! out as JSON.
//!
//! Until a report is ready the daemon sends spaces, which tell a busy daemon from a frozen one.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::connections::Connections;
use super::helper::HELPER_TIMEOUT;
use crate::names::CONTROL_SOCKET;
use crate::sys::thread;
use crate::vip::election::Report;

/// A process that sends nothing for this long is frozen.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(1);
const KEEPALIVE_EVERY: Duration = Duration::from_millis(200);
/// An election that gives no report for this long is hung, as a report waits for nothing but the
/// removal of an address.
const REPORT_TIMEOUT: Duration = HELPER_TIMEOUT.saturating_mul(2);
const FOLLOW: &[u8] = b"follow";

/// Any request also makes the daemon look at its flags again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Report,
    /// The daemon gives up every VIP and takes none, as the node is about to go down. Only root may
    /// ask.
    Resign,
    /// For the next few seconds, the daemon hands over what a peer can take and keeps the rest.
    /// Only root may ask.
    Drain,
    /// The daemon ends a resignation or a drain. Only root may ask.
    Resume,
}

pub enum Reply {
    Report(Report),
    /// No daemon is running.
    Absent,
    /// This process is the daemon, and it does not answer.
    Silent(Pid),
}

/// A follower receives the daemon's report, and then each one that differs.
pub struct Follower(Lines<BufReader<UnixStream>>);

pub type Call = (Request, oneshot::Sender<Arc<Report>>);

impl Request {
    fn word(self) -> &'static [u8] {
        match self {
            Self::Report => b"report",
            Self::Resign => b"resign",
            Self::Drain => b"drains",
            Self::Resume => b"resume",
        }
    }

    pub async fn send(self) -> Reply {
        let Some(mut stream) = connect().await else {
            return Reply::Absent;
        };
        let pid = stream
            .peer_cred()
            .ok()
            .and_then(|peer| peer.pid())
            .filter(|&pid| pid > 0);
        let mut reply = Vec::new();
        if stream.write_all(self.word()).await.is_err() {
            return Reply::Absent;
        }
        loop {
            match timeout(SILENCE_TIMEOUT, stream.read_buf(&mut reply)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => {
                    return serde_json::from_slice(&reply).map_or(Reply::Absent, Reply::Report);
                }
                Err(_) => {
                    return pid.map_or(Reply::Absent, |pid| Reply::Silent(Pid::from_raw(pid)));
                }
            }
        }
    }
}

/// Connects to the daemon. It retries while the listen backlog is full, which is no sign that the
/// daemon has gone.
async fn connect() -> Option<UnixStream> {
    let started = Instant::now();
    loop {
        match UnixStream::connect(CONTROL_SOCKET).await {
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && started.elapsed() < SILENCE_TIMEOUT =>
            {
                sleep(Duration::from_millis(1)).await;
            }
            stream => return stream.ok(),
        }
    }
}

impl Follower {
    pub async fn connect() -> Option<Self> {
        let mut stream = connect().await?;
        stream.write_all(FOLLOW).await.ok()?;
        Some(Self(BufReader::new(stream).lines()))
    }

    /// Returns the next report, or `None` when the daemon has gone. Nothing is lost if the call is
    /// cancelled.
    pub async fn next(&mut self) -> Option<Report> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

impl Reply {
    pub fn report(self) -> Option<Report> {
        match self {
            Self::Report(report) => Some(report),
            Self::Absent | Self::Silent(_) => None,
        }
    }
}

/// Serves the socket from a thread of its own. The caller must have the node's lock, as this
/// replaces any socket that is there.
pub fn listen(
    calls: mpsc::UnboundedSender<Call>,
    reports: watch::Receiver<Arc<Report>>,
) -> Result<()> {
    let _ = fs::remove_file(CONTROL_SOCKET);
    let listener = std::os::unix::net::UnixListener::bind(CONTROL_SOCKET);
    let listener = listener.with_context(|| format!("cannot listen on {CONTROL_SOCKET}"))?;
    listener.set_nonblocking(true)?;
    fs::set_permissions(CONTROL_SOCKET, fs::Permissions::from_mode(0o666))?;
    thread::spawn_async("holdfast-ctl", async move || {
        let listener = UnixListener::from_std(listener).expect("a runtime takes any new socket");
        // Anyone may ask for a report, so only root's connections are unlimited.
        let mut unprivileged = Connections::new();
        loop {
            let Ok((stream, _)) = unprivileged.serve_until(listener.accept()).await else {
                unprivileged.serve_until(sleep(KEEPALIVE_EVERY)).await;
                continue;
            };
            let root = stream.peer_cred().is_ok_and(|peer| peer.uid() == 0);
            let exchange = answer(stream, root, calls.clone(), reports.clone());
            if root {
                tokio::spawn(exchange);
            } else {
                unprivileged.admit(exchange);
            }
        }
    })
}

async fn answer(
    mut stream: UnixStream,
    root: bool,
    calls: mpsc::UnboundedSender<Call>,
    reports: watch::Receiver<Arc<Report>>,
) -> Option<()> {
    let mut word = [0; 6];
    timeout(REPORT_TIMEOUT, stream.read_exact(&mut word))
        .await
        .ok()?
        .ok()?;
    if word == FOLLOW {
        return feed(stream, reports).await;
    }
    let request = [
        Request::Report,
        Request::Resign,
        Request::Drain,
        Request::Resume,
    ]
    .into_iter()
    .find(|&request| request.word() == word && (root || request == Request::Report))?;
    let (reply, mut report) = oneshot::channel();
    calls.send((request, reply)).ok()?;
    let asked = Instant::now();
    let report = loop {
        match timeout(KEEPALIVE_EVERY, &mut report).await {
            Ok(report) => break report.ok()?,
            Err(_) if asked.elapsed() < REPORT_TIMEOUT => stream.write_all(b" ").await.ok()?,
            // The spaces stop, so the caller finds the daemon silent and hangs up.
            Err(_) => return stream.read_u8().await.ok().map(drop),
        }
    };
    let text = serde_json::to_vec(&*report).ok()?;
    timeout(REPORT_TIMEOUT, stream.write_all(&text))
        .await
        .ok()?
        .ok()
}

async fn feed(mut stream: UnixStream, mut reports: watch::Receiver<Arc<Report>>) -> Option<()> {
    loop {
        let report = reports.borrow_and_update().clone();
        // The first report is a placeholder until the election has been polled.
        if *report != Report::default() {
            let text = serde_json::to_string(&*report).ok()? + "\n";
            stream.write_all(text.as_bytes()).await.ok()?;
        }
        tokio::select! {
            changed = reports.changed() => changed.ok()?,
            _ = stream.read_u8() => return None,
        }
    }
}
