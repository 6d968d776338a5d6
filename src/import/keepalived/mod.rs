//! Converts keepalived.conf. Each sync group becomes a VIP, and so does each instance outside a
//! group.

mod lines;
mod reasons;
mod scripts;
mod tracking;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, ensure};

use super::draft::{Draft, Vip, comment, todo};
use super::secrets::Redactor;
use super::source::{Reader, name_of};
use super::{Note, Options, Place, rules};
use crate::config::limits::{MAX_ADDRESSES, MAX_ENTRIES, MAX_NODES, MAX_VIP_ADDRESSES};
use crate::config::writer;
pub use lines::Lines;
use tracking::Tracker;
use tree::Statement;

struct Converter<'a> {
    draft: Draft,
    redactor: &'a Redactor,
    tracker: Tracker<'a>,
    /// The nodes and VIPs so far have these addresses.
    taken: BTreeSet<IpAddr>,
}

pub const NO_PREFIX: &str =
    "holdfast carries a single address and adds no route to its subnet, so the node needs its own";
const MAX_INSTANCES: usize = 1024;

pub fn convert(
    path: &Path,
    text: &str,
    reader: Reader,
    options: &Options,
) -> Result<(Draft, Vec<Note>)> {
    let Lines {
        lines,
        mut notes,
        secrets,
        ..
    } = Lines::read(path, text, reader, options.id.clone())?;
    let file = name_of(path);
    let root = tree::parse(
        &lines,
        Place {
            file: file.clone(),
            line: None,
        },
    )?;
    let redactor = redactor(&root, secrets, options);
    ensure!(
        redactor.secrets.len() <= MAX_INSTANCES,
        "{file} has more than {MAX_INSTANCES} passwords"
    );
    let blocks = root.all(&["vrrp_instance", "vrrp_sync_group"]).count();
    ensure!(
        blocks <= 2 * MAX_INSTANCES,
        "{file} has more than {} instances and sync groups",
        2 * MAX_INSTANCES
    );

    let mut converter = Converter {
        draft: Draft::default(),
        redactor: &redactor,
        tracker: Tracker::new(&root, &redactor),
        taken: BTreeSet::new(),
    };
    converter.nodes(&root, options);
    for owners in groups(&root) {
        converter.vips(&owners);
        let addresses: usize = converter
            .draft
            .vips
            .iter()
            .map(|vip| vip.addresses.len())
            .sum();
        ensure!(
            addresses <= MAX_ADDRESSES,
            "{file} has more than {MAX_ADDRESSES} virtual addresses"
        );
    }
    root.report(None, &mut notes);
    notes.sort_by_key(|(order, _)| *order);
    Ok((
        converter.draft,
        notes.into_iter().map(|(_, note)| note).collect(),
    ))
}

fn redactor(root: &Statement, mut secrets: BTreeSet<String>, options: &Options) -> Redactor {
    let mut names = BTreeSet::new();
    for pair in root
        .descendants()
        .into_iter()
        .flat_map(|it| it.words.windows(2))
    {
        match pair[0].as_str() {
            "auth_pass" | "password" => secrets.extend([pair[1].clone()]),
            "vrrp_instance" | "vrrp_sync_group" | "interface" | "dev" => {
                names.extend([pair[1].clone()])
            }
            _ => {}
        }
    }
    Redactor {
        secrets,
        names,
        keep_arguments: options.keep_arguments,
    }
}

