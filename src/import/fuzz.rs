//! Each input is a damaged sample, into which lines of a known fate are then put.

use super::tests::{all_text, import_with, lines, sample};
use super::*;
use crate::testing::fuzz::{self, Rng, mutate, pick};

/// A number, as that is the kind of word which is most readily copied.
const SECRET: &str = "48213";
const KEEPALIVED: &str = "{¦}¦ { ¦\n}\n¦\"¦'¦\\¦\\\n¦\n¦#¦!¦$LAN¦${LAN}¦${_INSTANCE}¦\n$LAN=¦@a ¦@^a ¦~SEQ¦é¦\t¦\u{7f}¦\
    \u{1b}¦\u{85}¦\"\"¦-0¦0¦-254¦0.0501¦1e999¦NaN¦/¦::¦::ffff:192.0.2.12¦198.51.100.11¦ weight ¦ reverse¦ dev ¦MASTER¦\
    \ninclude {a,*}\n¦\nnopreempt\n¦\ntimeout 1\n¦\nnotify_stop /a\n¦\nscript \"</dev/tcp/::1/80\"\n¦\
    \nscript \"killall -0 a\"\n¦\nscript \"sh -c 'test -e /run/a && exit'\"\n¦\nvrrp_instance b {\n";
const VIP_MANAGER: &str = "{¦}¦[¦]¦\"¦'¦\\¦\n¦#¦: ¦- ¦? ¦|¦>¦&a ¦*a¦!!¦~¦\n---\n¦=¦,¦ ¦\t¦@¦:¦/¦://¦é¦\u{7f}¦\u{1b}¦\
    \\n¦patroni¦consul¦localhost¦http://localhost¦https://[::1]¦:0¦:99999¦::1¦198.51.100.11¦200¦n1";
const PATRONI: &str = "ip: 2001:db8::60\ndcs-type: patroni\ndcs-endpoints: http://localhost:8008/\n\
    trigger-key: /leader\ntrigger-value: 200\ninterval: 500\nmanager-type: hetzner\n";

#[derive(Debug)]
struct Input {
    text: String,
    /// The number of a line that means nothing.
    strange: usize,
    keep_arguments: bool,
}

impl Input {
    fn new(damaged: &str, secret: &str, strange: &str, random: &mut Rng) -> Self {
        let mut lines: Vec<_> = damaged.split(['\n', '\r']).collect();
        let mut at = 0;
        for line in [secret, strange] {
            // The blank line ends one that is continued.
            at = random.usize(..=lines.len());
            lines.splice(at..at, ["", line]);
        }
        let before = lines[..=at].join("\n");
        Self {
            text: lines.join("\n").replace("SECRET", SECRET),
            strange: before.matches('\n').count() + 2,
            keep_arguments: random.bool(),
        }
    }

    /// Checks what holds for every format. `None` if the input is refused.
    fn import(&self, format: Format) -> Option<Import> {
        let options = Options {
            format: Some(format),
            keep_arguments: self.keep_arguments,
            ..Options::default()
        };
        let files = [("input", &*self.text), ("in/a", "include *\nnopreempt")];
        let files = &files[..1 + usize::from(self.text.contains("include"))];
        let import = import_with(files, &options).inspect_err(|error| {
            let message = format!("{error:#}");
            assert!(
                !error.is::<crate::config::Error>(),
                "the draft is not valid: {message}"
            );
            assert!(
                message.contains("/input") && !message.contains(SECRET),
                "{message}"
            );
        });
        let import = import.ok()?;
        let said = all_text(&import);
        assert!(!said.contains(SECRET), "a secret is copied:\n{said}");
        assert!(!said.contains(['\u{1b}', '\r']), "{said:?}");
        for verdict in [Verdict::Changed, Verdict::NotCarried] {
            let exists = |line: &usize| (1..=self.text.lines().count()).contains(line);
            assert!(
                lines(&import, "input", verdict).iter().all(exists),
                "{said}"
            );
        }
        Some(import)
    }

