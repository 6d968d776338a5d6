//! `holdfast rekey` replaces the key for datagrams. The daemons read it from etcd.

use anyhow::{Result, anyhow, bail, ensure};

use crate::config::model::Cluster;
use crate::vip::store::{Change, Edit, Key, Secret, Store};

pub async fn rekey(cluster: &Cluster, host: &str) -> Result<()> {
    let store = Store::new(cluster, host);
    let seen = store.read().await?;
    // Such a holder would lose its peers' promises, which are all that it has.
    let mut claims = cluster
        .vips
        .iter()
        .filter_map(|it| seen.lead(&it.addresses));
    if let Some((address, claim)) =
        claims.find(|(_, it)| !it.released && !seen.nodes.contains_key(&it.holder))
    {
        bail!(
            "{} holds {address} and is out of touch with etcd, so it would not get the new key\n  \
             fix: let it reach etcd, or wait until a peer has taken over",
            claim.holder
        );
    }
    let mut secret = Secret::default();
    getrandom::fill(&mut secret.key).map_err(|error| anyhow!("no random numbers: {error}"))?;
    let change = Change::single(&seen, Key::Secret, Edit::Secret(secret));
    ensure!(
        store.write(&[change]).await?.secret() == Some(secret),
        "something else has changed the key meanwhile\n  fix: run this again"
    );
    Ok(())
}