/// Returns the statements that move together: a sync group followed by its instances, or one
/// instance.
fn groups(root: &Statement) -> Vec<Vec<&Statement>> {
    let named = |keyword| root.all(keyword).filter(|it| it.words.len() == 2);
    let mut free = BTreeMap::new();
    for instance in named(&["vrrp_instance"]) {
        if !std::ptr::eq(
            *free.entry(&instance.words[1]).or_insert(instance),
            instance,
        ) {
            instance.refuse("an earlier instance has this name");
        }
    }
    let mut groups = Vec::new();
    for group in named(&["vrrp_sync_group"]) {
        let mut owners = vec![group];
        for entry in group.entries(&["group"]) {
            entry.carry();
            for name in &entry.words {
                match free.remove(name) {
                    Some(instance) => owners.push(instance),
                    None => entry.refuse(
                        "it names an instance that is not defined, or that is in another group",
                    ),
                }
            }
        }
        groups.push(owners);
    }
    let is_free = |it: &&Statement| {
        free.get(&it.words[1])
            .is_some_and(|first| std::ptr::eq(*first, *it))
    };
    groups.extend(
        named(&["vrrp_instance"])
            .filter(is_free)
            .map(|instance| vec![instance]),
    );
    groups
}

impl<'a> Converter<'a> {
    /// Takes the nodes' addresses from the first instance that has unicast peers.
    fn nodes(&mut self, root: &Statement, options: &Options) {
        let address = |text: &str| text.parse::<IpAddr>().ok().map(|it| it.to_canonical());
        let source = |instance: &Statement| address(instance.get("unicast_src_ip")?.words.get(1)?);
        let mut found = Vec::new();
        if let Some(first) = root
            .all(&["vrrp_instance"])
            .find(|it| it.entries(&["unicast_peer"]).next().is_some())
        {
            found.push(source(first).filter(|&it| rules::allows_address(it)));
            for peer in first
                .entries(&["unicast_peer"])
                .map(|it| address(it.keyword()))
            {
                if found.len() < MAX_NODES
                    && !found.contains(&peer)
                    && peer.is_some_and(rules::allows_address)
                {
                    found.push(peer);
                }
            }
        }
        self.draft.set_nodes(options, &found);
        self.taken
            .extend(self.draft.nodes.iter().filter_map(|node| node.address));
        for instance in root.all(&["vrrp_instance"]) {
            let peers: Vec<_> = instance
                .entries(&["unicast_peer"])
                .map(|it| (it, 0))
                .collect();
            if let Some(list) = instance
                .all(&["unicast_peer"])
                .next()
                .filter(|_| peers.len() + 1 < self.draft.nodes.len())
            {
                list.change("every node is a candidate; narrow that with `candidates`");
            }
            for (statement, at) in peers
                .into_iter()
                .chain(instance.get("unicast_src_ip").map(|it| (it, 1)))
            {
                match statement.words.get(at).and_then(|it| address(it)) {
                    Some(it) if self.taken.contains(&it) && statement.words.len() == at + 1 => {
                        statement.carry()
                    }
                    Some(it) if self.taken.contains(&it) => {
                        statement.change("the options after the address are left out")
                    }
                    _ => statement
                        .refuse("no [[node]] has this address; add one if it is another machine"),
                }
            }
        }
    }

