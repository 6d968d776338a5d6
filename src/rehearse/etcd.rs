//! Gives the site an etcd that answers where its config says, with throwaway credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::lab::Lab;
use super::site::{Machine, Site};
use crate::cluster::certs::{self, CA, CLIENT, MEMBER, Renewal, Store};
use crate::config::model::{Cluster, Probe};
use crate::config::{Etcd, host_of, is_loopback};

/// Each machine has its folder from the CA here.
const FOLDER: &str = "/etc/rehearsal";
const PASSWORD: &str = "rehearsal";

/// Makes a CA and each machine's certificates, and returns the folder with a client's.
pub async fn certify(lab: &Lab, site: &Site, configs: &[&Etcd]) -> Result<PathBuf> {
    let store = Store::open(&lab.folder.join("certs"), "rehearsal")?;
    let mut last = PathBuf::new();
    let forms = configs.iter().any(|it| it.form);
    for machine in &site.machines {
        let alias = machine.aliases.first().filter(|_| !forms);
        let owner = certs::Machine {
            name: alias.unwrap_or(&machine.name),
            address: machine.address,
            runs_etcd: machine.runs_etcd,
        };
        store.update(&owner, &Renewal::All, 365)?;
        last = store.folder_of(&owner);
        for file in fs::read_dir(&last)? {
            let file = file?;
            let path = format!("{FOLDER}/{}", file.file_name().display());
            lab.put(&machine.id, &path, "644", &fs::read_to_string(file.path())?)
                .await?;
        }
        for etcd in configs {
            give_credentials(lab, machine, etcd, &last).await?;
        }
    }
    Ok(last)
}

async fn give_credentials(lab: &Lab, machine: &Machine, etcd: &Etcd, own: &Path) -> Result<()> {
    // One file may be named for both a certificate and its key.
    let mut files: BTreeMap<PathBuf, String> = BTreeMap::new();
    let mut append = |path: &Path, text: &str| *files.entry(path.into()).or_default() += text;
    if let Some(login) = &etcd.login {
        append(&login.password_file, PASSWORD);
    }
    if etcd.form {
        lab.sh(&machine.id, r#"sh "$1/install""#, &[FOLDER], "")
            .await?;
    } else if let Some(tls) = &etcd.tls {
        let read = |name| fs::read_to_string(own.join(name));
        if let Some((certificate, key)) = &tls.identity {
            append(certificate, &read(CLIENT[0])?);
            append(key, &read(CLIENT[1])?);
        }
        let trusted = Path::new("/etc/ssl/certs/rehearsal.pem");
        append(tls.ca_file.as_deref().unwrap_or(trusted), &read(CA)?);
    }
    for (path, text) in &files {
        lab.put(&machine.id, &path.to_string_lossy(), "644", text)
            .await?;
    }
    Ok(())
}

/// Starts Debian's etcd on `machine`, under the name that the config gives its unit.
pub async fn start(lab: &Lab, site: &Site, machine: &Machine, etcd: &Etcd) -> Result<()> {
    let script = r#"
        cat >"/etc/default/${1%.service}"
        [ "$1" = etcd.service ] ||
            sed '/^Alias=/d; s/%p/%N/' /lib/systemd/system/etcd.service >"/etc/systemd/system/$1"
        systemctl --quiet enable --now "$1""#;
    let settings = settings(site, machine, etcd);
    lab.sh(&machine.id, script, &[&etcd.unit], &settings)
        .await
        .map(drop)
}

/// Stands in for whoever writes the keys that checks follow, and makes the config's user.
pub async fn fill(lab: &Lab, site: &Site, clusters: &[&Cluster]) -> Result<()> {
    let (Some(member), Some(first)) = (site.members().next(), clusters.first()) else {
        return Ok(());
    };
    let mut commands = Vec::new();
    let mut keys = BTreeSet::new();
    for vip in clusters.iter().flat_map(|it| &it.vips) {
        for check in &vip.checks {
            if let Probe::EtcdKey { key, values } = &check.probe
                && keys.insert(key)
            {
                let node = &vip.candidates[0];
                commands.push(vec!["put", "--", key, values.get(node).unwrap_or(node)]);
            }
        }
    }
    let logins = clusters.iter().filter_map(|it| it.etcd.login.as_ref());
    let users = BTreeSet::from_iter(logins.flat_map(|it| ["root", &it.user]));
    let password = format!("--new-user-password={PASSWORD}");
    for user in &users {
        commands.push(vec!["user", "add", &password, "--", user]);
        commands.push(vec!["user", "grant-role", "--", user, "root"]);
    }
    if first.etcd.login.is_some() {
        commands.push(vec!["auth", "enable"]);
    }
    let endpoints = format!("--endpoints={}", url(member, &first.etcd));
    let timeouts = ["--command-timeout=60s", "--dial-timeout=60s"];
    let files = [("cacert", CA), ("cert", CLIENT[0]), ("key", CLIENT[1])];
    let tls = files.map(|(option, file)| format!("--{option}={FOLDER}/{file}"));
    let mut etcdctl = [["etcdctl", &endpoints], timeouts].concat();
    if first.etcd.tls.is_some() {
        etcdctl.extend(tls.iter().map(String::as_str));
    }
    for command in commands {
        lab.on(&member.id, &[&etcdctl[..], &command].concat())
            .await?;
    }
    Ok(())
}

/// Returns a URL, with no name in it, at which the member on `machine` serves clients.
pub fn url(machine: &Machine, etcd: &Etcd) -> String {
    let address = SocketAddr::new(machine.address, ports(machine, etcd)[0]);
    format!("{}://{address}", scheme(etcd))
}

fn scheme(etcd: &Etcd) -> &'static str {
    if etcd.tls.is_some() { "https" } else { "http" }
}

