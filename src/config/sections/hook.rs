//! Reads `[[vip.hook]]`, and the keys of a command, which a check has too.

use crate::config::error::Fault;
use crate::config::model::{Account, Hook, Transition};
use crate::config::reader::{Table, Value};
use crate::config::values;

pub(super) fn hook(value: Value) -> Option<Hook> {
    let table = value.table()?;
    let on = table.text("on", event);
    let is_retried = on.is_none_or(Transition::is_retried);
    let place = "an acquire, standby or fault hook";
    table.only_if(is_retried, &["retries"], place);
    Some(Hook {
        timeout: table.duration("timeout"),
        retries: table.whole("retries").filter(|_| is_retried).unwrap_or(0),
        account: account(&table),
        command: command(table.get("command")?)?,
        on: on?,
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
    let words = value.list()?.into_iter();
    words.enumerate().map(word).collect()
}

pub(super) fn account(table: &Table) -> Option<Account> {
    table.needs("group", "user");
    table.get("user")?;
    let name = |key| table.text(key, |text| values::account_name(key, text));
    Some(Account {
        group: name("group"),
        user: name("user")?,
    })
}
