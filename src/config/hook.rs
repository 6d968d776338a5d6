//! Reads `[[vip.hook]]`, and the keys of a command, which a check has too.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::check::{HOUR, SHORTEST_DURATION};
use super::error::Fault;
use super::limits::{MAX_COMMAND_WORDS, MAX_ENTRIES};
use super::reader::{Table, Value};
use super::values;

/// A hook runs a command when a node's part in a VIP changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub on: Transition,
    /// The first word is the program's absolute path, and the rest are its arguments.
    pub command: Vec<String>,
    pub timeout: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// A hook that fails runs again at most this many times. No stored hook is retried, and the
    /// digest of a run must not depend on the release.
    #[serde(skip)]
    pub retries: u32,
}

const RETRIES: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Acquire,
    Release,
    /// The node is eligible, and does not carry the VIP.
    Standby,
    /// A check or a link keeps the node from carrying the VIP.
    Fault,
    /// holdfast has stopped on the node, and no restart follows.
    Stop,
}

/// A command that has an account runs as its user, outside the daemon's sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub user: String,
    /// This takes the place of the user's primary group.
    pub group: Option<String>,
}

impl Transition {
    const ALL: [Self; 5] = [
        Self::Acquire,
        Self::Release,
        Self::Standby,
        Self::Fault,
        Self::Stop,
    ];

    /// Returns whether the event names a state of a node that does not carry the VIP.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Standby | Self::Fault)
    }

    /// Returns whether a hook that fails may be retried. A late release could undo the next holder's
    /// acquire, and nothing is left to retry a stop.
    pub fn is_retried(self) -> bool {
        self == Self::Acquire || self.is_idle()
    }

    /// Returns whether the first release would refuse this event, in a config or in a record.
    pub fn is_newer(self) -> bool {
        !matches!(self, Self::Acquire | Self::Release)
    }
}

pub(super) fn hooks(vip: &Table) -> Vec<Hook> {
    let entries = vip.list("hook", MAX_ENTRIES).into_iter();
    entries.filter_map(hook).collect()
}

fn hook(value: Value) -> Option<Hook> {
    let known = ["on", "command", "timeout", "retries", "user", "group"];
    let table = value.table("[[vip.hook]]", &known)?;
    let on = table
        .require("on", "on = \"acquire\" or on = \"release\"")
        .and_then(|value| value.text(event));
    let command = table
        .require("command", "command = [\"/usr/local/bin/move-ip\"]")
        .and_then(command);
    let timeout = table
        .get("timeout")
        .and_then(|value| value.duration(SHORTEST_DURATION..=HOUR));
    let is_retried = on.is_none_or(Transition::is_retried);
    table.only_if(
        is_retried,
        &["retries"],
        "an acquire, standby or fault hook",
    );
    let retries = table.get("retries").and_then(|it| it.whole(0..=100));
    Some(Hook {
        retries: retries.unwrap_or(if is_retried { RETRIES } else { 0 }),
        account: account(&table),
        on: on?,
        command: command?,
        timeout: timeout.unwrap_or(Duration::from_secs(30)),
    })
}

fn event(text: &str) -> Result<Transition, Fault> {
    let mut events = Transition::ALL.into_iter();
    events.find(|it| it.to_string() == text).ok_or_else(|| {
        Fault::new(
            format!("{text:?} is not an event"),
            "write \"acquire\" or \"release\"; or, for a node without the VIP, \"standby\", \"fault\" or \"stop\"",
        )
    })
}

pub(super) fn command(value: Value) -> Option<Vec<String>> {
    let word = |(index, item): (usize, Value)| item.text(|text| values::command_word(index, text));
    let words = value.list_of(1..=MAX_COMMAND_WORDS)?.into_iter();
    words.enumerate().map(word).collect()
}

pub(super) fn account(table: &Table) -> Option<Account> {
    let name = |key| table.get(key)?.text(|text| values::account_name(key, text));
    if let (Some(group), None) = (table.get("group"), table.get("user")) {
        let fix = "add `user`, or remove `group`";
        return group.reject(Fault::new("`group` needs `user`", fix));
    }
    Some(Account {
        group: name("group"),
        user: name("user")?,
    })
}

impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Acquire => "acquire",
            Self::Release => "release",
            Self::Standby => "standby",
            Self::Fault => "fault",
            Self::Stop => "stop",
        })
    }
}
