//! Writes several files so that none appears until all have been written in full.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::TempPath;

use crate::sys::files::{self, Durability, parent};

/// Staged files wait beside their destinations until `commit`. Dropping the staging before then
/// removes them, and the folders that were made for them.
#[derive(Default)]
pub(super) struct Staging {
    files: Vec<(TempPath, PathBuf)>,
    new_folders: Vec<PathBuf>,
    unsynced: bool,
}

impl Staging {
    /// Returns a staging that skips fsync, which would take most of the time for many small files
    /// that can be made again.
    pub fn unsynced() -> Self {
        Self {
            files: Vec::new(),
            new_folders: Vec::new(),
            unsynced: true,
        }
    }

    pub fn add(&mut self, path: &Path, content: &[u8], executable: bool) -> anyhow::Result<()> {
        let staged = self
            .make_folder(parent(path))
            .and_then(|()| write_beside(path, content, executable, !self.unsynced));
        self.files.push((
            staged.with_context(|| cannot("write", path))?,
            path.to_owned(),
        ));
        Ok(())
    }

    pub fn commit(mut self) -> anyhow::Result<()> {
        for (staged, path) in self.files.drain(..) {
            staged
                .persist(&path)
                .map_err(|failed| failed.error)
                .with_context(|| cannot("write", &path))?;
        }
        self.new_folders.clear();
        Ok(())
    }

    pub fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        if !folder.exists() {
            self.make_folder(parent(folder))?;
            fs::create_dir_all(folder)?;
            self.new_folders.push(folder.to_owned());
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.files.clear();
        for folder in self.new_folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Writes a whole file, and fails with `AlreadyExists` if anything has its name.
pub fn create_new(path: &Path, text: &str) -> io::Result<()> {
    write_beside(path, text.as_bytes(), false, true)?
        .persist_noclobber(path)
        .map_err(|failed| failed.error)
}

fn write_beside(path: &Path, content: &[u8], executable: bool, sync: bool) -> io::Result<TempPath> {
    let durability = if sync {
        Durability::PowerCut
    } else {
        Durability::Process
    };
    files::write_beside(path, content, permissions(executable).mode(), durability)
}

pub(super) fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

pub(super) fn permissions(executable: bool) -> Permissions {
    Permissions::from_mode(if executable { 0o755 } else { 0o644 })
}
