//! These helpers store JSON under etcd's keys, and build the parts of a compare-and-swap.

use std::sync::Arc;

use etcd_client::{
    Client, Compare, CompareOp, GetResponse, KeyValue, KvClient, PutOptions, TxnOp, TxnOpResponse,
    TxnResponse,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::LARGEST_REPLY;

#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub value: T,
    /// This is the key's `mod_revision`.
    pub revision: i64,
    /// This is zero for a key with no lease.
    pub lease: i64,
}

impl<T> Stored<T> {
    pub fn shared(self) -> Stored<Arc<T>> {
        Stored {
            value: Arc::new(self.value),
            revision: self.revision,
            lease: self.lease,
        }
    }
}

/// Returns a client that accepts a reply of any size that holdfast's records can reach.
pub fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(LARGEST_REPLY)
}

pub fn unchanged(key: &str, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}

pub fn put(key: &str, record: &impl Serialize, lease: i64) -> TxnOp {
    let value = serde_json::to_vec(record).expect("records have only text for keys");
    TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)))
}

/// Returns the replies to a transaction's own reads.
pub fn reads(reply: &TxnResponse) -> Vec<GetResponse> {
    let read = |part| match part {
        TxnOpResponse::Get(read) => Some(read),
        _ => None,
    };
    reply.op_responses().into_iter().filter_map(read).collect()
}

/// Parses a value. One that cannot be parsed becomes its type's default, which must be the cautious
/// choice.
pub fn stored<T: DeserializeOwned + Default>(pair: &KeyValue) -> Stored<T> {
    Stored {
        value: serde_json::from_slice(pair.value()).unwrap_or_default(),
        revision: pair.mod_revision(),
        lease: pair.lease(),
    }
}
