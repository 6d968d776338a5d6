//! Writes a draft as commented TOML. No other part of an import knows the config's syntax.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use toml_writer::WriteTomlValue;

use super::draft::{Annotation, Check, Command, Draft, Etcd, Interfaces, Test, Vip, todo};
use super::roster::Roster;
use super::{Options, takeover_advice};
use crate::config::model::Address;
use crate::config::writer::{self, Quoted};
use crate::config::{PLACEHOLDER, Tls, addresses};
use crate::names::ETCD_PASSWORD_FILE;

#[derive(Default)]
struct Toml {
    lines: Vec<String>,
}

pub fn render(draft: &Draft, origin: &str, options: &Options) -> String {
    let mut out = Toml::default();
    out.comment(&format!("Imported from {origin}."));
    out.comment("Compare it with the report of `holdfast import`, then run `holdfast validate`.");
    out.table("[package]", &[]);
    let meaning = "the packages are NAME-overlay-vip and NAME-overlay-etcd";
    out.asked("name", options.name.as_ref(), PLACEHOLDER, meaning);
    out.string("version", Some("1.0.0"));
    let (example, meaning) = ("Change Me <change-me@example.org>", "who looks after them");
    out.asked("maintainer", options.maintainer.as_ref(), example, meaning);
    out.lines.push(String::new());
    out.comment(&takeover_advice());
    out.nodes(draft);
    if draft.etcd != Etcd::default() {
        out.etcd(&draft.etcd);
    }
    for vip in &draft.vips {
        out.vip(vip, &draft.roster);
        out.entries(vip);
    }
    out.lines.join("\n") + "\n"
}

impl Toml {
    fn nodes(&mut self, draft: &Draft) {
        let mut comments = vec![
            "Most preferred first, unless a VIP has `candidates`. Each runs an etcd member, unless [etcd] lists endpoints.".into(),
        ];
        comments.extend(draft.lacks_quorum().then(|| todo(
            "etcd needs three members to outlive one; add a [[node]] or an [[etcd.witness]], or set `tiebreaker`.",
        )));
        for node in &draft.roster.nodes {
            comments.extend(node.file.iter().map(|it| format!("The node of {it}.")));
            self.table("[[node]]", &std::mem::take(&mut comments));
            let name = node.is_named.then_some(&node.name);
            let meaning = "its host name, here and wherever else this name stands";
            self.asked("name", name, &node.name, meaning);
            self.asked("address", node.address, PLACEHOLDER, "its own address");
        }
    }

    fn etcd(&mut self, etcd: &Etcd) {
        self.table("[etcd]", &[]);
        self.strings("endpoints", etcd.endpoints.iter().flatten());
        self.value("port", etcd.port);
        if etcd.tls.is_some() {
            self.comment("The group holdfast must be able to read these files.");
            self.tls(["ca_file", "cert_file", "key_file"], etcd.tls.as_ref());
        }
        if etcd.user.is_some() {
            self.comment(&todo("put the password in this file on each node, and let the user write under /holdfast/."));
            self.string("user", etcd.user.as_ref());
            self.string("password_file", Some(ETCD_PASSWORD_FILE));
        }
    }

    fn vip(&mut self, vip: &Vip, roster: &Roster) {
        self.table("[[vip]]", &vip.comments);
        self.string("name", Some(&vip.name));
        self.strings("addresses", &vip.addresses);
        self.interface(&vip.interface);
        self.string("follows", vip.follows.as_ref());
        let label = |it: &Address| Some((it.net.addr(), it.label.clone()?));
        self.map("labels", vip.addresses.iter().filter_map(label));
        self.string("mac", vip.mac);
        self.seconds("debounce", vip.debounce);
        if !vip.candidates.iter().copied().eq(0..roster.nodes.len()) {
            let names = vip.candidates.iter().map(|&at| &roster.nodes[at].name);
            self.strings("candidates", names);
        }
        if vip.failback.is_some() {
            self.comment(
                "keepalived preempts here. Without these two lines, the VIP stays where it is.",
            );
            self.value("failback", Some(true));
            self.seconds("failback_after", vip.failback);
        }
        self.strings("run", &vip.run);
        if vip.follows.is_none() {
            self.comment("services = [\"NAME.service\"]  # these stop only after the VIP has left");
        }
    }

    fn entries(&mut self, vip: &Vip) {
        for route in &vip.routes {
            self.table("[[vip.route]]", &[]);
            let to = route.to.map_or("default".into(), addresses::spell);
            self.string("to", Some(to));
            self.string("via", route.via);
            self.string("source", route.source);
            self.value("blackhole", route.blackhole.then_some(true));
            self.value("metric", route.metric);
            self.value("table", route.table);
            route.interface.iter().for_each(|it| self.interface(it));
        }
        for rule in &vip.rules {
            self.table("[[vip.rule]]", &[]);
            self.string("from", rule.from.map(addresses::spell));
            self.string("to", rule.to.map(addresses::spell));
            self.value("fwmark", rule.fwmark);
            self.string("iif", rule.iif.as_ref());
            self.string("oif", rule.oif.as_ref());
            self.value("table", rule.table);
            self.value("priority", rule.priority);
        }
        for check in &vip.checks {
            self.lines.push(String::new());
            self.annotated(&check.annotation, |out| out.check(check));
        }
        for hook in &vip.hooks {
            self.lines.push(String::new());
            self.annotated(&hook.annotation, |out| {
                out.lines.push("[[vip.hook]]".into());
                out.string("on", Some(hook.on));
                // keepalived calls a script once, whatever its exit status.
                out.value("retries", hook.on.is_retried().then_some(0));
                out.command(&hook.command);
            });
        }
    }

