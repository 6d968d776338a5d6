//! These tests build one release after another into a folder, and read it with the real apt.

use crate::site::{PACKAGE, SERVICES, Site, keepalived};

const CHANGELOG: &str = "acme (1.0.0) stable; urgency=low

  * Reload the API (100%; $HOME `id`).

 -- Zoë <zoe@example.org>  Tue, 03 Jun 2025 12:00:00 +0200

acme (0.9) stable; urgency=low

  * Start.

 -- Zoë <zoe@example.org>  Mon, 02 Jun 2025 12:00:00 +0200
";

/// After this script, apt reads only `apt/sources`, and keeps its state beside that.
const APT: &str = r#"mkdir -p apt/sources apt/apt.conf.d apt/preferences.d apt/lists/partial apt/archives/partial
    touch apt/status
    cat >apt/conf <<CONF
Dir::State "$PWD/apt"; Dir::Cache "$PWD/apt"; Dir::Etc "$PWD/apt"; Dir::State::status "$PWD/apt/status";
Dir::Etc::SourceParts "sources"; APT::Sandbox::User "root";
CONF
    export APT_CONFIG="$PWD/apt/conf" LC_ALL=C
"#;

/// Services alone need no runtime, so they build fastest.
fn services(version: &str, more: &str) -> String {
    format!("{}{SERVICES}{more}", PACKAGE.replace("1.0.0", version))
}

fn sums(site: &Site) -> String {
    let script = "find dist -type f | sort | xargs sha256sum";
    site.shell(script).exits(0).stdout
}

