use std::collections::BTreeSet;

use serde_json::Value;

use super::changes::Action;
use super::*;
use crate::config::Canonical;

const PACKAGE: &str = "[package]\nname = 'a1'\nversion = '1'\nmaintainer = 'A <a@example.org>'\n";
const NODES: &str = "[[node]]\nname = 'n1'\naddress = '192.0.2.11'
    [[node]]\nname = 'n2'\naddress = '192.0.2.12'\n";
const VIP: &str =
    "[[vip]]\nname = 'web'\naddresses = ['192.0.2.50', '192.0.2.51']\ninterface = 'eth0'\n";

fn site(more: &str) -> String {
    format!("{PACKAGE}{NODES}{VIP}{more}\n")
}

/// Returns the plan while n2 holds the VIP.
fn plan(old: &str, new: &str) -> Vec<Change> {
    let [old, new] = [old, new].map(|text| {
        Canonical::of_text(text, "test".as_ref()).unwrap_or_else(|it| panic!("{text}\n{it}"))
    });
    changes(&old, &new, &[("web".to_owned(), "n2".to_owned())].into())
}

fn lines(old: &str, new: &str, wanted: impl Fn(Action) -> bool) -> Vec<String> {
    let all = plan(old, new).into_iter().filter(|it| wanted(it.action));
    all.map(|it| format!("{:?} {}: {}", it.action, it.subject, it.detail))
        .collect()
}

#[test]
fn only_what_clients_would_notice_is_a_move_or_a_removal() {
    let harm = |from, to: &str| {
        lines(&site(""), &site("").replace(from, to), |it| {
            it <= Action::Move
        })
    };
    let with = |keys: &str| harm("'eth0'", &format!("'eth0'\n{keys}"));
    assert!(harm("'web'", "'www'").is_empty());
    assert!(with("candidates = ['n2']").is_empty());
    assert!(with("candidates = ['n2', 'n1']\nfailback = true").is_empty());
    assert_eq!(
        with("candidates = ['n1']"),
        ["Move web: off n2, which is no longer a candidate"]
    );
    assert_eq!(
        with("failback = true"),
        ["Move web: to n1 by failback, after 30 s"]
    );
    assert_eq!(
        harm(", '192.0.2.51'", ""),
        ["Remove web: 192.0.2.51 stops answering"]
    );
    assert_eq!(harm("eth0", "eth1"), ["Move web: from eth0 to eth1"]);
}

