//! Reads, writes and watches the election's records.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{
    Client, Compare, CompareOp, GetOptions, GetResponse, KeyValue, PutOptions, ResponseHeader, Txn,
    TxnOp, TxnOpResponse, TxnResponse, WatchOptions,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::{Error, Etcd, Result, keys};
use crate::election::{Change, Edit, Key, Snapshot, Stored};

/// etcd allows 128 operations, counting a transaction's own and those of its largest part.
const CHANGES_PER_REQUEST: usize = 32;
const LOOPBACK_RETRY: Duration = Duration::from_secs(3);
const WATCH_RETRY: Duration = Duration::from_millis(100);

impl Etcd {
    pub async fn read(&self) -> Result<Snapshot> {
        let read = async |mut client: Client| client.get(keys::ELECTION, everything()).await;
        let reply = self.ask(read).await?;
        Ok(snapshot(reply.header(), &reply))
    }

    /// Commits each change whose guards hold, and returns the records as they then are.
    pub async fn write(&self, changes: &[Change]) -> Result<Snapshot> {
        let mut after = Snapshot::default();
        for batch in changes.chunks(CHANGES_PER_REQUEST) {
            let parts = batch.iter().map(|change| TxnOp::txn(transaction(change)));
            let parts: Vec<_> = parts
                .chain([TxnOp::get(keys::ELECTION, everything())])
                .collect();
            let txn = Txn::new().and_then(parts);
            after = match self
                .ask(async |mut client: Client| client.txn(txn.clone()).await)
                .await
            {
                Ok(reply) => snapshot(reply.header(), &final_read(&reply)?),
                Err(Error::NoSpace) if batch.iter().all(Change::only_deletes) => {
                    self.delete_unguarded(batch).await?
                }
                Err(error) => return Err(error),
            };
        }
        Ok(after)
    }

    /// A full etcd may refuse any transaction. Only challenges and moves are ever deleted, and
    /// deleting the wrong one can delay a takeover but never cause one.
    async fn delete_unguarded(&self, changes: &[Change]) -> Result<Snapshot> {
        for edit in changes.iter().flat_map(|change| &change.edits) {
            if let Edit::Delete(key) = edit {
                self.ask(async |mut client: Client| client.delete(keys::path(key), None).await)
                    .await?;
            }
        }
        self.read().await
    }

    /// Calls `changed` with the revision of each change that it sees. It may miss some.
    pub async fn watch(&self, changed: impl Fn(i64)) -> Infallible {
        loop {
            // An open stream would hold up a stopping etcd for seconds, so it follows the reads.
            tokio::select! {
                () = self.moved.notified() => {}
                () = self.return_to_loopback() => {}
                _ = self.follow(&changed) => {}
            }
            sleep(WATCH_RETRY).await;
        }
    }

    async fn follow(&self, changed: impl Fn(i64)) {
        let endpoint = &self.endpoints[self.preferred.get()];
        let open = async |mut client: Client| {
            client
                .watch(keys::ELECTION, Some(WatchOptions::new().with_prefix()))
                .await
        };
        let Ok(mut stream) = endpoint.call(&self.identity, self.timeout, open).await else {
            return sleep(self.hedge).await;
        };
        while let Ok(Some(message)) = stream.message().await
            && !message.canceled()
        {
            changed(message.header().map_or(i64::MAX, ResponseHeader::revision));
        }
        endpoint.disconnect();
    }

    async fn return_to_loopback(&self) {
        if self.preferred.get() == 0 {
            return std::future::pending().await;
        }
        loop {
            sleep(LOOPBACK_RETRY).await;
            if self.probe(&self.endpoints[0], self.hedge).await.is_some() {
                return self.prefer(0);
            }
        }
    }
}

fn everything() -> Option<GetOptions> {
    Some(GetOptions::new().with_prefix())
}

fn transaction(change: &Change) -> Txn {
    let guard = |(key, revision): &(Key, i64)| unchanged(&keys::path(key), *revision);
    let operation = |edit: &Edit| match edit {
        Edit::Claim(address, claim) => put(&keys::path(&Key::Claim(*address)), claim, 0),
        Edit::Challenge(address, it) => put(&keys::path(&Key::Challenge(*address)), it, 0),
        Edit::Move { at, request, lease } => put(&keys::path(&Key::Move(*at)), request, *lease),
        Edit::Presence {
            node,
            presence,
            lease,
        } => put(&keys::path(&Key::Node(node.clone())), presence, *lease),
        Edit::Delete(key) => TxnOp::delete(keys::path(key), None),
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

/// The reply to the read that ends a transaction.
pub(super) fn final_read(reply: &TxnResponse) -> Result<GetResponse> {
    match reply.op_responses().pop() {
        Some(TxnOpResponse::Get(read)) => Ok(read),
        _ => Err(Error::Unavailable(
            "etcd answered a transaction only in part".to_owned(),
        )),
    }
}

/// A value that cannot be parsed still counts, as the cautious default of its kind.
pub(super) fn stored<T: DeserializeOwned + Default>(pair: &KeyValue) -> Stored<T> {
    Stored {
        value: serde_json::from_slice(pair.value()).unwrap_or_default(),
        revision: pair.mod_revision(),
        lease: pair.lease(),
    }
}

fn snapshot(header: Option<&ResponseHeader>, read: &GetResponse) -> Snapshot {
    let mut snapshot = Snapshot {
        cluster: header.map_or(0, ResponseHeader::cluster_id),
        revision: header.map_or(0, ResponseHeader::revision),
        ..Snapshot::default()
    };
    for pair in read.kvs() {
        match pair.key_str().ok().and_then(keys::parse) {
            Some(Key::Claim(address)) => snapshot.claims.extend([(address, stored(pair))]),
            Some(Key::Challenge(address)) => snapshot.challenges.extend([(address, stored(pair))]),
            Some(Key::Move(address)) => snapshot.moves.extend([(address, stored(pair))]),
            Some(Key::Node(name)) => snapshot.nodes.extend([(name, stored(pair))]),
            None => {}
        }
    }
    snapshot
}
