//! Work that must not delay a renewal runs on a thread of its own.
//!
//! A thread inherits capabilities, so the daemon starts none until it has given them up.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

use super::priority;

/// Starts a thread that nobody joins, and that has no raised priority.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    let started = thread.spawn(|| {
        priority::give_up();
        work();
    });
    started.map(drop).context("cannot start a thread")
}

/// Starts a thread that has a runtime of its own.
pub fn spawn_async(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> Result<()> {
    let runtime = runtime()?;
    spawn(name, move || runtime.block_on(work()))
}

/// Returns a runtime that runs its tasks on the calling thread.
pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}
