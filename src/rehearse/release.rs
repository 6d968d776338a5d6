//! Reads the two folders and the config, and says what in them a rehearsal cannot show.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml::de::DeTable;

use crate::config::model::{Cluster, Config};
use crate::config::{self, Canonical, Package};
use crate::names::{DAEMON_UNIT, GATE_CONFIG, PACKAGED_CONFIG, PROGRAM, UNIT_FOLDER};
use crate::package::folder::{self, Deb};

/// A release is what one folder puts on the site.
pub struct Release {
    pub packages: Vec<Deb>,
    /// A witness installs only these.
    pub for_witnesses: BTreeSet<String>,
    pub config: Config,
    /// The nodes are given this config by hand, if no package has one.
    pub unpackaged: Option<String>,
}

pub struct Upgrade {
    pub old: Release,
    pub new: Release,
    pub notes: Vec<String>,
    /// Each of these says why apt does not install one of the new packages.
    pub passed_over: Vec<String>,
    /// The packages that are upgraded ship these.
    pub services: BTreeSet<String>,
}

/// The config beside the folders, which is loaded when it is first needed.
struct Given<'a> {
    path: &'a Path,
    loaded: OnceCell<Canonical>,
}

impl Upgrade {
    /// The packages' own config counts, since that is what nodes get. `config` serves where they have
    /// none, and need only exist then or if the user `has_named` it.
    pub fn read(from: &Path, to: &Path, config: &Path, has_named: bool) -> Result<Self> {
        let mut notes = Vec::new();
        let given = Given {
            path: config,
            loaded: OnceCell::new(),
        };
        let old = Release::read(from, &given)?.0;
        let (new, digest) = Release::read(to, &given)?;
        if (has_named || config.exists()) && given.get()?.digest() != digest {
            notes.push(format!(
                "{} differs from the config in the new packages, which is the one rehearsed",
                config.display()
            ));
        }
        let (mut newer, mut passed_over) = (Vec::new(), Vec::new());
        for deb in &new.packages {
            let (name, version) = (&deb.name, &deb.version);
            match old.packages.iter().find(|it| it.name == *name) {
                // It may upgrade one of Debian's packages that the nodes have.
                None => newer.push(deb),
                Some(was) if was.version < *version => newer.push(deb),
                Some(was) if was.version > *version => passed_over.push(format!(
                    "{name} {version} is older than {}, so apt does not install it",
                    was.version
                )),
                Some(was) if fs::read(&was.path)? != fs::read(&deb.path)? => passed_over.push(format!(
                    "{name} has changed and is still version {version}, so apt does not install it"
                )),
                Some(_) => {}
            }
        }
        ensure!(
            !newer.is_empty(),
            "no package in {} is newer than those in {}, so apt would upgrade nothing\n  \
             fix: raise `version` under [package] and build again, or swap the folders",
            to.display(),
            from.display()
        );
        let mut services = BTreeSet::new();
        for deb in newer {
            services.extend(deb.services()?);
        }
        for name in old.packages.iter().map(|it| &it.name) {
            if new.packages.iter().all(|it| it.name != *name) {
                notes.push(format!(
                    "{name} is not among the new packages, and stays installed unless one of them conflicts with it"
                ));
            }
        }
        Ok(Self {
            old,
            new,
            notes,
            passed_over,
            services,
        })
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> + Clone {
        [&self.old, &self.new]
            .into_iter()
            .flat_map(Release::cluster)
    }
}

impl Release {
    pub fn cluster(&self) -> Option<&Cluster> {
        self.config.cluster()
    }

    /// Returns the release, and the digest of its config.
    fn read(folder: &Path, given: &Given) -> Result<(Self, String)> {
        let mut packages = folder::newest(folder)?;
        packages.retain(|it| it.name != "dh-holdfast" && !it.name.ends_with("-dbgsym"));
        ensure!(
            !packages.is_empty(),
            "{0} has no package for this machine's architecture\n  fix: run `holdfast build --out {0}`",
            folder.display()
        );
        let daemon = format!("{UNIT_FOLDER}/{DAEMON_UNIT}");
        let (mut for_witnesses, mut configs) = (BTreeSet::new(), Vec::new());
        let mut has_daemon = false;
        for deb in &packages {
            let mut files = deb.files(&[PROGRAM, GATE_CONFIG, PACKAGED_CONFIG, &daemon])?;
            has_daemon |= files.contains_key(daemon.as_str());
            if files.contains_key(PROGRAM)
                || files.contains_key(GATE_CONFIG)
                || deb.name.starts_with("etcd-")
            {
                for_witnesses.insert(deb.name.clone());
            }
            configs.extend(files.remove(PACKAGED_CONFIG).map(|text| (deb, text)));
        }
        let packaged;
        let canonical = match &configs[..] {
            [] => given.get()?,
            [(deb, text)] => {
                let canonical = Canonical::of_text(str::from_utf8(text)?, PACKAGED_CONFIG.as_ref());
                let blame = || format!("cannot use the config in {}", deb.path.display());
                packaged = canonical.with_context(blame)?;
                &packaged
            }
            [(first, _), (second, _), ..] => bail!(
                "{} and {} in {} are the overlays of two sites\n  fix: keep one site's packages in a folder",
                first.name,
                second.name,
                folder.display()
            ),
        };
        let is_cluster = canonical.config.cluster().is_some();
        ensure!(
            has_daemon || !is_cluster,
            "{} has nodes, but {} has no VIP overlay\n  fix: put all of a release's packages in its folder",
            given.path.display(),
            folder.display()
        );
        let unpackaged = (is_cluster && configs.is_empty()).then(|| canonical.text.clone());
        let release = Self {
            packages,
            for_witnesses,
            config: canonical.config.clone(),
            unpackaged,
        };
        Ok((release, canonical.digest()))
    }
}

impl Given<'_> {
    fn get(&self) -> Result<&Canonical> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let loaded = load(self.path)?;
        Ok(self.loaded.get_or_init(|| loaded))
    }
}

/// The config of a debhelper package needs no `[package]`, which matters nothing here.
fn load(path: &Path) -> Result<Canonical> {
    let text = config::read(path)?;
    let (document, _) = DeTable::parse_recoverable(&text);
    let package = document.get_ref().get("package");
    let has = |key| package.is_some_and(|it| it.get_ref().get(key).is_some());
    let is_owned = has("name") || has("version") || has("maintainer");
    let owner = (!is_owned).then(|| Package {
        name: "rehearsal".into(),
        version: "1".into(),
        maintainer: "Rehearsal <root@localhost.invalid>".into(),
        restart_on: Vec::new(),
    });
    Ok(Canonical::to_ship(&text, path, owner)?)
}