    fn is_accounted_for(&self, format: Format) -> bool {
        self.import(format).is_some_and(|import| {
            let reported = lines(&import, "input", Verdict::NotCarried);
            assert!(
                reported.contains(&self.strange),
                "a line is dropped in silence"
            );
            import.toml.is_some()
        })
    }
}

/// Keeps every include within the test's own folder.
fn confined(text: &str) -> String {
    let line = |line: &str| match line.split_once("include") {
        Some((_, pattern)) => format!("include in/{}\n", pattern.trim().replace(['.', '$'], "")),
        None => format!("{line}\n"),
    };
    text.split(['\n', '\r']).map(line).collect()
}

/// Endpoints whose login has a password with punctuation in it.
fn endpoints(random: &mut Rng) -> String {
    let mark = pick(&["", ",", " ", "@", ":", "/", ", "], random);
    let scheme = pick(
        &["", "http://", "https://", "http://n1:2379,http://"],
        random,
    );
    format!(
        "{scheme}admin:SECRET{mark}{}@n2:2379",
        pick(&["", "a", "SECRET"], random)
    )
}

#[test]
fn keepalived_gives_a_valid_config_with_no_secret_and_no_line_lost() {
    const SECRETS: [&str; 8] = [
        "auth_pass SECRET\nnotify_master \"/bin/x SECRET\"",
        "$PASS=SECRET\nscript \"/bin/x ${PASS}\"",
        "notify \"/bin/x -p SECRET\"",
        "notify_backup \"/bin/x --token=SECRET\"",
        "notify_master \"sh -c '/bin/x --password SECRET'\"",
        "script \"curl http://a:SECRET@localhost/\"",
        "script \"curl -u a:SECRET http://localhost/?SECRET\"",
        "script \"PGPASSWORD=SECRET psql\"",
    ];
    let whole =
        sample("keepalived.conf").replace("include conf.d/*.conf\n", &sample("conf.d/checks.conf"));
    let input = |random: &mut Rng| {
        let damaged = confined(&mutate(&whole, KEEPALIVED, random));
        Input::new(&damaged, pick(&SECRETS, random), "frobnicate 1", random)
    };
    fuzz::run(60, input, |input| {
        input.is_accounted_for(Format::Keepalived)
    });
}

#[test]
fn vip_managers_variables_give_a_valid_config_with_no_secret_and_no_line_lost() {
    let sample = sample("vip-manager.default");
    let input = |random: &mut Rng| {
        let endpoints = format!("VIP_DCS_ENDPOINTS='{}'", endpoints(random));
        let secrets = [
            &endpoints,
            "VIP_ETCD_USER=a:SECRET",
            "VIP_CONSUL_TOKEN=SECRET",
        ];
        let damaged = mutate(&sample, VIP_MANAGER, random);
        Input::new(&damaged, pick(&secrets, random), "VIP_FROB=1", random)
    };
    fuzz::run(100, input, |input| input.is_accounted_for(Format::Settings));
}

/// A line that is put into YAML may become part of a value, so it need not be reported.
#[test]
fn vip_managers_yaml_gives_a_valid_config_with_no_secret() {
    let sample = sample("vip-manager.yml");
    let input = |random: &mut Rng| {
        let damaged = mutate(pick(&[&*sample, PATRONI], random), VIP_MANAGER, random);
        let endpoints = format!("dcs-endpoints: {}", endpoints(random));
        let secret = pick(&[&endpoints, "etcd-password: SECRET"], random);
        // Within an open quote or bracket, it would be part of another setting.
        Input {
            text: format!("{}\n{damaged}", secret.replace("SECRET", SECRET)).replace('\r', "\n"),
            strange: 0,
            keep_arguments: false,
        }
    };
    fuzz::run(100, input, |input| {
        input
            .import(Format::Yaml)
            .is_some_and(|it| it.toml.is_some())
    });
}
