//! Reads etcd's database, which is a bbolt file, in a snapshot or on a member's disk.
//!
//! etcd's own tools cannot list a file's members, and Debian 12's cannot forget them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

/// This says whose data a database has, and how recent that is.
#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub revision: i64,
    /// These are the ids of the cluster's members, past and present. Two clusters share none.
    pub members: BTreeSet<Vec<u8>>,
}

/// This is a file as its last commit left it.
pub struct Database<'a> {
    file: &'a File,
    page_size: u64,
    root: u64,
    /// No page that is in use lies beyond this many bytes.
    pub size: u64,
    /// Each commit raises this number.
    pub commit: u64,
}

struct Page {
    offset: u64,
    bytes: Vec<u8>,
}

const MAGIC: u32 = 0xED0C_DAED;
/// A page's header, each of its elements and a bucket's header all have this size.
const SLOT: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const MEMBER_BUCKETS: [&[u8]; 2] = [b"members", b"members_removed"];

impl<'a> Database<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        let meta_at = |offset: u64| {
            let mut meta = [0; 64];
            let read = file.read_exact_at(&mut meta, offset + SLOT as u64);
            read.map(|()| meta).context("it is cut short")
        };
        let first = meta_at(0)?;
        let page_size = u64::from(u32::from_ne_bytes(field(&first, 8)?));
        ensure!(
            u32::from_ne_bytes(field(&first, 0)?) == MAGIC && page_size >= 512,
            "it is no database of etcd"
        );
        let mut whole = Vec::new();
        // Commits write the two meta pages in turn, and a power cut may have torn one.
        for meta in [first, meta_at(page_size)?] {
            let number = |at| field(&meta, at).map(u64::from_ne_bytes);
            if number(56)? == fnv(&meta[..56]) {
                whole.push(Self {
                    file,
                    page_size,
                    root: number(16)?,
                    size: number(40)?.saturating_mul(page_size),
                    commit: number(48)?,
                });
            }
        }
        let last = whole.into_iter().max_by_key(|it| it.commit);
        let last = last.context("its header is damaged")?;
        ensure!(last.size <= file.metadata()?.len(), "it is cut short");
        Ok(last)
    }

    /// Reads every page that is in use, and so fails if the file's structure is damaged.
    pub fn contents(&self) -> Result<Contents> {
        let mut contents = Contents::default();
        for (bucket, page) in self.buckets()? {
            self.walk(page, |key, value, _| {
                let revision = match (&bucket[..], key) {
                    (b"key", _) => key,
                    // A compaction may have removed the key of the last revision.
                    (b"meta", b"finishedCompactRev") => value,
                    (bucket, _) if MEMBER_BUCKETS.contains(&bucket) => {
                        contents.members.insert(key.to_owned());
                        return Ok(());
                    }
                    _ => return Ok(()),
                };
                let revision = i64::from_be_bytes(field(revision, 0)?);
                contents.revision = contents.revision.max(revision);
                Ok(())
            })?;
        }
        Ok(contents)
    }

    /// Empties the lists of members, by making the first page of each an empty leaf.
    ///
    /// etcdctl 3.4 restores them as they are, and etcd 3.6 would count those members as voters.
    pub fn forget_members(&self) -> Result<()> {
        for (bucket, page) in self.buckets()? {
            if MEMBER_BUCKETS.contains(&&bucket[..]) {
                let kind_and_count = [LEAF, 0].map(u16::to_ne_bytes).concat();
                self.file.write_all_at(&kind_and_count, page.offset + 8)?;
            }
        }
        Ok(())
    }

    /// Returns the name and the first page of each bucket.
    fn buckets(&self) -> Result<Vec<(Vec<u8>, Page)>> {
        let mut buckets = Vec::new();
        self.walk(self.page(self.root)?, |name, value, offset| {
            let page = match u64::from_ne_bytes(field(value, 0)?) {
                // A small bucket has its only page in the value.
                0 => Page {
                    offset: offset + SLOT as u64,
                    bytes: part(value, SLOT, value.len().saturating_sub(SLOT))?.to_owned(),
                },
                id => self.page(id)?,
            };
            buckets.push((name.to_owned(), page));
            Ok(())
        })?;
        Ok(buckets)
    }

    /// Gives `visit` each key under `first`, its value, and that value's place in the file.
    fn walk(
        &self,
        first: Page,
        mut visit: impl FnMut(&[u8], &[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let (mut page, mut pending, mut seen) = (first, Vec::new(), BTreeSet::new());
        loop {
            let bytes = &page.bytes;
            let kind = u16::from_ne_bytes(field(bytes, 8)?);
            ensure!(matches!(kind, BRANCH | LEAF), "a page is of the wrong kind");
            for index in 1..=usize::from(u16::from_ne_bytes(field(bytes, 10)?)) {
                let element = index * SLOT;
                if kind == BRANCH {
                    let child = u64::from_ne_bytes(field(bytes, element + 8)?);
                    ensure!(seen.insert(child), "a page is used twice");
                    pending.push(child);
                    continue;
                }
                let number = |at: usize| {
                    field(bytes, element + at).map(|it| u32::from_ne_bytes(it) as usize)
                };
                let start = element.saturating_add(number(4)?);
                let key = part(bytes, start, number(8)?)?;
                let value = part(bytes, start + key.len(), number(12)?)?;
                visit(key, value, page.offset + (start + key.len()) as u64)?;
            }
            match pending.pop() {
                Some(id) => page = self.page(id)?,
                None => return Ok(()),
            }
        }
    }

    fn page(&self, id: u64) -> Result<Page> {
        let offset = id.saturating_mul(self.page_size);
        let read = |length: u64| -> Result<Vec<u8>> {
            ensure!(
                offset.saturating_add(length) <= self.size,
                "a page lies beyond its end"
            );
            let mut bytes = vec![0; length.try_into()?];
            self.file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes)
        };
        let mut bytes = read(self.page_size)?;
        ensure!(
            u64::from_ne_bytes(field(&bytes, 0)?) == id,
            "page {id} is damaged"
        );
        if let overflow @ 1.. = u32::from_ne_bytes(field(&bytes, 12)?) {
            bytes = read((u64::from(overflow) + 1) * self.page_size)?;
        }
        Ok(Page { offset, bytes })
    }
}

