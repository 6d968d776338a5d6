//! Reads and writes the election's records.

pub mod history;
mod keys;
mod records;
mod replica;
mod unarmed;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;

use etcd_client::{
    Client, EventType, GetOptions, GetResponse, KeyValue, ResponseHeader, Txn, TxnOp, TxnResponse,
    WatchResponse,
};
use futures_util::future::try_join_all;

pub use records::{
    Challenge, Change, Claim, Collected, Drain, DrainStage, Edit, Fitness, Heir, Key, Move, News,
    Offer, Presence, Secret, Snapshot, Versions, millis,
};
pub use unarmed::{Reason, ReasonKind, Unarmed, in_words};

use crate::config::model::Cluster;
use crate::etcd::kv::{kv, put, reads, stored, unchanged};
use crate::etcd::{Error, Etcd, Result};
use crate::sys::clock;
use keys::Keys;
use replica::Replica;

/// etcd allows 128 operations along any path of nested transactions. The outermost has these
/// groups and 17 reads, and a change has up to 65.
const CHANGES_PER_GROUP: usize = 32;
const GROUPS_PER_REQUEST: usize = 8;
/// etcd can send about this many offers before the client would also ask the next endpoint.
const OFFERS_PER_HEDGE: usize = 16_384;

/// The store is the election's only way to its records in etcd.
pub struct Store {
    pub etcd: Etcd,
    keys: Keys,
    replica: RefCell<Replica>,
    /// This is true when the watch has seen a write since the last read.
    has_news: Cell<bool>,
    /// A read of every record may take this many times as long as a small request.
    full_read_weight: u32,
}

impl Store {
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let offers = cluster.nodes.len() * cluster.vips.len();
        Self {
            etcd: Etcd::new(cluster, host),
            keys: Keys::new(&cluster.etcd.prefix, cluster.followed_keys()),
            replica: RefCell::default(),
            has_news: Cell::new(false),
            full_read_weight: 1 + (offers / OFFERS_PER_HEDGE) as u32,
        }
    }

    /// Calls `changed` for each change that the watch sees. The watch may miss some.
    pub async fn watch(&self, changed: impl Fn(News)) -> Infallible {
        let heard = |message: &WatchResponse| {
            self.has_news.set(true);
            changed(self.news(message));
        };
        self.etcd
            .watch(&self.keys.election, &self.keys.followed, heard)
            .await
    }

    /// Returns every record. While nobody writes to etcd, that costs one small request.
    ///
    /// It uses no transaction, as a full etcd may refuse even one that only reads.
    pub async fn read(&self) -> Result<Arc<Snapshot>> {
        let known = self.replica();
        if known.is_quiet && !self.has_news.take() {
            let reply = self.get(&self.keys.election, GetOptions::new(), 1).await?;
            if known.is_at(&header_of(&reply)?) {
                return Ok(self.remember(known));
            }
        }
        self.read_since(known).await
    }

    /// Commits each change whose guards hold, and returns the records as they then are.
    pub async fn write(&self, changes: &[Change]) -> Result<Arc<Snapshot>> {
        let mut batches = changes.chunks(CHANGES_PER_GROUP * GROUPS_PER_REQUEST);
        let last = batches.next_back().unwrap_or_default();
        for batch in batches {
            self.commit(batch, Vec::new()).await?;
        }
        let known = self.replica();
        let followed = self.keys.followed.iter();
        let mut gets: Vec<_> = followed.map(|it| TxnOp::get(it.as_str(), None)).collect();
        gets.push(TxnOp::get(
            &*self.keys.election,
            Some(written_since(&known)),
        ));
        if let Some(reply) = self.commit(last, gets).await?
            && let Some(header) = reply.header().filter(|it| known.precedes(it))
            && let Some((written, followed)) = reads(&reply).split_last()
        {
            return self.catch_up(known, header, written, followed).await;
        }
        self.read().await
    }

    fn news(&self, message: &WatchResponse) -> News {
        let events = message.events().iter();
        let puts = events.filter(|event| event.event_type() == EventType::Put);
        let claim = |pair: &KeyValue| match self.keys.parse(pair.key_str().ok()?)? {
            Key::Claim(address) => Some((address, stored(pair))),
            _ => None,
        };
        News {
            revision: message.header().map_or(i64::MAX, ResponseHeader::revision),
            claims: puts.filter_map(|event| claim(event.kv()?)).collect(),
        }
    }

    async fn read_since(&self, mut known: Replica) -> Result<Arc<Snapshot>> {
        let (header, written) = loop {
            // A first read can be megabytes, and is not worth asking of several members at once.
            let weight = if known.snapshot.revision == 0 {
                self.full_read_weight
            } else {
                1
            };
            let written = self
                .get(&self.keys.election, written_since(&known), weight)
                .await?;
            let header = header_of(&written)?;
            if known.precedes(&header) {
                break (header, written);
            }
            known = self.start_over();
        };
        let same_revision = GetOptions::new().with_revision(header.revision());
        let followed = self.keys.followed.iter().filter(|_| !known.is_at(&header));
        let followed = try_join_all(followed.map(|key| self.get(key, same_revision.clone(), 1)));
        let followed = followed.await?;
        self.catch_up(known, &header, &written, &followed).await
    }

    async fn catch_up(
        &self,
        mut known: Replica,
        header: &ResponseHeader,
        written: &GetResponse,
        followed: &[GetResponse],
    ) -> Result<Arc<Snapshot>> {
        known.update(&self.keys, header, written.kvs(), followed);
        // etcd counts every key in the range, also those that the request filters out.
        if usize::try_from(written.count()) != Ok(known.key_count()) {
            let names = GetOptions::new().with_prefix().with_keys_only();
            let names = names.with_revision(header.revision());
            let listing = self.get(&self.keys.election, names, 1).await?;
            known.keep_only(&self.keys, listing.kvs());
            if listing.kvs().len() != known.key_count() {
                self.start_over();
                return Err(Error::Unavailable(
                    "etcd's records have been replaced".to_owned(),
                ));
            }
        }
        Ok(self.remember(known))
    }

    /// Returns a copy of the records, which the request that is about to be sent will update.
    fn replica(&self) -> Replica {
        let sent = clock::now();
        let trusted = Some(self.replica.borrow().clone()).filter(|it| it.is_trusted(sent));
        let mut known = trusted.unwrap_or_else(|| self.start_over());
        known.sent = sent;
        known
    }

    fn start_over(&self) -> Replica {
        let mut empty = Replica::default();
        empty.sent = clock::now();
        self.replica.replace(empty.clone());
        empty
    }

    fn remember(&self, newer: Replica) -> Arc<Snapshot> {
        let snapshot = newer.snapshot.clone();
        let mut kept = self.replica.borrow_mut();
        if kept.sent <= newer.sent {
            *kept = newer;
        }
        snapshot
    }

    async fn get(&self, key: &str, options: GetOptions, weight: u32) -> Result<GetResponse> {
        let get = async |client: Client| kv(&client).get(key, Some(options.clone())).await;
        self.etcd.ask_slowly(weight, get).await
    }

    /// Returns `None` if etcd is full and the changes only delete. They are then made one by one.
    async fn commit(&self, changes: &[Change], gets: Vec<TxnOp>) -> Result<Option<TxnResponse>> {
        let group = |group: &[Change]| {
            let parts = group
                .iter()
                .map(|it| TxnOp::txn(transaction(&self.keys, it)));
            TxnOp::txn(Txn::new().and_then(parts.collect::<Vec<_>>()))
        };
        let groups = changes.chunks(CHANGES_PER_GROUP).map(group);
        let txn = Txn::new().and_then(groups.chain(gets).collect::<Vec<_>>());
        let send = async |client: Client| kv(&client).txn(txn.clone()).await;
        match self.etcd.ask_slowly(Change::weight(changes), send).await {
            Err(Error::NoSpace) if changes.iter().all(Change::only_deletes) => {
                self.delete_unguarded(changes).await.map(|()| None)
            }
            reply => reply.map(Some),
        }
    }

    async fn delete_unguarded(&self, changes: &[Change]) -> Result<()> {
        for key in changes.iter().flat_map(Change::unguarded_deletes) {
            let delete = async |mut client: Client| client.delete(self.keys.path(key), None).await;
            self.etcd.ask(delete).await?;
        }
        Ok(())
    }
}

