//! These tests cover checks, notify scripts and the secrets that they can have.

use super::*;

/// Returns an instance that tracks a script with this definition.
fn tracking(definition: &str) -> String {
    format!(
        "vrrp_script s {{\n{definition}\n}}\n{}",
        instance("track_script {\ns\n}")
    )
}

/// Returns the text of the first table with this header, without its comments.
fn table(import: &Import, header: &str) -> String {
    let toml = import.toml.as_ref().unwrap();
    let (_, rest) = toml.split_once(&format!("\n{header}\n")).unwrap();
    rest.split("\n\n").next().unwrap().trim().to_owned()
}

/// Runs the hooks for `event` as on `node`, and returns what they print.
fn run_hooks(import: &Import, event: &str, node: &str) -> String {
    let hooks = vip(import).parts.remove(0).hooks;
    let run = |command: &[String]| {
        let mut process = std::process::Command::new(&command[0]);
        let output = process
            .args(&command[1..])
            .env("HOLDFAST_NODE", node)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let due = hooks.iter().filter(|it| it.on.to_string() == event);
    due.map(|it| run(&it.command)).collect()
}

#[test]
fn notify_gets_the_state_and_each_nodes_own_priority() {
    let file = |priority| instance(&format!("priority {priority}\nnotify /bin/echo"));
    let import = pair(&file(150), &file(90));
    for (event, state) in [
        ("acquire", "MASTER"),
        ("standby", "BACKUP"),
        ("fault", "FAULT"),
    ] {
        assert_eq!(
            run_hooks(&import, event, "n1"),
            format!("INSTANCE a {state} 150\n")
        );
        assert_eq!(
            run_hooks(&import, event, "n2"),
            format!("INSTANCE a {state} 90\n")
        );
    }
}

#[test]
fn a_groups_script_is_told_of_the_group() {
    let group = "vrrp_sync_group g {\ngroup {\na\n}\nnotify /bin/echo\n}\n";
    let import = import(&(instance("notify_backup \"/bin/echo down\"") + group));
    assert_eq!(
        run_hooks(&import, "standby", "n1"),
        "down\nGROUP g BACKUP 0\n"
    );
}

#[test]
fn a_script_that_differs_by_node_runs_on_its_own_node_only() {
    let file = |peer| instance(&format!("notify_backup \"/bin/echo 192.0.2.{peer}\""));
    let import = pair(&file(12), &file(11));
    assert_eq!(run_hooks(&import, "standby", "n1"), "192.0.2.12\n");
    assert_eq!(run_hooks(&import, "standby", "n2"), "192.0.2.11\n");
    assert_keeps_behaviour(&import);
}

#[test]
fn scripts_run_as_the_user_that_keepalived_chooses() {
    for (globals, words, account) in [
        ("", "", "user = \"root\""),
        ("enable_script_security", "", "user = \"keepalived_script\""),
        ("script_user ops adm", "", "user = \"ops\"\ngroup = \"adm\""),
        ("script_user ops adm", "nobody", "user = \"nobody\""),
    ] {
        let text = format!("global_defs {{\n{globals}\n}}\n");
        let import = |text: &str| {
            let options = Options {
                has_script_user: globals == "enable_script_security",
                ..Options::default()
            };
            import_with(&[("input", text)], &options).unwrap()
        };
        let hook = import(&(text.clone() + &instance(&format!("notify_master /bin/x {words}"))));
        assert!(table(&hook, "[[vip.hook]]").ends_with(account), "{globals}");
        let user = if words.is_empty() { "" } else { "user nobody" };
        let check = import(&(text + &tracking(&format!("script /bin/x\n{user}"))));
        assert!(table(&check, "[[vip.check]]").contains(&format!("{account}\ninterval")));
    }
}

#[test]
fn a_script_has_keepaliveds_defaults() {
    let check = vip(&import(&tracking(
        "script \"killall -0 haproxy\"\ninterval 5",
    )))
    .checks
    .remove(0);
    assert_eq!(
        check.probe.to_string(),
        "command /usr/bin/env killall -0 haproxy"
    );
    assert_eq!(
        (check.timeout, check.rise, check.fall),
        (Duration::from_secs(5), 1, 1)
    );
}

#[test]
fn one_line_scripts_become_the_checks_for_the_same_test() {
    for (script, line) in [
        (
            "systemctl is-active -q haproxy",
            "unit = \"haproxy.service\"",
        ),
        ("</dev/tcp/localhost/80", "tcp = \"127.0.0.1:80\""),
        ("ping -c1 -W 1 192.0.2.1", "neighbour = \"192.0.2.1\""),
        ("ping -c1 198.51.100.1", "command = "),
        ("ping -c1 192.0.2.50", "command = "),
    ] {
        let import = import(&tracking(&format!("script \"{script}\"")).replace(".50", ".50/24"));
        assert!(table(&import, "[[vip.check]]").contains(line), "{script}");
    }
}

#[test]
fn a_pair_that_starts_and_stops_a_unit_becomes_run() {
    let pair = "notify_master \"/bin/systemctl start kea\"\nnotify_backup \"systemctl stop kea\"";
    let part = vip(&import(&instance(pair))).parts.remove(0);
    assert_eq!(
        (part.run, part.hooks.len()),
        (vec!["kea.service".to_owned()], 0)
    );
    let part = vip(&import(&instance(&pair.replace("stop", "restart"))))
        .parts
        .remove(0);
    assert_eq!((part.run.len(), part.hooks.len()), (0, 2));
}

#[test]
fn a_script_that_keepalived_cannot_run_gets_no_hook() {
    for line in [
        "notify_master “/bin/x MASTER”",
        "notify_master /bin/x MASTER",
    ] {
        let import = import(&instance(line));
        assert_eq!(vip(&import).parts[0].hooks, []);
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn a_script_that_fails_over_by_stopping_keepalived_is_a_difference() {
    for (body, differs) in [
        ("pidof nginx || systemctl stop keepalived", true),
        ("pidof nginx # or else stop keepalived", false),
    ] {
        let script = tempfile::NamedTempFile::new().unwrap();
        fs::write(&script, body).unwrap();
        let import = import(&tracking(&format!("script {}", script.path().display())));
        assert_eq!(
            said(&import, Effect::Differs).contains("stops keepalived"),
            differs
        );
    }
}

#[test]
fn a_script_with_no_first_line_is_run_by_a_shell() {
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, "echo \"$3\"").unwrap();
    let import = import(&instance(&format!("notify {}", script.path().display())));
    assert_eq!(run_hooks(&import, "acquire", "n1"), "MASTER\n");
    assert_says(&import, Effect::Differs, "no #! line");
}

#[test]
fn a_check_that_only_one_node_has_waits_for_the_operator() {
    let import = pair(&tracking("script /bin/x"), &instance(""));
    assert_eq!(vip(&import).checks, []);
    assert_says(&import, Effect::Unusable, "not every node tracks this");
}

#[test]
fn a_tracked_file_fails_its_check_only_while_it_is_not_zero() {
    let toml: toml::Table = fixture("keepalived.conf").toml.unwrap().parse().unwrap();
    let checks = toml["vip"][1]["check"].as_array().unwrap();
    let command: Vec<String> = checks.last().unwrap()["command"]
        .clone()
        .try_into()
        .unwrap();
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
fn a_path_is_kept_whatever_it_spells() {
    for command in [
        "/usr/local/bin/check_password.sh master",
        "check_password master",
        "/bin/x --key-file /etc/password",
    ] {
        let more =
            format!("authentication {{\nauth_pass password\n}}\nnotify_master \"{command}\"");
        let hooks = vip(&import(&instance(&more))).parts.remove(0).hooks;
        assert!(hooks[0].command.join(" ").ends_with(command));
    }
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
            vip(&import).parts[0].hooks[0]
                .command
                .contains(&"change-me".into()),
            "{command}"
        );
        assert_says(&import, Effect::Unusable, "could be a secret");
    }
    let pin = import(&instance(
        "authentication {\nauth_pass 4711\n}\nnotify_master \"/bin/x 4711\"",
    ));
    assert!(!pin.toml.unwrap().contains("\"4711\""));
}
