//! What systemd does with a job, to the unit and to those that depend on it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::catalog::{Catalog, Origin, Unit, is_template};
use super::state::{Fate, Fates, State};

pub struct Systemd {
    pub catalog: Catalog,
    /// What a job on a unit leads to.
    sequels: BTreeMap<(String, Job), Vec<Sequel>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Start,
    Stop,
    Restart,
    TryRestart,
    Reload,
    /// Its effect is not modelled.
    Unknown,
}

struct Sequel {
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

/// Settings that tie two units together in ways that are not modelled.
const LOOSE_TIES: [&str; 5] = [
    "Upholds",
    "UpheldBy",
    "OnSuccess",
    "PropagatesStopTo",
    "StopPropagatedFrom",
];

impl Systemd {
    pub fn new(catalog: Catalog) -> Self {
        use Job::{Reload, Restart, Start, Stop, TryRestart, Unknown};
        let mut sequels = BTreeMap::<_, Vec<_>>::new();
        let mut add = |from: &str, cause, unit: &str, job, when| {
            let sequel = Sequel {
                unit: unit.to_owned(),
                job,
                when,
            };
            sequels
                .entry((from.to_owned(), cause))
                .or_default()
                .push(sequel);
        };
        let links = |keys: &[&str]| -> BTreeSet<_> {
            keys.iter().flat_map(|key| catalog.links(key)).collect()
        };
        for (a, b) in links(&["Requires", "Requisite", "BindsTo", "PartOf"]) {
            add(&b, Stop, &a, Stop, When::Always);
            add(&b, Unknown, &a, Unknown, When::Always);
            add(&b, Restart, &a, TryRestart, When::Always);
            if is_template(&a) && !is_template(&b) {
                // A generator may make it want any of the instances.
                add(&b, Start, &a, Start, When::Perhaps);
                add(&b, Restart, &a, Start, When::Perhaps);
            }
        }
        for cause in [Start, Restart] {
            for (a, b) in links(&["Requires", "BindsTo", "Wants"]) {
                add(&a, cause, &b, Start, When::Always);
            }
            for (a, b) in links(&["WantedBy", "RequiredBy"]) {
                add(&b, cause, &a, Start, When::Enabled);
            }
            for (a, b) in links(&["Conflicts"]) {
                add(&a, cause, &b, Stop, When::Always);
                add(&b, cause, &a, Stop, When::Always);
            }
            // A service wants the sockets that it lists.
            for (a, b) in links(&["Sockets"]) {
                add(&a, cause, &b, Start, When::Always);
            }
        }
        for (a, b) in links(&["RequiredBy"]) {
            add(&a, Stop, &b, Stop, When::Perhaps);
            add(&a, Restart, &b, TryRestart, When::Perhaps);
        }
        for (a, b) in links(&["PropagatesReloadTo"]) {
            add(&a, Reload, &b, Reload, When::Always);
        }
        for (a, b) in links(&["ReloadPropagatedFrom"]) {
            add(&b, Reload, &a, Reload, When::Always);
        }
        for (a, b) in links(&LOOSE_TIES) {
            for cause in [Start, Stop, Restart] {
                add(&a, cause, &b, Unknown, When::Always);
                add(&b, cause, &a, Unknown, When::Always);
            }
        }
        Self { catalog, sequels }
    }

    /// About what one job can cost to follow.
    pub fn size(&self) -> usize {
        self.sequels.values().map(Vec::len).sum()
    }

    /// Gives `name` the job that `choose` picks for each of its fates. Returns the units reached.
    ///
    /// `together` are the units of the same command.
    pub fn submit(
        &self,
        name: &str,
        together: &[String],
        choose: &dyn Fn(&Fate) -> Vec<Option<Job>>,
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
            for sequel in self.sequels.get(&(cause, job)).into_iter().flatten() {
                let choose = |fate: &Fate| match sequel.when {
                    When::Enabled if !fate.enabled => vec![None],
                    When::Always | When::Enabled if certain => vec![Some(sequel.job)],
                    _ => vec![Some(sequel.job), None],
                };
                let before = state.units.get(&sequel.unit).cloned();
                queue.extend(self.apply(&sequel.unit, &choose, false, state));
                if state.units.get(&sequel.unit) != before.as_ref() {
                    reached.insert(sequel.unit.clone());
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
            let mut sequels = self
                .sequels
                .get(&(name.to_owned(), job))
                .into_iter()
                .flatten();
            sequels.any(|it| it.unit == service && matches!(it.job, Job::Stop | Job::TryRestart))
        };
        let may_run = |fates: &Fates| fates.is_empty() || fates.iter().any(|fate| fate.running);
        !socket.flag("Accept")
            && !together.contains(&service)
            && !follows(Job::Restart)
            && state.units.get(&service).is_some_and(may_run)
    }

    /// Returns the jobs that ran, each with whether it certainly did.
    fn apply(
        &self,
        name: &str,
        choose: &dyn Fn(&Fate) -> Vec<Option<Job>>,
        refusable: bool,
        state: &mut State,
    ) -> Vec<(String, Job, bool)> {
        let (Some(unit), Some(before)) = (self.catalog.units.get(name), state.units.get(name))
        else {
            return Vec::new();
        };
        let was_known = !before.is_empty();
        let anything = [false, true].map(|running| Fate {
            running,
            enabled: true,
            ..Fate::default()
        });
        let before = if was_known {
            before.clone()
        } else {
            anything.into()
        };
        let (mut after, mut jobs) = (Fates::new(), BTreeSet::new());
        for fate in before {
            for job in choose(&fate) {
                let job = job.and_then(|job| effective(job, fate, unit));
                jobs.insert(job);
                after.insert(job.map_or(fate, |job| run(job, fate, unit)));
                match job {
                    Some(Job::Start) if refusable => after.extend([fate]),
                    Some(Job::Restart) if refusable => after.extend([run(Job::Stop, fate, unit)]),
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

/// The states in which a unit may be before the package is first installed.
pub fn before_install(unit: &Unit) -> Fates {
    if unit.origin != Origin::OtherPackage {
        return [Fate::default()].into();
    }
    let both = [false, true];
    let fate = |running, enabled| Fate {
        running,
        enabled,
        recorded: true,
        ..Fate::default()
    };
    both.into_iter()
        .flat_map(|running| both.map(|enabled| fate(running, enabled)))
        .collect()
}

fn effective(job: Job, fate: Fate, unit: &Unit) -> Option<Job> {
    match job {
        Job::Unknown | Job::Stop => Some(job),
        _ if fate.masked => None,
        Job::TryRestart => fate.running.then_some(Job::Restart),
        Job::Reload => (fate.running && unit.can_reload() != Some(false)).then_some(job),
        Job::Start | Job::Restart => Some(job),
    }
}

fn run(job: Job, mut fate: Fate, unit: &Unit) -> Fate {
    match (job, fate.running) {
        (Job::Stop, true) => (fate.running, fate.was.stopped) = (false, true),
        (Job::Restart, true) => fate.was.restarted = true,
        (Job::Reload, true) => fate.was.reloaded = true,
        (Job::Start | Job::Restart, false) => {
            (fate.running, fate.was.started) = (!unit.is_momentary(), true)
        }
        _ => {}
    }
    fate
}
