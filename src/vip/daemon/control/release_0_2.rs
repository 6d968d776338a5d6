//! Speaks the protocol of 0.2.0, for the time in which an upgrade has replaced the program and not
//! yet every process. Nothing else knows of that release, and this can go once no upgrade starts
//! from it.
//!
//! Until the package's trigger has run, the audit, the stop commands of other units and the operator
//! meet the old daemon, which hangs up on a request that it does not know. After that, the new daemon
//! meets old followers until their own restart, and an old `holdfast reboot` that waited for dpkg.

use tokio::io::AsyncReadExt;

use super::client::exchange;
use super::server::Connection;
use super::{DrainCause, Reply, Request, line};
use crate::vip::state::Flag;

pub const FOLLOW: &[u8] = b"follow";

/// Asks the old daemon, which learns from files whatever it has no word for.
pub async fn send(request: &Request) -> Reply {
    let (word, stored) = match request {
        Request::Resign => (b"resign", Ok(())),
        Request::Drain(_) => (b"drains", Ok(())),
        Request::Resume | Request::Undrained => (b"resume", Ok(())),
        Request::Force { vip } => (b"report", Flag::forced(vip).set(true)),
        Request::Unforce { vip } => (b"report", Flag::forced(vip).set(false)),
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

pub fn decode(text: &[u8]) -> serde_json::Result<Reply> {
    serde_json::from_slice(text).map(Reply::Report)
}

fn encode(reply: &Reply) -> Vec<u8> {
    match reply {
        Reply::Report(report) => line(report),
        _ => Vec::new(),
    }
}
