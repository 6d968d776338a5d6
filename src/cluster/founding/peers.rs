//! Exchanges offers on etcd's port for peers, which is open between the members and is free until
//! etcd starts.
//!
//! The question is etcd's own `GET /members`. A running member answers that even with no quorum,
//! when it serves no client.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, header, server};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Record;
use super::pact::{Answer, Peer};
use crate::cluster::certs::{CA, MEMBER, Machine};
use crate::cluster::roster::{Listed, peer_port, peer_url};
use crate::config::Etcd;
use crate::names::TLS_FOLDER;
use crate::vip::health::provider;

const PATH: &str = "/members";
/// An offer has this status, so that etcd does not take it for a list of members.
const NOT_STARTED: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
const TIMEOUT: Duration = Duration::from_secs(4);
const LARGEST_ANSWER: usize = 1 << 20;
const MOST_CONNECTIONS: usize = 64;

/// This answers with the offer that is on the disk, until it is closed.
pub struct Listener(JoinHandle<()>);

#[derive(Deserialize)]
struct Member {
    id: u64,
    #[serde(default)]
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs", default)]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

impl Listener {
    pub async fn open(etcd: &Etcd, me: &Machine<'_>) -> Result<Self> {
        let address = SocketAddr::new(me.address, peer_port(etcd));
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let accepted = listener.accept().await;
                while connections.try_join_next().is_some() {}
                match accepted {
                    // Whoever asks reports a failure, and asks again.
                    Ok((stream, _)) if connections.len() < MOST_CONNECTIONS => {
                        connections.spawn(timeout(TIMEOUT, serve(stream)));
                    }
                    Ok(_) => {}
                    Err(_) => sleep(TIMEOUT).await,
                }
            }
        })))
    }

    /// Returns once the port is free for etcd.
    pub async fn close(self) {
        self.0.abort();
        let _ = self.0.await;
    }
}

async fn serve(stream: TcpStream) -> Result<()> {
    let (roots, chain, key) = credentials()?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let tls = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(chain, key)?;
    let stream = TlsAcceptor::from(Arc::new(tls)).accept(stream).await?;
    let offer = Record::read()?.context("there is no offer")?.offer;
    let offer = Bytes::from(serde_json::to_vec(&offer)?);
    let reply = service_fn(|request: Request<Incoming>| {
        let (status, body) = match request.uri().path() {
            PATH => (NOT_STARTED, offer.clone()),
            _ => (StatusCode::NOT_FOUND, Bytes::new()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut http = server::conn::http1::Builder::new();
    Ok(http
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), reply)
        .await?)
}

/// Asks every other member of the config.
pub async fn ask_all<'a>(etcd: &'a Etcd, me: &Machine<'_>) -> Result<Vec<Peer<'a>>> {
    let (roots, chain, key) = credentials()?;
    let tls = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    let connector = TlsConnector::from(Arc::new(tls));
    let peer = async |(name, address): (&'a str, IpAddr)| {
        let answer = timeout(TIMEOUT, ask(&connector, (address, peer_port(etcd)).into())).await;
        let answer = answer.context("timed out").flatten();
        Peer {
            name,
            peer_url: peer_url(etcd, address),
            answer: answer.unwrap_or_else(|error| Answer::Silent(error.to_string())),
        }
    };
    let others = etcd.members.iter().filter(|it| it.name != me.name);
    let others = others.filter_map(|it| Some((it.name.as_str(), it.address?)));
    Ok(join_all(others.map(peer)).await)
}

async fn ask(connector: &TlsConnector, address: SocketAddr) -> Result<Answer> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let stream = connector.connect(address.ip().into(), stream).await?;
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(PATH)
        .header(header::HOST, address.to_string())
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        anyhow::Ok(match head.status {
            NOT_STARTED => Answer::Offer(serde_json::from_slice(&body)?),
            StatusCode::OK => {
                let members: Vec<Member> = serde_json::from_slice(&body)?;
                let listed = |it: Member| {
                    Listed::new(
                        it.id,
                        &it.name,
                        &it.peer_urls,
                        &it.client_urls,
                        it.is_learner,
                    )
                };
                Answer::Running(members.into_iter().map(listed).collect())
            }
            status => bail!("status {status}"),
        })
    };
    tokio::join!(exchange, connection).0
}

fn credentials() -> Result<(
    RootCertStore,
    Vec<CertificateDer<'static>>,
    PrivateKeyDer<'static>,
)> {
    let folder = Path::new(TLS_FOLDER);
    let read = || -> Result<_> {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_file_iter(folder.join(CA))? {
            roots.add(authority?)?;
        }
        let chain = CertificateDer::pem_file_iter(folder.join(MEMBER[0]))?;
        let key = PrivateKeyDer::from_pem_file(folder.join(MEMBER[1]))?;
        Ok((roots, chain.collect::<Result<_, _>>()?, key))
    };
    read().with_context(|| format!("cannot read the member's files in {TLS_FOLDER}"))
}