    fn vips(&mut self, owners: &[&'a Statement]) {
        let head = owners[0];
        let instances: Vec<_> = owners
            .iter()
            .copied()
            .filter(|it| it.keyword() == "vrrp_instance")
            .collect();
        let mut parts = Vec::new();
        instances
            .iter()
            .for_each(|instance| self.addresses(instance, &mut parts));
        if parts.is_empty() {
            return owners
                .iter()
                .for_each(|it| it.refuse("it has no address that holdfast can carry"));
        }
        owners.iter().for_each(|it| it.carry());
        let mut comments = vec![comment(&format!("{}, {}", head.keyword(), head.place))];
        if parts.len() > 1 {
            let text = format!(
                "a VIP has one interface and at most 32 addresses, so this is {} VIPs, which can be on different nodes",
                parts.len()
            );
            head.change(&text);
            comments.push(todo(&text));
        }
        let settings = preference(&instances);
        let checks = self.tracker.checks(owners);
        let mut hooks = Vec::new();
        for owner in owners {
            hooks.extend(scripts::hooks(
                owner,
                MAX_ENTRIES - hooks.len(),
                self.redactor,
            ));
        }
        for (interface, addresses) in parts {
            let name = rules::name(&head.words[1], |name| {
                self.draft.vips.iter().any(|vip| vip.name == name)
            });
            let (comments, settings, checks) = (comments.clone(), settings.clone(), checks.clone());
            self.draft.vips.push(Vip {
                name,
                comments,
                addresses,
                interface,
                settings,
                checks,
                hooks: std::mem::take(&mut hooks),
            });
        }
    }

    /// Adds the instance's addresses to `parts`, which are lists for one interface each.
    fn addresses(&mut self, instance: &Statement, parts: &mut Vec<(Option<String>, Vec<IpAddr>)>) {
        let usual = instance.take("interface", |name| {
            rules::allows_interface(name).then(|| name.to_owned())
        });
        for entry in instance.entries(&["virtual_ipaddress", "virtual_ipaddress_excluded"]) {
            // The caller refuses the whole input, so the rest need not be looked at.
            if self.taken.len() > MAX_ADDRESSES + self.draft.nodes.len() {
                return;
            }
            let (text, prefix) = entry
                .keyword()
                .split_once('/')
                .unwrap_or((entry.keyword(), ""));
            let address = text.parse::<IpAddr>().ok().map(|it| it.to_canonical());
            let Some(address) = address.filter(|&it| rules::allows_address(it)) else {
                entry.refuse("this is not a unicast address that holdfast can carry");
                continue;
            };
            if !self.taken.insert(address) {
                entry.refuse("a node or an earlier line already has this address");
                continue;
            }
            entry.carry();
            if !["", if address.is_ipv4() { "32" } else { "128" }].contains(&prefix) {
                entry.change(NO_PREFIX);
            }
            let options = entry.arguments();
            let device = options
                .windows(2)
                .find(|pair| pair[0] == "dev")
                .map(|pair| pair[1]);
            if options.len() > 2 * usize::from(device.is_some()) {
                entry.change("all after the address but `dev` is left out, such as a label, a scope or a second address");
            }
            let interface = match device {
                Some(name) if rules::allows_interface(name) => Some(name.to_owned()),
                Some(_) => {
                    entry.change("holdfast cannot use the name after `dev`");
                    None
                }
                None => usual.clone(),
            };
            match parts
                .iter_mut()
                .find(|(it, all)| *it == interface && all.len() < MAX_VIP_ADDRESSES)
            {
                Some((_, addresses)) => addresses.push(address),
                None => parts.push((interface, vec![address])),
            }
        }
    }
}

/// Returns the failback settings. keepalived preempts unless it has `nopreempt`, and ignores that
/// on an instance that starts as MASTER.
fn preference(instances: &[&Statement]) -> Vec<String> {
    let (mut preempts, mut delay) = (true, 0.0_f64);
    for instance in instances {
        if let Some(priority) = instance.get("priority") {
            priority.change(
                "holdfast prefers nodes in the order of [[node]], or of the VIP's `candidates`",
            );
        }
        let is_master = instance
            .get("state")
            .is_some_and(|it| it.arguments() == ["MASTER"]);
        let choices: Vec<_> = instance
            .all(&["preempt", "nopreempt"])
            .filter(|it| it.words.len() == 1)
            .collect();
        choices.iter().for_each(|it| it.carry());
        match choices.last().filter(|it| it.keyword() == "nopreempt") {
            Some(choice) if is_master => {
                choice.refuse("keepalived ignores it with `state MASTER`, so failback is on")
            }
            Some(_) => preempts = false,
            None => {}
        }
    }
    if !preempts {
        let delays = instances.iter().filter_map(|it| it.get("preempt_delay"));
        delays.for_each(|it| it.refuse("it has no effect with nopreempt"));
        return Vec::new();
    }
    for instance in instances {
        let seconds = instance.take("preempt_delay", |text| {
            text.parse().ok().filter(|it| (0.0..=1000.0).contains(it))
        });
        delay = delay.max(seconds.unwrap_or(0.0));
    }
    vec![
        comment("keepalived preempts here. Without these two lines, the VIP stays where it is."),
        writer::pair("failback", true),
        writer::string("failback_after", format_args!("{}s", delay.abs().ceil())),
    ]
}
