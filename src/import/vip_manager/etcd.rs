//! Converts vip-manager's etcd settings to the lines of `[etcd]`.

use super::resolved::Resolved;
use crate::config::limits::MAX_ENDPOINTS;
use crate::config::{host_of, is_loopback, writer};
use crate::import::draft::{comment, todo};
use crate::import::{Effect, rules};
use crate::names::ETCD_PASSWORD_FILE;

pub fn table(resolved: &mut Resolved) -> Vec<String> {
    let mut lines = tls_files(resolved, ["ca_file", "cert_file", "key_file"]);
    let has_tls = !lines.is_empty();
    if has_tls {
        lines.insert(
            0,
            comment("The group holdfast must be able to read these files."),
        );
    }
    let login = |user: &str| {
        let login = [
            writer::string("user", user),
            writer::string("password_file", ETCD_PASSWORD_FILE),
        ]
        .join("\n");
        // A name with a colon may be etcdctl's "user:password", which must not be copied.
        (!user.contains(':') && rules::allows_etcd(&login)).then_some(login)
    };
    if let Some(login) = resolved.take("etcd-user", login) {
        lines.push(todo(
            "put the password in this file on each node, and let the user write under /holdfast/.",
        ));
        lines.push(login);
        let text = format!(
            "its password is in {ETCD_PASSWORD_FILE} on each node, and it may write under /holdfast/"
        );
        resolved.change("etcd-user", Effect::Assumes, &text);
    }
    endpoints(resolved, has_tls)
        .into_iter()
        .chain(lines)
        .collect()
}

/// Returns the lines for the CA, the certificate and its key, under these `keys`.
pub fn tls_files(resolved: &mut Resolved, keys: [&str; 3]) -> Vec<String> {
    const NAMES: [&str; 3] = ["etcd-ca-file", "etcd-cert-file", "etcd-key-file"];
    let is_file = |text: &str| rules::allows_etcd(&writer::string("ca_file", text));
    let has_identity = NAMES[1..]
        .iter()
        .all(|name| resolved.text(name).is_some_and(|text| is_file(text.trim())));
    let line = |(name, key)| {
        let line = resolved.take(name, |text| {
            is_file(text).then(|| writer::string(key, text))
        })?;
        if name == NAMES[2] {
            resolved.change(
                name,
                Effect::Assumes,
                "the group holdfast can read this file",
            );
        }
        Some(line)
    };
    let files = NAMES
        .into_iter()
        .zip(keys)
        .take(if has_identity { 3 } else { 1 });
    files.filter_map(line).collect()
}

fn endpoints(resolved: &mut Resolved, has_tls: bool) -> Option<String> {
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
            _ if is_part_of_login
                || !rules::allows_etcd(&writer::strings("endpoints", &[&url])) =>
            {
                "is not an etcd URL"
            }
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
    match &urls[..] {
        [] => None,
        [url] if is_loopback(host_of(url)) && secure == has_tls => {
            resolved.change(
                NAME,
                Effect::Same,
                "holdfast uses the member on every node, so that it outlives the local one",
            );
            url.rsplit(':')
                .next()
                .and_then(|it| it.parse::<u16>().ok())
                .map(|port| writer::pair("port", port))
        }
        _ => Some(writer::strings("endpoints", &urls)),
    }
}
