//! Brings folders on disk in line with source packages, and harms nothing that is someone else's.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use nix::unistd::{AccessFlags, access};
use similar::TextDiff;

use super::manifest::Manifest;
use crate::package::source::{File, Source};
use crate::package::staging::{Staging, cannot};
use crate::sys::files::parent;

/// A plan lists how a folder differs from the source packages that it should hold. Making one
/// writes nothing.
#[derive(Default)]
pub struct Plan {
    root: PathBuf,
    /// Each manifest comes after its files, so an interrupted run can be repeated.
    changes: Vec<Change>,
    /// Each of these describes something that is in the way and is not holdfast's to change.
    obstacles: BTreeSet<String>,
    /// The obstacles forbid these changes, which appear only in the diff.
    refused: Vec<Change>,
}

struct Change {
    path: PathBuf,
    found: Option<File>,
    /// `None` removes the file.
    wanted: Option<File>,
    reason: &'static str,
}

enum Found {
    Nothing,
    File(File),
    Obstacle(String),
}

impl Plan {
    pub fn new(root: &Path, sources: &[Source]) -> anyhow::Result<Self> {
        let mut plan = Self {
            root: root.to_owned(),
            ..Self::default()
        };
        for source in sources {
            plan.compare(source)?;
        }
        Ok(plan)
    }

    /// Returns one line for each difference.
    pub fn drift(&self) -> Vec<String> {
        let changes = self
            .changes
            .iter()
            .map(|change| format!("{} {}", change.path.display(), change.reason));
        self.obstacles.iter().cloned().chain(changes).collect()
    }

    /// Returns a unified diff from what is there to what is wanted.
    pub fn diff(&self) -> String {
        let changes = self.refused.iter().chain(&self.changes);
        changes
            .filter(|change| !change.path.ends_with(Manifest::NAME))
            .map(Change::diff)
            .collect()
    }

    /// Makes every change, or none if anything is in the way or cannot be written.
    pub fn apply(self) -> anyhow::Result<()> {
        if !self.obstacles.is_empty() {
            bail!(
                "nothing was changed, because\n  {}\n  fix: move these away, or choose another folder with --out",
                Vec::from_iter(self.obstacles).join("\n  ")
            );
        }
        let mut staging = Staging::unsynced();
        let mut stale = Vec::new();
        for Change { path, wanted, .. } in &self.changes {
            match wanted {
                Some(file) => staging.add(path, &file.content, file.executable)?,
                None => {
                    access(parent(path), AccessFlags::W_OK)
                        .with_context(|| cannot("remove", path))?;
                    stale.push(path);
                }
            }
        }
        for path in stale {
            fs::remove_file(path).with_context(|| cannot("remove", path))?;
            for folder in parent(path)
                .ancestors()
                .take_while(|folder| *folder != self.root)
            {
                if fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        staging.commit()
    }

    fn compare(&mut self, source: &Source) -> anyhow::Result<()> {
        let within = |path: &str| Path::new(source.folder).join(path);
        let manifest_path = self.root.join(within(Manifest::NAME));
        let old_file = match find(&self.root, &within(Manifest::NAME))? {
            Found::Nothing => None,
            Found::File(file) => Some(file),
            Found::Obstacle(obstacle) => {
                self.obstacles
                    .extend(source.is_wanted().then_some(obstacle));
                return Ok(());
            }
        };
        let old = match &old_file {
            Some(file) => Manifest::parse(file).with_context(|| {
                cannot("use", &manifest_path) + "; restore it, or move its whole folder away"
            })?,
            None => Manifest::default(),
        };

        for name in BTreeSet::from_iter(source.files.keys().chain(old.paths())) {
            let path = self.root.join(within(name));
            let wanted = source.files.get(name);
            let found = match find(&self.root, &within(name))? {
                Found::Nothing => None,
                Found::File(file) => Some(file),
                Found::Obstacle(obstacle) => {
                    self.obstacles.insert(obstacle);
                    continue;
                }
            };
            let at_risk = found
                .as_ref()
                .filter(|file| wanted.is_none_or(|wanted| wanted.content != file.content));
            let obstacle = match at_risk.map(|file| old.is_unchanged(name, file)) {
                Some(None) => "was not written by holdfast",
                Some(Some(false)) => "was edited after holdfast wrote it",
                Some(Some(true)) | None => {
                    self.change(path, found.as_ref(), wanted);
                    continue;
                }
            };
            self.obstacles
                .insert(format!("{} {obstacle}", path.display()));
            self.refused.push(Change {
                path,
                found,
                wanted: wanted.cloned(),
                reason: obstacle,
            });
        }
        let new_file = source.is_wanted().then(|| Manifest::of(source).to_file());
        self.change(manifest_path, old_file.as_ref(), new_file.as_ref());
        Ok(())
    }

    fn change(&mut self, path: PathBuf, found: Option<&File>, wanted: Option<&File>) {
        let reason = match (found, wanted) {
            _ if found == wanted => return,
            (None, _) => "is missing",
            (_, None) => "is no longer wanted",
            (Some(found), Some(wanted)) if found.content == wanted.content => "has the wrong mode",
            _ => "is out of date",
        };
        self.changes.push(Change {
            path,
            found: found.cloned(),
            wanted: wanted.cloned(),
            reason,
        });
    }
}

impl Change {
    fn diff(&self) -> String {
        let side = |file: &Option<File>| match file {
            Some(file) => (
                self.path.display().to_string(),
                String::from_utf8_lossy(&file.content).into_owned(),
            ),
            None => ("/dev/null".to_owned(), String::new()),
        };
        let ((old_name, old), (new_name, new)) = (side(&self.found), side(&self.wanted));
        // Past the timeout the diff is longer than it need be, and still right.
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        diff.unified_diff().header(&old_name, &new_name).to_string()
    }
}

/// Returns what is at `relative` below `root`, without following any symbolic link.
fn find(root: &Path, relative: &Path) -> anyhow::Result<Found> {
    let target = root.join(relative);
    let mut path = root.to_owned();
    let mut executable = false;
    for part in relative {
        path.push(part);
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            other => other.with_context(|| cannot("read", &path))?,
        };
        // The owner's execute bit is the only one that git keeps and that no usable umask clears.
        executable = metadata.permissions().mode() & 0o100 != 0;
        let obstacle = match metadata.file_type() {
            kind if kind.is_symlink() => "is a symbolic link",
            kind if path == target && !kind.is_file() => "is not a file",
            kind if path != target && !kind.is_dir() => "is not a folder",
            _ => continue,
        };
        return Ok(Found::Obstacle(format!("{} {obstacle}", path.display())));
    }
    let content = fs::read(&target).with_context(|| cannot("read", &target))?;
    Ok(Found::File(File {
        content,
        executable,
    }))
}
