//! Keeps secrets out of the commands that are copied.
//!
//! Any word could be a password, so an argument is copied only if it is plainly something else.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use hyper::Uri;

use crate::config::{PLACEHOLDER, is_loopback};

#[derive(Default)]
pub struct Redactor {
    /// The input itself uses these as passwords.
    pub secrets: BTreeSet<String>,
    /// The input gives these names to instances, groups and interfaces, so they are no secrets.
    pub names: BTreeSet<String>,
    /// If this is true, a word is copied unless it looks like a secret.
    pub keep_arguments: bool,
}

const SECRET_NAMES: [&str; 12] = [
    "pass",
    "pwd",
    "secret",
    "token",
    "key",
    "auth",
    "cred",
    "bearer",
    "cookie",
    "header",
    "user",
    "community",
];
/// Common clients take a password, a login or a header with these short options.
const SECRET_LETTERS: &str = "aAHkpPuUwWX";
const COMMON_WORDS: &str = "master backup fault stop start restart reload status check up down on off add del \
    acquire release primary standby active passive instance group is-active localhost true false exit \
    haproxy nginx apache2 sshd postgresql mysql mariadb redis named sh bash curl wget nc ping test grep \
    pgrep pidof killall systemctl && || | ; ! [ ] > >/dev/null 2>&1 2>/dev/null";
/// These programs take no secret.
const OPEN_PROGRAMS: [&str; 11] = [
    "systemctl",
    "service",
    "killall",
    "pidof",
    "pgrep",
    "pkill",
    "ping",
    "ping6",
    "test",
    "touch",
    "pg_isready",
];

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|it| name.contains(it))
}

impl Redactor {
    /// Returns the command with a placeholder for each word that could be a secret.
    pub fn redact(&self, command: &[String]) -> Vec<String> {
        let words: Vec<_> = command.iter().map(String::as_str).collect();
        let verdicts = self.judge(&words);
        let copy = |(word, safe): (&str, bool)| if safe { word } else { PLACEHOLDER }.to_owned();
        words.into_iter().zip(verdicts).map(copy).collect()
    }

    /// Returns, for each word, whether it is safe to copy.
    fn judge(&self, words: &[&str]) -> Vec<bool> {
        let program = words
            .first()
            .and_then(|it| it.rsplit('/').next())
            .unwrap_or_default();
        let is_open = OPEN_PROGRAMS.contains(&program)
            && !words.iter().any(|it| it.contains(['&', '|', ';', '=']));
        let is_shell = matches!(program, "sh" | "bash" | "dash");
        let judge = |(index, &word): (usize, &&str)| {
            // The program's own name is no option, whatever it says.
            let previous = if index > 1 { words[index - 1] } else { "" };
            if self.reveals(word, index == 0 || is_open) || word.contains('\u{fffd}') {
                false
            } else if index == 0 {
                word.chars()
                    .all(|c| c.is_alphanumeric() || "/._-+[ ".contains(c))
            } else if is_shell && previous == "-c" && word.contains(' ') {
                !self
                    .judge(&word.split_whitespace().collect::<Vec<_>>())
                    .contains(&false)
            } else {
                is_open || (!announces_secret(previous, word) && self.is_plain(word))
            }
        };
        words.iter().enumerate().map(judge).collect()
    }

    /// Tells whether `word` has one of the input's passwords in it. Sites often choose one such as
    /// "keepalived", which gives nothing away as part of a path or as the name of a program.
    pub fn reveals(&self, word: &str, is_program: bool) -> bool {
        let is_name = is_program || is_path(word);
        let is_word = |secret: &str| secret.chars().all(|c| c.is_ascii_alphabetic());
        // A very short password is part of many innocent words.
        let is_in = |secret: &str| word == secret || (secret.len() >= 4 && word.contains(secret));
        self.secrets
            .iter()
            .any(|it| is_in(it) && !(is_name && is_word(it)))
    }

    fn is_plain(&self, word: &str) -> bool {
        let made_of = |text: &str, more: &str| {
            text.chars()
                .all(|c| c.is_ascii_lowercase() || more.contains(c))
        };
        if word.contains("://") {
            return word.parse().is_ok_and(|url: Uri| {
                let is_local = url
                    .host()
                    .is_some_and(|host| is_loopback(host.trim_matches(['[', ']'])));
                // A webhook has its token in its path.
                let plain_path = url.path().len() <= 24 && made_of(url.path(), "/_-.");
                !word.contains(['@', '?', '#', ';'])
                    && (plain_path || (is_local && self.keep_arguments))
            });
        }
        if let Some(option) = word.strip_prefix("--") {
            return match option.split_once('=') {
                Some((name, value)) => {
                    made_of(name, "-")
                        && !names_a_secret(name)
                        && !value.starts_with('-')
                        && self.is_plain(value)
                }
                None => made_of(option, "-"),
            };
        }
        if let Some(letters) = word.strip_prefix('-') {
            // Further letters could be a value that is joined to its option.
            let joined = letters
                .chars()
                .rev()
                .skip(1)
                .any(|c| SECRET_LETTERS.contains(c));
            return !joined
                && letters.len() <= 4
                && letters.chars().all(|c| c.is_ascii_alphanumeric());
        }
        let bare = word.split('/').next().unwrap_or(word);
        word.parse::<u16>().is_ok()
            || word.parse::<SocketAddr>().is_ok()
            || (bare.parse::<IpAddr>().is_ok() && word.len() <= bare.len() + 4)
            || is_path(word)
            || self.names.contains(word)
            || COMMON_WORDS
                .split(' ')
                .any(|it| it.eq_ignore_ascii_case(word))
            || (self.keep_arguments && !names_a_secret(word) && !word.contains([':', '@']))
    }
}

fn is_path(word: &str) -> bool {
    const FOLDERS: [&str; 10] = [
        "/etc/", "/run/", "/var/", "/usr/", "/dev/", "/opt/", "/srv/", "/tmp/", "/bin/", "/sbin/",
    ];
    FOLDERS.iter().any(|it| word.starts_with(it)) && !word.contains([' ', '=', '?'])
}

/// Returns true if `previous` is an option or a keyword that could take `word` as its secret.
fn announces_secret(previous: &str, word: &str) -> bool {
    let is_option = word.len() == 2 && word.starts_with('-') || word.starts_with("--");
    let is_place = word.contains("://") || word.starts_with('/') || word.parse::<IpAddr>().is_ok();
    match previous.strip_prefix('-') {
        _ if is_path(word) && previous.ends_with("file") => false,
        _ if (is_option || is_place) && !names_a_secret(previous) => false,
        Some(letters) if !letters.starts_with('-') && letters.len() <= 4 => {
            letters.ends_with(|c| SECRET_LETTERS.contains(c)) || names_a_secret(letters)
        }
        _ => !previous.contains(['/', '=']) && names_a_secret(previous),
    }
}
