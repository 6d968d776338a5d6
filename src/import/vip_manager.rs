//! vip-manager 1 to 3: one address, which follows Patroni's leader.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::draft::{Draft, PLACEHOLDER, Table, Vip, comment, list, todo};
use super::settings::Setting;
use super::{Note, Options, Verdict, rules};
use crate::config::limits::MAX_ENDPOINTS;
use crate::config::{host_of, is_loopback, quote};

struct Converter {
    settings: Vec<Setting>,
    /// The setting in force, by its present name.
    chosen: BTreeMap<&'static str, usize>,
    /// A setting with no entry here is reported as not carried over.
    remarks: BTreeMap<usize, Vec<(Verdict, String)>>,
}

/// Each setting's name, then its older ones.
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
const PASSWORD_FILE: &str = "/etc/holdfast/etcd-password";

pub fn convert(settings: Vec<Setting>, options: &Options) -> (Draft, Vec<Note>) {
    let mut converter = Converter {
        settings,
        chosen: BTreeMap::new(),
        remarks: BTreeMap::new(),
    };
    for names in NAMES {
        let last = |name: &&str| {
            converter
                .settings
                .iter()
                .rposition(|it| it.key == *name && it.values != Some(Vec::new()))
        };
        converter
            .chosen
            .extend(names.iter().find_map(last).map(|index| (names[0], index)));
    }
    let mut draft = Draft::default();
    draft.set_nodes(options, &[]);
    let vip = converter.vip(&mut draft);
    draft.vips.extend(vip);
    (draft, converter.notes())
}

impl Converter {
    fn vip(&mut self, draft: &mut Draft) -> Option<Vip> {
        let is_free = |address| draft.nodes.iter().all(|node| node.address != Some(address));
        let address = self.take("ip", |text| {
            let address = text.parse::<IpAddr>().ok()?.to_canonical();
            (rules::allows_address(address) && is_free(address)).then_some(address)
        })?;
        let interface = self.take("interface", |text| {
            rules::allows_interface(text).then(|| text.to_owned())
        });
        if self.take("netmask", |text| {
            Some(text == if address.is_ipv4() { "32" } else { "128" })
        }) == Some(false)
        {
            self.remark("netmask", Verdict::Changed, super::keepalived::NO_PREFIX);
        }
        let mut comments = Vec::new();
        if self.take("manager-type", |text| Some(text == "basic")) == Some(false) {
            let text = "holdfast only adds the address to the interface; call the provider's API from a [[vip.hook]]";
            self.remark("manager-type", Verdict::NotCarried, text);
            comments.push(todo(text));
        }
        let store = self.take("dcs-type", |text| {
            ["etcd", "consul", "patroni"]
                .into_iter()
                .find(|it| *it == text)
        });
        let check = match store {
            None | Some("etcd") => {
                draft.etcd = self.etcd();
                self.leader_key(draft)
            }
            Some(store) => self.rest_api(store == "patroni"),
        };
        Some(Vip {
            name: "postgres".into(),
            comments,
            addresses: vec![address],
            interface,
            settings: Vec::new(),
            checks: vec![check],
            hooks: Vec::new(),
        })
    }

    fn leader_key(&mut self, draft: &Draft) -> Table {
        let is_line = |text: &str| rules::allows_check(&format!("etcd_key = {}", quote(text)));
        let mut lines = vec!["name = \"leader\"".to_owned()];
        lines.push(
            match self.take("trigger-key", |text| is_line(text).then(|| quote(text))) {
                Some(key) => format!("etcd_key = {key}"),
                None => format!(
                    "etcd_key = \"/service/{PLACEHOLDER}/leader\"  {}",
                    todo("Patroni's namespace and scope")
                ),
            },
        );
        let value = self.take("trigger-value", |text| {
            is_line(text).then(|| text.to_owned())
        });
        if let Some(value) = value.filter(|value| {
            draft
                .nodes
                .iter()
                .all(|node| node.name.as_ref() != Some(value))
        }) {
            let text =
                "each node's name in Patroni goes in `values`, unless it is the node's host name";
            self.remark("trigger-value", Verdict::Changed, text);
            let line = format!(
                "values = {{ {} = {} }}",
                quote(&draft.node_name(0)),
                quote(&value)
            );
            // Which of the nodes that were named this one is, is not known.
            lines.extend([
                todo(text),
                if draft.nodes[0].name.is_some() {
                    comment(&line)
                } else {
                    line
                },
            ]);
        }
        let comments = vec![comment(
            "The VIP follows Patroni's leader. Patroni must use `etcd3:`, as keys of API v2 are not seen.",
        )];
        Table {
            comments,
            lines,
            unfinished: false,
        }
    }

