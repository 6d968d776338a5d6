//! Converts the settings of vip-manager 1 to 3, which has one address that follows Patroni's
//! leader.

mod etcd;
mod resolved;
pub mod settings;

use std::net::IpAddr;

use super::draft::{Draft, PLACEHOLDER, Table, Vip, comment, setting, todo};
use super::{Note, Options, Verdict, rules};
use crate::config::{is_loopback, writer};
use resolved::Resolved;
use settings::Setting;

pub fn convert(settings: Vec<Setting>, options: &Options) -> (Draft, Vec<Note>) {
    let mut resolved = Resolved::new(settings);
    let mut draft = Draft::default();
    draft.set_nodes(options, &[]);
    let vip = vip(&mut resolved, &mut draft);
    draft.vips.extend(vip);
    (draft, resolved.notes())
}

fn vip(resolved: &mut Resolved, draft: &mut Draft) -> Option<Vip> {
    let is_free = |address| draft.nodes.iter().all(|node| node.address != Some(address));
    let address = resolved.take("ip", |text| {
        let address = text.parse::<IpAddr>().ok()?.to_canonical();
        (rules::allows_address(address) && is_free(address)).then_some(address)
    })?;
    let interface = resolved.take("interface", |text| {
        rules::allows_interface(text).then(|| text.to_owned())
    });
    if resolved.take("netmask", |text| {
        Some(text == if address.is_ipv4() { "32" } else { "128" })
    }) == Some(false)
    {
        resolved.remark("netmask", Verdict::Changed, super::keepalived::NO_PREFIX);
    }
    let mut comments = Vec::new();
    if resolved.take("manager-type", |text| Some(text == "basic")) == Some(false) {
        let text = "holdfast only adds the address to the interface; call the provider's API from a [[vip.hook]]";
        resolved.remark("manager-type", Verdict::NotCarried, text);
        comments.push(todo(text));
    }
    let store = resolved.take("dcs-type", |text| {
        ["etcd", "consul", "patroni"]
            .into_iter()
            .find(|it| *it == text)
    });
    let check = match store {
        None | Some("etcd") => {
            draft.etcd = etcd::table(resolved);
            leader_key(resolved, draft)
        }
        Some(store) => rest_api(resolved, store == "patroni"),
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

fn leader_key(resolved: &mut Resolved, draft: &Draft) -> Table {
    let as_line = |text: &str| {
        rules::allows_check(&writer::string("etcd_key", text)).then(|| text.to_owned())
    };
    let mut lines = vec![
        writer::string("name", "leader"),
        setting(
            "etcd_key",
            resolved.take("trigger-key", as_line).as_deref(),
            &format!("/service/{PLACEHOLDER}/leader"),
            "Patroni's namespace and scope",
        ),
    ];
    let value = resolved.take("trigger-value", as_line);
    if let Some(value) = value.filter(|value| {
        draft
            .nodes
            .iter()
            .all(|node| node.name.as_ref() != Some(value))
    }) {
        let text =
            "each node's name in Patroni goes in `values`, unless it is the node's host name";
        resolved.remark("trigger-value", Verdict::Changed, text);
        let line = writer::inline_table("values", &draft.node_name(0), &value);
        // The input does not say which of the nodes on the command line it belongs to.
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

fn rest_api(resolved: &mut Resolved, is_patroni: bool) -> Table {
    let mut comments = vec![comment(
        "The VIP follows the leader, as the local Patroni's REST API tells it.",
    )];
    let (mut base, mut path, mut status) = (None, None, None);
    if is_patroni {
        let is_page = |url: &str| {
            !url.contains(['?', ',']) && rules::allows_check(&writer::string("http", url))
        };
        base = resolved.take("dcs-endpoints", |url| {
            let host = url
                .parse::<hyper::Uri>()
                .ok()?
                .host()?
                .trim_matches(['[', ']'])
                .to_owned();
            (is_page(url) && is_loopback(&host)).then(|| url.trim_end_matches('/').to_owned())
        });
        path = resolved.take("trigger-key", |path| {
            (path.starts_with('/') && is_page(&format!("http://localhost{path}")))
                .then(|| path.to_owned())
        });
        status = resolved.take("trigger-value", |text| {
            text.parse().ok().filter(|it| (100..600).contains(it))
        });
    } else {
        let text = "holdfast reads only etcd, so its check asks Patroni's REST API instead";
        resolved.remark("dcs-type", Verdict::Changed, text);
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
        writer::string("name", "leader"),
        writer::string("http", url),
        writer::pair("status", status.unwrap_or(200_u16)),
    ];
    let interval = resolved.take("interval", |text| {
        text.parse().ok().filter(|it| (50..=3_600_000).contains(it))
    });
    lines.extend(interval.map(|it: u32| writer::string("interval", format_args!("{it}ms"))));
    lines.extend(
        [("rise", 1), ("fall", 1), ("restart_grace", 0)]
            .map(|(key, value)| writer::pair(key, value)),
    );
    Table {
        comments,
        lines,
        unfinished: false,
    }
}
