//! Converts the settings of vip-manager 1 to 5, which has one address that follows Patroni's
//! leader.

mod etcd;
mod leader;
mod resolved;
pub mod settings;

use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::draft::{Draft, Interfaces, Vip, todo};
use super::roster::{Clues, Roster};
use super::{Effect, Note, Options, network};
use crate::config::model::Address;
use crate::config::{addresses, values};
use resolved::Resolved;
use settings::Setting;

/// Converts the settings of each node, which come with the name of their file.
pub fn convert(inputs: Vec<(Rc<str>, Vec<Setting>)>, options: &Options) -> Result<Draft> {
    let (mut clues, mut nodes) = (Vec::new(), Vec::new());
    for (file, settings) in inputs {
        let resolved = Resolved::new(settings);
        let asks_patroni = resolved.text("dcs-type").as_deref() == Some("patroni");
        clues.push(Clues {
            file,
            name: resolved.text("trigger-value").filter(|_| !asks_patroni),
            address: asks_patroni
                .then(|| leader::own_address(&resolved))
                .flatten(),
            ..Clues::default()
        });
        nodes.push(resolved);
    }
    for (other, clue) in nodes.iter().zip(&clues) {
        ensure!(
            other.text("ip") == nodes[0].text("ip"),
            "{} and {} differ in `ip`\n  fix: give one file for each node of one Patroni cluster",
            clues[0].file,
            clue.file
        );
    }
    let mut draft = Draft::new(Roster::new(&clues, options)?);
    let vip = vip(&mut nodes, &mut draft);
    draft.vips.extend(vip);
    let (first, others) = nodes.split_at_mut(1);
    others.iter_mut().for_each(|it| it.follow(&first[0]));
    draft.notes.extend(nodes.iter().flat_map(Resolved::notes));
    Ok(draft)
}

fn vip(nodes: &mut [Resolved], draft: &mut Draft) -> Option<Vip> {
    let net = address(&mut nodes[0], &draft.roster)?;
    let mut candidates = [&draft.roster.owners[..], &draft.roster.unseen].concat();
    candidates.sort();
    let interface = interfaces(nodes, &candidates, draft);
    let first = &mut nodes[0];
    let mut comments = Vec::new();
    if first.take("manager-type", |text| Some(text == "basic")) == Some(false) {
        let text = "holdfast only adds the address to the interface; call the provider's API from a [[vip.hook]]";
        first.change("manager-type", Effect::Unusable, text);
        comments.push(todo(text));
    }
    let store = first.take("dcs-type", |text| {
        ["etcd", "etcd3", "consul", "patroni"]
            .into_iter()
            .find(|it| *it == text)
    });
    let check = match store {
        Some("patroni") => leader::rest_api(nodes),
        Some("consul") => leader::in_place_of_consul(first),
        _ => {
            draft.etcd = etcd::settings(first);
            leader::key(nodes, draft)
        }
    };
    Some(Vip {
        name: "postgres".into(),
        comments,
        addresses: vec![Address { net, label: None }],
        interface,
        candidates,
        checks: vec![check],
        ..Vip::default()
    })
}

fn address(resolved: &mut Resolved, roster: &Roster) -> Option<IpNet> {
    let ip = resolved.take("ip", |text| {
        let ip = addresses::address(&text.parse::<IpAddr>().ok()?.to_string()).ok()?;
        (!roster.has_address(ip)).then_some(ip)
    })?;
    let net = resolved.take("netmask", |text| {
        let length = match (text, ip) {
            // vip-manager then takes the mask of the address's class.
            ("-1" | "0", IpAddr::V4(ip)) => match ip.octets()[0] {
                ..128 => "8",
                128..192 => "16",
                _ => "24",
            },
            _ => text,
        };
        network::parse(&format!("{ip}/{length}"))
            .filter(|it| addresses::vip_address(&it.to_string()).is_ok())
    });
    Some(net.unwrap_or(IpNet::from(ip)))
}

fn interfaces(nodes: &mut [Resolved], candidates: &[usize], draft: &mut Draft) -> Interfaces {
    let roster = &draft.roster;
    let mut names = Vec::new();
    for (resolved, &node) in nodes.iter_mut().zip(&roster.owners) {
        let name = resolved.take("interface", |text| values::interface(text).ok());
        if let (None, Some(file)) = (&name, &roster.nodes[node].file) {
            let text = "it has no `interface` that holdfast can use";
            draft.notes.push(Note::about(file, Effect::Unusable, text));
        }
        names.push(name);
    }
    let of = |node: &usize| {
        let input = roster.owners.iter().position(|it| it == node);
        (
            roster.nodes[*node].name.clone(),
            names[input.unwrap_or(0)].clone(),
        )
    };
    Interfaces(candidates.iter().map(of).collect())
}
