use std::process::Command;

use super::Effect::{
    Reloaded, Restarted, Started, Stopped, StoppedThenStarted, Unknown, Untouched,
};
use super::archive::{Entry, UNIT_FOLDERS};
use super::*;

pub(super) const UNIT: &str = "[Service]\nExecStart=/bin/a\nExecReload=/bin/b\n[Install]\nWantedBy=multi-user.target\nAlias=other-name.service\n";

pub(super) fn package(scripts: &[(&str, &str)], units: &[(&str, &str)]) -> Package {
    let script =
        |&(name, text): &(&str, &str)| (name.to_owned(), format!("#!/bin/sh\nset -e\n{text}\n"));
    let file = |&(name, text): &(&str, &str)| (format!("{}{name}", UNIT_FOLDERS[0]), file(text));
    let units = [("a.service", UNIT)].iter().chain(units);
    Package {
        name: "a".into(),
        version: "2.0".into(),
        control: scripts.iter().map(script).collect(),
        files: units.map(file).collect(),
    }
}

fn file(text: &str) -> Entry {
    let (executable, text) = (false, text.to_owned());
    Entry::File { executable, text }
}

fn unit(package: &Package, name: &str) -> UnitReport {
    let units = inspect(package, None).unwrap().units;
    units.into_iter().find(|unit| unit.name == name).unwrap()
}

fn upgrade(postinst: &str) -> Effect {
    let package = package(&[("postinst", postinst)], &[]);
    unit(&package, "a.service").upgrade.effect
}

/// Whether each of these scripts runs `systemctl restart a` depends on nothing outside it.
pub(super) const DECIDED: [&str; 32] = [
    "case $1 in abort-*|triggered) ;; conf*) systemctl restart a;; esac",
    "case \"$1\" in 'conf*') systemctl restart a;; esac",
    "if [ \"$1\" = configure -a -n \"$2\" ]; then systemctl restart a; fi",
    "if test -z \"$2\"; then :; elif ! false; then systemctl restart a; fi",
    "f() { [ \"$1\" = configure ] || return 0; systemctl restart a; }; f other",
    "f() { shift; systemctl \"$@\"; }; f x restart a",
    "f() { local verb=stop; }; verb=restart; f; systemctl $verb a",
    "verb=restart; (verb=stop); systemctl $verb a",
    "verb=restart; echo | verb=stop; systemctl $verb a",
    "name=/x/a.service; systemctl ${verb:-restart} \"${name##*/}\"",
    "for u in b a; do [ $u = a ] || continue; systemctl restart $u; break; done",
    "exit 0\nsystemctl restart a",
    "cat >/dev/null <<END\nsystemctl restart a\nEND",
    "cat >/dev/null <<END\n$(systemctl restart a)\nEND",
    "cat >/dev/null <<'END'\n$(systemctl restart a)\nEND",
    "echo 'systemctl restart a' # ; systemctl restart a",
    "x=`systemctl restart a`",
    "true || true && systemctl restart a",
    "false && true || systemctl \\\n restart a",
    "trap 'systemctl restart a' EXIT",
    "eval \"systemctl re\"'start a'",
    "systemctl() { :; }; systemctl restart a",
    "echo a | while read -r u; do systemctl restart \"$u\"; done",
    "set -- restart a; while [ $# -gt 2 ]; do shift; done; systemctl $*",
    "(set -e; false; systemctl restart a) || true",
    "dpkg --compare-versions \"$2\" lt-nl 1.0~ && exit; systemctl restart a",
    "set +e; (set -e; false; systemctl restart a); true",
    "continue; systemctl restart a",
    "f() { break; }; for x in 1; do f; systemctl restart a; done",
    "(trap 'systemctl restart a; exit 1' EXIT) || :",
    "(trap 'exit 1' EXIT) || systemctl restart a",
    "old=$IFS; IFS=:; IFS=$old; v='restart a'; systemctl $v",
];

#[test]
fn control_flow_agrees_with_the_real_shell() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let (mock, log) = (folder.path().join("systemctl"), folder.path().join("log"));
    let text = format!("#!/bin/sh\necho \"$*\" >>'{}'\n", log.display());
    std::fs::write(&mock, text).unwrap();
    std::fs::set_permissions(&mock, std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut seen = BTreeSet::new();
    for script in DECIDED {
        std::fs::write(&log, "").unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", script, "postinst", "configure", "2.0"]);
        shell.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        assert!(shell.output().unwrap().status.success(), "{script}");
        let restarted = std::fs::read(&log).unwrap().starts_with(b"restart a");
        let effect = if restarted { Restarted } else { Untouched };
        assert_eq!(upgrade(script), effect, "{script}");
        seen.insert(restarted);
    }
    assert_eq!(seen.len(), 2);
}

