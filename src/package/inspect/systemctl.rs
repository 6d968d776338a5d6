//! Models systemctl, and Debian's wrappers around it.

use std::collections::BTreeSet;

use super::catalog::{ANY_INSTANCE, Manager, Origin, Tenure, is_template};
use super::request::{Request, is_like_init};
use super::shell::{Shell, TOO_LONG, Unpacked};
use super::state::{End, Ends, Field, State, UnitState};
use super::systemd::Job;
use super::{is_listed, is_pattern};

/// These verbs start, stop and enable nothing.
const PASSIVE_VERBS: &str = "daemon-reload daemon-reexec reset-failed status show cat list-units \
    list-unit-files list-jobs is-failed is-system-running get-default is-active is-enabled \
    was-enabled debian-installed";
const PLAIN_OPTIONS: &str = "--system --user --global --root=/ --preset-mode=enable-only --quiet -q --no-block \
    --no-ask-password --no-pager --no-reload --no-warn --now --runtime --force -f --all --full \
    --skip-systemd-native --no-dbus --no-fallback --disclose-deny --try-anyway --";
/// Any other verb is left to the init script.
const SYSTEMD_VERBS: &str = "start stop restart try-restart reload force-reload force-stop";
const MAX_UNKNOWN_UNITS: usize = 1024;

