//! Runs scripts from a grammar through dash and through the interpreter, which must allow what dash
//! does.
//!
//! They use only the shell's own commands and a mock of systemctl, and every loop is bounded.

use std::process::Command;

use proptest::array::{uniform2, uniform3};
use proptest::collection::vec;
use proptest::prelude::{BoxedStrategy, Strategy, prop_oneof};

use crate::package::inspect::tests::{UNIT, package};
use crate::package::inspect::{Effect, inspect_with};
use crate::testing::fuzz::{self, token};

/// `$MAYBE` comes from the environment, so only dash knows it.
const WORDS: &str = r#"a¦b¦a¦b¦''¦'a b'¦$x¦"$x"¦$y¦"$y"¦$1¦"$2"¦"$@"¦$*¦$#¦${x:-b}¦"${y-a}"¦${x:+a}¦${y:=b}¦${x%b}¦"${x#* }"¦${y##?}¦a$x¦\a¦"$MAYBE""#;
const SIMPLE: &str = "systemctl restart a¦systemctl restart b¦systemctl restart a¦systemctl restart b¦\
    systemctl restart WORD¦x=WORD¦y=WORD¦x=WORD y=$x¦x=WORD :¦x=WORD true¦y=WORD eval :¦export x=WORD¦unset y¦\
    true¦false¦[ WORD = WORD ]¦[ -n WORD ]¦[ ! WORD ]¦test -z WORD -o WORD != a¦[ \"$MAYBE\" = a ]¦echo WORD¦\
    set -- WORD WORD¦shift¦set -e¦set +e¦exit¦exit 0¦exit 1¦return¦return 0¦return 1¦break¦continue¦\
    read -r x¦eval 'x=b; false'¦trap 'systemctl restart b' EXIT¦trap 'false; systemctl restart $x' 0¦trap - EXIT¦\
    trap 'systemctl restart a; exit 1' EXIT";
/// `COUNT` stands for a variable that no enclosing loop uses.
const COMPOUND: &str = "ONE && ONE¦ONE || ONE¦ONE && ONE || ONE¦{ ! { LIST; }; }¦{ LIST; }¦( LIST )¦\
    if LIST; then LIST; fi¦if ONE; then LIST; else LIST; fi¦for x in WORD WORD; do LIST; done¦\
    { COUNT=; while [ \"$COUNT\" != .. ]; do COUNT=.$COUNT; LIST; done; }¦\
    case WORD in a) LIST;; b|'') LIST;; esac¦case WORD in \"$y\") LIST;; ?*) LIST;; esac¦\
    x=$( LIST )¦{ LIST; } >/dev/null¦echo WORD | { LIST; }¦{ LIST; } | while read -r z; do :; done¦\
    { { LIST; } <<END\nWORD\nEND\n}";

/// Commands are made for the body of the function `f`, or for the script around it.
#[derive(Clone, Copy)]
struct Scope {
    /// Its loop variables start with this.
    name: &'static str,
    /// These commands are valid only here. The function does not call itself.
    commands: &'static str,
}

const FUNCTION: Scope = Scope {
    name: "inner",
    commands: "local x¦local y=WORD",
};
const SCRIPT: Scope = Scope {
    name: "outer",
    commands: "f¦f WORD¦x=WORD f",
};

fn script() -> impl Strategy<Value = String> {
    (list(command(FUNCTION, 1)), list(command(SCRIPT, 3)))
        .prop_map(|(function, rest)| format!("x=a\nf() {{ {function}; }}\n{rest}"))
}

fn list(command: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    vec(command, 1..4).prop_map(|commands| commands.join("; "))
}

/// Makes a command in which compound commands nest up to `depth` deep.
fn command(scope: Scope, depth: u8) -> BoxedStrategy<String> {
    let simple = with_words(prop_oneof![5 => token(SIMPLE), 1 => token(scope.commands)]);
    if depth == 0 {
        return simple.boxed();
    }
    let inner = command(scope, depth - 1);
    let parts = (
        with_words(token(COMPOUND)),
        uniform3(inner.clone()),
        uniform2(list(inner)),
    );
    let compound = parts.prop_map(move |(form, commands, lists)| {
        let form = form.replace("COUNT", &format!("{}{depth}", scope.name));
        fill(fill(form, "ONE", &commands), "LIST", &lists)
    });
    prop_oneof![5 => simple, 3 => compound].boxed()
}

fn with_words(forms: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (forms, uniform2(token(WORDS))).prop_map(|(form, words)| fill(form, "WORD", &words))
}

/// Replaces each `hole` in `form` with the next of `fillings`.
fn fill(form: String, hole: &str, fillings: &[String]) -> String {
    assert!(form.matches(hole).count() <= fillings.len(), "{form}");
    fillings
        .iter()
        .fold(form, |form, filling| form.replacen(hole, filling, 1))
}

/// Returns the units that dash restarts in an upgrade, or `None` if the script fails.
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
    fuzz::check(60, (script(), token("a¦")), |(script, maybe)| {
        let Some(restarted) = restarted(script, maybe) else {
            return false;
        };
        let package = package(&[("postinst", script)], &[("b.service", UNIT)]);
        let report = inspect_with(&package, None, 1_000_000).unwrap();
        let shipped: Vec<_> = report.units.iter().filter(|unit| unit.shipped).collect();
        assert_eq!(shipped.len(), 2);
        for unit in shipped {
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