#[test]
fn what_a_script_hides_is_unknown() {
    for script in [
        "[ ! -e /etc/a/no-restart ] || exit 0; systemctl restart a",
        "if a-ctl is-ready; then systemctl restart a; fi",
        "verb=restart; . /etc/default/a; systemctl $verb a",
        "systemctl restart $(cat /etc/a/units)",
        "sh -c 'systemctl stop a'",
        "find /etc/a -exec systemctl stop {} +",
        "echo a | xargs systemctl stop",
        "timeout 9 service a stop",
        "systemctl kill a",
        "systemctl isolate rescue.target",
        "[ \"$RESTART\" = no ] || systemctl restart a",
        "if systemctl is-active --quiet b; then systemctl stop a; fi",
        "for f in /etc/a/*; do systemctl stop a; done",
        "units=(a b); systemctl stop \"${units[@]}\"",
        "ln -sf /dev/null /etc/systemd/system/a.service; systemctl restart a || true",
        "RET=no; db_get a/restart; [ $RET = no ] || systemctl restart a",
        "[ -z -o a = b ] || systemctl restart a",
        "[ -z a b -o a = a ] || systemctl restart a",
        // dash and bash differ on these three.
        "(shift 3; systemctl restart a) || :",
        "x=a :; [ -z \"$x\" ] || systemctl restart a",
        "x=$(false; systemctl restart a) || :",
        "f() { f; }; f",
        "while true; do :; done",
    ] {
        assert_eq!(upgrade(script), Unknown, "{script}");
    }
}

#[test]
fn what_is_not_followed_is_listed_and_hides_no_plain_stop() {
    for (script, name) in [
        ("/usr/lib/a/helper install service", "/usr/lib/a/helper"),
        ("kill $(cat /run/a.pid)", "kill"),
        ("a-ctl &", "a-ctl"),
        (". /usr/share/a/functions", "/usr/share/a/functions"),
        ("eval \"$(cat /etc/a/hook)\"", "eval"),
        ("set -o pipefail; ${DEBUG:+echo}", "postinst:3"),
        ("invoke-rc.d a rotate || service a start", "/etc/init.d/a"),
        (
            "list=(a b)\n# Automatically added by dh\nsystemctl daemon-reload",
            "postinst:3",
        ),
    ] {
        let scripts = [("preinst", "systemctl stop a"), ("postinst", script)];
        let report = inspect(&package(&scripts, &[]), None).unwrap();
        assert!(report.units[0].left_stopped, "{script}");
        assert_eq!(Vec::from_iter(report.hidden.iter().map(Step::name)), [name]);
    }
    for (text, effect) in [("print 1;", Untouched), ("`systemctl stop a`;", Unknown)] {
        let mut perl = package(&[], &[]);
        perl.control
            .insert("postinst".into(), format!("#!/usr/bin/perl\n{text}"));
        assert_eq!(unit(&perl, "a.service").upgrade.effect, effect);
    }
}

#[test]
fn a_unit_that_starts_on_demand_or_only_waits_may_stay_stopped() {
    let bus = "/usr/share/dbus-1/system-services/org.b.service";
    let socket = "/usr/lib/systemd/system/b.socket";
    for (text, beside, is_fault) in [
        ("BusName=org.b", bus, false),
        ("BusName=org.c", bus, true),
        ("", socket, false),
        ("WantedBy=default.target", socket, true),
        ("Type=oneshot\nWantedBy=network-online.target", bus, false),
        ("Type=oneshot\nWantedBy=multi-user.target", bus, true),
    ] {
        let text = format!("RemainAfterExit=yes\n{text}");
        let mut package = package(&[("preinst", "systemctl stop b")], &[("b.service", &text)]);
        package.files.insert(beside.into(), file(""));
        let found = unit(&package, "b.service");
        assert_eq!(found.upgrade.effect, Stopped);
        assert_eq!(found.left_stopped, is_fault, "{text}");
    }
}

