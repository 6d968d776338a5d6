//! Replaces the CA in three steps, so that the machines trust each other throughout.
//!
//! The files beside the CA say how far that has got. A step that is interrupted can be run again.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::authority::{Authority, Pair};
use super::{CA, CA_KEY, put, read, read_pair};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Make a new CA, and have the machines trust both
    Add,
    /// Have the new CA sign the machines' certificates
    Switch,
    /// Have the machines trust only the new CA
    Drop,
}

/// Both are the text of a machine's `ca.crt`, which has the CA that signs first.
pub struct Trust {
    pub now: String,
    /// A machine has this until it installs the last step.
    pub before: Option<String>,
}

const NEW: &str = "new-ca.crt";
const NEW_KEY: &str = "new-ca.key";
const OLD: &str = "old-ca.crt";
const DROPPED: &str = "dropped-ca.crt";

impl Step {
    /// Changes the CA in `folder`. The machines' folders must then be issued again.
    pub fn take(self, folder: &Path, site: &str) -> Result<()> {
        let has = |name| folder.join(name).exists();
        let (is_due, fix) = match self {
            Self::Add if has(OLD) => (
                false,
                "finish the last replacement with `--replace-ca drop`",
            ),
            Self::Add => (
                has(CA),
                "run `holdfast certs` beside the site's CA, or name its folder with --out",
            ),
            Self::Switch => (
                has(NEW) || has(OLD),
                "run `--replace-ca add` first, and install that on every machine",
            ),
            Self::Drop => (
                !has(NEW) && (has(OLD) || has(DROPPED)),
                "run `--replace-ca add` and `--replace-ca switch` first, and install each on every machine",
            ),
        };
        ensure!(
            is_due,
            "the CA in {} is not ready for this step\n  fix: {fix}",
            folder.display()
        );
        let change = || -> Result<()> {
            match self {
                Self::Add if !has(NEW) => {
                    let Pair { certificate, key } = Authority::generate(site)?;
                    put(folder, folder, &[(NEW_KEY, &key), (NEW, &certificate)])?;
                }
                Self::Switch if has(NEW) => switch(folder)?,
                Self::Drop if has(OLD) => fs::rename(folder.join(OLD), folder.join(DROPPED))?,
                _ => {}
            }
            Ok(File::open(folder)?.sync_all()?)
        };
        change().with_context(|| format!("cannot change the CA in {}", folder.display()))
    }
}

impl Trust {
    /// `signer` is the certificate of the CA in `folder`.
    pub fn read(folder: &Path, signer: &str) -> Result<Self> {
        let other = |name| {
            let path = folder.join(name);
            path.exists().then(|| read(&path)).transpose()
        };
        let (now, before) = match (other(NEW)?, other(OLD)?, other(DROPPED)?) {
            (_, Some(old), _) => (format!("{signer}{old}"), Some(format!("{old}{signer}"))),
            (Some(new), ..) => (format!("{signer}{new}"), Some(signer.to_owned())),
            (.., dropped) => (signer.to_owned(), dropped.map(|it| format!("{signer}{it}"))),
        };
        Ok(Self { now, before })
    }
}

fn switch(folder: &Path) -> Result<()> {
    let new = || read_pair(folder, [NEW, NEW_KEY]);
    // The key that this overwrites is the only one that the machines' certificates come from.
    Authority::open(new()?).with_context(|| format!("cannot use {NEW} and {NEW_KEY}"))?;
    if !folder.join(OLD).exists() {
        fs::hard_link(folder.join(CA), folder.join(OLD))?;
    }
    let Pair { certificate, key } = new()?;
    put(folder, folder, &[(CA_KEY, &key), (CA, &certificate)])?;
    fs::remove_file(folder.join(NEW))?;
    Ok(fs::remove_file(folder.join(NEW_KEY))?)
}
