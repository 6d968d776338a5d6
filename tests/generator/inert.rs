//! No config text changes the meaning of a unit, script or control file.
//!
//! Random text is refused, or lands exactly where a harmless word does and is read back unchanged.

use std::collections::BTreeMap;
use std::path::Path;

use holdfast::config::Config;

use crate::site::{SHIPPED, Site, parse};

const TRIES: u64 = 600;
/// This many of the accepted texts are also rendered.
const RENDERED: usize = 10;
const HARMLESS: &str = "7zz7";
const SYNTAX: &[&str] = &[
    "\n",
    "\r",
    "\t",
    "\0",
    "\u{7f}",
    "\u{85}",
    "\u{2028}",
    "\u{202e}",
    "é",
    "名",
    "$(id)",
    "${x}",
    "%H",
    "\\n",
    "#DEBHELPER#",
    "{{ x }}",
    "\n[Service]\n",
    "\nDepends: x",
    " -- ",
    "'''",
    "\"\"\"",
    "/../",
];

const CONFIG: &str = r#"
[package]
name = "a<package>"
version = "1<version>"
maintainer = "A<maintainer>a <ops@example.org>"
restart_on = ["/opt/a<daemon path>a"]
[[node]]
name = "n<node>a"
address = "192.0.2.11"
[etcd]
unit = "e<etcd unit>.service"
user = "u<user>"
password_file = "/a<file>"
prefix = "/a<prefix>"
[reboot]
[[vip]]
name = "v<vip>"
addresses = ["192.0.2.50"]
interface = "e<interface>"
services = ["s<vip service>.service"]
on_restart = "move"
check = [{ etcd_key = "/<key>", name = "c<check>" }, { http = "http://a/<url>" }]
hook = [{ on = "release", command = ["/a", "<argument>"] }]
[[service]]
unit = "m@i<service>.service"
restart_on = ["/opt/b<service path>b"]
"#;

/// These reach units or scripts, unquoted.
const WORDS: [&str; 8] = [
    "package",
    "version",
    "daemon path",
    "node",
    "etcd unit",
    "vip service",
    "service",
    "service path",
];
/// These reach only the copies of the config.
const DATA: [&str; 9] = [
    "user",
    "file",
    "prefix",
    "vip",
    "interface",
    "key",
    "check",
    "url",
    "argument",
];

fn config(slot: &str, text: &str) -> String {
    let escaped: String = text
        .chars()
        .map(|c| format!("\\U{:08x}", u32::from(c)))
        .collect();
    let slots = WORDS.iter().chain(&DATA).chain(&["maintainer"]);
    slots.fold(CONFIG.to_owned(), |config, other| {
        config.replace(
            &format!("<{other}>"),
            if *other == slot { &escaped } else { "" },
        )
    })
}

/// Returns each seed whose text is accepted in `slot`, with that text. Plain letters come last.
fn accepted(slot: &str) -> Vec<(u64, String)> {
    let texts = (0..TRIES).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let piece = |_| match random.u8(..8) {
            0 => random.choice(SYNTAX).unwrap().to_string(),
            1..=4 => random
                .choice(
                    " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
                        .chars()
                        .collect::<Vec<_>>(),
                )
                .unwrap()
                .into(),
            _ => random.lowercase().into(),
        };
        (seed, (0..=seed % 3).map(piece).collect::<String>())
    });
    let mut found: Vec<_> = texts
        .filter(|(_, text)| Config::parse(&config(slot, text), Path::new("")).is_ok())
        .collect();
    found.sort_by_key(|(_, text)| text.chars().all(|c| c.is_ascii_alphanumeric()));
    assert!(found.len() >= RENDERED, "{slot} accepts too little to test");
    found
}

/// Returns the files that systemd, a shell or dpkg reads.
fn code(site: &Site) -> BTreeMap<String, String> {
    let mut files = site.overlays();
    files.retain(|path, _| !path.ends_with(".toml") && !path.contains("/debian/source/"));
    files
}

/// Calls `also` for each rendered text.
fn lands_where_a_harmless_word_does(slot: &str, also: impl Fn(&Site, &str)) {
    let harmless = code(&Site::rendered(&config(slot, HARMLESS)));
    for (seed, text) in accepted(slot).iter().take(RENDERED) {
        let site = Site::rendered(&config(slot, text));
        let swap = |harmless: &String| harmless.replace(HARMLESS, text);
        let expected = harmless
            .iter()
            .map(|(path, content)| (swap(path), swap(content)));
        assert_eq!(
            code(&site),
            expected.collect(),
            "{slot}, seed {seed}: {text:?}"
        );
        assert_eq!(
            parse(&site.read(SHIPPED)),
            parse(&config(slot, text)),
            "{slot}, seed {seed}"
        );
        also(&site, text);
    }
}

#[test]
fn a_word_is_one_plain_word_to_the_shell_and_to_systemd() {
    for slot in WORDS {
        let files = code(&Site::rendered(&config(slot, HARMLESS)));
        assert!(files.values().any(|text| text.contains(HARMLESS)), "{slot}");
        lands_where_a_harmless_word_does(slot, |_, _| {});
        let (mut script, mut expected) = (String::new(), String::new());
        for (seed, text) in accepted(slot) {
            // A unit file reads these as quotes, specifiers, variables, patterns, separators or
            // comments.
            let special = |c: char| !c.is_ascii_graphic() || "\"'\\%$*?[;#=|!".contains(c);
            assert!(!text.contains(special), "{slot}, seed {seed}: {text:?}");
            script += &format!("printf '%s\\n' a{text} \"a{text}\"\n");
            expected += &format!("a{text}\na{text}\n");
        }
        assert_eq!(
            Site::empty().shell(&script).exits(0).stdout,
            expected,
            "{slot}"
        );
    }
}

#[test]
fn dpkg_reads_back_any_maintainer_that_is_accepted() {
    lands_where_a_harmless_word_does("maintainer", |site, text| {
        let read = site.shell(
            r#"cd overlay-vip
            dpkg-parsechangelog --show-field Maintainer
            perl -MDpkg::Control::Info -e 'print Dpkg::Control::Info->new->get_source->{Maintainer}, "\n"'"#,
        ).exits(0);
        assert_eq!(
            (read.stdout, read.stderr),
            (
                format!("A{text}a <ops@example.org>\n").repeat(2),
                String::new()
            )
        );
    });
}

#[test]
fn text_for_the_runtime_reaches_nothing_else() {
    for slot in DATA {
        let files = code(&Site::rendered(&config(slot, HARMLESS)));
        assert!(
            files.values().all(|text| !text.contains(HARMLESS)),
            "{slot}"
        );
        lands_where_a_harmless_word_does(slot, |_, _| {});
    }
}
