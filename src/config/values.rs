//! Validates single values. Names pass only with characters that mean nothing to a shell, to
//! systemd or to dpkg, so templates can use them without escaping.

use std::time::Duration;

use hex::FromHex;
use jiff::SignedDuration;

use super::error::Fault;
use super::model::Mac;
use crate::names::UNIT_PREFIX;

pub fn package_name(text: &str) -> Result<String, Fault> {
    word(text, "package name", "+-.", 64)?;
    if text != text.to_lowercase() {
        return Err(Fault::new(
            format!("the package name {text:?} has capitals, which Debian does not allow"),
            format!("write {:?}", text.to_lowercase()),
        ));
    }
    Ok(text.to_owned())
}

pub fn version(text: &str) -> Result<String, Fault> {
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

pub fn maintainer(text: &str) -> Result<String, Fault> {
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
pub fn host_name(text: &str) -> Result<String, Fault> {
    word(text, "host name", "-._", 64)?;
    if text.split('.').any(str::is_empty) {
        return Err(Fault::new(
            format!("the host name {text:?} has a stray dot"),
            "write it as `hostname` prints it",
        ));
    }
    Ok(text.to_ascii_lowercase())
}

pub fn vip_name(text: &str) -> Result<String, Fault> {
    word(text, "VIP name", "-._", 64).map(str::to_owned)
}

pub fn check_name(text: &str) -> Result<String, Fault> {
    word(text, "check name", "-._", 64).map(str::to_owned)
}

/// Validates text that only the runtime reads, such as an etcd key.
pub fn line(text: &str) -> Result<String, Fault> {
    if (1..=512).contains(&text.len()) && !text.contains(char::is_control) {
        return Ok(text.to_owned());
    }
    Err(Fault::new(
        format!("{text:?} is not one short line of text"),
        "write 1 to 512 characters, with no line break",
    ))
}

/// Validates the path of a file on the node.
pub fn file(text: &str) -> Result<String, Fault> {
    // The text may be the secret itself, pasted by mistake, so the message does not repeat it.
    trigger_path(text).map_err(|_| {
        Fault::new(
            "this is not the absolute path of a file",
            "name a file on the node, as in \"/etc/holdfast/ca.crt\", in letters, digits and / - . _ + @ :",
        )
    })
}

/// An id can differ from node to node, so only a name will do.
pub fn account_name(kind: &str, text: &str) -> Result<String, Fault> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-.@".contains(it);
    let starts_well = text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    if starts_well && text.len() <= 64 && text.chars().all(is_allowed) {
        return Ok(text.to_owned());
    }
    Err(Fault::new(
        format!("{text:?} is not the name of a {kind}"),
        format!("write one name and not a number, as in {kind} = \"root\""),
    ))
}

/// Validates the word at `index` of a command. No shell interprets it, so an argument may be any text.
pub fn command_word(index: usize, text: &str) -> Result<String, Fault> {
    if text.contains('\0') {
        return Err(Fault::new("an argument cannot contain NUL", "remove it"));
    }
    if index == 0 && (!text.starts_with('/') || text.contains(char::is_control)) {
        return Err(Fault::new(
            format!("{text:?} is not the absolute path of a program"),
            "write it as in [\"/usr/bin/test\", \"-e\", \"/run/ok\"], or use [\"/bin/sh\", \"-c\", \"...\"]",
        ));
    }
    Ok(text.to_owned())
}

pub fn wireguard_key(text: &str) -> Result<String, Fault> {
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

/// Validates the name of one of `nodes`. `role` says what it is there, for the message.
pub fn node(text: &str, nodes: &[String], role: &str) -> Result<String, Fault> {
    let name = host_name(text)?;
    // If there are no nodes at all, that is the only fault worth reporting.
    if nodes.is_empty() || nodes.contains(&name) {
        return Ok(name);
    }
    let fix = match nearest(&name, nodes.iter().map(String::as_str)) {
        Some(nearest) => format!("write {nearest:?}, or another of {}", nodes.join(", ")),
        None => format!("choose from {}", nodes.join(", ")),
    };
    Err(Fault::new(
        format!("{role} {text:?} is not a [[node]]"),
        fix,
    ))
}

/// Validates an interface's name, which may be an alternative one.
pub fn interface(text: &str) -> Result<String, Fault> {
    word(text, "interface name", "-._", 127).map(str::to_owned)
}

pub fn plain_interface(text: &str) -> Result<String, Fault> {
    word(text, "interface name", "-._", 15).map(str::to_owned)
}

pub fn label(text: &str) -> Result<String, Fault> {
    word(text, "label", "-._:", 15).map(str::to_owned)
}

pub fn mac(text: &str) -> Result<Mac, Fault> {
    let octet = |it: &str| Some(<[u8; 1]>::from_hex(it).ok()?[0]);
    let octets: Option<Vec<u8>> = text.trim().split([':', '-']).map(octet).collect();
    match octets.and_then(|it| <[u8; 6]>::try_from(it).ok()) {
        Some(mac) if mac[0] & 1 == 0 && mac != [0; 6] => Ok(Mac(mac)),
        _ => Err(Fault::new(
            format!("{text:?} is not a unicast MAC"),
            "write six pairs of hex digits with an even first pair, as in \"00:00:5e:00:01:33\"",
        )),
    }
}

pub fn service_behind_vip(text: &str, etcd_unit: &str) -> Result<String, Fault> {
    if text == etcd_unit {
        return Err(Fault::new(
            format!(
                "{text} cannot be behind a VIP: the VIP depends on it, which makes an ordering cycle"
            ),
            "remove it; the gate already guards etcd's restarts",
        ));
    }
    service(text)
}

/// Validates the name of a service that holdfast's own units can be ordered after.
pub fn service(text: &str) -> Result<String, Fault> {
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
pub fn trigger_path(text: &str) -> Result<String, Fault> {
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

pub fn seconds(text: &str) -> Option<f64> {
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

pub fn spell_duration(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}

/// Returns the minutes after midnight, for a time of up to "24:00".
pub fn time_of_day(text: &str) -> Result<u16, Fault> {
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

pub fn word<'a>(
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

/// Returns the choice that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    choices
        .map(|choice| (strsim::damerau_levenshtein(&word, choice), choice))
        .filter(|(distance, choice)| *distance <= (choice.len() / 3).max(1))
        .min()
        .map(|(_, choice)| choice)
}
