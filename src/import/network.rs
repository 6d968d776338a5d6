//! Reads and writes addresses that may have a prefix length.

use std::net::IpAddr;

use ipnet::IpNet;

/// Reads `ADDRESS` or `ADDRESS/LENGTH`.
pub fn parse(text: &str) -> Option<IpNet> {
    match text.parse::<IpAddr>() {
        Ok(address) => Some(address.to_canonical().into()),
        Err(_) => text
            .parse()
            .ok()
            .filter(|it: &IpNet| it.addr() == it.addr().to_canonical()),
    }
}

/// Leaves the prefix length out if it covers the address alone.
pub fn spell(net: IpNet) -> String {
    match net.prefix_len() == net.max_prefix_len() {
        true => net.addr().to_string(),
        false => net.to_string(),
    }
}

/// Tells whether `other` is another address in the subnet of `net`.
pub fn is_neighbour(net: IpNet, other: IpAddr) -> bool {
    other != net.addr() && net.contains(&other)
}
