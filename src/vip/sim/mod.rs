//! Whole histories, told to the election that ships by a model of etcd, the network and the kernel.

mod drains;
mod etcd;
mod histories;
mod large;
mod node;
mod races;
mod scenarios;
mod wire;
mod world;

use std::net::IpAddr;
use std::sync::Arc;

use crate::config::{Cluster, Config, Mode};

const WEB: &str =
    "vip = [{ name = 'web', addresses = ['192.0.2.50', '192.0.2.51'], interface = 'eth0' }]";

fn cluster(rest: &str) -> Arc<Cluster> {
    let nodes = (1..=3).map(|it| format!("{{ name = 'n{it}', address = '192.0.2.1{it}' }}"));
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

fn address(last: u8) -> IpAddr {
    IpAddr::from([192, 0, 2, last])
}
