//! An endpoint is one etcd address. It is used only while it is known to belong to the right
//! cluster.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use etcd_client::{Client, ResponseHeader};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::credentials::Credentials;
use super::identity::Identity;
use super::status::{classify, is_auth_disabled, is_hang_up};
use super::{Error, Result};
use crate::config::host_of;

pub struct Endpoint {
    url: String,
    connection: RefCell<Option<Connection>>,
    dialling: Mutex<()>,
}

/// A connection logs in with these credentials, and checks the cluster against this identity.
pub struct Access {
    pub credentials: Credentials,
    pub identity: Identity,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    cluster: u64,
    is_logged_in: bool,
    answered: Instant,
}

/// An answer is a reply whose header, if it has one, names the member and the cluster that made it.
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
    MoveLeaderResponse,
    StatusResponse,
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

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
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
            let connection = self.connect(access, limit).await?;
            let answer = request(connection.client)
                .await
                .map_err(|it| classify(&it))?;
            let cluster = answer.origin().map(ResponseHeader::cluster_id);
            if cluster.is_some_and(|it| it != connection.cluster) {
                return Err(Error::WrongCluster("now belongs to another cluster".into()));
            }
            if let Some(connection) = self.connection.borrow_mut().as_mut() {
                connection.answered = Instant::now();
            }
            Ok(answer)
        };
        let late = |_| Error::Unavailable("does not answer, or has no quorum".to_owned());
        let result = timeout(limit, exchange).await.map_err(late).flatten();
        match &result {
            Err(error) if error.calls_for_failover() => self.disconnect(),
            // A new connection may bring a login or a new certificate. A user would be denied again.
            Err(Error::Denied) => drop(self.connection.borrow_mut().take_if(|it| !it.is_logged_in)),
            _ => {}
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
        let options = access.credentials.options().await;
        let (anonymous, login) = options.map_err(Error::Credentials)?;
        let dial = async |options| Client::connect([&self.url], Some(options)).await;
        let has_login = login.is_some();
        let (client, is_logged_in) = match dial(login.unwrap_or_else(|| anonymous.clone())).await {
            // Authentication is not enabled. Once it is, a request fails and the next logs in.
            Err(error) if is_auth_disabled(&error) => (dial(anonymous).await, false),
            client => (client, has_login),
        };
        let mut client = client.map_err(|error| self.connection_error(error))?;
        let cluster = self.identify(&mut client, access).await?;
        let connection = Connection {
            client,
            cluster,
            is_logged_in,
            answered: Instant::now(),
        };
        Ok(self.connection.borrow_mut().insert(connection).clone())
    }

    /// Returns the id of the cluster, if it is the right one.
    async fn identify(&self, client: &mut Client, access: &Access) -> Result<u64> {
        let cluster_of =
            |header: Option<&ResponseHeader>| header.map_or(0, ResponseHeader::cluster_id);
        let (cluster, members) = match client.member_list().await {
            Ok(list) => (cluster_of(list.header()), super::members::listed(&list)),
            Err(error) if !matches!(classify(&error), Error::Denied) => {
                return Err(self.connection_error(error));
            }
            Err(_) if matches!(access.identity, Identity::Members(_)) => {
                return Err(Error::MembersDenied);
            }
            // Any reply bears the cluster's id, and any user may ask for a lease's TTL.
            Err(_) => {
                let reply = client.lease_time_to_live(1, None).await;
                let reply = reply.map_err(|error| self.connection_error(error))?;
                (cluster_of(reply.header()), Vec::new())
            }
        };
        let checked = access.identity.check(cluster, &members);
        checked.map(|()| cluster).map_err(Error::WrongCluster)
    }

    /// Classifies a failure to connect, and adds a hint to a hang-up. TLS 1.3 rejects a client's
    /// certificate after the handshake, and the hang-up can overtake the reason.
    fn connection_error(&self, error: etcd_client::Error) -> Error {
        match classify(&error) {
            Error::Unavailable(text) if self.url.starts_with("https:") && is_hang_up(&text) => {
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
        let parts = self.url.split_once("://");
        out.write_str(parts.map_or(&self.url, |(_, rest)| rest))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::Empty;
    use hyper::body::Bytes;
    use hyper::server::conn::http2;
    use hyper::service::service_fn;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::net::TcpListener;

    use crate::config::model::{Config, Mode};
    use crate::etcd::Etcd;

    /// Denies every request, as some releases of etcd deny the member list to all but root.
    async fn deny_all(listener: TcpListener) {
        let deny = async |_| {
            let reply = hyper::Response::builder()
                .header("content-type", "application/grpc")
                .header("grpc-status", "7")
                .header("grpc-message", "etcdserver: permission denied");
            Ok::<_, Infallible>(reply.body(Empty::<Bytes>::new()).unwrap())
        };
        let (client, _) = listener.accept().await.unwrap();
        let server = http2::Builder::new(TokioExecutor::new());
        let _ = server
            .serve_connection(TokioIo::new(client), service_fn(deny))
            .await;
    }

    #[tokio::test]
    async fn a_denied_member_list_names_the_grant() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             etcd.endpoints = ['http://{}']",
            listener.local_addr().unwrap()
        );
        tokio::spawn(deny_all(listener));
        let Mode::Cluster(cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        let error = Etcd::new(&cluster, "n1").lock().await.unwrap_err();
        assert!(
            error.to_string().contains("grant-role USER root"),
            "{error}"
        );
    }
}
