//! Finds the new packages that would replace different bytes under the same file name.

use std::fs;
use std::path::{Path, PathBuf};

use debversion::Version;

use crate::package::folder::Deb;
use crate::package::version;

/// Returns what to tell the user, with the version to use, or `None` if nothing would be lost.
pub(super) fn find(packages: &[PathBuf], folder: &Path) -> anyhow::Result<Option<String>> {
    let mut lines = Vec::new();
    let (mut of_site, mut of_runtime) = (Vec::new(), Vec::new());
    for package in packages {
        let old = folder.join(package.file_name().unwrap_or_default());
        if !old.is_file() || fs::read(&old).ok() == Some(fs::read(package)?) {
            continue;
        }
        let Some((name, new)) = identity(package) else {
            anyhow::bail!("dpkg-deb cannot read {}", package.display());
        };
        lines.push(match identity(&old) {
            // A file name has no epoch.
            Some((_, was)) if was != new => format!(
                "{} is version {was}, and {new} has the same file name, so apt could not go back to it",
                old.display()
            ),
            _ => format!(
                "{} is already version {new} with other contents, so apt will not upgrade a node that has it",
                old.display()
            ),
        });
        if new.to_string() == version::VERSION {
            of_runtime.push(new);
        } else {
            of_site.extend(versions(&name, folder)?);
            of_site.push(new);
        }
    }
    if let Some(highest) = of_site.iter().max() {
        let next = version::next(&highest.to_string());
        lines.push(format!("fix: set version = \"{next}\" under [package]"));
    }
    if let Some(used) = of_runtime.first() {
        let next = version::rebuilt(&used.to_string());
        lines.push(format!(
            "fix: use the executable and the tools that built it, or compile holdfast with HOLDFAST_VERSION={next}"
        ));
    }
    Ok((!lines.is_empty()).then(|| lines.join("\n  ")))
}

/// Returns every version of the package `name` in `folder`.
fn versions(name: &str, folder: &Path) -> anyhow::Result<Vec<Version>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if file.starts_with(&format!("{name}_")) && file.ends_with(".deb") {
            found.extend(identity(&entry.path()).map(|(_, version)| version));
        }
    }
    Ok(found)
}

fn identity(package: &Path) -> Option<(String, Version)> {
    Deb::read(package).ok().map(|it| (it.name, it.version))
}
