//! Validates single values. Names pass only with characters that mean nothing to a shell, to
//! systemd or to dpkg, so templates can use them without escaping.

use std::net::IpAddr;

use jiff::SignedDuration;

use super::error::Fault;
use crate::names::UNIT_PREFIX;

pub(super) fn package_name(text: &str) -> Result<String, Fault> {
    word(text, "package name", "+-.", 64)?;
    if text != text.to_lowercase() {
        return Err(Fault::new(
            format!("the package name {text:?} has capitals, which Debian does not allow"),
            format!("write {:?}", text.to_lowercase()),
        ));
    }
    Ok(text.to_owned())
}

pub(super) fn version(text: &str) -> Result<String, Fault> {
    // debversion reads what exists in the wild; dpkg asks more of a new package.
    let valid = text.len() <= 64
        && text.parse::<debversion::Version>().is_ok_and(|version| {
            let upstream = &version.upstream_version;
            upstream.starts_with(|c: char| c.is_ascii_digit())
                && !upstream.contains(':')
                && !text.ends_with('-')
                && i32::try_from(version.epoch.unwrap_or(0)).is_ok()
        });
    valid.then(|| text.to_owned()).ok_or_else(|| {
        Fault::new(
            format!("{text:?} is not a Debian version"),
            "start with a digit and use up to 64 letters, digits and . + ~ -, as in \"1.0.0\" or \"2:1.0~rc1-3\"",
        )
    })
}

pub(super) fn maintainer(text: &str) -> Result<String, Fault> {
    let name_ok = |name: &str| {
        let forbidden = |c: char| {
            c.is_control() || (c.is_whitespace() && c != ' ') || "$`%\\;|<>{}*".contains(c)
        };
        !name.is_empty() && !name.contains(forbidden)
    };
    let email_ok = |email: &str| {
        let part_ok = |part: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_alphanumeric() || "._+-'=".contains(c))
        };
        email
            .split_once('@')
            .is_some_and(|(user, host)| part_ok(user) && part_ok(host))
    };
    let parts = text
        .trim_matches(' ')
        .strip_suffix('>')
        .and_then(|rest| rest.split_once('<'));
    match parts.map(|(name, email)| (name.trim_end_matches(' '), email)) {
        Some((name, email)) if text.len() <= 256 && name_ok(name) && email_ok(email) => {
            Ok(format!("{name} <{email}>"))
        }
        _ => Err(Fault::new(
            format!("{text:?} is not a name and an email address"),
            "write one short line such as \"Acme Ops <ops@example.org>\", with none of $ ` % \\ ; | { } *",
        )),
    }
}

/// Validates a host name, and returns it in lower case.
pub(super) fn host_name(text: &str) -> Result<String, Fault> {
    word(text, "host name", "-._", 64)?;
    if text.split('.').any(str::is_empty) {
        return Err(Fault::new(
            format!("the host name {text:?} has a stray dot"),
            "write it as `hostname` prints it",
        ));
    }
    Ok(text.to_ascii_lowercase())
}

pub(super) fn vip_name(text: &str) -> Result<String, Fault> {
    word(text, "VIP name", "-._", 64).map(str::to_owned)
}

pub(super) fn check_name(text: &str) -> Result<String, Fault> {
    word(text, "check name", "-._", 64).map(str::to_owned)
}

/// Validates text that only the runtime reads, such as an etcd key.
pub(super) fn line(text: &str) -> Result<String, Fault> {
    if (1..=512).contains(&text.len()) && !text.contains(char::is_control) {
        return Ok(text.to_owned());
    }
    Err(Fault::new(
        format!("{text:?} is not one short line of text"),
        "write 1 to 512 characters, with no line break",
    ))
}

/// Validates the path of a file on the node.
pub(super) fn file(text: &str) -> Result<String, Fault> {
    // The text may be the secret itself, pasted by mistake, so the message does not repeat it.
    trigger_path(text).map_err(|_| {
        Fault::new(
            "this is not the absolute path of a file",
            "name a file on the node, as in \"/etc/holdfast/ca.crt\", in letters, digits and / - . _ + @ :",
        )
    })
}

pub(super) fn wireguard_key(text: &str) -> Result<String, Fault> {
    let base64 = |key: &str| {
        key.len() == 43
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
    };
    if text.strip_suffix('=').is_some_and(base64) {
        return Ok(text.to_owned());
    }
    Err(Fault::new(
        "this is not a WireGuard key",
        "write what `wg show wg0 public-key` prints on that node",
    ))
}

pub(super) fn interface(text: &str) -> Result<String, Fault> {
    word(text, "interface name", "-._", 15).map(str::to_owned)
}

