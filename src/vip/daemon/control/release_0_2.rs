//! Speaks the protocol of 0.2.0, for the time in which an upgrade has replaced the program and not
//! yet every process. Nothing else knows of that release, and this can go once no upgrade starts
//! from it.
//!
//! Until the package's trigger has run, the audit, the stop commands of other units and the operator
//! meet the old daemon, which hangs up on a request that it does not know. After that, the new daemon
//! meets old followers until their own restart, and an old `holdfast reboot` that waited for dpkg.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::client::exchange;
use super::server::Connection;
use super::{Call, DrainCause, Reply, Request, line};
use crate::names::RUN_REPORT;
use crate::sys::files::{self, Durability};
use crate::vip::placement::UnitsReport;
use crate::vip::state::{Flag, runtime_file};

pub const FOLLOW: &[u8] = b"follow";
const RELAY_EVERY: Duration = Duration::from_millis(200);

/// Asks the old daemon, which learns from files whatever it has no word for.
pub async fn send(request: &Request) -> Reply {
    let (word, stored) = match request {
        Request::Resign => (b"resign", Ok(())),
        Request::Drain(_) => (b"drains", Ok(())),
        Request::Resume | Request::Undrained => (b"resume", Ok(())),
        Request::Force { vip } => (b"report", Flag::forced(vip).set(true)),
        Request::Unforce { vip } => (b"report", Flag::forced(vip).set(false)),
        Request::Units(word) => (b"report", store_units(word)),
        _ => (b"report", Ok(())),
    };
    match stored {
        Ok(()) => exchange(word, decode).await.unwrap_or(Reply::Absent),
        Err(error) => Reply::Refused(format!("{error:#}")),
    }
}

/// Answers an old command or follower, which writes its word at once.
pub async fn serve(mut connection: Connection) -> Option<()> {
    let mut word = [0; 6];
    connection.stream.read_exact(&mut word).await.ok()?;
    connection.encode = encode;
    let request = match &word[..] {
        FOLLOW if connection.is_root => {
            let relay = relay_units(connection.calls.clone());
            return tokio::select! {
                ended = connection.answer(Request::Follow) => ended,
                ended = relay => ended,
            };
        }
        FOLLOW => Request::Follow,
        b"report" if connection.is_root => Request::Drained,
        b"report" => Request::Report,
        b"resign" => Request::Resign,
        b"drains" => Request::Drain(DrainCause::Operator),
        b"resume" => Request::Undrained,
        _ => return None,
    };
    connection.answer(request).await
}

fn store_units(word: &UnitsReport) -> Result<()> {
    let (path, text) = (Path::new(RUN_REPORT), runtime_file::encode(word)?);
    Ok(files::replace(path, &text, 0o644, Durability::Process)?)
}

/// Passes on what an old supervisor stores. Without that, a holder would give its VIP up.
async fn relay_units(calls: mpsc::UnboundedSender<Call>) -> Option<()> {
    loop {
        let request = Request::Units(runtime_file::load_from(Path::new(RUN_REPORT)));
        let (caller, _) = oneshot::channel();
        calls.send(Call { request, caller }).ok()?;
        sleep(RELAY_EVERY).await;
    }
}

pub fn decode(text: &[u8]) -> serde_json::Result<Reply> {
    serde_json::from_slice(text).map(Reply::Report)
}

fn encode(reply: &Reply) -> Vec<u8> {
    match reply {
        Reply::Report(report) => line(report),
        _ => Vec::new(),
    }
}
