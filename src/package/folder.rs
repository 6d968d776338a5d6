//! Reads a folder of built packages.

use std::borrow::Cow;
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
    let native = native_architecture()?;
    let mut all = read_all(folder)?;
    all.retain(|deb| deb.suits(&native));
    all.sort_by(|a, b| (&a.version, &a.path).cmp(&(&b.version, &b.path)));
    let by_name: BTreeMap<_, _> = all.into_iter().map(|it| (it.name.clone(), it)).collect();
    Ok(by_name.into_values().collect())
}

pub(super) fn read_all(folder: &Path) -> Result<Vec<Deb>> {
    debs(folder)?.iter().map(|it| Deb::read(it)).collect()
}

/// Returns the paths of the packages in `folder`, in order.
pub(super) fn debs(folder: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = || format!("cannot read the folder {}", folder.display());
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).with_context(cannot_read)? {
        let path = entry.with_context(cannot_read)?.path();
        // macOS leaves a hidden companion beside each file that it copies.
        let is_hidden = path
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
        if path.extension().is_some_and(|it| it == "deb") && !is_hidden {
            all.push(path);
        }
    }
    all.sort();
    Ok(all)
}

pub(super) fn native_architecture() -> Result<String> {
    let printed = tool::output(Command::new("dpkg").arg("--print-architecture"))?;
    Ok(printed.trim().to_owned())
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

    pub(super) fn file_name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub(super) fn suits(&self, architecture: &str) -> bool {
        ["all", architecture].contains(&self.architecture.as_str())
    }

    pub(super) fn is_same_package(&self, other: &Self) -> bool {
        (&self.name, &self.architecture) == (&other.name, &other.architecture)
    }

    /// dpkg itself decides, since `Version` orders a few versions differently.
    pub(super) fn is_above(&self, other: &Self) -> Result<bool> {
        let [own, other] = [self, other].map(|it| it.version.to_string());
        let mut dpkg = Command::new("dpkg");
        let status = tool::run(dpkg.args(["--compare-versions", &own, "gt", &other]))?.status;
        ensure!(
            matches!(status.code(), Some(0 | 1)),
            "dpkg cannot compare the versions {own} and {other}"
        );
        Ok(status.success())
    }

    /// Returns the names of the system's services that the package ships.
    pub fn services(&self) -> Result<Vec<String>> {
        let listing = tool::output(Command::new("dpkg-deb").arg("--contents").arg(&self.path))?;
        let files = listing.lines().filter(|it| it.starts_with('-'));
        let names = files.filter_map(|it| Some(it.split_once("/systemd/system/")?.1));
        let services = names.filter(|it| it.ends_with(".service") && !it.contains('/'));
        Ok(services.map(str::to_owned).collect())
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
