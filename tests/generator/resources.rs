//! The keys for what moves with a VIP are checked, shipped, and compared by `plan`.

use crate::bad_config::refused_with;
use crate::site::{SHIPPED, Site, cluster, parse_cluster};

const FOLLOWER: &str = "[[vip]]\nname = 'in'\naddresses = ['10.0.0.1/24']\ninterface = 'eth1'\n";
const ROUTE: &str = "[[vip.route]]\nto = 'default'\nvia = '192.0.2.1'\n";

fn shipped(more: &str) -> String {
    let site = Site::new(cluster(more));
    site.holdfast("render").exits(0);
    site.read(SHIPPED)
}

#[test]
fn a_follower_names_a_vip_that_can_lead_and_says_nothing_of_where_it_goes() {
    for (keys, words) in [
        ("follows = 'wbe'", "write \"web\""),
        ("follows = 'in'", "is this VIP itself"),
        (
            "follows = 'web'\ncandidates = ['n1']",
            "only for a VIP that follows no other",
        ),
        (
            "follows = 'web'\n[[vip]]\nname = 'x'\naddresses = ['10.0.0.2']\ninterface = 'eth1'\nfollows = 'in'",
            "follows a VIP itself",
        ),
    ] {
        refused_with(&format!("{FOLLOWER}{keys}"), words);
    }
}

#[test]
fn a_vip_and_its_followers_share_the_limit_on_addresses() {
    let site = |count| {
        let addresses = Vec::from_iter((1..=count).map(|it| format!("10.0.0.{it}")));
        let follower = FOLLOWER.replace("['10.0.0.1/24']", &format!("{addresses:?}"));
        Site::new(cluster(&format!("{follower}follows = 'web'")))
    };
    site(30).holdfast("validate").exits(0);
    site(31)
        .holdfast("validate")
        .exits(2)
        .says("more than 32 addresses");
}

#[test]
fn what_the_kernel_could_not_be_given_is_refused() {
    let second = "[[vip]]\nname = 'in'\naddresses = ['10.0.0.1']\n";
    for (keys, words) in [
        (
            "labels = { '192.0.2.51' = 'eth0:a' }",
            "not an IPv4 address of this VIP",
        ),
        (
            "labels = { '192.0.2.50' = 'eth0:much-too-long' }",
            "too long",
        ),
        ("mac = '01:00:5e:00:01:01'", "not a unicast MAC"),
        ("run = ['etcd.service']", "ordering cycle"),
        ("run = ['a b.service']", "contains ' '"),
        (
            &format!("run = ['a.service']\n{FOLLOWER}run = ['a.service']"),
            "already run by a VIP",
        ),
        (
            &format!("{second}interface = {{ n1 = 'a', n2 = 'b' }}"),
            "add n3 = ",
        ),
        (
            &format!("{second}interface = {{ n1 = 'a', n2 = 'b', n3 = 'c', n4 = 'd' }}"),
            "not a [[node]]",
        ),
        ("[[vip.route]]\nto = '10.1.2.3/16'", "write \"10.1.0.0/16\""),
        (
            "route = [{ to = '10.1.0.0/16', via = 'fe80::1' }]",
            "mixes IPv4 and IPv6",
        ),
        (
            "route = [{ to = 'default' }, { to = '0.0.0.0/0' }]",
            "already a route",
        ),
        (
            "[[vip.route]]\nto = 'default'\nblackhole = true\nvia = '10.0.0.1'",
            "not a blackhole",
        ),
        ("[[vip.rule]]\ntable = 'main'", "whole number"),
    ] {
        refused_with(keys, words);
    }
}

#[test]
fn every_spelling_of_these_keys_ships_alike() {
    let clean = "[[vip]]\nname = 'in'\naddresses = ['fe80::1/64', '2001:db8:1::1/64']\nmac = '00:00:5e:00:02:0a'
        interface = { n1 = 'a', n2 = 'b', n3 = 'c' }\nroute = [{ to = '2001:db8:2::1', via = 'fe80::9' }]\n";
    let untidy = "[[vip]]\nname = 'in'\naddresses = ['FE80::1', '2001:DB8:1:0::1/64 ']\nmac = '00-00-5E-00-02-0A'
        interface = { N3 = 'c', n1 = 'a', n2 = 'b' }\n[[vip.route]]\nvia = 'FE80::9'\nto = '2001:db8:2::1/128'\n";
    assert_eq!(shipped(clean), shipped(untidy));
}

#[test]
fn a_follower_is_a_part_of_its_leader() {
    let found = parse_cluster(&cluster(&format!("{FOLLOWER}follows = 'web'")));
    let vip = found.vip("in").unwrap();
    assert_eq!((&*vip.name, vip.addresses.len()), ("web", 3));
    assert_eq!(vip.parts[1].interface.on("n1"), "eth1");
}

#[test]
fn plan_names_each_route_unit_and_follower_that_comes_or_goes() {
    let site = Site::new(cluster(&format!(
        "run = ['a.service']\n{FOLLOWER}follows = 'web'"
    )));
    site.write("old.toml", cluster(&format!("{ROUTE}{FOLLOWER}")));
    site.holdfast("plan --from old.toml")
        .exits(0)
        .says("route default via 192.0.2.1")
        .says("run a.service, which stops on every node but the holder")
        .says("it follows web")
        .says("all go to one holder");
}

#[test]
fn a_check_of_a_unit_that_only_the_holder_runs_is_warned_of() {
    let site = Site::new(cluster(
        "run = ['a.service']\ncheck = [{ unit = 'a.service' }]",
    ));
    site.holdfast("validate")
        .exits(0)
        .says("no standby can pass it");
}
