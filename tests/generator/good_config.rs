//! These tests cover what valid configs mean, and `init`.

use std::net::IpAddr;
use std::time::Duration;

use holdfast::config::{Config, OnRestart, Timing};

use crate::site::{SHIPPED, Site, cluster, parse, parse_cluster};

#[test]
fn omitted_keys_take_their_documented_defaults() {
    let found = parse_cluster(&cluster(""));
    assert_eq!(found.timing, Timing::LAN);
    assert_eq!(found.announce_every, Duration::from_secs(5));
    assert_eq!((found.etcd.port, found.etcd.wait.as_secs()), (2379, 300));
    assert_eq!(found.etcd.members.len(), 3);
    assert_eq!(found.reboot, None);
    let vip = &found.vips[0];
    assert_eq!(
        vip.addresses,
        ["192.0.2.50", "2001:db8::50"].map(|text| text.parse::<IpAddr>().unwrap())
    );
    assert_eq!(vip.candidates, ["n1", "n2", "n3"]);
    assert_eq!((vip.failback, vip.on_restart), (None, OnRestart::Stay));
    assert_eq!(
        parse_cluster(&cluster("failback = true")).vips[0].failback,
        Some(Duration::from_secs(30))
    );
}

#[test]
fn given_keys_take_effect() {
    let text = cluster(
        "candidates = ['N3', 'n1']
        failback = true
        failback_after = '2m'
        [cluster]
        timing = 'wan'
        announce_every = 1
        [etcd]
        port = 0x5000
        wait = '1m 0.5s'
        witness = [{ name = 'w1', address = '2001:db8::9' }]",
    );
    let found = parse_cluster(&text.replace("\"n2\"", "\"n2\"\netcd = false"));
    assert_eq!(
        (found.timing, found.announce_every.as_secs()),
        (Timing::WAN, 1)
    );
    assert_eq!(
        (found.etcd.port, found.etcd.wait),
        (20480, Duration::from_secs(61))
    );
    let members: Vec<_> = found
        .etcd
        .members
        .iter()
        .map(|member| &member.name)
        .collect();
    assert_eq!(members, ["n1", "n3", "w1"]);
    assert_eq!(found.nodes.len(), 3);
    assert_eq!(found.vips[0].candidates, ["n3", "n1"]);
    assert_eq!(found.vips[0].failback, Some(Duration::from_secs(120)));
}

#[test]
fn a_timing_table_takes_the_rest_from_lan() {
    let expected = Timing::new(
        Duration::from_millis(300),
        Timing::LAN.release_after(),
        Timing::LAN.lease_ttl(),
    );
    for spelling in ["'300ms'", "'0.3s'", "'0.3'", "0.3", "3e-1", "'300 ms'"] {
        let text = cluster(&format!("[cluster.timing]\nrenew_every = {spelling}"));
        assert_eq!(Ok(parse_cluster(&text).timing), expected, "{spelling}");
    }
}

#[test]
fn takeover_ships_in_one_spelling_and_with_the_release_that_rendered_it() {
    let text = cluster("[cluster]\ntakeover = '7500ms'\ntiming = 'wan'\nport = 0x2000");
    let takeover = parse_cluster(&text).timing.takeover();
    assert_eq!((takeover.after.as_millis(), takeover.port), (7_500, 8192));
    let with = Site::rendered(&text);
    let shipped = with.read(SHIPPED);
    assert!(shipped.contains("port = 8192\ntakeover = \"7.5s\"\n"));
    for control in ["overlay-vip/debian/control", "overlay-etcd/debian/control"] {
        let runtime = concat!("holdfast (>= ", env!("CARGO_PKG_VERSION"), ")");
        assert!(with.read(control).contains(runtime));
    }
}

#[test]
fn a_config_without_takeover_has_the_default_for_its_timing() {
    for (keys, words) in [
        ("", "takeover in 0.75 s over UDP port 9588"),
        ("mac = '00:00:5e:00:01:01'", "takeover in 0.75 s"),
        ("[cluster]\nport = 9000", "0.75 s over UDP port 9000"),
        ("[cluster]\ntiming = 'wan'", "takeover in 2 s"),
    ] {
        let site = Site::new(cluster(keys));
        site.holdfast("validate").exits(0).says(words);
    }
}

#[test]
fn spelling_does_not_change_the_meaning() {
    let plain = cluster("");
    let inline = r#"
        vip = [{ name = '''web''', "interface" = "eth\u0030", addresses = [
            "::ffff:192.0.2.50",  # a comment
            "2001:0DB8:0:0:0:0:0:50/128",
        ] }]
        node = [
            { name = "N1", address = "192.0.2.11/32" },
            { name = "n2", address = "192.0.2.12" },
            { address = "192.0.2.13", name = "n3" },
        ]
        package.name = "acme"
        package.version = "1.0.0"
        package.maintainer = "Acme Ops<ops@example.org>""#;
    for text in [
        inline.to_owned(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
    ] {
        assert_eq!(parse(&text), parse(&plain));
    }
}

#[test]
fn only_an_absent_file_counts_as_missing() {
    let site = Site::new("");
    assert!(
        Config::load(&site.path("absent.toml"))
            .unwrap_err()
            .is_missing()
    );
    assert!(
        !Config::load(&site.path("holdfast.toml"))
            .unwrap_err()
            .is_missing()
    );
}

#[test]
fn init_writes_a_config_that_is_valid_with_or_without_its_commented_keys() {
    let site = Site::empty();
    site.holdfast("init").exits(0);
    assert_eq!(site.list(""), ["holdfast.toml"]);
    site.holdfast("validate")
        .exits(0)
        .says("3 nodes, 3 etcd members, 1 managed VIP, takeover in 0.75 s over UDP port 9588");
    site.shell(r"sed -i -E 's/^# (\[|[a-z_]+ = )/\1/' holdfast.toml")
        .exits(0);
    site.holdfast("validate").exits(0).says("4 etcd members");
}

#[test]
fn init_never_overwrites() {
    let site = Site::new("mine");
    site.shell("ln -s nowhere link.toml").exits(0);
    let before = site.snapshot();
    site.holdfast("init").exits(1).says("already exists");
    site.holdfast("init --config link.toml")
        .exits(1)
        .says("already exists");
    assert_eq!(site.snapshot(), before);
}
