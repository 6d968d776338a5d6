//! Founds a new cluster with the other machines, either empty or from a snapshot.

mod pact;
mod peers;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use pact::{Answer, Peer, Step, snapshot_of, tag};
pub use peers::{Listener, ask_all};

use super::certs::Machine;
use super::disk;
use super::local::{self, InitialCluster};
use super::roster::peer_url;
use crate::config::Etcd;
use crate::config::model::Cluster;
use pact::Offer;

const RECORD: &str = "founding.json";
const SEED: &str = "founding.db";
const VERSION: u32 = 1;

/// A machine keeps this until its member starts. It is in the member's folder, so that its nonce
/// cannot outlive a wipe.
#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub offer: Offer,
    /// The operator has said to found an empty cluster without these machines.
    pub excused: Vec<String>,
}

impl Record {
    pub fn new(etcd: &Etcd, snapshot: Option<&str>) -> Result<Self> {
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)
            .map_err(|error| anyhow::anyhow!("cannot get a random number: {error}"))?;
        let offer = Offer {
            version: VERSION,
            nonce: hex::encode(nonce),
            members: local::initial_members(etcd),
            snapshot: snapshot.map(str::to_owned),
            pact: None,
        };
        Ok(Self {
            offer,
            excused: Vec::new(),
        })
    }

    pub fn read() -> Result<Option<Self>> {
        let path = disk::home().join(RECORD);
        let record = disk::read(&path)?.map(|text| serde_json::from_str(&text));
        (record.transpose()).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Returns the record on the disk, or a new one. A change of the config's members ends a pact.
    pub fn current(etcd: &Etcd) -> Result<Self> {
        let earlier = match Self::read()? {
            Some(record) if record.offer.members == local::initial_members(etcd) => {
                return Ok(record);
            }
            earlier => earlier.and_then(|it| it.offer.snapshot),
        };
        let record = Self::new(etcd, earlier.as_deref())?;
        record.save().map(|()| record)
    }

    pub fn save(&self) -> Result<()> {
        let path = disk::make_home()?.join(RECORD);
        disk::write(&path, &serde_json::to_vec(self)?, 0o600)
    }

    pub fn is_pledged(&self) -> bool {
        self.offer.snapshot.is_some() || self.offer.pact.is_some()
    }
}

/// Returns where the database of a restore waits for the other machines.
pub fn seed() -> PathBuf {
    disk::home().join(SEED)
}

/// Ends this machine's part in any founding.
pub fn forget() -> Result<()> {
    disk::remove(&disk::home().join(RECORD))?;
    disk::remove(&seed())
}

/// Starts the member as a founder.
pub fn start(cluster: &Cluster, me: &Machine, record: &Record, token: String) -> Result<()> {
    let unpack = |_| unpack(&seed(), &cluster.etcd, me, &token);
    let unpacked = record.offer.snapshot.as_ref().map(unpack).transpose()?;
    local::set_up(cluster, me, InitialCluster::founding(&cluster.etcd, token))?;
    // The nonce is spent before etcd can vote under it.
    forget()?;
    match unpacked {
        Some(folder) => disk::set_data_aside(Some(&folder.path().join("data/member")))?,
        None => {
            disk::set_data_aside(None)?;
            disk::permit_first_start()?;
        }
    }
    local::start(&cluster.etcd)
}

/// Makes a member's data from `database`, in a scratch folder.
pub fn unpack(database: &Path, etcd: &Etcd, me: &Machine, token: &str) -> Result<TempDir> {
    let folder = disk::scratch()?;
    let run = |program| {
        Command::new(program)
            .args(["snapshot", "restore", "--skip-hash-check"])
            .args(["--name", me.name])
            .args(["--initial-cluster", &local::initial_members(etcd)])
            .args(["--initial-cluster-token", token])
            .args(["--initial-advertise-peer-urls", &peer_url(etcd, me.address)])
            .args([Path::new("--data-dir"), &folder.path().join("data")])
            .args([Path::new("--"), database])
            .env_clear()
            .output()
    };
    // etcd 3.4 has no etcdutl yet, and 3.6 has no restore in etcdctl any more.
    let output = match run("/usr/bin/etcdutl") {
        Err(error) if error.kind() == ErrorKind::NotFound => run("/usr/bin/etcdctl"),
        output => output,
    };
    let output =
        output.context("cannot run etcdutl or etcdctl; install the package etcd-client")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!(
            "etcd cannot restore the snapshot: {}",
            said.lines().last().unwrap_or_default()
        );
    }
    let owned = Command::new("chown")
        .args(["--recursive", "etcd:"])
        .arg(disk::home())
        .status();
    ensure!(
        owned.is_ok_and(|it| it.success()),
        "cannot give {} to the user etcd",
        disk::home().display()
    );
    Ok(folder)
}
