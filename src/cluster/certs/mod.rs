//! Keeps the folder of `holdfast certs`, which has the CA and a subfolder for each machine.

mod authority;
mod succession;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use askama::Template;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::config::Member;
use crate::config::model::Cluster;
use crate::etcd::certificate::Certificate;
use crate::names::{
    CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, MEMBER_CERTIFICATE, TLS_FOLDER,
};
use authority::{Authority, Pair};
pub use succession::Step;
use succession::Trust;

/// A machine is a node or a witness.
pub struct Machine<'a> {
    pub name: &'a str,
    pub address: IpAddr,
    pub runs_etcd: bool,
}

pub struct Store {
    folder: PathBuf,
    authority: Authority,
    trust: Trust,
    pub is_new: bool,
}

/// These machines get new keys even if they have some.
pub enum Renewal {
    All,
    Named(Vec<String>),
}

pub enum Update {
    Issued,
    Kept,
    /// The folder was left as it is, although the machine cannot work with it.
    Unusable(anyhow::Error),
}

#[derive(Template)]
#[template(path = "form/install", escape = "none")]
struct Installer<'a> {
    name: &'a str,
    files: String,
    /// These files may replace a `ca.crt` that has this SHA-256.
    replaces: String,
}

pub const CA: &str = CA_CERTIFICATE;
pub const CLIENT: [&str; 2] = [CLIENT_CERTIFICATE, CLIENT_KEY];
pub const MEMBER: [&str; 2] = [MEMBER_CERTIFICATE, "member.key"];
/// Members demand this common name of each other, so that a client cannot pass for a member.
pub const MEMBER_NAME: &str = "holdfast-member";
const CA_KEY: &str = "ca.key";
const INSTALLER: &str = "install";

pub fn machines(cluster: &Cluster) -> Vec<Machine<'_>> {
    let members = &cluster.etcd.members;
    let others = cluster
        .nodes
        .iter()
        .filter(|&node| !members.contains(&Member::from(node)))
        .map(|node| (&node.name, node.address, false));
    members
        .iter()
        .filter_map(|member| Some((&member.name, member.address?, true)))
        .chain(others)
        .map(|(name, address, runs_etcd)| Machine {
            name,
            address,
            runs_etcd,
        })
        .collect()
}

/// Returns the machine that has this host name, if the config has one.
pub fn machine<'a>(cluster: &'a Cluster, host: &str) -> Option<Machine<'a>> {
    let is_it = |machine: &Machine| {
        let (name, address) = (machine.name.to_owned(), Some(machine.address));
        Member { name, address }.is(host)
    };
    machines(cluster)
        .into_iter()
        .filter(is_it)
        .max_by_key(|it| it.name.len())
}

impl Machine<'_> {
    fn files(&self) -> Vec<&'static str> {
        let member = MEMBER.into_iter().filter(|_| self.runs_etcd);
        [CA].into_iter().chain(CLIENT).chain(member).collect()
    }

    /// Fails, saying why, unless `folder` holds files that this machine can work with.
    pub fn verify(&self, folder: &Path) -> Result<()> {
        let mut missing = self.files();
        missing.retain(|name| !folder.join(name).exists());
        ensure!(
            missing.is_empty(),
            "{} lacks {}",
            folder.display(),
            missing.join(", ")
        );
        let load = |name| {
            let path = folder.join(name);
            let certificate = Certificate::first(read(&path)?.as_bytes())
                .with_context(|| format!("cannot use {}", path.display()))?;
            let valid = certificate.expires > jiff::Timestamp::now();
            ensure!(valid, "{} has expired", path.display());
            Ok(certificate)
        };
        let load_pair = |[name, key]: [&'static str; 2]| {
            let (certificate, key) = (load(name)?, folder.join(key));
            let fits = certificate.has_key(&read(&key)?);
            ensure!(fits, "{} is not the key of {name}", key.display());
            Ok(certificate)
        };
        load(CA)?;
        load_pair(CLIENT)?;
        ensure!(
            !self.runs_etcd || load_pair(MEMBER)?.addresses.contains(&self.address),
            "{} is not for {}, the address of {}",
            folder.join(MEMBER[0]).display(),
            self.address,
            self.name
        );
        Ok(())
    }
}

impl Renewal {
    /// Selects the machines in `names`, where an empty list means all of them and `None` means
    /// none.
    pub fn new(names: Option<Vec<String>>, machines: &[Machine]) -> Result<Self> {
        let known: Vec<_> = machines.iter().map(|machine| machine.name).collect();
        for name in names.iter().flatten() {
            ensure!(
                known.contains(&name.as_str()),
                "unknown machine {name:?}; the machines are: {}",
                known.join(", ")
            );
        }
        Ok(match names {
            Some(names) if names.is_empty() => Self::All,
            names => Self::Named(names.unwrap_or_default()),
        })
    }

    fn includes(&self, machine: &Machine) -> bool {
        match self {
            Self::All => true,
            Self::Named(names) => names.iter().any(|name| name == machine.name),
        }
    }
}

