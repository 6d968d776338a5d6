//! Spells the keys of the election's records. `v1` is the version of the stored format.

use super::Key;

pub struct Keys {
    /// Every record of the election has this prefix.
    pub election: String,
    /// Checks follow these keys, which other programs write.
    pub followed: Vec<String>,
}

impl Keys {
    pub fn new(prefix: &str, followed: Vec<String>) -> Self {
        Self {
            election: format!("{prefix}/v1/vip/"),
            followed,
        }
    }

    pub fn path(&self, key: &Key) -> String {
        let election = &self.election;
        match key {
            Key::Claim(address) => format!("{election}claim/{address}"),
            Key::Challenge(address) => format!("{election}challenge/{address}"),
            Key::Move(address) => format!("{election}move/{address}"),
            Key::Node(name) => format!("{election}node/{name}"),
            Key::Drain(name) => format!("{election}drain/{name}"),
            Key::Collected => format!("{election}collected/epoch"),
            Key::Secret => format!("{election}secret/beats"),
        }
    }

    /// Returns `None` for a key that this release does not know.
    pub fn parse(&self, text: &str) -> Option<Key> {
        let (kind, name) = text.strip_prefix(&self.election)?.split_once('/')?;
        let key = match kind {
            "claim" => Key::Claim(name.parse().ok()?),
            "challenge" => Key::Challenge(name.parse().ok()?),
            "move" => Key::Move(name.parse().ok()?),
            "node" => Key::Node(name.to_owned()),
            "drain" => Key::Drain(name.to_owned()),
            "collected" => Key::Collected,
            "secret" => Key::Secret,
            _ => return None,
        };
        // Another spelling of an address is another key, which no guard would cover.
        (self.path(&key) == text).then_some(key)
    }
}
