//! Runs the lab's observer on the site's addresses and etcd members.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;

use super::etcd;
use super::lab::Lab;
use super::report::Seen;
use super::site::Site;
use crate::config::model::Cluster;

/// The observer is one Python process, so it pings more addresses less often.
pub const MOST_ADDRESSES: usize = 64;
const PING_EVERY_MS: usize = 5;
const ADDRESSES_AT_THAT_RATE: usize = 8;
const PINGS_PER_QUESTION: usize = 4;

pub struct Watch<'a> {
    lab: &'a Lab,
    words: Vec<String>,
}

/// Returns the addresses to watch. Where they are too many, every VIP's first one comes first.
pub fn addresses(cluster: &Cluster) -> Vec<IpAddr> {
    let mut ranked = Vec::from_iter(
        cluster
            .vips
            .iter()
            .flat_map(|vip| vip.addresses.iter().enumerate()),
    );
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked
        .iter()
        .take(MOST_ADDRESSES)
        .map(|(_, address)| **address)
        .collect()
}

impl<'a> Watch<'a> {
    /// `credentials` is a folder with the files of an etcd client.
    pub fn new(lab: &'a Lab, site: &Site, cluster: &Cluster, credentials: &Path) -> Self {
        let addresses = addresses(cluster);
        let every = PING_EVERY_MS * addresses.len().div_ceil(ADDRESSES_AT_THAT_RATE);
        let members = site
            .members()
            .map(|it| format!("{}={}", it.id, etcd::url(it, &cluster.etcd)));
        let mut words = vec![
            "watch".to_owned(),
            format!("--ping={every}"),
            format!("--ask={}", every * PINGS_PER_QUESTION),
            format!("--etcd={}", Vec::from_iter(members).join(",")),
            format!("--tls={}", credentials.display()),
        ];
        words.extend(addresses.iter().map(IpAddr::to_string));
        Self { lab, words }
    }

    pub async fn start(&self) -> Result<()> {
        self.lab.run(&self.words).await.map(drop)
    }

    pub async fn finish(&self) -> Result<Seen> {
        Ok(serde_json::from_str(&self.lab.run(&["report"]).await?)?)
    }
}
