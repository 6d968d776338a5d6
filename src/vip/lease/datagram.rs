//! Defines what nodes tell each other directly: beats, and the promises that answer them.
//!
//! Old and new nodes read these side by side: a later release may add a field that has a default,
//! and nothing else.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sys::moment::Moment;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Datagram {
    pub from: String,
    pub to: String,
    /// This numbers the datagram.
    pub stamp: Stamp,
    /// A promise repeats the stamp of its beat, and a beat that of the last promise. So the receiver
    /// can tell by its own clock how old a datagram is.
    pub echo: Option<Stamp>,
    /// This is a digest of the addresses in the sender's config, which each [`AddressSet`] indexes.
    pub addresses: u64,
    /// The sender is keeping its lease alive, so the receiver need not ask etcd about that.
    #[serde(default)]
    pub has_lease: bool,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// The sender keeps this random number until it reboots.
    pub token: u64,
    /// This is the sender's clock, and no two of its datagrams have the same.
    pub at: Moment,
}

impl Stamp {
    /// Returns whether the node that gave `first` gave this one no earlier, with no reboot between.
    pub fn is_since(self, first: Self) -> bool {
        self.token == first.token && first.at <= self.at
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Beat(Beat),
    Promise(Promise),
}

/// A holder sends one beat to each peer, for all its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat {
    /// The sender asks for a promise about these addresses.
    pub held: AddressSet,
    /// Its time for these has run out, so it does not carry them now.
    pub lapsed: AddressSet,
    /// It has closed its fence for these, and no longer counts on any earlier promise about them.
    pub given_up: AddressSet,
    /// The sender had the claims at this revision of etcd.
    pub revision: i64,
    /// The promise should last this long.
    pub ask_ms: u64,
    /// For what it holds, the sender counts on no promise that the receiver made before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waived_before: Option<Stamp>,
}

/// The sender will not carry `addresses` for `length_ms`, counted from when it made the promise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Promise {
    pub addresses: AddressSet,
    /// This is zero in a greeting, which only gives the holder a stamp to repeat.
    pub length_ms: u64,
    /// An earlier and longer promise still binds the sender, so it could not take over in time.
    pub is_bound: bool,
    /// The sender's machine runs etcd's leader.
    pub leads_etcd: bool,
    /// The sender made the promise this long after it heard the beat.
    #[serde(default)]
    pub delay_ms: u64,
}

impl Promise {
    /// Returns an answer that promises no address, so that the holder learns a stamp and a digest.
    pub fn empty(length_ms: u64) -> Self {
        Self {
            length_ms,
            ..Self::default()
        }
    }
}

/// This has one bit for each address of the config, in their sorted order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AddressSet(Vec<u64>);

impl AddressSet {
    pub fn contains(&self, index: usize) -> bool {
        let word = self.0.get(index / 64);
        word.is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }
}

impl FromIterator<usize> for AddressSet {
    fn from_iter<T: IntoIterator<Item = usize>>(indexes: T) -> Self {
        let mut words = Vec::new();
        for index in indexes {
            words.resize(words.len().max(index / 64 + 1), 0);
            words[index / 64] |= 1 << (index % 64);
        }
        Self(words)
    }
}

/// This gives each address of the config its place in an [`AddressSet`].
#[derive(Debug)]
pub struct AddressIndex {
    sorted: Vec<IpAddr>,
    /// Two nodes mean the same by a set only if they have the same digest.
    pub digest: u64,
}

impl AddressIndex {
    pub fn new(addresses: impl Iterator<Item = IpAddr>) -> Self {
        let sorted = Vec::from_iter(BTreeSet::from_iter(addresses));
        let mut hash = Sha256::new();
        sorted.iter().for_each(|it| hash.update(format!("{it} ")));
        let first = hash.finalize().into_iter().take(8);
        let digest = first.fold(0, |digest, byte| digest << 8 | u64::from(byte));
        Self { sorted, digest }
    }

    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn place(&self, address: IpAddr) -> Option<usize> {
        self.sorted.binary_search(&address).ok()
    }

    pub fn set(&self, addresses: impl Iterator<Item = IpAddr>) -> AddressSet {
        addresses.filter_map(|it| self.place(it)).collect()
    }

    pub fn members(&self, set: &AddressSet) -> impl Iterator<Item = (usize, IpAddr)> {
        let all = self.sorted.iter().copied().enumerate();
        all.filter(|&(place, _)| set.contains(place))
    }
}
