//! A user's command runs with no shell and with a time limit.

use std::fmt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::{log, priority};

/// Dropping this kills the command and whatever it started, however the wait for it has ended.
struct Group(Pid);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    /// This is the end of what the command printed. It may hold a secret, so only the log shows it.
    pub output: String,
    /// This is true if the test could not even begin, so that the cause is in the set-up.
    pub is_unable: bool,
}

/// This keeps the last bytes of some output.
#[derive(Default)]
pub struct Tail(Vec<u8>);

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const TAIL_BYTES: usize = 400;
/// A pipe holds no more than this unless a program enlarges it.
const PIPE_BYTES: usize = 64 << 10;

/// Runs a command, kills what it leaves running, and returns the end of its output. Unless it is
/// `quiet`, all of its output also goes to the log.
pub async fn run(
    words: &[String],
    environment: &[(&str, String)],
    limit: Duration,
    quiet: bool,
) -> Result<String, Failure> {
    let mut tail = Tail::default();
    let heard = |bytes: &[u8]| {
        tail.push(bytes);
        if !quiet {
            String::from_utf8_lossy(bytes).lines().for_each(log::info);
        }
    };
    let outcome = supervise(words, environment, limit, heard).await;
    tail.attach_to(outcome)
}

/// Runs a command whose output goes straight to this process's log. If it ends in time, a daemon
/// that it has started goes on, and can still write there.
pub async fn run_and_leave(
    words: &[String],
    environment: &[(&str, String)],
    limit: Duration,
) -> Result<(), String> {
    let output = [std::io::stderr().into(), std::io::stderr().into()];
    let (mut child, group) = spawn(words, environment, output)?;
    let outcome = timeout(limit, child.wait()).await;
    if outcome.is_ok() {
        std::mem::forget(group);
    }
    judge(outcome, limit)
}

async fn supervise(
    words: &[String],
    environment: &[(&str, String)],
    limit: Duration,
    mut heard: impl FnMut(&[u8]),
) -> Result<(), String> {
    let no_pipe = |error| format!("cannot make a pipe: {error}");
    let (reader, writer) = std::io::pipe().map_err(no_pipe)?;
    let mut output = Receiver::from_owned_fd(reader.into()).map_err(no_pipe)?;
    let ends = [writer.try_clone().map_err(no_pipe)?.into(), writer.into()];
    let (mut child, _group) = spawn(words, environment, ends)?;
    let mut buffer = vec![0; PIPE_BYTES];
    let exit = async {
        loop {
            tokio::select! {
                biased;
                status = child.wait() => return status,
                Ok(length @ 1..) = output.read(&mut buffer) => heard(&buffer[..length]),
            }
        }
    };
    let outcome = timeout(limit, exit).await;
    // What the command has left running may keep the pipe open, so this read does not wait.
    if let Ok(length) = nix::unistd::read(&output, &mut buffer) {
        heard(&buffer[..length]);
    }
    judge(outcome, limit)
}

/// `output` is the command's standard output and its standard error.
fn spawn(
    words: &[String],
    environment: &[(&str, String)],
    [stdout, stderr]: [Stdio; 2],
) -> Result<(Child, Option<Group>), String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let child = Command::new(program)
        .args(arguments)
        .env_clear()
        .env("PATH", PATH)
        .envs(environment.iter().map(|(name, value)| (name, value)))
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0)
        .spawn()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let id = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    let id = id.inspect(|&it| priority::expose_to_oom_killer(it));
    Ok((child, id.map(Group)))
}

fn judge(
    outcome: Result<std::io::Result<ExitStatus>, Elapsed>,
    limit: Duration,
) -> Result<(), String> {
    match outcome {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(status.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("timed out after {limit:?}")),
    }
}

impl Tail {
    /// Returns this output alone after a success, and beside the cause of a failure.
    pub fn attach_to(&self, outcome: Result<(), String>) -> Result<String, Failure> {
        let output = self.to_string();
        match outcome {
            Ok(()) => Ok(output),
            Err(cause) => Err(Failure {
                output,
                ..cause.into()
            }),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }
}

/// The text is on one line, and has no control character.
impl fmt::Display for Tail {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy(&self.0);
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty());
        let line = Vec::from_iter(lines).join(" | ");
        out.write_str(&line.replace(char::is_control, " "))
    }
}

impl Failure {
    pub fn unable(error: anyhow::Error) -> Self {
        Self {
            is_unable: true,
            ..format!("{error:#}").into()
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self {
            cause,
            output: String::new(),
            is_unable: false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.output.as_str() {
            "" => out.write_str(&self.cause),
            output => write!(out, "{}; its output ends: {output}", self.cause),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn shell(script: &str, argument: &str) -> Vec<String> {
        ["/bin/sh", "-c", script, argument]
            .map(String::from)
            .to_vec()
    }

    #[tokio::test]
    async fn arguments_stay_text_and_the_status_decides() {
        let long = Duration::from_secs(60);
        assert_eq!(
            run(
                &shell("test \"$0\" = '$(false); *'", "$(false); *"),
                &[],
                long,
                true
            )
            .await,
            Ok(String::new())
        );
        assert_eq!(
            run(&shell("exit 3", ""), &[], long, true).await,
            Err("exit status: 3".to_owned().into())
        );
    }

    #[tokio::test]
    async fn a_failure_has_the_end_of_any_amount_of_output_on_one_line() {
        let command = shell("seq 100000; printf 'no\\033 luck\\n' >&2; exit 1", "");
        let failure = run(&command, &[], Duration::from_secs(60), true)
            .await
            .unwrap_err();
        assert!(
            failure.output.ends_with("99999 | 100000 | no  luck"),
            "{failure}"
        );
        assert!(failure.output.len() < 2 * TAIL_BYTES);
    }

    #[tokio::test]
    async fn what_a_command_leaves_running_is_killed() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let command = shell(
            "exec 3>\"$0\"; (sleep 30; echo survived >&3) &",
            pipe.to_str().unwrap(),
        );
        let reader = std::thread::spawn(move || {
            let mut text = String::new();
            std::fs::File::open(pipe)
                .unwrap()
                .read_to_string(&mut text)
                .unwrap();
            text
        });
        run(&command, &[], Duration::from_secs(60), true)
            .await
            .unwrap();
        assert_eq!(reader.join().unwrap(), "");
    }
}
