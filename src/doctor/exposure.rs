//! The doctor checks that a stranger cannot read the key for datagrams from etcd.

use super::Finding;
use crate::config::model::Cluster;
use crate::vip::store::Store;

/// Asks etcd with no certificate and no login, since having them does not mean that it wants them.
pub async fn examine(cluster: &Cluster, host: &str) -> Option<Finding> {
    let mut stranger = cluster.clone();
    stranger.etcd.login = None;
    if let Some(tls) = &mut stranger.etcd.tls {
        tls.identity = None;
    }
    Store::new(&stranger, host).read().await.ok()?;
    Some(Finding::new(
        "open-etcd",
        "etcd asks for no certificate and no login, so whoever can reach it can read the key for \
         datagrams, and move the VIPs",
        "have etcd require a client certificate or a login, and give that under [etcd]. If a \
         firewall lets only the site's machines reach etcd, pass `--ignore open-etcd`",
    ))
}
