//! Connects to each socket unit, since nothing else starts the service behind it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::report::{Broken, Guarantee, Report};
use super::site::Machine;
use super::stage::Stage;
use super::units::{KINDS, SHOW, Snapshot};
use super::{LINGER, SETTLING};
use crate::names::UNIT_PREFIX;

/// A machine needs the services behind these sockets, and no release of a site brings them.
const OF_THE_SYSTEM: [&str; 4] = ["systemd-", "dbus.", "syslog.", UNIT_PREFIX];

/// The answer of each socket unit on one machine.
pub type Answers = BTreeMap<String, Answer>;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Served,
    /// This unit, which is the socket or its service, has failed.
    Failed(String),
    /// The connection's own service ended with no word, and systemd does not call that a failure.
    Dropped,
    /// No address of the socket is one that a client here can reach.
    Unreached,
}

impl Stage<'_> {
    /// Tries the sockets that listen in `now`, but for those whose service is `exempt`. A service that
    /// has run since `earlier` is stopped first, so that it has to start from the present packages.
    pub async fn try_sockets(
        &self,
        machine: &Machine,
        now: &Snapshot,
        earlier: &Snapshot,
        exempt: impl Fn(&str) -> bool,
    ) -> Result<Answers> {
        let is_tried = |it: &&String| {
            it.ends_with(".socket")
                && now.is_active(it)
                && !OF_THE_SYSTEM.iter().any(|start| it.starts_with(start))
                && !exempt(now.get(it, "Triggers"))
        };
        let sockets = Vec::from_iter(now.names().filter(is_tried));
        if sockets.is_empty() {
            return Ok(Answers::new());
        }
        for socket in &sockets {
            let service = now.get(socket, "Triggers");
            if now.is_active(service) && !now.has_started_since(earlier, service) {
                // A socket may be a part of its service, and stop with it.
                let script = r#"systemctl stop -- "$1" || true; systemctl start -- "$2" || true"#;
                self.lab
                    .sh(&machine.id, script, &[service, socket], "")
                    .await?;
            }
        }
        let addresses = sockets.iter().flat_map(|it| now.all(it, "Listen"));
        let input = String::from_iter(addresses.map(|it| format!("{it}\n")));
        let [linger, limit] = [LINGER, SETTLING].map(|it| it.as_secs().to_string());
        let connect = [include_str!("connect.pl"), &linger, &limit];
        let words = [&connect[..], &SHOW, &KINDS].concat();
        let script = r#"exec perl -e "$@""#;
        let said = self.lab.sh(&machine.id, script, &words, &input).await?;
        let then = Snapshot::parse(&said);
        let answer = |it: &String| (it.clone(), answer(it, &said, now, &then));
        Ok(sockets.into_iter().map(answer).collect())
    }
}

/// `said` is what `connect.pl` printed, and the snapshots are from before and after it connected.
pub(super) fn answer(socket: &str, said: &str, before: &Snapshot, after: &Snapshot) -> Answer {
    let results = |word: &str| {
        let is_said = |it: &str| said.lines().any(|line| line == format!("{word}={it}"));
        Vec::from_iter(before.all(socket, "Listen").map(is_said))
    };
    let is_per_connection = before.get(socket, "Accept") == "yes";
    let family = format!("{}@", socket.trim_end_matches(".socket"));
    let is_failed_service = |it: &&String| match is_per_connection {
        true => it.starts_with(&family) && after.has_failed(it) && !before.has_failed(it),
        false => {
            *it == before.get(socket, "Triggers")
                && (after.has_failed(it)
                    || after.get(it, "ActiveState") == "activating"
                    || (after.restarts(it) > 0 && after.has_started_since(before, it)))
        }
    };
    if let Some(service) = after.names().find(is_failed_service) {
        Answer::Failed(service.clone())
    } else if !after.is_active(socket) || results("Refused").contains(&true) {
        Answer::Failed(socket.to_owned())
    } else if is_per_connection && results("Dropped").contains(&true) {
        Answer::Dropped
    } else if results("Unreached").contains(&false) {
        Answer::Served
    } else {
        Answer::Unreached
    }
}

/// Blames the upgrade for each socket that fails after it, unless it did before too.
pub fn judge(report: &mut Report, machine: &str, before: &Answers, after: &Answers) {
    for (socket, answer) in after {
        let (unit, what) = match (before.get(socket), answer) {
            (_, Answer::Served) => continue,
            (Some(Answer::Failed(_)), Answer::Failed(_)) => {
                report.note(format!(
                    "{socket} serves no connection on the old packages either; --with and --setup can provide what it needs"
                ));
                continue;
            }
            (_, Answer::Failed(unit)) if unit == socket => (unit, "is not served".to_owned()),
            (_, Answer::Failed(unit)) => (unit, format!("finds that {unit} cannot start")),
            (Some(Answer::Served), Answer::Dropped) => (socket, "is closed at once".to_owned()),
            (_, Answer::Dropped | Answer::Unreached) => {
                report.note(format!(
                    "a connection did not show whether {socket} is served"
                ));
                continue;
            }
        };
        let detail = format!("a connection to {socket} on {machine} {what}");
        let broken = Broken::new(Guarantee::UnitsRunning, detail);
        report.broken.push(broken.at(machine, Some(unit)));
    }
}
