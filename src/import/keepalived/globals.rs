//! Reads the settings that apply to every instance of a file.

use std::collections::BTreeMap;

use super::File;
use super::scripts::{Account, SCRIPT_USER, Scripts};
use super::tree::Statement;
use crate::import::{Options, rules};

pub struct Globals<'a> {
    pub scripts: Scripts<'a>,
    /// An instance that names no interface has this one.
    pub interface: Option<String>,
    /// This has the seconds for which each interface may be down unnoticed.
    pub debounces: BTreeMap<&'a str, f64>,
    pub strict: Option<&'a Statement>,
    /// This turns on mail for every instance that does not decide for itself.
    alert: Option<&'a Statement>,
    can_mail: bool,
}

impl<'a> Globals<'a> {
    pub fn read(file: &'a File, options: &Options) -> Self {
        let settings: Vec<_> = file.root.entries(&["global_defs"]).collect();
        let last = |keyword: &str| settings.iter().copied().rfind(|it| it.keyword() == keyword);
        let is_secured = last("enable_script_security").inspect(|it| it.carry());
        // With script security, keepalived does not fall back on root for want of its own user.
        let has_own_user = options.has_script_user || is_secured.is_some();
        let account = last("script_user")
            .and_then(|it| Account::read(it, &it.arguments(), &file.redactor))
            .unwrap_or_else(|| Account::of(if has_own_user { SCRIPT_USER } else { "root" }));
        let interface = last("default_interface").and_then(|statement| {
            let name = statement
                .words
                .get(1)
                .filter(|it| rules::allows_interface(it))?;
            statement.carry();
            Some(name.clone())
        });
        Self {
            scripts: Scripts {
                redactor: &file.redactor,
                account,
            },
            interface,
            debounces: debounces(&file.root),
            strict: last("vrrp_strict"),
            alert: last("smtp_alert_vrrp").or(last("smtp_alert")),
            can_mail: last("smtp_server").is_some() && last("notification_email").is_some(),
        }
    }

    /// Reports the mail that keepalived sends for an instance or a sync group.
    pub fn report_mail(&self, owner: &Statement) {
        if let Some(alert) = owner.get("smtp_alert").or(self.alert)
            && self.can_mail
            && is_on(alert)
        {
            alert
                .refuse("holdfast sends no mail when a VIP moves; use a [[vip.hook]] or [metrics]");
        }
    }
}

/// Reads a keyword that may be followed by a word for yes or no.
pub fn is_on(statement: &Statement) -> bool {
    !matches!(statement.arguments()[..], ["off" | "false" | "no", ..])
}

fn debounces(root: &Statement) -> BTreeMap<&str, f64> {
    let mut debounces = BTreeMap::new();
    for entry in root.entries(&["interface_up_down_delays"]) {
        let seconds = |at: usize| entry.words.get(at)?.parse::<f64>().ok();
        let is_allowed = |it: &f64| {
            *it == 0.0 || rules::allows_in_vip(&format!("debounce = '{}'", duration(*it)))
        };
        let Some(down) = seconds(1).filter(is_allowed) else {
            entry.refuse("holdfast cannot use this value");
            continue;
        };
        entry.carry();
        if seconds(2).is_some_and(|up| up > down) {
            entry
                .change("a link counts as up at once; `failback_after` can delay the VIP's return");
        }
        debounces.extend((down > 0.0).then_some((entry.keyword(), down)));
    }
    debounces
}

/// Writes seconds as the config does.
pub fn duration(seconds: f64) -> String {
    format!("{}s", (seconds * 1000.0).round() / 1000.0)
}
