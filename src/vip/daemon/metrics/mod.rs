//! The daemon serves `/metrics` in Prometheus's text format.

mod page;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connections::Connections;
use super::datagrams::IGNORED;
use crate::config::model::Cluster;
use crate::etcd::Etcd;
use crate::etcd::certificate;
use crate::sys::clock;
use crate::sys::log::{self, Once};
use crate::sys::moment::Moment;
use crate::vip::election::Report;
use crate::vip::state::gave_up;
use page::Scrape;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A scrape leaves out the lock if etcd takes longer than this.
const ETCD_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Sources<'a> {
    cluster: &'a Cluster,
    me: &'a str,
    etcd: Etcd,
    reports: &'a watch::Receiver<Arc<Report>>,
    renewals: &'a watch::Receiver<Vec<Option<Moment>>>,
}

impl<'a> Sources<'a> {
    pub fn new(
        cluster: &'a Cluster,
        me: &'a str,
        reports: &'a watch::Receiver<Arc<Report>>,
        renewals: &'a watch::Receiver<Vec<Option<Moment>>>,
    ) -> Self {
        Self {
            cluster,
            me,
            etcd: Etcd::new(cluster, me),
            reports,
            renewals,
        }
    }

    async fn scrape(&self) -> Scrape {
        let (lock, voters) = tokio::join!(
            timeout(ETCD_TIMEOUT, self.etcd.lock()),
            self.etcd.voters_within(ETCD_TIMEOUT)
        );
        let lock = lock.ok().and_then(Result::ok);
        Scrape {
            report: self.reports.borrow().clone(),
            renewals: self.renewals.borrow().clone(),
            now: clock::now(),
            lock: lock.map(|lock| lock.map(|stored| stored.value)),
            voters,
            certificates: certificate::expiries(&self.cluster.etcd, self.me),
            gates_given_up: gave_up::count(),
            lines_dropped: log::dropped(),
            ignored_by_reason: IGNORED.counts().into(),
        }
    }
}

/// Serves the metrics for ever. It retries a port that it cannot bind, which is no reason to lose a
/// VIP.
pub async fn serve(listen: SocketAddr, sources: &Sources<'_>) {
    let mut failure = Once::default();
    let listener = loop {
        match TcpListener::bind(listen).await {
            Ok(listener) => break listener,
            Err(error) => failure.info(format!("cannot serve metrics on {listen}: {error}")),
        };
        sleep(RETRY_EVERY).await;
    };
    let mut clients = Connections::new();
    loop {
        match clients.serve_until(listener.accept()).await {
            Ok((client, _)) => clients.admit(timeout(CLIENT_TIMEOUT, answer(client, sources))),
            Err(_) => clients.serve_until(sleep(RETRY_EVERY)).await,
        }
    }
}

async fn answer(client: TcpStream, sources: &Sources<'_>) -> hyper::Result<()> {
    let respond = async |path: String| {
        let mut response = Response::new(Full::<Bytes>::from("see /metrics\n"));
        if path != "/metrics" {
            *response.status_mut() = StatusCode::NOT_FOUND;
            return Ok::<_, fmt::Error>(response);
        }
        *response.body_mut() = sources.scrape().await.render()?.into();
        let text = header::HeaderValue::from_static(CONTENT_TYPE);
        response.headers_mut().insert(header::CONTENT_TYPE, text);
        Ok(response)
    };
    let service = service_fn(|request| respond(request.uri().path().to_owned()));
    http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(client), service)
        .await
}
