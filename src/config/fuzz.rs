//! Fuzzes whole configs, and the values that have a syntax of their own.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;

use hyper::Uri;
use jiff::civil::date;
use proptest::prelude::{Strategy, any, prop_oneof};
use proptest::sample::{Index, select};
use toml_writer::ToTomlValue;

use super::*;
use crate::package::{STARTER_CONFIG, render};
use crate::testing::fuzz::{self, Rng, edits, mutated, pick};
use crate::testing::site::site;

const FIXTURES: [&str; 5] = [
    include_str!("../../bats/fixtures/site.toml"),
    include_str!("../../bats/fixtures/checked.toml"),
    include_str!("../../bats/fixtures/secured.toml"),
    include_str!("../../bats/fixtures/keepalived.toml"),
    include_str!("../../bats/fixtures/own-services.toml"),
];
const INLINE: &str = r#"package = { name = "a", version = "1:2-3", maintainer = "Zoë <z@z>" }
cluster.timing = { renew_every = 0.2, release_after = "4s", lease_ttl = 0x8 }
cluster.takeover = 2e-1
cluster.port = 0o2000
reboot = { days = ['Sat'], from = 23:00:00, until = '1:30' }
node = [{ name = "N1.a", address = "::ffff:192.0.2.1" }]
metrics.listen = "localhost:1"
etcd.form = true
[[vip]]
name = """v"""
addresses = ["2001:db8::1/128"]
interface = 'i'
wireguard = true
check = [{ etcd_key = "\u00e9", values = { "n1.A" = "x" }, soft = true }]
"#;
const TOML: &str = "[¦]¦[[¦]]¦{¦}¦[]¦{}¦[{}]¦[[]]¦{ a = ¦ = ¦,¦.¦\"¦'¦\"\"\"¦\\¦\\u0000¦\\u001b¦\\n¦\n¦\r¦\t¦#¦é¦\
    \u{7f}¦\u{1b}¦\u{feff}¦true¦false¦0¦-1¦1e999¦nan¦0x7fffffffffffffff¦1_0¦03:00¦24:00¦1979-05-27¦1m 30s¦N1¦n2¦\
    ::1¦192.0.2.11¦/32¦etcd.service¦a@b.service¦move¦\nmanaged = false\n¦\netcd = false\n¦\n[etcd]\n¦\n[[vip]]\n¦\
    \n[[vip.check]]\n¦\n[vip.check.values]\n¦\n[keepalived]\n¦\ntakeover = 3\n¦\nport = 1024\n¦\
    \nendpoints = ['http://localhost', 'http://n1']\n";
const HOSTS: &str =
    "[¦]¦:¦::¦/¦//¦@¦%¦?¦#¦.¦-¦+¦ ¦0¦00¦65536¦é¦A¦localhost¦::ffff:¦/32¦/128¦%eth0¦:80¦[a]";

/// Returns the starter config with every key uncommented, and without its prose.
fn every_key() -> String {
    let lines = STARTER_CONFIG.lines().map(|it| it.trim_start_matches("# "));
    let lines = lines.filter_map(|it| it.split('#').next());
    let is_toml = |line: &&str| line.starts_with('[') || line.contains(" = ");
    lines.filter(is_toml).collect::<Vec<_>>().join("\n")
}

