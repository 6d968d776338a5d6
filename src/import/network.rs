//! Reads addresses that may have a prefix length.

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

/// Tells whether `other` is another address in the subnet of `net`.
pub fn is_neighbour(net: IpNet, other: IpAddr) -> bool {
    other != net.addr() && net.contains(&other)
}
