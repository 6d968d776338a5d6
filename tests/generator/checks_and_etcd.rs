//! These tests cover the keys for checks, hooks, metrics, WireGuard and a secured etcd.

use std::path::PathBuf;
use std::time::Duration;

use holdfast::config::{Etcd, Probe, Transition};

use crate::bad_config::refused_with;
use crate::site::{Site, cluster, parse_cluster};

fn etcd(keys: &str) -> Etcd {
    parse_cluster(&cluster(&format!("[etcd]\n{keys}"))).etcd
}

fn members(etcd: &Etcd) -> Vec<&str> {
    etcd.members.iter().map(|it| it.name.as_str()).collect()
}

#[test]
fn each_kind_of_check_is_read_with_its_settings() {
    let found = parse_cluster(&cluster(
        "check = [
            { unit = 'a.service' },
            { tcp = 'localhost:80', interval = 5, timeout = '1s', rise = 4, fall = 6, restart_grace = 0 },
            { http = 'http://[::1]:81/up?a=b', status = 204, soft = true },
            { command = ['/bin/sh', '-c', 'a $b'], soft = true, weight = 7, name = 'script' },
            { link = 'eth1' },
            { etcd_key = '/pg/leader', values = { N1 = 'pg-1' } },
        ]",
    ));
    let checks = &found.vips[0].checks;
    let probes: Vec<_> = checks.iter().map(|check| check.probe.clone()).collect();
    assert_eq!(
        probes,
        [
            Probe::Unit("a.service".into()),
            Probe::Tcp("127.0.0.1:80".parse().unwrap()),
            Probe::Http {
                url: "http://[::1]:81/up?a=b".into(),
                status: Some(204)
            },
            Probe::Command(["/bin/sh", "-c", "a $b"].map(String::from).into()),
            Probe::Link("eth1".into()),
            Probe::EtcdKey {
                key: "/pg/leader".into(),
                values: [("n1".into(), "pg-1".into())].into()
            },
        ]
    );
    let settings = |index: usize| {
        let check = &checks[index];
        let seconds = [check.interval, check.timeout, check.restart_grace].map(|it| it.as_secs());
        (seconds, check.rise, check.fall)
    };
    assert_eq!(
        [settings(0), settings(1)],
        [([1, 2, 30], 2, 3), ([5, 1, 0], 4, 6)]
    );
    assert_eq!(
        [1, 2, 3].map(|index| checks[index].weight),
        [None, Some(1), Some(7)]
    );
    assert_eq!(
        [&checks[0].name, &checks[3].name],
        ["unit a.service", "script"]
    );
    assert_eq!(found.followed_keys(), ["/pg/leader"]);
}

#[test]
fn a_check_that_cannot_work_is_refused() {
    for (keys, words) in [
        ("rise = 1", "nothing to test"),
        (
            "unit = 'a.service', link = 'eth1'",
            "both `unit` and `link`",
        ),
        ("tcp = 'db:5432'", "an address and a port"),
        ("tcp = '127.0.0.1:0'", "an address and a port"),
        ("http = 'ftp://a/'", "not a plain HTTP URL"),
        ("http = 'http://a/', ca = '/ca'", "an https:// URL"),
        ("http = 'https://a/', cert = '/crt'", "needs `key`"),
        ("http = 'https://a/', ca = 'ca.crt'", "absolute path"),
        ("link = 'eth1', user = 'root'", "only for a `command` check"),
        ("command = ['/a'], group = 'adm'", "needs `user`"),
        ("command = ['/a'], user = '0'", "not a number"),
        (
            "command = ['/a'], user = '--help'",
            "not the name of a user",
        ),
        ("neighbour = 'gateway'", "not an IP address"),
        ("neighbour = '224.0.0.1'", "multicast"),
        ("neighbour = '192.0.2.50'", "the VIP's own address"),
        ("http = 'http://me:pw@a/'", "no password"),
        ("http = 'http://a:99999/'", "not a plain HTTP URL"),
        ("http = 'http://a/', status = 99", "100 to 599"),
        ("command = ['true']", "absolute path"),
        ("command = '/bin/true'", "takes a list"),
        ("command = []", "from 1 to 256"),
        ("link = 'eth1', status = 200", "only for an `http` check"),
        ("link = 'eth1', weight = 2", "soft = true"),
        ("link = 'eth1', fall = 0", "1 to 1000"),
        ("link = 'eth1', interval = 0", "out of range"),
        (
            "link = 'eth1' }, { link = 'eth1'",
            "already the name of a check",
        ),
        ("etcd_key = '/a', interval = 1", "is watched"),
        ("etcd_key = '/a', values = { n9 = 'x' }", "n1, n2, n3"),
        (
            "etcd_key = '/a', values = { n1 = 'x', N1 = 'y' }",
            "already in `values`",
        ),
    ] {
        refused_with(&format!("check = [{{ {keys} }}]"), words);
    }
}

