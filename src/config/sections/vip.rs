//! Reads the `[[vip]]` tables, and joins each one that has `follows` to the VIP that it names.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::check;
use super::interface::Candidates;
use super::part::{Context, Taken};
use crate::config::addresses;
use crate::config::error::Fault;
use crate::config::limits::{MAX_ADDRESSES, MAX_VIP_ADDRESSES};
use crate::config::model::{Mac, OnRestart, Vip};
use crate::config::reader::{Table, Value};
use crate::config::unique::{Unique, distinct};
use crate::config::values::{self, nearest};

/// The VIPs need these facts from the rest of the config.
pub(super) struct Site<'a> {
    /// These are in file order, and include nodes whose other keys are faulty.
    pub nodes: &'a [String],
    pub etcd_unit: &'a str,
    pub is_spread: bool,
}

struct Reader<'b> {
    site: Site<'b>,
    /// The nodes' own addresses are in here too.
    addresses: &'b mut Unique<IpAddr>,
    address_count: usize,
    taken: Taken,
    /// With `spread`, this many VIPs have been given a node to prefer.
    turns: usize,
}

/// This `[[vip]]` table has been read as far as its name and addresses.
struct Entry<'a> {
    value: Value<'a>,
    table: Table<'a>,
    name: Option<String>,
    nets: Option<Vec<IpNet>>,
    is_managed: bool,
}

/// These keys say where a VIP goes, so a follower cannot have them.
const PLACEMENT_KEYS: [&str; 4] = ["candidates", "failback", "failback_after", "on_restart"];

/// Leaves out each faulty VIP, and each one with `managed = false`.
pub(super) fn parse(root: &Table, site: Site, addresses: &mut Unique<IpAddr>) -> Vec<Vip> {
    let mut reader = Reader {
        site,
        addresses,
        address_count: 0,
        taken: Taken::new(),
        turns: 0,
    };
    let mut names = Unique::new();
    let listed = root.list("vip").into_iter();
    let entries = Vec::from_iter(listed.filter_map(|it| reader.entry(it, &mut names)));
    let (followers, leaders): (Vec<_>, Vec<_>) =
        entries.iter().partition(|it| it.table.has("follows"));
    let mut vips = Vec::from_iter(leaders.iter().filter_map(|it| reader.leader(it)));
    for entry in followers {
        let name = entry
            .table
            .text("follows", |text| followed(text, entry, &entries));
        let leader = vips.iter_mut().find(|it| Some(&it.name) == name.as_ref());
        reader.follower(entry, leader);
    }
    vips
}

/// Returns a fault if the VIPs together have a `count` of `things` that is above `most`.
pub(super) fn excess(count: usize, most: usize, things: &str) -> Option<Fault> {
    let what = format!("the VIPs have more than {most} {things} in all");
    (count > most).then(|| Fault::new(what, "split them between clusters"))
}

