//! Makes the check that passes on Patroni's leader.

use std::net::IpAddr;

use hyper::Uri;

use super::etcd;
use super::resolved::Resolved;
use crate::config::{is_loopback, writer};
use crate::import::draft::{Draft, PLACEHOLDER, Table, comment, setting, table, todo};
use crate::import::{Effect, Note, rules};

const USUAL_API: &str = "http://127.0.0.1:8008";

/// Returns the check of the leader key in etcd.
pub fn key(nodes: &mut [Resolved], draft: &mut Draft) -> Table {
    let as_line = |text: &str| {
        rules::allows_check(&writer::string("etcd_key", text)).then(|| text.to_owned())
    };
    let roster = &draft.roster;
    let key = nodes[0].take("trigger-key", as_line);
    if key.is_some() {
        nodes[0].change(
            "trigger-key",
            Effect::Assumes,
            "Patroni uses `etcd3:`, since holdfast does not see the keys of API v2",
        );
    } else if let Some(file) = &roster.nodes[roster.owners[0]].file {
        let text = "it has no `trigger-key` that holdfast can use";
        draft.notes.push(Note::about(file, Effect::Unusable, text));
    }
    let example = format!("/service/{PLACEHOLDER}/leader");
    let mut lines = vec![
        writer::string("name", "leader"),
        setting(
            "etcd_key",
            key.as_deref(),
            &example,
            "Patroni's namespace and scope",
        ),
    ];
    let mut values = Vec::new();
    for (resolved, &node) in nodes.iter_mut().zip(&roster.owners) {
        let name = &roster.nodes[node].name;
        // Without the setting, vip-manager looks for the host name, as holdfast does.
        if let Some(value) = resolved.take("trigger-value", as_line)
            && (value != *name || !roster.nodes[node].is_named)
        {
            values.push((name.clone(), value));
        }
    }
    if !values.is_empty() {
        let line = table("values", values);
        if roster.unseen.is_empty() {
            lines.push(line);
        } else {
            let text = "each node's name in Patroni goes in `values`, unless it is the node's host name; import every node's file to fill it in";
            let is_named = roster.nodes[0].is_named;
            let effect = if is_named {
                Effect::Unusable
            } else {
                Effect::Assumes
            };
            nodes[0].change("trigger-value", effect, text);
            // The input does not say which of the nodes on the command line it belongs to.
            lines.extend([todo(text), if is_named { comment(&line) } else { line }]);
        }
    }
    Table {
        comments: vec![comment("The VIP follows Patroni's leader.")],
        lines,
        unfinished: false,
    }
}

/// Returns the check of the REST API that the nodes' settings name.
pub fn rest_api(nodes: &mut [Resolved]) -> Table {
    let bases: Vec<_> = nodes.iter_mut().map(local_api).collect();
    for (resolved, base) in nodes.iter_mut().zip(&bases) {
        if base.is_some() && *base != bases[0] {
            resolved.refuse(
                "dcs-endpoints",
                "the first file has another port or scheme, which now holds for every node",
            );
        }
    }
    let first = &mut nodes[0];
    let base = bases[0].as_deref().unwrap_or(USUAL_API);
    let url = first.take("trigger-key", |path| {
        let url = format!("{base}/{}", path.trim_start_matches('/'));
        rules::allows_check(&writer::string("http", &url)).then_some(url)
    });
    let status = first.take("trigger-value", |text| {
        text.parse().ok().filter(|it| (100..600).contains(it))
    });
    let mut check = poll(
        first,
        &url.unwrap_or(format!("{base}/leader")),
        status.unwrap_or(200),
    );
    if base.starts_with("https:") {
        check
            .lines
            .extend(etcd::tls_files(first, ["ca", "cert", "key"]));
    }
    check
}

pub fn in_place_of_consul(resolved: &mut Resolved) -> Table {
    let text =
        "holdfast reads only etcd, so its check asks Patroni's REST API at 127.0.0.1:8008 instead";
    resolved.change("dcs-type", Effect::Differs, text);
    poll(resolved, &format!("{USUAL_API}/leader"), 200)
}

/// Returns the address at which a node asks its own Patroni, unless that is loopback.
pub fn own_address(resolved: &Resolved) -> Option<IpAddr> {
    let url = first_url(&resolved.text("dcs-endpoints")?)?;
    let address = url.host()?.trim_matches(['[', ']']).parse().ok()?;
    rules::allows_address(address).then_some(address)
}

/// Returns the API's URL on loopback, since one config must suit every node.
fn local_api(resolved: &mut Resolved) -> Option<String> {
    let (base, is_moved) = resolved.take("dcs-endpoints", |text| {
        let url = first_url(text)?;
        let (scheme, host) = (url.scheme_str()?, url.host()?);
        let is_local = is_loopback(host.trim_matches(['[', ']']));
        let port = url
            .port_u16()
            .map(|it| format!(":{it}"))
            .unwrap_or_default();
        let base = format!(
            "{scheme}://{}{port}",
            if is_local { host } else { "127.0.0.1" }
        );
        rules::allows_check(&writer::string("http", &base)).then_some((base, !is_local))
    })?;
    if is_moved {
        let text = "every node's Patroni answers on 127.0.0.1 too, and any certificate of it names that address";
        resolved.change("dcs-endpoints", Effect::Assumes, text);
    }
    Some(base)
}

/// vip-manager asks only the first endpoint. With a login, parts of it could pass for a port.
fn first_url(list: &str) -> Option<Uri> {
    list.split(',')
        .next()
        .filter(|_| !list.contains('@'))?
        .trim()
        .parse()
        .ok()
}

fn poll(resolved: &mut Resolved, url: &str, status: u16) -> Table {
    let text = "the nodes run an etcd for holdfast's election, or you set [etcd] endpoints";
    resolved.change("dcs-type", Effect::Assumes, text);
    let mut lines = vec![
        writer::string("name", "leader"),
        writer::string("http", url),
        writer::pair("status", status),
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
        comments: vec![
            comment("The VIP follows the leader, as the local Patroni's REST API tells it."),
            todo("holdfast needs an etcd cluster of its own on the nodes, or [etcd] endpoints."),
        ],
        lines,
        unfinished: false,
    }
}
