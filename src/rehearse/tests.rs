use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::report::{Seen, SeenAddress, Verdict};
use super::site::Role;
use super::units::Span;
use super::*;
use crate::config::model::{Cluster, Config, Mode};

const SITE: &str = r#"
[package]
name = "acme"
version = "1"
maintainer = "Acme <ops@example.org>"

[[node]]
name = "alpha"
address = "10.1.0.1"

[[node]]
name = "beta"
address = "10.1.0.2"

[[node]]
name = "gamma"
address = "10.1.0.3"

[[vip]]
name = "web"
addresses = ["10.1.0.50"]
interface = "ens3"
services = ["haproxy.service"]
"#;

fn cluster(text: &str) -> Cluster {
    match Config::parse(text, "test".as_ref()).unwrap().mode {
        Mode::Cluster(cluster) => cluster,
        _ => panic!("no cluster"),
    }
}

fn site(text: &str) -> Result<Site> {
    Site::new(Some(&cluster(text)), None)
}

/// Each unit is a name and its properties. Those left out are a running unit's.
fn snapshot(units: &[(&str, &str)]) -> Snapshot {
    let stanza = |(name, properties): &(&str, &str)| {
        let properties = properties.replace(' ', "\n");
        format!("Id={name}\n{properties}\nLoadState=loaded\nActiveState=active\nInvocationID=1\n")
    };
    Snapshot::parse(&Vec::from_iter(units.iter().map(stanza)).join("\n"))
}

#[test]
fn each_change_of_a_unit_has_its_effect() {
    use Effect::*;
    let (runs, again, third) = ("SubState=running", "InvocationID=2", "InvocationID=3");
    let (off, failed) = ("ActiveState=inactive", "ActiveState=failed");
    let looping = "ActiveState=activating SubState=auto-restart";
    let gone = "ActiveState=inactive LoadState=not-found";
    let waits = "ActiveState=inactive TriggeredBy=open.socket";
    let deaf = "ActiveState=inactive TriggeredBy=dead.socket";
    let orphan = "SubState=running LoadState=not-found";
    let unusable = "SubState=running LoadState=bad-setting";
    let deaf_to_reload = "SubState=running ReloadResult=exit-code";
    let quit = "ActiveState=inactive UnitFileState=enabled ExecMainStartTimestampMonotonic=5";
    let cases = [
        ([runs, runs, orphan, orphan], Some(LeftRunning)),
        ([runs, runs, unusable, unusable], Some(LeftRunning)),
        ([orphan, orphan, orphan, orphan], None),
        (
            [runs, runs, deaf_to_reload, deaf_to_reload],
            Some(ReloadFailed),
        ),
        ([off, off, again, third], Some(Failed)),
        ([off, off, off, "NRestarts=2"], Some(Failed)),
        ([runs, again, third, runs], None),
        ([off, off, quit, quit], Some(LeftStopped)),
        ([quit, quit, quit, quit], None),
        ([runs, runs, runs, runs], None),
        ([runs, runs, again, again], Some(Restarted)),
        ([runs, runs, off, off], Some(LeftStopped)),
        ([runs, runs, again, off], Some(LeftStopped)),
        ([runs, runs, failed, failed], Some(Failed)),
        ([runs, runs, again, looping], Some(Failed)),
        ([runs, runs, again, third], Some(Failed)),
        ([runs, runs, gone, gone], Some(Removed)),
        ([runs, runs, waits, waits], Some(Stopped)),
        ([runs, runs, deaf, deaf], Some(LeftStopped)),
        ([off, off, runs, runs], Some(Started)),
        ([off, off, failed, failed], Some(Failed)),
        ([failed, failed, failed, failed], None),
        ([off, runs, off, off], None),
        ([off, off, off, runs], None),
    ];
    for (states, expected) in cases {
        let [a, b, c, d] = states.map(|it| {
            snapshot(&[
                ("a.service", it),
                ("open.socket", runs),
                ("dead.socket", off),
            ])
        });
        let found = units::effects(&Span(a, b), &Span(c, d), |_| false);
        let expected = Vec::from_iter(expected.map(|it| ("a.service".to_owned(), it)));
        assert_eq!(found, expected, "{states:?}");
    }
}

/// Returns the guarantees broken by an upgrade from [`SITE`] to `new`, in which HAProxy restarted.
fn broken(new: &str, seen: SeenAddress, down: usize) -> Vec<Guarantee> {
    let report = report_of(new, seen, down, &Status::default());
    report.broken.iter().map(|it| it.guarantee).collect()
}

