//! This module finds the cluster's voters, their health and its alarms.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, Client, MemberListResponse, ResponseHeader};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::identity::{Identity, Listed};
use super::{Error, Etcd, Result};
use crate::config::{host_of, is_loopback};
use crate::sys::udp;

#[derive(Clone, Debug, PartialEq)]
pub struct Voter {
    pub id: u64,
    pub name: String,
    /// A voter is healthy if it has just answered a linearizable read itself.
    pub healthy: bool,
    pub local: bool,
}

impl Etcd {
    /// Points this client at the cluster of this node's own member, if that member answers.
    ///
    /// The gate needs this, as it protects the etcd that is about to stop, whatever the config says
    /// of it. The result is the member's id.
    pub async fn follow_local_member(&mut self) -> Option<u64> {
        let configured = std::mem::replace(&mut self.access.identity, Identity::Any);
        let list = async |mut client: Client| client.member_list().await;
        let mut found = None;
        for endpoint in self.local_endpoints() {
            if let Ok(reply) = endpoint.call(&self.access, self.timeout, list).await {
                found = reply.header().map(|it| (it.cluster_id(), it.member_id()));
                break;
            }
        }
        self.access.identity = found.map_or(configured, |(cluster, _)| Identity::Cluster(cluster));
        found.map(|(_, member)| member)
    }

    /// Returns whether this node's member has caught up with its cluster. A learner counts as
    /// caught up: it serves no read, but it has no vote to wait for.
    pub async fn local_member_serves(&self) -> bool {
        if self.local_endpoints().next().is_none() {
            let voters = self.voters(None).await;
            return voters.is_ok_and(|voters| voters.iter().all(|it| it.healthy || !it.local));
        }
        for endpoint in self.local_endpoints() {
            if let Ok(_) | Err(Error::Learner(_)) = self.read_at(endpoint, self.timeout).await {
                return true;
            }
        }
        false
    }

    /// Returns whether enough of the other endpoints listen to make a quorum with this node's member.
    /// One that has no quorum yet answers no request, so this only connects.
    pub async fn could_have_quorum(&self) -> bool {
        let listens = async |endpoint: &Endpoint| {
            let connected = timeout(self.timeout, TcpStream::connect(endpoint.to_string())).await;
            matches!(connected, Ok(Ok(_)))
        };
        let others = self.endpoints.iter().filter(|it| !self.is_local(it));
        let mut probes: FuturesUnordered<_> = others.map(listens).collect();
        let mut missing = probes.len().div_ceil(2);
        while missing > 0
            && let Some(listens) = probes.next().await
        {
            missing -= usize::from(listens);
        }
        missing == 0
    }

    /// Returns the version of etcd at each endpoint that answers.
    pub async fn versions(&self) -> Vec<String> {
        let status = async |mut client: Client| client.status().await;
        let replies = self
            .endpoints
            .iter()
            .map(|it| it.call(&self.access, self.timeout, status));
        let replies = join_all(replies).await.into_iter().flatten();
        replies.map(|it| it.version().to_owned()).collect()
    }

