//! These tests cover how keepalived's files are read, and that no line is lost.

use super::*;

#[test]
fn a_large_site_keeps_the_default_takeover_and_its_virtual_mac() {
    let node = |host| (format!("n{host}"), IpAddr::from([198, 51, 100, host]));
    let options = Options {
        nodes: (1..=17).map(node).collect(),
        ..Options::default()
    };
    for (input, has_mac) in [
        (instance("use_vmac"), true),
        (sample("vip-manager.yml"), false),
    ] {
        let import = import_with(&[("input", &input)], &options).unwrap();
        assert_eq!(cluster(&import).timing.takeover().after.as_millis(), 750);
        assert_eq!(vip(&import).parts[0].mac.is_some(), has_mac);
        let toml = import.toml.unwrap();
        assert!(toml.contains("UDP port 9588") && !toml.contains("takeover ="));
    }
}

#[test]
fn each_line_that_is_not_carried_over_is_reported() {
    let import = fixture("keepalived.conf");
    assert_eq!(
        lines(&import, "keepalived.conf", Treatment::NotCarried),
        [4, 21, 23, 25, 26, 27, 39, 49, 57, 64]
    );
    assert_eq!(lines(&import, "checks.conf", Treatment::NotCarried), [6, 7]);
    assert_eq!(
        lines(&import, "keepalived.conf", Treatment::Changed),
        [22, 55, 69]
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
            let reported = lines(&import(&edited.join("\n")), "input", Treatment::NotCarried);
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
    let import = import(&instance("").replace("192.0.2.50", "224.0.0.1"));
    assert!(import.toml.is_none());
    assert_eq!(
        lines(&import, "input", Treatment::NotCarried),
        [1, 2, 3, 4, 7]
    );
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
        ["/bin/x", "a b", "\"c#d\"", "e!f"]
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
    for (id, interface) in [
        (Some("a".to_owned()), "eth1"),
        (Some("b".to_owned()), "eth2"),
    ] {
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
        assert_eq!(lines(&import, "input", Treatment::NotCarried), [5, 8, 9]);
    }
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
    assert_eq!(lines(&import, "d/a", Treatment::NotCarried), [2]);
    assert_eq!(lines(&import, "main", Treatment::NotCarried), [2]);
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
            one(instance(&format!(
                "virtual_ipaddress_excluded {{\n{addresses}}}"
            ))),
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
fn a_block_that_is_never_closed_is_still_reported_as_left_out() {
    let import = import(&format!("{}static_routes {{", instance("")));
    assert_eq!(lines(&import, "input", Treatment::NotCarried), [7, 9]);
    assert_eq!(lines(&import, "input", Treatment::Changed), [1, 9]);
}

#[test]
fn the_verdict_names_the_worst_effect_first() {
    let verdict = |more: &str| verdict(&pair(&instance("priority 101"), &instance(more)).notes);
    assert_eq!(verdict("advert_int 1"), "verdict: behaves the same");
    assert!(verdict("dont_track_primary").starts_with("verdict: differs in these ways:\n"));
    let worst = verdict("dont_track_primary\nnotify_master \"/bin/x -p hunter2\"");
    assert!(worst.starts_with("verdict: cannot be used"), "{worst}");
    assert!(worst.contains("n2:6: dont_track_primary"), "{worst}");
}

#[test]
fn mail_is_a_difference_only_where_keepalived_sends_it() {
    let mail = "global_defs {\nsmtp_server 127.0.0.1\nnotification_email {\nroot\n}\n}\n";
    assert_keeps_behaviour(&import(&(instance("") + mail)));
    assert_keeps_behaviour(&import(&instance("smtp_alert")));
    assert_says(
        &import(&(instance("smtp_alert") + mail)),
        Effect::Differs,
        "no mail",
    );
}
