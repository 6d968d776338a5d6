//! Decides whether a new member founds the cluster with the others, or joins one that runs.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use futures_util::future::select_ok;
use tokio::time::timeout;

use crate::cluster::certs::{CA, CLIENT, Machine};
use crate::config::{Etcd, TLS_FOLDER};

/// These are the values of etcd's `initial-cluster-state` and `initial-cluster`.
#[derive(Debug, PartialEq)]
pub struct InitialCluster {
    pub state: &'static str,
    pub members: String,
}

/// The running cluster lists this member.
pub struct ListedMember {
    id: u64,
    peer_url: String,
    has_run: bool,
}

const MEMBER_TIMEOUT: Duration = Duration::from_secs(2);

pub fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub fn peer_port(etcd: &Etcd) -> u16 {
    if etcd.port == 2380 { 2381 } else { 2380 }
}

/// Decides how `me` starts. `listed` is `None` while no cluster answers.
pub fn decide(
    etcd: &Etcd,
    me: &Machine,
    listed: Option<&[ListedMember]>,
    has_data: bool,
) -> Result<InitialCluster> {
    let (name, own_url) = (me.name, url(me.address, peer_port(etcd)));
    let founding = || {
        let members = etcd.members.iter().filter_map(|member| {
            let url = url(member.address?, peer_port(etcd));
            Some(format!("{}={url}", member.name))
        });
        Ok(InitialCluster {
            state: "new",
            members: members.collect::<Vec<_>>().join(","),
        })
    };
    // A member that has data takes its cluster from that, whatever it is told.
    let Some(listed) = listed.filter(|_| !has_data) else {
        return founding();
    };
    let add = format!("`etcdctl member add {name} --peer-urls {own_url}`");
    match listed.iter().find(|member| member.peer_url == own_url) {
        None => bail!(
            "the cluster runs already, and {name} is not a member\n  \
             fix: on a member run {add}, then `holdfast form` here"
        ),
        Some(ListedMember { id, has_run, .. }) if *has_run => bail!(
            "{name} has been a member before, and its data is gone\n  \
             fix: on a member run `etcdctl member remove {id:x}` and {add}, then `holdfast form` here"
        ),
        // etcd compares these URLs with the cluster's, which need not be the config's.
        Some(own) => {
            let entry = |member: &ListedMember| {
                if member.id == own.id {
                    format!("{name}={own_url}")
                } else {
                    format!("{:x}={}", member.id, member.peer_url)
                }
            };
            Ok(InitialCluster {
                state: "existing",
                members: listed.iter().map(entry).collect::<Vec<_>>().join(","),
            })
        }
    }
}

/// Returns the member list of the first other member that answers under this CA, even if the list
/// differs from the config's. Returns `None` if no member answers in time.
pub async fn member_list(etcd: &Etcd, me: &Machine<'_>) -> Result<Option<Vec<ListedMember>>> {
    let read = |name| fs::read(Path::new(TLS_FOLDER).join(name));
    let tls = TlsOptions::new()
        .ca_certificate(Certificate::from_pem(read(CA)?))
        .identity(Identity::from_pem(read(CLIENT[0])?, read(CLIENT[1])?));
    let list = async |address| {
        let options = ConnectOptions::new().with_tls(tls.clone());
        let mut client = Client::connect([url(address, etcd.port)], Some(options)).await?;
        client.member_list().await
    };
    let others = etcd.members.iter().filter_map(|member| member.address);
    let questions: Vec<_> = others
        .filter(|&address| address != me.address)
        .map(|address| Box::pin(list(address)))
        .collect();
    if questions.is_empty() {
        return Ok(None);
    }
    let Ok(Ok((reply, _))) = timeout(MEMBER_TIMEOUT, select_ok(questions)).await else {
        return Ok(None);
    };
    let member = |member: &etcd_client::Member| ListedMember {
        id: member.id(),
        peer_url: member.peer_urls().first().cloned().unwrap_or_default(),
        has_run: !member.client_urls().is_empty(),
    };
    Ok(Some(reply.members().iter().map(member).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::certs::machines;
    use crate::config::{Config, Mode};

    const CONFIG: &str = r#"
        package = { name = "acme", version = "1", maintainer = "A <a@example.org>" }
        etcd = { form = true, witness = [{ name = "w", address = "192.0.2.3" }] }
        node = [
            { name = "n1", address = "2001:db8::1" },
            { name = "n2", address = "192.0.2.2", etcd = false },
        ]"#;

    /// Returns how n1 starts. `has_run` is `None` if no cluster runs, and otherwise says whether n1
    /// has started in it.
    fn start_of_n1(has_run: Option<bool>, has_data: bool) -> Result<String> {
        let Mode::Cluster(cluster) = Config::parse(CONFIG, Path::new("test"))?.mode else {
            bail!("not a cluster")
        };
        let listed = has_run.map(|has_run| {
            [(0xa1, "[2001:db8::1]"), (0xb2, "192.0.2.9")].map(|(id, host)| ListedMember {
                id,
                peer_url: format!("https://{host}:2380"),
                has_run,
            })
        });
        let listed = listed.as_ref().map(|listed| &listed[..]);
        let initial = decide(&cluster.etcd, &machines(&cluster)[0], listed, has_data)?;
        Ok(format!("{} {}", initial.state, initial.members))
    }

    #[test]
    fn the_founders_are_the_members_and_the_witnesses() {
        assert_eq!(
            start_of_n1(None, false).unwrap(),
            "new n1=https://[2001:db8::1]:2380,w=https://192.0.2.3:2380"
        );
    }

    #[test]
    fn a_late_member_joins_the_cluster_as_it_is() {
        assert_eq!(
            start_of_n1(Some(false), false).unwrap(),
            "existing n1=https://[2001:db8::1]:2380,b2=https://192.0.2.9:2380"
        );
    }

    #[test]
    fn a_member_that_lost_its_data_must_be_replaced() {
        let refusal = start_of_n1(Some(true), false).unwrap_err().to_string();
        assert!(refusal.contains("etcdctl member remove a1"), "{refusal}");
        assert!(start_of_n1(Some(true), true).is_ok());
    }
}
