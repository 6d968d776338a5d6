//! A probe takes one sample of a check.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::config::model::Probe;
use crate::sys::command::{Failure, Tail};
use crate::sys::systemd::{self, Processes};
use crate::sys::{command, links};

/// Takes a sample within `limit`, and returns the end of any output.
pub async fn sample(probe: &Probe, limit: Duration) -> Result<String, Failure> {
    let mut body = Tail::default();
    let test = async {
        match probe {
            Probe::Unit(unit) => unit_is_active(unit).await,
            Probe::Tcp(address) => Ok(TcpStream::connect(address).await.map(drop)?),
            Probe::Http { url, status } => page_answers(url, *status, &mut body).await,
            Probe::Link(interface) => match links::usable()?.get(interface) {
                Some(true) => Ok(()),
                Some(false) => bail!("it is down"),
                None => bail!("there is no such interface"),
            },
            Probe::Command(_) | Probe::EtcdKey { .. } => {
                bail!("the election follows this key itself")
            }
        }
    };
    let outcome = match probe {
        Probe::Command(words) => return command::run(words, &[], limit, true).await,
        _ => timeout(limit, test).await,
    };
    let output = body.to_string();
    match outcome.unwrap_or_else(|_| bail!("timed out after {limit:?}")) {
        Ok(()) => Ok(output),
        Err(error) => Err(Failure {
            cause: format!("{error:#}"),
            output,
        }),
    }
}

async fn unit_is_active(unit: &str) -> Result<()> {
    match systemd::state(unit).await {
        Some(state) => ensure!(state.is_active(), "it is {}", state.active),
        // Without root, systemd is reached through D-Bus, which may be down or not installed.
        None => ensure!(
            !Processes::of(unit, None).list().is_empty(),
            "it has no process"
        ),
    }
    Ok(())
}

async fn page_answers(url: &str, expected: Option<u16>, body: &mut Tail) -> Result<()> {
    let url: Uri = url.parse()?;
    let authority = url.authority().context("the URL has no host")?;
    let host = authority.host().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, authority.port_u16().unwrap_or(80))).await?;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, authority.as_str())
        .header(header::USER_AGENT, "holdfast")
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    // The body is read to its end, as servers log a connection that is cut short.
    let exchange = async move {
        let mut response = sender.send_request(request).await?;
        while let Some(Ok(frame)) = response.body_mut().frame().await {
            body.push(frame.data_ref().map_or(&[], |it| it));
        }
        anyhow::Ok(response.status())
    };
    let status = tokio::join!(exchange, connection).0?;
    ensure!(
        expected.map_or(status.is_success(), |expected| status == expected),
        "it answers {status}"
    );
    Ok(())
}
