//! The doctor checks systemd-networkd, which deletes addresses that are not its own whenever it
//! restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Finding;
use crate::config::model::Vip;
use crate::sys::links;
use crate::sys::service::Unit;
use crate::sys::unit_file;

/// A drop-in in a later folder hides one of its name in an earlier one.
const FOLDERS: [&str; 4] = ["/usr/lib", "/usr/local/lib", "/run", "/etc"];
/// These values of `KeepConfiguration` keep a VIP. `static` does not, because networkd counts an
/// address with a lifetime as dynamic.
const KEEPING: [&str; 8] = ["yes", "y", "true", "t", "on", "1", "dynamic", "dhcp"];

pub fn examine(vips: &[&Vip], me: &str) -> Result<Vec<Finding>> {
    if !Unit::show("systemd-networkd.service")?.has_process() {
        return Ok(Vec::new());
    }
    let parts = vips.iter().flat_map(|vip| &vip.parts);
    let interfaces: BTreeSet<_> = parts.map(|it| it.interface.on(me)).collect();
    let examine = |interface| {
        let index = links::index(interface)?;
        let state = fs::read_to_string(format!("/run/systemd/netif/links/{index}")).ok()?;
        // Only a link that networkd manages has this setting.
        let file = last(&state, "", "NETWORK_FILE")?;
        let file = Path::new(file.trim_matches('"'));
        let name = file.file_name()?.to_str()?;
        judge(interface, name, &with_drop_ins(file, name))
    };
    Ok(interfaces.into_iter().filter_map(examine).collect())
}

/// `texts` are the file and then its drop-ins.
fn judge(interface: &str, file: &str, texts: &[String]) -> Option<Finding> {
    let setting = |text: &String| last(text, "Network", "KeepConfiguration");
    let keeps = texts
        .iter()
        .rev()
        .find_map(setting)
        .is_some_and(|value| KEEPING.contains(&value.to_ascii_lowercase().as_str()));
    (!keeps).then(|| {
        Finding::new(
            "networkd",
            format!(
                "systemd-networkd manages {interface}, and deletes a VIP there whenever it restarts, \
                 as in every upgrade of systemd; holdfast puts it back, but packets are lost"
            ),
            format!(
                "put KeepConfiguration=yes under [Network] in \
                 /etc/systemd/network/{file}.d/holdfast.conf, and run `networkctl reload`"
            ),
        )
    })
}

fn with_drop_ins(file: &Path, name: &str) -> Vec<String> {
    let drop_ins: BTreeMap<_, _> = FOLDERS
        .into_iter()
        .flat_map(|root| ["network", name].map(|name| format!("{root}/systemd/network/{name}.d")))
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flat_map(Iterator::flatten)
        .map(|entry| (entry.file_name(), entry.path()))
        .filter(|(_, path)| path.extension().is_some_and(|end| end == "conf"))
        .collect();
    let paths = [file.to_owned()].into_iter().chain(drop_ins.into_values());
    paths.flat_map(fs::read_to_string).collect()
}

fn last(text: &str, section: &str, key: &str) -> Option<String> {
    let mut settings = unit_file::settings(text).into_iter();
    let found = settings.rfind(|it| it.section == section && it.key == key);
    Some(found?.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deletes(texts: &[&str]) -> bool {
        let texts: Vec<_> = texts.iter().map(ToString::to_string).collect();
        judge("eth0", "lan.network", &texts).is_some()
    }

    #[test]
    fn only_the_last_setting_counts_and_static_is_not_enough() {
        let (yes, no) = (
            "[Network]\n KeepConfiguration = True",
            "[Network]\nKeepConfiguration=static",
        );
        assert!(deletes(&["[Network]\n#KeepConfiguration=yes"]));
        assert!(deletes(&[&format!("{yes}\n{no}")]));
        assert!(deletes(&[yes, no]));
        assert!(!deletes(&[no, yes, "[Link]"]));
    }

    #[test]
    fn a_setting_outside_the_network_section_keeps_nothing() {
        assert!(deletes(&["[Network]\n[Route]\nKeepConfiguration=yes"]));
        assert!(deletes(&["[Network]", "KeepConfiguration=yes"]));
    }
}
