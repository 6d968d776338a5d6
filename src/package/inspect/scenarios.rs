//! Runs the scripts in each scenario that the report has for a unit.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::catalog::{Origin, Tenure, Unit, is_template};
use super::compare_versions;
use super::dpkg::{Action, Dpkg};
use super::report::{Case, Effect, Finding, UnitReport};
use super::shell::Trace;
use super::state::{History, State, UnitState};
use super::systemd::{Job, any_state};

/// The scenarios hold for one set of known units, and must start afresh if a script names more.
pub struct Scenarios<'a> {
    pub dpkg: Dpkg<'a>,
    /// This has the hidden lines, unknown units and compared versions of all the runs.
    pub seen: Trace,
    /// Most units share the state from which an action is first run, and so its result.
    pub first_runs: BTreeMap<Action, (State, Rc<(State, Trace)>)>,
}

/// Each scenario begins on one of these.
struct Nodes {
    bare: State,
    with_old: State,
    with_new: State,
    /// Each of these upgrades starts from an older version, and has a label.
    older: Vec<(String, Action)>,
}

const MAX_VERSIONS: usize = 64;

impl Scenarios<'_> {
    pub fn units(&mut self, any_older: bool) -> Result<Vec<UnitReport>> {
        let units = self.dpkg.systemd.catalog.units.clone();
        let before = |(name, unit): (&String, &Unit)| match unit.origin {
            Origin::OtherPackage => (name.clone(), any_state()),
            _ => (name.clone(), [UnitState::default()].into()),
        };
        let mut bare = State::default();
        bare.units = Rc::new(units.iter().map(before).collect());
        let mut nodes = Nodes {
            with_old: at_rest(self.run(&Action::InstallOld, &bare).0.clone()),
            with_new: at_rest(self.run(&Action::Install, &bare).0.clone()),
            bare,
            older: Vec::new(),
        };
        // These runs fill `seen` even for a package with no unit.
        self.run(&self.upgrade(), &nodes.with_old);
        self.run(&Action::Remove, &nodes.with_new);
        for trigger in self.dpkg.new.package.interests() {
            self.run(&Action::Trigger(trigger.into()), &nodes.with_new);
        }
        if any_older {
            nodes.older = self.older_versions()?;
        }
        let report = |(name, unit): (&String, _)| self.unit(name, unit, &nodes);
        Ok(units.iter().map(report).collect())
    }

    fn unit(&mut self, name: &str, unit: &Unit, nodes: &Nodes) -> UnitReport {
        let upgrade = self.upgrade();
        let shipped = unit.origin != Origin::OtherPackage;
        // Instances and other packages' units are there because someone enabled them.
        let presumed = (!shipped || is_template(name)).then_some(true);
        let runs = !unit.exits_when_done();
        // A unit that is part of another is taken to run with it.
        let catalog = &self.dpkg.systemd.catalog;
        let wholes = unit.words("PartOf").map(|it| catalog.resolve(it));
        let is_idle = |whole: &String| runs && nodes.with_old.is_certainly(whole, |it| !it.running);
        let idle: Vec<_> = wholes.filter(is_idle).collect();
        let with_wholes = |from: &State| {
            let start = |state, whole: &String| self.prepare(whole, &state, true, None);
            idle.iter().fold(from.clone(), start)
        };
        let (with_old, with_new) = (with_wholes(&nodes.with_old), with_wholes(&nodes.with_new));
        let is_added = unit.tenure == Tenure::Added;
        let live_old = match is_added {
            true => with_old.clone(),
            false => self.prepare(name, &with_old, runs, presumed),
        };
        let live = self.prepare(name, &with_new, runs, presumed);

        let usual = self.find(name, &upgrade, &live_old);
        let mut stopped = usual.effect == Effect::Stopped;
        let runs_on = !matches!(usual.effect, Effect::Stopped | Effect::Unknown);
        let gives_way_to = stopped
            .then(|| self.successor(name, &live_old, nodes))
            .flatten();
        let mut exceptions = Vec::new();
        if shipped && !is_added && (unit.is_installable() || unit.origin == Origin::InitScript) {
            let enabled = !live_old.units[name].iter().any(|it| it.enabled);
            let state = self.prepare(name, &with_old, runs, Some(enabled));
            let when = if enabled { "if enabled" } else { "if disabled" }.into();
            let finding = self.find(name, &upgrade, &state);
            exceptions.extend(finding.differs(&usual).then_some(Case { when, finding }));
        }
        if !idle.is_empty() && !is_added {
            let state = self.prepare(name, &nodes.with_old, runs, presumed);
            let when = format!("without {}", idle.join(" "));
            let finding = self.find(name, &upgrade, &state);
            stopped |= finding.effect == Effect::Stopped;
            exceptions.extend(finding.differs(&usual).then_some(Case { when, finding }));
        }
        // With no fuel left, each further case would only say "unknown" again.
        let has_fuel = self.dpkg.fuel > 0;
        let mut newer = usual.clone();
        for (when, action) in nodes.older.iter().filter(|_| has_fuel) {
            let finding = self.find(name, action, &live_old);
            stopped |= finding.effect == Effect::Stopped;
            if finding.differs(&newer) {
                newer = finding.clone();
                let when = when.clone();
                exceptions.push(Case { when, finding });
            }
        }
        let interests = self.dpkg.new.package.interests();
        let triggers = interests.into_iter().filter(|_| has_fuel).map(|it| Case {
            when: it.to_owned(),
            finding: self.find(name, &Action::Trigger(it.into()), &live),
        });
        let triggers = triggers
            .filter(|it| it.finding.effect != Effect::Untouched)
            .collect();
        let mut install = |running| {
            let foreign = (!shipped).then(|| self.prepare(name, &nodes.bare, running, presumed));
            let state = foreign.as_ref().unwrap_or(&nodes.bare);
            self.find(name, &Action::Install, state)
        };
        let (install, install_if_stopped) = (install(true), (!shipped).then(|| install(false)));
        let halted = self.prepare(name, &nodes.with_old, false, presumed);
        let catalog = &self.dpkg.systemd.catalog;
        // An instance has no file to lose. It is dropped if only the old version's install starts it.
        let is_dropped_instance = name.contains('@')
            && nodes.with_old.units[name].iter().any(|it| it.running)
            && nodes.with_new.is_certainly(name, |it| !it.running);
        stopped &= !is_dropped_instance;
        UnitReport {
            name: name.to_owned(),
            shipped,
            left_stopped: stopped && gives_way_to.is_none() && !catalog.may_stay_stopped(name),
            dropped: unit.tenure == Tenure::Dropped,
            left_running: runs_on && catalog.must_stop(name),
            gives_way_to,
            install,
            install_if_stopped,
            upgrade: usual,
            upgrade_if_stopped: self.find(name, &upgrade, &halted),
            upgrade_exceptions: exceptions,
            triggers,
            remove: self.find(name, &Action::Remove, &live),
            conditions: unit.conditions(),
        }
    }

    /// Returns the unit that conflicts with `name` and runs after the upgrade from `before`, if an
    /// install too runs that one and leaves this one off.
    fn successor(&mut self, name: &str, before: &State, nodes: &Nodes) -> Option<String> {
        let is_off = |it: &UnitState| !it.running && !it.enabled;
        if !nodes.with_new.is_certainly(name, is_off) {
            return None;
        }
        let upgraded = self.run(&self.upgrade(), before);
        let states = [&nodes.with_new, &upgraded.0];
        let mut others = self.dpkg.systemd.catalog.conflicts(name).into_iter();
        let runs = |other: &&String| {
            states
                .iter()
                .all(|state| state.is_certainly(other, |it| it.running))
        };
        others.find(runs).cloned()
    }

    fn upgrade(&self) -> Action {
        Action::Upgrade(self.dpkg.old.package.version.clone())
    }

    /// Returns a label and an upgrade from each side of every version that the scripts compare
    /// against, newest first.
    fn older_versions(&self) -> Result<Vec<(String, Action)>> {
        let present = &self.dpkg.new.package.version;
        let is_past = |it: &&String| compare_versions(it, present).is_some_and(Ordering::is_le);
        let mut marks: Vec<_> = self.seen.versions.iter().filter(is_past).collect();
        ensure!(
            marks.len() <= MAX_VERSIONS,
            "its scripts compare more than {MAX_VERSIONS} versions"
        );
        marks.sort_by(|a, b| compare_versions(b, a).unwrap_or(Ordering::Equal));
        let sides = |mark: &String| {
            [("from", ""), ("from before", "~")].map(|(when, suffix)| {
                let action = Action::Upgrade(format!("{mark}{suffix}"));
                (format!("{when} {mark}"), action)
            })
        };
        Ok(marks.into_iter().flat_map(sides).collect())
    }

    /// Returns the node after the operator has started or stopped the unit, and perhaps enabled or
    /// disabled it.
    fn prepare(&self, name: &str, from: &State, running: bool, enabled: Option<bool>) -> State {
        let mut state = from.clone();
        if state.units[name].is_empty() {
            // The effect of the install is unknown, but that of the other actions may still be known.
            state.set_unit(name, any_state());
        }
        state.change_unit(name, |it| {
            (it.masked, it.masked_by_hand) = (false, false);
            it.enabled = enabled.unwrap_or(it.enabled);
            it.linked = it.linked.map(|linked| enabled.unwrap_or(linked));
        });
        let job = if running { Job::Start } else { Job::Stop };
        self.dpkg.systemd.submit_job(name, job, &mut state);
        state.change_unit(name, |it| it.running = running);
        at_rest(state)
    }

    fn find(&mut self, name: &str, action: &Action, before: &State) -> Finding {
        let was_running = before.units[name].iter().any(|it| it.running);
        let (after, trace) = &*self.run(action, before);
        let mut steps = trace.steps.get(name).cloned().unwrap_or_default();
        if after.units[name].is_empty() {
            steps.extend_from_slice(&trace.blinding);
        }
        Finding::new(was_running, &after.units[name], steps)
    }

    fn run(&mut self, action: &Action, before: &State) -> Rc<(State, Trace)> {
        if let Some((_, result)) = self.first_runs.get(action).filter(|it| it.0 == *before) {
            return result.clone();
        }
        let (after, mut trace) = self.dpkg.run(action, before.clone());
        self.seen.hidden.append(&mut trace.hidden);
        self.seen.unknown_units.append(&mut trace.unknown_units);
        self.seen.versions.append(&mut trace.versions);
        self.seen.reaches_other_manager |= trace.reaches_other_manager;
        let result = Rc::new((after, trace));
        let first = self.first_runs.entry(action.clone());
        first.or_insert_with(|| (before.clone(), result.clone()));
        result
    }
}

/// Forgets what has happened to the units so far.
fn at_rest(mut state: State) -> State {
    let was = History::default();
    for all in Rc::make_mut(&mut state.units).values_mut() {
        *all = all.iter().map(|it| UnitState { was, ..*it }).collect();
    }
    state
}
