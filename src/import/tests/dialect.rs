//! These tests cover what keepalived ignores or implies. `make peers` has keepalived 2.3 confirm it.

use super::*;

const SCRIPT: &str = "vrrp_script s {\nscript /bin/x\n}\n";
const TRACKED: &str = "track_script {\ns\n}";

/// Returns each check's test, with its weight if it is soft.
fn checks(import: &Import) -> Vec<String> {
    let checks = vip(import).checks.into_iter();
    let described = checks.map(|it| match it.weight {
        Some(weight) => format!("{} {weight}", it.probe),
        None => it.probe.to_string(),
    });
    described.collect()
}

fn list(keyword: &str, entries: &str) -> String {
    format!("{keyword} {{\n{entries}\n}}\n")
}

/// Returns a second instance, which is on eth1.
fn second(more: &str) -> String {
    let text = instance(more).replace(" a ", " b ").replace(".50", ".51");
    text.replace("interface eth0", "interface eth1")
}

#[test]
fn only_what_is_defined_above_its_use_is_tracked() {
    for (definition, keyword) in [
        (SCRIPT, "track_script"),
        ("vrrp_track_process s {\nprocess x\n}\n", "track_process"),
        ("track_file s {\nfile /run/x\nweight 0\n}\n", "track_file"),
    ] {
        let user = instance(&list(keyword, "s"));
        assert_eq!(checks(&import(&format!("{definition}{user}"))).len(), 1);
        let late = import(&format!("{user}{definition}"));
        assert_eq!(vip(&late).checks, []);
        assert_says(&late, Effect::Same, "only further down");
        assert_keeps_behaviour(&late);
    }
}

