//! What dpkg is doing, and what it is about to install.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

const FRONTEND_LOCK: &str = "/var/lib/dpkg/lock-frontend";

/// Keeps apt and dpkg from starting until it is dropped.
pub struct Idle {
    _lock: File,
}

/// `None` while apt or dpkg runs.
pub fn hold_idle() -> Result<Option<Idle>> {
    let file = File::options()
        .append(true)
        .create(true)
        .open(FRONTEND_LOCK)
        .with_context(|| format!("cannot open {FRONTEND_LOCK}"))?;
    let whole = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(&file, FcntlArg::F_SETLK(&whole)) {
        Ok(_) => Ok(Some(Idle { _lock: file })),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot lock {FRONTEND_LOCK}")),
    }
}

/// Whether apt or dpkg is running. It needs no right to open their lock.
pub fn is_at_work() -> bool {
    let Ok(lock) = std::fs::metadata(FRONTEND_LOCK) else {
        return false;
    };
    // Layered file systems give the two a different device, so only the inode is compared.
    let inode = format!(":{} ", lock.ino());
    let locks = std::fs::read_to_string("/proc/locks").unwrap_or_default();
    locks
        .lines()
        .any(|line| line.contains(" POSIX ") && line.contains(&inode))
}

/// Whether the .deb at `path` is the package `name`.
pub fn is_package(path: &Path, name: &str) -> bool {
    // apt names what it downloads NAME_VERSION_ARCH.deb. Any other file may be called anything.
    if path.starts_with("/var/cache/apt/archives") {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        return file.split('_').next() == Some(name);
    }
    let field = Command::new("dpkg-deb")
        .arg("--field")
        .arg(path)
        .arg("Package")
        .output();
    field.is_ok_and(|output| output.stdout.trim_ascii() == name.as_bytes())
}
