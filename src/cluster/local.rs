//! Sets up, stops and starts this machine's member.
//!
//! The settings belong to no package. So an etcd that is refused stays as it is through any restart,
//! and a member stays one when the packages are removed.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use askama::Template;
use tokio::time::{Instant, sleep};

use super::certs::{MEMBER_NAME, Machine};
use super::disk::{self, PERMIT};
use super::form::elections;
use super::roster::{self, Listed, url};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::names::{self, MEMBER_SETTINGS, MEMBER_STATE_DIRECTORY, TLS_FOLDER};
use crate::sys::service::{Unit, systemctl};
use crate::sys::{systemd, unit_file};

/// etcd uses a token only to found a cluster.
const NO_TOKEN: &str = "none";
const STOP_TIMEOUT: Duration = Duration::from_secs(90);

/// These are the values of etcd's `initial-cluster` and of the settings that go with it.
#[derive(Debug, PartialEq)]
pub struct InitialCluster {
    pub state: &'static str,
    pub members: String,
    pub token: String,
}

#[derive(Template)]
#[template(path = "form/member.env", escape = "none")]
struct Settings<'a> {
    name: &'a str,
    client_url: String,
    loopback_url: String,
    peer_url: String,
    initial: InitialCluster,
}

#[derive(Template)]
#[template(path = "form/member.conf", escape = "none")]
struct DropIn;

impl InitialCluster {
    /// The config's members found a cluster together.
    pub fn founding(etcd: &Etcd, token: String) -> Self {
        Self {
            state: "new",
            members: initial_members(etcd),
            token,
        }
    }

    /// These values serve a member that has its data or may not start yet, and can found nothing.
    pub fn unknown(etcd: &Etcd) -> Self {
        Self {
            state: "existing",
            members: initial_members(etcd),
            token: NO_TOKEN.to_owned(),
        }
    }

    /// `name` joins the `listed` members as the one with `id`. etcd compares the URLs with the
    /// cluster's, which need not be the config's.
    pub fn joining(listed: &[Listed], name: &str, id: u64) -> Self {
        let entry = |member: &Listed| match member.id == id {
            true => format!("{name}={}", member.peer_url),
            false => format!("{:x}={}", member.id, member.peer_url),
        };
        Self {
            state: "existing",
            members: listed.iter().map(entry).collect::<Vec<_>>().join(","),
            token: NO_TOKEN.to_owned(),
        }
    }
}

pub fn is_formed(etcd: &Etcd) -> bool {
    Path::new(&names::member_drop_in(&etcd.unit)).exists()
}

pub fn initial_members(etcd: &Etcd) -> String {
    let members = roster::configured(etcd).into_iter();
    Vec::from_iter(members.map(|(name, url)| format!("{name}={url}"))).join(",")
}

/// Returns whether etcd's unit would start as a member at this address.
pub fn is_set_up(etcd: &Etcd, address: IpAddr) -> bool {
    let urls = setting("ETCD_ADVERTISE_CLIENT_URLS").unwrap_or_default();
    is_formed(etcd) && urls.contains(&url(address, etcd.port))
}

/// Returns the values of one of the member's settings.
pub fn setting(name: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(MEMBER_SETTINGS)
        .with_context(|| format!("cannot read {MEMBER_SETTINGS}"))?;
    Ok(values(&text, name))
}

