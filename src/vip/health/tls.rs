//! An HTTPS check reads its files for each sample, so a renewed certificate needs no restart.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::config::Tls;

type Certificates = Vec<CertificateDer<'static>>;

/// The system's roots are hundreds of files, so they are read only this often.
const SYSTEM_ROOTS_TTL: Duration = Duration::from_secs(60);

static SYSTEM_ROOTS: Mutex<Option<(Instant, Arc<RootCertStore>)>> = Mutex::new(None);

/// This also accepts a server whose own certificate is in `ca`. `openssl req -x509` marks a
/// self-signed certificate as a CA's, and the usual verifier refuses that from a server.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    listed: Certificates,
}

pub fn connector(files: &Tls) -> Result<TlsConnector> {
    let provider = provider();
    let (roots, listed) = match &files.ca_file {
        Some(path) => {
            let (mut roots, listed) = (RootCertStore::empty(), certificates(path)?);
            let added = listed.iter().try_for_each(|it| roots.add(it.clone()));
            added.with_context(|| format!("cannot use {}", path.display()))?;
            (Arc::new(roots), listed)
        }
        None => (system_roots()?, Vec::new()),
    };
    let usual = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, listed }));
    let config = match &files.identity {
        Some((certificate, key)) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .with_context(|| {
                format!(
                    "cannot use {} with {}",
                    certificate.display(),
                    key.display()
                )
            })?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

#[expect(
    deprecated,
    reason = "the client of etcd has ring, and a second library would be large"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(path: &Path) -> Result<Certificates> {
    let found: Result<Certificates, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.ok().filter(|it| !it.is_empty());
    found.with_context(|| format!("{} has no certificate in PEM form", path.display()))
}

/// The parser's own error can quote the file, so it is left out.
fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let found = PrivateKeyDer::from_pem_slice(&read(path)?).ok();
    found.with_context(|| format!("{} has no unencrypted key in PEM form", path.display()))
}

fn system_roots() -> Result<Arc<RootCertStore>> {
    let mut cached = SYSTEM_ROOTS.lock().unwrap_or_else(|it| it.into_inner());
    cached.take_if(|(read_at, _)| read_at.elapsed() > SYSTEM_ROOTS_TTL);
    if let Some((_, roots)) = &*cached {
        return Ok(roots.clone());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "this node trusts no CA; set `ca`, or install ca-certificates"
    );
    Ok(cached.insert((Instant::now(), Arc::new(roots))).1.clone())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.listed.iter().all(|it| it != own) {
            return self
                .usual
                .verify_server_cert(own, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        match x509_parser::parse_x509_certificate(own) {
            Ok((_, it)) if it.validity().is_valid() => Ok(ServerCertVerified::assertion()),
            Ok(_) => Err(CertificateError::Expired.into()),
            Err(_) => Err(CertificateError::BadEncoding.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
