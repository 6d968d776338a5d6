//! keepalived and vip-manager, when they are set to put one of the VIPs somewhere themselves.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Finding;
use crate::config::Vip;
use crate::host::service::Unit;

/// keepalived's lists of addresses that it adds. Elsewhere it only mentions them.
const LISTS: [&str; 3] = [
    "virtual_ipaddress",
    "virtual_ipaddress_excluded",
    "static_ipaddress",
];
const MAX_INCLUDE_DEPTH: u8 = 8;

pub fn examine(vips: &[Vip]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for name in [
        Unit::matching("keepalived*.service")?,
        Unit::matching("vip-manager*.service")?,
    ]
    .concat()
    {
        let unit = Unit::show(&name)?;
        // A config that is left behind after a migration does nothing.
        if unit.has_process() || unit.is_enabled() {
            findings.extend(judge(&name, &addresses(&name, &unit), vips));
        }
    }
    Ok(findings)
}

fn judge(unit: &str, theirs: &[IpAddr], vips: &[Vip]) -> Vec<Finding> {
    let ours = vips
        .iter()
        .flat_map(|vip| vip.addresses.iter().map(|address| (&vip.name, address)));
    ours.filter(|(_, address)| theirs.contains(address))
        .map(|(name, address)| {
            Finding::new(
                "rival",
                format!("{unit} also manages {address} of {name}, which breaks single holder"),
                format!(
                    "take the address out of its config and restart it, or run \
                     `systemctl disable --now {unit}`, or set `managed = false` for {name}"
                ),
            )
        })
        .collect()
}

fn addresses(name: &str, unit: &Unit) -> Vec<IpAddr> {
    let environment = unit.environment();
    let commands = unit.commands("ExecStart");
    let words: Vec<_> = commands
        .chain(environment.values().map(String::as_str))
        .flat_map(|text| text.split([' ', '=']))
        .collect();
    let option = |names: &[&str]| {
        let mut pairs = words.windows(2);
        pairs.find_map(|pair| names.contains(&pair[0]).then_some(pair[1]))
    };
    if name.starts_with("keepalived") {
        let file = option(&["-f", "--use-file"]).unwrap_or("/etc/keepalived/keepalived.conf");
        return keepalived_addresses(&with_includes(Path::new(file), MAX_INCLUDE_DEPTH));
    }
    let file = option(&["--config", "-config"]).and_then(|file| fs::read_to_string(file).ok());
    let in_file = file.iter().flat_map(|text| text.lines());
    in_file
        .filter_map(|line| line.strip_prefix("ip:")?.split_whitespace().next())
        .chain(environment.get("VIP_IP").map(String::as_str))
        .chain(option(&["--ip", "-ip"]))
        .filter_map(|word| word.trim_matches(['"', '\'']).parse().ok())
        .collect()
}

fn keepalived_addresses(text: &str) -> Vec<IpAddr> {
    let text = text.replace('{', " { ").replace('}', " } ");
    let lines = text.lines().filter_map(|it| it.split(['#', '!']).next());
    let mut in_list = false;
    let listed = lines.flat_map(str::split_whitespace).filter(|word| {
        in_list = (in_list || LISTS.contains(word)) && *word != "}";
        in_list
    });
    listed
        .filter_map(|word| word.split('/').next()?.parse().ok())
        .collect()
}

fn with_includes(file: &Path, depth: u8) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    let expand = |line: &str| match line.trim().split_once(char::is_whitespace) {
        Some((word, pattern)) if word.starts_with("include") && depth > 0 => {
            let pattern = file.with_file_name("").join(pattern.trim());
            let files = matching(&pattern).into_iter();
            files.map(|file| with_includes(&file, depth - 1)).collect()
        }
        _ => format!("{line}\n"),
    };
    String::from_utf8_lossy(&bytes)
        .lines()
        .map(expand)
        .collect()
}

fn matching(pattern: &Path) -> Vec<PathBuf> {
    let paths = glob::glob(&pattern.to_string_lossy());
    paths.into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_keepalived_adds_count() {
        let config = "vrrp_instance a {\n unicast_peer { 192.0.2.1 }\n virtual_ipaddress {\n\
                      192.0.2.2/24 dev eth0 ! 192.0.2.3\n # 192.0.2.4\n }\n\
                      virtual_ipaddress_excluded{2001:DB8:0::5}\n}\nvirtual_server 192.0.2.6 80 {}";
        let found: Vec<_> = keepalived_addresses(config)
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(found, ["192.0.2.2", "2001:db8::5"]);
    }
}