fn header_of(reply: &GetResponse) -> Result<ResponseHeader> {
    let header = reply.header().cloned();
    header.ok_or_else(|| Error::Unavailable("etcd's reply has no header".to_owned()))
}

fn written_since(known: &Replica) -> GetOptions {
    let everything = GetOptions::new().with_prefix();
    everything.with_min_mod_revision(known.snapshot.revision + 1)
}

fn transaction(keys: &Keys, change: &Change) -> Txn {
    let guard = |(key, revision): &(Key, i64)| unchanged(&keys.path(key), *revision);
    let operation = |edit: &Edit| match edit {
        Edit::Claim(address, claim) => put(&keys.path(&Key::Claim(*address)), claim, 0),
        Edit::Challenge(address, it) => put(&keys.path(&Key::Challenge(*address)), it, 0),
        Edit::Move { at, request, lease } => put(&keys.path(&Key::Move(*at)), request, *lease),
        Edit::Presence {
            node,
            presence,
            lease,
        } => put(&keys.path(&Key::Node(node.clone())), presence, *lease),
        Edit::Drain { node, drain, lease } => {
            put(&keys.path(&Key::Drain(node.clone())), drain, *lease)
        }
        Edit::Collected(it) => put(&keys.path(&Key::Collected), it, 0),
        Edit::Secret(it) => put(&keys.path(&Key::Secret), it, 0),
        Edit::Delete(key) => TxnOp::delete(keys.path(key), None),
    };
    Txn::new()
        .when(change.guards.iter().map(guard).collect::<Vec<_>>())
        .and_then(change.edits.iter().map(operation).collect::<Vec<_>>())
}
