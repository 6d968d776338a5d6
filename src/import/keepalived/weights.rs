//! Turns what the nodes track into checks, and says where soft checks decide otherwise than
//! keepalived's weights.
//!
//! keepalived prefers the highest priority after the weights. holdfast prefers the lowest sum of
//! failing weights, and only then looks at the order of the nodes.

use std::collections::BTreeSet;

use super::election::{Election, OWNER};
use super::group::Group;
use super::tracking::Track;
use crate::config::limits::MAX_ENTRIES;
use crate::import::draft::{Annotation, Check, free_name, todo};

/// How the two programs compare when a weighted test fails.
#[derive(Debug, PartialEq)]
enum Comparison {
    Agree,
    /// They agree if the other nodes' priorities are less than this far from this node's.
    AgreeWithin(u32),
    /// keepalived never moves the VIP, for this reason.
    NeverMoves(&'static str),
    Disagree(&'static str),
}

/// Returns the checks of a VIP whose nodes have these groups, the most preferred first.
pub fn checks(ranked: &[&Group]) -> Vec<Check> {
    let mut tracks: Vec<&Track> = Vec::new();
    for track in ranked.iter().flat_map(|it| &it.tracks) {
        let is_known = |it: &&Track| it.tests_as(track) || it.name == track.name;
        let is_own = ranked[0].tracks.iter().any(|it| std::ptr::eq(it, track));
        match tracks.iter().find(|it| is_known(it)).filter(|_| !is_own) {
            Some(known) if is_equal(known, track) => {}
            Some(_) => track.entry.change(
                "a more preferred node tracks this differently, and its check now runs here",
            ),
            None if tracks.len() == MAX_ENTRIES => {
                track.entry.refuse("a VIP has at most 32 checks")
            }
            None => tracks.push(track),
        }
    }
    let elections: Vec<_> = ranked.iter().map(|it| &it.election).collect();
    let weights = Vec::from_iter(tracks.iter().map(|it| it.weight));
    let comparison = compare(&elections, &weights);
    let mut checks: Vec<Check> = Vec::new();
    for track in tracks {
        let mut check = track.probe.check.clone();
        check.name = free_name(&track.name, |name| checks.iter().any(|it| it.name == name));
        if !ranked
            .iter()
            .all(|group| group.tracks.iter().any(|it| it.tests_as(track)))
        {
            // A test of an interface or a file that a node lacks would keep the VIP off it for good.
            track.entry.defer("not every node tracks this in the same way, and a check runs on all; it is commented out");
            let advice = "make this a test that suits every node, and uncomment it.";
            check.annotation.comment_out(todo(advice));
        }
        if track.weight != 0 {
            check.weight = Some(track.weight.unsigned_abs());
            soften(track, &comparison, &mut check.annotation);
        }
        checks.push(check);
    }
    checks
}

fn is_equal(one: &Track, other: &Track) -> bool {
    one.tests_as(other)
        && one.weight == other.weight
        && one.probe.check.pace == other.probe.check.pace
}

fn soften(track: &Track, comparison: &Comparison, annotation: &mut Annotation) {
    let entry = track.entry;
    match comparison {
        Comparison::Agree => {}
        Comparison::AgreeWithin(gap) => entry.assume(&format!(
            "the nodes' priorities are less than {gap} apart, so that this weight moves the VIP; import every node's file to be sure"
        )),
        Comparison::NeverMoves(why) if track.probe.only_looks => {
            entry.ignore(&format!("keepalived never moves the VIP for this weight, {why}; the check is commented out"));
            annotation.comment_out("keepalived never moved the VIP for this. Uncomment it if holdfast should.".into());
        }
        // A script could do more than test, so it must go on running.
        Comparison::NeverMoves(why) => entry.change(&format!(
            "a failure now moves the VIP to a healthier node, which keepalived never does, {why}"
        )),
        Comparison::Disagree(why) => entry.change(&format!(
            "a failure always moves the VIP to a healthier node, which keepalived does not, {why}"
        )),
    }
}

fn compare(ranked: &[&Election], weights: &[i32]) -> Comparison {
    let mut sums = BTreeSet::from([0]);
    for weight in weights {
        sums.extend(Vec::from_iter(
            sums.iter().map(|it| it + weight.unsigned_abs()),
        ));
    }
    let sums = Vec::from_iter(sums);
    let Some(step) = sums.windows(2).map(|it| it[1] - it[0]).min() else {
        return Comparison::Agree;
    };
    let total = sums[sums.len() - 1];
    let bonus: i32 = weights.iter().filter(|it| **it > 0).sum();
    let malus: i32 = weights.iter().filter(|it| **it < 0).sum();
    let gap = |higher: &Election, lower: &Election| u32::from(higher.priority - lower.priority);
    let last = ranked[ranked.len() - 1];
    // Two nodes whose priorities are cut off at the same end are equal.
    let next_to_last = ranked[ranked.len().saturating_sub(2)];
    let meet_at_top = bonus > 0 && i32::from(last.priority) + bonus >= i32::from(OWNER - 1);
    let meet_at_bottom = malus < 0 && i32::from(next_to_last.priority) + malus <= 1;
    match ranked {
        // Among three, a weight still decides who follows a master that has gone.
        [_] | [_, _] if ranked.iter().all(|it| !it.preempts) => {
            Comparison::NeverMoves("because of nopreempt")
        }
        _ if meet_at_top || meet_at_bottom => {
            Comparison::Disagree("because a priority ends at 1 and at 254")
        }
        [_, _, ..] if ranked.windows(2).all(|it| gap(it[0], it[1]) >= total) => {
            Comparison::NeverMoves("because the priorities are too far apart")
        }
        _ if ranked.iter().any(|it| !it.preempts) => Comparison::Disagree("because of nopreempt"),
        _ if ranked.iter().any(|it| it.delay > 0.0) => {
            Comparison::Disagree("until preempt_delay has passed")
        }
        [_] => Comparison::AgreeWithin(step),
        _ if gap(ranked[0], last) < step => Comparison::Agree,
        _ => Comparison::Disagree("where the priorities are further apart than the weights"),
    }
}
