//! Builds a release at versions that apt will take, or refuses to.

use anyhow::{Result, ensure};

use super::earlier::{Earlier, Standing};
use crate::package::build::{Built, Progress};
use crate::package::folder::{self, Deb};
use crate::package::{Source, changelog, version};

/// A candidate is a source package, with the version that it was given and how often that is raised.
struct Candidate {
    source: Source,
    base: String,
    raises: u32,
}

/// Builds `sources`, and raises the version of each one that has changed under a version that the
/// folder has. Returns the packages, and what the user must be told of their versions.
pub(super) fn build(
    sources: Vec<Source>,
    earlier: &Earlier,
    is_strict: bool,
    progress: Progress,
) -> Result<(Built, Vec<String>)> {
    let native = folder::native_architecture()?;
    // Starting from the last raise lets an unchanged package come out as the same file again.
    let resume = |source: Source| Candidate {
        raises: earlier.raises(&source, source.foreign.unwrap_or(&native)),
        base: source.version().to_owned(),
        source,
    };
    let mut pending = Vec::from_iter(sources.into_iter().map(resume));
    let (mut built, mut notes) = (Built::new()?, Vec::new());
    while !pending.is_empty() {
        for it in pending.iter_mut().filter(|it| it.raises > 0) {
            changelog::set_version(&mut it.source, &version::raised(&it.base, it.raises));
        }
        built.add(
            &Vec::from_iter(pending.iter().map(|it| &it.source)),
            progress,
        )?;
        let (mut again, mut refusals, mut fixes) = (Vec::new(), Vec::new(), Vec::new());
        for mut candidate in pending {
            let mut is_reused = false;
            for new in built.of(&candidate.source) {
                match earlier.standing(new)? {
                    Standing::Sound => {}
                    Standing::Below(old) => {
                        refusals.push(below(old, new));
                        fixes.push(candidate.fix_for_lower(old));
                    }
                    Standing::Reuses(old) if is_strict => {
                        refusals.push(reuses(old, new));
                        fixes.push(candidate.fix_for_reuse());
                    }
                    Standing::Reuses(old) => {
                        notes.push(format!(
                            "{}\n  so this build of it is version {}",
                            reuses(old, new),
                            candidate.raised()
                        ));
                        is_reused = true;
                    }
                }
            }
            if is_reused {
                candidate.raises += 1;
                again.push(candidate);
            }
        }
        fixes.dedup();
        ensure!(
            refusals.is_empty(),
            "nothing was changed, because\n  {}\n  fix: {}",
            refusals.join("\n  "),
            fixes.join("\n  fix: ")
        );
        pending = again;
    }
    Ok((built, notes))
}

impl Candidate {
    fn raised(&self) -> String {
        version::raised(&self.base, self.raises + 1)
    }

    /// The config's `version` is not that of the runtime or of the generic overlays.
    fn has_holdfasts_version(&self) -> bool {
        self.base == version::VERSION
    }

    fn fix_for_reuse(&self) -> String {
        match self.has_holdfasts_version() {
            true => format!(
                "use the executable and the tools that built it, or compile holdfast with HOLDFAST_VERSION={}",
                self.raised()
            ),
            false => set_version_above(&self.base),
        }
    }

    fn fix_for_lower(&self, highest: &Deb) -> String {
        let highest = highest.version.to_string();
        let highest = version::unraised(&highest);
        match self.has_holdfasts_version() {
            true => format!(
                "build with holdfast {highest} or later; to go back to this one, name another folder with --out"
            ),
            false => set_version_above(highest),
        }
    }
}

fn set_version_above(used: &str) -> String {
    format!("set version = \"{}\" under [package]", version::next(used))
}

fn below(old: &Deb, new: &Deb) -> String {
    format!(
        "{} is version {}, and apt would not go down from that to {}",
        old.file_name(),
        old.version,
        new.version
    )
}

fn reuses(old: &Deb, new: &Deb) -> String {
    let (file, was, is) = (old.file_name(), &old.version, &new.version);
    match was.epoch.unwrap_or(0) == is.epoch.unwrap_or(0) {
        true => format!(
            "{file} is already version {is} with other contents, and apt upgrades only to a higher one"
        ),
        false => format!(
            "{file} is version {was}, and {is} has the same file name, which would leave apt no way back"
        ),
    }
}