#[test]
fn a_repository_follows_its_folder_and_a_version_is_not_reused_silently() {
    const CHANGED: &str = "[[service]]\nunit = 'other.service'\n";
    let site = Site::new(services("1.0.0", ""));
    site.write("holdfast.changelog", CHANGELOG);
    // The first release left this index, and the user signed it by hand.
    site.write("dist/Packages", "");
    site.write("dist/Release", "Date: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855 0 Packages\n");
    site.shell(&format!(
        "{APT} echo \"deb [trusted=yes] copy:$PWD/dist ./\" >apt/sources/dist.list; apt-get update"
    ))
    .exits(0);
    site.write("dist/InRelease", "stale");

    site.holdfast("build")
        .exits(0)
        .says("dist/InRelease signed the old index, and was removed")
        .says("--allow-releaseinfo-change");
    let deb = "acme-overlay-services_1.0.0_all.deb";
    assert_eq!(site.list("dist"), ["Packages", "Release", deb, "by-hash"]);
    site.shell(&format!("{APT} apt-get update"))
        .exits(100)
        .says("changed its 'Origin'");
    site.shell(&format!(
        "{APT} apt-get update --allow-releaseinfo-change --error-on=any; apt-cache policy
        TZ=UTC dpkg-deb --contents dist/{deb}
        dpkg-deb --fsys-tarfile dist/{deb} | tar -xO --wildcards '*/changelog.gz' | gunzip
        test $(date +%s --date \"$(sed -n 's/^Date: //p' dist/Release)\") -ge $(stat -c %Y holdfast.toml)"
    ))
    .exits(0)
    .says("o=acme,a=stable,l=holdfast")
    .says("2025-06-03 10:00 ./usr/")
    .says("acme-overlay-services (0.9) stable")
    .says("(100%; $HOME `id`)");

    site.shell("rm holdfast.changelog").exits(0);
    site.write("holdfast.toml", services("1:1.0.0", ""));
    let before = sums(&site);
    site.holdfast("build --strict")
        .exits(1)
        .says("is version 1.0.0, and 1:1.0.0 has the same file name")
        .says("version = \"1:1.0.1\"");
    assert_eq!(sums(&site), before);

    site.write("holdfast.toml", services("1.0.0", CHANGED));
    site.holdfast("build")
        .exits(0)
        .says("this build of it is version 1.0.0+b1");
    assert!(site.has(&format!("dist/{deb}")), "apt can still go back");
    let deb = deb.replace("1.0.0", "1.0.0+b1");
    site.shell(&format!(
        "grep -x \"SHA256: $(sha256sum <dist/{deb} | cut -c -64)\" dist/Packages
        sum=$(sha256sum <dist/Packages | cut -c -64); grep $sum dist/Release; cmp dist/Packages dist/by-hash/SHA256/$sum"
    ))
    .exits(0);
    assert_eq!(site.list("dist/by-hash/SHA256").len(), 2);
}

/// Returns the version of the services overlay that the manual's install line would take.
fn installed_from_dist(site: &Site) -> String {
    let script = format!(
        r"{APT} apt-get --simulate install ./dist/*.deb | sed -n 's/^Inst acme-overlay-services (\([^ ]*\).*/\1/p'"
    );
    site.shell(&script).exits(0).stdout.trim().to_owned()
}

#[test]
fn a_reused_version_is_raised_and_a_lower_one_is_refused() {
    let site = Site::empty();
    let build = |version, more, command| {
        site.write("holdfast.toml", services(version, more));
        site.holdfast(command)
    };
    build("1.9", "", "build").exits(0);
    build("1.9", "upgrade = 'reload'", "build")
        .exits(0)
        .says("acme-overlay-services_1.9_all.deb is already version 1.9 with other contents")
        .says("this build of it is version 1.9+b1");
    assert_eq!(installed_from_dist(&site), "1.9+b1");

    let before = sums(&site);
    build("1.9", "upgrade = 'reload'", "build").exits(0);
    build("1.9", "", "build --strict")
        .exits(1)
        .says("version = \"1.10\"");
    assert_eq!(sums(&site), before);

    // The nodes have 1.9+b1 by now, so the first config needs a higher version than it had.
    build("1.9", "", "build").exits(0);
    assert_eq!(installed_from_dist(&site), "1.9+b2");
    build("1.10", "", "build --strict").exits(0);
    assert_eq!(installed_from_dist(&site), "1.10");
    assert_eq!(site.list("dist/superseded").len(), 3);

    let before = sums(&site);
    for (version, command) in [("1.2", "build --strict"), ("1.9", "build")] {
        build(version, "", command)
            .exits(1)
            .says("is version 1.10, and apt would not go down")
            .says("version = \"1.11\"");
    }
    assert_eq!(sums(&site), before);
}

#[test]
fn a_changed_runtime_is_raised_and_a_dropped_overlay_leaves_the_folder() {
    const VERSION: &str = env!("HOLDFAST_BUILD_VERSION");
    let plain = keepalived("addresses = ['192.0.2.50']\n");
    let site = Site::new(format!("{plain}{SERVICES}"));
    site.holdfast("build --runtime /bin/true").exits(0);
    site.write("holdfast.toml", plain);
    site.holdfast("build --runtime /bin/false")
        .exits(0)
        .says("apt remove acme-overlay-services");
    let versions = "for deb in dist/*.deb; do dpkg-deb --show $deb; done";
    assert_eq!(
        site.shell(versions).exits(0).stdout,
        format!("acme-overlay-vip\t1.0.0+b1\nholdfast\t{VERSION}+b1\n")
    );

    site.shell("\"$CHECKOUT/lab/repack\" dist/holdfast_*.deb newer.deb .1; rm dist/holdfast_*; mv newer.deb dist")
        .exits(0);
    site.holdfast("build --runtime /bin/false")
        .exits(1)
        .says("name another folder with --out");
}

#[test]
fn apt_trusts_a_signed_repository_by_its_sources_file_alone() {
    let site = Site::new(services("1.0.0", ""));
    let with_key = |script: &str| {
        site.shell(&format!(
            "export GNUPGHOME=\"$PWD/keys\"; trap 'gpgconf --kill gpg-agent' EXIT; {script}"
        ))
    };
    with_key("mkdir -m 700 keys; gpg --batch --passphrase '' --quick-generate-key ops@example.org ed25519").exits(0);
    with_key("\"$HOLDFAST\" build --sign nobody@example.org")
        .exits(2)
        .says("gpg has no secret key");
    assert!(!site.has("dist"));

    with_key(&format!(
        "\"$HOLDFAST\" build --sign ops@example.org
        gpg --dearmor <dist/acme.asc >key.gpg; gpgv --keyring ./key.gpg --output - dist/InRelease | cmp - dist/Release
        {APT} cp dist/acme.sources apt/sources; apt-get update --error-on=any
        apt-get download acme-overlay-services"
    ))
    .exits(0);

    let before = sums(&site);
    site.holdfast("build").exits(1).says("fix: add --sign ");
    site.write("holdfast.toml", services("1.0.0", "upgrade = 'reload'"));
    with_key("\"$HOLDFAST\" build --sign ops@example.org")
        .exits(1)
        .says("version = \"1.0.1\"");
    assert_eq!(sums(&site), before);
    site.holdfast("build --sign ops --url apt.example.org")
        .exits(2)
        .says("write a URL");
}

#[test]
fn a_changelog_is_read_however_it_was_saved_and_its_mistakes_are_named() {
    let site = Site::new(services("1.0.0", ""));
    site.write("holdfast.changelog", CHANGELOG);
    site.holdfast("render").exits(0);
    assert_eq!(
        site.read("overlay-services/debian/changelog"),
        CHANGELOG.replace("acme (", "acme-overlay-services (")
    );
    let windows = format!("\u{feff}{}", CHANGELOG.trim_end()).replace('\n', " \r\n");
    site.write("NEWS", windows);
    site.holdfast("render --check --changelog NEWS").exits(0);

    for (from, to, words) in [
        ("1.0.0", "0.9.1", "NEWS:1: the first entry is for 0.9.1"),
        (
            "Tue, 03 Jun 2025",
            "Mon, 03 Jun 2999",
            "NEWS:5: the date is in the future",
        ),
        ("org>  Mon", "org> Mon", "NEWS:11: "),
        (CHANGELOG, "", "NEWS:1: "),
    ] {
        site.write("NEWS", CHANGELOG.replace(from, to));
        site.holdfast("build --changelog NEWS").exits(2).says(words);
    }
    site.holdfast("build --changelog absent")
        .exits(2)
        .says("cannot read absent");
    assert!(!site.has("dist"));
}

/// The header of a small program is changed to say arm64. `make installs` packs a real cross build.
#[test]
fn a_runtime_has_the_architecture_of_its_elf_header() {
    const ARM64: u8 = 183;
    const S390X_LITTLE_ENDIAN: u8 = 22;
    let site = Site::new(keepalived("addresses = ['192.0.2.50']"));
    let mut program = std::fs::read("/bin/true").unwrap();
    program[18] = S390X_LITTLE_ENDIAN;
    site.write("unknown", &program);
    program[18] = ARM64;
    site.write("arm", &program);
    site.write("cut", &program[..200]);
    site.write(
        "other",
        [&program[..], b"holdfast-version-v1=0.1.9;"].concat(),
    );
    for (file, words) in [
        ("holdfast.toml", "is not an ELF executable"),
        ("unknown", "is for ELF machine 22"),
        ("other", "is holdfast 0.1.9, but this is "),
        ("absent", "cannot read absent"),
    ] {
        site.holdfast(&format!("build --runtime {file}"))
            .exits(2)
            .says(words);
    }
    if cfg!(not(target_arch = "aarch64")) {
        site.holdfast("build --runtime cut")
            .exits(2)
            .says("is damaged");
    }
    assert!(!site.has("dist"));

    site.holdfast("build --repository --runtime arm")
        .exits(0)
        .says("arm does not state a version");
    site.shell(&format!(
        "{APT} echo \"deb [trusted=yes] copy:$PWD/dist ./\" >apt/sources/dist.list
        echo 'APT::Architecture \"arm64\";' >>apt/conf
        apt-get update; apt-get download holdfast acme-overlay-vip
        dpkg-deb --field holdfast_*_arm64.deb Depends; dpkg-deb --extract holdfast_*_arm64.deb tree
        tree=tree/usr; test -f $tree/share/man/man1/holdfast.1.gz; readelf --file-header $tree/bin/holdfast"
    ))
    .exits(0)
    .says("libc6 (>= 2.")
    .says("AArch64");
}
