//! Feeds random input to the parsers through proptest. Each target is a test in a module named
//! `fuzz`.
//!
//! A seed fixes one input, so every run tries the same ones unless `HOLDFAST_SEEDS=from..to`
//! chooses others. A failure prints its seed and the smallest input that still fails, and writes no
//! file.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

pub use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any, prop_oneof};
use proptest::sample::{Index, Select, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::seeds::seeds;

/// These edits fit any text, so a target can choose the text afterwards.
#[derive(Clone, Debug)]
pub struct Edits(Vec<Edit>);

/// An edit changes a text at `at`. Some kinds copy what they insert from `from`.
#[derive(Clone, Debug)]
struct Edit {
    kind: EditKind,
    at: Index,
    from: Index,
}

#[derive(Clone, Debug)]
enum EditKind {
    Delete { length: usize },
    Copy { length: usize },
    Insert(String),
    ReplaceWord(String),
    CopyWord,
    ClearLine,
    ReplaceLine,
    InsertLine,
}

const SLOW_INPUT: Duration = Duration::from_secs(20);
const MAX_SHRINK_STEPS: u32 = 10_000;
/// Shrinking can empty any of this many lines at the start of a mutated text.
const SHRINKABLE_LINES: usize = 200;

/// Checks `property` on `cases` inputs, and shrinks the first one on which it panics.
///
/// `property` returns whether the parser accepted the input. A target whose inputs are nearly all
/// refused tests little, so that is a failure too.
pub fn check<S: Strategy>(cases: u64, inputs: S, property: impl Fn(&S::Value) -> bool) {
    let target = thread::current().name().unwrap_or_default().to_owned();
    let begun = name_slow_seeds(target.clone());
    let (mut tried, accepted) = (0, Cell::new(0));
    for seed in seeds(0..cases) {
        begun.send(seed).unwrap();
        let outcome = runner(seed).run(&inputs, |input| {
            accepted.set(accepted.get() + u64::from(property(&input)));
            Ok(())
        });
        if let Err(failure) = outcome {
            panic!("seed {seed}: {failure}");
        }
        tried += 1;
    }
    let accepted = accepted.get();
    println!("{target}: {tried} inputs, {accepted} accepted");
    assert!(tried > 0, "HOLDFAST_SEEDS is an empty range");
    // A replay of a few seeds is too small a sample to judge.
    assert!(
        tried < cases || accepted > tried / 20,
        "too few were accepted"
    );
}

/// Works as [`check`] does, for inputs that are small enough to need no shrinking.
pub fn run<I: Debug>(cases: u64, input: impl Fn(&mut Rng) -> I, property: impl Fn(&I) -> bool) {
    let seeds = any::<u64>().no_shrink();
    check(
        cases,
        seeds.prop_map(|seed| input(&mut Rng::with_seed(seed))),
        property,
    );
}

/// Chooses one of the tokens in `list`, which `¦` separates.
pub fn token(list: &str) -> Select<String> {
    select(Vec::from_iter(list.split('¦').map(str::to_owned)))
}

/// Chooses one of `samples` and makes a few edits to it, some of which insert one of `tokens`.
/// Shrinking removes edits first, and then empties the lines that play no part in the failure.
pub fn mutated(samples: &[&str], tokens: &str) -> impl Strategy<Value = String> + use<> {
    let samples = select(Vec::from_iter(samples.iter().map(|&it| it.to_owned())));
    let kept = vec(proptest::bool::weighted(1.0), SHRINKABLE_LINES);
    (samples, edits(tokens), kept).prop_map(|(sample, edits, kept)| {
        let text = edits.apply(&sample);
        let mut kept = kept.into_iter();
        // The line breaks stay, so that a place which the target chose in the text does not move.
        let lines = text.split('\n').map(|line| match kept.next() {
            Some(false) => "",
            _ => line,
        });
        Vec::from_iter(lines).join("\n")
    })
}

/// Makes a few edits to characters, words and lines, some of which insert one of `tokens`.
pub fn edits(tokens: &str) -> impl Strategy<Value = Edits> + use<> {
    let kind = prop_oneof![
        1 => (0..40_usize).prop_map(|length| EditKind::Delete { length }),
        1 => (0..40_usize).prop_map(|length| EditKind::Copy { length }),
        1 => any::<char>().prop_map(|it| EditKind::Insert(it.into())),
        2 => token(tokens).prop_map(EditKind::Insert),
        1 => token(tokens).prop_map(|it| EditKind::Insert(it.repeat(200))),
        2 => token(tokens).prop_map(EditKind::ReplaceWord),
        4 => select(&[EditKind::CopyWord, EditKind::ClearLine, EditKind::ReplaceLine, EditKind::InsertLine]),
    ];
    let edit =
        (kind, any::<Index>(), any::<Index>()).prop_map(|(kind, at, from)| Edit { kind, at, from });
    prop_oneof![3 => vec(edit.clone(), 1..=2), 1 => vec(edit, 1..=6)].prop_map(Edits)
}

/// Makes one set of [`edits`] to `text`, for a target that uses [`run`].
pub fn mutate(text: &str, tokens: &str, random: &mut Rng) -> String {
    let tree = edits(tokens).new_tree(&mut runner(random.u64(..)));
    tree.unwrap().current().apply(text)
}

pub fn pick<T: Clone>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())].clone()
}

impl Edits {
    pub fn apply(&self, text: &str) -> String {
        let mut text: Vec<char> = text.chars().collect();
        self.0.iter().for_each(|edit| edit.apply(&mut text));
        text.into_iter().collect()
    }
}

impl Edit {
    fn apply(&self, text: &mut Vec<char>) {
        let [at, from] = [self.at, self.from].map(|it| it.index(text.len() + 1));
        let around = |at: usize, ends: &str| {
            let start = text[..at].iter().rposition(|&c| ends.contains(c));
            let length = text[at..].iter().position(|&c| ends.contains(c));
            start.map_or(0, |it| it + 1)..length.map_or(text.len(), |it| at + it)
        };
        let word = |at| around(at, " \n\"'=");
        let line = |at| around(at, "\n");
        let span = |start: usize, length: usize| start..text.len().min(start + length);
        let (old, new) = match &self.kind {
            EditKind::Delete { length } => (span(at, *length), Vec::new()),
            EditKind::Copy { length } => (at..at, text[span(from, *length)].to_vec()),
            EditKind::Insert(new) => (at..at, new.chars().collect()),
            EditKind::ReplaceWord(new) => (word(at), new.chars().collect()),
            EditKind::CopyWord => (word(at), text[word(from)].to_vec()),
            EditKind::ClearLine => (line(at), Vec::new()),
            EditKind::ReplaceLine => (line(at), text[line(from)].to_vec()),
            EditKind::InsertLine => (
                line(at).end..line(at).end,
                [&['\n'], &text[line(from)]].concat(),
            ),
        };
        text.splice(old, new);
    }
}

/// Returns a runner that tries the one input of `seed`.
fn runner(seed: u64) -> TestRunner {
    TestRunner::new(Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: MAX_SHRINK_STEPS,
        ..Config::default()
    })
}

/// Prints the seed last sent whenever no other follows it in time. A target that hangs cannot do
/// so.
fn name_slow_seeds(target: String) -> Sender<u64> {
    let (begun, seeds) = mpsc::channel();
    thread::spawn(move || {
        let mut seed = 0;
        loop {
            match seeds.recv_timeout(SLOW_INPUT) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Timeout) => {
                    eprintln!("{target}: seed {seed} is still running")
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    });
    begun
}
