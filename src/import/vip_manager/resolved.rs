//! Tracks which settings are in force and what became of each, so that none can be dropped without
//! a note.

use std::collections::BTreeMap;

use super::settings::Setting;
use crate::import::{Note, Verdict};
use crate::names::ETCD_PASSWORD_FILE;

pub struct Resolved {
    settings: Vec<Setting>,
    /// This maps each present name to the index of the setting in force.
    chosen: BTreeMap<&'static str, usize>,
    /// A setting with no entry here is reported as not carried over.
    remarks: BTreeMap<usize, Vec<(Verdict, String)>>,
}

/// Each list has a setting's present name, and then its older ones.
const NAMES: [&[&str]; 19] = [
    &["ip"],
    &["netmask", "mask"],
    &["interface", "iface"],
    &["trigger-key", "key"],
    &["trigger-value", "nodename", "host"],
    &["manager-type", "hosting-type", "hostingtype"],
    &["dcs-type", "endpoint-type", "type"],
    &["dcs-endpoints", "endpoints", "endpoint"],
    &["etcd-user"],
    &["etcd-password"],
    &["etcd-ca-file"],
    &["etcd-cert-file"],
    &["etcd-key-file"],
    &["consul-token"],
    &["interval"],
    &["retry-after"],
    &["retry-num"],
    &["verbose"],
    &["config"],
];

impl Resolved {
    pub fn new(settings: Vec<Setting>) -> Self {
        let last = |name: &&str| {
            settings
                .iter()
                .rposition(|it| it.key == *name && it.values != Some(Vec::new()))
        };
        let in_force = |names: &[&'static str]| Some((names[0], names.iter().find_map(last)?));
        Self {
            chosen: NAMES.into_iter().filter_map(in_force).collect(),
            settings,
            remarks: BTreeMap::new(),
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(
            self.settings[*self.chosen.get(name)?]
                .values
                .as_ref()?
                .join(","),
        )
    }

    /// Counts the setting as carried over if `read` accepts it.
    pub fn take<T>(&mut self, name: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let value = read(self.text(name)?.trim());
        self.remarks.entry(self.chosen[name]).or_default();
        if value.is_none() {
            self.remark(name, Verdict::NotCarried, "holdfast cannot use this value");
        }
        value
    }

    pub fn remark(&mut self, name: &str, verdict: Verdict, text: &str) {
        self.remarks
            .entry(self.chosen[name])
            .or_default()
            .push((verdict, format!("{name}: {text}")));
    }

    pub fn notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        for (index, setting) in self.settings.iter().enumerate() {
            let name = NAMES
                .iter()
                .find(|names| names.contains(&setting.key.as_str()))
                .map(|names| names[0]);
            let chosen = name.and_then(|name| self.chosen.get(name).copied());
            // Debian's template gives each value under its old name and its new one.
            let repeats = chosen.is_some_and(|it| {
                it != index
                    && self.settings[it].values == setting.values
                    && self.remarks.contains_key(&it)
            });
            let why = match name {
                None => "this is not a setting of vip-manager's".to_owned(),
                Some(name) if setting.values.is_none() => {
                    format!("{name}: its value is not plain text")
                }
                Some(name) if chosen.is_none() => format!("{name}: it is empty"),
                Some(name) if chosen != Some(index) => format!("{name}: another line overrides it"),
                Some(name) => format!("{name}: {}", reason(name)),
            };
            let unused = if repeats {
                Vec::new()
            } else {
                vec![(Verdict::NotCarried, why)]
            };
            let remarks = self.remarks.get(&index).cloned().unwrap_or(unused);
            notes.extend(remarks.into_iter().map(|(verdict, text)| Note {
                place: setting.place.clone(),
                verdict,
                text,
            }));
        }
        notes
    }
}

fn reason(name: &str) -> String {
    match name {
        "etcd-password" => return format!("a secret is never copied; put it in {ETCD_PASSWORD_FILE} on each node"),
        "consul-token" => "a secret is never copied, and holdfast does not use Consul",
        "interval" => "holdfast watches the key, and does not poll",
        "retry-after" | "retry-num" => "holdfast retries by itself",
        "verbose" => "holdfast has one level of logging",
        "config" => "import the file that it names",
        "etcd-cert-file" | "etcd-key-file" => "holdfast needs the absolute paths of both a certificate and its key, and etcd as the store",
        _ => "it has no use without a usable `ip`, or with this dcs-type",
    }
    .to_owned()
}
