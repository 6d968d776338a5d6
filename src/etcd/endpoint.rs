//! One etcd address, used only while it is known to belong to the right cluster.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use etcd_client::{Client, ResponseHeader};
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::identity::Identity;
use super::{Error, Result};

pub struct Endpoint {
    url: String,
    connection: RefCell<Option<Connection>>,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    cluster: u64,
    answered: Instant,
}

/// A reply that may say which member of which cluster made it.
pub trait Answer {
    fn origin(&self) -> Option<&ResponseHeader>;
}

macro_rules! answers {
    ($($reply:ident),*) => {$(
        impl Answer for etcd_client::$reply {
            fn origin(&self) -> Option<&ResponseHeader> {
                self.header()
            }
        }
    )*};
}

answers!(
    AlarmResponse,
    DeleteResponse,
    GetResponse,
    LeaseGrantResponse,
    LeaseRevokeResponse,
    LeaseTimeToLiveResponse,
    MemberListResponse,
    TxnResponse
);

impl Answer for () {
    fn origin(&self) -> Option<&ResponseHeader> {
        None
    }
}

impl Answer for etcd_client::WatchStream {
    fn origin(&self) -> Option<&ResponseHeader> {
        None
    }
}

impl Endpoint {
    pub fn new(url: String) -> Self {
        Self {
            url,
            connection: RefCell::new(None),
        }
    }

    pub async fn call<T: Answer>(
        &self,
        identity: &Identity,
        limit: Duration,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let exchange = async {
            let connection = self.connect(identity, limit).await?;
            let answer = request(connection.client.clone()).await.map_err(classify)?;
            if answer
                .origin()
                .is_some_and(|header| header.cluster_id() != connection.cluster)
            {
                return Err(Error::Unavailable(
                    "now belongs to another cluster".to_owned(),
                ));
            }
            self.connection.replace(Some(Connection {
                answered: Instant::now(),
                ..connection
            }));
            Ok(answer)
        };
        let late = |_| {
            Err(Error::Unavailable(
                "does not answer, or has no quorum".to_owned(),
            ))
        };
        let result = timeout(limit, exchange).await.unwrap_or_else(late);
        if matches!(result, Err(Error::Unavailable(_))) {
            self.disconnect();
        }
        result
    }

    pub fn disconnect(&self) {
        self.connection.take();
    }

    async fn connect(&self, identity: &Identity, idle_limit: Duration) -> Result<Connection> {
        // The client reconnects unseen, so after a pause this may be a different etcd.
        let fresh = |connection: &Connection| connection.answered.elapsed() < idle_limit;
        if let Some(connection) = self.connection.borrow().clone().filter(fresh) {
            return Ok(connection);
        }
        let mut client = Client::connect([&self.url], None).await.map_err(classify)?;
        let list = client.member_list().await.map_err(classify)?;
        let cluster = list.header().map_or(0, ResponseHeader::cluster_id);
        identity
            .check(cluster, &super::members::listed(&list))
            .map_err(Error::Unavailable)?;
        Ok(Connection {
            client,
            cluster,
            answered: Instant::now(),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.url.trim_start_matches("http://"))
    }
}

fn classify(error: etcd_client::Error) -> Error {
    match error {
        etcd_client::Error::LeaseKeepAliveError(text) if text == "lease not found" => {
            Error::LeaseGone
        }
        etcd_client::Error::GRpcStatus(status) => match status.code() {
            Code::NotFound => Error::LeaseGone,
            Code::ResourceExhausted if status.message().contains("space exceeded") => {
                Error::NoSpace
            }
            _ => Error::Unavailable(format!("failed: {}", root_cause(&status))),
        },
        other => Error::Unavailable(format!("failed: {other}")),
    }
}

fn root_cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}