fn values(settings: &str, name: &str) -> Vec<String> {
    let last = unit_file::settings(settings)
        .into_iter()
        .rfind(|it| it.key == name);
    let values = last.iter().flat_map(|it| it.value.split([',', '"', '\'']));
    values
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Stops the member with no wait at the gate. The caller knows that no quorum depends on it.
pub async fn stop(etcd: &Etcd) -> Result<()> {
    if !is_formed(etcd) {
        return Ok(());
    }
    systemctl(&["stop", "--no-block", "--", &etcd.unit])?;
    let started = Instant::now();
    loop {
        let unit = Unit::show(&etcd.unit)?;
        if matches!(unit.get("ActiveState"), "inactive" | "failed") {
            return Ok(());
        }
        ensure!(
            started.elapsed() < STOP_TIMEOUT,
            "{} does not stop",
            etcd.unit
        );
        if unit.has_process() {
            // The process may have ended meanwhile, and the next look shows whether it has.
            let _ = systemctl(&[
                "kill",
                "--kill-whom=main",
                "--signal=TERM",
                "--",
                &etcd.unit,
            ]);
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Makes the unit a member from its next start. If that fails, an etcd that it displaced starts again.
pub fn set_up(cluster: &Cluster, me: &Machine, initial: InitialCluster) -> Result<()> {
    let etcd = &cluster.etcd;
    let settings = Settings {
        name: me.name,
        client_url: url(me.address, etcd.port),
        loopback_url: url(Ipv4Addr::LOCALHOST.into(), etcd.port),
        peer_url: roster::peer_url(etcd, me.address),
        initial,
    };
    write(Path::new(MEMBER_SETTINGS), settings)?;
    elections::adjust(cluster)?;
    let displaces = !is_formed(etcd) && Unit::show(&etcd.unit)?.has_process();
    if !is_formed(etcd) {
        // Once the drop-in is there, the gate would take Debian's etcd for the cluster's.
        systemctl(&["stop", "--", &etcd.unit])?;
    }
    let switched = write(Path::new(&names::member_drop_in(&etcd.unit)), DropIn)
        .and_then(|()| systemctl(&["daemon-reload"]))
        .and_then(|_| systemctl(&["enable", "--", &etcd.unit]));
    if switched.is_err() && displaces {
        start(etcd)?;
    }
    switched.map(drop)
}

/// Replaces the drop-in of an earlier release, and leaves etcd running.
pub fn update_drop_in(etcd: &Etcd) -> Result<()> {
    let path = names::member_drop_in(&etcd.unit);
    if fs::read_to_string(&path).ok() != Some(DropIn.render()? + "\n") {
        write(Path::new(&path), DropIn)?;
        if systemd::is_booted() {
            systemctl(&["daemon-reload"])?;
        }
    }
    Ok(())
}

/// Does not wait, as etcd is ready only with a quorum, and the other machines may come much later.
pub fn start(etcd: &Etcd) -> Result<()> {
    systemctl(&["start", "--no-block", "--", &etcd.unit]).map(drop)
}

pub fn write(path: &Path, template: impl Template) -> Result<()> {
    disk::write(path, (template.render()? + "\n").as_bytes(), 0o644)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn the_founders_are_the_members_and_the_witnesses() {
        let text = r#"
            package = { name = "acme", version = "1", maintainer = "A <a@example.org>" }
            etcd = { form = true, witness = [{ name = "w", address = "192.0.2.3" }] }
            node = [
                { name = "n1", address = "2001:db8::1" },
                { name = "n2", address = "192.0.2.2", etcd = false },
            ]"#;
        let config = Config::parse(text, Path::new("test")).unwrap();
        assert_eq!(
            initial_members(&config.cluster().unwrap().etcd),
            "n1=https://[2001:db8::1]:2380,w=https://192.0.2.3:2380"
        );
    }

    #[test]
    fn a_late_member_joins_the_cluster_as_it_is() {
        let listed = [(0xa1, "a"), (0xb2, "b")].map(|(id, host)| Listed {
            id,
            peer_url: format!("https://{host}:2380"),
            ..Listed::default()
        });
        let initial = InitialCluster::joining(&listed, "n1", 0xa1);
        assert_eq!(
            (initial.state, &*initial.members),
            ("existing", "n1=https://a:2380,b2=https://b:2380")
        );
    }

    #[test]
    fn the_last_of_a_setting_counts_with_all_its_values() {
        let settings =
            "URLS=https://a:23790\nOTHER=https://a:2380\nURLS=\"https://a:1,https://a:2\"";
        assert_eq!(values(settings, "URLS"), ["https://a:1", "https://a:2"]);
    }
}