#[test]
fn hooks_keep_their_order_and_need_an_event_and_a_program() {
    let found = parse_cluster(&cluster(
        "hook = [{ on = 'release', command = ['/b'], timeout = 2 }, { on = 'acquire', command = ['/a'] }]",
    ));
    let hooks = found.vips[0].parts[0].hooks.iter();
    assert_eq!(
        Vec::from_iter(hooks.map(|hook| (hook.on, hook.command[0].as_str(), hook.timeout))),
        [
            (Transition::Release, "/b", Duration::from_secs(2)),
            (Transition::Acquire, "/a", Duration::from_secs(30))
        ]
    );
    refused_with(
        "hook = [{ on = 'master', command = ['/a'] }]",
        "\"acquire\" or \"release\"",
    );
    refused_with("hook = [{ on = 'acquire' }]", "add command");
    refused_with(
        "hook = [{ on = 'fault', command = ['/a'], user = 'a', group = 'b c' }]",
        "not the name of a group",
    );
    refused_with(
        "hook = [{ on = 'acquire', command = ['/a', \"\\u0000\"] }]",
        "NUL",
    );
}

#[test]
fn only_a_user_starts_the_runner() {
    let drop_in = "overlay-vip/usr/lib/systemd/system/holdfast-vip.service.d/holdfast-runner.conf";
    for (keys, has_runner) in [
        ("check = [{ command = ['/a'] }]", false),
        ("check = [{ command = ['/a'], user = 'root' }]", true),
        ("check = [{ http = 'https://localhost/' }]", false),
        ("check = [{ neighbour = 'fe80::1' }]", false),
        ("hook = [{ on = 'standby', command = ['/a'] }]", false),
        (
            "hook = [{ on = 'release', command = ['/a'], user = 'a' }]",
            true,
        ),
    ] {
        let site = Site::new(cluster(keys));
        site.holdfast("render").exits(0);
        let files = site.read("overlay-vip/debian/install");
        assert_eq!(files.contains("runner"), has_runner, "{keys}");
        if has_runner {
            assert!(site.read(drop_in).contains("Wants=holdfast-runner.socket"));
        }
    }
}

#[test]
fn a_neighbour_check_is_refused_on_wireguard() {
    let keys = "wireguard = true\ncheck = [{ neighbour = '192.0.2.1' }]";
    refused_with(keys, "no ARP");
}

