//! Writes the keepalived.conf that keeps only the load balancing, to run beside holdfast.

use super::tree::Statement;
use super::{File, scripts};
use crate::import::network;
use crate::import::roster::Roster;

/// A config for keepalived, which may have secrets in it.
pub struct Balancer {
    pub file_name: String,
    pub text: String,
}

const SERVERS: &[&str] = &["virtual_server", "virtual_server_group"];
/// keepalived's checkers can use these blocks too.
const SHARED: &[&str] = &["SSL", "track_file", "bfd_instance", "net_namespace_ipvs"];
/// The global settings that begin like this apply to load balancing.
const GLOBALS: &str = "lvs_ checker_ rs_ smtp_ notification_ no_checker_ nftables_ipvs script_user \
    enable_script_security enable_snmp_checker";
const HEADER: &str = "# This balances load as before. holdfast carries the virtual addresses.\n";

/// Returns one config if the nodes can share it, and otherwise one for each node that balances.
pub fn configs(files: &[File], roster: &Roster) -> Vec<Balancer> {
    let texts: Vec<_> = files.iter().map(|it| text(&it.root, roster)).collect();
    let is_shared = texts.iter().all(|it| *it == texts[0]);
    let config = |(text, &node): (Option<String>, &usize)| {
        let file_name = match is_shared {
            true => "keepalived-lvs.conf".to_owned(),
            false => format!("keepalived-lvs.{}.conf", roster.nodes[node].name),
        };
        Some(Balancer {
            file_name,
            text: text?,
        })
    };
    let configs = texts.into_iter().zip(&roster.owners).filter_map(config);
    configs
        .take(if is_shared { 1 } else { files.len() })
        .collect()
}

fn text(root: &Statement, roster: &Roster) -> Option<String> {
    root.all(&["virtual_server"]).next()?;
    let mut text = format!("{HEADER}global_defs {{\n");
    for setting in root.entries(&["global_defs"]) {
        let keyword = setting.keyword();
        if GLOBALS.split(' ').any(|it| keyword.starts_with(it))
            && !["lvs_sync_daemon", "lvs_id", "smtp_alert_vrrp"].contains(&keyword)
        {
            write(setting, 1, &mut text);
        }
    }
    text.extend(sync_daemon(root).map(|it| format!("    lvs_sync_daemon {it}\n")));
    text += "}\n";
    let blocks: Vec<_> = root.all(SERVERS).flat_map(Statement::descendants).collect();
    let uses = |keyword| blocks.iter().any(|it| it.keyword() == keyword);
    for block in &root.block {
        let is_needed = match block.keyword() {
            "track_file" => uses("FILE_CHECK"),
            "bfd_instance" => uses("BFD_CHECK"),
            keyword => SERVERS.contains(&keyword) || SHARED.contains(&keyword),
        };
        if is_needed {
            text.push('\n');
            write(block, 0, &mut text);
            block.restate(
                "keepalived goes on doing this, with a config that has only the load balancing",
            );
        }
    }
    root.all(&["virtual_server"])
        .for_each(|it| review(it, roster));
    Some(text)
}

fn write(statement: &Statement, depth: usize, text: &mut String) {
    let indent = "    ".repeat(depth);
    statement.carry();
    // A `#` or `!` that is left outside quotes was escaped in the input.
    let escape = |(index, piece): (usize, &str)| match index % 2 {
        0 => piece.replace('#', "\\#").replace('!', "\\!"),
        _ => piece.to_owned(),
    };
    let line = Vec::from_iter(statement.text.split('"').enumerate().map(escape)).join("\"");
    if !statement.has_block {
        return *text += &format!("{indent}{line}\n");
    }
    *text += &format!("{indent}{line} {{\n");
    statement
        .block
        .iter()
        .for_each(|it| write(it, depth + 1, text));
    *text += &format!("{indent}}}\n");
}

/// Returns the arguments of `lvs_sync_daemon`. With no instance to follow, keepalived both sends
/// and receives connections, so whichever node gets the VIP has them.
fn sync_daemon(root: &Statement) -> Option<String> {
    const OPTIONS: [&str; 5] = ["id", "maxlen", "port", "ttl", "group"];
    let mut instances = root.all(&["vrrp_instance"]);
    let global = root
        .entries(&["global_defs"])
        .find(|it| it.keyword() == "lvs_sync_daemon");
    let (statement, instance) = match global {
        Some(global) => {
            let is_named = |name: &str| global.words.iter().skip(2).any(|it| it == name);
            (
                global,
                instances.find(|it| it.value().is_some_and(is_named)),
            )
        }
        None => instances.find_map(|it| Some((it.get("lvs_sync_daemon_interface")?, Some(it))))?,
    };
    let arguments = statement.arguments();
    let (interface, rest) = arguments.split_first()?;
    let mut words = vec![*interface];
    words.extend(rest.iter().skip_while(|it| !OPTIONS.contains(it)));
    // The instance's id was the default, and nodes that are not yet migrated still use it.
    let id = instance.and_then(|it| it.get("virtual_router_id")?.value());
    if let Some(id) = id.filter(|_| !words.contains(&"id")) {
        words.extend(["id", id]);
    }
    statement.restate("keepalived goes on synchronising connections, in both directions");
    Some(words.join(" "))
}

/// Reports what a virtual server did for the VIP, or needed of it, that ends with VRRP.
fn review(server: &Statement, roster: &Roster) {
    let reals: Vec<_> = server.all(&["real_server"]).collect();
    for notify in reals
        .iter()
        .filter_map(|it| it.get("notify_down"))
        .chain(server.get("quorum_down"))
    {
        let stops = scripts::split(notify).is_some_and(|(it, _)| scripts::stops_keepalived(&it));
        // A lone real server with this script is how sites use a checker to force a failover.
        if stops || reals.len() == 1 {
            notify.change("a script that stops keepalived no longer moves the VIP; if this one does, add a [[vip.check]]");
        }
    }
    let is_direct = |owner: &Statement| {
        let mut kinds = owner.all(&["lb_kind", "lvs_method"]);
        kinds.any(|it| matches!(it.arguments()[..], ["DR" | "TUN", ..]))
    };
    let direct = reals.iter().filter(|it| is_direct(server) || is_direct(it));
    let addresses: Vec<_> = direct
        .filter_map(|it| network::parse(it.value()?))
        .collect();
    let why =
        "holdfast lets no standby answer for the VIP, which direct routing needs of a real server";
    if reals.len() < 2 || addresses.is_empty() {
        return;
    }
    if addresses.iter().any(|it| roster.has_address(it.addr())) {
        server.change(&format!("a real server is also a node; {why}"));
    } else if roster.nodes.iter().any(|it| it.address.is_none()) {
        server.assume(&format!("no real server is also a node; {why}"));
    }
}
