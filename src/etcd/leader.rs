//! This module finds out whether this machine's member leads the cluster, and moves the leadership.

use etcd_client::{Client, ResponseHeader};
use tokio::sync::watch::Receiver;

use super::endpoint::Answer;
use super::{Error, Etcd, Result};
use crate::config::Member;

/// One member has given this view of who leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leadership {
    pub term: u64,
    /// This is the leader's member id, or `None` during an election.
    pub leader: Option<u64>,
    /// This is the id of this machine's member, if it has one.
    pub local: Option<u64>,
}

impl Leadership {
    pub fn is_local(&self) -> bool {
        self.leader.is_some() && self.leader == self.local
    }
}

impl Etcd {
    /// Follows the raft term in the answers that this client gets anyway. No term has two leaders,
    /// so nobody need ask who leads until it changes.
    pub fn terms(&self) -> Receiver<u64> {
        self.term.subscribe()
    }

    pub(super) fn note_term(&self, answer: &impl Answer) {
        let term = answer.origin().map_or(0, ResponseHeader::raft_term);
        if term != 0 && term != *self.term.borrow() {
            self.term.send_replace(term);
        }
    }

    /// Asks this machine's member who leads, or any member if no local endpoint answers.
    pub async fn leadership(&self) -> Result<Leadership> {
        let status = async |mut client: Client| client.status().await;
        let (reply, local) = match self.ask_locally(status).await {
            Err(error) if error.calls_for_failover() => {
                let reply = self.ask(status).await?;
                (reply, self.find_own(&self.members().await?).await)
            }
            reply => {
                let reply = reply?;
                let local = reply.header().map(ResponseHeader::member_id);
                (reply, local)
            }
        };
        Ok(Leadership {
            term: reply.raft_term(),
            leader: Some(reply.leader()).filter(|&id| id != 0),
            local,
        })
    }

    /// Returns the id of the voter that runs on each of `machines`, where etcd's list shows one.
    pub async fn voters_on<'a>(&self, machines: &'a [Member]) -> Result<Vec<(&'a Member, u64)>> {
        let listed = self.members().await?;
        let voter = |machine| {
            let found = listed.iter().find(|it| !it.learner && it.is(machine))?;
            Some((machine, found.id))
        };
        Ok(machines.iter().filter_map(voter).collect())
    }

    /// Has this machine's member, which must be the leader, pass the leadership to the voter `to`.
    pub async fn move_leader(&self, to: u64) -> Result<()> {
        let request = async |mut client: Client| client.move_leader(to).await;
        self.ask_locally(request).await.map(drop)
    }

    async fn ask_locally<T: Answer>(
        &self,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let mut problem = Error::Unavailable("no endpoint is on this machine".to_owned());
        for endpoint in self.local_endpoints() {
            match endpoint.call(&self.access, self.timeout, &request).await {
                Err(error) if error.calls_for_failover() => {
                    problem = Error::Unavailable(format!("{endpoint} {error}"));
                }
                answer => return answer,
            }
        }
        Err(problem)
    }
}