fn report_of(new: &str, seen: SeenAddress, down: usize, status: &Status) -> Report {
    let mut report = Report::default();
    report.add_machine(
        "alpha",
        Vec::new(),
        vec![("haproxy.service".into(), Effect::Restarted)],
    );
    let seen = Seen {
        addresses: [("10.1.0.50".parse().unwrap(), seen)].into(),
        most_members_down: Some(down),
    };
    report.add_seen(
        &site(SITE).unwrap(),
        &cluster(SITE),
        Some(&cluster(new)),
        &seen,
        &status.fenced_addresses(Some(&cluster(SITE))),
    );
    report
}

#[test]
fn a_silent_copy_is_excused_only_where_the_vip_was_armed() {
    for (state, armed, is_broken) in [
        ("kept", false, false),
        ("kept_if_fenced", true, false),
        ("kept_if_fenced", false, true),
        ("broken", true, true),
    ] {
        let verdict = json!({ "state": state, "reason": "was shared", "at": 1.5 });
        let seen = SeenAddress {
            single_holder: serde_json::from_value::<Verdict>(verdict).unwrap(),
            ..SeenAddress::default()
        };
        let vips = json!([{ "name": "web", "armed": armed }, { "name": "other", "armed": true }]);
        let status = serde_json::from_value(json!({ "vips": vips })).unwrap();
        let report = serde_json::to_value(report_of(SITE, seen, 0, &status)).unwrap();
        let broken = report["broken"].as_array().unwrap().iter();
        let found = broken.map(|it| json!([it["promise"], it["detail"]]));
        let expected = is_broken.then(|| json!(["single_holder", "10.1.0.50 was shared"]));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{state}");
    }
}

#[test]
fn what_the_client_saw_breaks_the_guarantee_that_it_concerns() {
    use Guarantee::*;
    let stayed = || SeenAddress {
        carriers: vec!["n1".into()],
        pings_sent: 1000,
        ..SeenAddress::default()
    };
    let moved = |pings_lost, longest_gap_ms| SeenAddress {
        carriers: vec!["n1".into(), "n2".into()],
        removals: 1,
        pings_lost,
        longest_gap_ms,
        ..stayed()
    };
    assert_eq!(broken(SITE, stayed(), 1), []);
    assert_eq!(broken(SITE, stayed(), 2), [QuorumKept]);
    assert_eq!(
        broken(
            SITE,
            SeenAddress {
                pings_lost: 1,
                ..stayed()
            },
            0
        ),
        [HitlessUpgrade]
    );
    assert_eq!(broken(SITE, moved(0, 5.0), 0), [HitlessUpgrade]);

    for asking in [
        format!("{SITE}on_restart = \"move\""),
        format!("{SITE}candidates = [\"beta\", \"gamma\"]"),
        format!("{SITE}candidates = [\"beta\", \"alpha\"]\nfailback = true"),
        SITE.replace("ens3", "ens4"),
    ] {
        assert_eq!(broken(&asking, moved(3, 20.0), 0), [], "{asking}");
        assert_eq!(
            broken(&asking, moved(300, 1500.0), 0),
            [HitlessUpgrade],
            "{asking}"
        );
    }
    let reordered = format!("{SITE}candidates = [\"beta\", \"alpha\"]");
    assert_eq!(broken(&reordered, moved(3, 20.0), 0), [HitlessUpgrade]);
    let renamed = SITE.replace("web", "www");
    assert_eq!(broken(&renamed, moved(3, 20.0), 0), [HitlessUpgrade]);
    assert_eq!(
        broken(&SITE.replace("0.50", "0.51"), moved(900, 9000.0), 0),
        []
    );
}

#[test]
fn every_host_of_the_config_gets_a_machine_and_an_address_of_its_own() {
    let etcd = r#"[etcd]
        endpoints = ["http://alpha.example.org:2379", "http://w:2379", "http://far.example.org:2379", "http://198.18.0.1:2379"]
        witness = [{ name = "w", address = "10.1.0.9" }]"#;
    let site = site(&format!("{SITE}{etcd}")).unwrap();
    let found = site.machines.iter().map(|it| {
        (
            it.name.as_str(),
            it.address.to_string(),
            it.role,
            it.runs_etcd,
        )
    });
    let expected = [
        ("alpha", "10.1.0.1", Role::Node, true),
        ("beta", "10.1.0.2", Role::Node, false),
        ("gamma", "10.1.0.3", Role::Node, false),
        ("w", "10.1.0.9", Role::Witness, true),
        ("far.example.org", "198.18.0.3", Role::Outsider, true),
        ("198.18.0.1", "198.18.0.1", Role::Outsider, true),
    ];
    assert!(
        found.eq(expected.map(|(name, address, role, etcd)| (
            name,
            address.to_owned(),
            role,
            etcd
        ))),
        "{:?}",
        site.machines
    );
    assert!(
        site.hosts_file()
            .contains("10.1.0.1 alpha alpha.example.org\n")
    );
    assert!(
        site.network_of_client()
            .contains("address add 198.18.0.2 dev lan\n")
    );
}

