//! Converts the commands that keepalived runs, and the accounts that it runs them as.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::quoting::{self, Escapes};
use super::tree::Statement;
use crate::config::limits::MAX_COMMAND_WORDS;
use crate::config::{model, values};
use crate::import::draft::{self, Annotation, todo};
use crate::import::secrets::Redactor;
use crate::import::source::Reader;

/// keepalived runs scripts as this user by default, if it exists, and as root otherwise.
pub const SCRIPT_USER: &str = "keepalived_script";

pub struct Scripts<'a> {
    pub redactor: &'a Redactor,
    /// A script that names no user runs as this.
    pub account: Account,
    /// The scripts that have been converted behave the same if these hold of the nodes.
    pub assumptions: RefCell<BTreeSet<&'static str>>,
}

#[derive(Clone, PartialEq)]
pub struct Account {
    pub user: String,
    group: Option<String>,
    source: Source,
}

/// Why a script has its account. Only the nodes know their users, so this machine's stand
/// in for them.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Given,
    /// It is root, for want of keepalived's own user.
    Fallback,
    /// It is keepalived's own user, who does not exist, and script security forbids root.
    Missing,
}

/// A command that the config allows, with a placeholder for whatever could be a secret.
#[derive(Clone, PartialEq)]
pub struct Command {
    pub words: Vec<String>,
    pub account: Account,
    pub has_placeholder: bool,
}

/// keepalived runs no shell, so it finds no program by these names.
const SHELL_WORDS: &str =
    "< ! ( [[ . cd command eval exec exit export for if set source type until while";

impl Account {
    pub fn of(user: &str) -> Self {
        Self {
            user: user.to_owned(),
            group: None,
            source: Source::Given,
        }
    }

    /// Returns the account of a script for which no line names one.
    pub fn usual(has_script_user: bool, is_secured: bool) -> Self {
        let (user, source) = match (has_script_user, is_secured) {
            (true, _) => (SCRIPT_USER, Source::Given),
            (false, true) => (SCRIPT_USER, Source::Missing),
            (false, false) => ("root", Source::Fallback),
        };
        Self {
            source,
            ..Self::of(user)
        }
    }

    /// Comments out a check or hook that keepalived does not run for want of this account.
    pub fn qualify(&self, annotation: &mut Annotation) {
        if self.source == Source::Missing {
            annotation.comment_out(todo(&format!(
                "uncomment this if the nodes have the user {SCRIPT_USER}; without it, keepalived never ran this."
            )));
        }
    }

    /// Reads a user and an optional group from `words`, which `statement` has.
    pub fn read(statement: &Statement, words: &[&str], redactor: &Redactor) -> Option<Self> {
        let account = words.first().map(|user| Self {
            group: words.get(1).map(|&it| it.to_owned()),
            ..Self::of(user)
        });
        let account = account.filter(|_| {
            !words.iter().any(|it| redactor.reveals(it, true))
                && words
                    .iter()
                    .take(2)
                    .all(|it| values::account_name("user", it).is_ok())
        });
        statement.carry_or_refuse(account, "holdfast cannot use this user or group")
    }
}

/// Returns the program with its arguments, and then the further words of the line.
pub fn split(statement: &Statement) -> Option<(Vec<String>, Vec<String>)> {
    if names_no_program(statement) {
        statement.ignore("keepalived cannot run it either, as it begins with a typographic quote or a word for a shell");
        return None;
    }
    let parts = parts(statement);
    if parts.is_none() {
        statement.refuse("it has no command, or its quotes do not match");
    }
    parts
}

/// Tells whether keepalived drops the script of `statement` on any node.
pub fn names_no_program(statement: &Statement) -> bool {
    parts(statement).is_some_and(|(command, _)| {
        let first = command[0].split('/').next().unwrap_or_default();
        first.starts_with(['“', '”', '‘', '’'])
            || first.contains('=')
            || SHELL_WORDS.split(' ').any(|it| it == command[0])
    })
}

/// keepalived splits the line, and then splits its second word.
fn parts(statement: &Statement) -> Option<(Vec<String>, Vec<String>)> {
    let outer = quoting::words(&statement.text, Escapes::Kept)?;
    let inner = quoting::words(outer.get(1)?, Escapes::Replaced)?;
    (!inner.is_empty()).then(|| (inner, outer[2..].to_vec()))
}

impl<'a> Scripts<'a> {
    /// Notes what the nodes must have for keepalived to run the script of `statement`.
    pub fn review(&self, statement: &Statement, program: &str, account: &Account) {
        // An earlier keepalived may have run it, so it stays.
        if !program.contains('/') && account.user != "root" {
            statement.change("keepalived 2.3 finds a program in PATH only for root, and so ignores this script; it now runs");
        }
        let mut assumptions = self.assumptions.borrow_mut();
        assumptions.insert(
            "every node has each program and the user who is to run it; keepalived ignores a script that it \
             cannot run, where a check or hook fails",
        );
        match account.source {
            Source::Given => {}
            Source::Fallback => drop(assumptions.insert(
                "the nodes have no user keepalived_script, like this machine, so a script that names no user runs as root",
            )),
            Source::Missing => statement.defer(
                "with enable_script_security, keepalived runs this only on a node that has the user keepalived_script; \
                 this machine does not, so the table is commented out",
            ),
        }
    }

    /// Reports each notify line of `owner` that keepalived heeds because it drops an earlier one
    /// for want of its user.
    pub fn review_repeats(&self, owner: &Statement) {
        let (mut dropped, mut heeded) = (BTreeSet::new(), BTreeSet::new());
        let lines = owner.block.iter();
        for line in lines.filter(|it| it.keyword().starts_with("notify")) {
            let has_user = parts(line).is_some_and(|(_, rest)| !rest.is_empty());
            if !has_user && self.account.source == Source::Missing {
                dropped.insert(line.keyword());
            } else if heeded.insert(line.keyword()) && dropped.contains(line.keyword()) {
                line.refuse("on a node with no user keepalived_script, keepalived runs this in place of the earlier line");
            }
        }
    }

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
            statement.change("Debian's keepalived cannot run a script that has no #! line, and takes that for success; /bin/sh now runs it");
            words.insert(0, "/bin/sh".into());
        }
        // A notify script is given four more arguments.
        let longest = [&words[..], &vec![String::new(); 4]].concat();
        if !is_allowed(&longest) {
            statement.refuse("holdfast cannot run this command");
            return None;
        }
        statement.carry();
        self.review(statement, &written[0], &account);
        if has_placeholder {
            statement.defer("an argument could be a secret, so the config has a placeholder for it; see --keep-arguments");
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
    pub fn into_draft(self) -> (draft::Command, Annotation) {
        let advice = "put the arguments back. The config is public: let the script read secrets from a file.";
        let mut annotation = Annotation::default();
        annotation
            .comments
            .extend(self.has_placeholder.then(|| todo(advice)));
        self.account.qualify(&mut annotation);
        let (words, Account { user, group, .. }) = (self.words, self.account);
        let account = Some(model::Account { user, group });
        (draft::Command { words, account }, annotation)
    }
}

pub fn is_allowed(command: &[String]) -> bool {
    let mut words = command.iter().enumerate();
    command.len() <= MAX_COMMAND_WORDS && words.all(|(at, it)| values::command_word(at, it).is_ok())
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
