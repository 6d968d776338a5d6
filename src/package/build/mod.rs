//! Runs `dpkg-buildpackage` in a scratch folder and collects the `.deb` files.

mod executable;
mod runtime;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, io, thread};

use anyhow::{Context, ensure};

use tempfile::TempDir;

pub use executable::Executable;

use super::folder::{self, Deb};
use super::staging::mode;
use super::{Changelog, Source, changelog, render};
use crate::config::Canonical;
use crate::config::model::Mode;

pub enum Wanted<'a> {
    /// These are all that the nodes of a site need.
    Site(&'a Canonical, Option<Changelog>),
    /// These are the runtime and the overlays that suit any site.
    Generic,
    /// These are the runtime and its debhelper add-on.
    AddOn,
}

/// Built packages wait in a scratch folder, which goes when this is dropped.
pub struct Built {
    scratch: TempDir,
    pub(super) packages: Vec<Deb>,
}

/// This is called as a build starts, and as each source is finished.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// The build runs each of these programs, which the Debian package beside it provides.
const TOOLS: [(&str, &str); 5] = [
    ("dpkg-buildpackage", "dpkg-dev"),
    ("dh", "debhelper"),
    ("make", "make"),
    ("objdump", "binutils"),
    ("strip", "binutils"),
];

/// Returns the sources of the `wanted` packages. The runtime holds `executable`, or else the running
/// one.
pub fn sources(wanted: Wanted, executable: Option<Executable>) -> anyhow::Result<Vec<Source>> {
    check_tools()?;
    let mut sources = Vec::new();
    match wanted {
        Wanted::Site(site, changelog) => {
            // The services overlay is only shell, and never runs holdfast.
            if site.config.mode != Mode::Services {
                sources.push(runtime::source(false, executable)?);
            }
            sources.extend(site_sources(site, changelog));
        }
        Wanted::Generic => {
            sources.push(runtime::source(false, executable)?);
            for mut overlay in render::generic_overlays() {
                changelog::stamp(&mut overlay, "");
                sources.push(overlay);
            }
        }
        Wanted::AddOn => sources.push(runtime::source(true, executable)?),
    }
    Ok(sources)
}

/// Renders a site's overlays, each with any `changelog` of the site's own.
pub fn site_sources(site: &Canonical, changelog: Option<Changelog>) -> [Source; 3] {
    let mut sources = render::overlays(site);
    if let Some(changelog) = changelog {
        sources.iter_mut().for_each(|it| changelog.apply(it));
    }
    sources
}

impl Built {
    pub(super) fn new() -> anyhow::Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("holdfast-build-")
            .tempdir()
            .context("cannot make a scratch folder; set TMPDIR to a writable one")?;
        let packages = Vec::new();
        Ok(Self { scratch, packages })
    }

    pub(super) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub(super) fn of(&self, source: &Source) -> impl Iterator<Item = &Deb> {
        self.packages.iter().filter(|it| source.makes(&it.name))
    }

    /// Builds `sources` side by side. Their packages replace those of an earlier call.
    pub(super) fn add(&mut self, sources: &[&Source], progress: Progress) -> anyhow::Result<()> {
        for deb in sources.iter().flat_map(|it| self.of(it)) {
            fs::remove_file(&deb.path)?;
        }
        let names: Vec<_> = sources.iter().map(|source| source.folder).collect();
        progress(&format!("building {}", names.join(", ")));
        let done = AtomicUsize::new(0);
        let build = |source: &Source| {
            build_one(source, self.folder())?;
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            progress(&format!("[{done}/{}] built {}", names.len(), source.folder));
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let builds: Vec<_> = sources
                .iter()
                .map(|source| scope.spawn(|| build(source)))
                .collect();
            builds
                .into_iter()
                .try_for_each(|build| build.join().expect("a build thread panicked"))
        })?;
        self.packages = folder::read_all(self.folder())?;
        Ok(())
    }
}

fn build_one(source: &Source, scratch: &Path) -> anyhow::Result<()> {
    let folder = scratch.join(source.folder);
    write(source, &folder).with_context(|| format!("cannot write {}", folder.display()))?;
    // DEB_BUILD_OPTIONS, DH_OPTIONS, a locale or the user's dpkg settings would change the result.
    let kept = ["PATH", "SOURCE_DATE_EPOCH"]
        .into_iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    let profiles = source.build_profiles.join(",");
    let output = Command::new("dpkg-buildpackage")
        .args([
            "--build=binary",
            "--no-sign",
            "--no-pre-clean",
            "--no-check-builddeps",
        ])
        .arg(format!("--build-profiles={profiles}"))
        .args(source.foreign.map(|it| format!("--host-arch={it}")))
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
    Ok(fs::remove_dir_all(folder)?)
}

fn write(source: &Source, folder: &Path) -> io::Result<()> {
    for (name, file) in &source.files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, &file.content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(mode(file.executable)))?;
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
