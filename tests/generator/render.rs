//! These tests cover what `render` writes for each kind of site.

use crate::site::{
    EXTRAS, NODES, PACKAGE, SERVICES, SHIPPED, Site, UNITS, cluster, keepalived, parse,
};

const DAEMON_UNITS: [&str; 4] = [
    "holdfast-audit.service",
    "holdfast-audit.timer",
    "holdfast-vip.service",
    "system.slice.d",
];
const RESIGN: &str = "holdfast-resign.service";
const ADDRESS_SETS: [&str; 4] = [
    "['192.0.2.50']",
    "['2001:db8::50']",
    "['192.0.2.50', '2001:db8::50']",
    "['192.0.2.50', '192.0.2.51', '2001:db8::50', '2001:db8::51']",
];

fn vip_units(site: &Site) -> Vec<String> {
    site.list(&format!("overlay-vip/{UNITS}"))
}

/// Returns the words of every `key=` line of a file.
fn values(site: &Site, path: &str, key: &str) -> Vec<String> {
    let text = site.read(path);
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    lines
        .flat_map(|value| value.trim_matches('"').split_whitespace())
        .map(str::to_owned)
        .collect()
}

fn enables_resign(site: &Site) -> bool {
    values(site, "overlay-vip/debian/postinst", "enabled").contains(&RESIGN.to_owned())
}

/// Returns the units that the resign unit is ordered after, without the targets.
fn resigns_before(site: &Site) -> Vec<String> {
    let mut units = values(site, &format!("overlay-vip/{UNITS}/{RESIGN}"), "After");
    assert!(
        units.contains(&"network.target".to_owned()),
        "resign first: {units:?}"
    );
    units.retain(|unit| !unit.ends_with(".target"));
    units
}

#[test]
fn a_cluster_resigns_first_whatever_its_addresses() {
    for addresses in ADDRESS_SETS {
        let vip = format!(
            "[[vip]]\nname = 'web'\ninterface = 'eth0'\nservices = ['a.service']\naddresses = {addresses}\n"
        );
        let config = format!("{PACKAGE}{NODES}{vip}");
        let site = Site::rendered(&config);
        assert!(enables_resign(&site));
        assert_eq!(resigns_before(&site), ["holdfast-vip.service", "a.service"]);
        for copy in [SHIPPED, "overlay-etcd/usr/share/holdfast/gate.toml"] {
            assert_eq!(parse(&site.read(copy)), parse(&config));
        }
    }
}

#[test]
fn keepalived_gets_only_the_resign_unit_whatever_its_addresses() {
    for addresses in ADDRESS_SETS {
        let site = Site::rendered(&keepalived(&format!(
            "addresses = {addresses}\nservices = ['a.service']\nunit = 'vrrp.service'"
        )));
        assert_eq!(site.list(""), ["holdfast.toml", "overlay-vip"]);
        assert_eq!(vip_units(&site), [RESIGN]);
        assert!(enables_resign(&site));
        assert_eq!(resigns_before(&site), ["vrrp.service", "a.service"]);
    }
}

#[test]
fn several_vips_resign_before_the_services_of_those_that_are_managed() {
    let site = Site::rendered(&cluster(
        "services = ['b.service', 'a.service']
        [[vip]]
        name = 'db'
        addresses = ['192.0.2.51']
        interface = 'eth1'
        services = ['b.service', 'c.service']
        [[vip]]
        name = 'cloud'
        addresses = ['192.0.2.52']
        services = ['d.service']
        on_restart = 'move'
        managed = false",
    ));
    assert_eq!(
        resigns_before(&site),
        [
            "holdfast-vip.service",
            "a.service",
            "b.service",
            "c.service"
        ]
    );
    assert_eq!(vip_units(&site).len(), DAEMON_UNITS.len() + 1);
}

#[test]
fn without_a_managed_address_there_is_no_resign_unit() {
    for config in [format!("{PACKAGE}{NODES}"), cluster("managed = false")] {
        let site = Site::rendered(&config);
        assert_eq!(vip_units(&site), DAEMON_UNITS);
        assert!(!enables_resign(&site));
        assert!(site.has(&format!(
            "overlay-etcd/{UNITS}/etcd.service.d/holdfast.conf"
        )));
    }
    for keys in [
        "addresses = []",
        "managed = false",
        "addresses = ['192.0.2.50']\nmanaged = false",
    ] {
        let site = Site::rendered(&keepalived(keys));
        assert_eq!(site.list("overlay-vip/usr"), ["share"]);
        assert!(!enables_resign(&site));
    }
}

#[test]
fn a_service_that_moves_its_vip_pulls_in_a_unit_that_stops_before_it() {
    let site = Site::rendered(&cluster(EXTRAS));
    for service in ["haproxy.service", "nginx@edge.service"] {
        let wants = values(
            &site,
            &format!("overlay-vip/{UNITS}/{service}.d/holdfast.conf"),
            "Wants",
        );
        let unit = format!("overlay-vip/{UNITS}/{}", wants[0]);
        assert_eq!(values(&site, &unit, "PartOf"), [service]);
        assert_eq!(
            values(&site, &unit, "After"),
            [service, "holdfast-vip.service"]
        );
        assert_eq!(
            values(&site, &unit, "ExecStop"),
            ["-/usr/bin/holdfast", "service", "stopping", service]
        );
    }
}

