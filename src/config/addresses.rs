//! Validates IP addresses and networks.

use std::net::IpAddr;

use ipnet::IpNet;

use super::error::Fault;

/// Validates a unicast address that other machines can reach. IPv4-mapped IPv6 becomes IPv4.
pub fn address(text: &str) -> Result<IpAddr, Fault> {
    match on_link_address(text)? {
        IpAddr::V6(it) if it.is_unicast_link_local() => Err(unreachable(text, "a link-local")),
        address => Ok(address),
    }
}

/// Works as [`address`] does, and accepts a link-local address too.
pub fn on_link_address(text: &str) -> Result<IpAddr, Fault> {
    let (address, suffix) = unicast(text)?;
    if suffix.is_empty() {
        return Ok(address);
    }
    Err(needless(text, suffix, address))
}

/// Validates a VIP's address, which may have a prefix length. A link-local one has 64 by default.
pub fn vip_address(text: &str) -> Result<IpNet, Fault> {
    let (address, suffix) = unicast(text)?;
    let prefix = match (address, suffix.strip_prefix('/')) {
        (_, Some(digits)) if !text.contains(':') || address.is_ipv6() => digits.trim().parse().ok(),
        _ if !suffix.is_empty() => return Err(needless(text, suffix, address)),
        (IpAddr::V6(it), _) if it.is_unicast_link_local() => Some(64),
        _ => return Ok(address.into()),
    };
    let net = prefix.filter(|&it| it > 0);
    let Some(net) = net.and_then(|it| IpNet::new(address, it).ok()) else {
        return Err(Fault::new(
            format!("{text:?} has no valid prefix length"),
            "write 1 to 32 for IPv4 or 1 to 128 for IPv6, as in \"192.0.2.50/24\"",
        ));
    };
    if address.is_ipv4()
        && net.prefix_len() < 31
        && [net.network(), net.broadcast()].contains(&address)
    {
        return Err(Fault::new(
            format!(
                "{text:?} is the first or the last address of its subnet, which no host can have"
            ),
            "give an address within the subnet, or leave the prefix length out",
        ));
    }
    Ok(net)
}

/// Validates a network or one address. `word` is what the caller accepts for every address.
pub fn network(text: &str, word: &str) -> Result<IpNet, Fault> {
    let trimmed = text.trim();
    match trimmed
        .parse()
        .or(trimmed.parse::<IpAddr>().map(IpNet::from))
    {
        Ok(net) if net == net.trunc() => Ok(net),
        Ok(net) => Err(Fault::new(
            format!("{text:?} has bits set beyond its prefix length"),
            format!(
                "write \"{}\", or \"{}\" for that address alone",
                net.trunc(),
                net.addr()
            ),
        )),
        Err(_) => Err(Fault::new(
            format!("{text:?} is not a network"),
            format!("write {word:?}, one address, or a network such as \"10.1.0.0/16\""),
        )),
    }
}

/// Spells `net` with no prefix length if it is one address.
pub fn spell(net: IpNet) -> String {
    match net == IpNet::from(net.addr()) {
        true => net.addr().to_string(),
        false => net.to_string(),
    }
}

/// Returns the address, and its zone or prefix length unless that covers the address alone.
fn unicast(text: &str) -> Result<(IpAddr, &str), Fault> {
    let bare = text.split(['/', '%']).next().unwrap_or(text);
    let Ok(address) = bare.trim().trim_matches(['[', ']']).parse::<IpAddr>() else {
        return Err(Fault::new(
            format!("{text:?} is not an IP address"),
            "write one address such as \"192.0.2.50\" or \"2001:db8::50\", with no host name, port or leading zeros",
        ));
    };
    let suffix = &text[bare.len()..];
    let host_prefix = if address.is_ipv4() { "/32" } else { "/128" };
    let address = address.to_canonical();
    let kind = match address {
        _ if address.is_unspecified() => "the unspecified",
        _ if address.is_loopback() => "a loopback",
        _ if address.is_multicast() => "a multicast",
        IpAddr::V4(v4) if v4.is_broadcast() => "the broadcast",
        IpAddr::V4(v4) if v4.octets()[0] == 0 => "a reserved",
        _ => return Ok((address, if suffix == host_prefix { "" } else { suffix })),
    };
    Err(unreachable(text, kind))
}

fn needless(text: &str, suffix: &str, address: IpAddr) -> Fault {
    let kind = if suffix.starts_with('/') {
        "prefix length"
    } else {
        "zone"
    };
    Fault::new(
        format!("{text:?} has the {kind} {suffix:?}, but a single address is meant here"),
        format!("write \"{address}\""),
    )
}

fn unreachable(text: &str, kind: &str) -> Fault {
    Fault::new(
        format!("{text:?} is {kind} address"),
        "use a unicast address that other machines can reach",
    )
}
