//! Tracks which settings are in force and what became of each, so that none can be dropped without
//! a note.

use std::collections::BTreeMap;

use super::settings::Setting;
use crate::import::{Effect, Note, Treatment};
use crate::names::ETCD_PASSWORD_FILE;

pub struct Resolved {
    settings: Vec<Setting>,
    /// Maps each present name to the index of the setting in force.
    chosen: BTreeMap<&'static str, usize>,
    /// A setting with no entry here is reported as not carried over.
    remarks: BTreeMap<usize, Vec<Note>>,
}

/// Each list has a setting's present name, and then its older ones.
const NAMES: [&[&str]; 20] = [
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
    &["log-file"],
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
        let values = &self.settings[*self.chosen.get(name)?].values;
        Some(values.as_ref()?.join(","))
    }

    /// Counts the setting as carried over if `read` accepts it.
    pub fn take<T>(&mut self, name: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let value = read(self.text(name)?.trim());
        self.remarks.entry(self.chosen[name]).or_default();
        if value.is_none() {
            self.refuse(name, "holdfast cannot use this value");
        }
        value
    }

    /// Notes a setting that is carried over in another form.
    pub fn change(&mut self, name: &str, effect: Effect, text: &str) {
        self.remark(name, Treatment::Changed, effect, text);
    }

    /// Leaves a setting out, and its behaviour with it.
    pub fn refuse(&mut self, name: &str, text: &str) {
        self.remark(name, Treatment::NotCarried, Effect::Differs, text);
    }

    /// Counts as carried over each setting that `first`, another node's, has dealt with.
    pub fn follow(&mut self, first: &Self) {
        for (name, index) in self.chosen.clone() {
            let is_used = first
                .chosen
                .get(name)
                .is_some_and(|it| first.remarks.contains_key(it));
            if self.remarks.contains_key(&index) || (!is_used && first.chosen.contains_key(name)) {
                continue;
            }
            self.remarks.entry(index).or_default();
            if self.text(name) != first.text(name) {
                self.refuse(
                    name,
                    "the first file has another value, which now holds for every node",
                );
            }
        }
    }

    fn remark(&mut self, name: &str, treatment: Treatment, effect: Effect, text: &str) {
        let (index, text) = (self.chosen[name], format!("{name}: {text}"));
        let note = Note::new(&self.settings[index].place, treatment, effect, &text);
        self.remarks.entry(index).or_default().push(note);
    }

    pub fn notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        let password =
            format!("a secret is never copied; put it in {ETCD_PASSWORD_FILE} on each node");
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
            let (effect, why) = match name {
                None => (Effect::Same, "this is not a setting of vip-manager's"),
                _ if setting.values.is_none() => (Effect::Differs, "its value is not plain text"),
                _ if chosen.is_none() => (Effect::Same, "it is empty"),
                _ if chosen != Some(index) => (Effect::Same, "another line overrides it"),
                Some("etcd-password") => (Effect::Same, &*password),
                Some(name) => (effect(name), reason(name)),
            };
            let why = name.map_or(why.to_owned(), |name| format!("{name}: {why}"));
            let unused = Note::new(&setting.place, Treatment::NotCarried, effect, &why);
            match self.remarks.get(&index) {
                Some(remarks) => notes.extend_from_slice(remarks),
                None => notes.extend((!repeats).then_some(unused)),
            }
        }
        notes
    }
}

/// Returns what comes of leaving a setting out.
fn effect(name: &str) -> Effect {
    match name {
        "config" => Effect::Unusable,
        "log-file" | "etcd-cert-file" | "etcd-key-file" => Effect::Differs,
        _ => Effect::Same,
    }
}

fn reason(name: &str) -> &'static str {
    match name {
        "consul-token" => "a secret is never copied, and holdfast does not use Consul",
        "interval" => "holdfast watches the key, and does not poll",
        "retry-after" | "retry-num" => "holdfast retries by itself",
        "verbose" => "holdfast has one level of logging",
        "log-file" => "holdfast logs to the journal",
        "config" => "import the file that it names",
        "etcd-cert-file" | "etcd-key-file" => {
            "holdfast needs the absolute paths of both a certificate and its key, and a connection with TLS"
        }
        _ => "it has no use without a usable `ip`, or with this dcs-type",
    }
}
