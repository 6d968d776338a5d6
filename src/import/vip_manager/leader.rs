//! Makes the check that passes on Patroni's leader.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hyper::Uri;

use super::etcd;
use super::resolved::Resolved;
use crate::config::{Tls, addresses, endpoint, is_loopback, values};
use crate::import::draft::{Annotation, Check, Draft, EtcdKey, Http, Pace, Test, todo};
use crate::import::{Effect, Note};

const USUAL_API: &str = "http://127.0.0.1:8008";

/// Returns the check of the leader key in etcd.
pub fn key(nodes: &mut [Resolved], draft: &mut Draft) -> Check {
    let as_line = |text: &str| values::line(text).ok();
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
    let (mut values, mut on_values) = (BTreeMap::new(), Annotation::default());
    for (resolved, &node) in nodes.iter_mut().zip(&roster.owners) {
        let name = &roster.nodes[node].name;
        // Without the setting, vip-manager looks for the host name, as holdfast does.
        if let Some(value) = resolved.take("trigger-value", as_line)
            && (value != *name || !roster.nodes[node].is_named)
        {
            values.insert(name.clone(), value);
        }
    }
    if !values.is_empty() && !roster.unseen.is_empty() {
        let text = "each node's name in Patroni goes in `values`, unless it is the node's host name; import every node's file to fill it in";
        // The input does not say which of the nodes on the command line it belongs to.
        on_values.is_unfinished = roster.nodes[0].is_named;
        on_values.comments.push(todo(text));
        let effect = match on_values.is_unfinished {
            true => Effect::Unusable,
            false => Effect::Assumes,
        };
        nodes[0].change("trigger-value", effect, text);
    }
    let test = Test::EtcdKey(EtcdKey {
        key,
        values,
        on_values,
    });
    let mut check = Check::new("leader", test, Pace::default());
    check.annotation.comments = vec!["The VIP follows Patroni's leader.".into()];
    check
}

/// Returns the check of the REST API that the nodes' settings name.
pub fn rest_api(nodes: &mut [Resolved]) -> Check {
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
        endpoint::page(&url).is_ok().then_some(url)
    });
    let status = first.take("trigger-value", |text| {
        text.parse().ok().filter(|it| (100..600).contains(it))
    });
    let url = url.unwrap_or(format!("{base}/leader"));
    let tls = base.starts_with("https:").then(|| etcd::tls(first));
    poll(first, url, status.unwrap_or(200), tls.flatten())
}

pub fn in_place_of_consul(resolved: &mut Resolved) -> Check {
    let text =
        "holdfast reads only etcd, so its check asks Patroni's REST API at 127.0.0.1:8008 instead";
    resolved.change("dcs-type", Effect::Differs, text);
    poll(resolved, format!("{USUAL_API}/leader"), 200, None)
}

/// Returns the address at which a node asks its own Patroni, unless that is loopback.
pub fn own_address(resolved: &Resolved) -> Option<IpAddr> {
    let url = first_url(&resolved.text("dcs-endpoints")?)?;
    let address: IpAddr = url.host()?.trim_matches(['[', ']']).parse().ok()?;
    addresses::address(&address.to_string()).ok()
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
        endpoint::page(&base).is_ok().then_some((base, !is_local))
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

fn poll(resolved: &mut Resolved, url: String, status: u16, tls: Option<Tls>) -> Check {
    let text = "the nodes run an etcd for holdfast's election, or you set [etcd] endpoints";
    resolved.change("dcs-type", Effect::Assumes, text);
    let interval_ms = resolved.take("interval", |text| {
        text.parse().ok().filter(|it| (50..=3_600_000).contains(it))
    });
    let test = Test::Http(Http {
        url,
        status,
        interval_ms,
        tls,
    });
    let mut check = Check::new("leader", test, Pace::default());
    check.annotation.comments = vec![
        "The VIP follows the leader, as the local Patroni's REST API tells it.".into(),
        todo("holdfast needs an etcd cluster of its own on the nodes, or [etcd] endpoints."),
    ];
    check
}
