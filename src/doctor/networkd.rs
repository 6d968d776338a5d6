//! The doctor checks systemd-networkd, which deletes addresses, routes and rules that are not its own
//! whenever it restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Finding;
use crate::config::model::{Cluster, Vip};
use crate::sys::routes::Tables;
use crate::sys::service::{Unit, systemctl};
use crate::sys::{links, netlink, unit_file};
use crate::vip::resource::routing::{self, Surroundings};

/// A file in a later folder hides one of its name in an earlier one.
const FOLDERS: [&str; 4] = ["/usr/lib", "/usr/local/lib", "/run", "/etc"];
/// This version calls `dhcp` `dynamic`, keeps rules under `static`, and resets an empty setting.
const RENAMING: u32 = 257;

/// networkd is set up like this.
struct Networkd {
    version: u32,
    manages_routes: bool,
    manages_rules: bool,
    /// These are the links that it manages, by name.
    links: BTreeMap<String, Managed>,
}

struct Managed {
    file: String,
    keep: Keep,
}

/// This is a link's `KeepConfiguration`. A VIP has a lifetime, so networkd counts it as dynamic. Its
/// routes are neither static nor dynamic.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Keep {
    Nothing,
    Static,
    Dynamic,
    All,
}

/// The VIPs put these on a holder. Each link has its primary name.
struct AtStake {
    addresses_on: BTreeSet<String>,
    routes_on: BTreeSet<String>,
    /// A blackhole and a rule are on no link, so any link's setting decides over them.
    has_blackhole: bool,
    has_rules: bool,
}

pub fn examine(cluster: &Cluster, vips: &[&Vip], me: &str) -> Result<Vec<Finding>> {
    if !Unit::show("systemd-networkd.service")?.has_process() {
        return Ok(Vec::new());
    }
    Ok(Networkd::read()?.judge(&AtStake::find(cluster, vips, me)?))
}

impl AtStake {
    fn find(cluster: &Cluster, vips: &[&Vip], me: &str) -> Result<Self> {
        let parts = || vips.iter().flat_map(|vip| &vip.parts);
        let (paths, tables) = (routing::paths(cluster, me), Tables::open()?);
        let surroundings = Surroundings {
            paths: &paths,
            of_vips: &|_| true,
            network: &netlink::network().context("cannot list this node's interfaces")?,
            lookup: |it| tables.lookup(it),
        };
        let own = paths
            .iter()
            .filter(|it| parts().any(|part| part.name == it.vip));
        let routed = Vec::from_iter(own.flat_map(|it| surroundings.links_of(it)));
        Ok(Self {
            addresses_on: parts()
                .map(|it| links::primary_name(it.interface.on(me)))
                .collect(),
            routes_on: routed
                .iter()
                .flatten()
                .map(|it| links::primary_name(it))
                .collect(),
            has_blackhole: routed.contains(&None),
            has_rules: parts().any(|it| !it.rules.is_empty()),
        })
    }
}

impl Networkd {
    fn read() -> Result<Self> {
        let version = systemctl(&["show", "--property=Version", "--value"])?;
        let digits = version
            .split(|it: char| !it.is_ascii_digit())
            .find(|it| !it.is_empty());
        let version = digits.and_then(|it| it.parse().ok());
        let version = version.context("systemd does not say which version it is")?;
        let managed = |link: links::Link| {
            let state =
                fs::read_to_string(format!("/run/systemd/netif/links/{}", link.index)).ok()?;
            // Only a link that networkd manages has this setting.
            let file = values(&[state], "", "NETWORK_FILE").pop()?;
            let path = PathBuf::from(file.trim_matches('"'));
            let file = path.file_name()?.to_str()?.to_owned();
            let texts = with_drop_ins(&path, &["network/network", &format!("network/{file}")]);
            let keep = Keep::of(&texts, version);
            Some((link.names.into_iter().next()?, Managed { file, keep }))
        };
        let file_in = |root: &str| Path::new(root).join("systemd/networkd.conf");
        let mut files = FOLDERS.into_iter().rev().map(file_in);
        // Debian 12 reads the main file only from /etc.
        let main = files.find(|it| version >= RENAMING && it.exists());
        let texts = with_drop_ins(&main.unwrap_or(file_in("/etc")), &["networkd.conf"]);
        let is_on = |key| last_boolean(&values(&texts, "Network", key));
        Ok(Self {
            version,
            manages_routes: is_on("ManageForeignRoutes").unwrap_or(true),
            manages_rules: is_on("ManageForeignRoutingPolicyRules").unwrap_or(true),
            links: netlink::Netlink::open()?
                .links()?
                .into_iter()
                .filter_map(managed)
                .collect(),
        })
    }

