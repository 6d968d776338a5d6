//! Reads and writes the election's records.

use etcd_client::{
    Client, Compare, CompareOp, GetOptions, GetResponse, KeyValue, PutOptions, ResponseHeader, Txn,
    TxnOp, TxnOpResponse, TxnResponse,
};
use futures_util::future::try_join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::Keys;
use super::{Error, Etcd, Result};
use crate::election::{Change, Edit, Key, Snapshot, Stored};

/// etcd allows 128 operations, counting a transaction's own and those of its largest part.
const CHANGES_PER_REQUEST: usize = 32;

impl Etcd {
    /// Uses no transaction, as a full etcd may refuse even one that only reads.
    pub async fn read(&self) -> Result<Snapshot> {
        let records =
            async |mut client: Client| client.get(&*self.keys.election, everything()).await;
        let records = self.ask(records).await?;
        let header = records.header().cloned();
        let same_revision =
            GetOptions::new().with_revision(header.as_ref().map_or(0, ResponseHeader::revision));
        let followed = self.keys.followed.iter().map(|key| {
            self.ask(async |mut client: Client| {
                client.get(key.as_str(), Some(same_revision.clone())).await
            })
        });
        let mut reads = try_join_all(followed).await?;
        reads.push(records);
        Ok(snapshot(&self.keys, header.as_ref(), &reads))
    }

    /// Commits each change whose guards hold, and returns the records as they then are.
    pub async fn write(&self, changes: &[Change]) -> Result<Snapshot> {
        let mut after = Snapshot::default();
        for batch in changes.chunks(CHANGES_PER_REQUEST) {
            let parts: Vec<_> = batch
                .iter()
                .map(|change| TxnOp::txn(transaction(&self.keys, change)))
                .chain(
                    self.keys
                        .followed
                        .iter()
                        .map(|key| TxnOp::get(key.as_str(), None)),
                )
                .chain([TxnOp::get(&*self.keys.election, everything())])
                .collect();
            let txn = Txn::new().and_then(parts);
            after = match self
                .ask(async |mut client: Client| client.txn(txn.clone()).await)
                .await
            {
                Ok(reply) => snapshot(&self.keys, reply.header(), &reads(&reply)),
                Err(Error::NoSpace) if batch.iter().all(Change::only_deletes) => {
                    self.delete_unguarded(batch).await?
                }
                Err(error) => return Err(error),
            };
        }
        Ok(after)
    }

    /// Only challenges and moves are ever deleted, and deleting the wrong one can delay a takeover
    /// but never cause one.
    async fn delete_unguarded(&self, changes: &[Change]) -> Result<Snapshot> {
        for edit in changes.iter().flat_map(|change| &change.edits) {
            if let Edit::Delete(key) = edit {
                self.ask(async |mut client: Client| client.delete(self.keys.path(key), None).await)
                    .await?;
            }
        }
        self.read().await
    }
}

fn everything() -> Option<GetOptions> {
    Some(GetOptions::new().with_prefix())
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
        Edit::Delete(key) => TxnOp::delete(keys.path(key), None),
    };
    Txn::new()
        .when(change.guards.iter().map(guard).collect::<Vec<_>>())
        .and_then(change.edits.iter().map(operation).collect::<Vec<_>>())
}

pub(super) fn unchanged(key: &str, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}

pub(super) fn put(key: &str, record: &impl Serialize, lease: i64) -> TxnOp {
    let value = serde_json::to_vec(record).expect("records have only text for keys");
    TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)))
}

/// The replies to a transaction's own reads.
pub(super) fn reads(reply: &TxnResponse) -> Vec<GetResponse> {
    let read = |part| match part {
        TxnOpResponse::Get(read) => Some(read),
        _ => None,
    };
    reply.op_responses().into_iter().filter_map(read).collect()
}

/// A value that cannot be parsed still counts, as the cautious default of its kind.
pub(super) fn stored<T: DeserializeOwned + Default>(pair: &KeyValue) -> Stored<T> {
    Stored {
        value: serde_json::from_slice(pair.value()).unwrap_or_default(),
        revision: pair.mod_revision(),
        lease: pair.lease(),
    }
}

fn snapshot(keys: &Keys, header: Option<&ResponseHeader>, reads: &[GetResponse]) -> Snapshot {
    let mut snapshot = Snapshot {
        cluster: header.map_or(0, ResponseHeader::cluster_id),
        revision: header.map_or(0, ResponseHeader::revision),
        ..Snapshot::default()
    };
    for pair in reads.iter().flat_map(GetResponse::kvs) {
        let Ok(key) = pair.key_str() else { continue };
        match keys.parse(key) {
            Some(Key::Claim(address)) => snapshot.claims.extend([(address, stored(pair))]),
            Some(Key::Challenge(address)) => snapshot.challenges.extend([(address, stored(pair))]),
            Some(Key::Move(address)) => snapshot.moves.extend([(address, stored(pair))]),
            Some(Key::Node(name)) => snapshot.nodes.extend([(name, stored(pair))]),
            None if keys.followed.iter().any(|followed| followed == key) => {
                let value = String::from_utf8_lossy(pair.value()).into_owned();
                snapshot.followed.insert(key.to_owned(), value);
            }
            None => {}
        }
    }
    snapshot
}
