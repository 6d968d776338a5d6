//! These tests cover what moves with a VIP, and the load balancing that stays with keepalived.

use super::*;

const SERVER: &str = "virtual_server 192.0.2.50 80 {\n    lb_kind DR\n    real_server 192.0.2.21 80 {\n        \
    weight 1\n    }\n    real_server 192.0.2.22 80 {\n    }\n}\n";

#[test]
fn a_sync_group_becomes_one_vip_with_its_checks_and_hooks() {
    let cluster = cluster(&fixture("keepalived.conf"));
    let addresses = texts(cluster.nodes.iter().map(|it| it.address));
    assert_eq!(addresses[..3], ["192.0.2.11", "192.0.2.12", "192.0.2.13"]);
    let [web, mail] = &cluster.vips[..] else {
        panic!("{:?}", cluster.vips)
    };
    let part = &web.parts[0];
    assert_eq!(texts(&part.addresses), ["192.0.2.50/24", "2001:db8::50"]);
    assert_eq!(part.addresses[0].label.as_deref(), Some("eth0:1"));
    assert_eq!(web.failback, Some(Duration::from_secs(10)));
    let checks = texts(web.checks.iter().map(|it| &it.probe));
    assert_eq!(checks, ["unit haproxy.service", "link eth1"]);
    assert_eq!(
        texts(part.hooks.iter().map(|it| it.on)),
        ["acquire", "standby", "fault"]
    );
    assert_eq!(
        (mail.parts[0].interface.on(""), mail.failback),
        ("eth1", None)
    );
}

#[test]
fn addresses_on_two_interfaces_move_together() {
    let import = import(&instance(
        "virtual_ipaddress_excluded {\n10.0.0.1/24 brd 10.0.0.255 dev eth1\nfe80::1/64 dev eth1\n}",
    ));
    let parts = vip(&import).parts;
    assert_eq!(
        texts(parts.iter().map(|it| &it.interface)),
        ["eth0", "eth1"]
    );
    assert_eq!(texts(&parts[1].addresses), ["10.0.0.1/24", "fe80::1/64"]);
    assert_keeps_behaviour(&import);
}

#[test]
fn more_addresses_than_a_vip_has_are_split_and_reported() {
    let addresses: String = (1..=40).map(|it| format!("10.0.0.{it}\n")).collect();
    let import = import(&instance(&format!("virtual_ipaddress {{\n{addresses}}}")));
    assert_eq!(
        texts(cluster(&import).vips.iter().map(|it| it.addresses.len())),
        ["32", "9"]
    );
    assert_says(&import, Effect::Differs, "at most 32");
}

#[test]
fn routes_and_rules_are_carried() {
    let import = import(&instance(
        "virtual_ipaddress {\n10.0.0.1/24 dev eth1\n}\nvirtual_routes {\n\
         src 192.0.2.50 to 10.1.0.0/16 via 192.0.2.1 metric 5\ndefault gw 10.0.0.254 table 7\n\
         blackhole 10.2.0.0/16\n10.3.0.0/16 dev eth2 scope link\n}\n\
         virtual_rules {\nfrom 10.0.0.0/24 table 7\nfwmark 0x10 lookup main\n}",
    ));
    let parts = vip(&import).parts;
    assert_eq!(
        texts(&parts[0].routes),
        [
            "10.1.0.0/16 via 192.0.2.1 src 192.0.2.50 metric 5",
            "blackhole 10.2.0.0/16",
            "10.3.0.0/16 dev eth2"
        ]
    );
    assert_eq!(texts(&parts[1].routes), ["default via 10.0.0.254 table 7"]);
    assert_eq!(
        texts(&parts[0].rules),
        [
            "from 10.0.0.0/24 table 7 priority 16384",
            "from 0.0.0.0/0 fwmark 16 table 254 priority 16383"
        ]
    );
    assert_keeps_behaviour(&import);
}

#[test]
fn a_route_that_the_config_cannot_say_is_left_out_whole() {
    for route in [
        "10.1.0.0/16 via 192.0.2.1 or 192.0.2.2",
        "unreachable 10.1.0.0/16",
        "default via 192.0.2.1 table isp",
    ] {
        let import = import(&instance(&format!("virtual_routes {{\n{route}\n}}")));
        assert_eq!(vip(&import).parts[0].routes, []);
        assert_says(&import, Effect::Differs, "cannot say this");
    }
}

#[test]
fn a_virtual_mac_and_a_debounce_are_carried() {
    let text =
        instance("virtual_router_id 51\nuse_vmac\nvirtual_routes {\n10.1.0.0/16 dev vrrp.51\n}");
    let part = vip(&import(&(text + "interface_up_down_delays {\neth0 0.5\n}")))
        .parts
        .remove(0);
    assert_eq!(part.mac.unwrap().to_string(), "00:00:5e:00:01:33");
    assert_eq!(part.debounce, Duration::from_millis(500));
    assert_eq!(texts(&part.routes), ["10.1.0.0/16"]);
}

#[test]
fn load_balancing_gets_a_config_of_its_own() {
    let globals = "global_defs {\nvrrp_version 3\nlvs_flush\nlvs_sync_daemon eth1 a port 9\n}\n";
    let text = format!("{globals}{}{SERVER}", instance("virtual_router_id 51"));
    let import = pair(&text, &text);
    assert_keeps_behaviour(&import);
    let [balancer] = &import.balancers[..] else {
        panic!()
    };
    assert_eq!(balancer.file_name, "keepalived-lvs.conf");
    assert_eq!(
        balancer.text.split_once('\n').unwrap().1,
        format!(
            "global_defs {{\n    lvs_flush\n    lvs_sync_daemon eth1 port 9 id 51\n}}\n\n{SERVER}"
        )
    );
    let names = pair(&text, &text.replace("weight 1", "weight 2"))
        .balancers
        .into_iter()
        .map(|it| it.file_name);
    assert_eq!(
        texts(names),
        ["keepalived-lvs.n1.conf", "keepalived-lvs.n2.conf"]
    );
}

#[test]
fn direct_routing_to_a_node_is_a_difference() {
    let text = instance("") + &SERVER.replace(".22", ".12");
    assert_says(&pair(&text, &text), Effect::Differs, "also a node");
}
