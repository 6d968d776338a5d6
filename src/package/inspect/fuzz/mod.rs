//! Fuzzes maintainer scripts, unit files, archives and versions.

mod dash;

use std::process::Command;

use proptest::array::uniform4;
use proptest::prelude::{Just, Strategy, prop_oneof};

use super::archive::{Entry, canonical};
use super::tests::{DECIDED, UNIT, package};
use super::*;
use crate::testing::fuzz::{self, Rng, mutate, mutated, pick, token};

/// This keeps each input quick. A script that ends on this much fuel also ends on more.
const LITTLE_FUEL: usize = 100_000;
const SHELL: &str = "$(¦)¦${¦}¦\"¦'¦`¦\\¦\n¦;¦;;¦<<E\n¦\nE\n¦$((¦{ ¦(¦ | ¦ && ¦ & ¦f() ¦ f ¦f() { f; f; }; ¦\
    while :; do ¦; done¦if ¦eval ¦$1¦\"$@\"¦é¦!¦*¦[¦${x%¦${x:-¦x=$x$x;¦trap ¦exec ¦local ¦set -¦shift ¦return¦\
    stop¦mask¦enable --now¦a@b.socket¦'a*'¦service¦invoke-rc.d¦deb-systemd-helper¦ >/etc/systemd/system/a.service";
const UNITS: &str = "=¦\\\n¦\n¦#¦[¦ ¦.¦@¦%i¦é¦a.service¦b@.service¦b@c.service¦c.socket¦.service¦other-name.service¦\
    Alias¦Also¦Requires¦BindsTo¦Conflicts¦RequiredBy¦Upholds¦Sockets¦Service¦PropagatesReloadTo¦\nType=oneshot\n";
const TIED: &str = "[Unit]\nPartOf=a.service\nWants=b@%i.service c.socket\nConditionPathExists=/a\n\
    [Install]\nWantedBy=c.socket\nAlso=a.service\nAlias=d.service\n";

/// Checks the report for consistency, and returns whether the scripts could be followed to their
/// ends.
fn is_reported_soundly(package: &Package) -> bool {
    let Ok(report) = inspect_with(package, None, LITTLE_FUEL) else {
        return false;
    };
    let findings = report
        .units
        .iter()
        .flat_map(|it| [&it.install, &it.upgrade, &it.remove]);
    for finding in findings.clone() {
        let needs_steps = !matches!(finding.effect, Effect::Untouched | Effect::Unknown);
        assert!(!needs_steps || !finding.steps.is_empty(), "{report:?}");
    }
    for step in findings.flat_map(|it| &it.steps).chain(&report.hidden) {
        let lines = package.control[step.script].lines().count();
        assert!((1..=lines + 1).contains(&step.line), "{step:?}");
    }
    assert!(report.units.iter().any(|unit| unit.name == "a.service"));
    report.hidden.is_empty()
}

#[test]
fn any_script_ends_in_a_report_whose_lines_exist() {
    let generated = [
        include_str!("../../../../overlay-vip/debian/postinst"),
        include_str!("../../../../overlay-vip/debian/postrm"),
        include_str!("../../../../overlay-etcd/debian/postinst"),
    ];
    let corpus = [&DECIDED[..], &generated].concat();
    fuzz::check(150, mutated(&corpus, SHELL), |script| {
        is_reported_soundly(&package(&[("postinst", script)], &[]))
    });
}

#[test]
fn any_units_and_triggers_end_in_a_report_whose_lines_exist() {
    let names = [
        "b@.service",
        "c.socket",
        "a.service.d/a.conf",
        "e.service.d/a.conf",
        "a.service.wants/c.socket",
    ];
    let units = names.map(|name| {
        let name = prop_oneof![4 => Just(name.to_owned()), 1 => mutated(&[name], UNITS)];
        (name, mutated(&[UNIT, TIED], UNITS))
    });
    let verbs = uniform4(token("start¦stop¦restart¦reload¦enable --now¦disable¦mask"));
    let script = verbs.prop_map(|verbs| {
        let commands = verbs.iter().zip(["a", "b@c", "c.socket", "d"]);
        String::from_iter(commands.map(|(verb, name)| format!("systemctl {verb} {name} || :\n")))
    });
    let triggers = mutated(&["interest-noawait /a\nactivate b\n"], UNITS);
    fuzz::check(
        10,
        (units, script, triggers),
        |(units, script, triggers)| {
            let units = units.each_ref().map(|(name, text)| (&**name, &**text));
            let mut package = package(&[("postinst", script)], &units);
            package.control.insert("triggers".into(), triggers.clone());
            is_reported_soundly(&package)
        },
    );
}

#[test]
fn an_archive_is_read_as_it_was_written_and_a_damaged_one_safely() {
    let input = |random: &mut Rng| {
        let name = mutate("a.service", "long¦é¦-¦@", random).replace(['/', '\0'], "");
        let fields = mutate("Description: a\n Package: no\n", ":¦ ¦\n ¦Package", random);
        // These offsets are in the name, mode, size, type and link of a tar header.
        let place =
            |random: &mut Rng| pick(&[0, 100, 124, 130, 156, 156, 157], random) + random.usize(..2);
        let byte = |random: &mut Rng| pick(b"\0\x80\xff /.01257KLSx", random);
        let damage =
            (0..random.usize(..4)).map(|_| (random.usize(..5), place(random), byte(random)));
        (format!("u{name}"), fields, damage.collect::<Vec<_>>())
    };
    fuzz::run(300, input, |(name, fields, damage)| {
        let (path, control) = (
            format!("lib/systemd/system/{name}"),
            format!("package:  a \n{fields}"),
        );
        let mut tar = archive(&[("./control", &control), (&path, UNIT)]);
        for &(block, place, byte) in damage {
            let block = &mut tar[block * 512..][..512];
            block[place] = byte;
            block[148..156].fill(b' ');
            let sum: u32 = block.iter().map(|&it| u32::from(it)).sum();
            block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        }
        let mut package = Package::default();
        let read = package
            .read_control(&tar[..])
            .and(package.read_files(&tar[..]));
        assert!(package.files.keys().all(|path| canonical(path) == *path));
        if damage.is_empty() {
            assert!(read.is_ok());
            assert_eq!(package.field("Package").unwrap(), "a");
            let unit = &package.files[&format!("/usr/{path}")];
            assert!(matches!(unit, Entry::File { text, .. } if text == UNIT));
        }
        read.is_ok()
    });
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        builder
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn versions_compare_as_dpkg_compares_them() {
    const PARTS: &str = "~¦+¦-¦.¦:¦0¦00¦9¦a¦Z¦2147483648¦999999999999999999";
    let input = |random: &mut Rng| {
        let version = pick(&["1.0", "2:1.0~rc1-3", "1.0+b1-0"], random);
        let mut near = || {
            let mut version = version.to_owned();
            for _ in 0..random.usize(..3) {
                let part = pick(&PARTS.split('¦').collect::<Vec<_>>(), random);
                version.insert_str(random.usize(1..=version.len()), part);
            }
            version
        };
        (near(), near())
    };
    fuzz::run(30, input, |(a, b)| {
        let Some(order) = compare_versions(a, b) else {
            return false;
        };
        let relation = ["lt", "eq", "gt"][(order as i8 + 1) as usize];
        let dpkg = Command::new("dpkg")
            .args(["--compare-versions", a, relation, b])
            .output();
        // dpkg exits 2 for text that it does not take as a version.
        let status = dpkg.unwrap().status.code();
        assert_ne!(status, Some(1), "it is not {relation}");
        status == Some(0)
    });
}