#[test]
fn metrics_and_wireguard_are_off_unless_asked_for() {
    let plain = parse_cluster(&cluster(""));
    assert_eq!(
        (plain.metrics, plain.vips[0].parts[0].wireguard),
        (None, false)
    );
    let key = format!("{}=", "A".repeat(43));
    let text = cluster("wireguard = true\n[metrics]\nlisten = '[::]:9587'")
        .replace("\"n2\"", &format!("'n2'\nwireguard_key = '{key}'"));
    let found = parse_cluster(&text);
    assert_eq!(
        (found.metrics, found.vips[0].parts[0].wireguard),
        ("[::]:9587".parse().ok(), true)
    );
    assert_eq!(found.nodes[1].wireguard_key, Some(key));
    refused_with("[metrics]\nlisten = ':9587'", "an address and a port");
    refused_with(
        "[[node]]\nname = 'n4'\naddress = '192.0.2.14'\nwireguard_key = 'x'",
        "public-key",
    );
}

#[test]
fn etcd_is_on_loopback_and_the_nodes_unless_endpoints_are_listed() {
    let plain = etcd("");
    assert_eq!(
        plain.endpoints[..2],
        ["http://127.0.0.1:2379", "http://192.0.2.11:2379"]
    );
    assert_eq!(
        (plain.prefix.as_str(), plain.unit.as_str()),
        ("/holdfast", "etcd.service")
    );
    assert!(plain.tls.is_none() && plain.login.is_none() && !plain.form);

    let listed =
        etcd("endpoints = ['https://DB1', 'https://192.0.2.12:1/', 'https://[2001:db8::9]']");
    assert_eq!(
        listed.endpoints,
        [
            "https://db1:2379",
            "https://192.0.2.12:1",
            "https://[2001:db8::9]:2379"
        ]
    );
    assert_eq!(members(&listed), ["db1", "n2", "2001:db8::9"]);
    assert_eq!(listed.tls.unwrap().ca_file, None);

    let local = etcd("endpoints = ['http://n2', 'http://localhost']");
    assert_eq!(local.endpoints[0], "http://localhost:2379");
    assert_eq!(members(&local), ["n1", "n2", "n3"]);
}

#[test]
fn certificate_files_or_forming_turn_tls_on() {
    let secured = etcd(
        "ca_file = '/ca'\ncert_file = '/crt'\nkey_file = '/key'\nuser = 'me'\npassword_file = '/pw'
        prefix = '/a/b/'\ncluster_id = 'Ff'",
    );
    assert_eq!(secured.endpoints[1], "https://192.0.2.11:2379");
    assert_eq!(
        secured.tls.unwrap().identity,
        Some(("/crt".into(), "/key".into()))
    );
    assert_eq!(secured.login.unwrap().password_file, PathBuf::from("/pw"));
    assert_eq!(
        (secured.prefix.as_str(), secured.cluster_id),
        ("/a/b", Some(255))
    );
    assert_eq!(
        etcd("form = true").tls.unwrap().ca_file,
        Some("/etc/holdfast/tls/ca.crt".into())
    );
}

#[test]
fn etcd_settings_that_cannot_work_are_refused() {
    for (keys, words) in [
        ("endpoints = ['db1:2379']", "not an etcd endpoint"),
        ("endpoints = ['http://db1/v3']", "no path"),
        (
            "endpoints = ['http://db1', 'http://DB1:2379']",
            "already in this list",
        ),
        (
            "ca_file = '/ca'\nendpoints = ['http://db1']",
            "is not encrypted",
        ),
        (
            "endpoints = ['http://db1']\nport = 1",
            "not with `endpoints`",
        ),
        (
            "form = true\nendpoints = ['https://db1']",
            "not with form = true",
        ),
        ("cert_file = '/crt'", "needs `key_file`"),
        ("user = 'me'", "needs `password_file`"),
        ("ca_file = 'ca.crt'", "absolute path"),
        ("prefix = 'holdfast'", "not a key prefix"),
        ("cluster_id = 'xyz'", "hexadecimal"),
    ] {
        refused_with(&format!("[etcd]\n{keys}"), words);
    }
    Site::new(cluster(
        "services = ['kv.service']\n[etcd]\nunit = 'kv.service'",
    ))
    .holdfast("validate")
    .exits(2)
    .says("ordering cycle");
}
