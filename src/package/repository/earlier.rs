//! Compares a build with the packages that earlier ones left in the folder, as apt would.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::package::folder::{self, Deb};
use crate::package::{Source, version};

/// A folder with no index keeps its older packages here, because `apt install ./*.deb` takes the
/// last version in the order of the file names, and not the highest.
pub(super) const SUPERSEDED: &str = "superseded";

pub(super) struct Earlier {
    current: Vec<Deb>,
    superseded: Vec<Deb>,
}

/// This says what apt makes of a new package, on a node that has the folder's highest version of it.
pub(super) enum Standing<'a> {
    /// The package is an upgrade, or is the very one that the node has.
    Sound,
    /// This package has other contents, and the same version or file name.
    Reuses(&'a Deb),
    Below(&'a Deb),
}

impl Earlier {
    /// A file that dpkg cannot read is on no node, so it does not count.
    pub fn read(folder: &Path) -> Result<Self> {
        let readable = |folder: &Path| {
            let paths = folder::debs(folder)?.into_iter();
            anyhow::Ok(paths.filter_map(|it| Deb::read(&it).ok()).collect())
        };
        let aside = folder.join(SUPERSEDED);
        Ok(Self {
            current: readable(folder)?,
            superseded: match aside.is_dir() {
                true => readable(&aside)?,
                false => Vec::new(),
            },
        })
    }

    /// Returns how often earlier builds have raised the version of `source`.
    pub fn raises(&self, source: &Source, architecture: &str) -> u32 {
        let (name, base) = (source.name(), source.version());
        let own = self
            .all()
            .filter(|it| it.name == name && it.suits(architecture));
        own.filter_map(|it| version::raises(base, &it.version.to_string()))
            .max()
            .unwrap_or(0)
    }

    pub fn standing(&self, new: &Deb) -> Result<Standing<'_>> {
        let content = fs::read(&new.path)?;
        let mut highest: Option<&Deb> = None;
        let mut reused = None;
        for old in self.all().filter(|it| it.is_same_package(new)) {
            if old.is_above(highest.unwrap_or(new))? {
                highest = Some(old);
            }
            // A file name has no epoch.
            let is_clash = old.path.file_name() == new.path.file_name()
                || !(old.is_above(new)? || new.is_above(old)?);
            if is_clash && fs::read(&old.path)? != content {
                reused = Some(old);
            }
        }
        // Any newer runtime serves the overlays, so one that was added by hand holds up no release.
        let is_unchanged_runtime = new.version.to_string().starts_with(version::VERSION)
            && reused.is_none()
            && (self.current.iter()).any(|it| it.path.file_name() == new.path.file_name());
        Ok(match (highest, reused) {
            (Some(old), _) if !is_unchanged_runtime => Standing::Below(old),
            (_, Some(old)) => Standing::Reuses(old),
            _ => Standing::Sound,
        })
    }

    /// Returns the packages in the folder itself that `new` is an upgrade of.
    pub fn replaced_by(&self, new: &Deb) -> Result<Vec<&Deb>> {
        let mut lower = Vec::new();
        for old in self.current.iter().filter(|it| it.is_same_package(new)) {
            lower.extend(new.is_above(old)?.then_some(old));
        }
        Ok(lower)
    }

    /// Returns the packages in the folder itself that have this name.
    pub fn named(&self, name: &str) -> Vec<&Deb> {
        self.current.iter().filter(|it| it.name == name).collect()
    }

    fn all(&self) -> impl Iterator<Item = &Deb> {
        self.current.iter().chain(&self.superseded)
    }
}
