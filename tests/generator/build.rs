//! These tests run `build`, and put the rendered source packages through Debian's own tools.

use crate::site::{EXTRAS, SERVICES, SHIPPED, Site, UNITS, cluster, keepalived};

const VERSION: &str = env!("HOLDFAST_BUILD_VERSION");
const MAINTAINER: &str = "Zoë O'Brien (R&D) <zoe@example.org>";

fn field(site: &Site, package: &str, name: &str) -> String {
    site.shell(&format!("dpkg-deb --field dist/{package}_*.deb {name}"))
        .exits(0)
        .stdout
        .trim()
        .to_owned()
}

/// A build takes many seconds, so both halves of this test share the first one.
#[test]
fn a_user_outside_the_checkout_builds_every_package_reproducibly() {
    let config = (cluster(EXTRAS) + SERVICES).replace("Acme Ops <ops@example.org>", MAINTAINER);
    let site = Site::new(&config);
    site.unprivileged("umask 077; \"$HOLDFAST\" build --repository")
        .exits(0)
        .says("[4/4] built ");
    assert_has_all_that_a_node_needs(&site);
    assert_builds_the_same_bytes(&config, &site);
}

fn assert_has_all_that_a_node_needs(site: &Site) {
    let architecture = site.shell("dpkg --print-architecture").exits(0).stdout;
    let runtime = format!("holdfast_{VERSION}_{}.deb", architecture.trim());
    assert_eq!(site.list(""), ["dist", "holdfast.toml"]);
    assert_eq!(
        site.list("dist"),
        [
            "Packages",
            "Release",
            "acme-overlay-etcd_1.0.0_all.deb",
            "acme-overlay-services_1.0.0_all.deb",
            "acme-overlay-vip_1.0.0_all.deb",
            "by-hash",
            &runtime
        ]
    );

    assert!(field(site, "holdfast", "Depends").contains("libc6 (>= "));
    assert_eq!(field(site, "acme-overlay-vip", "Maintainer"), MAINTAINER);
    assert_eq!(
        field(site, "acme-overlay-etcd", "Pre-Depends"),
        concat!("holdfast (>= ", env!("CARGO_PKG_VERSION"), ")")
    );
    assert!(!field(site, "acme-overlay-etcd", "Depends").contains("etcd"));
    for overlay in ["acme-overlay-vip", "acme-overlay-etcd"] {
        let role = field(site, overlay, "Provides");
        assert!(role.starts_with("holdfast-"));
        assert_eq!(field(site, overlay, "Conflicts"), role);
    }

    let listing = site
        .shell("for deb in dist/*.deb; do dpkg-deb --contents \"$deb\"; done")
        .exits(0)
        .says("./usr/bin/holdfast")
        .stdout;
    for line in listing.lines() {
        let modes = ["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"];
        assert!(
            modes
                .iter()
                .any(|mode| line.starts_with(&format!("{mode} root/root "))),
            "{line}"
        );
    }

    site.shell("for deb in dist/*.deb; do name=${deb#dist/}; dpkg-deb --raw-extract \"$deb\" \"${name%%_*}\"; done").exits(0);
    site.shell("holdfast/usr/bin/holdfast validate --config acme-overlay-etcd/usr/share/holdfast/gate.toml").exits(0);
    assert!(
        site.read("holdfast/DEBIAN/postinst")
            .contains("systemd-sysusers")
    );
    for file in [
        "man/man1/holdfast.1.gz",
        "man/man1/holdfast-gate-stop.1.gz",
        "bash-completion/completions/holdfast",
        "zsh/vendor-completions/_holdfast",
        "fish/vendor_completions.d/holdfast.fish",
        "holdfast/holdfast.schema.json",
        "holdfast/alerts.yml",
    ] {
        assert!(site.has(&format!("holdfast/usr/share/{file}")), "{file}");
    }
    site.shell("man --local-file holdfast/usr/share/man/man5/holdfast.toml.5.gz")
        .exits(0)
        .says("failback_after");
    site.shell(
        "bash -c '. holdfast/usr/share/bash-completion/completions/holdfast
        COMP_WORDS=(holdfast render --ch); COMP_CWORD=2; _holdfast holdfast --ch render; echo \"$COMPREPLY\"'",
    )
    .exits(0)
    .says("--check");
    assert_eq!(
        site.read("acme-overlay-vip/DEBIAN/triggers"),
        "interest-noawait /usr/bin/holdfast\n"
    );
    site.holdfast("render").exits(0);
    assert_eq!(site.read(&format!("acme-{SHIPPED}")), site.read(SHIPPED));
    for overlay in ["overlay-vip", "overlay-etcd"] {
        site.shell(&format!("diff -r {overlay}/{UNITS} acme-{overlay}/{UNITS}"))
            .exits(0);
        assert!(
            !site.has(&format!("acme-{overlay}/DEBIAN/preinst")),
            "hitless upgrade"
        );
        for script in ["postinst", "prerm", "postrm"] {
            let rendered = site.read(&format!("{overlay}/debian/{script}"));
            let packed = site.read(&format!("acme-{overlay}/DEBIAN/{script}"));
            assert_eq!(
                packed,
                rendered.replace("#DEBHELPER#", ""),
                "debhelper added to {script}"
            );
        }
    }

    site.shell(
        "apt-config -c acme-overlay-etcd/etc/apt/apt.conf.d/05holdfast dump DPkg::Pre-Install-Pkgs",
    )
    .exits(0)
    .says("/usr/bin/holdfast apt-hook");
    // The spelling check reads the whole executable, and its findings are never warnings.
    site.shell("lintian --fail-on error,warning --dont-check-part binaries/spelling dist/*.deb")
        .exits(0);
}

