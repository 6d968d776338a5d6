//! Puts built packages in their folder, and keeps that folder's apt index true.
//!
//! Everything is checked, indexed and signed before the first file is renamed into place. A file is
//! renamed only after all that it names, and apt fetches `Packages` by its hash, so a client sees
//! one whole release at any moment.

mod earlier;
mod index;
mod signing;
mod versions;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

pub use signing::{Key, parse_url};

use super::Source;
use super::build::{Built, Progress};
use super::source::sha256;
use super::staging::{Staging, cannot};
use super::tool::field;
use crate::sys::log;
use earlier::{Earlier, SUPERSEDED};

const BY_HASH: &str = "by-hash/SHA256";
/// Any of these makes a folder a repository.
const INDEXES: [&str; 5] = [
    "Packages",
    "Packages.gz",
    "Packages.xz",
    "Release",
    "InRelease",
];

pub struct Destination<'a> {
    pub folder: &'a Path,
    /// A new repository has this `Origin`.
    pub site: &'a str,
    /// If this is false, the folder is indexed only if it is a repository already.
    pub repository: bool,
    /// If this is true, a version that is used already is refused, and not raised.
    pub strict: bool,
    pub key: Option<Key>,
    /// The nodes find the folder here.
    pub url: Option<&'a str>,
}

/// An update lists what to do to the folder, in order.
#[derive(Default)]
struct Update {
    /// These signatures would be wrong after the update, so they go first.
    stale: Vec<PathBuf>,
    /// These indexes are too old for any client to ask for, and go last.
    expired: Vec<PathBuf>,
    /// Each of these packages moves to the second path, once the new ones are in place.
    superseded: Vec<(PathBuf, PathBuf)>,
    written: Vec<PathBuf>,
    staging: Staging,
    warnings: Vec<String>,
}