#[test]
fn a_part_is_restarted_with_a_static_target_only_if_that_runs() {
    let units = [("t.target", ""), ("t@.service", "[Unit]\nPartOf=t.target")];
    let package = package(
        &[("postinst", "deb-systemd-invoke restart t.target")],
        &units,
    );
    let found = unit(&package, "t@.service");
    assert_eq!(
        (found.install.effect, found.upgrade.effect),
        (Untouched, Restarted)
    );
    let alone = &found.upgrade_exceptions[0];
    assert_eq!(
        (&*alone.when, alone.finding.effect),
        ("without t.target", Untouched)
    );
}

#[test]
fn an_unknown_that_makes_no_difference_hides_nothing() {
    for script in [
        "if [ -e /etc/a ]; then adduser --system a; fi; systemctl restart a",
        "if [ -e /etc/a ]; then v=restart; else v=try-restart; fi; systemctl $v a",
        "while read -r l; do echo $l; done </etc/a; systemctl restart other-name",
        "a-ctl check; . /usr/share/a/functions; /etc/init.d/a restart",
        "getent passwd a || exit 1; service a restart",
        "if systemctl --quiet is-active a; then invoke-rc.d a restart; fi",
    ] {
        assert_eq!(upgrade(script), Restarted, "{script}");
    }
    assert_eq!(upgrade("systemctl reload-or-restart a"), Reloaded);
    assert_eq!(
        upgrade("invoke-rc.d --skip-systemd-native a stop"),
        Untouched
    );
    assert_eq!(upgrade("systemctl --user stop a || true"), Untouched);
}

#[test]
fn an_upgrade_runs_old_prerm_new_preinst_old_postrm_new_postinst() {
    let order = ["prerm", "preinst", "postrm", "postinst"];
    for (stop, stopper) in order.iter().enumerate() {
        for (start, starter) in order.iter().enumerate().filter(|(start, _)| *start != stop) {
            let scripts = [
                (*stopper, "systemctl stop a"),
                (*starter, "systemctl start a"),
            ];
            let found = unit(&package(&scripts, &[]), "a.service");
            let effect = [Stopped, StoppedThenStarted][usize::from(stop < start)];
            assert_eq!(found.upgrade.effect, effect);
            assert_eq!(found.left_stopped, start < stop);
        }
    }
}

#[test]
fn the_old_package_supplies_prerm() {
    let old = package(&[("prerm", "systemctl stop a")], &[]);
    let new = package(
        &[("postinst", "deb-systemd-invoke try-restart a.service")],
        &[],
    );
    assert!(!inspect(&new, None).unwrap().units[0].left_stopped);
    assert!(inspect(&new, Some(&old)).unwrap().units[0].left_stopped);
}

#[test]
fn a_stop_in_an_upgrade_from_an_older_version_counts() {
    let script = "if dpkg --compare-versions \"$2\" lt-nl 2.0~; then systemctl stop a; fi";
    let found = unit(&package(&[("preinst", script)], &[]), "a.service");
    assert_eq!(
        (found.upgrade.effect, found.left_stopped),
        (Untouched, true)
    );
    assert_eq!(found.upgrade_exceptions[0].when, "from before 2.0~");
}

fn objections(new: &Package, old: Option<&Package>) -> Vec<String> {
    let all = inspect(new, old).unwrap().objections(true, &[]);
    all.into_iter().map(|it| it.text).collect()
}

#[test]
fn a_stop_that_takes_an_older_version_names_it_unless_the_unit_went_with_that_version() {
    let stop = "if dpkg --compare-versions \"$2\" lt-nl 1.5~; then invoke-rc.d b stop || :; fi";
    assert_eq!(
        objections(&package(&[("preinst", stop)], &[]), None),
        ["an upgrade of a from before 1.5~ stops b.service and never starts it"]
    );
    let retire =
        format!("{stop}\ndpkg-maintscript-helper rm_conffile /etc/init.d/b 1.5~ -- \"$@\"");
    let retiring = package(&[("preinst", &retire)], &[]);
    assert_eq!(objections(&retiring, None), [""; 0]);
    assert!(unit(&retiring, "b.service").dropped);
}

#[test]
fn a_unit_that_an_upgrade_drops_must_be_stopped() {
    let old = package(&[], &[("b.service", ""), ("b.timer", "")]);
    let renamed = |postinst: &str, text| {
        let postinst = format!("systemctl daemon-reload; {postinst}; systemctl restart c");
        package(&[("postinst", &postinst)], &[("c.service", text)])
    };
    assert_eq!(
        objections(&renamed(":", ""), Some(&old)),
        ["an upgrade of a from 2.0 drops b.service and leaves it running"]
    );
    for (postinst, text, effect) in [
        ("systemctl stop b", "", Started),
        (":", "[Unit]\nConflicts=b.service", Started),
        (":", "[Install]\nAlias=b.service", Restarted),
    ] {
        let new = renamed(postinst, text);
        assert_eq!(objections(&new, Some(&old)), [""; 0], "{postinst} {text}");
        let units = inspect(&new, Some(&old)).unwrap().units;
        let effect_on = |name| {
            units
                .iter()
                .find(|it| it.name == name)
                .unwrap()
                .upgrade
                .effect
        };
        assert_eq!(["b.timer", "c.service"].map(effect_on), [Stopped, effect]);
    }
}

