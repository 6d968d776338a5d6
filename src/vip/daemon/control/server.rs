//! The daemon's end of the socket.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Envelope, Reply, Request, VERSION, line, release_0_2};
use crate::names::CONTROL_SOCKET;
use crate::sys::thread;
use crate::vip::daemon::connections::Connections;
use crate::vip::daemon::helper::HELPER_TIMEOUT;
use crate::vip::election::Report;

const KEEPALIVE_EVERY: Duration = Duration::from_millis(200);
/// An election that gives no report for this long is hung, as a report waits for nothing but the
/// removal of an address.
const REPORT_TIMEOUT: Duration = HELPER_TIMEOUT.saturating_mul(2);
/// The supervisor's request may name a failure for each of a thousand VIPs.
const LONGEST_REQUEST_OF_ROOT: u64 = 1 << 20;
const LONGEST_REQUEST: u64 = 1 << 10;

pub struct Call {
    pub request: Request,
    pub caller: Caller,
}

/// The daemon's loop answers with a report that shows the request's effect, or with why it refuses.
pub type Caller = oneshot::Sender<Result<Arc<Report>, String>>;

pub(super) struct Connection {
    pub stream: BufReader<UnixStream>,
    pub is_root: bool,
    pub encode: fn(&Reply) -> Vec<u8>,
    pub calls: mpsc::UnboundedSender<Call>,
    reports: watch::Receiver<Arc<Report>>,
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
            let connection = Connection {
                is_root: stream.peer_cred().is_ok_and(|peer| peer.uid() == 0),
                stream: BufReader::new(stream),
                encode: line,
                calls: calls.clone(),
                reports: reports.clone(),
            };
            if connection.is_root {
                tokio::spawn(connection.serve());
            } else {
                unprivileged.admit(connection.serve());
            }
        }
    })
}

impl Connection {
    async fn serve(mut self) -> Option<()> {
        let first = timeout(REPORT_TIMEOUT, self.stream.fill_buf()).await;
        if *first.ok()?.ok()?.first()? != b'{' {
            return release_0_2::serve(self).await;
        }
        let limit = match self.is_root {
            true => LONGEST_REQUEST_OF_ROOT,
            false => LONGEST_REQUEST,
        };
        let (mut bounded, mut text) = ((&mut self.stream).take(limit), Vec::new());
        let read = timeout(REPORT_TIMEOUT, bounded.read_until(b'\n', &mut text)).await;
        read.ok()?.ok()?;
        let request = match text.last() {
            Some(b'\n') => decode(&text),
            _ => Err(format!("a request is one line of at most {limit} bytes")),
        };
        match request {
            Ok(request) => self.answer(request).await,
            Err(why) => self.reply(Reply::Refused(why)).await,
        }
    }

    pub async fn answer(mut self, request: Request) -> Option<()> {
        match request {
            Request::Follow => return self.feed().await,
            Request::Report => {}
            _ if self.is_root => {}
            _ => {
                return self
                    .reply(Reply::Refused("only root may ask that".to_owned()))
                    .await;
            }
        }
        let needs_report = !matches!(request, Request::Units(_));
        let (caller, mut answer) = oneshot::channel();
        self.calls.send(Call { request, caller }).ok()?;
        if !needs_report {
            return self.reply(Reply::Noted).await;
        }
        let asked = Instant::now();
        loop {
            match timeout(KEEPALIVE_EVERY, &mut answer).await {
                Ok(answer) => {
                    let report = answer.ok()?.map(|it| Reply::Report(Report::clone(&it)));
                    return self.reply(report.unwrap_or_else(Reply::Refused)).await;
                }
                Err(_) if asked.elapsed() < REPORT_TIMEOUT => {
                    self.stream.write_all(b" ").await.ok()?
                }
                // The spaces stop, so the caller finds the daemon silent and hangs up.
                Err(_) => return self.stream.read_u8().await.ok().map(drop),
            }
        }
    }

    async fn reply(mut self, reply: Reply) -> Option<()> {
        let text = (self.encode)(&reply);
        let written = timeout(REPORT_TIMEOUT, self.stream.write_all(&text)).await;
        written.ok()?.ok()
    }

    async fn feed(mut self) -> Option<()> {
        loop {
            let report = Report::clone(&self.reports.borrow_and_update());
            // The first report is a placeholder until the election has been polled.
            if report != Report::default() {
                let text = (self.encode)(&Reply::Report(report));
                self.stream.write_all(&text).await.ok()?;
            }
            tokio::select! {
                changed = self.reports.changed() => changed.ok()?,
                _ = self.stream.read_u8() => return None,
            }
        }
    }
}

fn decode(text: &[u8]) -> Result<Request, String> {
    let unknown = |error| format!("the request is unknown to it: {error}");
    let Envelope::<IgnoredAny> { version, .. } = serde_json::from_slice(text).map_err(unknown)?;
    if version != VERSION {
        return Err(format!(
            "it takes requests of version {VERSION}, and this has {version}"
        ));
    }
    let Envelope { request, .. } = serde_json::from_slice(text).map_err(unknown)?;
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the request that reaches the daemon's loop, and what the client reads.
    async fn exchange(text: &str, is_root: bool) -> (Option<Request>, String) {
        let (mut client, stream) = UnixStream::pair().unwrap();
        client.write_all(text.as_bytes()).await.unwrap();
        let (calls, mut received) = mpsc::unbounded_channel();
        let connection = Connection {
            stream: BufReader::new(stream),
            is_root,
            encode: line,
            calls,
            reports: watch::channel(Arc::default()).1,
        };
        let daemon = async {
            let Call { request, caller } = received.recv().await?;
            caller.send(Ok(Arc::default())).unwrap();
            Some(request)
        };
        let (_, request) = tokio::join!(connection.serve(), daemon);
        let mut reply = String::new();
        client.read_to_string(&mut reply).await.unwrap();
        (request, reply)
    }

    #[tokio::test]
    async fn anyone_gets_a_report_and_only_root_changes_anything() {
        let force = "{\"version\":1,\"request\":{\"force\":{\"vip\":\"web\"}}}\n";
        let (request, reply) = exchange(force, true).await;
        assert_eq!(request, Some(Request::Force { vip: "web".into() }));
        assert!(reply.starts_with("{\"report\":"));
        let refusal = "{\"refused\":\"only root may ask that\"}\n".to_owned();
        assert_eq!(exchange(force, false).await, (None, refusal));
        let report = "{\"version\":1,\"request\":\"report\"}\n";
        assert_eq!(exchange(report, false).await.0, Some(Request::Report));
    }

    #[tokio::test]
    async fn a_request_that_is_unknown_newer_or_too_long_is_refused_with_the_reason() {
        let long = format!(
            "{{{}\"version\":1,\"request\":\"report\"}}",
            " ".repeat(1024)
        );
        for (text, why) in [
            ("{\"version\":1,\"request\":\"dance\"}", "`dance`"),
            ("{\"version\":2,\"request\":\"dance\"}", "this has 2"),
            (&long, "at most 1024 bytes"),
        ] {
            let (request, reply) = exchange(&format!("{text}\n"), false).await;
            assert!(request.is_none() && reply.contains(why), "{reply}");
        }
    }

    #[tokio::test]
    async fn the_words_of_the_last_release_are_answered_in_its_form() {
        let (request, reply) = exchange("resign", true).await;
        assert_eq!(request, Some(Request::Resign));
        assert!(reply.starts_with("{\"vips\":[],\"in_touch\":"));
        assert_eq!(exchange("resign", false).await, (None, String::new()));
    }
}