impl Destination<'_> {
    /// Fails if the folder was signed and there is no key. It is cheap enough to call before a build.
    pub fn check(&self) -> anyhow::Result<()> {
        let sources = self.read(&format!("{}.sources", self.origin()?))?;
        if let (None, Some(signer)) = (&self.key, signing::signer(&sources))
            && self.folder.join("InRelease").exists()
        {
            bail!(
                "{} is a signed repository, and its nodes would refuse an unsigned one\n  \
                 fix: add --sign {signer}, or delete InRelease to stop signing",
                self.folder.display()
            );
        }
        Ok(())
    }

    /// Builds `sources` into the folder, and returns the path of each file that a user needs to know of.
    pub fn publish(
        &self,
        sources: Vec<Source>,
        progress: Progress,
    ) -> anyhow::Result<Vec<PathBuf>> {
        let mut update = Update::default();
        let folder = self.folder;
        (update.staging.make_folder(folder)).with_context(|| cannot("write", folder))?;
        // Each of two builds would otherwise pick the same version, and index only its own packages.
        let lock = File::open(folder).with_context(|| cannot("read", folder))?;
        if let Err(error) = lock.lock() {
            log::warn(format_args!(
                "{}: {error}; run only one build at a time there",
                cannot("lock", folder)
            ));
        }
        self.check()?;
        let earlier = Earlier::read(folder)?;
        let (wanted, unwanted): (Vec<_>, _) = sources.into_iter().partition(Source::is_wanted);
        let is_strict = self.strict || self.key.is_some();
        let (built, notes) = versions::build(wanted, &earlier, is_strict, progress)?;
        update.warnings.extend(notes);
        for package in &built.packages {
            let path = folder.join(&*package.file_name());
            update.write(path, &fs::read(&package.path)?)?;
        }
        let mut outdated = Vec::new();
        for source in unwanted {
            let name = format!("{}-{}", self.site, source.folder);
            let dropped = earlier.named(&name);
            update.warnings.extend(dropped.first().map(|_| {
                format!(
                    "the config no longer makes {name}, and an upgrade leaves it installed\n  \
                     fix: run `apt remove {name}` on each node that has it"
                )
            }));
            outdated.extend(dropped);
        }
        if self.repository || self.key.is_some() || index::is_ours(&self.read("Release")?) {
            self.index(&built, &mut update)?;
        } else if let Some(name) = INDEXES.iter().find(|it| folder.join(it).exists()) {
            update.warnings.push(format!(
                "{} is not holdfast's, and does not list this build\n  fix: make it again, or add --repository",
                folder.join(name).display()
            ));
        } else {
            for new in &built.packages {
                outdated.extend(earlier.replaced_by(new)?);
            }
            for old in outdated {
                let aside = folder.join(SUPERSEDED);
                (update.staging.make_folder(&aside)).with_context(|| cannot("write", &aside))?;
                let to = aside.join(&*old.file_name());
                update.superseded.push((old.path.clone(), to));
            }
        }
        update.apply()
    }

    fn index(&self, built: &Built, update: &mut Update) -> anyhow::Result<()> {
        let at = |name: &str| self.folder.join(name);
        let (origin, old) = (self.origin()?, self.read("Release")?);
        let packages = index::packages(self.folder, built.folder())?;
        let release = index::release(&origin, &packages, &old)?;
        let hash = sha256(packages.as_bytes());
        if release != old {
            let copies = fs::read_dir(at(BY_HASH)).into_iter().flatten().flatten();
            update.expired.extend(copies.filter_map(|copy| {
                let name = copy.file_name().into_string().ok()?;
                (name.len() == hash.len() && name != hash && !old.contains(&name))
                    .then(|| copy.path())
            }));
            let signatures = ["Release.gpg", "InRelease"].into_iter();
            let unsigned = signatures.filter(|it| self.key.is_none() || *it != "InRelease");
            for path in unsigned.map(at).filter(|it| it.exists()) {
                update.warnings.push(format!(
                    "{} signed the old index, and was removed\n  fix: sign Release again, or use --sign",
                    path.display()
                ));
                update.stale.push(path);
            }
        }
        let differs = |name| field(&old, name) != field(&release, name);
        if !old.is_empty() && ["Origin", "Label"].into_iter().any(differs) {
            update.warnings.push(
                "the repository's Origin or Label is new, which apt must be told to accept\n  \
                 fix: run `apt-get update --allow-releaseinfo-change` once on each node that uses it"
                    .to_owned(),
            );
        }
        let copy = at(BY_HASH).join(hash);
        update.staging.add(&copy, packages.as_bytes(), false)?;
        update.write(at("Packages"), packages.as_bytes())?;
        update.write(at("Release"), release.as_bytes())?;

        let Some(key) = &self.key else { return Ok(()) };
        let name = format!("{origin}.sources");
        let sources = self.read(&name)?;
        if signing::signer(&sources).is_some_and(|it| it != key.fingerprint) {
            update.warnings.push(format!(
                "the repository had another key until now\n  fix: give each node the new {name}"
            ));
        }
        let url = match self.url.or(field(&sources, "URIs")) {
            Some(url) => url.to_owned(),
            None => signing::file_url(self.folder)?,
        };
        update.write(at(&format!("{origin}.asc")), key.public.as_bytes())?;
        update.write(at(&name), key.sources(&url).as_bytes())?;
        update.write(at("InRelease"), key.sign(&release)?.as_bytes())
    }

    /// A repository keeps its first `Origin`, because apt stops at one that has changed.
    fn origin(&self) -> anyhow::Result<String> {
        let release = self.read("Release")?;
        let is_file_name = |it: &&str| index::is_ours(&release) && !it.contains('/');
        let kept = field(&release, "Origin").filter(is_file_name);
        Ok(kept.unwrap_or(self.site).to_owned())
    }

    /// Returns the text of a file in the folder, or "" if there is none.
    fn read(&self, name: &str) -> anyhow::Result<String> {
        use ErrorKind::{IsADirectory, NotADirectory, NotFound};
        let path = self.folder.join(name);
        match fs::read(&path) {
            Err(error) if matches!(error.kind(), NotFound | IsADirectory | NotADirectory) => {
                Ok(String::new())
            }
            other => {
                let content = other.with_context(|| cannot("read", &path))?;
                Ok(String::from_utf8_lossy(&content).into_owned())
            }
        }
    }
}

impl Update {
    fn write(&mut self, path: PathBuf, content: &[u8]) -> anyhow::Result<()> {
        ensure!(
            !path.is_dir(),
            "{} is a folder; move it away",
            path.display()
        );
        self.staging.add(&path, content, false)?;
        self.written.push(path);
        Ok(())
    }

    fn apply(self) -> anyhow::Result<Vec<PathBuf>> {
        let remove = |path: &PathBuf| fs::remove_file(path).with_context(|| cannot("remove", path));
        self.stale.iter().try_for_each(remove)?;
        self.staging.commit()?;
        self.expired.iter().try_for_each(remove)?;
        for (from, to) in &self.superseded {
            fs::rename(from, to).with_context(|| cannot("move", from))?;
        }
        self.warnings.iter().for_each(log::warn);
        Ok(self.written)
    }
}
