//! Writes the index that makes a folder of packages a flat apt repository.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use super::source::sha256;
use super::staging::Staging;

/// Lists every package in `folder`, older versions too, so that apt can go back to them.
pub fn index(folder: &Path) -> anyhow::Result<[PathBuf; 2]> {
    let output = Command::new("dpkg-scanpackages")
        .args(["--multiversion", "--hash", "sha256", "."])
        .current_dir(folder)
        .env("LC_ALL", "C.UTF-8")
        .output()
        .context("cannot run dpkg-scanpackages")?;
    ensure!(
        output.status.success(),
        "cannot index the packages in {}:\n{}",
        folder.display(),
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    // apt wants a date, and accepts the same one again. It is fixed so that builds reproduce.
    let release = format!(
        "Date: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n {} {} Packages\n",
        sha256(&output.stdout),
        output.stdout.len()
    );
    let paths = ["Packages", "Release"].map(|name| folder.join(name));
    let mut staging = Staging::default();
    staging.add(&paths[0], &output.stdout, false)?;
    staging.add(&paths[1], release.as_bytes(), false)?;
    staging.commit()?;
    Ok(paths)
}
