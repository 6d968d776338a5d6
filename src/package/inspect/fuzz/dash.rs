//! Scripts from a grammar, run by dash and by the interpreter, which must allow what dash does.
//!
//! They use only the shell's own commands and a mock of systemctl, and every loop is bounded.

use std::process::Command;

use crate::package::inspect::tests::{UNIT, package};
use crate::package::inspect::{Effect, inspect_with};
use crate::testing::fuzz::{self, Rng, pick};

/// `$MAYBE` comes from the environment, so only dash knows it.
const WORDS: &str = r#"a¦b¦a¦b¦''¦'a b'¦$x¦"$x"¦$y¦"$y"¦$1¦"$2"¦"$@"¦$*¦$#¦${x:-b}¦"${y-a}"¦${x:+a}¦${y:=b}¦${x%b}¦"${x#* }"¦${y##?}¦a$x¦\a¦"$MAYBE""#;
const SIMPLE: &str = "systemctl restart a¦systemctl restart b¦systemctl restart a¦systemctl restart b¦\
    systemctl restart WORD¦x=WORD¦y=WORD¦x=WORD y=$x¦x=WORD :¦x=WORD true¦y=WORD eval :¦export x=WORD¦unset y¦\
    true¦false¦[ WORD = WORD ]¦[ -n WORD ]¦[ ! WORD ]¦test -z WORD -o WORD != a¦[ \"$MAYBE\" = a ]¦echo WORD¦\
    set -- WORD WORD¦shift¦set -e¦set +e¦exit¦exit 0¦exit 1¦return¦return 0¦return 1¦break¦continue¦\
    read -r x¦eval 'x=b; false'¦trap 'systemctl restart b' EXIT¦trap 'false; systemctl restart $x' 0¦trap - EXIT¦\
    trap 'systemctl restart a; exit 1' EXIT";
/// `COUNT` is a variable of the loop's own.
const COMPOUND: &str = "ONE && ONE¦ONE || ONE¦ONE && ONE || ONE¦{ ! { LIST; }; }¦{ LIST; }¦( LIST )¦\
    if LIST; then LIST; fi¦if ONE; then LIST; else LIST; fi¦for x in WORD WORD; do LIST; done¦\
    { COUNT=; while [ \"$COUNT\" != .. ]; do COUNT=.$COUNT; LIST; done; }¦\
    case WORD in a) LIST;; b|'') LIST;; esac¦case WORD in \"$y\") LIST;; ?*) LIST;; esac¦\
    x=$( LIST )¦{ LIST; } >/dev/null¦echo WORD | { LIST; }¦{ LIST; } | while read -r z; do :; done¦\
    { { LIST; } <<END\nWORD\nEND\n}";

struct Writer<'a> {
    random: &'a mut Rng,
    /// What may be called here. No function calls itself.
    calls: &'a [&'a str],
}

impl Writer<'_> {
    fn choose(&mut self, choices: &'static str) -> &'static str {
        pick(&choices.split('¦').collect::<Vec<_>>(), self.random)
    }

    fn list(&mut self, depth: u8) -> String {
        let commands = (0..self.random.usize(1..4)).map(|_| self.command(depth));
        commands.collect::<Vec<_>>().join("; ")
    }

    fn command(&mut self, depth: u8) -> String {
        let form = match self.random.u8(..8) {
            0 => pick(self.calls, self.random),
            1..=3 if depth > 0 => self.choose(COMPOUND),
            _ => self.choose(SIMPLE),
        };
        let mut text = form.replace("COUNT", &format!("n{}", self.random.u32(..)));
        for hole in ["WORD", "ONE", "LIST"] {
            while text.contains(hole) {
                let filling = match hole {
                    "WORD" => self.choose(WORDS).to_owned(),
                    "ONE" => self.command(depth - 1),
                    _ => self.list(depth - 1),
                };
                text = text.replacen(hole, &filling, 1);
            }
        }
        text
    }
}

fn script(random: &mut Rng) -> String {
    let calls = &["local x", "local y=WORD"];
    let function = Writer { random, calls }.list(1);
    let calls = &["f", "f WORD", "x=WORD f"];
    let rest = Writer { random, calls }.list(3);
    format!("x=a\nf() {{ {function}; }}\n{rest}")
}

/// The units that dash restarts in an upgrade. `None` if the script fails.
fn restarted(script: &str, maybe: &str) -> Option<Vec<String>> {
    let mock = "exec 3>&1 >/dev/null; systemctl() { shift; printf '%s\\n' \"$@\" >&3; }";
    let run = Command::new("/bin/dash")
        .args([
            "-ec",
            &format!("{mock}\n{script}"),
            "postinst",
            "configure",
            "2.0",
        ])
        .env_clear()
        .envs([("PATH", "/nonexistent"), ("MAYBE", maybe)])
        .output()
        .unwrap();
    let names = String::from_utf8(run.stdout).unwrap();
    let units = names.lines().map(|name| format!("{name}.service"));
    run.status.success().then(|| units.collect())
}

#[test]
fn what_dash_does_is_among_the_effects_that_are_reported() {
    let input = |random: &mut Rng| (script(random), pick(&["a", ""], random));
    fuzz::run(60, input, |(script, maybe)| {
        let Some(restarted) = restarted(script, maybe) else {
            return false;
        };
        let package = package(&[("postinst", script)], &[("b.service", UNIT)]);
        let report = inspect_with(&package, None, 1_000_000).unwrap();
        for unit in report.units.iter().filter(|unit| unit.shipped) {
            let real = if restarted.contains(&unit.name) {
                Effect::Restarted
            } else {
                Effect::Untouched
            };
            let found = &unit.upgrade;
            let allowed = match found.effect {
                Effect::Unknown => found.possible.is_empty() || found.possible.contains(&real),
                effect => effect == real,
            };
            assert!(
                allowed,
                "dash leaves {} {real}, not {}",
                unit.name, found.effect
            );
        }
        report.hidden.is_empty()
    });
}
