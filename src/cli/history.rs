//! `holdfast history` prints the site's moves as text or as JSON.

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::{answer, text};
use crate::config::model::Cluster;
use crate::sys::log;
use crate::vip::daemon::historian;
use crate::vip::store::history::{Entry, History, Kind};

/// This is the command's JSON, so a release may only add fields.
#[derive(Serialize)]
struct Moves {
    version: u32,
    /// If this is false, no etcd member answered, and these are only this node's latest moves.
    complete: bool,
    moves: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    at: Timestamp,
    vip: String,
    from: Option<String>,
    to: String,
    epoch: u64,
    kind: Kind,
    cause: String,
    gap_ms: Option<u64>,
}

pub async fn run(cluster: &Cluster, host: &str, vip: Option<&str>, json: bool) -> Result<ExitCode> {
    // An entry leaves the file only once etcd has it, so this order misses none.
    let unstored = historian::unstored();
    let stored = History::new(cluster, host).read().await;
    if let Err(error) = &stored {
        log::warn(format_args!(
            "only this node's latest moves can be listed: {error}"
        ));
    }
    let complete = stored.is_ok();
    let mut moves: Vec<_> = stored
        .unwrap_or_default()
        .into_iter()
        .chain(unstored)
        .flat_map(of_entry)
        .collect();
    moves.retain(|it| vip.is_none_or(|name| it.vip == name));
    moves.sort_by(|a, b| (a.at, &a.vip).cmp(&(b.at, &b.vip)));
    moves.dedup_by(|a, b| (a.at, &a.vip, &a.to) == (b.at, &b.vip, &b.to));
    answer(
        &Moves {
            version: 1,
            complete,
            moves,
        },
        json,
        words,
        complete,
    )
}

fn of_entry(entry: Entry) -> Vec<Move> {
    let of_vip = |(vip, &epoch): (&String, &u64)| Move {
        at: entry.at,
        vip: vip.clone(),
        from: entry.from.clone(),
        to: entry.to.clone(),
        epoch,
        kind: entry.kind,
        cause: entry.cause.clone(),
        gap_ms: entry.gap_ms,
    };
    entry.vips.iter().map(of_vip).collect()
}

fn words(Moves { moves, .. }: &Moves) -> String {
    if moves.is_empty() {
        return "no move is on record".to_owned();
    }
    let row = |it: &Move| {
        [
            it.at
                .to_zoned_datetime(TimeZone::system())
                .strftime("%F %T %Z")
                .to_string(),
            it.vip.clone(),
            it.from.clone().unwrap_or("-".to_owned()),
            it.to.clone(),
            it.gap_ms
                .map_or("-".to_owned(), |ms| format!("{:.3} s", ms as f64 / 1000.0)),
            it.cause.clone(),
        ]
    };
    text::table(
        ["WHEN", "VIP", "FROM", "TO", "GAP", "WHY"],
        moves.iter().map(row),
    )
    .join("\n")
}
