//! Looks after the folder of this machine's member. Nothing here deletes a member's data.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use prost::Message;
use tempfile::TempDir;

use crate::config::Etcd;
use crate::names;
use crate::sys::files::{self, Durability};
use crate::sys::log;
use crate::sys::service::Unit;

/// etcd's unit starts with no data only while this file is in the member's folder.
pub const PERMIT: &str = "first-start";
const SCRATCH_PREFIX: &str = "restoring.";
const LOCK: &str = "/run/holdfast-etcd.lock";

/// etcd writes this at the start of each file of its log.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Owner {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

/// One process at a time has this, and only that one changes the member or reads its data.
pub struct Lock {
    _file: File,
}

#[derive(Message)]
struct LogRecord {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

impl Lock {
    pub fn take() -> Result<Self> {
        let file = Self::open()?;
        file.lock().with_context(|| format!("cannot lock {LOCK}"))?;
        Ok(Self::taken(file))
    }

    pub fn take_if_free() -> Result<Option<Self>> {
        let file = Self::open()?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self::taken(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot lock {LOCK}")),
        }
    }

    fn open() -> Result<File> {
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(LOCK);
        file.with_context(|| format!("cannot open {LOCK}"))
    }

    /// Any scratch folder is now that of a command which was killed.
    fn taken(file: File) -> Self {
        for entry in fs::read_dir(home()).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if name.to_string_lossy().starts_with(SCRATCH_PREFIX)
                && let Err(error) = fs::remove_dir_all(&path)
            {
                log::warn(format_args!("cannot remove {}: {error}", path.display()));
            }
        }
        Self { _file: file }
    }
}

pub fn home() -> PathBuf {
    names::member_data().into()
}

pub fn make_home() -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(home());
    made.with_context(|| format!("cannot create {}", home().display()))?;
    Ok(home())
}

/// Returns the folder in which etcd keeps all that the member knows.
pub fn data() -> PathBuf {
    home().join("member")
}

pub fn database_in(data: &Path) -> PathBuf {
    data.join("snap/db")
}

pub fn exists(path: &Path) -> Result<bool> {
    path.try_exists()
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Returns `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
    .with_context(|| format!("cannot read {}", path.display()))
}

/// Returns once the whole file would survive a power cut.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    fs::create_dir_all(files::parent(path))
        .and_then(|()| files::replace(path, content, mode, Durability::PowerCut))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(files::parent(path))?.sync_all()),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

/// Makes a folder beside the data, so that a rename can put its content in place.
pub fn scratch() -> Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix(SCRATCH_PREFIX)
        .tempdir_in(make_home()?);
    folder.with_context(|| format!("cannot write in {}", home().display()))
}

pub fn permit_first_start() -> Result<()> {
    write(&make_home()?.join(PERMIT), b"", 0o600)
}

/// Returns whose data is here, or `None` if there is no log. etcd would then start afresh.
pub fn owner(etcd: &Etcd) -> Result<Option<Owner>> {
    let chosen = Unit::show(&etcd.unit)?.environment().remove("ETCD_WAL_DIR");
    let folder = chosen.filter(|it| !it.is_empty());
    let folder = folder.map_or_else(|| data().join("wal"), PathBuf::from);
    let read = || {
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let paths = entries.iter().map(fs::DirEntry::path);
        let last = paths
            .filter(|it| it.extension().is_some_and(|it| it == "wal"))
            .max();
        last.map(|it| owner_of(File::open(it)?)).transpose()
    };
    read().with_context(|| format!("cannot read etcd's log in {}", folder.display()))
}

/// The owner is in the second record. Each record follows its length, and is padded to eight bytes.
fn owner_of(mut log: impl Read) -> Result<Owner> {
    const METADATA: i64 = 1;
    let mut next = || -> Result<LogRecord> {
        let mut frame = [0; 8];
        log.read_exact(&mut frame)?;
        let length = usize::from(u16::from_le_bytes([frame[0], frame[1]]));
        let mut record = vec![0; length + usize::from(frame[7] & 7)];
        log.read_exact(&mut record)?;
        Ok(LogRecord::decode(&record[..length])?)
    };
    let second = next().and_then(|_| next())?;
    anyhow::ensure!(second.kind == METADATA, "it is damaged");
    Ok(Owner::decode(&second.data[..])?)
}

/// Renames the stopped member's data, and puts any `replacement` in its place.
pub fn set_data_aside(replacement: Option<&Path>) -> Result<()> {
    remove(&home().join(PERMIT))?;
    let (data, had_data) = (data(), exists(&data())?);
    let mut seconds = jiff::Timestamp::now().as_second();
    while exists(&data.with_extension(seconds.to_string()))? {
        seconds += 1;
    }
    let aside = data.with_extension(seconds.to_string());
    let rename = || {
        if had_data {
            fs::rename(&data, &aside)?;
            log::info(format_args!(
                "the member's earlier data is kept in {}",
                aside.display()
            ));
        }
        replacement.map_or(Ok(()), |it| fs::rename(it, &data))?;
        File::open(home())?.sync_all()
    };
    if had_data || replacement.is_some() {
        rename().with_context(|| format!("cannot replace {}", data.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_names_its_member_and_its_cluster() {
        let log = hex::decode("040000000000008408041000000000001f00000000000081080110a1d7c8de0c1a150897c4d88da0bdd9ac7010daf4f0a8d9cda8fd9c0100").unwrap();
        let owner = owner_of(&log[..]).unwrap();
        assert_eq!(
            (owner.member, owner.cluster),
            (0x705965ea01b62217, 0x9cfaa26d951c3a5a)
        );
        assert!(owner_of(&log[..30]).is_err() && owner_of(&[0; 64][..]).is_err());
    }
}
