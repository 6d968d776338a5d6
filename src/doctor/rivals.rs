//! The doctor checks whether keepalived or vip-manager is set to manage one of the VIPs too.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;

use super::Finding;
use crate::config::model::Vip;
use crate::import;
use crate::sys::service::Unit;

/// keepalived adds the addresses in these blocks. Other blocks only mention addresses.
const LISTS: [&str; 3] = [
    "virtual_ipaddress",
    "virtual_ipaddress_excluded",
    "static_ipaddress",
];

pub fn examine(vips: &[Vip], host: &str) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut names = Unit::matching("keepalived*.service")?;
    names.extend(Unit::matching("vip-manager*.service")?);
    for name in names {
        let unit = Unit::show(&name)?;
        // A config that is left behind after a migration does nothing.
        if unit.has_process() || unit.is_enabled() {
            findings.extend(judge(&name, &addresses(&name, &unit, host), vips));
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

fn addresses(name: &str, unit: &Unit, host: &str) -> Vec<IpAddr> {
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
        let id = option(&["-i", "--config-id"]).or(host.split('.').next());
        return keepalived_addresses(Path::new(file), id.unwrap_or(host));
    }
    let in_file = option(&["--config", "-config"])
        .and_then(|file| import::vip_manager_address(Path::new(file)));
    in_file
        .as_deref()
        .into_iter()
        .chain(environment.get("VIP_IP").map(String::as_str))
        .chain(option(&["--ip", "-ip"]))
        .filter_map(|word| word.trim_matches(['"', '\'']).parse().ok())
        .collect()
}

fn keepalived_addresses(file: &Path, id: &str) -> Vec<IpAddr> {
    let text = import::keepalived_text(file, id);
    let text = text
        .replace('{', " { ")
        .replace('}', " } ")
        .replace('"', " ");
    let mut in_list = false;
    let listed = text.split_whitespace().filter(|word| {
        in_list = (in_list || LISTS.contains(word)) && *word != "}";
        in_list
    });
    listed
        .filter_map(|word| word.split('/').next()?.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what keepalived adds on n1, given its `files`, of which `main` is the config.
    fn added(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let found = keepalived_addresses(&folder.path().join("main"), "n1");
        found.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_addresses_that_keepalived_adds_count() {
        let config = "vrrp_instance a {\n unicast_peer { 192.0.2.1 }\n virtual_ipaddress {\n\
                      192.0.2.2/24 dev eth0 ! 192.0.2.3\n # 192.0.2.4\n }\n\
                      virtual_ipaddress_excluded{2001:DB8:0::5}\n}\nvirtual_server 192.0.2.6 80 {}";
        assert_eq!(added(&[("main", config)]), ["192.0.2.2", "2001:db8::5"]);
    }

    #[test]
    fn parameters_conditions_and_includes_hide_no_address() {
        let files = [
            (
                "main",
                "$NET=192.0.2\ninclude \"{a,b}*\" # comment\ninclude main",
            ),
            (
                "a",
                "virtual_ipaddress {\n${NET}.1\n@n1 ${NET}.2\n@n2 ${NET}.3\n}",
            ),
        ];
        assert_eq!(added(&files), ["192.0.2.1", "192.0.2.2"]);
    }
}