    fn judge(&self, stake: &AtStake) -> Vec<Finding> {
        const HARM: &str = "whenever it restarts, as in every upgrade of systemd; \
                            holdfast repairs that, but packets are lost";
        let mut findings = Vec::new();
        let (mut of_routes, mut of_rules) = (Vec::new(), Vec::new());
        for (name, Managed { file, keep }) in &self.links {
            if *keep == Keep::All || name == "lo" && self.version < RENAMING {
                continue;
            }
            // The fix for the address keeps all else that this link would delete.
            if stake.addresses_on.contains(name) && *keep != Keep::Dynamic {
                findings.push(Finding::new(
                    "networkd",
                    format!("systemd-networkd manages {name}, and deletes a VIP there {HARM}"),
                    format!(
                        "put KeepConfiguration=yes under [Network] in \
                         /etc/systemd/network/{file}.d/holdfast.conf, and run `networkctl reload`"
                    ),
                ));
                continue;
            }
            if self.manages_routes && (stake.has_blackhole || stake.routes_on.contains(name)) {
                of_routes.push(name.as_str());
            }
            let keeps_rules = *keep == Keep::Static && self.version >= RENAMING;
            if self.manages_rules && stake.has_rules && !keeps_rules {
                of_rules.push(name.as_str());
            }
        }
        for (links, what, key) in [
            (of_routes, "routes", "ManageForeignRoutes"),
            (of_rules, "rules", "ManageForeignRoutingPolicyRules"),
        ] {
            findings.extend((!links.is_empty()).then(|| {
                Finding::new(
                    "networkd",
                    format!("systemd-networkd manages {}, and so deletes a VIP's {what} {HARM}", links.join(", ")),
                    format!(
                        "put {key}=no under [Network] in /etc/systemd/networkd.conf.d/holdfast.conf; \
                         networkd reads that when it next starts"
                    ),
                )
            }));
        }
        findings
    }
}

impl Keep {
    /// `texts` are a link's file and then its drop-ins. networkd skips a value that it does not know.
    fn of(texts: &[String], version: u32) -> Self {
        let is_renamed = version >= RENAMING;
        let parse = |value: &String| match value.as_str() {
            "" if is_renamed => Some(None),
            "static" => Some(Some(Self::Static)),
            "dhcp" => Some(Some(Self::Dynamic)),
            "dynamic" if is_renamed => Some(Some(Self::Dynamic)),
            "dhcp-on-stop" => Some(Some(Self::Nothing)),
            "dynamic-on-stop" if is_renamed => Some(Some(Self::Nothing)),
            other => boolean(other).map(|it| Some(Self::from(it))),
        };
        let set = values(texts, "Network", "KeepConfiguration")
            .iter()
            .rev()
            .find_map(parse);
        // Older versions of netplan write this for `critical: true`.
        let critical = ["DHCP", "DHCPv4"]
            .map(|it| values(texts, it, "CriticalConnection"))
            .concat();
        let is_critical = last_boolean(&critical) == Some(true);
        set.flatten().unwrap_or(Self::from(is_critical))
    }
}