    fn rest_api(&mut self, is_patroni: bool) -> Table {
        let mut comments = vec![comment(
            "The VIP follows the leader, as the local Patroni's REST API tells it.",
        )];
        let (mut base, mut path, mut status) = (None, None, None);
        if is_patroni {
            let is_page = |url: &str| {
                !url.contains(['?', ',']) && rules::allows_check(&format!("http = {}", quote(url)))
            };
            base = self.take("dcs-endpoints", |url| {
                let host = url
                    .parse::<hyper::Uri>()
                    .ok()?
                    .host()?
                    .trim_matches(['[', ']'])
                    .to_owned();
                (is_page(url) && is_loopback(&host)).then(|| url.trim_end_matches('/').to_owned())
            });
            path = self.take("trigger-key", |path| {
                (path.starts_with('/') && is_page(&format!("http://localhost{path}")))
                    .then(|| path.to_owned())
            });
            status = self.take("trigger-value", |text| {
                text.parse().ok().filter(|it| (100..600).contains(it))
            });
        } else {
            let text = "holdfast reads only etcd, so its check asks Patroni's REST API instead";
            self.remark("dcs-type", Verdict::Changed, text);
        }
        if base.is_none() {
            comments.push(todo(
                "check that every node's Patroni answers plain HTTP at this address.",
            ));
        }
        comments.push(todo(
            "holdfast needs an etcd cluster of its own on the nodes, or [etcd] endpoints.",
        ));
        let url = base.unwrap_or_else(|| "http://127.0.0.1:8008".into())
            + path.as_deref().unwrap_or("/leader");
        let mut lines = vec![
            "name = \"leader\"".into(),
            format!("http = {}", quote(&url)),
            format!("status = {}", status.unwrap_or(200_u16)),
        ];
        let interval = self.take("interval", |text| {
            text.parse().ok().filter(|it| (50..=3_600_000).contains(it))
        });
        lines.extend(interval.map(|it: u32| format!("interval = \"{it}ms\"")));
        lines.extend(["rise = 1", "fall = 1", "restart_grace = 0"].map(String::from));
        Table {
            comments,
            lines,
            unfinished: false,
        }
    }

    fn etcd(&mut self) -> Vec<String> {
        let file = |text: &str| {
            rules::allows_etcd(&format!("ca_file = {}", quote(text))).then(|| quote(text))
        };
        let mut lines = Vec::from_iter(
            self.take("etcd-ca-file", file)
                .map(|it| format!("ca_file = {it}")),
        );
        if ["etcd-cert-file", "etcd-key-file"]
            .iter()
            .all(|name| self.text(name).as_deref().and_then(file).is_some())
        {
            lines.extend(
                self.take("etcd-cert-file", file)
                    .map(|it| format!("cert_file = {it}")),
            );
            lines.extend(
                self.take("etcd-key-file", file)
                    .map(|it| format!("key_file = {it}")),
            );
        }
        let has_tls = !lines.is_empty();
        if has_tls {
            lines.insert(
                0,
                comment("The group holdfast must be able to read these files."),
            );
        }
        let login = |user: &str| {
            let login = format!(
                "user = {}\npassword_file = \"{PASSWORD_FILE}\"",
                quote(user)
            );
            // etcdctl takes "user:password".
            (!user.contains(':') && rules::allows_etcd(&login)).then_some(login)
        };
        if let Some(login) = self.take("etcd-user", login) {
            lines.push(todo("put the password in this file on each node, and let the user write under /holdfast/."));
            lines.push(login);
        }
        self.endpoints(has_tls).into_iter().chain(lines).collect()
    }

    fn endpoints(&mut self, has_tls: bool) -> Option<String> {
        const NAME: &str = "dcs-endpoints";
        let listed = self.take(NAME, |text| Some(text.to_owned()))?;
        let secure = has_tls || listed.contains("https://");
        let mut urls = Vec::new();
        for (index, text) in listed
            .split([',', ' '])
            .filter(|it| !it.is_empty())
            .enumerate()
        {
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
            // A comma in a password would make parts of it look like endpoints.
            let is_torn = listed.contains('@') && !text.contains("://");
            let problem = match scheme {
                _ if is_torn || !rules::allows_etcd(&format!("endpoints = [{}]", quote(&url))) => {
                    "is not an etcd URL"
                }
                "http" if secure => "is not encrypted, and holdfast does not mix that with TLS",
                _ if urls.len() == MAX_ENDPOINTS => "is past the limit of 64",
                _ => "",
            };
            if !problem.is_empty() {
                self.remark(
                    NAME,
                    Verdict::NotCarried,
                    &format!("endpoint {} {problem}", index + 1),
                );
            } else if !urls.contains(&url) {
                urls.push(url);
            }
        }
        if listed.contains('@') {
            self.remark(
                NAME,
                Verdict::Changed,
                "the login in a URL is left out; set `user` and `password_file` in [etcd]",
            );
        }
        match &urls[..] {
            [] => None,
            [url] if is_loopback(host_of(url)) && secure == has_tls => {
                self.remark(
                    NAME,
                    Verdict::Changed,
                    "holdfast uses the member on every node, so that it outlives the local one",
                );
                url.rsplit(':')
                    .next()
                    .and_then(|it| it.parse::<u16>().ok())
                    .map(|port| format!("port = {port}"))
            }
            _ => Some(format!("endpoints = {}", list(&urls))),
        }
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(
            self.settings[*self.chosen.get(name)?]
                .values
                .as_ref()?
                .join(","),
        )
    }

    /// Counts the setting as carried over if `read` accepts it.
    fn take<T>(&mut self, name: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let value = read(self.text(name)?.trim());
        self.remarks.entry(self.chosen[name]).or_default();
        if value.is_none() {
            self.remark(name, Verdict::NotCarried, "holdfast cannot use this value");
        }
        value
    }

    fn remark(&mut self, name: &str, verdict: Verdict, text: &str) {
        self.remarks
            .entry(self.chosen[name])
            .or_default()
            .push((verdict, format!("{name}: {text}")));
    }

    fn notes(&self) -> Vec<Note> {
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
        "etcd-password" => return format!("a secret is never copied; put it in {PASSWORD_FILE} on each node"),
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
