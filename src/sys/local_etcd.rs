//! Describes the etcd that this machine's unit would start, for a gate that has no config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::service::Unit;
use super::systemd;
use crate::config::model::Cluster;
use crate::config::{Etcd, Member, Timing, Tls, host_of};

/// Returns a cluster with no nodes, which knows only the way to the local member. The gate learns
/// the rest from that member.
pub fn cluster() -> Result<Cluster> {
    let mut settings = BTreeMap::new();
    if systemd::is_booted() {
        let unit = Unit::show(Etcd::DEFAULT_UNIT)?;
        settings = with_flags(
            unit.environment(),
            &unit.commands("ExecStart").collect::<String>(),
        );
    }
    Ok(Cluster {
        timing: Timing::LAN,
        announce_every: Duration::ZERO,
        nodes: Vec::new(),
        vips: Vec::new(),
        etcd: etcd(&settings),
        reboot: None,
        metrics: None,
    })
}

/// Adds each of etcd's flags to its `environment`, as the variable that means the same.
fn with_flags(
    mut environment: BTreeMap<String, String>,
    command: &str,
) -> BTreeMap<String, String> {
    let line = format!(
        "{command} {}",
        environment.get("DAEMON_ARGS").map_or("", String::as_str)
    );
    let mut words = line.split_whitespace().peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix('-').map(|it| it.trim_start_matches('-')) else {
            continue;
        };
        let mut next = || words.next_if(|it| !it.starts_with('-')).unwrap_or_default();
        let (name, value) = flag.split_once('=').unwrap_or_else(|| (flag, next()));
        let variable = format!("ETCD_{}", name.replace('-', "_").to_ascii_uppercase());
        environment.insert(variable, value.to_owned());
    }
    environment
}

fn etcd(settings: &BTreeMap<String, String>) -> Etcd {
    let setting = |name| settings.get(name).filter(|it| !it.is_empty());
    let file = |name| setting(name).map(PathBuf::from);
    // The member's certificate is sure to cover the URL that it advertises, and no other.
    let urls =
        setting("ETCD_ADVERTISE_CLIENT_URLS").map_or("http://localhost:2379", String::as_str);
    let url = urls.split(',').next().unwrap_or(urls);
    let tls = Tls {
        ca_file: file("ETCD_TRUSTED_CA_FILE").or_else(|| file("ETCD_CERT_FILE")),
        identity: file("ETCD_CERT_FILE").zip(file("ETCD_KEY_FILE")),
    };
    Etcd {
        members: vec![Member {
            name: host_of(url).to_owned(),
            address: host_of(url).parse().ok(),
        }],
        endpoints: vec![url.to_owned()],
        port: Etcd::DEFAULT_PORT,
        cluster_id: None,
        prefix: Etcd::DEFAULT_PREFIX.to_owned(),
        unit: Etcd::DEFAULT_UNIT.to_owned(),
        wait: Etcd::DEFAULT_WAIT,
        tls: url.starts_with("https:").then_some(tls),
        login: None,
        form: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_member_is_found_by_its_variables_and_flags_or_else_at_etcds_default() {
        assert_eq!(etcd(&BTreeMap::new()).endpoints, ["http://localhost:2379"]);
        let environment = [
            (
                "DAEMON_ARGS",
                "--debug --advertise-client-urls https://192.0.2.1:2379,https://b:1",
            ),
            ("ETCD_CERT_FILE", "/a.crt"),
        ];
        let environment = environment.map(|(name, it)| (name.to_owned(), it.to_owned()));
        let found = etcd(&with_flags(
            environment.into(),
            "/usr/bin/etcd -key-file=/a.key $DAEMON_ARGS",
        ));
        assert_eq!(found.endpoints, ["https://192.0.2.1:2379"]);
        assert_eq!(
            found.tls.unwrap().identity,
            Some(("/a.crt".into(), "/a.key".into()))
        );
    }
}
