//! Asks the configured machines which members their cluster has, and which of those serve.
//!
//! Any member under the site's CA is believed, even if its list differs from the config's.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::certs::{CA, CLIENT};
use crate::config::{Etcd, TLS_FOLDER, host_of};
use crate::etcd::{Error, classify, describe};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The running cluster lists this member.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub id: u64,
    /// The name is empty until the member has first started.
    pub name: String,
    pub peer_url: String,
    pub is_learner: bool,
    /// It has just answered a linearizable read.
    pub serves: bool,
}

/// A roster is the member list, as a member with a quorum has it if there is one.
#[derive(Clone)]
pub struct Roster {
    pub cluster: u64,
    pub members: Vec<Listed>,
    /// This is a connection to the member that gave the list.
    pub client: Client,
}

struct Answer {
    id: u64,
    serves: bool,
    roster: Roster,
}

pub fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub fn peer_port(etcd: &Etcd) -> u16 {
    if etcd.port == 2380 { 2381 } else { 2380 }
}

pub fn peer_url(etcd: &Etcd, address: IpAddr) -> String {
    url(address, peer_port(etcd))
}

/// Returns the peer URL of each member of the config, with its name.
pub fn configured(etcd: &Etcd) -> Vec<(&str, String)> {
    let members = etcd.members.iter();
    members
        .filter_map(|it| Some((it.name.as_str(), peer_url(etcd, it.address?))))
        .collect()
}

/// Waits for a request, and puts its failure into words.
pub async fn answer<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    let reply = timeout(ANSWER_TIMEOUT * 4, request)
        .await
        .context("etcd does not answer")?;
    reply.map_err(|error| anyhow!(describe(&error)))
}

impl Listed {
    pub fn new(
        id: u64,
        name: &str,
        peer_urls: &[String],
        client_urls: &[String],
        is_learner: bool,
    ) -> Self {
        Self {
            id,
            // A founder has its name before it has run, but no client URL.
            name: client_urls.first().map_or("", |_| name).to_owned(),
            peer_url: peer_urls.first().cloned().unwrap_or_default(),
            is_learner,
            serves: false,
        }
    }

    pub fn has_run(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn label(&self) -> &str {
        if self.has_run() {
            &self.name
        } else {
            host_of(&self.peer_url)
        }
    }
}

impl Roster {
    /// Returns `None` if no member answers.
    pub async fn read(etcd: &Etcd) -> Result<Option<Self>> {
        Self::read_of(etcd, None).await
    }

    /// Does what [`Self::read`] does, but believes only the members of any given `cluster`.
    pub async fn read_of(etcd: &Etcd, cluster: Option<u64>) -> Result<Option<Self>> {
        let read = |name| {
            let path = Path::new(TLS_FOLDER).join(name);
            fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(read(CA)?))
            .identity(Identity::from_pem(read(CLIENT[0])?, read(CLIENT[1])?));
        let ask_all = async |addresses: &[IpAddr]| {
            let urls = addresses.iter().map(|&it| url(it, etcd.port));
            let answers = join_all(urls.map(|it| ask(it, tls.clone()))).await;
            let answers = answers.into_iter().flatten();
            Vec::from_iter(answers.filter(|it| cluster.is_none_or(|id| id == it.roster.cluster)))
        };
        let known: Vec<_> = etcd.members.iter().filter_map(|it| it.address).collect();
        let mut answers = ask_all(&known).await;
        let Some(best) = answers.iter().find(|it| it.serves).or(answers.first()) else {
            return Ok(None);
        };
        let mut roster = best.roster.clone();
        let others = roster
            .members
            .iter()
            .filter_map(|it| host_of(&it.peer_url).parse().ok());
        answers.extend(ask_all(&Vec::from_iter(others.filter(|it| !known.contains(it)))).await);
        for member in &mut roster.members {
            member.serves = answers.iter().any(|it| it.id == member.id && it.serves);
        }
        Ok(Some(roster))
    }

    pub fn has_quorum(&self) -> bool {
        self.members.iter().any(|it| it.serves)
    }

    pub fn at(&self, peer_url: &str) -> Option<&Listed> {
        self.members.iter().find(|it| it.peer_url == peer_url)
    }
}

async fn ask(url: String, tls: TlsOptions) -> Option<Answer> {
    let list = async {
        let mut client = Client::connect([url], Some(ConnectOptions::new().with_tls(tls)))
            .await
            .ok()?;
        let reply = client.member_list().await.ok()?;
        Some((client, reply))
    };
    let (mut client, mut reply) = timeout(ANSWER_TIMEOUT, list).await.ok()??;
    // etcd confirms its quorum before it looks at the user's permissions.
    let read = timeout(ANSWER_TIMEOUT, client.get("/", None)).await;
    let serves = match read {
        Ok(Err(error)) => matches!(classify(&error), Error::Denied),
        read => read.is_ok(),
    };
    // The list is the member's own, and the read has brought that up to date.
    if serves {
        reply = answer(client.member_list()).await.ok()?;
    }
    let member = |it: &etcd_client::Member| {
        Listed::new(
            it.id(),
            it.name(),
            it.peer_urls(),
            it.client_urls(),
            it.is_learner(),
        )
    };
    let members = reply.members().iter().map(member).collect();
    Some(Answer {
        id: reply.header()?.member_id(),
        serves,
        roster: Roster {
            cluster: reply.header()?.cluster_id(),
            members,
            client,
        },
    })
}
