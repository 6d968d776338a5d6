//! Reads the settings that apply to every instance of a file.

use std::collections::BTreeMap;
use std::time::Duration;

use super::File;
use super::protocol::{Protocol, decimal};
use super::scripts::{Account, Scripts};
use super::tree::{Statement, UNUSABLE};
use crate::config::limits::LONGEST_DEBOUNCE;
use crate::import::Options;

pub struct Globals<'a> {
    pub scripts: Scripts<'a>,
    /// The seconds for which each interface may be down unnoticed.
    pub debounces: BTreeMap<&'a str, f64>,
    pub strict: Option<&'a Statement>,
    pub version: u8,
    pub down_timer_adverts: Option<&'a Statement>,
    /// Turns on mail for every instance that does not decide for itself.
    alert: Option<&'a Statement>,
    can_mail: bool,
}

impl<'a> Globals<'a> {
    pub fn read(file: &'a File, options: &Options) -> Self {
        let settings: Vec<_> = file.root.entries(&["global_defs"]).collect();
        let last = |keyword: &str| settings.iter().copied().rfind(|it| it.keyword() == keyword);
        let is_secured = last("enable_script_security").inspect(|it| it.carry());
        let account = last("script_user")
            .and_then(|it| Account::read(it, &it.arguments(), &file.redactor))
            .unwrap_or_else(|| Account::usual(options.has_script_user, is_secured.is_some()));
        let strict = settings.iter().filter(|it| it.keyword() == "vrrp_strict");
        let mut globals = Self {
            scripts: Scripts {
                redactor: &file.redactor,
                account,
                assumptions: Default::default(),
            },
            debounces: debounces(&file.root),
            strict: switch(strict.copied()),
            version: match last("vrrp_version").and_then(Statement::value) {
                Some("3") => 3,
                _ => 2,
            },
            down_timer_adverts: last("vrrp_down_timer_adverts"),
            alert: last("smtp_alert_vrrp").or(last("smtp_alert")),
            can_mail: last("smtp_server").is_some() && last("notification_email").is_some(),
        };
        for instance in file.root.all(&["vrrp_instance"]) {
            let protocol = Protocol::read(instance, &globals);
            let longest = protocol.longest_debounce(&globals);
            let name = protocol.interface.unwrap_or_default();
            if let Some(debounce) = globals.debounces.get_mut(&*name) {
                *debounce = debounce.min(longest);
            }
        }
        globals.debounces.retain(|_, it| *it > 0.0);
        globals
    }

    /// Reports the mail that keepalived sends for an instance or a sync group.
    pub fn report_mail(&self, owner: &Statement) {
        if let Some(alert) = owner.get("smtp_alert").or(self.alert)
            && self.can_mail
            && switch([alert]).is_some()
        {
            alert
                .refuse("holdfast sends no mail when a VIP moves; use a [[vip.hook]] or [metrics]");
        }
    }
}

/// Reads the lines of a setting that may have a word for yes or no. Returns the one that leaves it on.
pub fn switch<'a>(lines: impl IntoIterator<Item = &'a Statement>) -> Option<&'a Statement> {
    lines.into_iter().fold(None, |on, line| match line.value() {
        None | Some("on" | "true" | "yes") => Some(line),
        Some("off" | "false" | "no") => None,
        Some(_) => on,
    })
}

fn debounces(root: &Statement) -> BTreeMap<&str, f64> {
    let mut debounces = BTreeMap::new();
    for entry in root.entries(&["interface_up_down_delays"]) {
        let seconds = |at: usize| decimal(entry.words.get(at)?);
        let is_allowed = |it: &f64| duration(*it) <= LONGEST_DEBOUNCE;
        let is_whole = |_: &f64| entry.words.len() < 3 || seconds(2).is_some();
        let down = seconds(1).filter(is_allowed).filter(is_whole);
        let Some(down) = entry.carry_or_refuse(down, UNUSABLE) else {
            continue;
        };
        if seconds(2).is_some_and(|up| up > 0.0) {
            entry
                .change("a link counts as up at once; `failback_after` can delay the VIP's return");
        }
        debounces.insert(entry.keyword(), down);
    }
    debounces
}

/// Rounds to the millisecond, as the config does.
pub fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).round() as u64)
}