    fn check(&mut self, check: &Check) {
        let pace = &check.pace;
        self.lines.push("[[vip.check]]".into());
        self.string("name", Some(&check.name));
        match &check.test {
            Test::Unit(unit) => self.string("unit", Some(unit)),
            Test::Tcp(socket) => self.string("tcp", Some(socket)),
            Test::Link(name) => self.string("link", Some(name)),
            Test::Neighbour(address) => self.string("neighbour", Some(address)),
            Test::Command(command) => self.command(command),
            Test::EtcdKey(it) => {
                let example = format!("/service/{PLACEHOLDER}/leader");
                let meaning = "Patroni's namespace and scope";
                self.asked("etcd_key", it.key.as_ref(), &example, meaning);
                self.annotated(&it.on_values, |out| out.map("values", &it.values));
            }
            Test::Http(it) => {
                self.string("http", Some(&it.url));
                self.value("status", Some(it.status));
                self.string("interval", it.interval_ms.map(|it| format!("{it}ms")));
                for (key, value) in [("rise", 1), ("fall", 1), ("restart_grace", 0)] {
                    self.value(key, Some(value));
                }
                self.tls(["ca", "cert", "key"], it.tls.as_ref());
            }
        }
        self.seconds("interval", pace.interval);
        self.seconds("timeout", pace.timeout);
        self.value("rise", pace.rise);
        self.value("fall", pace.fall);
        self.value("soft", check.weight.map(|_| true));
        self.value("weight", check.weight);
    }

    fn command(&mut self, command: &Command) {
        self.strings("command", &command.words);
        if let Some(account) = &command.account {
            self.string("user", Some(&account.user));
            self.string("group", account.group.as_ref());
        }
    }

    fn tls(&mut self, keys: [&str; 3], tls: Option<&Tls>) {
        let Some(tls) = tls else { return };
        let (certificate, key) = tls.identity.clone().unzip();
        for (key, path) in keys.into_iter().zip([&tls.ca_file, &certificate, &key]) {
            self.string(key, path.as_ref().map(|it| it.display()));
        }
    }

    fn interface(&mut self, Interfaces(all): &Interfaces) {
        let name = |it: &Option<String>| it.clone().unwrap_or(PLACEHOLDER.into());
        match all.iter().all(|it| it.1 == all[0].1) {
            true => self.string("interface", Some(name(&all[0].1))),
            false => self.map("interface", all.iter().map(|it| (&it.0, name(&it.1)))),
        }
        if all.iter().any(|it| it.1.is_none()) {
            self.mark("the interface to carry them on");
        }
    }

    fn table(&mut self, header: &str, comments: &[String]) {
        self.lines.push(String::new());
        comments.iter().for_each(|it| self.comment(it));
        self.lines.push(header.into());
    }

    fn annotated(&mut self, annotation: &Annotation, write: impl FnOnce(&mut Self)) {
        annotation.comments.iter().for_each(|it| self.comment(it));
        let first = self.lines.len();
        write(self);
        if annotation.is_unfinished {
            for line in self.lines.split_off(first) {
                self.comment(&line);
            }
        }
    }

    fn comment(&mut self, text: &str) {
        let text = text.replace(char::is_control, " ");
        self.lines.push(format!("# {text}"));
    }

    /// Asks the operator, at the end of the last line, for what `meaning` says.
    fn mark(&mut self, meaning: &str) {
        if let Some(line) = self.lines.last_mut() {
            *line += &format!("  # {}", todo(meaning));
        }
    }

    /// Writes `value`, or else `example` with a mark.
    fn asked(&mut self, key: &str, value: Option<impl Display>, example: &str, meaning: &str) {
        if value.is_some() {
            return self.string(key, value);
        }
        self.string(key, Some(example));
        self.mark(meaning);
    }

    /// This and the methods below write no line for a value that is absent or empty.
    fn value(&mut self, key: &str, value: Option<impl WriteTomlValue>) {
        self.lines.extend(value.map(|it| writer::pair(key, it)));
    }

    fn string(&mut self, key: &str, value: Option<impl Display>) {
        self.value(key, value.map(Quoted));
    }

    fn seconds(&mut self, key: &str, value: Option<Duration>) {
        let seconds = value.map(|it| it.as_millis() as f64 / 1000.0);
        self.string(key, seconds.map(|it| format!("{it}s")));
    }

    fn strings(&mut self, key: &str, values: impl IntoIterator<Item: Display>) {
        let list = Vec::from_iter(values.into_iter().map(Quoted));
        self.value(key, (!list.is_empty()).then_some(list));
    }

    fn map<K: Display, V: Display>(&mut self, key: &str, all: impl IntoIterator<Item = (K, V)>) {
        let entry = |(name, value): (K, V)| (name.to_string(), Quoted(value));
        let map = BTreeMap::from_iter(all.into_iter().map(entry));
        self.value(key, (!map.is_empty()).then_some(map));
    }
}
