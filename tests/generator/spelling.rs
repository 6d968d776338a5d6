//! However a config is spelt or saved, the packages are the same, and mean what it meant.

use crate::site::{SHIPPED, Site, cluster, parse};

const CLEAN: &str = r#"failback = true
failback_after = "90s"
candidates = ["n2", "n1"]
[[vip.check]]
tcp = "[2001:db8::1]:80"
rise = 10
[[vip.check]]
etcd_key = "/pg/leader"
values = { n1 = "it's", "n2" = 'a"b\c' }
[etcd]
endpoints = ["https://db1:2379"]
cluster_id = "ff"
prefix = "/site"
[reboot]
days = ["sat"]
from = "03:00"
until = "04:30"
[[service]]
unit = "api.service"
restart_on = ["/opt/api"]
"#;

const UNTIDY: &str = r#"
	# Tabs, comments, another order, and every other way to write a thing.
service = [{ restart_on = ['/opt/api/'], "unit" = """api.service""" }]
reboot = { until = 04:30:00, from = '3:00', days = ['Saturday'] }
etcd.prefix = '/site/'
etcd . cluster_id = '00FF'
etcd.endpoints = ['https://DB1/']
node = [
    { name = "N1", address = "192.0.2.11/32" },
    { name = "n2", address = "::ffff:192.0.2.12" },  # mapped
    { address = "192.0.2.13", name = "n\u0033" },
]
[[vip]]
interface = '''eth0'''
failback_after = 9e1
addresses = ["192.0.2.50", "2001:0DB8:0:0:0:0:0:0050/128"]
candidates = ["N2", "n1",]
failback = true
name = "web"
[[vip.check]]
rise = 0xA
tcp = "[2001:DB8:0::1]:80"
[[vip.check]]
etcd_key = "/pg/leader"
[vip.check.values]
n2 = "a\"b\\c"
N1 = '''it's'''
[package]
maintainer = " Zo\u00eb Ops<ops@example.org>"
version = "1.0.0"
name = "acme""#;

fn clean() -> String {
    cluster(CLEAN).replace("Acme Ops", "Zoë Ops")
}

#[test]
fn every_spelling_renders_the_same_files() {
    let expected = Site::rendered(&clean()).overlays();
    let windows = format!("\u{feff}{}", UNTIDY.replace('\n', "\r\n"));
    for text in [UNTIDY, &windows, &expected[SHIPPED]] {
        assert_eq!(Site::rendered(text).overlays(), expected);
    }
}

#[test]
fn the_shipped_config_means_what_the_original_does() {
    let site = Site::empty();
    site.holdfast("init").exits(0);
    site.shell(r"sed -i -E 's/^# (\[|[a-z_]+ = )/\1/' holdfast.toml")
        .exits(0);
    for text in [
        clean(),
        site.read("holdfast.toml"),
        cluster("hook = []\n[reboot]"),
    ] {
        assert_eq!(parse(&Site::rendered(&text).read(SHIPPED)), parse(&text));
    }
}

#[test]
fn a_config_that_would_outgrow_the_limit_on_a_node_is_refused_now() {
    let hook = format!(
        "hook = [{{ on = 'acquire', command = ['/a', '{}'] }}]",
        "\"".repeat(600_000)
    );
    Site::new(cluster(&hook))
        .holdfast("render")
        .exits(2)
        .says("1 MiB");
}