/// Builds `config` again with the holdfast from the first build's own package, with another
/// spelling and environment, and as root if the tests run as root.
fn assert_builds_the_same_bytes(config: &str, first: &Site) {
    let site = Site::new(
        format!("\u{feff}# Saved on Windows\n{config}")
            .replace('\n', "\r\n")
            .replace("db8::", "DB8:0::"),
    );
    site.shell(&format!(
        "umask 027; mkdir 'other tmp'
        export TMPDIR=\"$PWD/other tmp\" TZ=Asia/Tokyo LC_ALL=C DEB_BUILD_OPTIONS=nostrip
        '{}' build --repository --out 'second/with space'
        diff -r --ignore-matching-lines '^Date: ' '{}' 'second/with space'",
        first.path("holdfast/usr/bin/holdfast").display(),
        first.path("dist").display()
    ))
    .exits(0);
    assert!(site.list("other tmp").is_empty());
}

#[test]
fn keepalived_needs_no_etcd_overlay() {
    let site = Site::new(keepalived("addresses = ['192.0.2.50']").replace("1.0.0", "2:1.0~rc1-3"));
    site.holdfast("build")
        .exits(0)
        .says("dist/acme-overlay-vip_1.0~rc1-3_all.deb");
    assert_eq!(site.list("dist").len(), 2);
    assert!(field(&site, "acme-overlay-vip", "Conflicts").contains("holdfast-etcd-overlay"));
}

#[test]
fn plain_dpkg_buildpackage_builds_the_rendered_sources() {
    let configs = [
        cluster(EXTRAS),
        keepalived(&format!("managed = false\n{SERVICES}")).replace("1.0.0", "1.0-2"),
    ];
    let sites = configs.map(|config| {
        let site = Site::rendered(&config);
        site.unprivileged(
            "for source in overlay-*; do (cd \"$source\"; dpkg-buildpackage --no-sign); done",
        )
        .exits(0);
        for kind in [".deb", ".dsc"] {
            let built = site
                .list("")
                .into_iter()
                .filter(|name| name.ends_with(kind));
            assert_eq!(built.count(), 2, "{kind}");
        }
        site.holdfast("render --check").exits(0);
        site
    });
    // lintian takes seconds to start, so it reads both sites at once.
    sites[0]
        .shell(&format!(
            "lintian --fail-on error,warning ./*.changes '{}'/*.changes",
            sites[1].path("").display()
        ))
        .exits(0);
}

#[test]
fn the_add_on_builds_without_a_config() {
    let site = Site::empty();
    site.holdfast("build --add-on").exits(0);
    assert_eq!(site.list("dist").len(), 2);
    assert_eq!(
        field(&site, "dh-holdfast", "Provides"),
        "dh-sequence-holdfast"
    );
    site.shell("lintian --fail-on error,warning dist/dh-holdfast_*.deb")
        .exits(0);
}

#[test]
fn the_generic_packages_build_without_a_config_and_ship_none() {
    let site = Site::empty();
    site.holdfast("build --generic").exits(0);
    assert_eq!(site.list("dist").len(), 3);
    site.shell(
        "dpkg-deb --contents dist/holdfast-overlay-vip_*.deb >files
        grep -q holdfast-vip.service files
        test -z \"$(grep holdfast.toml files)\"
        lintian --fail-on error,warning dist/holdfast-overlay-*.deb",
    )
    .exits(0);
}

#[test]
fn missing_tools_are_named_with_the_command_that_installs_them() {
    let site = Site::new(cluster(""));
    site.shell("PATH=/nonexistent \"$HOLDFAST\" build")
        .exits(1)
        .says("apt install binutils debhelper dpkg-dev make");
    assert_eq!(site.list(""), ["holdfast.toml"]);
}

#[test]
fn a_dpkg_that_fails_is_not_taken_for_another_architecture() {
    Site::new(cluster(""))
        .shell(
            "mkdir bin
            printf '#!/bin/sh\\necho bad dpkg.cfg >&2; exit 2\\n' >bin/dpkg; chmod +x bin/dpkg
            PATH=\"$PWD/bin:$PATH\" \"$HOLDFAST\" build",
        )
        .exits(1)
        .says("bad dpkg.cfg");
}

#[test]
fn one_failed_package_leaves_no_other_behind() {
    let site = Site::new(keepalived("addresses = ['192.0.2.50']"));
    site.shell(
        "mkdir bin tmp
        printf '#!/bin/sh\\necho no room to strip >&2; exit 1\\n' >bin/strip; chmod +x bin/strip
        PATH=\"$PWD/bin:$PATH\" TMPDIR=\"$PWD/tmp\" \"$HOLDFAST\" build",
    )
    .exits(1)
    .says("built overlay-vip")
    .says("no room to strip");
    assert!(!site.has("dist") && site.list("tmp").is_empty());
}