impl Store {
    /// Opens the CA in `folder`. It makes a new one only if the folder shows no trace of an earlier
    /// one.
    pub fn open(folder: &Path, site: &str) -> Result<Self> {
        let is_new = !has_ca_trace(folder)?;
        if is_new {
            create_ca(folder, site)
                .with_context(|| format!("cannot make a CA in {}", folder.display()))?;
        }
        match read_pair(folder, [CA, CA_KEY]).and_then(Authority::open) {
            Ok(authority) => Ok(Self {
                folder: folder.to_owned(),
                trust: Trust::read(folder, &authority.certificate)?,
                authority,
                is_new,
            }),
            Err(error) => bail!(
                "cannot use the CA in {}: {error:#}\n  \
                 fix: restore {CA} and {CA_KEY} from a backup; a cluster would not trust a new CA",
                folder.display()
            ),
        }
    }

    pub fn folder_of(&self, machine: &Machine) -> PathBuf {
        self.folder.join(machine.name)
    }

    /// Issues certificates to a machine that has none or is in `renewal`, and otherwise checks
    /// them.
    pub fn update(&self, machine: &Machine, renewal: &Renewal, days: u32) -> Result<Update> {
        let folder = self.folder_of(machine);
        if renewal.includes(machine) || !folder.exists() {
            return self.issue(machine, days).map(|()| Update::Issued);
        }
        Ok(match machine.verify(&folder) {
            Ok(()) => Update::Kept,
            Err(error) => Update::Unusable(error),
        })
    }

    /// Makes the machine's folder with new keys, or replaces the files in it.
    fn issue(&self, machine: &Machine, days: u32) -> Result<()> {
        let mut pairs = vec![(CLIENT, self.authority.client(days)?)];
        if machine.runs_etcd {
            let pair = self.authority.member(machine.name, machine.address, days)?;
            pairs.push((MEMBER, pair));
        }
        let before = self.trust.before.as_ref().unwrap_or(&self.trust.now);
        let installer = Installer {
            name: machine.name,
            files: machine.files().join(" "),
            replaces: hex::encode(Sha256::digest(before)),
        };
        let installer = installer.render()? + "\n";
        let mut files = vec![(CA, &self.trust.now), (INSTALLER, &installer)];
        for ([certificate, key], pair) in &pairs {
            files.extend([(*certificate, &pair.certificate), (*key, &pair.key)]);
        }
        let target = self.folder_of(machine);
        put(&self.folder, &target, &files)
            .with_context(|| format!("cannot write {}", target.display()))
    }
}

/// Returns true if `folder` or a machine's folder in it has a file of a CA. It fails on a folder
/// that it cannot look into, since that may hold a CA which the cluster trusts.
fn has_ca_trace(folder: &Path) -> Result<bool> {
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    let cannot_tell =
        |path: &Path| format!("cannot tell whether {} has a CA already", path.display());
    let exists = |folder: &Path, name| match folder.join(name).symlink_metadata() {
        Err(error) if is_absent(&error) => Ok(false),
        found => found.map(|_| true).with_context(|| cannot_tell(folder)),
    };
    if exists(folder, CA)? || exists(folder, CA_KEY)? {
        return Ok(true);
    }
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(false),
        entries => entries.with_context(|| cannot_tell(folder))?,
    };
    for entry in entries {
        if exists(&entry.with_context(|| cannot_tell(folder))?.path(), CA)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn create_ca(folder: &Path, site: &str) -> Result<()> {
    let Pair { certificate, key } = Authority::generate(site)?;
    if !folder.exists() {
        make_folder(folder)?;
        // The folder usually lies beside a config that is under version control.
        fs::write(folder.join(".gitignore"), "*\n")?;
    }
    let files = [(CA_KEY, &key), (CA, &certificate)];
    let draft = stage(folder, &files)?;
    for (name, _) in files {
        // Unlike a rename, a link never replaces anything.
        fs::hard_link(draft.path().join(name), folder.join(name))?;
    }
    Ok(File::open(folder)?.sync_all()?)
}

/// Makes `target` if it is missing, and replaces these files in it, in their order.
fn put(beside: &Path, target: &Path, files: &[(&str, &String)]) -> Result<()> {
    let draft = stage(beside, files)?;
    make_folder(target)?;
    for (name, _) in files {
        fs::rename(draft.path().join(name), target.join(name))?;
    }
    Ok(())
}

/// Writes owner-only files into a scratch folder, so that a full disk cannot damage the real ones.
fn stage(beside: &Path, files: &[(&str, &String)]) -> Result<TempDir> {
    let draft = tempfile::tempdir_in(beside)?;
    for &(name, text) in files {
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(if name == INSTALLER { 0o700 } else { 0o600 })
            .open(draft.path().join(name))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    Ok(draft)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn read_pair(folder: &Path, [certificate, key]: [&str; 2]) -> Result<Pair> {
    Ok(Pair {
        certificate: read(&folder.join(certificate))?,
        key: read(&folder.join(key))?,
    })
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
