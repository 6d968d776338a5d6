//! Models what a job does to a unit, and to the units that depend on it.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Catalog, Unit, is_template};
use super::state::{State, UnitState, UnitStates};
use Job::{Reload, Restart, Start, Stop, TryRestart, Unknown};
use When::{Always, Enabled, Perhaps};

pub struct Systemd {
    pub catalog: Catalog,
    /// A job on a unit leads to these further jobs.
    propagations: BTreeMap<(String, Job), Vec<Propagation>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Start,
    Stop,
    Restart,
    TryRestart,
    Reload,
    /// The effect of this job is not modelled.
    Unknown,
}

struct Propagation {
    unit: String,
    job: Job,
    when: When,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    Enabled,
    Perhaps,
}

/// With these settings, a job on the unit leads to a job on the unit that it names.
const ONWARD: [(&str, &[Job], Job, When); 6] = [
    (NEEDS, &[Start, Restart], Start, Always),
    ("Conflicts", &[Start, Restart], Stop, Always),
    ("RequiredBy", &[Stop], Stop, Perhaps),
    ("RequiredBy", &[Restart], TryRestart, Perhaps),
    ("PropagatesReloadTo", &[Reload], Reload, Always),
    (UNMODELLED, &[Start, Stop, Restart], Unknown, Always),
];
/// With these, a job on the unit that is named leads to a job on the unit that names it.
const BACKWARD: [(&str, &[Job], Job, When); 7] = [
    (FOLLOWS, &[Stop], Stop, Always),
    (FOLLOWS, &[Restart], TryRestart, Always),
    (FOLLOWS, &[Unknown], Unknown, Always),
    ("WantedBy RequiredBy", &[Start, Restart], Start, Enabled),
    ("Conflicts", &[Start, Restart], Stop, Always),
    ("ReloadPropagatedFrom", &[Reload], Reload, Always),
    (UNMODELLED, &[Start, Stop, Restart], Unknown, Always),
];
const NEEDS: &str = "Requires BindsTo Wants Sockets";
const FOLLOWS: &str = "Requires Requisite BindsTo PartOf";
const UNMODELLED: &str = "Upholds UpheldBy OnSuccess PropagatesStopTo StopPropagatedFrom";

impl Systemd {
    pub fn new(catalog: Catalog) -> Self {
        let mut propagations = BTreeMap::<_, Vec<_>>::new();
        let mut add = |from: &String, causes: &[Job], unit: &String, job, when| {
            for &cause in causes {
                let (unit, all) = (unit.clone(), propagations.entry((from.clone(), cause)));
                all.or_default().push(Propagation { unit, job, when });
            }
        };
        for (keys, causes, job, when) in BACKWARD {
            for (a, b) in &catalog.relations(keys) {
                add(b, causes, a, job, when);
            }
        }
        for (keys, causes, job, when) in ONWARD {
            for (a, b) in &catalog.relations(keys) {
                add(a, causes, b, job, when);
            }
        }
        for (a, b) in &catalog.relations(FOLLOWS) {
            if catalog.has_generator && a.contains('@') && !is_template(b) {
                add(b, &[Start, Restart], a, Start, Perhaps);
            }
        }
        Self {
            catalog,
            propagations,
        }
    }

    /// Returns roughly how much fuel it can cost to follow one job.
    pub fn size(&self) -> usize {
        self.propagations.values().map(Vec::len).sum()
    }

    /// Gives `name` the job that `choose` picks for each of its states, and returns the units
    /// reached.
    ///
    /// `together` are the units of the same command.
    pub fn submit(
        &self,
        name: &str,
        together: &[String],
        choose: &dyn Fn(&UnitState) -> Vec<Option<Job>>,
        state: &mut State,
    ) -> BTreeSet<String> {
        let refusals = self.refusals(name, together, state);
        let allowed = |unit_state: &UnitState| {
            let allow = |job, is_refused| match job {
                Some(Start) if is_refused => None,
                Some(Restart | TryRestart) if is_refused => Some(Stop),
                _ => job,
            };
            let jobs = choose(unit_state).into_iter();
            Vec::from_iter(jobs.flat_map(|job| refusals.iter().map(move |&it| allow(job, it))))
        };
        let mut queue = self.apply(name, &allowed, state);
        let mut done = BTreeSet::new();
        let mut reached = BTreeSet::from([name.to_owned()]);
        while let Some((cause, job, certain)) = queue.pop() {
            if !done.insert((cause.clone(), job, certain)) {
                continue;
            }
            for propagation in self.propagations.get(&(cause, job)).into_iter().flatten() {
                let choose = |unit_state: &UnitState| match propagation.when {
                    Enabled if !unit_state.enabled => vec![None],
                    Always | Enabled if certain => vec![Some(propagation.job)],
                    _ => vec![Some(propagation.job), None],
                };
                let before = state.units.get(&propagation.unit).cloned();
                queue.extend(self.apply(&propagation.unit, &choose, state));
                if state.units.get(&propagation.unit) != before.as_ref() {
                    reached.insert(propagation.unit.clone());
                }
            }
        }
        reached
    }