/// Most edits to the text make a syntax error, so others change one string or move whole lines.
fn damaged(corpus: &[&str]) -> impl Strategy<Value = String> {
    let sample = || select(Vec::from_iter(corpus.iter().map(|&it| it.to_owned())));
    let string_edits = prop_oneof![edits(TOML), edits(HOSTS)];
    let in_one_string = (sample(), any::<Index>(), string_edits).prop_map(|(text, at, edits)| {
        let mut parts: Vec<_> = text.split('"').map(str::to_owned).collect();
        let at = at.index(parts.len() / 2) * 2 + 1;
        let string = writer::Quoted(edits.apply(&parts[at])).to_toml_value();
        parts[at] = string[1..string.len() - 1].to_owned();
        parts.join("\"")
    });
    let excerpt = |longest: usize| (sample(), any::<Index>(), 0..=longest);
    let spliced = (excerpt(2), excerpt(3)).prop_map(|((text, at, cut), (other, from, taken))| {
        let mut lines: Vec<_> = text.lines().collect();
        let (at, from) = (at.index(lines.len()), from.index(other.lines().count()));
        lines.splice(
            at..lines.len().min(at + cut),
            other.lines().skip(from).take(taken),
        );
        lines.join("\n")
    });
    prop_oneof![
        mutated(corpus, TOML).prop_map(|text| normalise(&text)),
        in_one_string,
        spliced
    ]
}

#[test]
fn a_config_is_refused_by_its_lines_or_ships_with_its_meaning() {
    let every_key = every_key();
    let corpus = [&FIXTURES[..], &[INLINE, INLINE, &every_key, &every_key]].concat();
    let parse = |text: &str| Canonical::parse(text, Path::new("f"), None);
    corpus.iter().for_each(|text| drop(parse(text).unwrap()));
    fuzz::check(200, damaged(&corpus), |text| match parse(text) {
        Ok(site) => {
            let shipped = parse(&site.text).unwrap();
            assert_eq!(shipped.config, site.config);
            assert_eq!(shipped.text, site.text);
            if let Some(cluster) = site.config.cluster() {
                assert_invariants(cluster);
            }
            let wanted = render::overlays(&site).iter().any(|it| it.is_wanted());
            assert!(wanted || site.config.mode == Mode::Services);
            true
        }
        Err(error) => {
            assert_cites_lines_of(text, &error.to_string());
            false
        }
    });
}

fn assert_cites_lines_of(text: &str, message: &str) {
    let steers = |c: char| c.is_control() && !"\n\t".contains(c);
    assert!(!message.contains(steers), "{message:?}");
    let lines: Vec<_> = message.lines().collect();
    assert!(lines.len() >= 3, "{message}");
    for fault in lines.chunks_exact(3) {
        let number: usize = fault[0].split(':').nth(1).unwrap().parse().unwrap();
        assert!(
            (1..=text.lines().count().max(1)).contains(&number),
            "{message}"
        );
        assert!(fault[2].starts_with("  fix: "), "{message}");
    }
}

fn assert_invariants(cluster: &Cluster) {
    assert!(!cluster.etcd.members.is_empty() && !cluster.etcd.endpoints.is_empty());
    let mut addresses = BTreeSet::new();
    assert!(cluster.nodes.iter().all(|it| addresses.insert(it.address)));
    for vip in &cluster.vips {
        assert!(!vip.addresses.is_empty() && !vip.candidates.is_empty());
        assert!(vip.addresses.iter().all(|&it| addresses.insert(it)));
        assert!(vip.candidates.iter().all(|it| cluster.node(it).is_some()));
    }
    let takeover = cluster.timing.takeover();
    let allowed = Duration::from_millis(100)..=cluster.timing.release_after() / 2;
    assert!(allowed.contains(&takeover.after) && takeover.port >= 1024);
}

#[test]
fn an_accepted_url_has_a_host_and_a_port_to_connect_to() {
    let corpus = [
        "https://db1.example.org:2379",
        "http://[2001:db8::1]/",
        "http://192.0.2.1:80/a?b",
        "http://db",
    ];
    fuzz::check(2000, mutated(&corpus, HOSTS), |text| {
        let rules = [endpoint::etcd, endpoint::page];
        let connectable = |rule: &&fn(&str) -> Result<String, Fault>| {
            let Ok(spelling) = rule(text) else {
                return false;
            };
            assert_eq!(rule(&spelling).unwrap(), spelling);
            let url: Uri = spelling.parse().unwrap();
            let host = url.host().unwrap();
            match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
                Some(bare) => assert!(bare.parse::<Ipv6Addr>().is_ok(), "{spelling}"),
                None => assert!(values::host_name(host).is_ok(), "{spelling}"),
            }
            assert!(url.port_u16() != Some(0) && !url.authority().unwrap().as_str().contains('@'));
            true
        };
        rules.iter().filter(connectable).count() > 0
    });
}

