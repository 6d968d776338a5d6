//! A bad config exits 2, shows the line and the fix, and writes nothing.

use crate::planning::pair;
use crate::site::{NODES, PACKAGE, Site, VIP, cluster, keepalived};

/// Asserts that the last line holding `culprit` is blamed, in a message that holds `words`.
#[track_caller]
fn refused(config: &str, culprit: &str, words: &str) {
    let lines: Vec<_> = config.lines().collect();
    let number = 1 + lines
        .iter()
        .rposition(|line| line.contains(culprit))
        .unwrap();
    let site = Site::new(config);
    for command in ["validate", "render", "render --check", "build"] {
        site.holdfast(command)
            .exits(2)
            .says(&format!("holdfast.toml:{number}: "))
            .says(&format!("line {number}: {}\n  fix: ", lines[number - 1]))
            .says(words);
        assert_eq!(site.list(""), ["holdfast.toml"]);
    }
}

#[track_caller]
fn refused_instead_of(good: &str, bad: &str, words: &str) {
    refused(&cluster("").replacen(good, bad, 1), bad, words);
}

/// The last line of `more` is the bad one.
#[track_caller]
pub fn refused_with(more: &str, words: &str) {
    refused(&cluster(more), more.lines().last().unwrap(), words);
}

fn blamed_lines(said: &str) -> Vec<&str> {
    let blamed = said.split("holdfast.toml:").skip(1);
    blamed.map(|rest| rest.split(':').next().unwrap()).collect()
}

#[test]
fn an_unknown_key_suggests_the_nearest() {
    refused_instead_of("interface", "interfce", "write `interface`");
    refused_instead_of("addresses", "address", "write `addresses`");
    refused_instead_of("[[vip]]", "[[vips]]", "write `vip`");
    refused_with("colour = 1", "the keys here are name, addresses");
    refused_with("[cluster.timing]\nrenew_evry = 1", "write `renew_every`");
}

#[test]
fn a_missing_key_is_blamed_on_its_table() {
    refused(
        &cluster("").replace("interface = \"eth0\"", ""),
        "[[vip]]",
        "add interface",
    );
    refused(PACKAGE, "[package]", "add a [[node]]");
    refused(&keepalived(""), "[keepalived]", "add addresses");
    Site::new("")
        .holdfast("validate")
        .exits(2)
        .says("add a [package]");
}

#[test]
fn a_value_of_the_wrong_type_shows_the_right_spelling() {
    refused_instead_of("\"1.0.0\"", "1.5", "write \"1.5\", in quotes");
    refused_instead_of("[[vip]]", "[vip]", "double brackets");
    refused_with("services = 'a.service'", "write services = ['a.service']");
    refused_with("failback = 'yes'", "true or false");
    refused_with("[etcd]\nport = 70000", "1 to 65535");
    refused_with("[etcd]\nwait = 'soon'", "not a duration");
    refused_with("[etcd]\nwait = nan", "not a duration");
    refused_with("[etcd]\nwait = '1,000s'", "not a duration");
    refused_with("[etcd]\nwait = 1e300", "out of range");
    refused_with("failback = tru e", "correct the TOML");
}

#[test]
fn an_address_must_be_one_usable_address() {
    for (address, words) in [
        ("192.0.2.256", "not an IP address"),
        ("192.0.2.050", "leading zeros"),
        ("www.example.org", "not an IP address"),
        ("192.0.2.50/33", "no valid prefix length"),
        ("192.0.2.50/255.255.255.0", "as in \"192.0.2.50/24\""),
        ("2001:db8::51/0", "no valid prefix length"),
        ("192.0.2.255/24", "the last address of its subnet"),
        ("0.0.0.0", "unspecified"),
        ("127.0.0.2", "loopback"),
        ("::ffff:127.0.0.1", "loopback"),
        ("224.0.0.18", "multicast"),
        ("ff02::1", "multicast"),
        ("255.255.255.255", "broadcast"),
        ("fe80::1%eth0", "write \"fe80::1\""),
    ] {
        refused_instead_of("192.0.2.50", address, words);
    }
    refused_instead_of("192.0.2.11", "192.0.2.11/24", "write \"192.0.2.11\"");
    refused_instead_of("192.0.2.11", "fe80::11", "link-local");
}

