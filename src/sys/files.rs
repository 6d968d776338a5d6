//! Files are replaced atomically: a reader sees the old content or the new, and never a part.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempPath;

/// This says what a write must outlast.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// The write outlasts this process, which is enough under /run and for what can be made again.
    Process,
    PowerCut,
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
