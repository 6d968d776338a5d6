//! One etcd address, used only while it is known to belong to the right cluster.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use etcd_client::{Client, ResponseHeader};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::credentials::Credentials;
use super::identity::Identity;
use super::{Error, Result};
use crate::config::host_of;

pub struct Endpoint {
    url: String,
    connection: RefCell<Option<Connection>>,
    dialling: Mutex<()>,
}

/// How to get in, and how to know that it is the right place.
pub struct Access {
    pub credentials: Credentials,
    pub identity: Identity,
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
            dialling: Mutex::new(()),
        }
    }

    pub fn host(&self) -> &str {
        host_of(&self.url)
    }

    pub async fn call<T: Answer>(
        &self,
        access: &Access,
        limit: Duration,
        request: impl AsyncFn(Client) -> std::result::Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let exchange = async {
            let Connection {
                client, cluster, ..
            } = self.connect(access, limit).await?;
            let answer = request(client).await.map_err(classify)?;
            if answer
                .origin()
                .is_some_and(|header| header.cluster_id() != cluster)
            {
                return Err(Error::Unavailable(
                    "now belongs to another cluster".to_owned(),
                ));
            }
            if let Some(connection) = self.connection.borrow_mut().as_mut() {
                connection.answered = Instant::now();
            }
            Ok(answer)
        };
        let late = |_| {
            Err(Error::Unavailable(
                "does not answer, or has no quorum".to_owned(),
            ))
        };
        let result = timeout(limit, exchange).await.unwrap_or_else(late);
        if matches!(result, Err(Error::Unavailable(_) | Error::Denied)) {
            self.disconnect();
        }
        result
    }

    pub fn disconnect(&self) {
        self.connection.take();
    }

    async fn connect(&self, access: &Access, idle_limit: Duration) -> Result<Connection> {
        // A login costs etcd a password hash, so requests that arrive together share one.
        let _dialling = self.dialling.lock().await;
        // The client reconnects unseen, so after a pause this may be a different etcd.
        let fresh = |connection: &Connection| connection.answered.elapsed() < idle_limit;
        if let Some(connection) = self.connection.borrow().clone().filter(fresh) {
            return Ok(connection);
        }
        let options = access
            .credentials
            .options()
            .await
            .map_err(Error::Credentials)?;
        let mut client = Client::connect([&self.url], Some(options))
            .await
            .map_err(|error| self.unwelcome(error))?;
        let list = client
            .member_list()
            .await
            .map_err(|error| self.unwelcome(error))?;
        let cluster = list.header().map_or(0, ResponseHeader::cluster_id);
        access
            .identity
            .check(cluster, &super::members::listed(&list))
            .map_err(Error::Unavailable)?;
        let connection = Connection {
            client,
            cluster,
            answered: Instant::now(),
        };
        Ok(self.connection.borrow_mut().insert(connection).clone())
    }

    /// TLS 1.3 rejects a client after the handshake, and the hang-up can overtake the reason.
    fn unwelcome(&self, error: etcd_client::Error) -> Error {
        let hung_up = |text: &str| {
            let text = text.to_lowercase();
            ["broken pipe", "reset", "closed", "cancel"]
                .iter()
                .any(|sign| text.contains(sign))
        };
        match classify(error) {
            Error::Unavailable(text) if self.url.starts_with("https:") && hung_up(&text) => {
                Error::Unavailable(format!(
                    "{text} (does it accept this client's certificate?)"
                ))
            }
            other => other,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(
            self.url
                .split_once("://")
                .map_or(&self.url, |(_, rest)| rest),
        )
    }
}

fn classify(error: etcd_client::Error) -> Error {
    match &error {
        etcd_client::Error::LeaseKeepAliveError(text) if text == "lease not found" => {
            Error::LeaseGone
        }
        etcd_client::Error::GRpcStatus(status) if status.code() == Code::NotFound => {
            Error::LeaseGone
        }
        etcd_client::Error::GRpcStatus(status)
            if status.message().contains("permission denied") =>
        {
            Error::Denied
        }
        etcd_client::Error::GRpcStatus(status) if status.message().contains("space exceeded") => {
            Error::NoSpace
        }
        _ => Error::Unavailable(format!("failed: {}", describe(&error))),
    }
}

/// The innermost cause, as the layers around it only say that there was one.
pub fn describe(error: &etcd_client::Error) -> String {
    let (outermost, summary): (&dyn std::error::Error, _) = match error {
        etcd_client::Error::GRpcStatus(status) => (status, status.message().to_owned()),
        etcd_client::Error::TransportError(error) => (error, error.to_string()),
        other => (other, other.to_string()),
    };
    let causes = std::iter::successors(outermost.source(), |cause| cause.source());
    causes.last().map_or(summary, ToString::to_string)
}