#[test]
fn a_unit_may_give_way_only_to_the_one_that_the_package_runs_in_its_place() {
    let units = [("spare.service", "[Unit]\nConflicts=a.service")];
    let with = |script: &str| {
        package(
            &[("postinst", &format!("systemctl enable a; {script}"))],
            &units,
        )
    };
    let designed = with("systemctl restart a");
    assert_eq!(objections(&designed, None), [""; 0]);
    let spare = unit(&designed, "spare.service");
    assert_eq!(spare.gives_way_to.as_deref(), Some("a.service"));
    assert_eq!(
        objections(&with("systemctl restart a; systemctl restart spare"), None),
        ["an upgrade of a stops a.service and never starts it"]
    );
}

#[test]
fn user_units_are_followed_apart_from_the_systems() {
    let with = |script| {
        let mut package = package(&[("postinst", script)], &[]);
        let path = "/usr/lib/systemd/user/a.service";
        package.files.insert(path.into(), file(UNIT));
        let report = inspect(&package, None).unwrap();
        let effects = [&report.units, &report.user_units].map(|it| it[0].upgrade.effect);
        (effects, report.objections(true, &[]).len())
    };
    assert_eq!(
        with("deb-systemd-helper --user enable a"),
        ([Untouched; 2], 0)
    );
    assert_eq!(
        with("deb-systemd-invoke restart a"),
        ([Restarted, Untouched], 0)
    );
    assert_eq!(
        with("deb-systemd-invoke --user restart a"),
        ([Untouched, Restarted], 0)
    );
    assert_eq!(
        with("deb-systemd-invoke --user stop a"),
        ([Untouched, Stopped], 1)
    );
}

#[test]
fn a_builtin_is_no_program_but_may_set_any_variable() {
    for builtin in [
        "export \"$NAME\"=true",
        "unset $NAME",
        "read $NAME || :",
        "getopts a v || :",
    ] {
        let script = format!("{builtin}; systemctl restart a");
        assert_eq!(
            objections(&package(&[("postinst", &script)], &[]), None),
            [""; 0]
        );
        let script = format!("v=no; {builtin}; [ \"$v\" = no ] || systemctl restart a");
        assert_eq!(upgrade(&script), Unknown, "{script}");
    }
}

#[test]
fn jobs_reach_dependent_units_and_instances() {
    let units = [
        ("part.service", "[Unit]\nPartOf=a.service"),
        ("t@.service", "[Service]\nExecStart=/bin/t %i"),
    ];
    let scripts = [
        ("preinst", "systemctl stop a 't@*.service'"),
        (
            "postinst",
            "systemctl start a t@one; systemctl try-restart b",
        ),
    ];
    let package = package(&scripts, &units);
    let effect = |name| unit(&package, name).upgrade.effect;
    assert_eq!(effect("a.service"), StoppedThenStarted);
    assert_eq!(effect("part.service"), Stopped);
    assert_eq!(effect("t@.service"), Stopped);
    assert_eq!(effect("t@one.service"), StoppedThenStarted);
    assert_eq!(effect("b.service"), Restarted);
    assert!(!unit(&package, "b.service").shipped);
}

#[test]
fn a_start_heeds_masks_and_what_is_enabled_with_another_unit() {
    let install = |script| {
        let units = [("b.service", "[Install]\nAlso=a.service")];
        let package = package(&[("postinst", script)], &units);
        unit(&package, "a.service").install.effect
    };
    assert_eq!(install("deb-systemd-invoke start a"), Untouched);
    assert_eq!(
        install("systemctl enable b; deb-systemd-invoke start a"),
        Started
    );
    assert_eq!(
        install("systemctl mask a; deb-systemd-helper unmask a; service a start"),
        Untouched
    );
}

