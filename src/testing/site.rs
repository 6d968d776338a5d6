//! Unit tests start from this site of three nodes, and from its records in etcd.

use std::path::Path;

use crate::config::model::{Cluster, Config, Vip};
use crate::etcd::Stored;
use crate::vip::store::{Claim, Fitness, Offer, Presence, Snapshot};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// Returns a site whose VIPs are v0, v1 and so on. `more` adds keys to its config.
pub fn site(vips: usize, more: &str) -> Cluster {
    let node = |it| format!("{{ name = 'n{it}', address = '192.0.2.1{it}' }}");
    let vip = |it| format!("{{ name = 'v{it}', addresses = ['192.0.2.5{it}'], interface = 'e' }}");
    let text = format!(
        "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
         node = [{}]
         vip = [{}]
         {more}",
        Vec::from_iter((1..=3).map(node)).join(", "),
        Vec::from_iter((0..vips).map(vip)).join(", "),
    );
    let config = Config::parse(&text, Path::new("test")).unwrap();
    config.cluster().unwrap().clone()
}

pub fn stored<T>(value: T) -> Stored<T> {
    Stored {
        value,
        revision: 1,
        lease: 0,
    }
}

/// Returns records in which every node runs, and `holders` hold the VIPs in order.
pub fn records(cluster: &Cluster, holders: &[&str], drained: &[&str]) -> Snapshot {
    let mut seen = Snapshot::default();
    for (vip, &holder) in cluster.vips.iter().zip(holders) {
        let claim = Claim {
            holder: holder.to_owned(),
            ..Claim::default()
        };
        seen.claims.insert(vip.addresses[0], stored(claim));
    }
    for node in NODES {
        let offer = |vip: &Vip| Offer {
            runs_units: false,
            addresses: vip.addresses.clone(),
            fitness: match drained.contains(&node) {
                true => Fitness::Unfit("drained".to_owned()),
                false => Fitness::Ready,
            },
            unarmed: Default::default(),
        };
        let presence = Presence {
            offers: cluster.vips.iter().map(offer).collect(),
            port: Some(9588),
            ..Presence::default()
        };
        seen.nodes
            .insert(node.to_owned(), stored(presence).shared());
    }
    seen
}
