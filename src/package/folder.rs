//! Reads a folder of built packages.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use debversion::Version;

use super::tool::{self, field};
use crate::config::limits::MAX_BYTES;

#[derive(Clone, Debug)]
pub struct Deb {
    /// This path is absolute.
    pub path: PathBuf,
    pub name: String,
    pub version: Version,
    architecture: String,
}

/// Returns the version of each package in `folder` that apt on this machine would choose.
pub fn newest(folder: &Path) -> Result<Vec<Deb>> {
    let cannot_read = || format!("cannot read the folder {}", folder.display());
    let native = tool::output(Command::new("dpkg").arg("--print-architecture"))?;
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).with_context(cannot_read)? {
        let path = entry.with_context(cannot_read)?.path();
        // macOS leaves a hidden companion beside each file that it copies.
        let is_hidden = path
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
        if path.extension().is_some_and(|it| it == "deb") && !is_hidden {
            all.push(Deb::read(&path)?);
        }
    }
    all.retain(|deb| ["all", native.trim()].contains(&deb.architecture.as_str()));
    all.sort_by(|a, b| (&a.version, &a.path).cmp(&(&b.version, &b.path)));
    let by_name: BTreeMap<_, _> = all.into_iter().map(|it| (it.name.clone(), it)).collect();
    Ok(by_name.into_values().collect())
}

impl Deb {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let path = std::path::absolute(path)?;
            ensure!(path.is_file(), "it is not a file");
            let control = tool::output(Command::new("dpkg-deb").arg("--field").arg(&path))?;
            let get = |name| field(&control, name).with_context(|| format!("it has no {name}"));
            Ok(Self {
                name: get("Package")?.to_owned(),
                version: get("Version")?.parse()?,
                architecture: get("Architecture")?.to_owned(),
                path,
            })
        };
        read().with_context(|| format!("cannot read the package {}", path.display()))
    }

    /// Returns those of the installed `paths` that the package has, each with its content, or with as
    /// much of it as shows that it is too long for a config.
    pub fn files<'a>(&self, paths: &[&'a str]) -> Result<BTreeMap<&'a str, Vec<u8>>> {
        let read = || {
            let mut unpacker = Command::new("dpkg-deb")
                .arg("--fsys-tarfile")
                .arg(&self.path)
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?;
            let mut archive = tar::Archive::new(unpacker.stdout.take().expect("it is piped"));
            let found = pick(&mut archive, paths);
            std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
            ensure!(unpacker.wait()?.success(), "it is damaged");
            found
        };
        read().with_context(|| format!("cannot read the package {}", self.path.display()))
    }
}

fn pick<'a>(
    archive: &mut tar::Archive<impl Read>,
    paths: &[&'a str],
) -> Result<BTreeMap<&'a str, Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in archive.entries()? {
        let entry = entry?;
        let installed = Path::new("/").join(entry.path()?);
        if let Some(&path) = paths.iter().find(|it| installed == Path::new(it)) {
            let mut content = Vec::new();
            entry.take(MAX_BYTES as u64 + 1).read_to_end(&mut content)?;
            found.insert(path, content);
        }
    }
    Ok(found)
}
