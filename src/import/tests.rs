use std::fs;
use std::time::Duration;

use super::*;
use crate::config::model::{Cluster, Config, Mode, Probe, Transition};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import");
const SAMPLES: [&str; 4] = [
    "keepalived.conf",
    "conf.d/checks.conf",
    "vip-manager.yml",
    "vip-manager.default",
];

pub(super) fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap()
}

/// Imports the first of `files`.
pub(super) fn import_with(files: &[(&str, &str)], options: &Options) -> Result<Import> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    from_file(&folder.path().join(files[0].0), options)
}

fn import(text: &str) -> Import {
    import_with(&[("input", text)], &Options::default()).unwrap()
}

fn fixture(name: &str) -> Import {
    from_file(&Path::new(FIXTURES).join(name), &Options::default()).unwrap()
}

fn instance(more: &str) -> String {
    format!(
        "vrrp_instance a {{\ninterface eth0\nvirtual_ipaddress {{\n192.0.2.50\n}}\n{more}\n}}\n"
    )
}

fn cluster(import: &Import) -> Cluster {
    match Config::parse(import.toml.as_ref().unwrap(), Path::new(""))
        .unwrap()
        .mode
    {
        Mode::Cluster(cluster) => cluster,
        _ => panic!("not a cluster"),
    }
}

pub(super) fn lines(import: &Import, file: &str, verdict: Verdict) -> Vec<usize> {
    let notes = import
        .notes
        .iter()
        .filter(|note| note.verdict == verdict && note.place.file.ends_with(file));
    let mut lines: Vec<_> = notes.filter_map(|note| note.place.line).collect();
    lines.dedup();
    lines
}

