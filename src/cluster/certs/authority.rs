//! Makes the CA and signs certificates with it. Nothing here touches the disk.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use super::{Certificate, MEMBER_NAME};

/// Both the certificate and its private key are PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 30 * 365;

impl Authority {
    pub fn generate(site: &str) -> Result<Pair> {
        let key = KeyPair::generate()?;
        let mut params = params(&format!("{site} etcd CA"), Vec::new(), CA_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Pair {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn open(Pair { certificate, key }: Pair) -> Result<Self> {
        let own = Certificate::first(certificate.as_bytes())?;
        ensure!(own.has_key(&key), "the key is not the certificate's");
        ensure!(own.expires > Timestamp::now(), "it has expired");
        let issuer = Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&key)?)?;
        Ok(Self {
            certificate,
            issuer,
        })
    }

    /// Issues the certificate that etcd shows to clients and peers, and with which it connects to
    /// peers.
    pub fn member(&self, name: &str, address: IpAddr, days: u32) -> Result<Pair> {
        let addresses = [
            address,
            Ipv4Addr::LOCALHOST.into(),
            Ipv6Addr::LOCALHOST.into(),
        ];
        let mut names = vec![name.to_owned(), "localhost".to_owned()];
        names.extend(addresses.map(|address| address.to_string()));
        let mut params = params(MEMBER_NAME, names, days)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(params)
    }

    /// Issues holdfast's client certificate. If etcd's authentication is ever enabled, its common
    /// name is the user.
    pub fn client(&self, days: u32) -> Result<Pair> {
        self.sign(params("holdfast", Vec::new(), days)?)
    }

    fn sign(&self, mut params: CertificateParams) -> Result<Pair> {
        let key = KeyPair::generate()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ClientAuth);
        Ok(Pair {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn params(subject: &str, names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let now = SystemTime::now();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    // A node's clock may be behind this machine's.
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}
