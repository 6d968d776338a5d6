//! Saves a snapshot of etcd to a file, and tells whether a file is a whole one.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::database::{Contents, Database};
use super::disk::{self, Lock};
use super::origin;
use super::roster::{Roster, answer};
use crate::config::Etcd;
use crate::sys::files;

/// etcd appends the SHA-256 of its database, whose size is a multiple of [`BLOCK`].
const CHECKSUM: u64 = 32;
const BLOCK: u64 = 512;
/// A member with no quorum commits only while it replays its log.
const COPY_ATTEMPTS: u32 = 20;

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
    pub revision: i64,
}

struct Source {
    member: String,
    roster: Roster,
}

/// Replaces `path` only with a snapshot that is whole, and only if it holds an earlier one of the
/// same cluster. The data is that in the member's folder `from`, if one is given.
pub async fn save(etcd: &Etcd, host: &str, path: &Path, from: Option<&Path>) -> Result<Backup> {
    let _lock = Lock::take()?;
    let refusal = || format!("refusing to replace {}", path.display());
    let earlier = match fs::metadata(path).is_ok_and(|it| !it.is_file() || it.len() > 0) {
        true => Some(examine(path).with_context(|| refusal() + "; name a new file")?),
        false => None,
    };
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = draft_of(path).with_context(cannot_write)?;
    let source = match from {
        Some(data) => copy(data, file.as_file_mut()).await.map(|()| None)?,
        None => fetch(etcd, file.as_file_mut()).await?,
    };
    let member = source.as_ref().map_or(host, |it| &it.member).to_owned();
    let (sha256, contents) =
        examine(file.path()).with_context(|| format!("the data of {member} is damaged"))?;
    if let Some((checksum, earlier)) = earlier {
        let descends = match &source {
            Some(source) => origin::is(etcd, &source.roster, &checksum).await,
            None => false,
        };
        if let Some(obstacle) = obstacle(&earlier, &contents, descends) {
            bail!(
                "{}: {obstacle}\n  fix: keep that file, and name a new one",
                refusal()
            );
        }
    }
    let keep = || {
        file.as_file().sync_all()?;
        let bytes = file.persist(path)?.metadata()?.len();
        File::open(files::parent(path))?.sync_all().map(|()| bytes)
    };
    Ok(Backup {
        version: 1,
        file: path.display().to_string(),
        bytes: keep().with_context(cannot_write)?,
        sha256,
        member,
        quorum: source.is_some_and(|it| it.roster.has_quorum()),
        revision: contents.revision,
    })
}

/// Says what would be lost with `earlier`. `descends` is true if `new` is of a cluster that was
/// restored from it.
fn obstacle(earlier: &Contents, new: &Contents, descends: bool) -> Option<String> {
    if earlier.members.is_disjoint(&new.members) && !descends {
        return Some("it is a snapshot of another cluster".to_owned());
    }
    let (had, has) = (earlier.revision, new.revision);
    (has < had).then(|| format!("it has revision {had}, and etcd has only {has}"))
}

/// The draft's name is fixed, so that the next backup removes that of one which was killed.
fn draft_of(path: &Path) -> Result<NamedTempFile> {
    let folder = files::parent(path);
    let mut draft = std::ffi::OsString::from(".holdfast-");
    draft.push(path.file_name().context("it has no name")?);
    disk::remove(&folder.join(&draft))?;
    Ok(tempfile::Builder::new()
        .prefix(&draft)
        .rand_bytes(0)
        .tempfile_in(folder)?)
}

/// Writes the newest data that this machine can get of its own member's cluster. Returns `None` if
/// that is the data on its own disk.
async fn fetch(etcd: &Etcd, file: &mut File) -> Result<Option<Source>> {
    // A damaged log must not stand between the operator and the database.
    let cluster = disk::owner(etcd).ok().flatten().map(|it| it.cluster);
    let has_database = disk::exists(&disk::database_in(&disk::data()))?;
    let roster = Roster::read_of(etcd, cluster).await?;
    let Some(mut roster) = roster.filter(|it| it.has_quorum() || !has_database) else {
        ensure!(
            has_database,
            "no etcd member answers, and this machine has no data\n  \
             fix: run this on a machine that has; for data that was set aside, add --from FOLDER"
        );
        return copy(&disk::data(), file).await.map(|()| None);
    };
    let status = answer(roster.client.status()).await?;
    let id = status.header().map(|it| it.member_id());
    let mut stream = answer(roster.client.snapshot()).await?;
    while let Some(part) = answer(stream.message())
        .await
        .context("the snapshot broke off")?
    {
        file.write_all(part.blob())
            .context("cannot write the snapshot")?;
    }
    let member = roster.members.iter().find(|it| Some(it.id) == id);
    let member = member.map_or("", |it| it.label()).to_owned();
    Ok(Some(Source { member, roster }))
}

/// Makes a snapshot from the database in a member's folder, whether or not etcd has it open.
///
/// A commit writes only to free pages. So the copy is whole if none has ended while it was made.
async fn copy(data: &Path, file: &mut File) -> Result<()> {
    let path = disk::database_in(data);
    let mut attempt = || -> Result<bool> {
        let source = File::open(&path)?;
        let before = Database::open(&source)?;
        file.set_len(0)?;
        file.rewind()?;
        io::copy(&mut (&source).take(before.size), file)?;
        let is_whole = Database::open(&source)?.commit == before.commit;
        file.rewind()?;
        let checksum = digest(&mut *file)?;
        file.write_all(&checksum)?;
        Ok(is_whole)
    };
    for _ in 0..COPY_ATTEMPTS {
        if attempt().with_context(|| format!("cannot copy {}", path.display()))? {
            return Ok(());
        }
        sleep(Duration::from_millis(250)).await;
    }
    bail!(
        "{} keeps changing\n  fix: stop etcd here, and run this again",
        path.display()
    )
}

fn examine(path: &Path) -> Result<(String, Contents)> {
    let checksum = checksum(path)?;
    let read = || Database::open(&File::open(path)?)?.contents();
    let contents = read().with_context(|| format!("cannot read {}", path.display()))?;
    Ok((checksum, contents))
}

fn digest(mut bytes: impl Read) -> io::Result<[u8; CHECKSUM as usize]> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = bytes.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(hash.finalize().into())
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
        let computed = digest(&mut database)?;
        let mut stated = [0; CHECKSUM as usize];
        database.into_inner().read_exact(&mut stated)?;
        io::Result::Ok((computed, stated))
    };
    let (computed, stated) = read().with_context(cannot_read)?;
    ensure!(
        computed == stated,
        "{} is damaged: its checksum does not match",
        path.display()
    );
    Ok(hex::encode(stated))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_snapshot_of_the_same_cluster_or_its_descendant_replaces_one() {
        let contents = |revision, members: &[u8]| Contents {
            revision,
            members: members.iter().map(|&it| vec![it]).collect(),
        };
        let verdict = |new, descends| obstacle(&contents(9, &[1, 2]), &new, descends);
        assert_eq!(verdict(contents(9, &[2, 3]), false), None);
        assert_eq!(verdict(contents(10, &[4]), true), None);
        assert!(
            verdict(contents(10, &[4]), false)
                .unwrap()
                .contains("another cluster")
        );
        assert!(
            verdict(contents(8, &[1, 2]), false)
                .unwrap()
                .contains("revision 9")
        );
    }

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
