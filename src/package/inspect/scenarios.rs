//! Runs the scripts in each scenario that the report has for a unit.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::catalog::{Origin, is_template};
use super::compare_versions;
use super::dpkg::{Action, Dpkg};
use super::report::{Case, Effect, Finding, UnitReport};
use super::shell::{Step, Trace};
use super::state::{History, State, UnitState};
use super::systemd::{self, Job};

/// This collects what the scenarios show for one set of known units.
pub struct Scenarios<'a> {
    pub dpkg: Dpkg<'a>,
    pub hidden: Vec<Step>,
    pub unknown_units: BTreeSet<String>,
    pub versions: BTreeSet<String>,
}

const MAX_CASES: usize = 64;

impl Scenarios<'_> {
    pub fn units(&mut self, any_older: bool) -> Result<Vec<UnitReport>> {
        let (new, old) = (self.dpkg.new.package, self.dpkg.old.package);
        let units = self.dpkg.systemd.catalog.units.clone();
        let mut bare = State::default();
        bare.units = Rc::new(
            units
                .iter()
                .map(|(name, unit)| (name.clone(), systemd::before_install(unit)))
                .collect(),
        );
        let installed_old = self.run(Action::InstallOld, bare.clone()).0;
        let installed = self.run(Action::Install, bare.clone()).0;
        // These runs find the hidden lines, unknown units and compared versions even in a package
        // with no unit.
        self.run(Action::Upgrade(&old.version), installed_old.clone());
        self.run(Action::Remove, installed.clone());
        for trigger in new.interests() {
            self.run(Action::Trigger(trigger), installed.clone());
        }
        let older = if any_older && self.dpkg.fuel > 0 {
            self.older_versions()?
        } else {
            Vec::new()
        };

        let mut reports = Vec::new();
        for (name, unit) in &units {
            // With no fuel left, each further case would only say "unknown" again.
            let (older, interests) = if self.dpkg.fuel > 0 {
                (&older[..], new.interests())
            } else {
                (&[][..], Vec::new())
            };
            let runs = !unit.exits_when_done();
            let shipped = unit.origin != Origin::OtherPackage;
            let was_enabled = installed_old.units[name]
                .iter()
                .any(|unit_state| unit_state.enabled);
            // Instances and other packages' units are there because someone enabled them.
            let presumed = (!shipped || is_template(name)).then_some(true);
            let before = |scenarios: &Self, from: &State, running, enabled| {
                scenarios.prepare(name, from, running, enabled)
            };
            let (live, live_old) = (
                before(self, &installed, runs, presumed),
                before(self, &installed_old, runs, presumed),
            );

            let upgrade = Action::Upgrade(&old.version);
            let usual = self.find(name, upgrade, live_old.clone());
            let mut left_stopped = usual.effect == Effect::Stopped;
            let mut exceptions = Vec::new();
            if shipped && (unit.is_installable() || unit.origin == Origin::InitScript) {
                let enabled = !presumed.unwrap_or(was_enabled);
                let finding = self.find(
                    name,
                    upgrade,
                    before(self, &installed_old, runs, Some(enabled)),
                );
                if finding.differs(&usual) {
                    exceptions.push(Case {
                        when: format!("if {}", if enabled { "enabled" } else { "disabled" }),
                        finding,
                    });
                }
            }
            let mut newer = usual.clone();
            for (when, version) in older {
                let finding = self.find(name, Action::Upgrade(version), live_old.clone());
                left_stopped |= finding.effect == Effect::Stopped;
                if finding.differs(&newer) {
                    newer = finding.clone();
                    exceptions.push(Case {
                        when: when.clone(),
                        finding,
                    });
                }
            }
            let triggers = interests.into_iter().map(|trigger| Case {
                when: trigger.to_owned(),
                finding: self.find(name, Action::Trigger(trigger), live.clone()),
            });
            let triggers = triggers
                .filter(|case| case.finding.effect != Effect::Untouched)
                .collect();
            let fresh = if shipped {
                bare.clone()
            } else {
                before(self, &bare, true, presumed)
            };
            // A static target runs nothing, and what stops with it has a report of its own.
            let is_empty = name.ends_with(".target") && shipped && !unit.is_installable();
            reports.push(UnitReport {
                name: name.clone(),
                shipped,
                left_stopped: left_stopped && !is_empty,
                install: self.find(name, Action::Install, fresh),
                install_if_stopped: (!shipped).then(|| {
                    self.find(name, Action::Install, before(self, &bare, false, presumed))
                }),
                upgrade: usual,
                upgrade_if_stopped: self.find(
                    name,
                    upgrade,
                    before(self, &installed_old, false, presumed),
                ),
                upgrade_exceptions: exceptions,
                triggers,
                remove: self.find(name, Action::Remove, live),
                conditions: unit.conditions(),
            });
        }
        Ok(reports)
    }

    /// Returns a label and a version on each side of every version that the scripts compare
    /// against, newest first.
    fn older_versions(&mut self) -> Result<Vec<(String, String)>> {
        let present = &self.dpkg.new.package.version;
        let is_past =
            |version: &&String| compare_versions(version, present).is_some_and(Ordering::is_le);
        let mut marks: Vec<_> = self.versions.iter().filter(is_past).cloned().collect();
        ensure!(
            marks.len() <= MAX_CASES,
            "its scripts compare more than {MAX_CASES} versions"
        );
        marks.sort_by(|a, b| compare_versions(b, a).unwrap_or(Ordering::Equal));
        let sides = |mark: String| {
            [
                (format!("from {mark}"), mark.clone()),
                (format!("from before {mark}"), format!("{mark}~")),
            ]
        };
        Ok(marks.into_iter().flat_map(sides).collect())
    }

    /// Returns the node after the operator has started or stopped the unit, and perhaps enabled or
    /// disabled it.
    fn prepare(&self, name: &str, from: &State, running: bool, enabled: Option<bool>) -> State {
        let mut state = from.clone();
        let unit_states = Rc::make_mut(&mut state.units)
            .entry(name.to_owned())
            .or_default();
        if unit_states.is_empty() {
            // The effect of the install is unknown, but that of the other actions may still be
            // known.
            let unit_state = |enabled| UnitState {
                enabled,
                recorded: true,
                ..UnitState::default()
            };
            unit_states.extend([unit_state(false), unit_state(true)]);
        }
        let set = |unit_state: &UnitState| UnitState {
            masked: false,
            masked_by_hand: false,
            enabled: enabled.unwrap_or(unit_state.enabled),
            linked: unit_state.linked.map(|linked| enabled.unwrap_or(linked)),
            ..*unit_state
        };
        *unit_states = unit_states.iter().map(set).collect();
        let job = if running { Job::Start } else { Job::Stop };
        self.dpkg
            .systemd
            .submit(name, &[], &|_| vec![Some(job)], &mut state);
        for (unit, unit_states) in Rc::make_mut(&mut state.units) {
            let settle = |unit_state: &UnitState| UnitState {
                running: if unit == name {
                    running
                } else {
                    unit_state.running
                },
                was: History::default(),
                ..*unit_state
            };
            *unit_states = unit_states.iter().map(settle).collect();
        }
        state
    }

    fn find(&mut self, name: &str, action: Action, before: State) -> Finding {
        let was_running = before.units[name]
            .iter()
            .any(|unit_state| unit_state.running);
        let (after, mut trace) = self.run(action, before);
        let mut steps = trace.steps.remove(name).unwrap_or_default();
        if after.units[name].is_empty() {
            steps.extend(trace.hidden);
        }
        Finding::new(was_running, &after.units[name], steps)
    }

    fn run(&mut self, action: Action, state: State) -> (State, Trace) {
        let (after, mut trace) = self.dpkg.run(action, state);
        for step in &trace.hidden {
            if self.hidden.len() < MAX_CASES && !self.hidden.contains(step) {
                self.hidden.push(step.clone());
            }
        }
        self.unknown_units.append(&mut trace.unknown_units);
        self.versions.append(&mut trace.versions);
        (after, trace)
    }
}
