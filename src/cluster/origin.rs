//! Records in etcd which snapshot a restored cluster began with, as its ids do not tell.

use anyhow::{Context, Result};
use etcd_client::GetOptions;

use super::founding::{snapshot_of, tag};
use super::local;
use super::roster::{Roster, answer};
use crate::config::Etcd;

fn key(etcd: &Etcd) -> String {
    format!("{}/v1/restored", etcd.prefix)
}

/// Does nothing unless this machine's member has founded the cluster of `roster` from a snapshot.
pub async fn record(etcd: &Etcd, roster: &Roster) -> Result<()> {
    let tokens = local::setting("ETCD_INITIAL_CLUSTER_TOKEN")?;
    if let Some(tag) = tokens.first().and_then(|it| snapshot_of(it)) {
        let put = answer(roster.client.clone().put(key(etcd), tag, None)).await;
        put.context("cannot record the restore in etcd")?;
    }
    Ok(())
}

/// Returns true only if the cluster is known to have begun with the snapshot that has `checksum`.
pub async fn is(etcd: &Etcd, roster: &Roster, checksum: &str) -> bool {
    let options = Some(GetOptions::new().with_serializable());
    let reply = answer(roster.client.clone().get(key(etcd), options)).await;
    reply.is_ok_and(|it| {
        it.kvs()
            .iter()
            .any(|it| it.value() == tag(checksum).as_bytes())
    })
}
