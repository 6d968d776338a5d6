//! Converts vip-manager's etcd settings to those of `[etcd]`.

use std::path::PathBuf;

use super::resolved::Resolved;
use crate::config::limits::MAX_ENDPOINTS;
use crate::config::{Tls, endpoint, host_of, is_loopback, values};
use crate::import::Effect;
use crate::import::draft::Etcd;
use crate::names::ETCD_PASSWORD_FILE;

pub fn settings(resolved: &mut Resolved) -> Etcd {
    let tls = tls(resolved);
    // A name with a colon may be etcdctl's "user:password", which must not be copied.
    let user = resolved.take("etcd-user", |it| {
        values::line(it).ok().filter(|it| !it.contains(':'))
    });
    if user.is_some() {
        let text = format!(
            "its password is in {ETCD_PASSWORD_FILE} on each node, and it may write under /holdfast/"
        );
        resolved.change("etcd-user", Effect::Assumes, &text);
    }
    let endpoints = endpoints(resolved, tls.is_some()).unwrap_or_default();
    Etcd {
        tls,
        user,
        ..endpoints
    }
}

pub fn tls(resolved: &mut Resolved) -> Option<Tls> {
    const IDENTITY: [&str; 2] = ["etcd-cert-file", "etcd-key-file"];
    let file = |text: &str| values::file(text.trim()).ok().map(PathBuf::from);
    let ca_file = resolved.take("etcd-ca-file", file);
    let mut identity = None;
    if IDENTITY
        .iter()
        .all(|name| resolved.text(name).and_then(|it| file(&it)).is_some())
    {
        let [certificate, key] = IDENTITY.map(|name| resolved.take(name, file));
        identity = certificate.zip(key);
        let text = "the group holdfast can read this file";
        resolved.change(IDENTITY[1], Effect::Assumes, text);
    }
    (ca_file.is_some() || identity.is_some()).then_some(Tls { ca_file, identity })
}

/// Returns the endpoints, or only the port of a local one.
fn endpoints(resolved: &mut Resolved, has_tls: bool) -> Option<Etcd> {
    const NAME: &str = "dcs-endpoints";
    let listed = resolved.take(NAME, |text| Some(text.to_owned()))?;
    let secure = has_tls || listed.contains("https://");
    let mut urls = Vec::new();
    let has_login = listed.contains('@');
    let pieces: Vec<_> = listed
        .split([',', ' '])
        .filter(|it| !it.is_empty())
        .collect();
    for (index, &text) in pieces.iter().enumerate() {
        let (scheme, rest) = text
            .split_once("://")
            .unwrap_or((if secure { "https" } else { "http" }, text));
        let host = rest
            .rsplit('@')
            .next()
            .unwrap_or(rest)
            .trim_end_matches('/')
            .to_ascii_lowercase();
        let has_port = host
            .rsplit_once(':')
            .is_some_and(|(_, port)| !port.ends_with(']'));
        let url = format!("{scheme}://{host}{}", if has_port { "" } else { ":2379" });
        // A comma or a space in a password would make parts of it look like endpoints.
        let mut following = pieces[index + 1..]
            .iter()
            .take_while(|it| !it.contains("://"));
        let is_part_of_login =
            has_login && (!text.contains("://") || following.any(|it| it.contains('@')));
        let problem = match scheme {
            _ if is_part_of_login || endpoint::etcd(&url).is_err() => "is not an etcd URL",
            "http" if secure => "is not encrypted, and holdfast does not mix that with TLS",
            _ if urls.len() == MAX_ENDPOINTS => "is past the limit of 64",
            _ => "",
        };
        if !problem.is_empty() {
            resolved.refuse(NAME, &format!("endpoint {} {problem}", index + 1));
        } else if !urls.contains(&url) {
            urls.push(url);
        }
    }
    if has_login {
        resolved.change(
            NAME,
            Effect::Differs,
            "the login in a URL is left out; set `user` and `password_file` in [etcd]",
        );
    }
    let mut etcd = Etcd::default();
    match &urls[..] {
        [] => {}
        [url] if is_loopback(host_of(url)) && secure == has_tls => {
            resolved.change(
                NAME,
                Effect::Same,
                "holdfast uses the member on every node, so that it outlives the local one",
            );
            etcd.port = url.rsplit(':').next().and_then(|it| it.parse().ok());
        }
        _ => etcd.endpoints = Some(urls),
    }
    Some(etcd)
}
