//! Runs `dpkg-buildpackage` in a scratch folder and collects the `.deb` files.

mod runtime;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, io, thread};

use anyhow::{Context, ensure};

use super::staging::{Staging, permissions};
use super::{Source, render};
use crate::config::Canonical;
use crate::config::model::Mode;

/// The build runs each of these programs, which the Debian package beside it provides.
const TOOLS: [(&str, &str); 5] = [
    ("dpkg-buildpackage", "dpkg-dev"),
    ("dh", "debhelper"),
    ("make", "make"),
    ("objdump", "binutils"),
    ("strip", "binutils"),
];

/// Builds every package that the nodes of `site` need, and returns their paths in `out`.
pub fn site_packages(
    site: &Canonical,
    out: &Path,
    progress: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    // The services overlay is only shell, and never runs holdfast.
    if site.config.mode != Mode::Services {
        sources.push(runtime::source(false)?);
    }
    sources.extend(render::overlays(site));
    build(&sources, out, progress)
}

/// Builds the runtime and the generic overlays, and returns their paths in `out`.
pub fn generic_packages(
    out: &Path,
    progress: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Vec<PathBuf>> {
    let mut sources = vec![runtime::source(false)?];
    sources.extend(render::generic_overlays());
    build(&sources, out, progress)
}

/// Builds the runtime and its debhelper add-on, and returns their paths in `out`.
pub fn add_on_packages(
    out: &Path,
    progress: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Vec<PathBuf>> {
    build(&[runtime::source(true)?], out, progress)
}

/// Builds the wanted `sources` side by side, and puts either all their packages in `out` or none.
/// `progress` is called at the start, and as each source is finished.
fn build(
    sources: &[Source],
    out: &Path,
    progress: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Vec<PathBuf>> {
    check_tools()?;
    check_architecture()?;
    let scratch = tempfile::Builder::new()
        .prefix("holdfast-build-")
        .tempdir()
        .context("cannot make a scratch folder; set TMPDIR to a writable one")?;
    let wanted: Vec<_> = sources.iter().filter(|source| source.is_wanted()).collect();
    let names: Vec<_> = wanted.iter().map(|source| source.folder).collect();
    progress(&format!("building {}", names.join(", ")));
    let done = AtomicUsize::new(0);
    let build = |source: &Source| {
        build_one(source, scratch.path())?;
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        progress(&format!(
            "[{done}/{}] built {}",
            wanted.len(),
            source.folder
        ));
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let builds: Vec<_> = wanted
            .iter()
            .map(|source| scope.spawn(|| build(source)))
            .collect();
        builds
            .into_iter()
            .try_for_each(|build| build.join().expect("a build thread panicked"))
    })?;

    let mut staging = Staging::default();
    let mut packages = Vec::new();
    for entry in fs::read_dir(scratch.path())? {
        let entry = entry?;
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "deb")
        {
            let path = out.join(entry.file_name());
            ensure!(
                !path.is_dir(),
                "{} is a folder; move it away",
                path.display()
            );
            staging.add(&path, &fs::read(entry.path())?, false)?;
            packages.push(path);
        }
    }
    staging.commit()?;
    packages.sort();
    Ok(packages)
}

fn build_one(source: &Source, scratch: &Path) -> anyhow::Result<()> {
    let folder = scratch.join(source.folder);
    write(source, &folder).with_context(|| format!("cannot write {}", folder.display()))?;
    // DEB_BUILD_OPTIONS, DH_OPTIONS, a locale or the user's dpkg settings would change the result.
    let kept = ["PATH", "SOURCE_DATE_EPOCH"]
        .into_iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    let output = Command::new("dpkg-buildpackage")
        .args([
            "--build=binary",
            "--no-sign",
            "--no-pre-clean",
            "--no-check-builddeps",
        ])
        .arg(format!(
            "--build-profiles={}",
            source.build_profiles.join(",")
        ))
        .current_dir(&folder)
        .env_clear()
        .envs(kept)
        .env("LC_ALL", "C.UTF-8")
        // xz would take longer than all the rest.
        .env("DPKG_DEB_COMPRESSOR_TYPE", "gzip")
        .env("DPKG_DEB_COMPRESSOR_LEVEL", "1")
        .env("HOME", scratch)
        .env("TMPDIR", scratch)
        .stdin(Stdio::null())
        .output()
        .context("cannot run dpkg-buildpackage")?;
    ensure!(
        output.status.success(),
        "dpkg-buildpackage failed for {} ({}):\n{}{}",
        source.folder,
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr).trim_end(),
    );
    Ok(())
}

fn write(source: &Source, folder: &Path) -> io::Result<()> {
    for (name, file) in &source.files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, &file.content)?;
        fs::set_permissions(&path, permissions(file.executable))?;
    }
    Ok(())
}

fn check_tools() -> anyhow::Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let (tools, packages): (Vec<_>, BTreeSet<_>) = TOOLS
        .into_iter()
        .filter(|(tool, _)| !env::split_paths(&path).any(|folder| folder.join(tool).is_file()))
        .unzip();
    ensure!(
        tools.is_empty(),
        "cannot build without {}\n  fix: sudo apt install {}",
        tools.join(", "),
        Vec::from_iter(packages).join(" ")
    );
    Ok(())
}

/// Fails unless this executable has dpkg's architecture. dpkg labels the package with that,
/// whatever is inside it.
fn check_architecture() -> anyhow::Result<()> {
    let ours = match env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "i386",
        "aarch64" => "arm64",
        "arm" if cfg!(target_abi = "eabihf") => "armhf",
        "arm" => "armel",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64el",
        "loongarch64" => "loong64",
        same => same,
    };
    let output = Command::new("dpkg")
        .arg("--print-architecture")
        .output()
        .context("cannot run dpkg")?;
    ensure!(
        output.status.success(),
        "dpkg cannot tell its architecture ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    let system = String::from_utf8_lossy(&output.stdout);
    ensure!(
        system.trim() == ours,
        "this holdfast is for {ours}, but dpkg builds for {}\n  fix: build on a Debian system for {ours}",
        system.trim()
    );
    Ok(())
}
