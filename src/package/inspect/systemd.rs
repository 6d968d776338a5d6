//! Models what a job does to a unit, and to the units that depend on it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::catalog::{Catalog, Origin, Unit, is_template};
use super::state::{State, UnitState, UnitStates};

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

/// These settings tie two units together in ways that are not modelled.
const UNMODELLED: &str = "Upholds UpheldBy OnSuccess PropagatesStopTo StopPropagatedFrom";

impl Systemd {
    pub fn new(catalog: Catalog) -> Self {
        use Job::{Reload, Restart, Start, Stop, TryRestart, Unknown};
        let mut propagations = BTreeMap::<_, Vec<_>>::new();
        let mut add = |from: &str, cause, unit: &str, job, when| {
            let propagation = Propagation {
                unit: unit.to_owned(),
                job,
                when,
            };
            propagations
                .entry((from.to_owned(), cause))
                .or_default()
                .push(propagation);
        };
        let links = |keys: &str| -> BTreeSet<_> {
            keys.split(' ').flat_map(|key| catalog.links(key)).collect()
        };
        for (a, b) in links("Requires Requisite BindsTo PartOf") {
            add(&b, Stop, &a, Stop, When::Always);
            add(&b, Unknown, &a, Unknown, When::Always);
            add(&b, Restart, &a, TryRestart, When::Always);
            if catalog.has_generator && a.contains('@') && !is_template(&b) {
                add(&b, Start, &a, Start, When::Perhaps);
                add(&b, Restart, &a, Start, When::Perhaps);
            }
        }
        for cause in [Start, Restart] {
            for (a, b) in links("Requires BindsTo Wants Sockets") {
                add(&a, cause, &b, Start, When::Always);
            }
            for (a, b) in links("WantedBy RequiredBy") {
                add(&b, cause, &a, Start, When::Enabled);
            }
            for (a, b) in links("Conflicts") {
                add(&a, cause, &b, Stop, When::Always);
                add(&b, cause, &a, Stop, When::Always);
            }
        }
        for (a, b) in links("RequiredBy") {
            add(&a, Stop, &b, Stop, When::Perhaps);
            add(&a, Restart, &b, TryRestart, When::Perhaps);
        }
        for (a, b) in links("PropagatesReloadTo") {
            add(&a, Reload, &b, Reload, When::Always);
        }
        for (a, b) in links("ReloadPropagatedFrom") {
            add(&b, Reload, &a, Reload, When::Always);
        }
        for (a, b) in links(UNMODELLED) {
            for cause in [Start, Stop, Restart] {
                add(&a, cause, &b, Unknown, When::Always);
                add(&b, cause, &a, Unknown, When::Always);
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
        let refusable = self.is_blocked_socket(name, together, state);
        let mut queue = self.apply(name, choose, refusable, state);
        let mut done = BTreeSet::new();
        let mut reached = BTreeSet::from([name.to_owned()]);
        while let Some((cause, job, certain)) = queue.pop() {
            if !done.insert((cause.clone(), job, certain)) {
                continue;
            }
            for propagation in self.propagations.get(&(cause, job)).into_iter().flatten() {
                let choose = |unit_state: &UnitState| match propagation.when {
                    When::Enabled if !unit_state.enabled => vec![None],
                    When::Always | When::Enabled if certain => vec![Some(propagation.job)],
                    _ => vec![Some(propagation.job), None],
                };
                let before = state.units.get(&propagation.unit).cloned();
                queue.extend(self.apply(&propagation.unit, &choose, false, state));
                if state.units.get(&propagation.unit) != before.as_ref() {
                    reached.insert(propagation.unit.clone());
                }
            }
        }
        reached
    }

    /// systemd refuses to start a socket whose service is running.
    fn is_blocked_socket(&self, name: &str, together: &[String], state: &State) -> bool {
        let Some((stem, socket)) = name
            .strip_suffix(".socket")
            .zip(self.catalog.units.get(name))
        else {
            return false;
        };
        let service = self
            .catalog
            .resolve(socket.last("Service").unwrap_or(&format!("{stem}.service")));
        let follows = |job| {
            let mut propagations = self
                .propagations
                .get(&(name.to_owned(), job))
                .into_iter()
                .flatten();
            propagations
                .any(|it| it.unit == service && matches!(it.job, Job::Stop | Job::TryRestart))
        };
        let may_run = |unit_states: &UnitStates| {
            unit_states.is_empty() || unit_states.iter().any(|unit_state| unit_state.running)
        };
        !socket.flag("Accept")
            && !together.contains(&service)
            && !follows(Job::Restart)
            && state.units.get(&service).is_some_and(may_run)
    }

    /// Returns the jobs that ran, each with whether it certainly did.
    fn apply(
        &self,
        name: &str,
        choose: &dyn Fn(&UnitState) -> Vec<Option<Job>>,
        refusable: bool,
        state: &mut State,
    ) -> Vec<(String, Job, bool)> {
        let (Some(unit), Some(before)) = (self.catalog.units.get(name), state.units.get(name))
        else {
            return Vec::new();
        };
        let was_known = !before.is_empty();
        let anything = [false, true].map(|running| UnitState {
            running,
            enabled: true,
            ..UnitState::default()
        });
        let before = if was_known {
            before.clone()
        } else {
            anything.into()
        };
        let (mut after, mut jobs) = (UnitStates::new(), BTreeSet::new());
        for unit_state in before {
            for job in choose(&unit_state) {
                let job = job.and_then(|job| effective(job, unit_state, unit));
                jobs.insert(job);
                after.insert(job.map_or(unit_state, |job| run(job, unit_state, unit)));
                match job {
                    Some(Job::Start) if refusable => after.extend([unit_state]),
                    Some(Job::Restart) if refusable => {
                        after.extend([run(Job::Stop, unit_state, unit)])
                    }
                    _ => {}
                }
            }
        }
        if !was_known || jobs.contains(&Some(Job::Unknown)) {
            after.clear();
        }
        if state.units.get(name) != Some(&after) {
            Rc::make_mut(&mut state.units).insert(name.to_owned(), after);
        }
        let certain = was_known && jobs.len() == 1 && !refusable;
        jobs.into_iter()
            .flatten()
            .map(|job| (name.to_owned(), job, certain))
            .collect()
    }
}

/// Returns the states in which a unit may be before the package is first installed.
pub fn before_install(unit: &Unit) -> UnitStates {
    if unit.origin != Origin::OtherPackage {
        return [UnitState::default()].into();
    }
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
        Job::Unknown | Job::Stop => Some(job),
        _ if unit_state.masked => None,
        Job::TryRestart => unit_state.running.then_some(Job::Restart),
        Job::Reload => (unit_state.running && unit.can_reload() != Some(false)).then_some(job),
        Job::Start | Job::Restart => Some(job),
    }
}

fn run(job: Job, mut unit_state: UnitState, unit: &Unit) -> UnitState {
    match (job, unit_state.running) {
        (Job::Stop, true) => (unit_state.running, unit_state.was.stopped) = (false, true),
        (Job::Restart, true) => unit_state.was.restarted = true,
        (Job::Reload, true) => unit_state.was.reloaded = true,
        (Job::Start | Job::Restart, false) => {
            (unit_state.running, unit_state.was.started) = (!unit.exits_when_done(), true)
        }
        _ => {}
    }
    unit_state
}