pub(super) fn all_text(import: &Import) -> String {
    import
        .notes
        .iter()
        .map(Note::to_string)
        .chain(import.toml.clone())
        .collect()
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

#[test]
fn a_sync_group_becomes_one_vip_with_its_checks_and_hooks() {
    let cluster = cluster(&fixture("keepalived.conf"));
    assert_eq!(
        texts(cluster.nodes.iter().map(|it| it.address)),
        ["192.0.2.11", "192.0.2.12", "192.0.2.13"]
    );
    let [web, mail] = &cluster.vips[..] else {
        panic!("{:?}", cluster.vips)
    };
    assert_eq!(texts(&web.addresses), ["192.0.2.50", "2001:db8::50"]);
    assert_eq!(
        (&*web.name, &*web.parts[0].interface.on(""), web.failback),
        ("web", "eth0", Some(Duration::from_secs(10)))
    );
    assert_eq!(
        texts(
            web.checks
                .iter()
                .map(|it| format!("{} {:?} {} {:?}", it.probe, it.interval, it.fall, it.weight))
        ),
        [
            "unit haproxy.service 2s 3 None",
            "command /usr/bin/env curl -fs http://127.0.0.1:8080/health 1s 1 Some(20)",
            "link eth1 1s 3 None"
        ]
    );
    let hooks: Vec<_> = web.parts[0]
        .hooks
        .iter()
        .map(|it| (it.on, it.command[1].as_str()))
        .collect();
    assert_eq!(
        hooks,
        [(Transition::Acquire, "up"), (Transition::Release, "down")]
    );

    assert_eq!(
        (&*mail.parts[0].interface.on(""), mail.failback),
        ("eth1", None)
    );
    assert_eq!(
        (&mail.checks[0].probe, mail.checks[0].weight),
        (&Probe::Unit("postfix.service".into()), Some(5))
    );
    assert_eq!(
        mail.parts[0].hooks[1].command,
        ["/usr/local/bin/tell", "INSTANCE", "mail", "BACKUP", "100"]
    );
}

#[test]
fn takeover_is_on_unless_a_vip_has_too_many_candidates() {
    let node = |host| (format!("n{host}"), IpAddr::from([198, 51, 100, host]));
    for input in [instance(""), sample("vip-manager.yml")] {
        for (nodes, after_ms, advice) in [(16, Some(750), "UDP port 9588"), (17, None, "is off")] {
            let options = Options {
                nodes: (1..=nodes).map(node).collect(),
                ..Options::default()
            };
            let import = import_with(&[("input", &input)], &options).unwrap();
            let takeover = cluster(&import).timing.takeover();
            assert_eq!(takeover.map(|it| it.after.as_millis()), after_ms);
            assert!(import.takeover_advice.contains(advice));
            assert!(import.toml.unwrap().contains(advice));
        }
    }
}

#[test]
fn a_tracked_file_fails_its_check_only_while_it_is_not_zero() {
    let Probe::Command(command) = cluster(&fixture("keepalived.conf")).vips[1].checks[1]
        .probe
        .clone()
    else {
        panic!()
    };
    assert_eq!(command[3], "/run/maintenance");
    for (text, passes) in [("0\n", true), ("", true), ("1\n", false), ("-10", false)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let status = std::process::Command::new(&command[0])
            .args(&command[1..3])
            .arg(file.path())
            .status();
        assert_eq!(status.unwrap().success(), passes, "{text:?}");
    }
}

#[test]
fn each_line_that_is_not_carried_over_is_reported() {
    let import = fixture("keepalived.conf");
    assert_eq!(
        lines(&import, "keepalived.conf", Verdict::NotCarried),
        [3, 4, 15, 19, 21, 23, 25, 26, 27]
    );
    assert_eq!(lines(&import, "checks.conf", Verdict::NotCarried), [10]);
    assert_eq!(
        lines(&import, "keepalived.conf", Verdict::Changed),
        [13, 14, 22, 35, 39, 62, 67]
    );
}

#[test]
fn a_strange_line_is_reported_wherever_it_is_put() {
    let checks = sample("conf.d/checks.conf");
    let whole = sample("keepalived.conf").replace("include conf.d/*.conf\n", &checks);
    for (text, strange) in [
        (whole, "frobnicate 1"),
        (sample("vip-manager.default"), "VIP_FROB=1"),
    ] {
        for at in 2..=text.lines().count() {
            let mut edited: Vec<_> = text.lines().collect();
            edited.insert(at, strange);
            let reported = lines(&import(&edited.join("\n")), "input", Verdict::NotCarried);
            assert!(
                reported.contains(&(at + 1)),
                "line {} was dropped in silence",
                at + 1
            );
        }
    }
}

#[test]
fn every_line_of_an_instance_that_is_left_out_is_reported() {
    let import = import(&instance("").replace("192.0.2.50", "fe80::1"));
    assert!(import.toml.is_none());
    assert_eq!(lines(&import, "input", Verdict::NotCarried), [1, 2, 3, 4]);
}

#[test]
fn no_secret_is_copied() {
    for name in SAMPLES {
        assert!(
            sample(name).contains("s3cr3t") && !all_text(&fixture(name)).contains("s3cr3t"),
            "{name}"
        );
    }
    let labelled = [
        "/bin/x --password hunter2",
        "/bin/x --token=hunter2",
        "/bin/x -phunter2",
        "/bin/x -a hunter2",
        "curl -u admin:hunter2 http://localhost/",
        "curl http://admin:hunter2@localhost/",
        "curl http://localhost/?key=hunter2",
        "curl https://example.org/hooks/hunter2",
        "curl -H 'X-Key: hunter2' http://localhost/",
        "env PGPASSWORD=hunter2 psql",
        "PGPASSWORD=hunter2 psql",
        "sh -c 'mysql -phunter2 -e ping'",
        "sh -c 'pgrep x && login --password hunter2'",
        "/bin/x $PASSWORD",
    ];
    for (command, keep_arguments) in labelled
        .iter()
        .flat_map(|it| [(*it, false), (*it, true)])
        .chain([("/bin/x hunter2", false)])
    {
        let definition = if command.contains('$') {
            "$PASSWORD=hunter2"
        } else {
            ""
        };
        let text = format!(
            "{definition}\n{}",
            instance(&format!(
                "notify_master \"{}\"",
                command.replace("$PASSWORD", "${PASSWORD}")
            ))
        );
        let import = import_with(
            &[("input", &text)],
            &Options {
                keep_arguments,
                ..Options::default()
            },
        )
        .unwrap();
        assert!(!all_text(&import).contains("hunter2"), "{command}");
        assert!(
            cluster(&import).vips[0].parts[0].hooks.is_empty(),
            "{command}"
        );
        assert_eq!(
            lines(&import, "input", Verdict::NotCarried),
            [7],
            "{command}"
        );
    }
    let pin = import(&instance(
        "authentication {\nauth_pass 4711\n}\nnotify_master \"/bin/x 4711\"",
    ));
    assert!(!pin.toml.unwrap().contains("\"4711\""));
}

#[test]
fn comments_and_quotes_are_read_as_keepalived_reads_them() {
    let text =
        instance("nopreempt!comment\nnotify_master \"/bin/x 'a b' \\\"c#d\\\" e!f\" # comment");
    let options = Options {
        keep_arguments: true,
        ..Options::default()
    };
    let vip = &cluster(&import_with(&[("input", &text)], &options).unwrap()).vips[0];
    assert_eq!(vip.failback, None);
    assert_eq!(
        vip.parts[0].hooks[0].command,
        ["/bin/x", "a b", "c#d", "e!f"]
    );
    let saved = format!("\u{feff}{}", text.replace('\n', " \r\n\t"));
    assert_eq!(
        &cluster(&import_with(&[("input", &saved)], &options).unwrap()).vips[0],
        vip
    );
}

#[test]
fn conditions_and_parameters_are_expanded() {
    let text = "$BODY= \\\n@a interface eth1 \\\n@^a interface eth2\nvrrp_instance x {\n$BODY\nvirtual_ipaddress {\n192.0.2.50\n~SEQ(i, 3) 10.0.0.$i\n$UNSET\n}\n}";
    for (id, interface) in [(None, "eth1"), (Some("b".to_owned()), "eth2")] {
        let import = import_with(
            &[("input", text)],
            &Options {
                id,
                ..Options::default()
            },
        )
        .unwrap();
        assert_eq!(
            cluster(&import).vips[0].parts[0].interface.on(""),
            interface
        );
        assert_eq!(lines(&import, "input", Verdict::NotCarried), [5, 8, 9]);
    }
}

#[test]
fn addresses_on_two_interfaces_become_two_vips_and_the_report_says_so() {
    let import = import(&instance(
        "virtual_ipaddress_excluded {\n192.0.2.51 dev eth1\n}",
    ));
    assert_eq!(
        texts(
            cluster(&import)
                .vips
                .iter()
                .map(|it| &it.parts[0].interface)
        ),
        ["eth0", "eth1"]
    );
    assert_eq!(lines(&import, "input", Verdict::Changed), [1]);
}

#[test]
fn includes_are_relative_to_their_file_and_a_cycle_is_reported() {
    let files = [
        ("main", "include d/{a,b}*\ninclude missing"),
        ("d/a", "include e\ninclude ../main"),
        ("d/e", &instance("")),
    ];
    let import = import_with(&files, &Options::default()).unwrap();
    assert_eq!(cluster(&import).vips.len(), 1);
    assert_eq!(lines(&import, "d/a", Verdict::NotCarried), [2]);
    assert_eq!(lines(&import, "main", Verdict::NotCarried), [2]);
}

#[test]
fn input_past_a_limit_is_refused() {
    let chain = |width: usize, depth| {
        (0..depth)
            .map(|n| (n.to_string(), format!("include {}\n", n + 1).repeat(width)))
            .collect()
    };
    let one = |text: String| vec![("input".to_owned(), text)];
    let addresses: String = (0..1100).map(|n| format!("2001:db8::1:{n:x}\n")).collect();
    for (files, message) in [
        (chain(1, 20), "nested more than 16 deep"),
        (chain(4, 10), "more than 1024 files"),
        (one("#".repeat(5 << 20)), "larger than 4 MiB"),
        (one("a {\n".repeat(40)), "input:33: blocks are nested"),
        (
            one("$A=$A $A\n$A".into()),
            "input:2: the parameters expand without end",
        ),
        (
            one(instance(&format!("virtual_ipaddress {{\n{addresses}}}"))),
            "more than 1024 virtual addresses",
        ),
        (one("i\0p\0".into()), "not UTF-8"),
    ] {
        let files: Vec<_> = files
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_str()))
            .collect();
        let error = format!(
            "{:#}",
            import_with(&files, &Options::default()).err().unwrap()
        );
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn vip_manager_yaml_becomes_a_check_of_the_leader_key() {
    let import = fixture("vip-manager.yml");
    let cluster = cluster(&import);
    assert_eq!(
        cluster.etcd.endpoints,
        ["https://192.0.2.21:2379", "https://192.0.2.22:2379"]
    );
    assert_eq!(cluster.etcd.login.unwrap().user, "patroni");
    assert_eq!(
        cluster.etcd.tls.unwrap().identity.unwrap().1,
        Path::new("/etc/etcd/client.key")
    );
    let values = [("change-me-1".to_owned(), "pg-one".to_owned())].into();
    assert_eq!(
        cluster.vips[0].checks[0].probe,
        Probe::EtcdKey {
            key: "/service/main/leader".into(),
            values
        }
    );
    assert_eq!(lines(&import, ".yml", Verdict::NotCarried), [11, 15, 16]);
    assert_eq!(lines(&import, ".yml", Verdict::Changed), [2, 5, 7]);
}

#[test]
fn every_spelling_of_vip_managers_settings_gives_the_same_config() {
    let expected = cluster(&fixture("vip-manager.default"));
    assert_eq!(texts(&expected.vips[0].addresses), ["192.0.2.60"]);
    let endpoints = "http://192.0.2.11:2379,http://192.0.2.12:2379";
    let old = format!(
        "ip: 192.0.2.60\niface: eth0\nkey: /service/main/leader\nnodename: n1\nendpoints: [{}]",
        endpoints.replace(',', ", ")
    );
    assert_eq!(cluster(&import(&old)), expected);
    let variables = [
        ("VIP_IP", "192.0.2.60"),
        ("VIP_INTERFACE", "eth0"),
        ("VIP_TRIGGER_KEY", "/service/main/leader"),
        ("VIP_TRIGGER_VALUE", "n1"),
        ("VIP_DCS_ENDPOINTS", endpoints),
        ("HOME", "/"),
    ];
    let variables = variables
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(
        cluster(&from_environment(variables, &Options::default()).unwrap()),
        expected
    );
}

#[test]
fn patroni_and_consul_become_a_check_of_the_rest_api() {
    for (more, url) in [
        (
            "dcs-type: patroni\ndcs-endpoints: http://localhost:8009/\ntrigger-key: /primary",
            "http://localhost:8009/primary",
        ),
        (
            "dcs-type: consul\ndcs-endpoints: http://127.0.0.1:8500",
            "http://127.0.0.1:8008/leader",
        ),
    ] {
        let cluster = cluster(&import(&format!("ip: 192.0.2.60\n{more}")));
        assert_eq!(
            cluster.vips[0].checks[0].probe,
            Probe::Http {
                url: url.into(),
                status: Some(200)
            }
        );
    }
}

#[test]
fn vip_managers_address_is_found_in_any_style_of_yaml() {
    for text in [
        "ip: 192.0.2.60 # a",
        "  \"ip\": '192.0.2.60'",
        "{ a: b, ip: 192.0.2.60 }",
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        assert_eq!(vip_manager_address(file.path()).unwrap(), "192.0.2.60");
    }
}

#[test]
fn a_password_with_a_comma_does_not_become_a_port() {
    let import =
        import("ip: 192.0.2.60\ndcs-endpoints: http://n1:2379,http://admin:4711,x@n2:2379");
    assert_eq!(cluster(&import).etcd.endpoints, ["http://n1:2379"]);
}

#[test]
fn a_block_that_is_never_closed_is_still_reported_as_left_out() {
    let import = import(&format!("{}global_defs {{", instance("")));
    assert_eq!(lines(&import, "input", Verdict::NotCarried), [8]);
    assert_eq!(lines(&import, "input", Verdict::Changed), [8]);
}
