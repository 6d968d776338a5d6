//! Reads how an instance speaks VRRP. holdfast has no use for that, but it decides which other
//! settings keepalived heeds, and whether keepalived works at all.

use super::addresses;
use super::globals::{Globals, switch};
use super::tree::Statement;
use crate::config::values;
use crate::import::network;

pub struct Protocol<'a> {
    pub instance: &'a Statement,
    pub interface: Option<String>,
    pub router_id: Option<u8>,
    /// The first address in the instance decides this, even a peer's.
    pub is_ipv4: bool,
    pub version: u8,
    /// This line turns strict mode on.
    pub strict: Option<&'a Statement>,
    /// In seconds.
    pub advert: f64,
    /// The type and the password, if keepalived uses them.
    pub authentication: Option<(&'a str, &'a [u8])>,
    peers: Vec<&'a str>,
}

/// keepalived cuts a password to this many bytes.
const PASSWORD_BYTES: usize = 8;

impl<'a> Protocol<'a> {
    pub fn read(instance: &'a Statement, globals: &Globals<'a>) -> Self {
        let strict = switch(
            globals
                .strict
                .into_iter()
                .chain(instance.all(&["strict_mode"])),
        );
        let (is_ipv4, version) = family_and_version(instance);
        let version = match version {
            Some(2) | None if !is_ipv4 && (version.is_none() || strict.is_some()) => 3,
            _ => version.unwrap_or(globals.version),
        };
        let values = |keywords| instance.all(keywords).filter_map(Statement::value);
        let advert = values(&["advert_int"])
            .filter_map(decimal)
            .rfind(|it| (0.01..=255.0).contains(it))
            .unwrap_or(1.0);
        let secured = Vec::from_iter(instance.within(&["authentication"]));
        let last = |keyword| secured.iter().rfind(|it| it.keyword() == keyword)?.value();
        let kind = last("auth_type").filter(|it| *it == "PASS" || (*it == "AH" && is_ipv4));
        let password = last("auth_pass").map(|it| &it.as_bytes()[..it.len().min(PASSWORD_BYTES)]);
        let peers = instance.within(&["unicast_peer"]);
        Self {
            instance,
            interface: instance.take("interface", |name| values::interface(name).ok()),
            router_id: values(&["virtual_router_id"])
                .filter_map(|it| it.parse().ok())
                .rfind(|it| *it > 0),
            is_ipv4,
            version,
            strict,
            advert: match version {
                2 => advert.round().max(1.0),
                _ => advert,
            },
            authentication: kind
                .zip(password)
                .filter(|_| version == 2 && strict.is_none()),
            peers: peers
                .map(Statement::keyword)
                .filter(|it| family_of(it) == Some(is_ipv4))
                .collect(),
        }
    }

    /// Returns the longest that keepalived lets the instance's interface be down unnoticed.
    pub fn longest_debounce(&self, globals: &Globals) -> f64 {
        let given = self.instance.all(&["down_timer_adverts"]).next_back();
        let adverts = given
            .or(globals.down_timer_adverts)
            .and_then(|it| it.value()?.parse::<u8>().ok())
            .filter(|_| self.strict.is_none());
        ((f64::from(adverts.unwrap_or(3)) - 1.0 - 1.0 / 256.0) * self.advert).max(0.0)
    }

    /// Tells whether each of two nodes accepts the other's adverts.
    pub fn hears(&self, other: &Self) -> bool {
        let channel = |it: &Self| {
            let advert = (it.version == 2).then_some(it.advert);
            let kind = (it.is_ipv4, it.version, it.peers.is_empty());
            (it.router_id, kind, it.authentication, advert)
        };
        channel(self) == channel(other)
    }

    fn has(&self, keyword: &str) -> bool {
        self.instance.block.iter().any(|it| it.keyword() == keyword)
    }

    fn has_address(&self) -> bool {
        self.instance.within(&["virtual_ipaddress"]).any(|it| {
            family_of(it.keyword()) == Some(self.is_ipv4)
                && addresses::is_readable(it)
                && (self.interface.is_some() || it.words.iter().any(|word| word == "dev"))
        })
    }

    fn collides_with(&self, other: &Self) -> bool {
        let place = |it: &Self| {
            let group = it.instance.all(&["mcast_dst_ip"]).next_back();
            (it.router_id, it.is_ipv4, group.and_then(Statement::value))
        };
        let shares_a_peer = self.peers.iter().any(|it| other.peers.contains(it));
        place(self) == place(other)
            && self.interface == other.interface
            && (shares_a_peer || (self.peers.is_empty() && other.peers.is_empty()))
    }
}

/// Reports each of a file's instances with which keepalived does not run.
pub fn review(all: &[&Protocol]) {
    for (index, own) in all.iter().enumerate() {
        let needs_an_address =
            own.strict.is_some() || (own.version == 3 && !own.has("no_virtual_ipaddress"));
        let fault = match own.interface.as_deref() {
            _ if own.router_id.is_none() => "it has no virtual_router_id from 1 to 255",
            None | Some("lo") if !own.has("unicast_src_ip") => "it has no interface for VRRP",
            _ if needs_an_address && !own.has_address() => "it has no virtual_ipaddress",
            _ if all[..index].iter().any(|it| it.collides_with(own)) => {
                "an earlier instance on its interface has the same virtual_router_id"
            }
            _ => "",
        };
        if !fault.is_empty() {
            own.instance.warn(&format!(
                "keepalived does not start with this file, as {fault}"
            ));
        }
        if let Some(statement) = own.instance.get("unicast_fault_no_peer")
            && own.peers.is_empty()
        {
            statement.refuse("with no unicast_peer, keepalived keeps the instance in FAULT");
        }
    }
}

/// Reads a number that may have a fraction, as keepalived writes one.
pub fn decimal(text: &str) -> Option<f64> {
    let is_plain = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    text.parse().ok().filter(|_| is_plain)
}

/// Returns true for IPv4.
fn family_of(address: &str) -> Option<bool> {
    Some(network::parse(address.split('/').next()?)?.addr().is_ipv4())
}

/// The first line that implies either settles it.
fn family_and_version(instance: &Statement) -> (bool, Option<u8>) {
    let (mut is_ipv4, mut version) = (None, None);
    for statement in &instance.block {
        let mut entries = statement.block.iter();
        let implied = match (statement.keyword(), statement.value()) {
            ("native_ipv6", _) if is_ipv4 != Some(true) => {
                version = Some(3);
                Some(false)
            }
            ("version", Some("2")) if is_ipv4 != Some(false) => {
                version.get_or_insert(2);
                None
            }
            ("version", Some("3")) => {
                version.get_or_insert(3);
                None
            }
            ("unicast_src_ip" | "mcast_src_ip" | "mcast_dst_ip", Some(it)) => family_of(it),
            ("unicast_peer", _) => entries.find_map(|it| family_of(it.keyword())),
            ("virtual_ipaddress", _) => entries
                .filter(|it| addresses::is_readable(it))
                .find_map(|it| family_of(it.keyword())),
            _ => None,
        };
        is_ipv4 = is_ipv4.or(implied);
    }
    (is_ipv4.unwrap_or(true), version)
}
