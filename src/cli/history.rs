//! `holdfast history` prints the site's moves as text or as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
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
    /// The VIP's move before this one is not on record.
    after_missing: bool,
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
    mark_missing(&mut moves);
    let moves = Moves {
        version: 1,
        complete,
        moves,
    };
    answer(&moves, json, words, complete)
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
        after_missing: false,
    };
    entry.vips.iter().map(of_vip).collect()
}

/// Marks each move whose forerunner is not among `moves`. Epochs tell, as a node's clock may be wrong.
fn mark_missing(moves: &mut [Move]) {
    let begun = moves.iter().filter(|it| begins_an_epoch(it.kind));
    let begun = BTreeSet::from_iter(begun.map(|it| (it.vip.clone(), it.epoch)));
    let mut last = BTreeMap::new();
    for it in moves {
        let before = last.insert(it.vip.clone(), (it.kind, it.epoch));
        let has = |epoch| epoch == 0 || begun.contains(&(it.vip.clone(), epoch));
        let is_marked = before.is_some_and(|(_, epoch)| epoch == it.epoch);
        it.after_missing = match it.kind {
            Kind::FirstClaim => false,
            Kind::Quorum => !matches!(before, Some((Kind::Force | Kind::Tiebreaker, _))),
            kind if begins_an_epoch(kind) => !has(it.epoch.saturating_sub(1)),
            _ => !has(it.epoch) && !is_marked,
        };
    }
}

fn begins_an_epoch(kind: Kind) -> bool {
    !matches!(kind, Kind::Resumed | Kind::Force | Kind::Tiebreaker)
}

fn words(Moves { moves, .. }: &Moves) -> String {
    if moves.is_empty() {
        return "no move is on record".to_owned();
    }
    let row = |it: &Move| {
        [
            text::local_time(it.at),
            it.vip.clone(),
            it.from.clone().unwrap_or("-".to_owned()),
            it.to.clone(),
            it.gap_ms
                .map_or("-".to_owned(), |ms| format!("{:.3} s", ms as f64 / 1000.0)),
            it.cause.clone(),
        ]
    };
    let rows = |it: &Move| {
        let mark = [
            "...",
            &it.vip,
            "",
            "",
            "",
            "what came before is not on record",
        ];
        let mark = it.after_missing.then(|| mark.map(str::to_owned));
        mark.into_iter().chain([row(it)])
    };
    let header = ["WHEN", "VIP", "FROM", "TO", "GAP", "WHY"];
    text::table(header, moves.iter().flat_map(rows)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    /// Returns the places of the moves that get a mark.
    fn marked(story: &[(Kind, u64)]) -> Vec<usize> {
        let entry = |&(kind, epoch): &(Kind, u64)| Entry {
            at: Timestamp::UNIX_EPOCH,
            vips: [("web".to_owned(), epoch)].into(),
            from: None,
            to: "n1".into(),
            kind,
            cause: String::new(),
            gap_ms: None,
        };
        let mut moves = Vec::from_iter(story.iter().map(entry).flat_map(of_entry));
        mark_missing(&mut moves);
        Vec::from_iter((0..moves.len()).filter(|&it| moves[it].after_missing))
    }

    #[test]
    fn a_whole_history_has_no_mark_even_if_a_clock_was_wrong() {
        let story = [
            (FirstClaim, 1),
            (Takeover, 3),
            (Handover, 2),
            (Resumed, 3),
            (Force, 3),
            (Quorum, 4),
            (Handover, 5),
        ];
        assert!(marked(&story).is_empty());
    }

    #[test]
    fn each_hole_has_one_mark() {
        assert_eq!(
            marked(&[(Handover, 7), (Takeover, 8), (Handover, 11)]),
            [0, 2]
        );
        assert_eq!(marked(&[(FirstClaim, 1), (Resumed, 2), (Resumed, 2)]), [1]);
        assert_eq!(marked(&[(FirstClaim, 1), (Quorum, 2)]), [1]);
    }
}
