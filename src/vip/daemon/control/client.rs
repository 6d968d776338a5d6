//! The commands' end of the socket.

use std::io::ErrorKind;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use super::{Envelope, Reply, Request, VERSION, line, release_0_2};
use crate::names::CONTROL_SOCKET;
use crate::vip::election::Report;

/// A process that sends nothing for this long is frozen.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(1);

/// A follower receives the daemon's report, and then each one that differs.
pub struct Follower {
    lines: Lines<BufReader<UnixStream>>,
    /// This is `None` until the daemon has shown which release it is.
    decode: Option<Decode>,
}

type Decode = fn(&[u8]) -> serde_json::Result<Reply>;

impl Request {
    pub async fn send(&self) -> Reply {
        match exchange(&self.encode(), decode).await {
            Some(reply) => reply,
            None => release_0_2::send(self).await,
        }
    }

    fn encode(&self) -> Vec<u8> {
        line(&Envelope {
            version: VERSION,
            request: self,
        })
    }
}

impl Follower {
    pub async fn connect() -> Option<Self> {
        Self::open(&Request::Follow.encode(), None).await
    }

    /// Returns the next report, or `None` when the daemon has gone. Nothing is lost if the call is
    /// cancelled.
    pub async fn next(&mut self) -> Option<Report> {
        loop {
            if let Ok(Some(line)) = self.lines.next_line().await {
                let decode = self.decode.get_or_insert(decode);
                return decode(line.as_bytes()).ok()?.report();
            }
            if self.decode.is_some() {
                return None;
            }
            *self = Self::open(release_0_2::FOLLOW, Some(release_0_2::decode)).await?;
        }
    }

    async fn open(request: &[u8], decode: Option<Decode>) -> Option<Self> {
        let mut stream = connect().await?;
        stream.write_all(request).await.ok()?;
        let lines = BufReader::new(stream).lines();
        Some(Self { lines, decode })
    }
}

/// Returns `None` if the daemon hangs up without a word.
pub(super) async fn exchange(request: &[u8], decode: Decode) -> Option<Reply> {
    let Some(mut stream) = connect().await else {
        return Some(Reply::Absent);
    };
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
    let pid = pid.filter(|&pid| pid > 0).map(Pid::from_raw);
    // A daemon that has not read all of it may still have said why.
    let _ = timeout(SILENCE_TIMEOUT, stream.write_all(request)).await;
    let mut text = Vec::new();
    loop {
        match timeout(SILENCE_TIMEOUT, stream.read_buf(&mut text)).await {
            Ok(Ok(1..)) => {}
            Ok(_) => return (!text.is_empty()).then(|| interpret(decode(&text))),
            Err(_) => return Some(pid.map_or(Reply::Absent, Reply::Silent)),
        }
    }
}

/// Only a reply that breaks off shows that the daemon has gone.
fn interpret(decoded: serde_json::Result<Reply>) -> Reply {
    decoded.unwrap_or_else(|error| match error.is_eof() {
        true => Reply::Absent,
        false => Reply::Refused(format!("this command cannot read its reply: {error}")),
    })
}

fn decode(text: &[u8]) -> serde_json::Result<Reply> {
    serde_json::from_slice(text)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_whose_reply_is_unknown_is_not_taken_for_absent() {
        let is_answer = |text: &str| interpret(decode(text.as_bytes())).is_answer();
        assert!(is_answer("  {\"newer\":1}\n"));
        assert!(!is_answer("  ") && !is_answer("{\"report\":{\"in_touch\":tr"));
    }
}
