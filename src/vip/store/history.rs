//! Keeps the site's past moves in etcd. The election never reads them.

use std::collections::BTreeMap;

use etcd_client::{Client, GetOptions, KeyValue, SortOrder, SortTarget, Txn, TxnOp};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::model::Cluster;
use crate::etcd::kv::{kv, put};
use crate::etcd::{Etcd, Result};

/// etcd keeps this many entries, and each has at most [`VIPS_PER_ENTRY`] VIPs.
pub const KEPT: usize = 1000;
const VIPS_PER_ENTRY: usize = 64;
/// etcd allows 128 operations in a transaction.
const OPERATIONS: usize = 64;

/// A node began to carry these VIPs. A later release may add a field that has a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    /// This has each VIP's name, and the epoch of the claim that the node last saw.
    pub vips: BTreeMap<String, u64>,
    pub from: Option<String>,
    pub to: String,
    pub kind: Kind,
    pub cause: String,
    /// Nobody is known to have carried them for this long.
    pub gap_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FirstClaim,
    /// The holder let go of its own accord, or was asked to.
    Handover,
    /// The holder fell silent.
    Takeover,
    /// The holder carries again, with no other in between.
    Resumed,
    Force,
    Tiebreaker,
    /// A node that carried without quorum now has the claim.
    Quorum,
    #[serde(other)]
    Unknown,
}

pub struct History {
    etcd: Etcd,
    prefix: String,
}

/// Adds `new` to `entries`. It joins the last one if both tell of the same event.
pub fn append(entries: &mut Vec<Entry>, new: Entry) {
    let is_same_event = |last: &&mut Entry| {
        (&last.from, &last.to, &last.cause) == (&new.from, &new.to, &new.cause)
            && (new.at.as_millisecond() - last.at.as_millisecond()).abs() < 1_000
            && last.vips.len() < VIPS_PER_ENTRY
            && new.vips.keys().all(|it| !last.vips.contains_key(it))
    };
    match entries.last_mut().filter(is_same_event) {
        Some(last) => {
            last.vips.extend(new.vips);
            last.gap_ms = last.gap_ms.max(new.gap_ms);
        }
        None => entries.push(new),
    }
}

impl History {
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        Self {
            etcd: Etcd::new(cluster, host),
            prefix: format!("{}/v1/history/", cluster.etcd.prefix),
        }
    }

    /// Returns the entries, oldest first. One member can answer this without a quorum.
    pub async fn read(&self) -> Result<Vec<Entry>> {
        let pairs = self.list(GetOptions::new().with_serializable()).await?;
        let parse = |pair: &KeyValue| serde_json::from_slice(pair.value()).ok();
        Ok(pairs.iter().filter_map(parse).collect())
    }

    /// Stores `entries`, which does no harm if it is repeated, and deletes the oldest.
    pub async fn write(&self, entries: &[Entry]) -> Result<()> {
        let keyed = entries.iter().map(|entry| {
            let vip = entry.vips.keys().next().map_or("", String::as_str);
            let key = format!("{}{}/{}/{vip}", self.prefix, entry.at, entry.to);
            (key, entry)
        });
        let keyed = BTreeMap::from_iter(keyed);
        self.commit(keyed.iter().map(|(key, it)| put(key, it, 0)).collect())
            .await?;
        let keys = self.list(GetOptions::new().with_keys_only()).await?;
        let oldest = &keys[..keys.len().saturating_sub(KEPT)];
        self.commit(
            oldest
                .iter()
                .map(|it| TxnOp::delete(it.key(), None))
                .collect(),
        )
        .await
    }

    /// Lists in the order of storing, so that a node with a wrong clock does not lose its entries.
    async fn list(&self, options: GetOptions) -> Result<Vec<KeyValue>> {
        let options = options
            .with_prefix()
            .with_sort(SortTarget::Create, SortOrder::Ascend);
        let get =
            async |client: Client| kv(&client).get(&*self.prefix, Some(options.clone())).await;
        Ok(self.etcd.ask_slowly(2, get).await?.take_kvs())
    }

    async fn commit(&self, operations: Vec<TxnOp>) -> Result<()> {
        for batch in operations.chunks(OPERATIONS) {
            let txn = Txn::new().and_then(batch);
            let send = async |mut client: Client| client.txn(txn.clone()).await;
            self.etcd.ask_slowly(2, send).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(vip: &str, at_ms: i64, gap_ms: u64) -> Entry {
        Entry {
            at: Timestamp::from_millisecond(at_ms).unwrap(),
            vips: [(vip.to_owned(), 2)].into(),
            from: Some("n1".into()),
            to: "n2".into(),
            kind: Kind::Takeover,
            cause: "n1 fell silent".into(),
            gap_ms: Some(gap_ms),
        }
    }

    #[test]
    fn vips_that_move_together_share_entries_of_a_bounded_size_and_none_is_lost() {
        let mut entries = Vec::new();
        (0..100).for_each(|it| append(&mut entries, entry(&format!("v{it}"), 0, it)));
        append(&mut entries, entry("v99", 1, 5));
        append(&mut entries, entry("late", 2_000, 7));
        let shapes = Vec::from_iter(entries.iter().map(|it| (it.vips.len(), it.gap_ms.unwrap())));
        assert_eq!(shapes, [(64, 63), (36, 99), (1, 5), (1, 7)]);
    }
}
