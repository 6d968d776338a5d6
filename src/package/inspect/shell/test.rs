//! Evaluates `test` against what is known of the node's files.

use super::tools::{POLICY, contents, is_tracked};
use super::{Shell, Unpacked, file_name};
use crate::package::inspect::archive::{Entry, canonical};
use crate::package::inspect::is_listed;
use crate::package::inspect::state::{Field, State, function_key};

/// Every Debian system that runs systemd has these programs.
const PROGRAMS: &str = "/usr/bin/systemctl /usr/bin/systemd-tmpfiles /usr/bin/systemd-sysusers \
    /usr/bin/deb-systemd-helper /usr/bin/deb-systemd-invoke /usr/bin/dpkg /usr/sbin/invoke-rc.d \
    /usr/bin/dpkg-maintscript-helper /usr/sbin/update-rc.d /usr/sbin/service";
const LONGEST_TEST: usize = 64;

impl Shell<'_> {
    /// Returns `None` when the test could be true or false.
    pub(super) fn test(&self, arguments: &[Field], state: &State) -> Option<bool> {
        if arguments.contains(&Field::Several) || arguments.len() > LONGEST_TEST {
            return None;
        }
        let words: Vec<_> = arguments.iter().map(Field::known).collect();
        self.expression(&words, state)
    }

    /// Returns whether the program is installed, and what `command -v` prints.
    pub(super) fn find_program(&self, name: &str, state: &State) -> (Option<bool>, Option<String>) {
        if state.has(&function_key(name)) {
            return (None, None);
        }
        let path = PROGRAMS.split(' ').find(|path| file_name(path) == name);
        (path.map(|_| true), path.map(|path| format!("{path}\n")))
    }

    fn expression(&self, words: &[Option<&str>], state: &State) -> Option<bool> {
        match *words {
            [] => Some(false),
            [word] => Some(!word?.is_empty()),
            [a, Some("=" | "=="), b] => Some(a? == b?),
            [a, Some("!="), b] => Some(a? != b?),
            [a, Some(operator), b] if is_listed("-eq -ne -lt -le -gt -ge", operator) => {
                let order = a?.parse::<i64>().ok()?.cmp(&b?.parse().ok()?);
                holds(order, &operator[1..])
            }
            [Some("-n"), word] => Some(!word?.is_empty()),
            [Some("-z"), word] => Some(word?.is_empty()),
            [Some("!"), ref rest @ ..] if rest.len() <= 3 => {
                self.expression(rest, state).map(|it| !it)
            }
            [Some(operator), path] => self.file(operator, path?, state),
            _ if words.contains(&Some("(")) => None,
            _ => {
                let (joiner, decisive) = [("-o", true), ("-a", false)]
                    .into_iter()
                    .find(|(it, _)| words.contains(&Some(it)))?;
                let parts = words.split(|word| *word == Some(joiner));
                // One part that is malformed fails the whole test, whatever the others say.
                let mut primaries = words.split(|word| matches!(word, Some("-o" | "-a")));
                if !primaries.all(is_primary) {
                    return None;
                }
                let verdicts: Vec<_> = parts.map(|part| self.expression(part, state)).collect();
                if verdicts.contains(&Some(decisive)) {
                    return Some(decisive);
                }
                (!verdicts.contains(&None)).then_some(!decisive)
            }
        }
    }

    fn file(&self, operator: &str, path: &str, state: &State) -> Option<bool> {
        if !path.starts_with('/') {
            return (path.is_empty() && operator != "-t").then_some(false);
        }
        let path = canonical(path);
        let plain = |executable| Entry::File {
            executable,
            text: String::new(),
        };
        let entry = if state.has(&path) || is_tracked(&path) || path == POLICY {
            match contents(&path, state).certain()? {
                Some(_) => &plain(false),
                None => return Some(false),
            }
        } else if ["/run/systemd/system", "/run/systemd"].contains(&path.as_str()) {
            &Entry::Folder
        } else if is_listed(PROGRAMS, &path) {
            &plain(true)
        } else {
            match (self.package.files.get(&path)?, self.unpacked) {
                (entry, Unpacked::Wholly) => entry,
                (Entry::Folder, _) => return None,
                (entry, Unpacked::Conffiles) if self.package.is_conffile(&path) => entry,
                _ => return Some(false),
            }
        };
        match (operator, entry) {
            ("-L" | "-h", Entry::Link(_)) => Some(true),
            (_, Entry::Link(_)) => None,
            ("-e" | "-r", _) => Some(true),
            ("-d" | "-f", _) => Some((operator == "-d") == matches!(entry, Entry::Folder)),
            ("-x", Entry::File { executable, .. }) => Some(*executable),
            _ => None,
        }
    }
}

/// Returns true if the words are one test, with the operands that its operator takes.
fn is_primary(words: &[Option<&str>]) -> bool {
    let is_unary =
        |word: &str| matches!(word.as_bytes(), [b'-', letter] if letter.is_ascii_alphabetic());
    let is_binary = |word: &str| {
        matches!(word, "=" | "==" | "!=") || (word.len() == 3 && word.starts_with('-'))
    };
    match *words {
        [_, Some(operator), _] if is_binary(operator) => true,
        [Some("!"), ref rest @ ..] => is_primary(rest),
        [Some(operator), _] => is_unary(operator),
        [word] => !word.is_some_and(|it| is_unary(it) || is_binary(it)),
        _ => false,
    }
}

pub(super) fn holds(order: std::cmp::Ordering, relation: &str) -> Option<bool> {
    Some(match relation {
        "eq" | "=" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" | "<<" => order.is_lt(),
        "le" | "<=" => order.is_le(),
        "gt" | ">>" => order.is_gt(),
        "ge" | ">=" => order.is_ge(),
        _ => return None,
    })
}