#[test]
fn a_machine_can_reach_peers_of_the_other_family() {
    let site = site(&SITE.replace("10.1.0.1", "fd00::1")).unwrap();
    let [alpha, beta] = [0, 1].map(|it| site.network_of(&site.machines[it]));
    assert!(
        alpha.contains("address add 198.18.0.2 dev ens3\n"),
        "{alpha}"
    );
    assert!(beta.contains("route add 198.18.0.2 dev ens3"), "{beta}");
    assert!(beta.contains("address add 2001:2::2 dev ens3"), "{beta}");
}

#[test]
fn a_site_of_ten_machines_is_refused() {
    let with = |last| {
        let node = |it| format!("[[node]]\nname = \"n{it}\"\naddress = \"10.1.0.{it}\"\n");
        site(&(SITE.to_owned() + &String::from_iter((4..=last).map(node))))
    };
    assert_eq!(with(9).unwrap().machines.len(), 9);
    assert!(with(10).err().unwrap().to_string().contains("10 nodes"));
}

fn pack(folder: &Path, name: &str, version: &str, architecture: &str, files: &[(&str, &str)]) {
    let tree = tempfile::tempdir().unwrap();
    let control = format!(
        "Package: {name}\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: A <a@example.org>\nDescription: a\n"
    );
    for (path, text) in [("DEBIAN/control", control.as_str())].iter().chain(files) {
        let path = tree.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    fs::create_dir_all(folder).unwrap();
    let mut build = Command::new("dpkg-deb");
    let build = build.args(["--nocheck", "--build"]).arg(tree.path());
    let built = build
        .arg(folder.join(format!("{name}_{version}.deb")))
        .output()
        .unwrap();
    assert!(built.status.success(), "{built:?}");
}

fn overlay(folder: &Path, name: &str, version: &str, config: &str) {
    let files = [
        ("usr/share/holdfast/holdfast.toml", config),
        ("usr/lib/systemd/system/holdfast-vip.service", ""),
    ];
    pack(folder, name, version, "all", &files);
}

#[test]
fn the_folders_give_what_apt_would_install_and_say_what_it_would_not() {
    let root = tempfile::tempdir().unwrap();
    let [old, new, config] = ["old", "new", "holdfast.toml"].map(|it| root.path().join(it));
    overlay(&old, "acme", "1.9", SITE);
    overlay(&new, "acme", "1.9", SITE);
    overlay(&new, "acme", "1.10", &SITE.replace("ens3", "ens4"));
    pack(&new, "foreign", "1", "m68k", &[]);
    pack(&new, "dh-holdfast", "1", "all", &[]);
    for (folder, text, version) in [(&old, "a", "2"), (&new, "b", "1")] {
        pack(folder, "same", "1", "all", &[("file", text)]);
        pack(folder, "sinking", version, "all", &[]);
    }
    fs::write(new.join("._acme_1.10.deb"), "").unwrap();
    fs::write(&config, SITE).unwrap();

    let upgrade = Upgrade::read(&old, &new, &config, false).unwrap();
    let names = upgrade
        .new
        .packages
        .iter()
        .map(|it| format!("{} {}", it.name, it.version));
    assert_eq!(Vec::from_iter(names), ["acme 1.10", "same 1", "sinking 1"]);
    assert_eq!(
        upgrade.new.cluster().unwrap().vips[0].parts[0]
            .interface
            .on("alpha"),
        "ens4"
    );
    let starts = [
        "differs from the config in the new packages",
        "same has changed and is still version 1",
        "sinking 1 is older than 2",
    ];
    let said = [upgrade.notes, upgrade.passed_over].concat();
    assert_eq!(said.len(), starts.len());
    assert!(
        said.iter()
            .zip(starts)
            .all(|(note, part)| note.contains(part)),
        "{said:?}"
    );
}

#[test]
fn folders_that_allow_no_upgrade_are_refused_with_the_cause() {
    let root = tempfile::tempdir().unwrap();
    let at = |name| root.path().join(name);
    overlay(&at("old"), "acme", "1", SITE);
    overlay(&at("older"), "acme", "0.9", SITE);
    overlay(&at("two"), "acme", "2", SITE);
    overlay(&at("two"), "other", "2", SITE);
    pack(&at("bare"), "holdfast", "2", "all", &[]);
    fs::create_dir_all(at("empty")).unwrap();
    fs::create_dir_all(at("damaged")).unwrap();
    fs::write(at("damaged/a.deb"), "<html>").unwrap();
    fs::write(at("holdfast.toml"), SITE).unwrap();
    for (to, cause) in [
        ("old", "apt would upgrade nothing"),
        ("older", "swap the folders"),
        ("two", "the overlays of two sites"),
        ("bare", "has no VIP overlay"),
        ("empty", "has no package"),
        ("damaged", "damaged/a.deb"),
        ("missing", "cannot read the folder"),
    ] {
        let error = Upgrade::read(&at("old"), &at(to), &at("holdfast.toml"), false)
            .err()
            .unwrap();
        assert!(format!("{error:#}").contains(cause), "{to}: {error:#}");
    }
}

#[test]
fn a_debhelper_config_needs_no_package_and_is_blamed_only_for_its_own_faults() {
    let root = tempfile::tempdir().unwrap();
    let [old, new, config] = ["old", "new", "holdfast.toml"].map(|it| root.path().join(it));
    let unit = [("usr/lib/systemd/system/holdfast-vip.service", "")];
    pack(&old, "acme", "1", "all", &unit);
    pack(&new, "acme", "2", "all", &unit);
    let read = |text: &str| {
        fs::write(&config, text).unwrap();
        Upgrade::read(&old, &new, &config, true)
    };
    let unowned = &SITE[SITE.find("[[node]]").unwrap()..];
    assert_eq!(read(SITE).unwrap().new.config.package.name, "acme");
    assert!(read(unowned).unwrap().new.unpackaged.is_some());
    let error = read(&unowned.replace("ens3", "a b")).err().unwrap();
    let error = format!("{error:#}");
    assert!(
        error.contains("a b") && !error.contains("[package]"),
        "{error}"
    );
}

#[test]
fn an_upgrade_that_apt_did_not_make_is_no_success() {
    let root = tempfile::tempdir().unwrap();
    let [old, new, config] = ["old", "new", "none.toml"].map(|it| root.path().join(it));
    overlay(&old, "acme", "1", SITE);
    overlay(&new, "acme", "2", SITE);
    let (upgrade, site) = (
        Upgrade::read(&old, &new, &config, false).unwrap(),
        site(SITE).unwrap(),
    );
    let state = |versions: [&str; 3]| State {
        packages: Vec::from(versions.map(|it| [("acme".to_owned(), it.to_owned())].into())),
        units: Vec::from(versions.map(|_| Span(Snapshot::default(), Snapshot::default()))),
    };
    let broken = |before, after| {
        let mut report = Report::default();
        verdict::judge(&mut report, &upgrade, &site, &state(before), &state(after));
        Vec::from_iter(report.broken.into_iter().map(|it| it.detail)).join("; ")
    };
    assert_eq!(broken(["1"; 3], ["2"; 3]), "");
    assert_eq!(
        broken(["1"; 3], ["2", "1", "2"]),
        "apt kept back acme 2 on beta"
    );
    assert!(broken(["3"; 3], ["3"; 3]).contains("nothing to upgrade"));

    for (folder, text) in [(&old, "a"), (&new, "b")] {
        pack(folder, "same", "1", "all", &[("file", text)]);
    }
    let upgrade = Upgrade::read(&old, &new, &config, false).unwrap();
    let mut report = Report::default();
    verdict::judge(
        &mut report,
        &upgrade,
        &site,
        &state(["1"; 3]),
        &state(["2"; 3]),
    );
    assert!(report.broken[0].detail.contains("still version 1"));
}

#[test]
fn a_standby_that_the_upgrade_makes_unfit_is_missed() {
    let status = |beta: &[&str]| -> Status {
        let nodes = json!({ "nodes": [
            { "name": "alpha", "ready_for": ["web"] },
            { "name": "beta", "ready_for": beta },
        ]});
        serde_json::from_value(nodes).unwrap()
    };
    let lost = |more| {
        let new = cluster(&format!("{SITE}{more}"));
        verdict::lost_standbys(&new, &status(&["web"]), &status(&[]))
    };
    assert_eq!(lost(""), ["beta was ready to carry web, and no longer is"]);
    assert!(lost("candidates = ['alpha']").is_empty());
    assert!(lost("[[vip.check]]\netcd_key = '/leader'").is_empty());
}