#[test]
fn a_oneshot_that_does_not_remain_cannot_be_left_stopped() {
    let scripts = [
        ("preinst", "systemctl stop job"),
        ("postinst", "[ -n \"$2\" ] || systemctl start job"),
    ];
    let units = [("job.service", "[Service]\nType=oneshot")];
    let found = unit(&package(&scripts, &units), "job.service");
    assert_eq!(found.install.effect, Started);
    assert_eq!(found.upgrade.effect, Untouched);
}

#[test]
fn a_trigger_is_followed_by_its_name_and_runs_when_the_postinst_sets_it_off() {
    let script = "case $1:$2 in triggered:/b) systemctl reload a;; conf*) dpkg-trigger /b;; esac";
    let mut package = package(&[("postinst", script)], &[]);
    let triggers = "interest-noawait /b\ninterest /c\nactivate d\n";
    package.control.insert("triggers".into(), triggers.into());
    let found = unit(&package, "a.service");
    let triggers = found
        .triggers
        .iter()
        .map(|it| (&*it.when, it.finding.effect));
    assert_eq!(Vec::from_iter(triggers), [("/b", Reloaded)]);
    assert_eq!(found.upgrade.effect, Reloaded);
}

#[test]
fn a_reload_after_a_removal_ends_only_timers() {
    let package = package(&[("postrm", "systemctl daemon-reload")], &[("a.timer", "")]);
    let timer = unit(&package, "a.timer");
    assert_eq!(timer.upgrade.effect, Untouched);
    assert_eq!(timer.remove.effect, Stopped);
    assert_eq!(unit(&package, "a.service").remove.effect, Untouched);
}

#[test]
fn a_socket_cannot_be_restarted_while_its_service_runs() {
    for (script, effect) in [("start a", Stopped), ("stop a", Restarted)] {
        let script = format!("systemctl {script}; systemctl restart a.socket || :");
        let package = package(&[("postinst", &script)], &[("a.socket", "")]);
        assert_eq!(unit(&package, "a.socket").upgrade.effect, effect);
    }
}

#[test]
fn forty_services_with_a_trigger_each_share_the_work() {
    let names = Vec::from_iter((0..40).map(|n| format!("s{n}.service")));
    let line = |it| format!("case $1:$2 in configure:*|*:{it}) systemctl restart {it}; esac\n");
    let script = String::from_iter(names.iter().map(line));
    let units = Vec::from_iter(names.iter().map(|it| (&**it, "")));
    let mut package = package(&[("postinst", &script)], &units);
    let interests = names.iter().map(|it| format!("interest {it}\n"));
    package
        .control
        .insert("triggers".into(), interests.collect());
    // A run of every trigger for every unit would take more fuel than this.
    let report = inspect_with(&package, None, 1_000_000).unwrap();
    for unit in &report.units[1..] {
        assert_eq!((unit.upgrade.effect, unit.triggers.len()), (Restarted, 1));
    }
}

#[test]
fn work_that_explodes_ends_as_unknown() {
    let calls: String = (0..25)
        .map(|n| format!("f{n}() {{ f{0}; f{0}; f{0}; }}\n", n + 1))
        .collect();
    let package = package(&[("postinst", &format!("{calls}f25() {{ :; }}; f0"))], &[]);
    let report = inspect_with(&package, None, 200_000).unwrap();
    assert_eq!(report.units[0].upgrade.effect, Unknown);
}

#[test]
fn a_number_that_is_missing_from_a_version_is_zero() {
    assert_eq!(compare_versions("1.0~rc", "1.0~rc0"), Some(Ordering::Equal));
    assert_eq!(compare_versions("1-a", "1-a1"), Some(Ordering::Less));
}

#[test]
fn recursion_through_nested_words_ends_as_unknown() {
    let word = format!("{}$(f){}", "${x:-".repeat(40), "}".repeat(40));
    assert_eq!(upgrade(&format!("f() {{ : {word}; }}; f")), Unknown);
}

#[test]
fn a_condition_in_a_drop_in_is_listed_once() {
    let package = package(&[], &[("b.service.d/a.conf", "[Unit]\nConditionHost=n1")]);
    assert_eq!(unit(&package, "b.service").conditions, ["ConditionHost=n1"]);
}

#[test]
fn a_variable_is_local_only_on_the_paths_that_make_it_so() {
    let with = |body| {
        upgrade(&format!(
            "v=stop; f() {{ {body}; v=restart; }}; f; systemctl $v a"
        ))
    };
    assert_eq!(with("(local v)"), Restarted);
    assert_eq!(with("[ -e /etc/a ] || local v"), Unknown);
    assert_eq!(with("local v=1; local v=2"), Stopped);
}