#[test]
fn a_definition_that_keepalived_drops_gives_no_check() {
    for (definition, keyword) in [
        ("vrrp_script s{\nscript /bin/x", "track_script"),
        ("vrrp_script s {\nscript \"exit 0\"", "track_script"),
        ("vrrp_script s {\nscript \"< /run/x\"", "track_script"),
        ("vrrp_script s {\nscript \"A=/b x\"", "track_script"),
        ("vrrp_track_process s {\nweight 0", "track_process"),
        ("track_file s {\nfile /sys/x\nweight 0", "track_file"),
    ] {
        let import = import(&format!(
            "{definition}\n}}\n{}",
            instance(&list(keyword, "s"))
        ));
        assert_eq!(vip(&import).checks, [], "{definition}");
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn the_interface_of_a_route_or_a_rule_is_tracked() {
    for (keyword, entry, expected) in [
        (
            "virtual_routes",
            "default via 198.51.100.1 dev eth1",
            &["link eth1"][..],
        ),
        ("virtual_routes", "default via 192.0.2.1 dev eth0", &[]),
        (
            "virtual_rules",
            "iif eth1 oif eth2 table 7",
            &["link eth1", "link eth2"],
        ),
        ("virtual_rules", "iif eth1 table 7 no_track", &[]),
    ] {
        let import = import(&instance(&list(keyword, entry)));
        assert_eq!(checks(&import), expected, "{entry}");
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn an_interface_that_only_holdfast_watches_is_a_difference() {
    for (keyword, entry) in [
        ("virtual_ipaddress", "10.9.0.1/24 dev eth2 no_track"),
        ("virtual_routes", "10.9.0.0/24 dev eth2 no_track"),
    ] {
        let lines = list(keyword, entry);
        assert_says(&import(&instance(&lines)), Effect::Differs, "no_track");
        assert_keeps_behaviour(&import(&instance(
            &(lines + &list("track_interface", "eth2")),
        )));
    }
}

#[test]
fn a_script_whose_user_may_be_missing_waits_for_the_operator() {
    let secured = list("global_defs", "enable_script_security");
    for script in ["/bin/x", "\"systemctl is-active x\""] {
        let user = instance(&format!("{TRACKED}\nnotify_master /bin/x"));
        let import = import(&format!(
            "{}{user}{secured}",
            SCRIPT.replace("/bin/x", script)
        ));
        let vip = vip(&import);
        assert_eq!((vip.checks.len(), vip.parts[0].hooks.len()), (0, 0));
        assert_says(&import, Effect::Unusable, "the user keepalived_script");
    }
    let repeated = import(&(instance("notify /bin/x\nnotify /bin/y nobody") + &secured));
    assert_says(&repeated, Effect::Differs, "in place of the earlier line");
    let open = import(&format!("{SCRIPT}{}", instance(TRACKED)));
    assert_says(&open, Effect::Assumes, "keepalived ignores a script");
    assert_says(&open, Effect::Assumes, "no user keepalived_script");
}

#[test]
fn the_first_of_two_lines_counts_where_keepalived_has_it_so() {
    let hooks = instance("notify_master /bin/x\nnotify_master /bin/y");
    assert_eq!(vip(&import(&hooks)).parts[0].hooks[0].command, ["/bin/x"]);
    let twice = instance(&list("track_script", "s weight -20\ns weight 0"));
    assert_eq!(
        checks(&import(&format!("{SCRIPT}{twice}"))),
        ["command /bin/x 20"]
    );
    let process = "vrrp_track_process p {\nprocess x\nprocess y\nweight 5\nweight 9\n}\n";
    let import = import(&format!(
        "{process}{}",
        instance(&list("track_process", "p"))
    ));
    assert_eq!(checks(&import), ["command /usr/bin/pgrep -x x 5"]);
}

#[test]
fn weights_end_up_as_keepaliveds_do() {
    let group = |more: &str| format!("vrrp_sync_group g {{\ngroup {{\na\n}}\n{more}}}\n");
    let weighted = list("track_script", "s weight -20");
    let route = list("virtual_routes", "10.9.0.0/24 dev eth1");
    for (text, expected) in [
        (
            instance(&list("track_script", "s weight 254")),
            "command /bin/x 253",
        ),
        (instance(TRACKED) + &group(&weighted), "command /bin/x"),
        (
            instance(&(list("track_interface", "eth1 weight 5") + &route)),
            "link eth1",
        ),
    ] {
        assert_eq!(checks(&import(&format!("{SCRIPT}{text}"))), [expected]);
    }
}

#[test]
fn a_sync_group_whose_instances_disagree_is_a_difference() {
    let group = "vrrp_sync_group g {\ngroup {\na b\n}\nsync_group_tracking_weight\n}\n";
    let file = |one: &str, two: &str| format!("{SCRIPT}{}{}{group}", instance(one), second(two));
    let weighted = list("track_script", "s weight -20");
    assert_keeps_behaviour(&import(&file(&weighted, &weighted)));
    let lopsided = import(&file(&weighted, ""));
    assert_says(&lopsided, Effect::Differs, "do not all have this weight");
    let raised = import(&file(&weighted.replace('-', ""), TRACKED));
    assert_says(&raised, Effect::Differs, "fourth argument");
    let renamed = "vrrp_sync_group g {\n}\n".to_owned() + &file("", "");
    assert_eq!(cluster(&import(&renamed)).vips.len(), 1);
    let crossed = pair(&file("priority 150", ""), &file("", "priority 150"));
    assert_says(&crossed, Effect::Differs, "rank the nodes differently");
}

#[test]
fn priorities_that_are_cut_off_to_the_same_are_a_difference() {
    for (one, two, weight) in [(110, 100, -200), (250, 234, 20)] {
        let tracked = list("track_script", &format!("s weight {weight}"));
        let file = |it| format!("{SCRIPT}{}", instance(&format!("priority {it}\n{tracked}")));
        assert_says(&pair(&file(one), &file(two)), Effect::Differs, "ends at 1");
    }
}

#[test]
fn an_address_that_keepalived_drops_is_left_out() {
    for entry in [
        "2001:db8::50",
        "192.0.2.51 dev eth0 dev eth1",
        "192.0.2.51 label",
        "192.0.2.51 label eth0:much-too-long",
        "192.0.2.51 brd all",
    ] {
        let import = import(&instance(&list("virtual_ipaddress", entry)));
        assert_eq!(texts(vip(&import).addresses), ["192.0.2.50"], "{entry}");
        assert_keeps_behaviour(&import);
    }
    let peered = instance("").replace(
        "interface eth0",
        "interface eth0\nunicast_src_ip 2001:db8::11",
    );
    assert!(import(&peered).toml.is_none());
}

#[test]
fn a_route_or_a_rule_that_keepalived_drops_is_left_out() {
    for (keyword, entry) in [
        ("virtual_routes", "inet6 default via fe80::1 dev eth0"),
        ("virtual_routes", "via 192.0.2.1 default"),
        ("virtual_routes", "10.9.0.0/24 dev eth1 proto static"),
        ("virtual_routes", "10.9.0.0/24 dev eth1 src 192.0.2.50/24"),
        ("virtual_rules", "from 10.9.0.0/24 to all table 7"),
        ("virtual_rules", "inet from 10.9.0.0/24 table 7"),
    ] {
        let import = import(&instance(&list(keyword, entry)));
        let vip = vip(&import);
        let part = &vip.parts[0];
        assert_eq!(
            part.routes.len() + part.rules.len() + vip.checks.len(),
            0,
            "{entry}"
        );
        assert_keeps_behaviour(&import);
    }
    let nowhere = import(&instance(&list("virtual_routes", "10.9.0.0/24")));
    assert_says(&nowhere, Effect::Differs, "the kernel refuses");
}

#[test]
fn rules_are_numbered_by_family_in_the_order_of_the_file() {
    let rules = |entries| list("virtual_rules", entries);
    let text = instance(&rules("fwmark 010 table 7\nfrom 2001:db8::/64 table 7"))
        + &second(&rules("fwmark 2 table 7"))
        + "vrrp_sync_group g {\ngroup {\nb a\n}\n}\n";
    let rules = vip(&import(&text)).parts.remove(0).rules.into_iter();
    assert_eq!(
        Vec::from_iter(rules.map(|it| (it.fwmark, it.priority))),
        [(Some(2), 16383), (Some(8), 16384), (None, 16384)]
    );
}

#[test]
fn a_virtual_mac_and_a_debounce_are_those_that_keepalived_uses() {
    for (lines, mac) in [
        ("use_vmac_addr", None),
        ("use_vmac 00:00:5e:00:01:99", Some("00:00:5e:00:01:07")),
        (
            "use_vmac 02:00:00:00:00:01\nstrict_mode",
            Some("00:00:5e:00:01:07"),
        ),
    ] {
        let part = vip(&import(&instance(lines))).parts.remove(0);
        assert_eq!(part.mac.map(|it| it.to_string()).as_deref(), mac, "{lines}");
    }
    let slow = import(&(instance("") + &list("interface_up_down_delays", "eth0 5")));
    assert_eq!(vip(&slow).parts[0].debounce, Duration::from_millis(1996));
}

#[test]
fn nopreempt_holds_where_keepalived_does_not_start_as_master() {
    for lines in [
        "state EQUAL",
        "authentication {\nauth_type AH\nauth_pass x\n}",
    ] {
        let text = instance(&format!("state MASTER\npriority 150\nnopreempt\n{lines}"));
        assert_eq!(vip(&import(&text)).failback, None, "{lines}");
    }
}

#[test]
fn a_site_that_does_not_work_under_keepalived_is_a_difference() {
    let defaulted = list("global_defs", "default_interface eth0");
    let excluded = instance("version 3").replace("ipaddress", "ipaddress_excluded");
    for text in [
        instance("virtual_router_id 256"),
        defaulted
            + &instance("")
                .replace("interface eth0", "")
                .replace(".50", ".50 dev eth0"),
        excluded,
        instance("") + &second("").replace("eth1", "eth0"),
    ] {
        assert_says(&import(&text), Effect::Differs, "does not start");
    }
    let lonely = import(&instance("unicast_fault_no_peer"));
    assert_says(&lonely, Effect::Differs, "in FAULT");
    let secured = list("authentication", "auth_type PASS\nauth_pass x");
    for lines in ["virtual_router_id 8", "version 3", "advert_int 2", &secured] {
        let import = pair(&instance(""), &instance(lines));
        assert_says(&import, Effect::Differs, "do not hear each other");
    }
}

#[test]
fn a_brace_that_keepalived_misreads_is_a_difference() {
    for lines in [
        "track_interface{\neth1\n}",
        "track_interface eth1",
        "authentication { auth_type PASS }",
        "authentication {\nauth_type PASS }",
        "notification_email {\n}",
    ] {
        assert_says(&import(&instance(lines)), Effect::Differs, "misreads");
    }
    assert_keeps_behaviour(&import(
        &instance("track_interface { eth1 }").replace("a {", "a{"),
    ));
}

#[test]
fn a_command_is_split_as_keepalived_splits_it() {
    let options = Options {
        keep_arguments: true,
        ..Options::default()
    };
    let text = instance(r#"notify_master "/bin/x \"a b\" 'c\.d' e\ f \x41\101""#);
    let import = import_with(&[("input", &text)], &options).unwrap();
    assert_eq!(
        vip(&import).parts[0].hooks[0].command,
        ["/bin/x", "\"a", "b\"", "c.d", "e f", "AA"]
    );
}

#[test]
fn what_never_works_under_debians_keepalived_is_a_difference() {
    let port = SCRIPT.replace("/bin/x", "\"</dev/tcp/127.0.0.1/80\"");
    assert_says(
        &import(&(port + &instance(TRACKED))),
        Effect::Differs,
        "/dev/tcp",
    );
    let searched = instance("notify_master \"logger up\" nobody");
    assert_says(&import(&searched), Effect::Differs, "PATH only for root");
    let path = "vrrp_track_process p {\nprocess /usr/sbin/x\n}\n".to_owned();
    let import = import(&(path + &instance(&list("track_process", "p"))));
    assert_says(&import, Effect::Differs, "full_command");
}
