//! This module finds out what dpkg is doing, and what it is about to install.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::files::try_lock;

const FRONTEND_LOCK: &str = "/var/lib/dpkg/lock-frontend";
const DATABASE_LOCK: &str = "/var/lib/dpkg/lock";
const STATUS: &str = "/var/lib/dpkg/status";

/// This guard keeps apt and dpkg from starting until it is dropped.
pub struct Idle {
    _lock: File,
}

/// Takes dpkg's frontend lock, or returns `None` while apt or dpkg has it.
pub fn hold_idle() -> Result<Option<Idle>> {
    let file = File::options()
        .append(true)
        .create(true)
        .open(FRONTEND_LOCK)
        .with_context(|| format!("cannot open {FRONTEND_LOCK}"))?;
    let is_locked = try_lock(&file).with_context(|| format!("cannot lock {FRONTEND_LOCK}"))?;
    Ok(is_locked.then_some(Idle { _lock: file }))
}

/// Returns whether apt or dpkg is at work, which includes apt's hooks after the last package.
pub fn is_locked() -> bool {
    lock_owner(FRONTEND_LOCK).is_some()
}

/// Returns whether dpkg runs, or apt is between two runs of it. An apt that waits at a prompt, or
/// downloads, has touched no service yet.
pub fn is_installing() -> bool {
    let is_dpkg =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "dpkg\n");
    // apt has both locks from its start, and gives this one up for each run of dpkg.
    lock_owner(DATABASE_LOCK).is_some_and(is_dpkg)
        || lock_owner(FRONTEND_LOCK).is_some() && has_unfinished_packages()
}

fn has_unfinished_packages() -> bool {
    let status = std::fs::read(STATUS).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mut states = status
        .lines()
        .filter_map(|line| line.strip_prefix("Status: ")?.split(' ').nth(2));
    states.any(|state| !matches!(state, "installed" | "config-files" | "not-installed"))
}

/// Returns the id of the process that has locked a file. The caller needs no right to open the
/// file.
fn lock_owner(path: &str) -> Option<String> {
    // On a layered file system `stat` and /proc/locks give different devices, so only the inode is
    // compared.
    let inode = format!(":{} ", std::fs::metadata(path).ok()?.ino());
    let locks = std::fs::read_to_string("/proc/locks").ok()?;
    let mut held = locks.lines().filter(|line| line.contains(": POSIX "));
    let line = held.find(|line| line.contains(&inode))?;
    line.split_whitespace().nth(4).map(str::to_owned)
}

/// Returns whether the .deb at `path` is the package `name`.
pub fn is_package(path: &Path, name: &str) -> bool {
    // apt names what it downloads NAME_VERSION_ARCH.deb. Any other file may be called anything.
    if path.starts_with("/var/cache/apt/archives") {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        return file.split('_').next() == Some(name);
    }
    field(path, "Package").is_ok_and(|it| it == name)
}

pub fn version_of(deb: &Path) -> Result<String> {
    field(deb, "Version")
}

/// A package that was removed and not purged has its last version.
pub fn installed_version(name: &str) -> Option<String> {
    let query = ["--show", "--showformat=${Version}", "--", name];
    let output = Command::new("dpkg-query").args(query).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned()).filter(|it| !it.is_empty())
}

fn field(deb: &Path, name: &str) -> Result<String> {
    let output = Command::new("dpkg-deb")
        .arg("--field")
        .arg(deb)
        .arg(name)
        .output();
    let output = output.context("cannot run dpkg-deb")?;
    ensure!(output.status.success(), "cannot read {}", deb.display());
    Ok(String::from_utf8_lossy(output.stdout.trim_ascii()).into_owned())
}
