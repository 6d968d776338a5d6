//! Turns notify scripts into hooks, and a pair that only starts and stops a unit into `run`.

use super::election::{self, OWNER};
use super::globals::Globals;
use super::probes::service;
use super::scripts::{self, Account, Command};
use super::tracking::Track;
use super::tree::Statement;
use crate::config::limits::MAX_ENTRIES;
use crate::config::model::Transition;
use crate::config::{Etcd, values};
use crate::import::draft::Hook;
use crate::import::roster::Node;

/// What one node does when a group changes its state.
#[derive(Default)]
pub struct Notifications<'a> {
    calls: Vec<Call<'a>>,
    /// Each unit runs on the master only, and comes with the line that starts it.
    pub units: Vec<(String, &'a Statement)>,
}

struct Call<'a> {
    statement: &'a Statement,
    on: Transition,
    command: Command,
    /// A `notify` script gets this as its last argument.
    priority: Option<u8>,
}

/// keepalived's states, each with the event of its hook. MASTER's script is in `notify_master`.
const STATES: [(&str, Transition); 4] = [
    ("MASTER", Transition::Acquire),
    ("BACKUP", Transition::Standby),
    ("FAULT", Transition::Fault),
    ("STOP", Transition::Stop),
];

impl<'a> Notifications<'a> {
    /// Reads the scripts of a group's instances, and of its sync group.
    pub fn read(owners: &[&'a Statement], tracks: &[Track], globals: &Globals) -> Self {
        let mut all = Self::default();
        for owner in owners {
            let first = all.calls.len();
            for (state, on) in STATES {
                let keyword = format!("notify_{}", state.to_ascii_lowercase());
                if let Some((statement, command)) = script(owner, &keyword, globals) {
                    all.calls.push(Call {
                        statement,
                        on,
                        command,
                        priority: None,
                    });
                }
            }
            all.take_unit(first);
            if let Some((statement, command)) = script(owner, "notify", globals) {
                let (kind, priority) = match owner.keyword() {
                    "vrrp_instance" => ("INSTANCE", healthy_priority(owner, tracks)),
                    _ => ("GROUP", 0),
                };
                if kind == "INSTANCE" && tracks.iter().any(|it| it.weight != 0) {
                    statement.assume("the script does not watch its fourth argument, which is now the priority with every check passing");
                }
                for (state, on) in STATES {
                    let mut command = command.clone();
                    command
                        .words
                        .extend([kind, &owner.words[1], state].map(str::to_owned));
                    all.calls.push(Call {
                        statement,
                        on,
                        command,
                        priority: Some(priority),
                    });
                }
            }
        }
        all
    }

    /// Replaces the calls from `first` on, if MASTER starts a unit and the other states stop it.
    fn take_unit(&mut self, first: usize) {
        let [start, stops @ ..] = &self.calls[first..] else {
            return;
        };
        let Some(unit) = unit_of(start, "start").filter(|_| start.on == Transition::Acquire) else {
            return;
        };
        if stops.first().is_some_and(|it| it.on == Transition::Standby)
            && stops
                .iter()
                .all(|it| unit_of(it, "stop").as_ref() == Some(&unit))
            && values::service_behind_vip(&unit, Etcd::DEFAULT_UNIT).is_ok()
        {
            start
                .statement
                .restate("the unit is in `run`, which starts and stops it with the VIP");
            self.units.push((unit, start.statement));
            self.calls.truncate(first);
        }
    }
}

/// Returns the hooks of a VIP, given each node that has a file. The most preferred comes first.
pub fn hooks(ranked: &[(&Node, &Notifications)]) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for (rank, (_, own)) in ranked.iter().enumerate() {
        for call in &own.calls {
            let twin = |other: &Notifications| {
                let is_twin = |it: &&Call| it.on == call.on && it.command == call.command;
                other.calls.iter().find(is_twin).map(|it| it.priority)
            };
            if ranked[..rank]
                .iter()
                .any(|(_, other)| twin(other).is_some())
            {
                continue;
            }
            if hooks.len() == MAX_ENTRIES {
                call.statement.refuse("a VIP has at most 32 hooks");
                continue;
            }
            let twins: Vec<_> = ranked
                .iter()
                .map(|(node, it)| (&*node.name, twin(it)))
                .collect();
            let (command, mut annotation) = command(call, &twins).into_draft();
            let origin = format!("{}, {}", call.statement.keyword(), call.statement.place);
            annotation.comments.insert(0, origin);
            let on = call.on;
            hooks.push(Hook {
                annotation,
                on,
                command,
            });
        }
    }
    hooks
}

/// Returns the command for `call`. `twins` says of each node whether it makes the same call, and
/// with which priority. A shell stands in front only where a hook alone cannot say it.
fn command(call: &Call, twins: &[(&str, Option<Option<u8>>)]) -> Command {
    let mut command = call.command.clone();
    let (mut cases, mut has_priorities) = (String::new(), false);
    for (node, twin) in twins {
        match twin {
            None => cases += &format!("{node}) exit;; "),
            Some(Some(priority)) if Some(*priority) != call.priority => {
                has_priorities = true;
                cases += &format!("{node}) priority={priority};; ");
            }
            Some(_) => {}
        }
    }
    match call.priority {
        Some(priority) if has_priorities => cases += &format!("*) priority={priority};; "),
        priority => command.words.extend(priority.map(|it| it.to_string())),
    }
    if !cases.is_empty() {
        // The command is spelled out in the shell's text, so that a node can still see which file
        // root is to run.
        let text = shlex::try_join(command.words.iter().map(String::as_str)).unwrap_or_default();
        let last = if has_priorities { " $priority" } else { "" };
        let script = format!("case $HOLDFAST_NODE in {cases}esac; exec {text}{last}");
        command.words = vec!["/bin/sh".into(), "-c".into(), script];
    }
    command
}

fn script<'a>(
    owner: &'a Statement,
    keyword: &str,
    globals: &Globals,
) -> Option<(&'a Statement, Command)> {
    let statement = owner.get(keyword)?;
    let (written, rest) = scripts::split(statement)?;
    let rest: Vec<_> = rest.iter().map(String::as_str).collect();
    let account = match rest[..] {
        [] => globals.scripts.account.clone(),
        [user, ..] if STATES.iter().any(|it| it.0.eq_ignore_ascii_case(user)) => {
            statement.assume("this script is not meant to run; keepalived 2 takes the word outside its quotes for a user, and skips it");
            return None;
        }
        _ => Account::read(statement, &rest, globals.scripts.redactor)?,
    };
    let command = globals.scripts.command(statement, &written, account)?;
    Some((statement, command))
}

/// Returns the priority that an instance has while everything that it tracks is well.
fn healthy_priority(instance: &Statement, tracks: &[Track]) -> u8 {
    let bonus: i32 = tracks.iter().map(|it| it.weight.max(0)).sum();
    match election::priority(instance) {
        OWNER => OWNER,
        base => base
            .saturating_add(bonus.try_into().unwrap_or(OWNER))
            .min(OWNER - 1),
    }
}

/// Returns the unit to which the call does `verb`, if it does nothing else.
fn unit_of(call: &Call, verb: &str) -> Option<String> {
    let words = call
        .command
        .words
        .iter()
        .skip_while(|it| *it == "/usr/bin/env");
    let words: Vec<_> = words.map(String::as_str).collect();
    let unit = match (words.first()?.rsplit('/').next()?, &words[1..]) {
        ("systemctl", [action, unit]) | ("service", [unit, action]) if *action == verb => unit,
        _ => return None,
    };
    (call.command.account.user == "root" && !call.command.has_placeholder).then(|| service(unit))
}