impl Shell<'_> {
    pub(super) fn systemctl(&mut self, tool: &str, arguments: &[Field], mut state: State) -> Ends {
        let unclear = format!("runs {tool} with arguments that are not known");
        let Some(request) = Request::read(tool, arguments) else {
            return self.give_up(&unclear, state);
        };
        let manager = match request.has("--user") || request.has("--global") {
            true => Manager::User,
            false => Manager::System,
        };
        // The wrapper goes to every user's systemd. systemctl goes to root's, which a script lacks.
        let is_roots = tool == "systemctl" && request.has("--user") && !request.names_a_machine();
        if manager != self.systemd.catalog.manager || is_roots {
            self.trace.reaches_other_manager |= !is_roots;
            return Ends::status(None, state);
        }
        if request.verb.is_empty() || is_listed(PASSIVE_VERBS, request.verb) {
            return self.query(&request, state);
        }
        let is_plain = request
            .options
            .iter()
            .all(|it| is_listed(PLAIN_OPTIONS, it));
        let Some(names) = request.names.as_ref().filter(|_| is_plain) else {
            return self.give_up(&unclear, state);
        };
        if is_like_init(tool) && !is_listed(SYSTEMD_VERBS, request.verb) {
            // Like a start, the init script's own action is taken to succeed.
            let script = format!("/etc/init.d/{}", names[0]);
            let why = format!("runs {script} {}", request.verb);
            let ends = self.skip(Some(&script), &why, "", state);
            return ends.map(|_, state| (End::Status(true), state));
        }
        // These reach units that they do not name.
        if names.is_empty() || is_listed("isolate set-default switch-root", request.verb) {
            return self.give_up(&format!("runs {tool} {}", request.verb), state);
        }
        let together = Vec::from_iter(names.iter().map(|it| self.systemd.catalog.resolve(it)));
        let mut statuses = BTreeSet::new();
        for name in names {
            let is_pattern = is_pattern(name);
            if !self.spend_fuel(if is_pattern { 16 * state.size() } else { 1 }) {
                return self.give_up(TOO_LONG, state);
            }
            let units = self.units_named(name);
            if is_pattern || units.is_empty() {
                statuses.extend([true, false]);
            }
            for unit in units {
                if !self.spend_fuel(4 * state.size() + self.systemd.size()) {
                    return self.give_up(TOO_LONG, state);
                }
                statuses.extend(self.act(&request, &unit, is_pattern, &together, &mut state));
            }
        }
        let success = (statuses.len() == 1).then(|| statuses.contains(&true));
        Ends::status(success, state)
    }

    fn units_named(&mut self, name: &str) -> Vec<String> {
        let catalog = &self.systemd.catalog;
        let (full, found) = if is_pattern(name) {
            // A template stands for any of its instances.
            let stem = name.split_once('@').filter(|_| !name.contains("@*"));
            let family = stem.map(|(stem, _)| format!("{stem}@."));
            let pattern = glob::Pattern::new(name).ok().filter(|_| name.len() <= 256);
            let fits = |unit: &&String| {
                pattern.as_ref().is_none_or(|it| it.matches(unit))
                    || family.as_ref().is_some_and(|it| unit.starts_with(it))
            };
            let found = catalog.units.keys().filter(fits);
            (name.to_owned(), Vec::from_iter(found.cloned()))
        } else {
            let full = catalog.resolve(name);
            let found = catalog.units.contains_key(&full).then(|| full.clone());
            // systemd refuses a job for a template itself.
            if found.is_some() && is_template(&full) && !name.contains(ANY_INSTANCE) {
                return Vec::new();
            }
            (full, Vec::from_iter(found))
        };
        if found.is_empty() && self.trace.unknown_units.len() < MAX_UNKNOWN_UNITS {
            self.trace.unknown_units.insert(full);
        }
        found
    }

    /// Applies the request to one unit, and returns the statuses with which it can end.
    fn act(
        &mut self,
        request: &Request,
        name: &str,
        is_pattern: bool,
        together: &[String],
        state: &mut State,
    ) -> Vec<bool> {
        let systemd = self.systemd;
        let unit = &systemd.catalog.units[name];
        let unit_states = state.units[name].clone();
        let mut verb = request.verb;
        if request.configure(unit, UnitState::default()).is_some() {
            self.configure(request, name, state);
            verb = match verb {
                "enable" | "reenable" if request.has("--now") => "start",
                "disable" | "mask" if request.has("--now") => "stop",
                _ if unit.origin == Origin::OtherPackage => return vec![true, false],
                _ => return vec![true],
            };
        }
        let native_skipped = request.has("--skip-systemd-native");
        if native_skipped && unit.origin == Origin::UnitFile {
            return vec![true];
        }
        let choose = |unit_state: &UnitState| {
            let mut jobs = request.jobs(verb, unit_state, unit);
            // A pattern matches only the units that systemd has in memory.
            let unsure_match = is_pattern
                && (!unit_state.running
                    || together.iter().all(|it| !it.contains("@*")) && is_template(name));
            if unsure_match || (native_skipped && unit.origin == Origin::OtherPackage) {
                jobs.push(None);
            }
            jobs
        };
        let step = format!("{} {} {name}", request.tool, request.verb);
        for reached in systemd.submit(name, together, &choose, state) {
            self.note(&reached, &step);
        }
        if request.tool == "service" && verb == "stop" {
            let socket = name.replace(".service", ".socket");
            systemd.submit(&socket, together, &|_| vec![Some(Job::Stop)], state);
        }
        if unit_states.is_empty()
            || unit.origin == Origin::OtherPackage
            || !unit.conditions().is_empty() && verb == "reload"
        {
            return vec![true, false];
        }
        let succeeds = |unit_state: &UnitState| match verb {
            "reload" => unit_state.running && unit.can_reload() != Some(false),
            _ => verb == "stop" || !unit_state.masked || request.tool != "systemctl",
        };
        unit_states.iter().map(succeeds).collect()
    }

    /// Sets a unit up. Enabling or disabling it does the same to those in its `Also=`, and to theirs.
    fn configure(&self, request: &Request, name: &str, state: &mut State) {
        let catalog = &self.systemd.catalog;
        let (mut pending, mut done) = (vec![name.to_owned()], BTreeSet::new());
        while let Some(name) = pending.pop() {
            if let Some(unit) = catalog.units.get(&name)
                && done.insert(name.clone())
            {
                state.change_unit(&name, |it| {
                    *it = request.configure(unit, *it).unwrap_or(*it)
                });
                if is_listed("enable reenable disable", request.verb) {
                    pending.extend(unit.words("Also").map(|it| catalog.resolve(it)));
                }
            }
        }
    }

    /// systemd ends a timer whose file is gone. Other units run on without theirs.
    fn reload_systemd(&mut self, mut state: State) -> Ends {
        let systemd = self.systemd;
        for (name, unit) in &systemd.catalog.units {
            let is_gone = self.unpacked == Unpacked::Conffiles
                || self.is_upgraded && unit.tenure == Tenure::Dropped;
            if is_gone
                && name.ends_with(".timer")
                && unit.origin == Origin::UnitFile
                && self.spend_fuel(systemd.size() + state.size())
            {
                systemd.submit_job(name, Job::Stop, &mut state);
                self.note(name, "reloads systemd without the timer's file");
            }
        }
        Ends::success(state)
    }

    /// Answers a question about a unit. Each answer keeps only the unit states that would give it.
    fn query(&mut self, request: &Request, state: State) -> Ends {
        let name = match (request.verb, request.names.as_deref()) {
            ("daemon-reload" | "daemon-reexec", _) => return self.reload_systemd(state),
            (_, Some([name])) => self.systemd.catalog.resolve(name),
            _ => String::new(),
        };
        let unit = self.systemd.catalog.units.get(&name);
        let unit_states = state.units.get(&name).filter(|all| !all.is_empty());
        let answers = unit.zip(unit_states).and_then(|(unit, unit_states)| {
            let answer =
                |unit_state: &UnitState| Some((*unit_state, request.answer(unit_state, unit)?));
            unit_states.iter().map(answer).collect::<Option<Vec<_>>>()
        });
        let Some(answers) = answers else {
            return Ends::unknown(state);
        };
        let mut ends = Ends::default();
        for (unit_state, (success, text)) in answers {
            let mut state = state.clone();
            state.set_unit(&name, [unit_state].into());
            if !request.has("--quiet") && !request.has("-q") {
                state.print(text);
            }
            ends.add(End::Status(success), state);
        }
        ends
    }
}
