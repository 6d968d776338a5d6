//! `validate` and `plan` say beforehand what a config will do to a site.

use serde_json::Value;

use crate::site::{NODES, PACKAGE, Site, UNITS, VIP, cluster, parse_cluster};

/// Returns a config with two nodes and a VIP, whose table `more` continues.
pub fn pair(more: &str) -> String {
    let (two, _) = NODES.rsplit_once("[[node]]").unwrap();
    format!("{PACKAGE}{two}{VIP}{more}")
}

fn warnings(config: &str) -> String {
    Site::new(config).holdfast("validate").exits(0).stderr
}

#[test]
fn two_machines_are_warned_until_they_have_either_remedy() {
    let said = warnings(&pair(""));
    for words in ["n1 or n2 is off", "[[etcd.witness]]", "`tiebreaker`"] {
        assert!(said.contains(words), "{said}");
    }
    for remedy in [
        "[[etcd.witness]]\nname = 'w'\naddress = '192.0.2.21'",
        "[cluster]\ntiebreaker = '2001:DB8::1'",
        "[etcd]\nendpoints = ['http://etcd.example.org:2379']",
    ] {
        assert_eq!(warnings(&pair(remedy)), "", "{remedy}");
    }
}

#[test]
fn a_check_that_is_aimed_at_its_vip_is_warned_of() {
    let check = |keys| warnings(&cluster(&format!("[[vip.check]]\n{keys}")));
    for aimed in [
        "tcp = '192.0.2.50:80'",
        "http = 'http://[2001:DB8::50]/a:b'",
        "command = ['/usr/bin/curl', 'https://192.0.2.50']",
    ] {
        assert!(check(aimed).contains("aimed at the VIP"), "{aimed}");
    }
    for sound in [
        "tcp = '192.0.2.5:80'",
        "http = 'http://127.0.0.1/192.0.2.50'",
    ] {
        assert_eq!(check(sound), "");
    }
}

#[test]
fn spread_gives_each_node_its_share_and_each_of_its_peers_a_part_of_that() {
    let vip =
        |it| format!("[[vip]]\nname = 'v{it}'\naddresses = ['192.0.2.6{it}']\ninterface = 'e'\n");
    let vips: String = (0..6).map(vip).collect();
    let text = cluster(&format!(
        "candidates = ['n3', 'n1']\n{vips}failback = false\n[cluster]\nspread = true"
    ));
    let vips = parse_cluster(&text).vips;
    let orders = Vec::from_iter(
        vips.iter()
            .map(|it| it.candidates.concat().replace('n', "")),
    );
    assert_eq!(orders, ["31", "123", "231", "312", "132", "213", "321"]);
    let failbacks = Vec::from_iter(vips.iter().map(|it| it.failback.is_some()));
    assert_eq!(failbacks, [false, true, true, true, true, true, false]);
}

#[test]
fn plan_compares_with_the_named_config_or_the_rendered_one_and_writes_nothing() {
    let site = Site::new(cluster(""));
    site.holdfast("plan").exits(2).says("--from OLD.toml");
    site.holdfast("render").exits(0);
    site.write(
        "old.toml",
        format!("\u{feff}{}", cluster("").replace('\n', "\r\n")),
    );
    site.holdfast("plan --from old.toml")
        .exits(0)
        .says("nothing would change");

    site.write("holdfast.toml", pair("").replace(", \"2001:db8::50\"", ""));
    let before = site.snapshot();
    site.holdfast("plan")
        .exits(0)
        .says("remove   web: 2001:db8::50 stops answering")
        .says("move     web: off n3")
        .says("restart  holdfast-vip.service")
        .says("warning: etcd cannot lose a member");
    let said = site.holdfast("plan --json --from old.toml").exits(0).stdout;
    let plan: Value = serde_json::from_str(&said).unwrap();
    assert_eq!(
        (&plan["version"], &plan["changes"][0]["action"]),
        (&1.into(), &"remove".into())
    );
    assert_eq!(site.snapshot(), before);
    site.holdfast("plan --from absent.toml")
        .exits(2)
        .says("absent.toml");
}

#[test]
fn plan_says_to_open_the_port_if_the_rendered_daemon_has_no_fence() {
    let site = Site::rendered(&cluster(""));
    site.holdfast("plan").exits(0).says("nothing would change");
    site.shell(&format!(
        "sed -i /CAP_BPF/d overlay-vip/{UNITS}/holdfast-vip.service"
    ))
    .exits(0);
    site.holdfast("plan")
        .exits(0)
        .says("the fence; open UDP port 9588 between the nodes");
}

#[test]
fn no_command_echoes_a_file_that_is_not_text() {
    let site = Site::new(cluster(""));
    site.write("x.deb", b"!<arch>\nMARK\xfd7zXZ\0\x1b[2J\n");
    for command in [
        "plan --from x.deb",
        "plan --config x.deb",
        "validate --config x.deb",
        "build --changelog x.deb",
        "build --runtime x.deb",
        "certs --config x.deb",
        "import --stdout x.deb",
        "inspect x.deb",
        "rehearse --from . --to .",
    ] {
        let ran = site.holdfast(command).exits(2).says("x.deb");
        let said = ran.stdout + &ran.stderr;
        let is_text = said.is_ascii() && !said.contains(['\0', '\u{1b}']);
        assert!(is_text && !said.contains("MARK"), "{command}: {said}");
    }
}