    pub(super) fn local_endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().filter(|it| self.is_local(it))
    }

    pub(super) fn is_local(&self, endpoint: &Endpoint) -> bool {
        let host = endpoint.host();
        is_loopback(host)
            || match &self.local {
                Some(local) => local.is(host),
                // The config may know this machine only by an address in `endpoints`.
                None => host.parse().is_ok_and(is_assigned_here),
            }
    }

    /// Lists the voters and probes each one. `local` is what [`Self::follow_local_member`]
    /// returned.
    pub async fn voters(&self, local: Option<u64>) -> Result<Vec<Voter>> {
        self.probe_voters(self.members().await?, local, self.timeout)
            .await
    }

    /// Does what [`Self::voters`] does, for a report that cannot wait longer than `limit` for a
    /// member. The list is empty if etcd does not give it.
    pub async fn voters_within(&self, limit: Duration) -> Vec<Voter> {
        let Ok(Ok(members)) = timeout(limit, self.members()).await else {
            return Vec::new();
        };
        self.probe_voters(members, None, limit)
            .await
            .unwrap_or_default()
    }

    async fn probe_voters(
        &self,
        mut voters: Vec<Listed>,
        local: Option<u64>,
        limit: Duration,
    ) -> Result<Vec<Voter>> {
        voters.retain(|member| !member.learner);
        voters.sort_by_key(Listed::label);

        let healthy = self.healthy_among(&voters, limit).await?;
        let own = match local {
            Some(id) => Some(id),
            None => self.find_own(&voters).await,
        };
        let voter = |it: &Listed| Voter {
            id: it.id,
            name: it.label(),
            healthy: healthy.contains(&it.id),
            local: Some(it.id) == own,
        };
        Ok(voters.iter().map(voter).collect())
    }

    /// Returns the ids of the members that answer. Members often advertise localhost, so each
    /// answer is credited by the id that it bears.
    ///
    /// A gate asks this several times a second, and each login costs etcd a password hash. So the
    /// open connections go first, and no other endpoint is dialled if they reach every voter.
    async fn healthy_among(&self, voters: &[Listed], limit: Duration) -> Result<BTreeSet<u64>> {
        let advertised = self.advertised_by(voters);
        let endpoints = self.endpoints.iter();
        let (connected, mut undialled): (Vec<_>, Vec<_>) = endpoints
            .chain(advertised.iter().map(Rc::as_ref))
            .partition(|it| it.is_connected());
        let probe = |endpoint| self.read_at(endpoint, limit);
        let mut probes: FuturesUnordered<_> = connected.into_iter().map(probe).collect();
        let mut hedge = pin!(sleep(self.hedge));
        let mut healthy = BTreeSet::new();
        while voters.iter().any(|voter| !healthy.contains(&voter.id)) {
            let answer = tokio::select! {
                biased;
                answer = probes.next() => answer,
                () = &mut hedge, if !undialled.is_empty() => None,
            };
            match answer {
                None if undialled.is_empty() => break,
                None => probes.extend(undialled.drain(..).map(probe)),
                Some(Ok(id)) => healthy.extend(id),
                // Every member would deny the read, so a denial says nothing of their health.
                Some(Err(Error::Denied)) => return Err(Error::Denied),
                Some(Err(_)) => {}
            }
        }
        Ok(healthy)
    }

    /// Returns an endpoint for each client URL that the config lacks. One that was advertised
    /// before keeps its connection.
    fn advertised_by(&self, voters: &[Listed]) -> Vec<Rc<Endpoint>> {
        let mut urls: BTreeSet<_> = voters.iter().flat_map(|it| &it.client_urls).collect();
        urls.retain(|url| self.endpoints.iter().all(|it| it.url() != *url));
        let mut advertised = self.advertised.borrow_mut();
        advertised.retain(|it| urls.remove(&it.url().to_owned()));
        advertised.extend(urls.into_iter().cloned().map(Endpoint::new).map(Rc::new));
        advertised.clone()
    }

    /// Returns whether this node is known to have no vote, although no local member has answered.
    pub async fn runs_no_voter(&self) -> bool {
        let mut learners = self.members().await.unwrap_or_default();
        learners.retain(|member| member.learner);
        self.is_declared_outsider || self.find_own(&learners).await.is_some()
    }

    /// Returns each learner's name, or its peer URL if it has never started.
    pub async fn learners(&self) -> Vec<String> {
        let members = self.members().await.unwrap_or_default().into_iter();
        let label = |it: Listed| match it.name.as_str() {
            "" => it.peer_urls.concat(),
            _ => it.name,
        };
        members.filter(|it| it.learner).map(label).collect()
    }

    pub(super) async fn members(&self) -> Result<Vec<Listed>> {
        let list = async |mut client: Client| client.member_list().await;
        match self.ask(list).await {
            Err(Error::Denied) => Err(Error::MembersDenied),
            list => Ok(listed(&list?)),
        }
    }

    /// Finds the member that the config names as this host, or else the only one whose peer URLs
    /// lead here.
    pub(super) async fn find_own(&self, members: &[Listed]) -> Option<u64> {
        let is_named = |it: &&Listed| self.local.as_ref().is_some_and(|local| it.is(local));
        if let Some(member) = members.iter().find(is_named) {
            return Some(member.id);
        }
        let id_if_here = async |member: &Listed| {
            let hosts = member.peer_urls.iter().map(|url| host_of(url));
            let checks = hosts
                .filter(|it| !is_loopback(it))
                .map(|it| self.resolves_to_this_host(it));
            join_all(checks).await.contains(&true).then_some(member.id)
        };
        let mut found = join_all(members.iter().map(id_if_here))
            .await
            .into_iter()
            .flatten();
        found.next().filter(|_| found.next().is_none())
    }

    async fn resolves_to_this_host(&self, host: &str) -> bool {
        let Ok(Ok(mut found)) = timeout(self.timeout, lookup_host((host, 0))).await else {
            return false;
        };
        // Debian resolves a machine's own name to a loopback address.
        found.any(|it| it.ip().is_loopback() || is_assigned_here(it.ip()))
    }

    pub async fn alarms(&self) -> Result<Vec<String>> {
        let list =
            async |mut client: Client| client.alarm(AlarmAction::Get, AlarmType::None, None).await;
        let reply = match self.ask(list).await {
            // Some releases show alarms only to root. A full quota still shows in the next write.
            Err(Error::Denied) => return Ok(Vec::new()),
            reply => reply?,
        };
        let names = reply
            .alarms()
            .iter()
            .map(|alarm| alarm.alarm().as_str_name().to_owned());
        Ok(names.collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Returns the id of the member that answers a linearizable read at `endpoint`.
    pub(super) async fn read_at(
        &self,
        endpoint: &Endpoint,
        limit: Duration,
    ) -> Result<Option<u64>> {
        let read = async |mut client: Client| client.get(&*self.lock_key, None).await;
        let reply = endpoint.call(&self.access, limit, read).await?;
        Ok(reply.header().map(ResponseHeader::member_id))
    }
}

/// Returns how many more of `voters` may fail with the quorum kept, or `None` if there are none.
pub fn spare_voters(voters: &[Voter]) -> Option<usize> {
    let healthy = voters.iter().filter(|it| it.healthy).count();
    (!voters.is_empty()).then(|| healthy.saturating_sub(voters.len() / 2 + 1))
}

pub fn is_assigned_here(wanted: IpAddr) -> bool {
    udp::is_local(wanted).unwrap_or(false)
}

pub(super) fn listed(list: &MemberListResponse) -> Vec<Listed> {
    let member = |member: &etcd_client::Member| Listed {
        id: member.id(),
        name: member.name().to_owned(),
        learner: member.is_learner(),
        peer_urls: member.peer_urls().to_vec(),
        client_urls: member.client_urls().to_vec(),
    };
    list.members().iter().map(member).collect()
}
