//! Converts the commands that keepalived runs, and turns its notify scripts into hooks.

use super::tree::Statement;
use crate::config::writer;
use crate::import::draft::{PLACEHOLDER, Table, comment, todo};
use crate::import::rules;
use crate::import::secrets::Redactor;

const UNPRIVILEGED: &str =
    "it runs as the user holdfast, in a sandbox with no capabilities; check that it can";

/// Returns the program and its arguments. keepalived splits the line, then splits its second word.
pub fn command_of(statement: &Statement) -> Option<Vec<String>> {
    // Comments are already gone, and shlex would take any other `#` for the start of one.
    const HASH: &str = "\u{e000}";
    let outer = shlex::split(&statement.text.replace('#', HASH));
    let inner = outer
        .as_ref()
        .and_then(|words| shlex::split(words.get(1)?))
        .filter(|it| !it.is_empty());
    match (&outer, &inner) {
        (Some(outer), Some(_)) if outer.len() > 2 => {
            statement.change("the words after the command are left out; keepalived takes them as a user and group, or ignores them");
        }
        (_, None) => statement.refuse("it has no command, or its quotes do not match"),
        _ => {}
    }
    Some(inner?.iter().map(|word| word.replace(HASH, "#")).collect())
}

/// Returns a table that runs `command` with `more` arguments, which are known to hold no secret.
pub fn table(
    statement: &Statement,
    command: &[String],
    more: &[&str],
    redactor: &Redactor,
) -> Option<Table> {
    let mut words = redactor.redact(command);
    let unfinished = words != command;
    if !words[0].starts_with('/') {
        words.insert(0, "/usr/bin/env".into());
    }
    words.extend(more.iter().map(|&it| it.to_owned()));
    let line = writer::strings("command", &words);
    if !rules::allows_check(&line) {
        statement.refuse("holdfast cannot run this command");
        return None;
    }
    let mut comments = vec![todo(UNPRIVILEGED)];
    if unfinished {
        statement.refuse("an argument could be a secret, so it is left out and the table is commented out; see --keep-arguments");
        comments.push(todo(&format!("replace each {PLACEHOLDER} and uncomment this. The config is public: let the script read secrets from a file.")));
    } else {
        statement.change(UNPRIVILEGED);
    }
    if command
        .iter()
        .any(|word| ["&&", "||", "|", ";", ">"].contains(&word.as_str()))
    {
        statement.change("no shell reads the command, here or in keepalived, so its operators are plain arguments");
    }
    Some(Table {
        comments,
        lines: vec![line],
        unfinished,
    })
}

/// Returns up to `room` hooks for an instance or a sync group.
pub fn hooks(owner: &Statement, room: usize, redactor: &Redactor) -> Vec<Table> {
    let mut hooks = Vec::new();
    let mut add = |statement: &Statement, command: &[String], on: &str, more: &[&str]| {
        if hooks.len() == room {
            statement.refuse("a VIP has at most 32 hooks");
        } else if let Some(mut hook) = table(statement, command, more, redactor) {
            hook.comments.insert(
                0,
                comment(&format!("{}, {}", statement.keyword(), statement.place)),
            );
            hook.lines.insert(0, writer::string("on", on));
            hooks.push(hook);
        }
    };
    let script = |keyword| {
        owner
            .get(keyword)
            .and_then(|it| Some((it, command_of(it)?)))
    };
    if let Some((statement, command)) = script("notify_master") {
        add(statement, &command, "acquire", &[]);
    }
    let mut leaving = ["notify_backup", "notify_fault", "notify_stop"]
        .into_iter()
        .filter_map(script);
    if let Some((statement, command)) = leaving.next() {
        statement.change("it runs whenever this node gives the VIP up, for any reason, and not when it starts without it");
        add(statement, &command, "release", &[]);
        for (other, its_command) in leaving {
            if its_command == command {
                other.carry();
            } else {
                other.refuse("holdfast has one event for giving a VIP up, and another script is already run for it");
            }
        }
    }
    if let Some((statement, command)) = script("notify") {
        let is_instance = owner.keyword() == "vrrp_instance";
        let priority = owner
            .get("priority")
            .and_then(|it| it.words.get(1)?.parse().ok());
        let priority = if is_instance {
            priority.unwrap_or(100_u8)
        } else {
            0
        }
        .to_string();
        let kind = if is_instance { "INSTANCE" } else { "GROUP" };
        statement.change("it is told MASTER and BACKUP, and never FAULT or STOP");
        for (on, state) in [("acquire", "MASTER"), ("release", "BACKUP")] {
            add(
                statement,
                &command,
                on,
                &[kind, &owner.words[1], state, &priority],
            );
        }
    }
    hooks
}