/// Each line has a key, what else its table needs, two values, and words of the plan. `-` leaves
/// the key out, and `;` parts lines.
const KEYS: &str = "
package.name | | 'a1' | 'a2' | in place of a1-overlay-vip
package.version | | '1' | '2' | from 1 to 2
package.maintainer | | 'A <a@example.org>' | 'B <b@example.org>' | its maintainer
package.restart_on | | - | ['/usr/lib/a'] | the paths
cluster.timing | | 'lan' | 'wan' | the timing
cluster.timing.renew_every | release_after = 6; lease_ttl = 8 | 0.5 | 0.4 | the timing
cluster.timing.release_after | renew_every = 0.5; lease_ttl = 8 | 6 | 7 | the timing
cluster.timing.lease_ttl | renew_every = 0.5; release_after = 6 | 8 | 9 | the timing
cluster.takeover | | - | 1 | `takeover`
cluster.port | | - | 9000 | `port`
cluster.tiebreaker | | - | '192.0.2.1' | `tiebreaker`
cluster.spread | | - | true | failback
cluster.announce_every | | - | 9 | `announce_every`
node.name | address = '192.0.2.13' | 'n3' | 'n4' | a node at
node.address | name = 'n3' | '192.0.2.13' | '192.0.2.14' | to 192.0.2.14
node.etcd | name = 'n3'; address = '192.0.2.13' | - | false | no etcd member
node.wireguard_key | name = 'n3'; address = '192.0.2.13' | - | 'AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=' | WireGuard key
vip.name | | 'web' | 'www' | it was called web
vip.addresses | | ['192.0.2.50'] | ['192.0.2.50/24'] | prefix length
vip.interface | | 'eth0' | 'eth1' | from eth0 to eth1
vip.labels | | - | { '192.0.2.50' = 'eth0:a' } | label
vip.mac | | - | '00:00:5e:00:01:33' | its MAC
vip.debounce | | - | 1 | debounce
vip.follows | [[vip]]; name = 'b'; addresses = ['192.0.2.60']; interface = 'eth0' | - | 'web' | it follows web
vip.run | | ['a.service', 'b.service'] | ['b.service', 'a.service'] | the order
vip.candidates | | - | ['n2', 'n1'] | n2, n1
vip.failback | | - | true | failback
vip.failback_after | candidates = ['n2', 'n1']; failback = true | - | 77 | after 77 s
vip.services | | - | ['a.service'] | a.service
vip.on_restart | services = ['a.service'] | - | 'move' | `on_restart`: it moves
vip.managed | | - | false | stops answering
vip.wireguard | | - | true | WireGuard
vip.route.to | | '10.1.0.0/16' | '10.2.0.0/16' | route 10.2
vip.route.via | to = 'default' | '192.0.2.1' | '192.0.2.2' | via 192.0.2.2
vip.route.source | to = '10.1.0.0/16' | - | '192.0.2.50' | src 192.0.2.50
vip.route.metric | to = '10.1.0.0/16' | - | 7 | metric 7
vip.route.table | to = '10.1.0.0/16' | - | 7 | table 7
vip.route.interface | to = '10.1.0.0/16' | - | 'eth1' | route 10.1
vip.route.blackhole | to = '10.1.0.0/16' | - | true | blackhole
vip.rule.from | table = 7 | '10.1.0.0/16' | '10.2.0.0/16' | 10.2
vip.rule.to | table = 7 | '10.1.0.0/16' | '10.2.0.0/16' | 10.2
vip.rule.fwmark | table = 7; to = '10.1.0.0/16' | - | 5 | fwmark
vip.rule.iif | table = 7; to = '10.1.0.0/16' | - | 'eth1' | eth1
vip.rule.oif | table = 7; to = '10.1.0.0/16' | - | 'eth1' | eth1
vip.rule.table | to = '10.1.0.0/16' | 7 | 88 | 88
vip.rule.priority | table = 7; to = '10.1.0.0/16' | - | 88 | 88
vip.check.unit | name = 'c' | 'a.service' | 'b.service' | check c
vip.check.tcp | name = 'c' | '127.0.0.1:1' | '127.0.0.1:2' | check c
vip.check.http | name = 'c' | 'http://127.0.0.1/a' | 'http://127.0.0.1/b' | check c
vip.check.status | name = 'c'; http = 'http://127.0.0.1/' | - | 204 | check c
vip.check.ca | name = 'c'; http = 'https://127.0.0.1/' | - | '/etc/ca' | check c
vip.check.cert | name = 'c'; http = 'https://127.0.0.1/'; key = '/etc/k' | '/etc/a' | '/etc/b' | check c
vip.check.key | name = 'c'; http = 'https://127.0.0.1/'; cert = '/etc/c' | '/etc/a' | '/etc/b' | check c
vip.check.neighbour | name = 'c' | '192.0.2.1' | '192.0.2.2' | check c
vip.check.source | name = 'c'; neighbour = '192.0.2.1' | - | '192.0.2.9' | check c
vip.check.command | name = 'c' | ['/bin/a'] | ['/bin/a', 'x = y'] | check c
vip.check.user | name = 'c'; command = ['/bin/a'] | - | 'u' | check c
vip.check.group | name = 'c'; command = ['/bin/a']; user = 'u' | - | 'g' | check c
vip.check.link | name = 'c' | 'eth1' | 'eth2' | check c
vip.check.etcd_key | name = 'c' | '/a' | '/b' | check c
vip.check.values | name = 'c'; etcd_key = '/a' | - | { n1 = 'a', n2 = 'b' } | check c
vip.check.name | link = 'eth1' | 'c' | 'd' | check d
vip.check.interval | name = 'c'; link = 'eth1' | - | 7 | check c
vip.check.timeout | name = 'c'; command = ['/bin/a'] | - | 7 | check c
vip.check.rise | name = 'c'; link = 'eth1' | - | 7 | check c
vip.check.fall | name = 'c'; link = 'eth1' | - | 7 | check c
vip.check.restart_grace | name = 'c'; command = ['/bin/a'] | - | 7 | check c
vip.check.soft | name = 'c'; link = 'eth1' | - | true | check c
vip.check.weight | name = 'c'; link = 'eth1'; soft = true | - | 7 | check c
vip.hook.on | command = ['/bin/a'] | 'acquire' | 'release' | its hooks
vip.hook.command | on = 'acquire' | ['/bin/a'] | ['/bin/b'] | its hooks
vip.hook.timeout | on = 'acquire'; command = ['/bin/a'] | - | 7 | its hooks
vip.hook.retries | on = 'acquire'; command = ['/bin/a'] | - | 7 | its hooks
vip.hook.user | on = 'acquire'; command = ['/bin/a'] | - | 'u' | its hooks
vip.hook.group | on = 'acquire'; command = ['/bin/a']; user = 'u' | - | 'g' | its hooks
etcd.port | | - | 3379 | how the nodes reach it
etcd.endpoints | | ['http://192.0.2.11:2379'] | ['http://192.0.2.11:3379'] | how the nodes reach it
etcd.cluster_id | | - | 'cdf818194e3a8c32' | how the nodes reach it
etcd.prefix | | - | '/a' | every claim
etcd.unit | | - | 'a.service' | the gate's unit
etcd.wait | | - | 77 | its wait
etcd.ca_file | | - | '/etc/ca' | how the nodes reach it
etcd.cert_file | key_file = '/etc/k' | '/etc/a' | '/etc/b' | how the nodes reach it
etcd.key_file | cert_file = '/etc/c' | '/etc/a' | '/etc/b' | how the nodes reach it
etcd.user | password_file = '/etc/p' | 'a' | 'b' | how the nodes reach it
etcd.password_file | user = 'a' | '/etc/a' | '/etc/b' | how the nodes reach it
etcd.form | | - | true | restart  etcd.service
etcd.witness.name | address = '192.0.2.21' | 'v' | 'w' | an etcd member
etcd.witness.address | name = 'w' | '192.0.2.21' | '192.0.2.22' | 192.0.2.22
metrics.listen | | '127.0.0.1:1' | '127.0.0.1:2' | metrics
reboot.days | from = '01:00'; until = '03:00' | - | ['sat'] | reboots
reboot.from | until = '03:00' | '01:00' | '02:00' | reboots
reboot.until | from = '01:00' | '02:00' | '03:00' | reboots
keepalived.addresses | | ['192.0.2.50'] | ['192.0.2.51'] | handed over
keepalived.services | addresses = ['192.0.2.50'] | - | ['a.service'] | handed over
keepalived.unit | addresses = ['192.0.2.50'] | - | 'a.service' | handed over
keepalived.managed | addresses = ['192.0.2.50'] | - | false | handed over
service.unit | | 'a.service' | 'b.service' | no longer looks after it
service.upgrade | unit = 'a.service' | - | 'leave' | treats it
service.start | unit = 'a.service' | - | false | treats it
service.enable | unit = 'a.service' | - | false | treats it
service.restart_on | unit = 'a.service' | - | ['/usr/lib/a'] | treats it";