fn names(url: &str, machine: &Machine) -> bool {
    let host = host_of(url);
    machine.aliases.iter().any(|it| it == host) || host.parse() == Ok(machine.address)
}

fn port_of(url: &str) -> Option<u16> {
    url.rsplit_once(':')?.1.parse().ok()
}

fn ports(machine: &Machine, etcd: &Etcd) -> Vec<u16> {
    let is_its = |url: &&String| names(url, machine) || is_loopback(host_of(url));
    let listed = etcd
        .endpoints
        .iter()
        .filter(is_its)
        .filter_map(|url| port_of(url));
    let mut ports = BTreeSet::from_iter(listed);
    ports.extend(ports.is_empty().then_some(etcd.port));
    Vec::from_iter(ports)
}

fn settings(site: &Site, machine: &Machine, etcd: &Etcd) -> String {
    let is_free = |port: &u16| etcd.endpoints.iter().all(|url| port_of(url) != Some(*port));
    let peer_port = (2380..).find(is_free).expect("there are few endpoints");
    let peer_url = |it: &Machine| format!("http://{}", SocketAddr::new(it.address, peer_port));
    // An outsider may be known only by an address, which etcd does not take as a name.
    let name = |it: &Machine| it.name.replace(':', "-");
    let peers = site
        .members()
        .map(|it| format!("{}={}", name(it), peer_url(it)));
    let listening = ports(machine, etcd)
        .into_iter()
        .map(|port| format!("{}://0.0.0.0:{port}", scheme(etcd)));
    let listed = etcd.endpoints.iter().find(|url| names(url, machine));
    let advertised = listed.cloned().unwrap_or_else(|| url(machine, etcd));
    let mut lines = vec![
        ("NAME", name(machine)),
        ("INITIAL_CLUSTER", Vec::from_iter(peers).join(",")),
        ("INITIAL_ADVERTISE_PEER_URLS", peer_url(machine)),
        ("LISTEN_PEER_URLS", peer_url(machine)),
        ("ADVERTISE_CLIENT_URLS", advertised),
        ("LISTEN_CLIENT_URLS", Vec::from_iter(listening).join(",")),
    ];
    if etcd.tls.is_some() {
        lines.push(("CERT_FILE", format!("{FOLDER}/{}", MEMBER[0])));
        lines.push(("KEY_FILE", format!("{FOLDER}/{}", MEMBER[1])));
    }
    String::from_iter(
        lines
            .iter()
            .map(|(key, value)| format!("ETCD_{key}={value}\n")),
    )
}
