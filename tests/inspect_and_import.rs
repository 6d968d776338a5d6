//! These tests run `inspect` and `import` at the command line.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import");

/// Returns the exit status, the standard output and the standard error.
fn holdfast(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let run = Command::new(env!("CARGO_BIN_EXE_holdfast"))
        .args(arguments)
        .current_dir(folder)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        run.status.code().unwrap(),
        text(run.stdout),
        text(run.stderr),
    )
}

fn shell(folder: &Path, script: &str) {
    let run = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
}

/// Returns a folder with `a.deb` and its tree, `a`.
fn package(preinst: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let unit = format!("lib/systemd/system/{}.service", "long".repeat(30));
    for (path, text) in [
        (
            "DEBIAN/control",
            "Package: aa\nVersion: 1\nArchitecture: all\nMaintainer: A <a@example.org>\nDescription: a\n",
        ),
        ("DEBIAN/preinst", &format!("#!/bin/sh\n{preinst}\n")),
        (
            "lib/systemd/system/a.service",
            "[Service]\nExecStart=/bin/a\n",
        ),
        (&unit, "[Unit]\nPartOf=a.service\n"),
    ] {
        let path = folder.path().join("a").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    shell(
        folder.path(),
        "chmod 755 a/DEBIAN; dpkg-deb --root-owner-group -Znone --build a a.deb",
    );
    folder
}

#[test]
fn a_stop_with_no_start_exits_1_in_every_compression_and_nothing_is_run() {
    let folder = package("touch ran; deb-systemd-invoke stop a.service");
    shell(
        folder.path(),
        "for z in gzip xz zstd; do dpkg-deb -Z$z --build a $z.deb; done
        ar x a.deb; bzip2 -k data.tar; xz --format=lzma data.tar
        for z in bz2 lzma; do ar rc $z.deb debian-binary control.tar data.tar.$z; done",
    );
    for file in [
        "a.deb", "gzip.deb", "xz.deb", "zstd.deb", "bz2.deb", "lzma.deb",
    ] {
        let (status, json, errors) = holdfast(folder.path(), &["inspect", "--json", file]);
        assert_eq!(status, 1, "{file}: {errors}");
        assert!(errors.contains("stops a.service and never starts it"));
        let units = &serde_json::from_str::<Value>(&json).unwrap()["packages"][0]["units"];
        assert_eq!(units[0]["upgrade"]["steps"][0]["line"], 2);
        assert_eq!(units[1]["name"], format!("{}.service", "long".repeat(30)));
        assert_eq!(units[1]["upgrade"]["effect"], "stopped");
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn an_unknown_program_exits_0_and_is_named() {
    let folder = package("'/usr/lib/a/\u{1b}[2Jhelper'");
    let (status, text, _) = holdfast(folder.path(), &["inspect", "a.deb"]);
    assert_eq!(status, 0);
    assert!(
        text.contains("unknown") && text.contains("preinst:2: runs /usr/lib/a/"),
        "{text}"
    );
    assert!(!text.contains('\u{1b}'));
}

/// Runs `inspect a.deb` with `options`, which are separated by spaces.
fn inspect(folder: &tempfile::TempDir, options: &str) -> (i32, String, String) {
    let words = ["inspect", "a.deb"]
        .into_iter()
        .chain(options.split_whitespace());
    holdfast(folder.path(), &Vec::from_iter(words))
}

#[test]
fn a_stop_beside_an_unknown_program_exits_1_until_every_unit_is_accepted() {
    let folder = package("deb-systemd-invoke stop a.service\na-setup");
    let (status, text, _) = inspect(&folder, "");
    assert_eq!(status, 1);
    assert!(text.contains("preinst:3: runs a-setup\n"), "{text}");
    assert_eq!(inspect(&folder, "--accept a.service").0, 1);

    let both = format!("--accept a.service --accept {}.service", "long".repeat(30));
    let (status, text, errors) = inspect(&folder, &both);
    assert_eq!(status, 0);
    assert!(
        text.contains("a.service (accepted)") && text.contains("STOPPED"),
        "{text}"
    );
    assert!(
        errors.contains("accepted: an upgrade of aa stops a.service"),
        "{errors}"
    );
    let json: Value = serde_json::from_str(&inspect(&folder, &format!("--json {both}")).1).unwrap();
    assert_eq!(json["packages"][0]["units"][0]["left_stopped"], true);
    assert_eq!(json["packages"][0]["objections"][0]["accepted"], true);
}

#[test]
fn strict_fails_on_each_unknown_that_is_not_accepted() {
    let folder = package("a-setup\n$HOOK\n[ -e /etc/b ] || systemctl start b");
    assert_eq!(inspect(&folder, "").0, 0);
    let names = ["a-setup", "preinst:3", "b.service"];
    let all = names.map(|name| format!("--accept {name}")).join(" ");
    for name in names {
        let others = all.replace(&format!("--accept {name}"), "--strict");
        let (status, _, errors) = inspect(&folder, &others);
        assert_eq!(status, 1, "{name}");
        let mut failures = errors.lines().filter(|line| !line.contains("accepted:"));
        assert!(
            failures.next().unwrap().contains(name) && failures.next().is_none(),
            "{errors}"
        );
    }
    let (status, text, errors) = inspect(&folder, &format!("--strict {all} --accept a.service"));
    assert_eq!(status, 0);
    assert!(text.contains("runs a-setup (accepted)"), "{text}");
    assert_eq!(errors.matches("matches no finding").count(), 1);
    assert!(
        errors.contains("--accept a.service matches no finding"),
        "{errors}"
    );
}

#[test]
fn what_is_not_a_package_or_is_too_large_exits_2_and_the_rest_is_still_read() {
    let folder = package("");
    shell(
        folder.path(),
        "echo text >text.deb; : >empty.deb; head -c -9000 a.deb >short.deb; truncate -s 5G huge.deb; mkfifo pipe.deb
        seq -f 'tool%g' 1025 >>a/DEBIAN/preinst; dpkg-deb -Zgzip --build a tools.deb
        head -c 2000000 /dev/zero >>a/DEBIAN/preinst; dpkg-deb -Zgzip --build a script.deb",
    );
    for (file, why) in [
        ("text.deb", "not a whole Debian package"),
        ("empty.deb", "not a whole Debian package"),
        ("short.deb", "not a whole Debian package"),
        ("huge.deb", "larger than 4 GiB"),
        ("script.deb", "larger than 1 MiB"),
        ("tools.deb", "more than 1024 commands"),
        ("pipe.deb", "not a file"),
        ("missing.deb", "No such file"),
    ] {
        let (status, text, errors) = holdfast(folder.path(), &["inspect", file, "a.deb"]);
        assert_eq!(status, 2, "{file}");
        assert!(errors.contains(file) && errors.contains(why), "{errors}");
        assert!(text.contains("a.service"));
    }
}

#[test]
fn no_mutation_of_a_package_panics_or_hangs() {
    let folder = package("deb-systemd-invoke stop a.service");
    let whole = fs::read(folder.path().join("a.deb")).unwrap();
    let used: Vec<_> = (0..whole.len()).filter(|&at| whole[at] != 0).collect();
    let mut statuses = BTreeSet::new();
    for seed in 0..100 {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
        for _ in 0..random.usize(1..4) {
            bytes[used[random.usize(..used.len())]] = random.u8(..);
        }
        fs::write(folder.path().join("mutant.deb"), bytes).unwrap();
        let (status, _, errors) = holdfast(folder.path(), &["inspect", "mutant.deb"]);
        assert!(status <= 2, "seed {seed}: {errors}");
        statuses.insert(status);
    }
    assert!(
        statuses.contains(&1) && statuses.contains(&2),
        "some must be read and some refused"
    );
}

#[test]
fn holdfasts_own_packages_are_understood() {
    let folder = tempfile::tempdir().unwrap();
    let more = "[[vip]]\nname = 'mesh'\naddresses = ['fd00::1']\ninterface = 'wg0'\nwireguard = true\n\
                [[service]]\nunit = 'api.service'\nrestart_on = ['/usr/lib/api']\n\
                [[service]]\nunit = 'web.socket'\n[[service]]\nunit = 'job.timer'\n\
                [[service]]\nunit = 'worker@.service'\n";
    let config = format!("{}\n{more}", include_str!("../bats/fixtures/site.toml"));
    fs::write(folder.path().join("holdfast.toml"), config).unwrap();
    assert_eq!(holdfast(folder.path(), &["build", "--out", "."]).0, 0);
    let files = fs::read_dir(folder.path())
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let debs: Vec<_> = files.filter(|name| name.ends_with(".deb")).collect();
    let arguments: Vec<_> = ["inspect", "--json"]
        .into_iter()
        .chain(debs.iter().map(String::as_str))
        .collect();
    let (status, json, _) = holdfast(folder.path(), &arguments);
    assert_eq!(status, 0);
    let json: Value = serde_json::from_str(&json).unwrap();
    let packages = json["packages"].as_array().unwrap();
    assert_eq!(packages.len(), 4);
    for package in packages {
        assert_eq!(package["hidden"], serde_json::json!([]));
    }
    let effects = |name: &str| {
        let mut units = packages
            .iter()
            .flat_map(|it| it["units"].as_array().unwrap());
        let unit = units.find(|unit| unit["name"] == name).unwrap();
        ["install", "upgrade", "upgrade_if_stopped", "remove"]
            .map(|it| unit[it]["effect"].as_str().unwrap())
    };
    assert_eq!(
        effects("holdfast-vip.service"),
        ["started", "restarted", "untouched", "stopped"]
    );
    assert_eq!(
        effects("holdfast-resign.service"),
        ["started", "untouched", "untouched", "stopped"]
    );
    assert_eq!(effects("etcd.service"), ["untouched"; 4]);
    // It is listed only for its `restart_on`.
    assert_eq!(effects("api.service"), ["untouched"; 4]);
    assert_eq!(effects("web.socket")[1], "untouched");
    for unit in ["web.service", "job.timer", "worker@.service"] {
        assert_eq!(effects(unit)[1], "restarted", "{unit}");
    }
}

#[test]
fn import_writes_a_config_and_never_overwrites_one() {
    let folder = tempfile::tempdir().unwrap();
    let (status, _, report) = holdfast(
        folder.path(),
        &["import", &format!("{FIXTURES}/keepalived.conf")],
    );
    assert_eq!(status, 0, "{report}");
    assert!(
        report.contains("keepalived.conf:27: not carried over: auth_pass"),
        "{report}"
    );

    let written = || fs::read(folder.path().join("holdfast.toml")).unwrap();
    let before = written();
    let (status, _, errors) = holdfast(
        folder.path(),
        &["import", &format!("{FIXTURES}/vip-manager.yml")],
    );
    assert!(status == 1 && errors.contains("already exists"), "{errors}");
    assert_eq!(written(), before);
}

#[test]
fn import_writes_the_load_balancing_beside_the_config_or_writes_neither() {
    let folder = tempfile::tempdir().unwrap();
    let server = "virtual_server 10.0.0.1 80 {\n}\n";
    let text = include_str!("fixtures/import/gateway.conf").to_owned() + server;
    fs::write(folder.path().join("n1.conf"), text.replace("150", "90")).unwrap();
    fs::write(folder.path().join("n2.conf"), text).unwrap();
    let import = || {
        let nodes = ["--node=n1=192.0.2.11", "--node=n2=192.0.2.12"];
        holdfast(
            folder.path(),
            &[&["import", "n2.conf", "n1.conf"], &nodes[..]].concat(),
        )
    };
    let [config, earlier, balancer] = [
        "holdfast.toml",
        "keepalived-lvs.conf",
        "keepalived-lvs.2.conf",
    ]
    .map(|it| folder.path().join(it));
    fs::write(&config, "mine").unwrap();
    let (status, _, errors) = import();
    assert!(status == 1 && errors.contains("already exists"), "{errors}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);

    fs::rename(&config, &earlier).unwrap();
    let (status, said, errors) = import();
    assert_eq!(status, 0, "{errors}");
    assert_eq!(fs::read_to_string(earlier).unwrap(), "mine");
    assert!(
        said.starts_with("n2.conf is read as the config of n2") && said.contains("\nverdict: "),
        "{said}"
    );
    assert!(
        fs::read_to_string(&config)
            .unwrap()
            .contains(r#"candidates = ["n2", "n1"]"#)
    );
    assert!(fs::read_to_string(&balancer).unwrap().ends_with(server));
    assert_eq!(
        balancer.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn nothing_is_made_of_a_config_until_its_placeholders_are_filled_in() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let file = format!("{FIXTURES}/keepalived.conf");
    assert_eq!(holdfast(folder, &["import", &file]).0, 0);
    let path = folder.join("holdfast.toml");
    let imported = fs::read_to_string(&path).unwrap();
    let has_one = |it: &(usize, &str)| it.1.contains("change-me");
    let lines: Vec<_> = (1..).zip(imported.lines()).filter(has_one).collect();
    assert!(lines.iter().any(|it| it.1.starts_with("command = ")));
    for command in ["validate", "render", "build"] {
        let (status, _, errors) = holdfast(folder, &[command]);
        assert_eq!(status, 2, "{errors}");
        for (number, _) in &lines {
            let complaint = format!("holdfast.toml:{number}: `change-me` is a placeholder");
            assert_eq!(errors.matches(&complaint).count(), 1, "{errors}");
        }
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    }

    shell(
        folder,
        "mkdir debian; cp holdfast.toml debian
         printf 'Source: acme\nMaintainer: A <a@example.org>\n\nPackage: acme\n' >debian/control
         printf 'acme (1.0) unstable; urgency=low\n\n  * A.\n\n -- A <a@example.org>  Wed, 01 Jan 2025 00:00:00 +0000\n' >debian/changelog",
    );
    let add_on = [
        "debhelper",
        "--config=debian/holdfast.toml",
        "acme",
        "debian/acme",
    ];
    let (status, _, errors) = holdfast(folder, &add_on);
    assert!(
        status == 2 && errors.contains("is a placeholder"),
        "{errors}"
    );

    let filled = imported.replace("change-me", "exchange-metrics") + "# change-me\n";
    fs::write(&path, filled).unwrap();
    let (status, _, errors) = holdfast(folder, &["validate"]);
    assert_eq!(status, 0, "{errors}");
}

#[test]
fn options_leave_no_placeholder() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("{FIXTURES}/vip-manager.default");
    let arguments = [
        "import",
        &file,
        "--stdout",
        "--name=acme",
        "--maintainer=A <a@example.org>",
        "--node=n1=192.0.2.11",
    ];
    let (status, toml, _) = holdfast(folder.path(), &arguments);
    assert!(
        status == 0 && toml.contains("[[vip]]") && !toml.contains("TODO"),
        "{toml}"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_failed_import_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    shell(
        folder.path(),
        "echo 'virtual_server 192.0.2.1 80 { }' >lvs; echo 'etcd-password: \"s3cr3t' >bad.yml",
    );
    for (file, expected, why) in [
        ("lvs", 1, "lvs:1: not carried over"),
        ("bad.yml", 2, "not valid YAML"),
        ("none", 2, "cannot read none"),
    ] {
        let (status, _, errors) = holdfast(folder.path(), &["import", file]);
        assert!(
            status == expected && errors.contains(why) && !errors.contains("s3cr3t"),
            "{errors}"
        );
        assert!(!folder.path().join("holdfast.toml").exists());
    }
}

#[test]
fn the_help_leaves_out_the_commands_of_units_which_keep_their_own() {
    let (_, help, _) = holdfast(Path::new("/"), &["--help"]);
    let (_, completions, _) = holdfast(Path::new("/"), &["completions", "zsh"]);
    assert!(help.contains("\n  import ") && !help.contains("For units"));
    for name in ["run", "gate", "apt-hook", "wireguard"] {
        assert!(!help.contains(&format!("\n  {name} ")), "{help}");
        assert!(completions.contains(&format!("'{name}:For ")), "{name}");
        let (status, own, _) = holdfast(Path::new("/"), &[name, "--help"]);
        assert_eq!(status, 0, "{name}");
        assert!(own.contains(&format!("Usage: holdfast {name}")), "{own}");
    }
}
