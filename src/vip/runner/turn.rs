//! The runners of one VIP's hooks take turns, and each leaves its outcome for the next. So a daemon
//! that has restarted waits for the hook that the last one began, and does not run it again.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Step, digest};
use crate::names::RUNNER_FOLDER;
use crate::sys::command::Failure;
use crate::sys::files::{WHOLE_FILE, try_lock};
use crate::vip::state::runtime_file;

const POLL: Duration = Duration::from_millis(20);

/// The turn ends when this is dropped.
pub struct Turn(File);

#[derive(Serialize, Deserialize)]
struct Record {
    step: Step,
    outcome: Result<String, Failure>,
}

impl Turn {
    pub async fn take(vip: &str) -> Result<Self> {
        let path = path(vip);
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(&path);
        Self::lock(file.with_context(|| format!("cannot open {path}"))?).await
    }

    /// Ends the runner whose turn it is, which kills its hook, and waits until it has gone.
    pub async fn cut_short(vip: &str) -> Result<()> {
        let file = match File::options().write(true).open(path(vip)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let mut held = WHOLE_FILE;
        fcntl(&file, FcntlArg::F_GETLK(&mut held))?;
        if held.l_pid > 0 {
            let _ = kill(Pid::from_raw(held.l_pid), Signal::SIGTERM);
        }
        Self::lock(file).await.map(drop)
    }

    /// Returns the outcome of `step` if it was the last to run.
    pub fn outcome_of(&self, step: Step) -> Option<Result<String, Failure>> {
        let mut text = Vec::new();
        (&self.0).read_to_end(&mut text).ok()?;
        let record: Record = runtime_file::decode(&text).ok()?;
        (record.step == step).then_some(record.outcome)
    }

    pub fn finish(self, step: Step, outcome: Result<String, Failure>) -> Result<()> {
        let text = runtime_file::encode(&Record { step, outcome })?;
        let written = self.0.set_len(0).and(self.0.write_all_at(&text, 0));
        written.with_context(|| format!("cannot write in {RUNNER_FOLDER}"))
    }

    async fn lock(file: File) -> Result<Self> {
        while !try_lock(&file).context("cannot lock a VIP's hooks")? {
            sleep(POLL).await;
        }
        Ok(Self(file))
    }
}

/// The name comes from the daemon, so it is not used as it is.
fn path(vip: &str) -> String {
    format!("{RUNNER_FOLDER}/hook-{}.json", &digest(&vip)[..16])
}
