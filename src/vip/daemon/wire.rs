//! This pure module turns a datagram into bytes and back.
//!
//! The bytes are a version, the datagram in CBOR, and an HMAC-SHA256 of both.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::vip::lease::datagram::Datagram;
use crate::vip::store::Secret;

/// No datagram is longer than this, so none is fragmented on any link that can carry IPv6.
pub const MAX_LENGTH: usize = 1200;
const VERSION: u8 = 1;
const TAG_LENGTH: usize = 32;
/// This leaves room for a later release's fields, and bounds the parser's stack.
const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// The length, the version or the content is not that of a datagram.
    Malformed,
    /// The sender does not have the secret, or the bytes have been changed.
    Forged,
}

pub fn encode(datagram: &Datagram, secret: &Secret) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(MAX_LENGTH);
    bytes.push(VERSION);
    ciborium::into_writer(datagram, &mut bytes).expect("a vector takes any datagram");
    sign(bytes, secret)
}

/// Parses nothing that the secret does not authenticate.
pub fn decode(bytes: &[u8], secret: &Secret) -> Result<Datagram, Rejection> {
    let parts = bytes.split_last_chunk::<TAG_LENGTH>();
    let Some((signed @ [VERSION, body @ ..], tag)) = parts.filter(|_| bytes.len() <= MAX_LENGTH)
    else {
        return Err(Rejection::Malformed);
    };
    let verified = hmac(signed, secret).verify_slice(tag);
    verified.map_err(|_| Rejection::Forged)?;
    ciborium::de::from_reader_with_recursion_limit(body, MAX_DEPTH)
        .map_err(|_| Rejection::Malformed)
}

fn sign(mut bytes: Vec<u8>, secret: &Secret) -> Vec<u8> {
    bytes.extend(hmac(&bytes, secret).finalize().into_bytes());
    bytes
}

fn hmac(bytes: &[u8], secret: &Secret) -> Hmac<Sha256> {
    let keyed = Hmac::new_from_slice(&secret.key).expect("HMAC takes a key of any length");
    keyed.chain_update(bytes)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ciborium::Value;

    use super::*;
    use crate::sys::moment::Moment;
    use crate::vip::lease::datagram::{AddressSet, Beat, Body, Promise, Stamp};

    pub const SECRET: Secret = Secret { key: [7; 32] };

    pub fn largest_beat() -> Datagram {
        let stamp = Stamp {
            token: u64::MAX,
            at: Moment(Duration::MAX),
        };
        let every = || AddressSet::from_iter(0..1024);
        Datagram {
            from: "a".repeat(64),
            to: "b".repeat(64),
            stamp,
            echo: Some(stamp),
            addresses: u64::MAX,
            has_lease: true,
            body: Body::Beat(Beat {
                held: every(),
                lapsed: every(),
                given_up: every(),
                revision: i64::MAX,
                ask_ms: u64::MAX,
                waived_before: Some(stamp),
            }),
        }
    }

    pub fn promise() -> Datagram {
        Datagram {
            from: "n2".to_owned(),
            to: "n1".to_owned(),
            stamp: Stamp {
                token: 5,
                at: Moment(Duration::from_millis(1_500)),
            },
            echo: None,
            addresses: 9,
            has_lease: false,
            body: Body::Promise(Promise {
                addresses: AddressSet::from_iter([0, 65]),
                length_ms: 750,
                is_bound: false,
                leads_etcd: true,
                delay_ms: 0,
            }),
        }
    }

    #[test]
    fn the_largest_datagram_fits_and_comes_back_whole() {
        let bytes = encode(&largest_beat(), &SECRET);
        assert!(bytes.len() < MAX_LENGTH, "{} bytes", bytes.len());
        assert_eq!(decode(&bytes, &SECRET), Ok(largest_beat()));
    }

    #[test]
    fn another_sites_datagram_is_forged() {
        let bytes = encode(&promise(), &Secret { key: [8; 32] });
        assert_eq!(decode(&bytes, &SECRET), Err(Rejection::Forged));
    }

    #[test]
    fn no_part_of_a_datagram_is_accepted() {
        let bytes = encode(&promise(), &SECRET);
        assert!((0..bytes.len()).all(|length| decode(&bytes[..length], &SECRET).is_err()));
    }

    #[test]
    fn an_unknown_version_or_too_many_bytes_are_malformed_even_if_authentic() {
        let mut bytes = encode(&promise(), &SECRET);
        bytes.truncate(bytes.len() - TAG_LENGTH);
        let later = [&[VERSION + 1], &bytes[1..]].concat();
        bytes.resize(MAX_LENGTH - TAG_LENGTH + 1, 0);
        for bytes in [later, bytes] {
            let decoded = decode(&sign(bytes, &SECRET), &SECRET);
            assert_eq!(decoded, Err(Rejection::Malformed));
        }
    }

    #[test]
    fn a_field_of_a_later_release_is_skipped() {
        let mut fields = Value::serialized(&promise()).unwrap().into_map().unwrap();
        fields.push(("later".into(), Value::Array(vec![1.into()])));
        let mut bytes = vec![VERSION];
        ciborium::into_writer(&Value::Map(fields), &mut bytes).unwrap();
        assert_eq!(decode(&sign(bytes, &SECRET), &SECRET), Ok(promise()));
    }
}

#[cfg(test)]
mod fuzz {
    use super::tests::{SECRET, largest_beat, promise};
    use super::*;
    use crate::testing::fuzz::{self, Rng, pick};

    /// These bytes begin the longest, the endless and the nested items of CBOR.
    const HEADS: [u8; 10] = [0x1b, 0x3b, 0x5b, 0x7b, 0x7f, 0x81, 0x9b, 0x9f, 0xbf, 0xc2];

    fn sample(random: &mut Rng) -> Vec<u8> {
        encode(&pick(&[promise(), largest_beat()], random), &SECRET)
    }

    fn edited(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
        for _ in 0..random.usize(1..=3) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at] = pick(&HEADS, random),
                2 => drop(bytes.splice(at..at, vec![pick(&HEADS, random); random.usize(..300)])),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        bytes
    }

    #[test]
    fn no_edit_is_accepted_without_the_secret() {
        let input = |random: &mut Rng| {
            let original = sample(random);
            (edited(original.clone(), random), original)
        };
        fuzz::run(500, input, |(bytes, original)| {
            let decoded = decode(bytes, &SECRET);
            assert_eq!(decoded.is_ok(), bytes == original);
            decoded == Err(Rejection::Forged)
        });
    }

    #[test]
    fn whatever_an_authentic_sender_says_is_refused_or_survives_another_trip() {
        let input = |random: &mut Rng| {
            let mut bytes = sample(random);
            bytes.truncate(bytes.len() - TAG_LENGTH);
            sign(edited(bytes, random), &SECRET)
        };
        fuzz::run(500, input, |bytes| match decode(bytes, &SECRET) {
            Ok(datagram) => {
                assert_eq!(decode(&encode(&datagram, &SECRET), &SECRET), Ok(datagram));
                true
            }
            Err(rejection) => {
                assert_eq!(rejection, Rejection::Malformed);
                false
            }
        });
    }
}