/// Returns a config in which `path` has `value`, beside the other lines of its table.
fn with_key(path: &str, others: &str, value: &str) -> String {
    let (table, key) = path.rsplit_once('.').unwrap();
    let mut own = others.replace(';', "\n");
    if value != "-" {
        own += &format!("\n{key} = {value}");
    }
    let without = |text: &str| {
        let kept = text
            .lines()
            .filter(|it| !it.starts_with(&format!("{key} =")));
        Vec::from_iter(kept).join("\n")
    };
    match table {
        "package" => format!("{NODES}{VIP}{}\n{own}", without(PACKAGE)),
        "vip" => format!("{PACKAGE}{NODES}{}\n{own}", without(VIP)),
        "keepalived" => format!("{PACKAGE}[keepalived]\n{own}"),
        "cluster" | "cluster.timing" | "etcd" | "metrics" | "reboot" => {
            site(&format!("[{table}]\n{own}"))
        }
        _ => site(&format!("[[{table}]]\n{own}")),
    }
}

fn keys_of(schema: &Value, prefix: &str, found: &mut BTreeSet<String>) {
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let schema = schema.get("items").unwrap_or(schema);
        if schema["type"] != "object" || schema.get("properties").is_none() {
            found.insert(format!("{prefix}{key}"));
        }
        keys_of(schema, &format!("{prefix}{key}."), found);
    }
}