    /// Gives `name` the same job in each of its states.
    pub fn submit_job(&self, name: &str, job: Job, state: &mut State) {
        self.submit(name, &[], &|_| vec![Some(job)], state);
    }

    /// Returns whether systemd refuses to start `name`, or both answers if that is open. It refuses
    /// a socket whose service runs on.
    fn refusals(&self, name: &str, together: &[String], state: &State) -> BTreeSet<bool> {
        let service = self.catalog.service_of(name).unwrap_or_default();
        let followers = self.propagations.get(&(name.to_owned(), Restart));
        let mut followers = followers.into_iter().flatten();
        let follows = followers.any(|it| it.unit == service && matches!(it.job, Stop | TryRestart));
        match state.units.get(&service) {
            Some(all) if !follows && !together.contains(&service) => match all.len() {
                0 => [false, true].into(),
                _ => all.iter().map(|it| it.running).collect(),
            },
            _ => [false].into(),
        }
    }

    /// Returns the jobs that ran, each with whether it certainly did.
    fn apply(
        &self,
        name: &str,
        choose: &dyn Fn(&UnitState) -> Vec<Option<Job>>,
        state: &mut State,
    ) -> Vec<(String, Job, bool)> {
        let (Some(unit), Some(before)) = (self.catalog.units.get(name), state.units.get(name))
        else {
            return Vec::new();
        };
        let was_known = !before.is_empty();
        let before = if was_known {
            before.clone()
        } else {
            any_state()
        };
        let (mut after, mut jobs) = (UnitStates::new(), BTreeSet::new());
        for unit_state in before {
            for job in choose(&unit_state) {
                let job = job.and_then(|job| effective(job, unit_state, unit));
                jobs.insert(job);
                after.insert(job.map_or(unit_state, |job| run(job, unit_state, unit)));
            }
        }
        if !was_known || jobs.contains(&Some(Unknown)) {
            after.clear();
        }
        state.set_unit(name, after);
        let certain = was_known && jobs.len() == 1;
        jobs.into_iter()
            .flatten()
            .map(|job| (name.to_owned(), job, certain))
            .collect()
    }
}

/// Returns the states in which a unit may be if nothing is known of it.
pub fn any_state() -> UnitStates {
    let both = [false, true];
    let unit_state = |running, enabled| UnitState {
        running,
        enabled,
        recorded: true,
        ..UnitState::default()
    };
    both.into_iter()
        .flat_map(|running| both.map(|enabled| unit_state(running, enabled)))
        .collect()
}

fn effective(job: Job, unit_state: UnitState, unit: &Unit) -> Option<Job> {
    match job {
        Unknown | Stop => Some(job),
        _ if unit_state.masked => None,
        TryRestart => unit_state.running.then_some(Restart),
        Reload => (unit_state.running && unit.can_reload() != Some(false)).then_some(job),
        Start | Restart => Some(job),
    }
}

fn run(job: Job, mut unit_state: UnitState, unit: &Unit) -> UnitState {
    match (job, unit_state.running) {
        (Stop, true) => (unit_state.running, unit_state.was.stopped) = (false, true),
        (Restart, true) => unit_state.was.restarted = true,
        (Reload, true) => unit_state.was.reloaded = true,
        (Start | Restart, false) => {
            (unit_state.running, unit_state.was.started) = (!unit.exits_when_done(), true)
        }
        _ => {}
    }
    unit_state
}
