//! The daemon's local socket. A connection carries one word in, and [`Report`]s out as JSON.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::state::SOCKET;
use crate::election::Report;

const PATIENCE: Duration = Duration::from_secs(1);
/// Anyone may ask for a report, so only root's connections are unlimited.
const GUESTS: usize = 16;
const FOLLOW: &[u8] = b"follow";

/// Any request also makes the daemon look at its flags again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Report,
    /// Give up every VIP and take none, as the node is about to go down. Root only.
    Resign,
    Resume,
}

pub enum Reply {
    Report(Report),
    /// No daemon is running.
    Absent,
    /// This process is the daemon, and it does not answer.
    Silent(Pid),
}

/// Receives the daemon's report, and then each one that differs.
pub struct Follower(Lines<BufReader<UnixStream>>);

pub type Call = (Request, oneshot::Sender<Report>);

impl Request {
    fn word(self) -> &'static [u8] {
        match self {
            Self::Report => b"report",
            Self::Resign => b"resign",
            Self::Resume => b"resume",
        }
    }

    pub async fn send(self) -> Reply {
        let Ok(mut stream) = UnixStream::connect(SOCKET).await else {
            return Reply::Absent;
        };
        let pid = stream
            .peer_cred()
            .ok()
            .and_then(|peer| peer.pid())
            .filter(|&pid| pid > 0);
        let exchange = async {
            stream.write_all(self.word()).await.ok()?;
            let mut reply = Vec::new();
            stream.read_to_end(&mut reply).await.ok()?;
            serde_json::from_slice(&reply).ok()
        };
        match (timeout(PATIENCE, exchange).await, pid) {
            (Ok(Some(report)), _) => Reply::Report(report),
            (Err(_), Some(pid)) => Reply::Silent(Pid::from_raw(pid)),
            _ => Reply::Absent,
        }
    }
}

impl Follower {
    pub async fn connect() -> Option<Self> {
        let mut stream = UnixStream::connect(SOCKET).await.ok()?;
        stream.write_all(FOLLOW).await.ok()?;
        Some(Self(BufReader::new(stream).lines()))
    }

    /// `None` when the daemon has gone. Nothing is lost if it is cancelled.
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

/// The caller must have the node's lock, as this replaces any socket that is there.
pub fn listen(calls: mpsc::UnboundedSender<Call>, reports: watch::Receiver<Report>) -> Result<()> {
    let _ = fs::remove_file(SOCKET);
    let listener =
        UnixListener::bind(SOCKET).with_context(|| format!("cannot listen on {SOCKET}"))?;
    fs::set_permissions(SOCKET, fs::Permissions::from_mode(0o666))?;
    let guests = Arc::new(Semaphore::new(GUESTS));
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PATIENCE).await;
                continue;
            };
            let root = stream.peer_cred().is_ok_and(|peer| peer.uid() == 0);
            let seat = guests.clone().try_acquire_owned().ok();
            if root || seat.is_some() {
                let exchange = answer(stream, root, calls.clone(), reports.clone());
                tokio::spawn(async move { drop((exchange.await, seat)) });
            }
        }
    });
    Ok(())
}

async fn answer(
    mut stream: UnixStream,
    root: bool,
    calls: mpsc::UnboundedSender<Call>,
    reports: watch::Receiver<Report>,
) -> Option<()> {
    let mut word = [0; 6];
    timeout(PATIENCE, stream.read_exact(&mut word))
        .await
        .ok()?
        .ok()?;
    if word == FOLLOW {
        return feed(stream, reports).await;
    }
    let request = [Request::Report, Request::Resign, Request::Resume]
        .into_iter()
        .find(|&request| request.word() == word && (root || request == Request::Report))?;
    let (reply, report) = oneshot::channel();
    calls.send((request, reply)).ok()?;
    let text = serde_json::to_vec(&report.await.ok()?).ok()?;
    timeout(PATIENCE, stream.write_all(&text)).await.ok()?.ok()
}

async fn feed(mut stream: UnixStream, mut reports: watch::Receiver<Report>) -> Option<()> {
    let mut sent = serde_json::to_string(&Report::default()).ok()?;
    loop {
        let text = serde_json::to_string(&*reports.borrow_and_update()).ok()?;
        if text != sent {
            stream
                .write_all(format!("{text}\n").as_bytes())
                .await
                .ok()?;
            sent = text;
        }
        tokio::select! {
            changed = reports.changed() => changed.ok()?,
            _ = stream.read_u8() => return None,
        }
    }
}