#[test]
fn a_change_of_any_key_is_named_and_explained() {
    let mut untried = BTreeSet::new();
    keys_of(&crate::config::schema(), "", &mut untried);
    for case in KEYS.trim().lines() {
        let [path, others, a, b, words] = Vec::from_iter(case.split('|').map(str::trim))[..] else {
            panic!("{case}");
        };
        assert!(untried.remove(path), "{case}");
        let [old, new] = [a, b].map(|value| with_key(path, others, value));
        assert_eq!(plan(&new, &new), [], "{case}");
        let (keys, effects): (Vec<_>, _) =
            (plan(&old, &new).into_iter()).partition(|it| it.subject == "config");
        assert!(keys[0].detail.contains(path), "{case}: {keys:?}");
        let effects = String::from_iter(effects.iter().map(ToString::to_string));
        assert!(effects.contains(words), "{case}: {effects}");
    }
    assert!(untried.is_empty(), "KEYS lacks {untried:?}");
}

#[test]
fn a_key_that_changes_no_setting_still_restarts_the_daemon() {
    for (keys, name) in [
        ("failback = false", "vip.failback"),
        ("[cluster]\ntakeover = '0.75s'", "cluster.takeover"),
    ] {
        for [old, new] in [["", keys], [keys, ""]] {
            assert_eq!(
                lines(&site(old), &site(new), |_| true),
                [
                    "Restart holdfast-vip.service: on every node; that alone moves no VIP",
                    &format!("Change config: {name}")
                ]
            );
        }
    }
}

#[test]
fn every_unit_that_a_release_restarts_is_named_with_the_move_that_it_causes() {
    let old = site(
        "services = ['api.service']\non_restart = 'move'
        [[service]]\nunit = 'api.service'
        [[service]]\nunit = 'web.service'\nupgrade = 'reload'
        [[service]]\nunit = 'db.service'\nupgrade = 'leave'
        [[service]]\nunit = 'haproxy.service'\nrestart_on = ['/etc/haproxy']
        [[service]]\nunit = 'reader.service'\nrestart_on = ['/usr/share/holdfast']",
    );
    let subjects = |from, to, action| {
        let all = plan(&old, &old.replace(from, to)).into_iter();
        Vec::from_iter(all.filter(|it| it.action == action).map(|it| it.subject)).join(" ")
    };
    assert_eq!(
        subjects("'1'", "'2'", Action::Restart),
        "holdfast-vip.service api.service web.service reader.service"
    );
    assert_eq!(subjects("'1'", "'2'", Action::Move), "web");
    // The services overlay is the same file as before, so apt leaves it alone.
    assert_eq!(
        subjects("2.51", "2.52", Action::Restart),
        "holdfast-vip.service reader.service"
    );
    assert_eq!(subjects("2.51", "2.52", Action::Move), "");
    assert_eq!(
        lines(&site("[[service]]\nunit = 'a.service'"), &site(""), |it| it
            == Action::Remove),
        [
            "Remove a1-overlay-services: it is no longer built, and stays on each node until you remove it"
        ]
    );
}
