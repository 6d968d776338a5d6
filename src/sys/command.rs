//! A user's command runs with no shell and with a time limit, and leaves nothing running.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::timeout;

use super::priority;

/// Dropping this kills the command and whatever it started, however the wait for it has ended.
struct Group(Pid);

/// Runs a command, and returns why it failed if it did. With `quiet` its output is discarded;
/// otherwise it goes where this process's output does.
pub async fn run(
    words: &[String],
    environment: &[(&str, String)],
    limit: Duration,
    quiet: bool,
) -> Result<(), String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let output = || {
        if quiet {
            Stdio::null()
        } else {
            Stdio::inherit()
        }
    };
    let mut child = Command::new(program)
        .args(arguments)
        .env_clear()
        .env(
            "PATH",
            "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        )
        .envs(environment.iter().map(|(name, value)| (name, value)))
        .stdin(Stdio::null())
        .stdout(output())
        .stderr(output())
        .process_group(0)
        .spawn()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let id = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    let _group = id
        .inspect(|&it| priority::expose_to_oom_killer(it))
        .map(Group);
    match timeout(limit, child.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(status.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("timed out after {limit:?}")),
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
            Ok(())
        );
        assert_eq!(
            run(&shell("exit 3", ""), &[], long, true).await,
            Err("exit status: 3".into())
        );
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