#[test]
fn an_address_appears_once_however_it_is_spelt() {
    refused_instead_of(
        "192.0.2.50",
        "2001:0DB8:0:0::0050",
        "2001:db8::50 is already an address of a VIP",
    );
    refused_with(
        "[[vip]]\nname = 'db'\ninterface = 'eth0'\naddresses = ['::ffff:c000:232']",
        "on line 16",
    );
    refused_instead_of(
        "192.0.2.50",
        "192.0.2.12",
        "already a node's own address, on line 10",
    );
    refused_instead_of("192.0.2.13", "192.0.2.11", "already a node's own address");
    refused(
        &cluster("[[etcd.witness]]\nname = 'w'\naddress = '192.0.2.50'"),
        "addresses",
        "a witness's own",
    );
    refused(
        &keepalived("addresses = ['2001:db8::1', '2001:DB8:0::1']"),
        "addresses",
        "already in this list",
    );
}

#[test]
fn a_name_appears_once() {
    refused_instead_of("\"n3\"", "\"N1\"", "already the name of a host");
    refused_with(
        "[[etcd.witness]]\naddress = '192.0.2.9'\nname = 'n2'",
        "already the name of a host",
    );
    refused_with(
        "[[vip]]\nmanaged = false\naddresses = ['192.0.2.9']\nname = 'web'",
        "already the name of a VIP",
    );
    refused_with("candidates = ['n1', 'n1']", "already in this list");
}

#[test]
fn no_text_can_carry_a_newline_or_shell_or_systemd_syntax() {
    for bad in [
        "a\\nb", "a\\rb", "a;b", "$(id)", "a`b`", "a%H", "a|b", "a\\\\", "a\\u0000", "a*",
    ] {
        for good in ["acme", "1.0.0", "Acme Ops", "ops@", "n1", "web", "eth0"] {
            refused_instead_of(good, bad, "fix: ");
        }
        refused_with(&format!("services = [\"{bad}.service\"]"), "unit name");
        refused(
            &keepalived(&format!("addresses = []\nunit = \"{bad}.service\"")),
            "unit",
            "unit name",
        );
        refused(
            &format!("{PACKAGE}restart_on = [\"/usr/{bad}\"]\n{NODES}"),
            "restart_on",
            "absolute path",
        );
    }
}

#[test]
fn names_follow_the_rules_of_what_they_name() {
    refused_instead_of("\"acme\"", "\"Acme\"", "write \"acme\"");
    refused_instead_of("eth0", &"e".repeat(128), "too long");
    refused_instead_of("web", "-web", "does not start with");
    refused_instead_of(
        "Acme Ops <ops@example.org>",
        "ops@example.org",
        "Acme Ops <",
    );
    for version in ["v1.0", "1.0-", "1_0", "1:2:3", "3000000000:1", "1.0 beta"] {
        refused_instead_of("1.0.0", version, "not a Debian version");
    }
    for path in ["usr/bin/x", "/", "/usr/../x", "/usr//x"] {
        refused(
            &format!("{PACKAGE}restart_on = [{path:?}]\n{NODES}"),
            "restart_on",
            "absolute path",
        );
    }
}

#[test]
fn a_service_must_be_one_that_units_can_be_ordered_after() {
    refused_with("services = ['haproxy']", "write \"haproxy.service\"");
    refused_with("services = ['nginx@.service']", "name one instance");
    refused_with("services = ['holdfast-vip.service']", "holdfast's own");
    for unit in [
        "etcd.service",
        "multi-user.target",
        "systemd-reboot.service",
    ] {
        refused_with(&format!("services = ['{unit}']"), "ordering cycle");
    }
    refused(
        &keepalived("addresses = []\nservices = ['keepalived.service']"),
        "services",
        "keepalived itself",
    );
}