#[test]
fn systemd_outwaits_the_gate() {
    for wait in [1, 300, 86_400] {
        let site = Site::rendered(&cluster(&format!("[etcd]\nwait = {wait}")));
        let last = |key| {
            let words = values(
                &site,
                &format!("overlay-etcd/{UNITS}/etcd.service.d/holdfast.conf"),
                key,
            );
            words.last().unwrap().parse::<u32>().unwrap()
        };
        assert_eq!(last("ExecStop"), wait);
        assert!(
            last("TimeoutStopSec") > wait && last("TimeoutStartSec") > 60,
            "quorum kept"
        );
    }
}

#[test]
fn the_gate_guards_the_unit_that_the_config_names() {
    let site = Site::rendered(&cluster("[etcd]\nunit = 'etcd@main.service'"));
    assert_eq!(
        site.list(&format!("overlay-etcd/{UNITS}")),
        ["etcd@main.service.d", "holdfast-rebooted.service"]
    );
}

#[test]
fn systemd_outwaits_the_slowest_vips_release_hooks() {
    let hook = |on, timeout| {
        format!("[[vip.hook]]\non = '{on}'\ncommand = ['/bin/true']\ntimeout = {timeout}\n")
    };
    let other = "[[vip]]\nname = 'db'\naddresses = ['192.0.2.51']\ninterface = 'eth0'\n";
    let hooks = hook("release", 20.0)
        + &hook("acquire", 99.0)
        + &hook("release", 4.5)
        + other
        + &hook("release", 22.0);
    let site = Site::rendered(&cluster(&hooks));
    for (unit, seconds) in [("holdfast-vip.service", "35"), (RESIGN, "55")] {
        assert_eq!(
            values(
                &site,
                &format!("overlay-vip/{UNITS}/{unit}"),
                "TimeoutStopSec"
            ),
            [seconds]
        );
    }
}

#[test]
fn members_known_only_by_endpoint_reboot_if_they_have_a_host_name() {
    let site = Site::rendered(&cluster(
        "[reboot]\n[etcd]\nendpoints = ['https://[2001:db8::9]', 'https://db1', 'https://192.0.2.9']",
    ));
    let mut hosts = values(
        &site,
        &format!("overlay-etcd/{UNITS}/holdfast-reboot.service"),
        "ConditionHost",
    );
    hosts.retain(|host| !host.ends_with('*'));
    assert_eq!(hosts, ["|db1", "|n1", "|n2", "|n3"]);
}

#[test]
fn the_reboot_timer_needs_a_window_and_fires_as_it_opens() {
    let timer = format!("overlay-etcd/{UNITS}/holdfast-reboot.timer");
    assert!(!Site::rendered(&cluster("")).has(&timer));
    assert_eq!(
        values(&Site::rendered(&cluster(EXTRAS)), &timer, "OnCalendar"),
        ["02:07", "*:0/5"]
    );
}

#[test]
fn triggers_cover_the_runtime_and_both_spellings_of_a_merged_path() {
    let site = Site::rendered(&format!(
        "{PACKAGE}restart_on = ['/lib/a', '/usr/sbin/b', '/opt/c/']\n{NODES}"
    ));
    let paths = [
        "/lib/a",
        "/opt/c",
        "/sbin/b",
        "/usr/bin/holdfast",
        "/usr/lib/a",
        "/usr/sbin/b",
    ];
    assert_eq!(
        site.read("overlay-vip/debian/triggers"),
        paths
            .map(|path| format!("interest-noawait {path}\n"))
            .concat()
    );
}

#[test]
fn services_alone_give_one_overlay_that_needs_nothing_and_stops_nothing() {
    let site = Site::rendered(&format!("{PACKAGE}{SERVICES}"));
    assert_eq!(site.list(""), ["holdfast.toml", "overlay-services"]);
    assert!(
        site.read("overlay-services/debian/control")
            .contains("\nDepends: ${misc:Depends}\n")
    );
    assert!(
        site.read("overlay-services/debian/prerm")
            .contains("\nshipped=\"\"\n")
    );
    assert_eq!(
        site.read("overlay-services/debian/triggers"),
        "interest-noawait /lib/api\ninterest-noawait /usr/lib/api\n"
    );
}

#[test]
fn every_maintainer_script_passes_shellcheck() {
    for config in [
        cluster(""),
        cluster(EXTRAS) + SERVICES,
        format!("{PACKAGE}[[service]]\nunit = 'a.service'"),
        keepalived("addresses = ['192.0.2.50']"),
        keepalived("managed = false"),
    ] {
        Site::rendered(&config)
            .shell("shellcheck overlay-*/debian/p* \"$CHECKOUT/debian/holdfast.postrm\"")
            .exits(0);
    }
}

#[test]
fn systemd_accepts_every_unit_and_rates_the_daemon_well_confined() {
    let site = Site::rendered(&cluster(EXTRAS));
    // `systemd-analyze verify` wants each program to exist, and a unit for each drop-in.
    for service in ["etcd", "haproxy", "nginx@"] {
        site.write(
            &format!("units/{service}.service"),
            "[Service]\nExecStart=/bin/true\n",
        );
    }
    let script = format!(
        "cp -r overlay-*/{UNITS}/* units
        find units -type f -exec sed -i 's|/usr/bin/holdfast|/bin/true|' {{}} +
        systemd-analyze verify --recursive-errors=no units/*.service units/*.timer"
    );
    assert_eq!(site.shell(&script).exits(0).stderr, "");
    site.shell("systemd-analyze security --offline=true --threshold=25 units/holdfast-vip.service")
        .exits(0);
}

#[test]
fn the_committed_overlays_match_the_example_config() {
    Site::empty()
        .shell("cd \"$CHECKOUT\"; \"$HOLDFAST\" render --check")
        .exits(0);
}
