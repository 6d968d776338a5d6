//! Finds the files whose code a command would run, as far as its words show. It is pure.

use std::path::Path;

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];
const INTERPRETERS: [&str; 11] = [
    "python", "perl", "ruby", "php", "node", "nodejs", "lua", "tclsh", "expect", "pwsh", "fish",
];
const AWKS: [&str; 3] = ["awk", "gawk", "mawk"];
/// Each of these runs a command that follows its own arguments.
const WRAPPERS: [&str; 17] = [
    "busybox",
    "chrt",
    "command",
    "env",
    "exec",
    "flock",
    "ionice",
    "nice",
    "nohup",
    "setsid",
    "stdbuf",
    "sudo",
    "systemd-cat",
    "systemd-run",
    "taskset",
    "time",
    "timeout",
];
/// In a shell, a command may follow each of these.
const KEYWORDS: [&str; 9] = [
    "!", "{", "do", "elif", "else", "if", "then", "until", "while",
];

/// Returns the program, and each script or program that it is told to run. A name with no slash is
/// to be looked for in `PATH`.
pub fn of(words: &[String]) -> Vec<String> {
    let Some((program, arguments)) = words.split_first() else {
        return Vec::new();
    };
    let mut found = vec![program.clone()];
    match family(program) {
        "." | "source" => found.extend(arguments.first().cloned()),
        name if SHELLS.contains(&name) => match after_option(arguments, &['c']) {
            Some(text) => found.extend(commands(text).iter().flat_map(|it| of(it))),
            None => found.extend(arguments.iter().find(|it| is_path(it)).cloned()),
        },
        name if INTERPRETERS.contains(&name) => {
            let is_inline = |it: &String| ["-c", "-e", "-E", "-m"].contains(&it.as_str());
            let before = arguments.iter().take_while(|it| !is_inline(it));
            found.extend(before.filter(|it| is_path(it)).take(1).cloned());
        }
        name if AWKS.contains(&name) => found.extend(after_option(arguments, &['f']).cloned()),
        name if WRAPPERS.contains(&name) => found.extend(wrapped(name, arguments)),
        _ => {}
    }
    found
}

fn wrapped(wrapper: &str, mut arguments: &[String]) -> Vec<String> {
    if wrapper == "flock" {
        // Its first operand is the lock, which is often in a folder that anyone can write.
        let lock = arguments.iter().position(|it| is_path(it));
        arguments = &arguments[lock.map_or(0, |at| at + 1)..];
    }
    let is_command = |it: &String| {
        it.starts_with(|first: char| first.is_alphabetic() || "./".contains(first))
            && !is_assignment(it)
    };
    let is_certain = |it: &String| {
        let runs_more = [&SHELLS[..], &INTERPRETERS, &AWKS, &WRAPPERS].concat();
        is_path(it) || runs_more.contains(&family(it))
    };
    // A bare word after an option may be that option's value, as in `sudo -u postgres`.
    let is_value = |at: usize| at > 0 && arguments[at - 1].starts_with('-');
    let start = (0..arguments.len())
        .find(|&at| is_command(&arguments[at]) && (is_certain(&arguments[at]) || !is_value(at)));
    start.map_or_else(Vec::new, |at| of(&arguments[at..]))
}

/// Returns a program's name without its folder and version.
fn family(program: &str) -> &str {
    let name = Path::new(program).file_name().and_then(|it| it.to_str());
    name.map_or(program, |it| {
        it.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
    })
}

fn is_path(word: &str) -> bool {
    word.contains('/') && !word.starts_with('-') && !is_assignment(word)
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(name, _)| !name.contains('/'))
}

/// Returns the operand after a cluster of options that has one of `letters`, unless a path comes
/// first.
fn after_option<'a>(arguments: &'a [String], letters: &[char]) -> Option<&'a String> {
    let is_it = |it: &String| it.starts_with('-') && !it.starts_with("--") && it.contains(letters);
    let at = arguments.iter().position(|it| is_it(it) || is_path(it))?;
    let mut later = arguments[at + 1..].iter();
    later
        .find(|it| !it.starts_with('-'))
        .filter(|_| is_it(&arguments[at]))
}

/// Splits a shell's text into the words of its simple commands.
fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut quote, mut previous) = (None, ' ');
    let is_separator = |next: char| {
        let last = std::mem::replace(&mut previous, next);
        match (quote, next) {
            (Some('\''), '\'') => quote = None,
            _ if last == '\\' => {}
            (Some('"'), '"') => quote = None,
            (None, '\'' | '"') => quote = Some(next),
            (None, '&') => return !"<>".contains(last),
            (None, _) => return ";|()`\n".contains(next),
            _ => {}
        }
        false
    };
    let is_prefix = |it: &String| {
        KEYWORDS.contains(&it.as_str())
            || is_assignment(it)
            || it
                .trim_start_matches(|first: char| first.is_ascii_digit())
                .starts_with(['<', '>'])
    };
    text.split(is_separator)
        .filter_map(shlex::split)
        .map(|words| words.into_iter().skip_while(is_prefix).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what is found in a command line, without the program itself.
    fn found(line: &str) -> String {
        of(&shlex::split(line).unwrap())[1..].join(" ")
    }

    #[test]
    fn an_interpreters_script_is_found_and_its_data_is_not() {
        assert_eq!(found("/bin/bash -o pipefail /a/x -c /run/data"), "/a/x");
        assert_eq!(found("/usr/bin/python3.11 -W ignore /a/x /run/y"), "/a/x");
        assert_eq!(found("/usr/bin/perl -e 'open F, q(/run/y)' /run/z"), "");
        assert_eq!(found("/usr/bin/awk -f /a/x /run/data"), "/a/x");
        assert_eq!(found("/usr/bin/test -e /tmp/flag"), "");
    }

    #[test]
    fn a_wrapper_is_seen_through() {
        assert_eq!(found("/usr/bin/env A=/tmp bash /a/x"), "bash /a/x");
        assert_eq!(found("/usr/bin/timeout -s KILL 5 /a/x /tmp/y"), "/a/x");
        assert_eq!(found("/usr/bin/timeout 5 test -e /tmp/y"), "test");
        assert_eq!(found("/usr/bin/flock -n /run/lock/l /a/x"), "/a/x");
    }

    #[test]
    fn each_command_in_a_shells_text_is_found() {
        assert_eq!(
            found("/bin/sh -ec 'A=1 /a/x >/tmp/log 2>&1 && . /a/y; if ! sh /a/z; then :; fi'"),
            "/a/x . /a/y sh /a/z : fi"
        );
        assert_eq!(found("/bin/sh -c \"echo 'a; /tmp/x' &>/tmp/y\""), "echo");
        assert_eq!(found("/bin/sh -c '</dev/tcp/127.0.0.1/80'"), "");
    }
}
