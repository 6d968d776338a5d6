//! `render` changes everything or nothing, and only what is its own.

use std::fs;

use crate::site::{EXTRAS, Site, UNITS, cluster, keepalived};

const MANIFEST: &str = "overlay-vip/.holdfast-manifest.json";

#[track_caller]
fn refuses_and_changes_nothing(site: &Site, words: &str) {
    let before = site.snapshot();
    site.holdfast("render").exits(1).says(words);
    site.holdfast("render --check").exits(1).says(words);
    assert_eq!(site.snapshot(), before);
}

/// Returns a rendered site whose config now asks for changes in both overlays.
fn outdated() -> Site {
    let site = Site::rendered(&cluster(EXTRAS));
    site.write("holdfast.toml", cluster("").replace("1.0.0", "2.0.0"));
    site
}

#[test]
fn rendering_again_touches_nothing() {
    let site = Site::rendered(&cluster(EXTRAS));
    let before = site.snapshot();
    site.holdfast("render").exits(0);
    site.holdfast("render --check").exits(0);
    assert_eq!(site.snapshot(), before);
}

#[test]
fn a_changed_config_gives_what_a_fresh_render_would() {
    for next in [cluster(""), keepalived("managed = false")] {
        let site = Site::rendered(&cluster(EXTRAS));
        site.write("holdfast.toml", &next);
        site.holdfast("render").exits(0);
        let fresh = Site::rendered(&next);
        site.shell(&format!("diff -r . '{}'", fresh.path("").display()))
            .exits(0);
    }
}

#[test]
fn check_names_each_kind_of_drift_and_writes_nothing() {
    let site = outdated();
    fs::remove_file(site.path("overlay-etcd/debian/prerm")).unwrap();
    site.chmod("overlay-vip/debian/rules", 0o644);
    let before = site.snapshot();
    site.holdfast("render --check")
        .exits(1)
        .says("overlay-vip/debian/changelog is out of date")
        .says("+++ ./overlay-vip/debian/changelog\n@@ -1,4 +1,4 @@\n-acme-overlay-vip (1.0.0)")
        .says("\n+acme-overlay-vip (2.0.0)")
        .says("overlay-etcd/debian/prerm is missing")
        .says("overlay-vip/debian/rules has the wrong mode")
        .says("holdfast-reboot.timer is no longer wanted");
    site.holdfast("render --check --out absent")
        .exits(1)
        .says("is missing");
    assert_eq!(site.snapshot(), before);
    site.holdfast("render").exits(0);
    site.holdfast("render --check").exits(0);
}

#[test]
fn check_passes_in_a_copy_made_under_any_umask() {
    let site = Site::rendered(&cluster(""));
    for umask in ["000", "027", "077"] {
        let script = format!(
            "umask {umask}; mkdir {umask}; cp -r overlay-* {umask}; \"$HOLDFAST\" render --check --out {umask}"
        );
        site.shell(&script).exits(0);
    }
}

#[test]
fn a_file_that_it_did_not_write_is_never_overwritten() {
    let site = Site::new(cluster(""));
    site.write("overlay-etcd/debian/control", "mine");
    refuses_and_changes_nothing(
        &site,
        "overlay-etcd/debian/control was not written by holdfast",
    );
}

#[test]
fn an_edited_file_is_neither_overwritten_nor_deleted() {
    for path in [
        "overlay-etcd/debian/changelog",
        &format!("overlay-etcd/{UNITS}/holdfast-reboot.timer"),
    ] {
        let site = outdated();
        site.write(path, "mine");
        refuses_and_changes_nothing(&site, &format!("{path} was edited"));
    }
}

#[test]
fn extra_files_survive_even_when_their_overlay_goes() {
    let site = Site::rendered(&cluster(""));
    site.write("overlay-vip/NOTES", "mine");
    site.write("overlay-etcd/debian/NOTES", "mine");
    site.holdfast("render --check").exits(0);
    site.write("holdfast.toml", keepalived("addresses = []"));
    site.holdfast("render").exits(0);
    assert_eq!(site.read("overlay-vip/NOTES"), "mine");
    assert_eq!(site.list("overlay-etcd"), ["debian"]);
    assert_eq!(site.list("overlay-etcd/debian"), ["NOTES"]);
}

#[test]
fn links_are_not_followed() {
    for path in [
        "overlay-vip",
        "overlay-vip/usr",
        "overlay-vip/debian/changelog",
        MANIFEST,
    ] {
        let site = outdated();
        site.shell(&format!(
            "mv {path} elsewhere; ln -s \"$PWD/elsewhere\" {path}"
        ))
        .exits(0);
        refuses_and_changes_nothing(&site, &format!("{path} is a symbolic link"));
    }
}

#[test]
fn a_manifest_that_cannot_be_trusted_stops_it() {
    for (good, bad, words) in [
        (
            "\"debian/rules\"",
            "\"../holdfast.toml\"",
            "not a file within its folder",
        ),
        ("\"version\": 1", "\"version\": 2", "not of version 1"),
        ("{", "<<<<<<<", "restore it"),
    ] {
        let site = outdated();
        site.write(MANIFEST, site.read(MANIFEST).replace(good, bad));
        refuses_and_changes_nothing(&site, words);
    }
}

#[test]
fn a_folder_that_cannot_be_written_leaves_all_as_it_was() {
    for folder in [
        "overlay-etcd/debian",
        &format!("overlay-vip/{UNITS}/haproxy.service.d"),
    ] {
        let site = outdated();
        site.write(
            "holdfast.toml",
            cluster("services = ['new.service']\non_restart = 'move'"),
        );
        site.chmod(folder, 0o555);
        let before = site.snapshot();
        site.unprivileged("\"$HOLDFAST\" render")
            .exits(1)
            .says("Permission denied");
        assert_eq!(site.snapshot(), before);
        site.chmod(folder, 0o755);
    }
}

#[test]
fn an_interrupted_render_can_be_repeated() {
    let site = outdated();
    let old_manifest = site.read(MANIFEST);
    site.holdfast("render").exits(0);
    site.write(MANIFEST, old_manifest);
    site.holdfast("render").exits(0);
    site.holdfast("render --check").exits(0);
}