#[test]
fn unsafe_timing_says_what_would_be_safe() {
    for (keys, words) in [
        (
            "release_after = '17s'",
            "release_after to at most \"16.5s\"",
        ),
        ("release_after = 3.9", "release_after to at least \"4s\""),
        ("renew_every = '2s'", "release_after to at least \"9.5s\""),
        ("renew_every = '5s'", "renew_every to a shorter time"),
        ("renew_every = '99ms'", "renew_every to at least \"100ms\""),
        ("lease_ttl = 1", "at least \"2s\""),
        ("lease_ttl = 8.5", "whole seconds"),
    ] {
        refused_with(&format!("[cluster]\ntiming = {{ {keys} }}"), words);
    }
    refused_with("[cluster]\ntiming = 'quick'", "\"lan\", \"wan\"");
}

#[test]
fn takeover_must_fit_the_timing_and_have_a_port_that_the_daemon_can_bind() {
    for (keys, words) in [
        ("takeover = '99ms'", "at least \"100ms\""),
        ("takeover = 750", "at most \"3s\""),
        ("timing = 'fast'\ntakeover = 1.501", "at most \"1.5s\""),
        ("takeover = true", "not a duration"),
        ("port = 1023", "from 1024 to 65535"),
    ] {
        refused_with(&format!("[cluster]\n{keys}"), words);
    }
}

#[test]
fn a_tiebreaker_needs_two_nodes_and_an_address_of_its_own() {
    let with = |keys: &str| pair(&format!("[cluster]\n{keys}"));
    let good = "tiebreaker = '192.0.2.1'";
    refused(
        &with("tiebreaker = '192.0.2.12'"),
        "tiebreaker",
        "a node's own address",
    );
    refused(
        &with("tiebreaker = '192.0.2.50'"),
        "tiebreaker",
        "an address of a VIP",
    );
    refused_with(&format!("[cluster]\n{good}"), "exactly two nodes");
    let vip =
        |it| format!("[[vip]]\nname = 'v{it}'\naddresses = ['10.0.0.{it}']\ninterface = 'e'\n");
    let many = |count| {
        format!(
            "{}\n{}",
            with(good),
            String::from_iter((2..=count).map(vip))
        )
    };
    refused(&many(65), "tiebreaker", "allows 64");
    Site::new(many(64)).holdfast("validate").exits(0);
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    refused_with("candidates = ['n1', 'n9']", "n1, n2, n3");
    refused_with("candidates = []", "from 1 to");
    refused_with("on_restart = 'move'", "add services");
    refused_with("failback_after = 5", "add failback = true");
    refused_with(
        "[reboot]\nfrom = '03:00'\nuntil = '3:00'",
        "closes as it opens",
    );
    refused_with("[reboot]\nuntil = '05:00'\nfrom = '3pm'", "24-hour clock");
    refused_with("[reboot]\ndays = ['weekend']", "not a day");
    refused(
        &keepalived(&format!("addresses = []\n{VIP}")),
        "[[vip]]",
        "cannot be used with [keepalived]",
    );
    let lone = format!("{PACKAGE}[[node]]\nname = 'n1'\naddress = '192.0.2.1'\netcd = false");
    refused(&lone, "[[node]]", "no machine runs etcd");
}

#[test]
fn every_fault_is_reported_once_in_file_order() {
    let config = cluster("")
        .replace("1.0.0", "x")
        .replace("192.0.2.12", "y")
        .replace("interface", "interfaec");
    let said = Site::new(config).holdfast("validate").exits(2).stderr;
    assert_eq!(blamed_lines(&said), ["3", "10", "17"]);
}

#[test]
fn syntax_errors_come_together_and_with_the_other_faults() {
    let config = cluster("failback = yes\ncolour = 1\n[reboot\nfrom = '03:00'\n")
        .replace("\"1.0.0\"", "\"1.0.0")
        .replace("192.0.2.12", "y");
    let said = Site::new(config).holdfast("validate").exits(2).stderr;
    assert_eq!(blamed_lines(&said), ["3", "10", "18", "19", "20"], "{said}");
}

#[test]
fn what_an_editor_or_a_paste_did_to_the_file_is_named() {
    let clean = cluster("");
    for (text, words) in [
        (clean.replace('\n', "\r"), "carriage return"),
        (clean.replace("\"eth0\"", "“eth0”"), "curly quotes"),
        (clean.replace("interface =", "interface\u{a0}="), "no-break"),
        (format!("```toml\n{clean}```\n"), "Markdown"),
    ] {
        Site::new(text).holdfast("validate").exits(2).says(words);
    }
}