impl Reader<'_> {
    fn entry<'a>(&mut self, value: Value<'a>, names: &mut Unique<String>) -> Option<Entry<'a>> {
        let table = value.table()?;
        let is_managed = table.flag("managed");
        let name = table.get("name");
        let name = name.and_then(|it| names.admit(it, "the name of a VIP", values::vip_name));
        let nets = self.nets(&table);
        if is_managed {
            table.require("interface");
        }
        Some(Entry {
            value,
            table,
            name,
            nets,
            is_managed,
        })
    }

    fn nets(&mut self, table: &Table) -> Option<Vec<IpNet>> {
        let value = table.get("addresses")?;
        let items = value.list()?;
        self.address_count += items.len();
        if let Some(fault) = excess(self.address_count, MAX_ADDRESSES, "addresses") {
            return value.reject(fault);
        }
        let admit = |item: Value| {
            let net = item.keyword(addresses::vip_address)?;
            item.respell(addresses::spell(net));
            let role = "an address of a VIP";
            self.addresses.record(item, role, net.addr()).and(Some(net))
        };
        Some(items.into_iter().filter_map(admit).collect())
    }

    fn leader(&mut self, entry: &Entry) -> Option<Vip> {
        let table = &entry.table;
        let is_spread = self.site.is_spread && entry.is_managed && !table.has("candidates");
        let nodes = self.site.nodes;
        let candidates = match table.get("candidates").and_then(Value::list) {
            Some(items) => distinct(items, |text| values::node(text, nodes, "the candidate")),
            None => in_turn(nodes, if is_spread { self.turns } else { 0 }),
        };
        self.turns += usize::from(is_spread);
        let failback = failback(table, is_spread);
        let has_services = table.get("services").is_some_and(|it| !it.is_empty_list());
        let on_restart = table.get("on_restart");
        let on_restart =
            on_restart.and_then(|it| it.keyword(|it| self::on_restart(it, has_services)));
        Some(Vip {
            failback,
            on_restart: on_restart.unwrap_or_default(),
            ..self.alone(entry, candidates, Vec::new())?
        })
    }

    /// `leader` is `None` if a fault has been reported in it, or in `follows`.
    fn follower(&mut self, entry: &Entry, leader: Option<&mut Vip>) {
        entry
            .table
            .only_if(false, &PLACEMENT_KEYS, "a VIP that follows no other");
        let candidates = leader.as_ref().map(|it| it.candidates.clone());
        let parts = leader.iter().flat_map(|it| &it.parts);
        let macs = parts.filter_map(|it| it.mac).collect();
        let follower = self.alone(entry, candidates.unwrap_or_default(), macs);
        let Some((leader, follower)) = leader.zip(follower) else {
            return;
        };
        if leader.addresses.len() + follower.addresses.len() > MAX_VIP_ADDRESSES {
            entry.value.reject::<()>(Fault::new(
                format!(
                    "{} and the VIPs that follow it have more than {MAX_VIP_ADDRESSES} addresses",
                    leader.name
                ),
                "let fewer addresses move together",
            ));
        }
        for mut check in follower.checks {
            if leader.checks.contains(&check) {
                continue;
            }
            if leader.checks.iter().any(|it| it.name == check.name) {
                check.name = format!("{} of {}", check.name, follower.name);
            }
            leader.checks.push(check);
        }
        for service in follower.services {
            if !leader.services.contains(&service) {
                leader.services.push(service);
            }
        }
        leader.addresses.extend(follower.addresses);
        leader.parts.extend(follower.parts);
    }

    /// Reads the keys that a leader and a follower both have.
    fn alone(
        &mut self,
        entry: &Entry,
        candidates: Vec<String>,
        shared_macs: Vec<Mac>,
    ) -> Option<Vip> {
        let (table, site) = (&entry.table, &self.site);
        let services = distinct(table.list("services"), |text| {
            values::service_behind_vip(text, site.etcd_unit)
        });
        let context = Context {
            candidates: Candidates {
                names: &candidates,
                all_nodes: site.nodes,
            },
            etcd_unit: site.etcd_unit,
            shared_macs,
        };
        let part = self
            .taken
            .part(table, entry.name.clone(), entry.nets.clone(), &context);
        let checks = check::checks(table, site.nodes, part.as_ref());
        let part = part?;
        entry.is_managed.then(|| Vip {
            name: part.name.clone(),
            addresses: part.ips().collect(),
            parts: vec![part],
            candidates,
            failback: None,
            services,
            on_restart: OnRestart::default(),
            checks,
        })
    }
}

/// Validates the value of `follows`.
fn followed(text: &str, follower: &Entry, entries: &[Entry]) -> Result<String, Fault> {
    let (what, fix) = match entries.iter().find(|it| it.name.as_deref() == Some(text)) {
        None => {
            let names = entries.iter().filter_map(|it| it.name.as_deref());
            let fix = nearest(text, names).map(|it| format!("write {it:?}"));
            (
                "is not the name of a VIP",
                fix.unwrap_or("name another [[vip]]".into()),
            )
        }
        Some(leader) if leader.name == follower.name => {
            ("is this VIP itself", "remove `follows`".into())
        }
        Some(leader) if leader.table.has("follows") => (
            "follows a VIP itself",
            "name the VIP that it follows; one VIP can have several followers".into(),
        ),
        Some(leader) if follower.is_managed && !leader.is_managed => (
            "has managed = false, so it has no holder to share",
            "remove `follows`, or set managed = false here too".into(),
        ),
        Some(_) => return Ok(text.to_owned()),
    };
    Err(Fault::new(format!("{text:?} {what}"), fix))
}

fn on_restart(text: &str, has_services: bool) -> Result<OnRestart, Fault> {
    match text {
        "stay" => Ok(OnRestart::Stay),
        "move" if has_services => Ok(OnRestart::Move),
        "move" => Err(Fault::new(
            "on_restart = \"move\" has no service to watch",
            "add services = [\"haproxy.service\"], or remove on_restart",
        )),
        _ => Err(Fault::new(
            format!("{text:?} is not a choice for on_restart"),
            "write \"stay\" or \"move\"",
        )),
    }
}

/// Returns the order of preference for the VIP whose `turn` it is. Each node comes first equally
/// often, and the VIPs that prefer one node fall back on different ones.
fn in_turn(nodes: &[String], turn: usize) -> Vec<String> {
    let mut order = nodes.to_vec();
    if let count @ 2.. = order.len() {
        order.rotate_left(turn % count);
        order[1..].rotate_left(turn / count % (count - 1));
    }
    order
}

fn failback(vip: &Table, is_spread: bool) -> Option<Duration> {
    if let Some(after) = vip
        .get("failback_after")
        .filter(|_| !is_spread && !vip.has("failback"))
    {
        return after.reject(Fault::new(
            "failback_after does nothing while failback is off",
            "add failback = true, or remove it",
        ));
    }
    let after = vip.duration("failback_after");
    let is_on = vip.get("failback").and_then(Value::flag);
    is_on.unwrap_or(is_spread).then_some(after)
}
