//! Saves etcd's own snapshot to a file, and tells whether a file is a whole one.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::roster::{Roster, answer};
use crate::config::Etcd;
use crate::sys::files;

/// etcd appends the SHA-256 of its database, whose size is a multiple of [`BLOCK`].
const CHECKSUM: u64 = 32;
const BLOCK: u64 = 512;

/// This is the command's JSON, so a release may only add fields.
#[derive(Serialize)]
pub struct Backup {
    pub version: u32,
    pub file: String,
    pub bytes: u64,
    pub sha256: String,
    pub member: String,
    /// If this is false, the member had no quorum, and may lack the cluster's last writes.
    pub quorum: bool,
}

/// Replaces `path` only with a snapshot that is whole, and only if it holds an earlier one.
pub async fn save(etcd: &Etcd, path: &Path) -> Result<Backup> {
    if fs::metadata(path).is_ok_and(|it| !it.is_file() || it.len() > 0) {
        checksum(path)
            .with_context(|| format!("refusing to replace {}; name a new file", path.display()))?;
    }
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = tempfile::Builder::new()
        .prefix(".holdfast-")
        .tempfile_in(files::parent(path))
        .with_context(cannot_write)?;
    let mut roster = Roster::read(etcd)
        .await?
        .context("no etcd member answers\n  fix: start one that has its data")?;
    let id = answer(roster.client.status())
        .await?
        .header()
        .map(|it| it.member_id());
    let mut stream = answer(roster.client.snapshot()).await?;
    while let Some(part) = answer(stream.message())
        .await
        .context("the snapshot broke off")?
    {
        file.write_all(part.blob()).with_context(cannot_write)?;
    }
    let sha256 = checksum(file.path()).context("etcd has sent a damaged snapshot")?;
    let keep = || {
        file.as_file().sync_all()?;
        let bytes = file.persist(path)?.metadata()?.len();
        File::open(files::parent(path))?.sync_all().map(|()| bytes)
    };
    let member = roster.members.iter().find(|it| Some(it.id) == id);
    Ok(Backup {
        version: 1,
        file: path.display().to_string(),
        bytes: keep().with_context(cannot_write)?,
        sha256,
        member: member.map_or("", |it| it.label()).to_owned(),
        quorum: roster.has_quorum(),
    })
}

/// Returns the checksum of the snapshot at `path`, and fails unless its content has that checksum.
pub fn checksum(path: &Path) -> Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let about = fs::metadata(path).with_context(cannot_read)?;
    ensure!(
        about.is_file() && about.len() % BLOCK == CHECKSUM,
        "{} is not a snapshot of etcd, or has been cut short",
        path.display()
    );
    let read = || {
        let mut database = File::open(path)?.take(about.len() - CHECKSUM);
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = database.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        let mut stated = [0; CHECKSUM as usize];
        database
            .into_inner()
            .read_exact(&mut stated)
            .map(|()| (hash.finalize(), stated))
    };
    let (computed, stated) = read().with_context(cannot_read)?;
    ensure!(
        computed[..] == stated,
        "{} is damaged: its checksum does not match",
        path.display()
    );
    Ok(hex::encode(stated))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_is_changed_or_cut_short_is_refused() {
        let database = vec![7; 4096];
        let whole = [&database[..], &Sha256::digest(&database)].concat();
        let verdict = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            checksum(file.path()).map_err(|it| it.to_string())
        };
        assert_eq!(verdict(&whole), Ok(hex::encode(Sha256::digest(&database))));
        assert!(verdict(&whole[..4096]).unwrap_err().contains("cut short"));
        assert!(verdict(&whole[512..]).unwrap_err().contains("damaged"));
        assert!(verdict(b"").is_err());
    }
}