fn part(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    let part = bytes.get(start..start.saturating_add(length));
    part.context("an entry lies beyond its page")
}

fn field<const N: usize>(bytes: &[u8], start: usize) -> Result<[u8; N]> {
    Ok(part(bytes, start, N)?.try_into()?)
}

/// bbolt guards its meta pages with the 64-bit FNV-1a hash.
fn fnv(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    /// etcd 3.4.23 saved this, with one member, after 40 puts of 300 bytes each.
    const SNAPSHOT: &[u8] = include_bytes!("../../tests/fixtures/snapshot.db");

    fn file_of(bytes: &[u8]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        file
    }

    #[test]
    fn forgetting_the_members_keeps_the_keys() {
        let file = file_of(SNAPSHOT);
        let database = Database::open(&file).unwrap();
        let mut expected = Contents {
            revision: 41,
            members: [b"705965ea01b62217".to_vec()].into(),
        };
        assert_eq!(database.contents().unwrap(), expected);
        database.forget_members().unwrap();
        expected.members.clear();
        assert_eq!(database.contents().unwrap(), expected);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let read = |bytes: &[u8]| Database::open(&file_of(bytes))?.contents();
        assert!(read(&SNAPSHOT[..8192]).is_err() && read(b"text").is_err());
        let mut random = fastrand::Rng::with_seed(1);
        let damaged = |_: &u32| {
            let mut bytes = SNAPSHOT.to_vec();
            let page = random.usize(..bytes.len() / 4096);
            bytes[page * 4096 + random.usize(..96)] = random.u8(..);
            read(&bytes).is_err()
        };
        assert!((0..2000).filter(damaged).count() > 100);
    }
}
