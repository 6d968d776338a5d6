//! Declares every key of the config. The reader and the JSON Schema both follow this, and tests hold
//! the reference and the starter config to it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::limits::*;
use super::model::{Etcd, MAIN_TABLE, RULE_PRIORITY, Takeover, Timing};
use Kind::*;

pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub need: Need,
    pub description: &'static str,
}

/// A kind gives the type of a value, its limits and then its default.
pub(super) enum Kind {
    Flag(bool),
    Text(Pattern, Option<&'static str>),
    Choice(&'static [&'static str], Option<&'static str>),
    Whole(RangeInclusive<i64>, Option<i64>),
    Time(RangeInclusive<Duration>, Duration),
    List(Pattern, RangeInclusive<usize>),
    /// A table of strings, whose keys the user chooses.
    Pairs(Pattern),
    Table(Section),
    Tables(Section, RangeInclusive<usize>),
    /// A string, or else a table.
    Either(&'static Kind, &'static Kind),
}

/// Messages name a table by its header, and list its keys in this order.
#[derive(Clone, Copy)]
pub(super) struct Section(pub &'static str, pub &'static [Key]);

/// The text is what a message tells the user to add.
pub(super) enum Need {
    Never,
    Always(&'static str),
    /// Other keys decide, so the section's parser calls `require`.
    Sometimes(&'static str),
}

/// An editor checks a string against this regular expression. The parser has stricter rules.
type Pattern = Option<&'static str>;

const ABSOLUTE: Pattern = Some("^/");
const A_SERVICE: Pattern = Some(r"\.service$");

const TEXT: Kind = Text(None, None);
const PATH: Kind = Text(ABSOLUTE, None);
const INTERFACE: Kind = Either(&TEXT, &Pairs(None));
const COMMAND: Kind = List(None, 1..=MAX_COMMAND_WORDS);
const TRIGGERS: Kind = List(ABSOLUTE, 0..=MAX_TRIGGERS);
const SERVICES: Kind = List(A_SERVICE, 0..=MAX_VIP_SERVICES);

const ZERO: Duration = Duration::ZERO;
const HOUR: Duration = seconds(3600);
const DAY: Duration = seconds(24 * 3600);
const POLL: RangeInclusive<Duration> = Duration::from_millis(50)..=HOUR;
const LARGEST: i64 = u32::MAX as i64;

pub(super) const FILE: Section = Section("the file", ROOT);

#[rustfmt::skip]
const ROOT: &[Key] = &[
    key("package", Table(Section("[package]", PACKAGE)), "The packages. In debian/holdfast.toml, name, version and maintainer come from debian/.")
        .sometimes("a [package] section with name, version and maintainer"),
    key("keepalived", Table(Section("[keepalived]", KEEPALIVED)), "For a site that keeps keepalived."),
    key("service", Tables(Section("[[service]]", SERVICE), 0..=MAX_SERVICES), "What installs and upgrades do to your own units."),
    key("cluster", Table(Section("[cluster]", CLUSTER)), "Settings of the election."),
    key("node", Tables(Section("[[node]]", NODE), 1..=MAX_NODES), "The machines that may carry a VIP.")
        .sometimes("a [[node]] section with name and address for each node, or use [keepalived]"),
    key("etcd", Table(Section("[etcd]", ETCD)), "How to reach etcd."),
    key("vip", Tables(Section("[[vip]]", VIP), 0..=MAX_ADDRESSES), "Addresses that move together."),
    key("reboot", Table(Section("[reboot]", REBOOT)), "Turns the reboot timer on."),
    key("metrics", Table(Section("[metrics]", METRICS)), "Turns Prometheus metrics on."),
];

#[rustfmt::skip]
const PACKAGE: &[Key] = &[
    key("name", TEXT, "The packages are NAME-overlay-vip, NAME-overlay-etcd and NAME-overlay-services.").sometimes(r#"name = "acme""#),
    key("version", TEXT, "Their Debian version.").sometimes(r#"version = "1.0.0""#),
    key("maintainer", TEXT, "Name <email>.").sometimes(r#"maintainer = "Acme Ops <ops@example.org>""#),
    key("restart_on", TRIGGERS, "Paths whose upgrade restarts the daemon."),
];

#[rustfmt::skip]
const KEEPALIVED: &[Key] = &[
    key("addresses", List(None, 0..=MAX_ADDRESSES), "The addresses that keepalived may put on a node.").sometimes(r#"addresses = ["192.0.2.50"]"#),
    key("services", SERVICES, "At shutdown these stop only after the addresses have gone."),
    key("unit", Text(A_SERVICE, Some("keepalived.service")), "keepalived's unit."),
    key("managed", Flag(true), "With false, the package has no unit."),
];

#[rustfmt::skip]
const SERVICE: &[Key] = &[
    key("unit", Text(Some(r"\.(service|socket|timer|path)$"), None), "A service, socket, timer or path; a template of one, or an instance.")
        .always(r#"unit = "acme.service""#),
    key("upgrade", Choice(&["restart", "reload", "leave"], Some("restart")),
        "What an upgrade does to it, if it is running. With restart_on and without this, an overlay leaves it."),
    key("start", Flag(true), "Whether an install starts it."),
    key("enable", Flag(true), "Whether an install makes it start at boot. For another package's unit, only if this is written."),
    key("restart_on", TRIGGERS, "Other packages' paths whose upgrade restarts it."),
];

#[rustfmt::skip]
const CLUSTER: &[Key] = &[
    key("timing", Either(&Text(Some("^(lan|wan|fast)$"), Some("lan")), &Table(Section("[cluster.timing]", TIMING))), r#""lan", "wan", "fast", or a table."#),
    key("takeover", Time(ZERO..=Duration::MAX, Timing::LAN.takeover().after), "How long the heir waits for a silent holder; 2 s if renew_every is above 0.5 s."),
    // The daemon has no privileges, so it cannot bind a lower port.
    key("port", Whole(1024..=65535, Some(Takeover::DEFAULT_PORT as i64)), "The UDP port on which the nodes exchange beats."),
    key("tiebreaker", TEXT, "For two nodes: the neighbour whose answer lets one carry while etcd has no quorum."),
    key("spread", Flag(false), "Whether the VIPs take turns in which node they prefer."),
    key("announce_every", Time(Duration::from_millis(100)..=HOUR, seconds(5)), "How often the holder repeats its ARP and NA."),
];

#[rustfmt::skip]
const TIMING: &[Key] = &[
    key("renew_every", Time(ZERO..=HOUR, Timing::LAN.renew_every()), "How often the holder confirms its claim."),
    key("release_after", Time(ZERO..=HOUR, Timing::LAN.release_after()), "By when an unconfirmed holder has lost the address."),
    key("lease_ttl", Time(ZERO..=HOUR, Timing::LAN.lease_ttl()), "The lease that shows a node to be alive."),
];

const HOST_NAME: Key =
    key("name", TEXT, "Its host name.").always(r#"its host name, as in name = "n1""#);
const HOST_ADDRESS: Key = key("address", TEXT, "Its own address.")
    .always(r#"its own address, as in address = "192.0.2.11""#);

#[rustfmt::skip]
const NODE: &[Key] = &[
    HOST_NAME,
    HOST_ADDRESS,
    key("etcd", Flag(true), "Whether it runs an etcd member."),
    key("wireguard_key", TEXT, "Its WireGuard public key, if its address does not tell its peer."),
];

#[rustfmt::skip]
const ETCD: &[Key] = &[
    key("endpoints", List(None, 1..=MAX_ENDPOINTS), "Client URLs, if etcd is not at the nodes' addresses."),
    key("port", Whole(1..=65535, Some(Etcd::DEFAULT_PORT as i64)), "The client port of every member."),
    key("cluster_id", TEXT, "The cluster's id in hexadecimal, by which alone it is then known."),
    key("prefix", Text(ABSOLUTE, Some(Etcd::DEFAULT_PREFIX)), "Where holdfast's keys go."),
    key("unit", Text(A_SERVICE, Some(Etcd::DEFAULT_UNIT)), "The unit that the gate guards."),
    key("wait", Time(seconds(1)..=DAY, Etcd::DEFAULT_WAIT), "How long a member's stop waits for its turn."),
    key("ca_file", PATH, "The CA that signed etcd's certificates."),
    key("cert_file", PATH, "The client's certificate."),
    key("key_file", PATH, "The client's key."),
    key("user", TEXT, "The etcd user."),
    key("password_file", PATH, "The file with that user's password."),
    key("form", Flag(false), "Whether the etcd overlay sets the cluster up."),
    key("witness", Tables(Section("[[etcd.witness]]", &[HOST_NAME, HOST_ADDRESS]), 0..=MAX_NODES), "Members on machines that are not nodes."),
];

#[rustfmt::skip]
const VIP: &[Key] = &[
    key("name", TEXT, "What status and promote call it.").always(r#"name = "web""#),
    key("addresses", List(None, 1..=MAX_VIP_ADDRESSES), "The addresses, which move together. Each may have a prefix length.")
        .always(r#"addresses = ["192.0.2.50"]"#),
    key("interface", INTERFACE, "The interface that carries them, or each node's.").sometimes(r#"interface = "eth0""#),
    key("labels", Pairs(Some("^.{1,15}$")), "By IPv4 address, its label."),
    key("mac", TEXT, "The virtual MAC with which the holder answers for them."),
    key("debounce", Time(ZERO..=LONGEST_DEBOUNCE, ZERO), "How long a holder's carrier may be lost before it moves."),
    key("route", Tables(Section("[[vip.route]]", ROUTE), 0..=MAX_ENTRIES), "Routes that the holder has."),
    key("rule", Tables(Section("[[vip.rule]]", RULE), 0..=MAX_ENTRIES), "Policy rules that the holder has."),
    key("run", List(A_SERVICE, 0..=MAX_ENTRIES), "The services that run on the holder only."),
    key("hook", Tables(Section("[[vip.hook]]", HOOK), 0..=MAX_ENTRIES), "Commands that run when a node gains or loses it."),
    key("wireguard", Flag(false), "Whether the interface is a WireGuard mesh whose AllowedIPs must follow the holder."),
    key("candidates", List(None, 1..=MAX_NODES), "The nodes that may carry it, most preferred first."),
    key("failback", Flag(false), "Whether a more preferred node takes it back."),
    key("failback_after", Time(ZERO..=DAY, seconds(30)), "How long that node must have been eligible first."),
    key("on_restart", Choice(&["stay", "move"], Some("stay")), "What it does when one of its services restarts."),
    key("follows", TEXT, "The VIP whose holder this one shares."),
    key("services", SERVICES, "The services that answer on it."),
    key("check", Tables(Section("[[vip.check]]", CHECK), 0..=MAX_ENTRIES), "Tests that a node must pass to carry it."),
    key("managed", Flag(true), "False if something else owns the addresses."),
];

#[rustfmt::skip]
const ROUTE: &[Key] = &[
    key("to", TEXT, "A network, one address, or default.").always(r#"to = "default" or to = "10.1.0.0/16""#),
    key("via", TEXT, "The gateway."),
    key("source", TEXT, "The source address of what this node sends by it."),
    key("metric", Whole(0..=LARGEST, None), "A lower one is preferred."),
    key("table", Whole(1..=LARGEST, Some(MAIN_TABLE as i64)), "The number of the routing table."),
    key("interface", INTERFACE, "The interface that it leaves by, or each node's."),
    key("blackhole", Flag(false), "Whether it discards the traffic."),
];

#[rustfmt::skip]
const RULE: &[Key] = &[
    key("from", Text(None, Some("all")), "The source network."),
    key("to", Text(None, Some("all")), "The destination network."),
    key("fwmark", Whole(1..=LARGEST, None), "The firewall mark."),
    key("iif", TEXT, "The interface that a packet came in by."),
    key("oif", TEXT, "The interface that a socket is bound to."),
    key("table", Whole(1..=LARGEST, None), "The number of the routing table to look in.").always("table = 100"),
    key("priority", Whole(1..=LARGEST, Some(RULE_PRIORITY as i64)), "A lower one is tried first."),
];

const USER: Key = key(
    "user",
    TEXT,
    "Who runs the command, outside the daemon's sandbox.",
);
const GROUP: Key = key(
    "group",
    TEXT,
    "The command's primary group, if it is not the user's own.",
);

#[rustfmt::skip]
const CHECK: &[Key] = &[
    key("unit", Text(A_SERVICE, None), "Passes while this service is active."),
    key("tcp", TEXT, "Passes if this address and port accept a connection."),
    key("http", Text(Some("^https?://"), None), "An http:// or https:// URL that must answer."),
    key("command", COMMAND, "Passes if this program, given by its absolute path and arguments, exits 0."),
    key("link", TEXT, "Passes while this interface is up."),
    key("neighbour", TEXT, "An address that must answer ARP or NS on the VIP's interface."),
    key("etcd_key", TEXT, "Passes on the node that this etcd key names."),
    key("interval", Time(POLL, seconds(1)), "How often it runs."),
    key("timeout", Time(POLL, seconds(2)), "How long one run may take."),
    key("rise", Whole(1..=1000, Some(2)), "Passes in a row that end a failure."),
    key("fall", Whole(1..=1000, Some(3)), "Failures in a row that make one."),
    key("restart_grace", Time(ZERO..=HOUR, seconds(30)), "How long failures are excused while a service restarts or dpkg runs."),
    USER,
    GROUP,
    key("ca", PATH, "The file with the CAs that may vouch for an HTTPS server."),
    key("cert", PATH, "The file with the client's certificate."),
    key("key", PATH, "The file with the client's key."),
    key("name", TEXT, "What status and the metrics call it."),
    key("soft", Flag(false), "Whether a failure moves the VIP only to a healthier node."),
    key("weight", Whole(1..=1000, Some(1)), "What a soft failure counts against the node."),
    key("status", Whole(100..=599, None), "The one HTTP status that passes."),
    key("values", Pairs(None), "By node, the value of etcd_key that stands for it."),
    key("source", TEXT, "The IPv4 address from which a node outside the neighbour's subnet asks."),
];

#[rustfmt::skip]
const HOOK: &[Key] = &[
    key("on", Choice(&["acquire", "release", "standby", "fault", "stop"], None), "When it runs.").always(r#"on = "acquire" or on = "release""#),
    key("command", COMMAND, "The program's absolute path, then its arguments.").always(r#"command = ["/usr/local/bin/move-ip"]"#),
    key("timeout", Time(POLL, seconds(30)), "How long it may take."),
    key("retries", Whole(0..=100, Some(5)), "How many times an acquire, standby or fault hook that fails runs again."),
    USER,
    GROUP,
];

#[rustfmt::skip]
const REBOOT: &[Key] = &[
    key("days", List(None, 1..=7), r#"The days on which the window opens, "mon" to "sun"."#),
    key("from", Text(None, Some("03:00")), "When it opens, in local time.").sometimes(r#"from = "03:00""#),
    key("until", Text(None, Some("05:00")), "When it closes.").sometimes(r#"until = "05:00""#),
];

#[rustfmt::skip]
const METRICS: &[Key] = &[
    key("listen", TEXT, "The address and port of /metrics.").always(r#"listen = "0.0.0.0:9587""#),
];

impl Key {
    const fn always(mut self, example: &'static str) -> Self {
        self.need = Need::Always(example);
        self
    }

    const fn sometimes(mut self, example: &'static str) -> Self {
        self.need = Need::Sometimes(example);
        self
    }

    /// The tests read every key, so they find a parser that disagrees with the declaration.
    pub fn misread(&self) -> ! {
        panic!("`{}` is not declared as it is read", self.name)
    }

    pub fn section(&self) -> Section {
        match self.kind {
            Table(section) | Tables(section, _) | Either(_, &Table(section)) => section,
            _ => self.misread(),
        }
    }
}

const fn key(name: &'static str, kind: Kind, description: &'static str) -> Key {
    Key {
        name,
        kind,
        need: Need::Never,
        description,
    }
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