/// Validates the name of a service that holdfast's own units can be ordered after.
pub(super) fn service(text: &str) -> Result<String, Fault> {
    const LAST_TO_RUN: [&str; 5] = ["halt", "kexec", "poweroff", "reboot", "soft-reboot"];

    word(text, "unit name", "-._@:", 200)?;
    let (what, fix) = match text.rsplit_once('.') {
        _ if text.starts_with(UNIT_PREFIX) => (
            "is one of holdfast's own units",
            "name the service that answers on the address".into(),
        ),
        Some((stem, "service")) if stem.ends_with('@') || stem.matches('@').count() > 1 => (
            "is not a unit that can run",
            "name one instance, as in \"nginx@main.service\"".into(),
        ),
        Some((stem, "service"))
            if stem
                .strip_prefix("systemd-")
                .is_some_and(|verb| LAST_TO_RUN.contains(&verb)) =>
        {
            (
                "runs after everything has stopped, so waiting for it makes an ordering cycle",
                "remove it".into(),
            )
        }
        Some((_, "service")) => return Ok(text.to_owned()),
        Some((_, "target")) => (
            "is a target, and waiting for one can make an ordering cycle",
            "list its services instead".into(),
        ),
        Some((stem, "socket" | "timer" | "path" | "mount")) => {
            ("is not a service", format!("write \"{stem}.service\""))
        }
        _ => (
            "is not a full unit name",
            format!("write \"{text}.service\""),
        ),
    };
    Err(Fault::new(format!("{text:?} {what}"), fix))
}

/// Validates a path, and returns it in the form that dpkg matches triggers against.
pub(super) fn trigger_path(text: &str) -> Result<String, Fault> {
    let path = text.trim_end_matches('/');
    let part_ok = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._+@:".contains(c))
    };
    match path.strip_prefix('/') {
        Some(rest) if path.len() <= 200 && rest.split('/').all(part_ok) => Ok(path.to_owned()),
        _ => Err(Fault::new(
            format!("{text:?} is not a plain absolute path"),
            "write it as `dpkg -L` prints it, in up to 200 letters, digits and / - . _ + @ :",
        )),
    }
}

/// Validates a unicast address that other machines can reach. IPv4-mapped IPv6 becomes IPv4.
pub(super) fn address(text: &str) -> Result<IpAddr, Fault> {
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
        IpAddr::V6(v6) if v6.is_unicast_link_local() => "a link-local",
        _ if suffix.is_empty() || suffix == host_prefix => return Ok(address),
        _ => {
            return Err(Fault::new(
                format!(
                    "{text:?} has the {} {suffix:?}, but holdfast deals in single addresses",
                    if suffix.starts_with('/') {
                        "prefix length"
                    } else {
                        "zone"
                    }
                ),
                format!("write \"{address}\""),
            ));
        }
    };
    Err(Fault::new(
        format!("{text:?} is {kind} address"),
        "use a unicast address that other machines can reach",
    ))
}

pub(super) fn seconds(text: &str) -> Option<f64> {
    let text = text.trim();
    // A comma could be a decimal point or a thousands separator.
    let with_unit = text
        .parse::<SignedDuration>()
        .ok()
        .filter(|_| !text.contains(','));
    with_unit
        .map(|duration| duration.as_secs_f64())
        .or_else(|| text.parse().ok())
}

/// Returns the minutes after midnight, for a time of up to "24:00".
pub(super) fn time_of_day(text: &str) -> Result<u16, Fault> {
    let fields: Option<Vec<u16>> = text.split(':').map(|field| field.parse().ok()).collect();
    match fields.as_deref() {
        Some(&[hour @ ..24, minute @ ..60] | &[hour @ ..24, minute @ ..60, 0]) => {
            Ok(hour * 60 + minute)
        }
        Some([24, 0] | [24, 0, 0]) => Ok(24 * 60),
        _ => Err(Fault::new(
            format!("{text:?} is not a time of day"),
            "write hours and minutes on the 24-hour clock, as in \"03:00\"",
        )),
    }
}

fn word<'a>(
    text: &'a str,
    what: &str,
    punctuation: &str,
    longest: usize,
) -> Result<&'a str, Fault> {
    let stray = text
        .chars()
        .find(|&c| !c.is_ascii_alphanumeric() && !punctuation.contains(c));
    let flaw = match stray {
        Some(stray) => format!("contains {stray:?}"),
        None if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
            "does not start with a letter or digit".into()
        }
        None if text.len() > longest => "is too long".into(),
        None => return Ok(text),
    };
    Err(Fault::new(
        format!("the {what} {text:?} {flaw}"),
        format!(
            "use 1 to {longest} ASCII letters, digits and any of {punctuation:?}, starting with a letter or digit"
        ),
    ))
}
