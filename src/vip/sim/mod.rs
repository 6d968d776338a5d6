//! Runs the real election against models of etcd, the network and the kernel, in virtual time.
//!
//! `world`, `node`, `process`, `fence`, `links`, `datagrams`, `probes`, `requests` and
//! `etcd` are the models. The other modules are the tests.

mod arming;
mod corners;
mod datagrams;
mod drains;
mod etcd;
mod fence;
mod foreign;
mod histories;
mod large;
mod links;
mod node;
mod overrides;
mod probes;
mod process;
mod promises;
mod races;
mod requests;
mod resources;
mod restores;
mod rivals;
mod scenarios;
mod takeovers;
mod waivers;
mod world;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::config::model::{Cluster, Config, Mode};

const WEB: &str =
    "vip = [{ name = 'web', addresses = ['192.0.2.50', '192.0.2.51'], interface = 'eth0' }]";
/// A random history has one of these numbers of nodes.
const SIZES: RangeInclusive<usize> = 2..=5;

/// Returns a cluster of three nodes, with `rest` as the rest of its config.
fn cluster(rest: &str) -> Arc<Cluster> {
    cluster_of(3, rest)
}

/// Returns `config` with a UDP port that the sites' firewall closes, so that claims alone decide.
fn unarmed(config: &str) -> String {
    format!("cluster.port = 9999\n{config}")
}

fn unarmed_cluster(rest: &str) -> Arc<Cluster> {
    cluster(&unarmed(rest))
}

fn cluster_of(size: usize, rest: &str) -> Arc<Cluster> {
    let nodes = (1..=size).map(|it| format!("{{ name = 'n{it}', address = '192.0.2.1{it}' }}"));
    let text = format!(
        "package = {{ name = 'sim', version = '1', maintainer = 'A <a@example.org>' }}\nnode = [{}]\n{rest}",
        nodes.collect::<Vec<_>>().join(", ")
    );
    match Config::parse(&text, "sim".as_ref()).unwrap().mode {
        Mode::Cluster(cluster) => Arc::new(cluster),
        _ => panic!("not a cluster"),
    }
}

fn web_with(keys: &str) -> String {
    WEB.replace("'eth0'", &format!("'eth0', {keys}"))
}

fn web_timed(profile: &str) -> String {
    format!("cluster.timing = '{profile}'\n{WEB}")
}

fn address(last: u8) -> IpAddr {
    IpAddr::from([192, 0, 2, last])
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The fault ends by itself at `until`.
#[derive(Clone, Copy)]
struct Temporary<T> {
    fault: T,
    until: Duration,
}

impl<T: Copy> Temporary<T> {
    fn at(self, now: Duration) -> Option<T> {
        (now < self.until).then_some(self.fault)
    }
}
