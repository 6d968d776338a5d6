//! Seeded random input for the parsers. Each target is a test in a module named `fuzz`.
//!
//! `HOLDFAST_SEEDS=from..to` chooses the inputs. A failure prints its seed and its input.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

pub use fastrand::Rng;

use super::seeds::seeds;

/// A run goes on until it has this many, as the shortest of them is the easiest to read.
const MOST_FAILURES: usize = 30;
const SLOW: Duration = Duration::from_secs(20);

/// Tries `usual` inputs. `check` panics at a fault, and returns whether the input was accepted: a
/// target whose inputs are nearly all refused tests little, and fails for that.
pub fn run<I: Debug>(usual: u64, input: impl Fn(&mut Rng) -> I, check: impl Fn(&I) -> bool) {
    let target = thread::current().name().unwrap_or_default().to_owned();
    let begun = name_slow_seeds(target.clone());
    let (mut tried, mut accepted, mut failures) = (0, 0, Vec::new());
    for seed in seeds(0..usual) {
        begun.send(seed).unwrap();
        let input = input(&mut Rng::with_seed(seed));
        tried += 1;
        match catch_unwind(AssertUnwindSafe(|| check(&input))) {
            Ok(passed) => accepted += u64::from(passed),
            Err(_) => {
                eprintln!("that was seed {seed}");
                failures.push(format!("seed {seed} fails: {input:?}"));
            }
        }
        if failures.len() == MOST_FAILURES {
            break;
        }
    }
    println!("{target}: {tried} inputs, {accepted} accepted");
    failures.sort_by_key(String::len);
    failures.truncate(3);
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    assert!(
        tried < usual || accepted > tried / 20,
        "too few were accepted"
    );
}

/// A check that hangs cannot print its own seed.
fn name_slow_seeds(target: String) -> Sender<u64> {
    let (begun, seeds) = mpsc::channel();
    thread::spawn(move || {
        let mut seed = 0;
        loop {
            match seeds.recv_timeout(SLOW) {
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

pub fn pick<T: Clone>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Makes a few edits to characters, words and lines. Some put in one of `tokens`, between which
/// stands `¦`.
pub fn mutate(text: &str, tokens: &str, random: &mut Rng) -> String {
    let tokens: Vec<_> = tokens.split('¦').collect();
    let mut text: Vec<char> = text.chars().collect();
    for _ in 0..pick(&[1, 1, 1, 2, 2, 3, 6], random) {
        let (from, at) = (random.usize(..=text.len()), random.usize(..=text.len()));
        let around = |at: usize, ends: &str| {
            let start = text[..at].iter().rposition(|&c| ends.contains(c));
            let length = text[at..].iter().position(|&c| ends.contains(c));
            start.map_or(0, |it| it + 1)..length.map_or(text.len(), |it| at + it)
        };
        let word = |at| around(at, " \n\"'=");
        let line = |at| around(at, "\n");
        let span = from..text.len().min(from + random.usize(..40));
        let token = pick(&tokens, random);
        let (old, new) = match random.u8(..12) {
            0 => (span, Vec::new()),
            1 => (at..at, text[span].to_vec()),
            2 => (at..at, vec![random.char(..)]),
            3 => (at..at, token.repeat(200).chars().collect()),
            4 | 5 => (at..at, token.chars().collect()),
            6 | 7 => (word(at), token.chars().collect()),
            8 => (word(at), text[word(from)].to_vec()),
            9 => (line(at), Vec::new()),
            10 => (line(at), text[line(from)].to_vec()),
            _ => (
                line(at).end..line(at).end,
                [&['\n'], &text[line(from)]].concat(),
            ),
        };
        text.splice(old, new);
    }
    text.into_iter().collect()
}
