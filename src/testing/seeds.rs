//! Chooses the seeds that the random tests try, and runs them.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::thread;

/// Returns the range that `HOLDFAST_SEEDS=from..to` gives, or else `default`.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOLDFAST_SEEDS") else {
        return default;
    };
    let range = text
        .split_once("..")
        .and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    // An empty range would let every test pass.
    let range = range.filter(|it| !it.is_empty());
    range.expect("HOLDFAST_SEEDS is from..to, where from is less than to")
}

/// Runs `history` for each of [`seeds`], on every core. No seed is begun after one has panicked.
pub fn for_each_seed(default: Range<u64>, history: impl Fn(u64) + Sync) {
    let remaining = Mutex::new(seeds(default));
    let next = || remaining.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| history(seed))) {
                *remaining.lock().unwrap() = 0..0;
                // A panic in the product does not know its seed.
                eprintln!("seed {seed} has failed");
                resume_unwind(panic);
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
}
