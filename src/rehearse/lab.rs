//! Runs the scripts in `lab/`, the same that the tests use, from a copy inside the executable.
//!
//! Every command runs in the cgroup of a keeper. Once its standard input ends, as it does even if this
//! process is killed, the keeper ends them all and removes the rehearsal's folder.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::sys::command::PATH;
use crate::sys::privileges::require_root;

macro_rules! embed {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../lab/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed!(
    "files/etc/apt/apt.conf.d/70debconf",
    "files/etc/apt/apt.conf.d/lab",
    "files/etc/apt/sources.list.d/lab.list",
    "files/etc/systemd/system/lab-network.service",
    "image.sh",
    "init",
    "lab",
    "lifecycle.sh",
    "network.sh",
    "node.sh",
    "observer.sh",
    "observer/__init__.py",
    "observer/__main__.py",
    "observer/analysis.py",
    "observer/answers.py",
    "observer/clients.py",
    "observer/etcd.py",
    "observer/history.py",
    "observer/kernel.py",
    "observer/neighbours.py",
    "observer/picture.py",
    "observer/recorder.py",
    "observer/throughput.py",
    "observer/timeline.py",
    "process.sh",
    "repack",
    "software.sh"
);

/// The lab runs these programs, which are in these packages and not on every Debian machine.
const NEEDS: [(&str, &str); 5] = [
    ("mmdebstrap", "mmdebstrap"),
    ("ip", "iproute2"),
    ("jq", "jq"),
    ("nft", "nftables"),
    ("python3", "python3"),
];
/// Leaves time to build an image from a slow mirror.
const LONGEST_COMMAND: Duration = Duration::from_secs(1800);
const LINES_SHOWN: usize = 25;

pub struct Lab {
    /// Whatever is in this folder goes with the lab.
    pub folder: PathBuf,
    environment: Vec<(&'static str, String)>,
    cgroup: String,
    keeper: Child,
}

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// A command did not end in time, or the site did not come to rest.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WaitRanOut(pub String);

impl Lab {
    pub fn open(cache: &Path, mirror: Option<&str>) -> Result<Self> {
        check_needs()?;
        let cache = std::path::absolute(cache)?.display().to_string();
        // The path goes into mount options, and into the hooks of mmdebstrap.
        ensure!(
            cache
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "/-._".contains(it)),
            "cannot keep the lab in {cache}\n  fix: give --cache a path of letters, digits and / - . _"
        );
        let draft = unpack(&cache).with_context(|| format!("cannot write in {cache}"))?;
        let folder = draft.path().to_owned();
        let inside = |name| folder.join(name).display().to_string();
        let environment = vec![
            ("LAB", inside("nodes")),
            ("LAB_CACHE", cache),
            ("LAB_FSYNC", String::new()),
            ("LAB_MIRROR", mirror.unwrap_or_default().to_owned()),
            ("LAB_OWNER", String::new()),
            ("LC_ALL", "C.UTF-8".to_owned()),
            ("PATH", PATH.to_owned()),
            ("TMPDIR", inside("tmp")),
        ];
        let mut keeper = Command::new(folder.join("lab/lab"))
            .arg("keep")
            .arg(&folder)
            .envs(environment.clone())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run programs in {}", folder.display()))?;
        let mut cgroup = String::new();
        let heard =
            BufReader::new(keeper.stdout.take().expect("it is piped")).read_line(&mut cgroup);
        let lab = Self {
            folder,
            environment,
            cgroup: cgroup.trim_end().to_owned(),
            keeper,
        };
        ensure!(
            heard.is_ok() && !lab.cgroup.is_empty(),
            "cannot make a cgroup for the nodes\n  fix: rehearse on a real or virtual machine, or in a privileged container"
        );
        drop(draft.keep());
        Ok(lab)
    }

    /// Runs `lab` with these arguments, and returns what it printed or fails with its complaint.
    pub async fn run(&self, words: &[impl AsRef<OsStr>]) -> Result<String> {
        self.try_run(words, "").await?.into_stdout()
    }

    /// Runs a program on a node, as [`Self::run`] runs `lab`.
    pub async fn on(&self, id: &str, command: &[&str]) -> Result<String> {
        self.try_on(id, command).await?.into_stdout()
    }

    pub async fn try_on(&self, id: &str, command: &[&str]) -> Result<Output> {
        self.try_run(&[&["on", id], command].concat(), "").await
    }

    /// Runs a shell script on a node, which finds `arguments` in `$1` and so on.
    pub async fn sh(
        &self,
        id: &str,
        script: &str,
        arguments: &[&str],
        input: &str,
    ) -> Result<String> {
        let words = [&["on", id, "sh", "-ec", script, "sh"], arguments].concat();
        self.try_run(&words, input).await?.into_stdout()
    }

    /// Writes a file on a node.
    pub async fn put(&self, id: &str, path: &str, mode: &str, text: &str) -> Result<()> {
        let script = r#"mkdir -p "${1%/*}/"; cat >"$1"; chmod "$2" "$1""#;
        self.sh(id, script, &[path, mode], text).await.map(drop)
    }

    /// The output goes to files, since a program that the command leaves running would hold a pipe open.
    async fn try_run(&self, words: &[impl AsRef<OsStr>], input: &str) -> Result<Output> {
        let scratch = || tempfile::tempfile_in(&self.folder);
        let (mut stdin, stdout, stderr) = (scratch()?, scratch()?, scratch()?);
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut command = tokio::process::Command::new("sh");
        command
            .args([
                "-c",
                r#"umask 022; echo $$ >"$0/cgroup.procs" && exec "$@""#,
                &self.cgroup,
            ])
            .arg(self.folder.join("lab/lab"))
            .args(words)
            .envs(self.environment.clone())
            .current_dir("/")
            .process_group(0)
            .kill_on_drop(true)
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let ended = tokio::time::timeout(LONGEST_COMMAND, command.status()).await;
        let output = Output {
            succeeded: matches!(&ended, Ok(Ok(status)) if status.success()),
            stdout: text_of(stdout)?,
            stderr: text_of(stderr)?,
        };
        let Ok(status) = ended else {
            let (minutes, end) = (LONGEST_COMMAND.as_secs() / 60, output.end().join("\n"));
            bail!(WaitRanOut(format!(
                "it has not ended after {minutes} min:\n{end}"
            )));
        };
        status.context("cannot run sh").and(Ok(output))
    }
}

impl Drop for Lab {
    /// Waiting closes the keeper's input first.
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

impl Output {
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.stdout.lines().chain(self.stderr.lines())
    }

    /// Returns the last lines that the command printed.
    pub fn end(&self) -> Vec<String> {
        let lines = Vec::from_iter(self.lines());
        let shown = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        shown
            .iter()
            .map(|it| it.replace(char::is_control, " "))
            .collect()
    }

    fn into_stdout(self) -> Result<String> {
        ensure!(self.succeeded, "it failed\n{}", self.end().join("\n"));
        Ok(self.stdout)
    }
}

fn check_needs() -> Result<()> {
    let is_missing = |program| !std::env::split_paths(PATH).any(|it| it.join(program).is_file());
    let missing = NEEDS.iter().filter(|(program, _)| is_missing(program));
    let packages = Vec::from_iter(missing.map(|(_, package)| *package)).join(" ");
    ensure!(
        packages.is_empty(),
        "a rehearsal needs root, and programs that this machine lacks\n  fix: sudo apt install {packages}"
    );
    require_root("boot the nodes of a rehearsal")
}

fn unpack(cache: &str) -> Result<tempfile::TempDir> {
    fs::create_dir_all(cache)?;
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix("rehearsal-")
        .permissions(private)
        .tempdir_in(cache)?;
    fs::create_dir(folder.path().join("tmp"))?;
    for (name, text) in FILES {
        let path = folder.path().join("lab").join(name);
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        fs::write(&path, text)?;
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(folder)
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_executable_has_every_file_of_the_lab() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("lab");
        let pattern = format!("{}/**/*", glob::Pattern::escape(root.to_str().unwrap()));
        let files = glob::glob(&pattern)
            .unwrap()
            .map(Result::unwrap)
            .filter(|it| it.is_file());
        let names = files.map(|it| it.strip_prefix(&root).unwrap().display().to_string());
        let mut names =
            Vec::from_iter(names.filter(|it| !it.contains("test_") && !it.ends_with(".pyc")));
        names.sort();
        assert_eq!(names, Vec::from_iter(FILES.iter().map(|it| it.0)));
    }
}
