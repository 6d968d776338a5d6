//! Writes several files so that none appears until all have been written in full.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use tempfile::TempPath;

use crate::sys::files::{Durability, parent, write_beside};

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
        let durability = match self.unsynced {
            true => Durability::Process,
            false => Durability::PowerCut,
        };
        let staged = self
            .make_folder(parent(path))
            .and_then(|()| write_beside(path, content, mode(executable), durability))
            .with_context(|| cannot("write", path))?;
        self.files.push((staged, path.to_owned()));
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
    write_beside(path, text.as_bytes(), mode(false), Durability::PowerCut)?
        .persist_noclobber(path)
        .map_err(|failed| failed.error)
}

pub(super) fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

pub(super) fn mode(executable: bool) -> u32 {
    if executable { 0o755 } else { 0o644 }
}
