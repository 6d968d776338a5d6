//! The key layout. `v1` is the version of the stored format.

use crate::election::Key;

pub const ELECTION: &str = "/holdfast/v1/vip/";
pub const LOCK: &str = "/holdfast/v1/lock";

pub fn path(key: &Key) -> String {
    match key {
        Key::Claim(address) => format!("{ELECTION}claim/{address}"),
        Key::Challenge(address) => format!("{ELECTION}challenge/{address}"),
        Key::Move(address) => format!("{ELECTION}move/{address}"),
        Key::Node(name) => format!("{ELECTION}node/{name}"),
    }
}

/// `None` for a key that this release does not know.
pub fn parse(text: &str) -> Option<Key> {
    let (kind, name) = text.strip_prefix(ELECTION)?.split_once('/')?;
    let key = match kind {
        "claim" => Key::Claim(name.parse().ok()?),
        "challenge" => Key::Challenge(name.parse().ok()?),
        "move" => Key::Move(name.parse().ok()?),
        "node" => Key::Node(name.to_owned()),
        _ => return None,
    };
    // Another spelling of an address is another key, which no guard would cover.
    (path(&key) == text).then_some(key)
}