impl From<bool> for Keep {
    fn from(keeps: bool) -> Self {
        if keeps { Self::All } else { Self::Nothing }
    }
}

/// `stems` name the folders of drop-ins, from systemd's own folder on and with no `.d`.
fn with_drop_ins(file: &Path, stems: &[&str]) -> Vec<String> {
    let drop_ins: BTreeMap<_, _> = FOLDERS
        .into_iter()
        .flat_map(|root| {
            stems
                .iter()
                .map(move |stem| format!("{root}/systemd/{stem}.d"))
        })
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flat_map(Iterator::flatten)
        .map(|entry| (entry.file_name(), entry.path()))
        .filter(|(_, path)| path.extension().is_some_and(|end| end == "conf"))
        .collect();
    let paths = [file.to_owned()].into_iter().chain(drop_ins.into_values());
    paths.flat_map(fs::read_to_string).collect()
}

fn values(texts: &[String], section: &str, key: &str) -> Vec<String> {
    let settings = texts.iter().flat_map(|it| unit_file::settings(it));
    let found = settings.filter(|it| it.section == section && it.key == key);
    found.map(|it| it.value).collect()
}

fn last_boolean(values: &[String]) -> Option<bool> {
    values.iter().rev().find_map(|it| boolean(it))
}

fn boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" | "t" | "on" | "1" => Some(true),
        "no" | "n" | "false" | "f" | "off" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(version: u32, values: &[&str]) -> Keep {
        let text = |it| format!("[Network]\n KeepConfiguration = {it}");
        Keep::of(&Vec::from_iter(values.iter().map(text)), version)
    }

    #[test]
    fn the_last_value_that_the_version_knows_counts() {
        assert_eq!(keep(252, &["static", "True"]), Keep::All);
        assert_eq!(keep(252, &["dynamic"]), Keep::Nothing);
        assert_eq!(keep(252, &["yes", "dynamic", ""]), Keep::All);
        assert_eq!(keep(257, &["yes", "dynamic"]), Keep::Dynamic);
        assert_eq!(keep(257, &["dhcp", "Static"]), Keep::Dynamic);
        assert_eq!(keep(257, &["yes", ""]), Keep::Nothing);
    }

    #[test]
    fn a_setting_outside_the_network_section_keeps_nothing() {
        let of =
            |texts: &[&str]| Keep::of(&Vec::from_iter(texts.iter().map(ToString::to_string)), 257);
        assert_eq!(
            of(&["[Network]\n[Route]\nKeepConfiguration=yes"]),
            Keep::Nothing
        );
        assert_eq!(of(&["[Network]", "KeepConfiguration=yes"]), Keep::Nothing);
        assert_eq!(of(&["[DHCP]\nCriticalConnection=true"]), Keep::All);
    }

    #[test]
    fn a_second_link_deletes_rules_and_blackholes_but_no_route_of_another_link() {
        let fixes = |version, keep, has_blackhole| {
            let managed = |name: &str, keep| {
                (
                    name.to_owned(),
                    Managed {
                        file: String::new(),
                        keep,
                    },
                )
            };
            let networkd = Networkd {
                version,
                manages_routes: true,
                manages_rules: true,
                links: [managed("eth0", Keep::All), managed("eth1", keep)].into(),
            };
            let stake = AtStake {
                addresses_on: ["eth0".to_owned()].into(),
                routes_on: ["eth0".to_owned()].into(),
                has_blackhole,
                has_rules: true,
            };
            let fixes = networkd
                .judge(&stake)
                .into_iter()
                .map(|it| it.fix)
                .collect::<String>();
            ["Routes=no", "Rules=no"].map(|it| fixes.contains(it))
        };
        assert_eq!(fixes(252, Keep::Static, false), [false, true]);
        assert_eq!(fixes(257, Keep::Static, true), [true, false]);
        assert_eq!(fixes(257, Keep::All, true), [false, false]);
    }
}
