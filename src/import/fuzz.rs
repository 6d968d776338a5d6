//! Each input is a damaged sample with two lines added: one holds a secret, and one means nothing.

use proptest::prelude::{Strategy, any, prop_oneof};
use proptest::sample::{Index, select};

use super::tests::{all_text, import_with, lines, sample, site};
use super::*;
use crate::testing::fuzz::{self, mutated, token};

/// The secret is a number, because the importer copies those most readily.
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
    /// The line with this number means nothing, so the import must report it.
    unknown_line: usize,
    keep_arguments: bool,
}

/// Puts one of `secrets` and the `unknown` line anywhere into each `damaged` text.
fn inputs(
    damaged: impl Strategy<Value = String>,
    secrets: impl Strategy<Value = String>,
    unknown: &str,
) -> impl Strategy<Value = Input> {
    let choices = (damaged, secrets, any::<[Index; 2]>(), any::<bool>());
    choices.prop_map(move |(damaged, secret, places, keep_arguments)| {
        let mut lines: Vec<_> = damaged.split(['\n', '\r']).collect();
        let mut at = 0;
        for (line, place) in [&secret, unknown].into_iter().zip(places) {
            at = place.index(lines.len() + 1);
            // The blank line ends a line that is continued with a backslash.
            lines.splice(at..at, ["", line]);
        }
        let before = lines[..=at].join("\n");
        Input {
            text: lines.join("\n").replace("SECRET", SECRET),
            unknown_line: before.matches('\n').count() + 2,
            keep_arguments,
        }
    })
}

impl Input {
    /// Imports the text and checks what holds for every format. Returns `None` if it is refused.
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
        for treatment in [Treatment::Changed, Treatment::NotCarried] {
            let exists = |line: &usize| (1..=self.text.lines().count()).contains(line);
            assert!(
                lines(&import, "input", treatment).iter().all(exists),
                "{said}"
            );
        }
        Some(import)
    }

    fn is_accounted_for(&self, format: Format) -> bool {
        self.import(format).is_some_and(|import| {
            let reported = lines(&import, "input", Treatment::NotCarried);
            assert!(
                reported.contains(&self.unknown_line),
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

/// Makes endpoints with a login whose password has punctuation in it.
fn endpoints() -> impl Strategy<Value = String> {
    let scheme = token("¦http://¦https://¦http://n1:2379,http://");
    (scheme, token("¦,¦ ¦@¦:¦/¦, "), token("¦a¦SECRET"))
        .prop_map(|(scheme, mark, rest)| format!("{scheme}admin:SECRET{mark}{rest}@n2:2379"))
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
    let damaged =
        mutated(&[&whole, &sample("gateway.conf")], KEEPALIVED).prop_map(|text| confined(&text));
    let secrets = select(&SECRETS).prop_map(str::to_owned);
    fuzz::check(60, inputs(damaged, secrets, "frobnicate it"), |input| {
        input.is_accounted_for(Format::Keepalived)
    });
}

#[test]
fn two_nodes_files_give_a_valid_config() {
    let whole = sample("gateway.conf");
    let other = whole.replace("eth1", "ens4").replace("150", "90");
    let damaged = |text| mutated(&[text], KEEPALIVED).prop_map(|text| confined(&text));
    fuzz::check(
        60,
        (damaged(&whole), damaged(&other)),
        |(one, two)| match site(&[("a", one), ("b", two)], "") {
            Ok(import) => import.toml.is_some(),
            Err(error) => {
                assert!(!error.is::<crate::config::Error>(), "{error:#}");
                false
            }
        },
    );
}

#[test]
fn vip_managers_variables_give_a_valid_config_with_no_secret_and_no_line_lost() {
    let damaged = mutated(&[&sample("vip-manager.default")], VIP_MANAGER);
    let secrets = prop_oneof![
        2 => token("VIP_ETCD_USER=a:SECRET¦VIP_CONSUL_TOKEN=SECRET"),
        1 => endpoints().prop_map(|it| format!("VIP_DCS_ENDPOINTS='{it}'")),
    ];
    fuzz::check(100, inputs(damaged, secrets, "VIP_FROB=1"), |input| {
        input.is_accounted_for(Format::Settings)
    });
}

/// A line that is put into YAML may become part of a value, so it need not be reported.
#[test]
fn vip_managers_yaml_gives_a_valid_config_with_no_secret() {
    let damaged = mutated(&[&sample("vip-manager.yml"), PATRONI], VIP_MANAGER);
    let secrets = prop_oneof![
        token("etcd-password: SECRET"),
        endpoints().prop_map(|it| format!("dcs-endpoints: {it}")),
    ];
    // The secret comes first: within an open quote or bracket it would be part of another setting.
    let inputs = (damaged, secrets).prop_map(|(damaged, secret)| Input {
        text: format!("{}\n{damaged}", secret.replace("SECRET", SECRET)).replace('\r', "\n"),
        unknown_line: 0,
        keep_arguments: false,
    });
    fuzz::check(100, inputs, |input| {
        input
            .import(Format::Yaml)
            .is_some_and(|it| it.toml.is_some())
    });
}
