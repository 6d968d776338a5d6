//! Converts the commands that keepalived runs, and the accounts that it runs them as.

use std::path::Path;

use super::tree::Statement;
use crate::config::writer;
use crate::import::draft::{PLACEHOLDER, Table, todo};
use crate::import::rules;
use crate::import::secrets::Redactor;
use crate::import::source::Reader;

/// keepalived runs scripts as this user by default, if it exists, and as root otherwise.
pub const SCRIPT_USER: &str = "keepalived_script";

pub struct Scripts<'a> {
    pub redactor: &'a Redactor,
    /// A script that names no user runs as this.
    pub account: Account,
}

#[derive(Clone, PartialEq)]
pub struct Account {
    pub user: String,
    group: Option<String>,
}

/// This is a command that the config allows, with a placeholder for whatever could be a secret.
#[derive(Clone, PartialEq)]
pub struct Command {
    pub words: Vec<String>,
    pub account: Account,
    pub has_placeholder: bool,
}

impl Account {
    pub fn of(user: &str) -> Self {
        Self {
            user: user.to_owned(),
            group: None,
        }
    }

    /// Reads a user and an optional group from `words`, which `statement` has.
    pub fn read(statement: &Statement, words: &[&str], redactor: &Redactor) -> Option<Self> {
        let account = words.first().map(|user| Self {
            group: words.get(1).map(|&it| it.to_owned()),
            ..Self::of(user)
        });
        let account = account.filter(|it| {
            !words.iter().any(|word| redactor.reveals(word, true))
                && rules::allows_check(&format!("command = ['/a']\n{}", it.lines().join("\n")))
        });
        match account {
            Some(_) => statement.carry(),
            None => statement.refuse("holdfast cannot use this user or group"),
        }
        account
    }

    fn lines(&self) -> Vec<String> {
        let group = self.group.iter().map(|it| writer::string("group", it));
        [writer::string("user", &self.user)]
            .into_iter()
            .chain(group)
            .collect()
    }
}

/// Returns the program with its arguments, and then the further words of the line. keepalived
/// splits the line, and then splits its second word.
pub fn split(statement: &Statement) -> Option<(Vec<String>, Vec<String>)> {
    // Comments are already gone, and shlex would take any other `#` for the start of one.
    const HASH: &str = "\u{e000}";
    let outer = shlex::split(&statement.text.replace('#', HASH)).unwrap_or_default();
    let inner = outer
        .get(1)
        .and_then(|it| shlex::split(it))
        .unwrap_or_default();
    match inner.first() {
        None => statement.refuse("it has no command, or its quotes do not match"),
        Some(program) if program.starts_with(['“', '”', '‘', '’']) => {
            statement.ignore("keepalived cannot run it either, because its quotes are typographic")
        }
        Some(_) => {
            let words = inner.iter().map(|word| word.replace(HASH, "#"));
            return Some((words.collect(), outer[2..].to_vec()));
        }
    }
    None
}

impl Scripts<'_> {
    /// Converts the `written` command of `statement`, which runs as `account`.
    pub fn command(
        &self,
        statement: &Statement,
        written: &[String],
        account: Account,
    ) -> Option<Command> {
        let mut words = self.redactor.redact(written);
        let has_placeholder = words != written;
        if !words[0].starts_with('/') {
            words.insert(0, "/usr/bin/env".into());
        } else if text_of(&words[0]).is_some_and(|it| !it.starts_with("#!")) {
            statement.restate("the script has no #! line, so /bin/sh runs it");
            words.insert(0, "/bin/sh".into());
        }
        // A notify script is given four more arguments.
        let longest = [&words[..], &vec![String::new(); 4]].concat();
        if !rules::allows_check(&writer::strings("command", &longest)) {
            statement.refuse("holdfast cannot run this command");
            return None;
        }
        statement.carry();
        if has_placeholder {
            statement.defer("an argument could be a secret, so it is left out and the table is commented out; see --keep-arguments");
        }
        if written
            .iter()
            .any(|it| ["&&", "||", "|", ";", ">"].contains(&it.as_str()))
        {
            statement.assume("no shell is meant to read the command; as in keepalived 2, its operators are plain arguments");
        }
        if account.user == "root"
            && ["/home/", "/tmp/", "/var/tmp/"]
                .iter()
                .any(|it| written[0].starts_with(it))
        {
            statement.change("a node refuses to run this as root if another user can replace it; move it to /usr/local/sbin");
        }
        if stops_keepalived(written) {
            statement.change("the script stops keepalived, which no longer moves the VIP; have a check fail instead");
        }
        Some(Command {
            words,
            account,
            has_placeholder,
        })
    }
}

impl Command {
    /// Returns the command between two pieces of a shell's text. It is spelled out in that text, so
    /// that a node can still see which file root is to run.
    pub fn in_shell(self, before: &str, after: &str) -> Self {
        let text = shlex::try_join(self.words.iter().map(String::as_str)).unwrap_or_default();
        let script = format!("{before}exec {text}{after}");
        Self {
            words: vec!["/bin/sh".into(), "-c".into(), script],
            ..self
        }
    }

    pub fn table(&self) -> Table {
        let advice = format!(
            "replace each {PLACEHOLDER} and uncomment this. The config is public: let the script read secrets from a file."
        );
        Table {
            comments: Vec::from_iter(self.has_placeholder.then(|| todo(&advice))),
            lines: [
                vec![writer::strings("command", &self.words)],
                self.account.lines(),
            ]
            .concat(),
            unfinished: self.has_placeholder,
        }
    }
}

/// Returns the text of a script, if it is on this machine. An executable has none.
fn text_of(path: &str) -> Option<String> {
    let path = Some(Path::new(path)).filter(|it| it.is_absolute() && it.is_file())?;
    Reader::default().read(path).ok()
}

/// Many scripts force a failover by ending keepalived. This finds that in the command, or in its
/// file if that is on this machine.
pub fn stops_keepalived(command: &[String]) -> bool {
    let texts = command.iter().take(2).filter_map(|it| text_of(it));
    let stops = |line: &str| {
        let words: Vec<_> = line
            .split(|c: char| c.is_whitespace() || ";&|`'\"()".contains(c))
            .take_while(|it| !it.starts_with('#'))
            .map(|it| it.rsplit('/').next().unwrap_or(it))
            .collect();
        let has = |names: &[&str]| words.iter().any(|it| names.contains(it));
        has(&["keepalived", "keepalived.service", "keepalived.pid"])
            && has(&["stop", "restart", "kill", "killall", "pkill"])
            && !has(&["-0"])
    };
    texts
        .chain([command.join(" ")])
        .any(|text| text.lines().any(stops))
}
