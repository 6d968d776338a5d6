//! Locks files, and replaces them atomically: a reader sees the old content or the new, never a part.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tempfile::TempPath;

/// This says what a write must outlast.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// The write outlasts this process, which is enough under /run and for what can be made again.
    Process,
    PowerCut,
}

/// Unlike `flock`, this kind of lock names its owner.
pub const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: 0,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

/// Returns false if another process has the lock, which lasts until the file is closed.
pub fn try_lock(file: &File) -> nix::Result<bool> {
    match fcntl(file, FcntlArg::F_SETLK(&WHOLE_FILE)) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        locked => locked.map(|_| true),
    }
}

pub fn replace(path: &Path, content: &[u8], mode: u32, durability: Durability) -> io::Result<()> {
    write_beside(path, content, mode, durability)?.persist(path)?;
    if durability == Durability::PowerCut {
        File::open(parent(path))?.sync_all()?;
    }
    Ok(())
}

/// Writes a temporary file in the folder of `path`, which the caller may rename to that.
pub fn write_beside(
    path: &Path,
    content: &[u8],
    mode: u32,
    durability: Durability,
) -> io::Result<TempPath> {
    let mut file = tempfile::Builder::new()
        .prefix(".holdfast-")
        .tempfile_in(parent(path))?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    if durability == Durability::PowerCut {
        file.as_file().sync_all()?;
    }
    Ok(file.into_temp_path())
}

/// Returns the folder of `path`, which is "." for a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
