//! Reads `[etcd]`, which says where etcd is, how to log in, and whether holdfast forms it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use crate::config::endpoint::{self, host_of, is_loopback};
use crate::config::error::Fault;
use crate::config::model::{Etcd, Login, Member, Tls, whole_seconds_up};
use crate::config::reader::{Table, Value};
use crate::config::unique::distinct;
use crate::config::values;
use crate::names::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, TLS_FOLDER};

const TLS: [&str; 3] = ["ca_file", "cert_file", "key_file"];

/// `members` are the nodes that run etcd and the witnesses.
pub(super) fn parse(table: &Table, members: Vec<Member>) -> Etcd {
    let form = table.flag("form");
    let formed = [&["endpoints", "cluster_id"], &TLS[..]].concat();
    table.only_if(!form, &formed, "an etcd that exists, not with form = true");
    let place = "etcd at the nodes' addresses, not with `endpoints`";
    table.only_if(!table.has("endpoints"), &["port"], place);
    let listed = distinct(table.list("endpoints"), endpoint::etcd);
    let tls = match form {
        true => Some(formed_tls()),
        false => tls(table, &listed),
    };
    let port = table.get("port").and_then(Value::port);
    let port = port.unwrap_or(Etcd::DEFAULT_PORT);
    let (members, endpoints) = if listed.is_empty() {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let hosts = [IpAddr::from([127, 0, 0, 1])]
            .into_iter()
            .chain(members.iter().filter_map(|it| it.address));
        let endpoints = hosts
            .map(|host| format!("{scheme}://{}", SocketAddr::new(host, port)))
            .collect();
        (members, endpoints)
    } else {
        at_endpoints(listed, members)
    };
    Etcd {
        members,
        endpoints,
        port,
        cluster_id: table.get("cluster_id").and_then(|value| {
            let id = value.keyword(cluster_id);
            id.inspect(|id| value.respell(format_args!("{id:x}")))
        }),
        prefix: table.text("prefix", prefix).unwrap_or_default(),
        unit: table.text("unit", values::service).unwrap_or_default(),
        wait: whole_seconds_up(table.duration("wait")),
        tls,
        login: login(table),
        form,
    }
}

/// Reads the keys for a CA, a client's certificate and its key.
pub(super) fn tls_files(table: &Table, keys: [&str; 3]) -> Tls {
    table.together(keys[1], keys[2]);
    let [ca_file, certificate, key] =
        keys.map(|it| table.text(it, values::file).map(PathBuf::from));
    Tls {
        ca_file,
        identity: certificate.zip(key),
    }
}

/// Returns the members behind `endpoints`, and the endpoints with loopback first. A loopback
/// endpoint identifies no member, since a freshly installed etcd answers there too, so it brings in
/// all of `hosts`.
fn at_endpoints(mut endpoints: Vec<String>, hosts: Vec<Member>) -> (Vec<Member>, Vec<String>) {
    endpoints.sort_by_key(|url| !is_loopback(host_of(url)));
    let (local, remote): (Vec<_>, Vec<_>) = endpoints
        .iter()
        .map(|url| host_of(url))
        .partition(|host| is_loopback(host));
    let mut members = Vec::new();
    for host in remote {
        let known = hosts.iter().find(|member| member.is(host)).cloned();
        let member = known.unwrap_or_else(|| Member {
            name: host.to_owned(),
            address: host.parse().ok(),
        });
        if !members.contains(&member) {
            members.push(member);
        }
    }
    if !local.is_empty() {
        members.retain(|member| !hosts.contains(member));
        members.extend(hosts);
    }
    (members, endpoints)
}

fn formed_tls() -> Tls {
    let file = |name| PathBuf::from(TLS_FOLDER).join(name);
    Tls {
        ca_file: Some(file(CA_CERTIFICATE)),
        identity: Some((file(CLIENT_CERTIFICATE), file(CLIENT_KEY))),
    }
}

fn tls(table: &Table, endpoints: &[String]) -> Option<Tls> {
    let tls = tls_files(table, TLS);
    let secure = endpoints.iter().any(|url| url.starts_with("https:"))
        || tls.ca_file.is_some()
        || tls.identity.is_some();
    if let Some(plain) = endpoints
        .iter()
        .find(|url| secure && url.starts_with("http:"))
    {
        let fix = "write every endpoint with https://, or none and remove the certificate files";
        table.get("endpoints")?.reject::<()>(Fault::new(
            format!("{plain} is not encrypted, but TLS is set up"),
            fix,
        ));
    }
    secure.then_some(tls)
}

fn login(table: &Table) -> Option<Login> {
    table.together("user", "password_file");
    let user = table.text("user", values::line);
    let password_file = table.text("password_file", values::file);
    Some(Login {
        user: user?,
        password_file: password_file?.into(),
    })
}

fn prefix(text: &str) -> Result<String, Fault> {
    values::trigger_path(text).map_err(|_| {
        Fault::new(
            format!("{text:?} is not a key prefix"),
            "write it as in \"/holdfast/site-a\", in letters, digits and / - . _",
        )
    })
}

fn cluster_id(text: &str) -> Result<u64, Fault> {
    u64::from_str_radix(text, 16).map_err(|_| {
        Fault::new(
            format!("{text:?} is not a cluster id"),
            "write it in hexadecimal, as `etcdctl member list -w json --hex` prints it",
        )
    })
}