#[test]
fn an_accepted_address_is_the_one_written_and_is_unicast() {
    let corpus = [
        "192.0.2.1",
        "2001:db8::1",
        "::ffff:10.0.0.1",
        "[fd00::1]/128",
    ];
    fuzz::check(2000, mutated(&corpus, HOSTS), |text| {
        let Ok(address) = addresses::address(text) else {
            return false;
        };
        let written = text.split(|c: char| !c.is_ascii_hexdigit() && !".:".contains(c));
        let written: Vec<IpAddr> = written.filter_map(|it| it.parse().ok()).collect();
        assert!(matches!(written[..], [one] if one.to_canonical() == address));
        assert!(!address.is_loopback() && !address.is_multicast() && !address.is_unspecified());
        assert_eq!(addresses::address(&address.to_string()).unwrap(), address);
        true
    });
}

#[test]
fn every_spelling_of_a_duration_gives_its_milliseconds() {
    let input = |random: &mut Rng| {
        let longest = pick(&[2_000, 3_600_000], random);
        let ms = random.u64(100..=longest);
        let (whole, part) = (ms / 1000, ms % 1000);
        let spellings = [
            format!("'{ms}ms'"),
            format!("'{whole}.{part:03}s'"),
            format!("'{}m {}s {part}ms'", whole / 60, whole % 60),
            format!("'{ms}499us'"),
            format!("{whole}.{part:03}"),
            format!("{ms}e-3"),
        ];
        (ms, pick(&spellings, random))
    };
    fuzz::run(50, input, |(ms, spelling)| {
        let cluster = site(0, &format!("[cluster]\nannounce_every = {spelling}"));
        assert_eq!(cluster.announce_every, Duration::from_millis(*ms));
        true
    });
}

#[test]
fn a_window_is_open_from_its_opening_until_the_clock_shows_its_end() {
    const NAMES: [&str; 7] = ["mon", "Tuesday", "WED", "thurs", "fri", "sat", "sunday"];
    const DAY: usize = 24 * 60;
    let input = |random: &mut Rng| {
        let mut minute = || pick(&[0, DAY - 1, random.usize(..DAY)], random);
        let (from, until, now) = (minute(), minute() + 1, minute());
        (random.u8(1..128), from, until, now)
    };
    fuzz::run(50, input, |&(days, from, until, now)| {
        if from == until {
            return false;
        }
        let chosen = (0..7).filter(|day| days >> day & 1 == 1);
        let names: Vec<_> = chosen.clone().map(|day| NAMES[day]).collect();
        let clock = |minute: usize| format!("'{}:{:02}'", minute / 60, minute % 60);
        let keys = format!(
            "days = {names:?}\nfrom = {}\nuntil = {}",
            clock(from),
            clock(until)
        );
        let window = site(0, &format!("[reboot]\n{keys}")).reboot.unwrap();
        let length = (1..).find(|it| (from + it) % DAY == until % DAY).unwrap();
        for day in 0..7 {
            let since = |opening: usize| ((7 + day - opening) * DAY + now - from) % (7 * DAY);
            let open_for = chosen.clone().map(since).find(|&it| it < length);
            // The third of June 2024 is a Monday.
            let now = date(2024, 6, 3 + day as i8).at((now / 60) as i8, (now % 60) as i8, 0, 0);
            let left = window.remaining(now).map(|it| it.as_secs() as usize / 60);
            assert_eq!(left, open_for.map(|it| length - it), "{now}");
        }
        true
    });
}
