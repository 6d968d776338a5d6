//! These tests cover `holdfast certs`, and the packages of a site that forms its etcd.

use std::os::unix::fs::PermissionsExt;

use crate::site::{Site, cluster};

const FORM: &str = "[etcd]\nform = true\n";
const CLIENT_NODE: &str = "[[node]]\nname = \"n4\"\naddress = \"2001:db8::14\"\netcd = false\n";

fn issued() -> Site {
    let site = Site::new(cluster(FORM));
    site.holdfast("certs").exits(0);
    site
}

#[test]
fn keys_are_for_their_owner_alone_and_the_cas_is_in_no_nodes_folder() {
    let site = issued();
    let ca_key = site.read("certs/ca.key").into_bytes();
    let mut keys = site.snapshot();
    keys.retain(|path, _| path.extension().is_some_and(|end| end == "key"));
    assert_eq!(keys.len(), 7, "the CA has one key, and each node has two");
    for (path, (_, mode, content)) in keys {
        assert_eq!(mode & 0o777, 0o600, "{}", path.display());
        assert_eq!(content == ca_key, path.ends_with("certs/ca.key"));
    }
    let folder = site.path("certs/n1").metadata().unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
    assert_eq!(
        site.list("certs/n1").join(" "),
        "ca.crt client.crt client.key install member.crt member.key"
    );
}

#[test]
fn a_second_run_adds_only_what_is_missing_or_named() {
    let site = issued();
    let before = site.snapshot();
    site.holdfast("certs").exits(0);
    assert_eq!(site.snapshot(), before);

    site.write("holdfast.toml", cluster(&format!("{FORM}{CLIENT_NODE}")));
    site.holdfast("certs --renew n2").exits(0);
    let after = site.snapshot();
    for (path, was) in before.iter().filter(|(path, _)| path.is_file()) {
        let is_due = path.starts_with(site.path("certs/n2")) || path.ends_with("holdfast.toml");
        assert_eq!(after[path] != *was, is_due, "{}", path.display());
    }
    assert_eq!(
        site.list("certs/n4").join(" "),
        "ca.crt client.crt client.key install"
    );
}

#[test]
fn a_lost_or_damaged_ca_is_never_replaced() {
    let damages: [fn(&Site); 3] = [
        |site| std::fs::remove_file(site.path("certs/ca.crt")).unwrap(),
        |site| site.write("certs/ca.key", site.read("certs/n1/client.key")),
        |site| {
            for name in ["certs/ca.crt", "certs/ca.key"] {
                std::fs::remove_file(site.path(name)).unwrap();
            }
        },
    ];
    for damage in damages {
        let site = issued();
        damage(&site);
        let before = site.snapshot();
        let ran = site.holdfast("certs --renew").exits(1);
        assert!(ran.stderr.contains("from a backup"), "{}", ran.stderr);
        assert_eq!(site.snapshot(), before);
    }
}

#[test]
fn no_ca_is_made_beside_folders_that_cannot_be_searched() {
    let site = issued();
    site.unprivileged(
        "rm certs/ca.crt certs/ca.key; chmod 0 certs/n?; trap 'chmod 700 certs/n?' EXIT
        \"$HOLDFAST\" certs",
    )
    .exits(1)
    .says("cannot tell whether certs/n");
    assert!(!site.has("certs/ca.key"));
}

#[test]
fn a_certificate_for_a_former_address_is_pointed_out() {
    let site = issued();
    let moved = cluster(FORM).replace("192.0.2.12", "2001:db8::12");
    site.write("holdfast.toml", moved);
    let ran = site.holdfast("certs").exits(1);
    assert!(ran.stderr.contains("--renew n2"), "{}", ran.stderr);
    site.holdfast("certs --renew n2").exits(0);
    site.holdfast("certs").exits(0);
}

#[test]
fn bad_usage_writes_nothing() {
    for (more, command) in [
        ("", "certs"),
        (FORM, "certs --renew n9"),
        (FORM, "certs --days 0"),
        (FORM, "certs --replace-ca add --renew"),
    ] {
        let site = Site::new(cluster(more));
        site.holdfast(command).exits(2);
        assert!(!site.has("certs"));
    }
}

#[test]
fn the_scripts_of_a_formed_wireguard_site_pass_shellcheck() {
    let site = Site::rendered(&cluster(&format!("wireguard = true\n{FORM}")));
    site.holdfast("certs").exits(0);
    let scripts = [
        "certs/n1/install",
        "overlay-etcd/debian/postinst",
        "overlay-vip/debian/postinst",
        "overlay-vip/debian/prerm",
    ];
    let mut shellcheck = std::process::Command::new("shellcheck");
    shellcheck.args(scripts.map(|script| site.path(script)));
    assert!(shellcheck.status().unwrap().success());
}

#[test]
fn the_ca_is_replaced_in_three_steps_that_can_be_repeated_and_not_skipped() {
    let site = issued();
    let old = site.read("certs/ca.crt");
    let is_refused = |step: &str| {
        let before = site.snapshot();
        let ran = site.holdfast(&format!("certs --replace-ca {step}"));
        ran.exits(1).says("not ready for this step");
        assert_eq!(site.snapshot(), before);
    };
    let trust_after = |step: &str| {
        let [first, second] = [(); 2].map(|()| {
            site.holdfast(&format!("certs --replace-ca {step}"))
                .exits(0);
            site.read("certs/n2/ca.crt")
        });
        assert_eq!(first, second);
        site.holdfast("certs").exits(0);
        first
    };
    is_refused("switch");
    is_refused("drop");
    let both = trust_after("add");
    let new = both.strip_prefix(&old).unwrap();
    is_refused("drop");
    assert_eq!(trust_after("switch"), format!("{new}{old}"));
    is_refused("add");
    assert_eq!(trust_after("drop"), new);
    assert_eq!(site.read("certs/ca.crt"), new);
    assert_eq!(
        site.list("certs").join(" "),
        ".gitignore ca.crt ca.key dropped-ca.crt n1 n2 n3"
    );
}
