//! Validates socket addresses and URLs.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hyper::Uri;

use super::error::Fault;
use super::values;

pub fn socket(text: &str) -> Result<SocketAddr, Fault> {
    let numeric = text
        .strip_prefix("localhost:")
        .map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    numeric
        .parse()
        .ok()
        .filter(|address: &SocketAddr| address.port() != 0)
        .ok_or_else(|| {
            Fault::new(
                format!("{text:?} is not an address and a port"),
                "write it as in \"127.0.0.1:80\" or \"[::1]:80\"",
            )
        })
}

/// Validates the URL that an HTTP check fetches.
pub fn page(text: &str) -> Result<String, Fault> {
    let url = url(text).filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
    url.map(|it| it.to_string()).ok_or_else(|| {
        Fault::new(
            format!("{text:?} is not a plain HTTP URL"),
            "write it as in \"http://127.0.0.1:8080/health\" or \"https://localhost/\", with no password",
        )
    })
}

/// Validates an etcd client URL, and returns it as `scheme://host:port`.
pub fn etcd(text: &str) -> Result<String, Fault> {
    let whole = |url: Uri| {
        let scheme = url
            .scheme_str()
            .filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let bare = url.path() == "/" && url.query().is_none();
        let host = url.host()?.to_ascii_lowercase();
        let port = url.port_u16().unwrap_or(2379);
        bare.then(|| format!("{scheme}://{host}:{port}"))
    };
    url(text).and_then(whole).ok_or_else(|| {
        Fault::new(
            format!("{text:?} is not an etcd endpoint"),
            "write it as in \"https://etcd1.example.org:2379\", with no path or password",
        )
    })
}

/// Returns the host of an etcd URL, which always has the form `scheme://host:port`.
pub fn host_of(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    let host = authority
        .rsplit_once(':')
        .map_or(authority, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

fn url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let (authority, host) = (url.authority()?.as_str(), url.host()?);
    let named = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(bare) => bare.parse::<Ipv6Addr>().is_ok(),
        None => values::host_name(host).is_ok(),
    };
    let port_ok = authority == host || url.port_u16().is_some_and(|port| port != 0);
    (named && port_ok && !authority.contains('@')).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ipv6_address_goes_in_brackets() {
        assert_eq!(
            etcd("http://[2001:db8::1]").unwrap(),
            "http://[2001:db8::1]:2379"
        );
        for url in ["http://[db1]:2379", "http://[192.0.2.1]", "http://[2001]/"] {
            assert!(etcd(url).is_err() && page(url).is_err(), "{url}");
        }
    }
}