#[test]
fn vips_are_checked_even_when_the_nodes_are_missing() {
    let config = format!("{PACKAGE}{}", VIP.replace("eth0", "eth 0"));
    let said = Site::new(config).holdfast("validate").exits(2).stderr;
    assert_eq!(blamed_lines(&said), ["1", "8"], "{said}");
}

#[test]
fn a_file_full_of_faults_or_brackets_gives_a_message_of_bounded_size() {
    let keys: String = (0..80_000).map(|n| format!("k{n} = 1\n")).collect();
    for text in [
        keys,
        "= x\n".repeat(200_000),
        format!("a = {}", "[".repeat(500_000)),
    ] {
        let said = Site::new(text).holdfast("validate").exits(2).stderr;
        assert!((1..=100).contains(&blamed_lines(&said).len()) && said.len() < 100_000);
    }
}

#[test]
fn a_service_cannot_ask_for_a_stop() {
    refused_with(
        "[[service]]\nunit = 'a.service'\nupgrade = 'stop'",
        "never stops",
    );
    refused_with(
        "[[service]]\nunit = 'a.service'\n[[service]]\nunit = 'a.service'",
        "already a [[service]]",
    );
    refused_with("[[service]]\nunit = 'a.mount'", "is not a service, socket");
    refused_with("[[service]]\nunit = 'a@b@c.socket'", "more than one @");
    refused_with(
        "[[service]]\nunit = 'a.service'\nrestart_on = ['lib']",
        "absolute path",
    );
}

#[test]
fn limits_are_exact() {
    let nodes = |count| {
        let node = |n| format!("[[node]]\nname = 'n{n}'\naddress = '2001:db8::1:{n}'\n");
        PACKAGE.to_owned() + &(0..count).map(node).collect::<String>()
    };
    let vips = |count, each| {
        let vip = |v| {
            let addresses: Vec<_> = (0..each).map(|a| format!("2001:db8::2:{v}:{a}")).collect();
            format!("[[vip]]\nname = 'v{v}'\ninterface = 'eth0'\naddresses = {addresses:?}\n")
        };
        nodes(3) + &(0..count).map(vip).collect::<String>()
    };
    let services = |count| {
        let service = |n| format!("[[service]]\nunit = 's{n}.service'\n");
        PACKAGE.to_owned() + &(0..count).map(service).collect::<String>()
    };
    let padded = |size: usize| nodes(3) + &"#".repeat(size - nodes(3).len());
    for (most, too_many, words) in [
        (nodes(256), nodes(257), "from 1 to 256"),
        (vips(1, 32), vips(1, 33), "from 1 to 32"),
        (vips(1024, 1), vips(1025, 1), "from 0 to 1024"),
        (vips(512, 2), vips(205, 5), "more than 1024"),
        (services(256), services(257), "from 0 to 256"),
        (padded(1 << 20), padded((1 << 20) + 1), "larger than 1 MiB"),
    ] {
        Site::new(most).holdfast("validate").exits(0);
        Site::new(too_many)
            .holdfast("validate")
            .exits(2)
            .says(words);
    }
}

#[test]
fn a_file_that_is_missing_or_not_text_says_so() {
    Site::empty()
        .holdfast("build")
        .exits(2)
        .says("holdfast init");
    Site::empty()
        .holdfast("validate --config .")
        .exits(2)
        .says("cannot read .");
    Site::new(b"\n# caf\xe9\n")
        .holdfast("validate")
        .exits(2)
        .says("holdfast.toml:2: this is not UTF-8");
    let utf16: Vec<u8> = cluster("")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    Site::new(utf16)
        .holdfast("validate")
        .exits(2)
        .says("save the file as UTF-8");
}

#[test]
fn a_message_is_short_and_holds_no_control_characters() {
    let config = format!("a = '\u{1b}[2J{}'", "x".repeat(100_000));
    let said = Site::new(config).holdfast("validate").exits(2).stderr;
    assert!(said.len() < 1000 && !said.contains('\u{1b}'), "{said:?}");
}
