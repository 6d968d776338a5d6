//! Reads the expiry, addresses and public key of a certificate.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rcgen::KeyPair;
use serde::Serialize;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;

use crate::config;
use crate::names::{MEMBER_CERTIFICATE, TLS_FOLDER};

/// This is part of the JSON of `status`.
#[derive(Clone, Debug, Serialize)]
pub struct Expiry {
    pub file: String,
    pub expires: Timestamp,
    /// This is rounded down, so it is negative once the certificate has expired.
    pub days_left: i64,
}

pub struct Certificate {
    pub expires: Timestamp,
    pub addresses: Vec<IpAddr>,
    public_key: Vec<u8>,
}

/// Returns the expiry of each certificate file that `host` needs for etcd and can read. The doctor
/// reports the others.
pub fn expiries(etcd: &config::Etcd, host: &str) -> Vec<Expiry> {
    let tls = etcd.tls.iter();
    let own = tls
        .clone()
        .filter_map(|it| Some(it.identity.as_ref()?.0.clone()));
    let mut files = BTreeSet::from_iter(own);
    if etcd.form && etcd.members.iter().any(|it| it.is(host)) {
        files.insert(Path::new(TLS_FOLDER).join(MEMBER_CERTIFICATE));
    }
    let read = |path: &Path, is_bundle: bool| {
        let all = Certificate::all(&std::fs::read(path).ok()?).ok()?;
        let ends = all.iter().map(|it| it.expires);
        // A chain ends with its first certificate to expire, and a bundle of CAs with its last.
        let expires = if is_bundle { ends.max() } else { ends.min() }?;
        Some(Expiry {
            file: path.display().to_string(),
            expires,
            days_left: (expires.as_second() - Timestamp::now().as_second()).div_euclid(24 * 3600),
        })
    };
    let authority = tls.filter_map(|it| read(it.ca_file.as_ref()?, true));
    authority
        .chain(files.iter().filter_map(|it| read(it, false)))
        .collect()
}

impl Certificate {
    /// Returns every certificate in a PEM file, and fails if there is none.
    pub fn all(pem: &[u8]) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for block in Pem::iter_from_buffer(pem) {
            let block = block.context("it holds a damaged PEM block")?;
            if block.label == "CERTIFICATE" {
                found.push(Self::parse(&block).context("it holds a damaged certificate")?);
            }
        }
        ensure!(!found.is_empty(), "it holds no PEM certificate");
        Ok(found)
    }

    pub fn first(pem: &[u8]) -> Result<Self> {
        Ok(Self::all(pem)?.swap_remove(0))
    }

    pub fn has_key(&self, pem: &str) -> bool {
        KeyPair::from_pem(pem).is_ok_and(|key| key.public_key_raw() == self.public_key)
    }

    fn parse(block: &Pem) -> Result<Self> {
        let certificate = block.parse_x509()?;
        let address = |name: &GeneralName| match *name {
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .ok(),
            _ => None,
        };
        let extension = certificate.subject_alternative_name()?;
        let names = extension.iter().flat_map(|it| &it.value.general_names);
        // "Never" is written as the last second of 9999, which is later than a Timestamp can be.
        let expires = Timestamp::from_second(certificate.validity().not_after.timestamp());
        Ok(Self {
            expires: expires.unwrap_or(Timestamp::MAX),
            addresses: names.filter_map(address).collect(),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_that_is_cut_short_is_damaged() {
        let one = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let read = |rest: &str| Certificate::all(format!("{one}{rest}").as_bytes());
        assert_eq!(read(&format!("# another\n{one}\n")).unwrap().len(), 2);
        assert!(read(&one[..100]).is_err());
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::testing::fuzz::{self, mutated};

    #[test]
    fn a_chain_is_read_whole_or_refused() {
        let chain = include_str!("../../tests/fixtures/chain.pem");
        let inputs = mutated(&[chain], "A¦/¦=¦\n¦\r¦é¦AAAA¦\n# a\n");
        fuzz::check(200, inputs, |text| {
            let Ok(read) = Certificate::all(text.as_bytes()) else {
                return false;
            };
            let frames = text
                .lines()
                .filter(|it| it.starts_with("-----BEGIN ") || it.starts_with("-----END "));
            let is_whole = |pair: &&[&str]| {
                pair[0] == "-----BEGIN CERTIFICATE-----" && pair[1].starts_with("-----END ")
            };
            let framed = Vec::from_iter(frames).windows(2).filter(is_whole).count();
            assert!(read.len() >= framed.max(1), "{} of {framed}", read.len());
            true
        });
    }
}
