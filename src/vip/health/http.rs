//! An HTTP check fetches one page, over a connection of its own.

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::sys::command::Tail;

/// Passes if the page has the `expected` status, or any 2xx. An `https` URL needs a `connector`.
pub async fn page_answers(
    url: &str,
    connector: Option<TlsConnector>,
    expected: Option<u16>,
    body: &mut Tail,
) -> Result<()> {
    let url: Uri = url.parse()?;
    let host = url.host().context("the URL has no host")?;
    let host = host.trim_matches(['[', ']']);
    let usual_port = if connector.is_some() { 443 } else { 80 };
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(usual_port))).await?;
    let status = match connector {
        Some(connector) => {
            // The request follows the handshake's last message, and must not wait for its ACK.
            stream.set_nodelay(true)?;
            let stream = connector.connect(host.to_owned().try_into()?, stream);
            get(stream.await?, &url, body).await?
        }
        None => get(stream, &url, body).await?,
    };
    ensure!(
        expected.map_or(status.is_success(), |expected| status == expected),
        "it answers {status}"
    );
    Ok(())
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    url: &Uri,
    body: &mut Tail,
) -> Result<StatusCode> {
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |it| it.as_str()))
        .header(header::USER_AGENT, "holdfast")
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    // The body is read to its end, as servers log a connection that is cut short.
    let exchange = async move {
        let mut response = sender.send_request(request).await?;
        while let Some(Ok(frame)) = response.body_mut().frame().await {
            body.push(frame.data_ref().map_or(&[], |it| it));
        }
        Ok::<_, hyper::Error>(response.status())
    };
    match tokio::join!(exchange, connection) {
        // In TLS 1.3 a refusal of the client's certificate comes after the handshake.
        (Err(_), Err(cause)) => Err(cause.into()),
        (status, _) => Ok(status?),
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::sync::Arc;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use tokio_rustls::rustls::server::WebPkiClientVerifier;
    use tokio_rustls::rustls::{RootCertStore, ServerConfig};

    use super::*;
    use crate::config::Tls;
    use crate::vip::health::tls;

    type Authority = Issuer<'static, KeyPair>;

    /// Writes NAME.crt and NAME.key for 127.0.0.1. With no issuer it is a self-signed CA.
    fn issue(folder: &Path, name: &str, issuer: Option<&Authority>) -> Authority {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let subject = &mut params.distinguished_name;
        subject.push(rcgen::DnType::CommonName, name);
        let certificate = match issuer {
            Some(issuer) => params.signed_by(&key, issuer),
            None => {
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                params.self_signed(&key)
            }
        };
        let (crt, pem) = pair(folder, name);
        std::fs::write(crt, certificate.unwrap().pem()).unwrap();
        std::fs::write(pem, key.serialize_pem()).unwrap();
        Issuer::new(params, key)
    }

    fn pair(folder: &Path, name: &str) -> (PathBuf, PathBuf) {
        let path = folder.join(name);
        (path.with_extension("crt"), path.with_extension("key"))
    }

    /// Serves as `name` to clients that ca.crt vouches for, and returns the port.
    async fn serve(folder: &Path, name: &str) -> u16 {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(folder.join("ca.crt"))).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
        let (own, key) = pair(folder, name);
        let key = PrivateKeyDer::from_pem_file(key).unwrap();
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![certificate(own)], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Ok(mut stream) = acceptor.accept(stream).await {
                    let _ = stream.read(&mut [0; 1024]).await;
                    let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nprimary").await;
                    let _ = stream.flush().await;
                }
            }
        });
        port
    }

    async fn fetch(folder: &Path, host: &str, port: u16, ca: &str) -> Result<String, String> {
        let files = Tls {
            ca_file: Some(pair(folder, ca).0),
            identity: Some(pair(folder, "client")),
        };
        let connector = tls::connector(&files).map_err(|it| format!("{it:#}"))?;
        let (url, mut body) = (format!("https://{host}:{port}/"), Tail::default());
        let outcome = page_answers(&url, Some(connector), None, &mut body).await;
        outcome.map_err(|it| format!("{it:#}"))?;
        Ok(body.to_string())
    }

    #[tokio::test]
    async fn both_ends_are_verified_and_a_renewed_certificate_is_used_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let (ca, other) = (issue(folder, "ca", None), issue(folder, "other", None));
        issue(folder, "server", Some(&ca));
        let port = serve(folder, "server").await;
        let fetch = |host, ca| fetch(folder, host, port, ca);

        let missing = fetch("127.0.0.1", "ca").await.unwrap_err();
        assert!(missing.contains("client.crt: No such file"), "{missing}");
        issue(folder, "client", Some(&other));
        assert!(fetch("127.0.0.1", "ca").await.is_err());
        issue(folder, "client", Some(&ca));
        assert_eq!(fetch("127.0.0.1", "ca").await.unwrap(), "primary");

        let stranger = fetch("127.0.0.1", "other").await.unwrap_err();
        assert!(stranger.contains("UnknownIssuer"), "{stranger}");
        let misnamed = fetch("localhost", "ca").await.unwrap_err();
        assert!(misnamed.contains("not valid for name"), "{misnamed}");
    }

    #[tokio::test]
    async fn a_self_signed_server_passes_only_if_it_is_listed_and_has_the_name() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        issue(folder, "client", Some(&issue(folder, "ca", None)));
        issue(folder, "server", None);
        let port = serve(folder, "server").await;
        let fetch = |host, ca| fetch(folder, host, port, ca);
        assert_eq!(fetch("127.0.0.1", "server").await.unwrap(), "primary");
        assert!(fetch("localhost", "server").await.is_err());
        assert!(fetch("127.0.0.1", "ca").await.is_err());
    }
}
