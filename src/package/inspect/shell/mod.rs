//! Follows a maintainer script down every path that it could take, without running it.

mod builtins;
mod expand;
mod flow;
mod functions;
mod parser;
mod programs;
mod services;
mod simple;
mod syntax;
mod test;
mod tools;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::archive::Package;
use super::state::{ERREXIT, End, Field, Outcome, State, TRAP, Value};
use super::systemd::Systemd;
use syntax::{Command, List, Unreadable};

pub struct Script {
    name: &'static str,
    errexit: bool,
    /// An error has the line at which the script cannot be followed, and the reason.
    body: Result<List, (usize, &'static str)>,
}

/// A step is a line of a script, and what happens there.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Step {
    pub script: &'static str,
    pub line: usize,
    pub text: String,
}

/// A trace collects what happened on any path.
#[derive(Debug, Default)]
pub struct Trace {
    /// These commands could start, stop or reload each unit, in this order.
    pub steps: BTreeMap<String, Vec<Step>>,
    /// These lines could have done anything to any unit.
    pub hidden: Vec<Step>,
    /// The scripts named these units, which the catalog lacks.
    pub unknown_units: BTreeSet<String>,
    /// The scripts compare against these versions.
    pub versions: BTreeSet<String>,
}

/// This says which of the package's files are on the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum Unpacked {
    NotYet,
    Wholly,
    Conffiles,
}

pub struct Shell<'a> {
    pub systemd: &'a Systemd,
    pub package: &'a Package,
    pub unpacked: Unpacked,
    pub trace: Trace,
    /// Each step of work uses up fuel, which bounds the time that any package can take.
    pub fuel: usize,
    script: &'static str,
    line: usize,
    depth: usize,
    /// This is true while the status is being tested, which suspends `set -e`.
    tested: bool,
    /// This is true if a loop of the present function encloses the command.
    looping: bool,
    /// A function is a value in the state, which holds an index into this.
    functions: Vec<Rc<Command>>,
    /// Each function being run has made these variables local, on some path.
    locals: Vec<BTreeSet<String>>,
}

pub const TOO_LONG: &str = "is too long or too deep to follow";
const MAX_STEPS: usize = 16;

impl Script {
    pub fn new(name: &'static str, text: &str) -> Self {
        let first = text.lines().next().unwrap_or_default();
        let words = first.strip_prefix("#!").unwrap_or("sh").split_whitespace();
        let mut words = words.map(file_name).skip_while(|&word| word == "env");
        let body = match words.next() {
            Some("sh" | "dash" | "bash") if !text.contains(['\0', '\r']) => parser::parse(text, 1)
                .map_err(|Unreadable(line)| (line, "is not plain POSIX shell")),
            _ => Err((1, "is not a shell script")),
        };
        let errexit = words.any(|word| word.starts_with('-') && word.contains('e'));
        Self {
            name,
            errexit,
            body,
        }
    }
}

impl<'a> Shell<'a> {
    pub fn new(systemd: &'a Systemd, package: &'a Package, fuel: usize) -> Self {
        Self {
            systemd,
            package,
            fuel,
            unpacked: Unpacked::Wholly,
            trace: Trace::default(),
            script: "",
            line: 0,
            depth: 0,
            tested: false,
            looping: false,
            functions: Vec::new(),
            locals: Vec::new(),
        }
    }

    /// Returns the state after those runs of `script` that succeed.
    pub fn run(&mut self, script: &Script, arguments: &[&str], mut state: State) -> State {
        (self.script, self.line) = (script.name, 1);
        let list = match &script.body {
            Ok(list) => list,
            Err((line, why)) => {
                self.line = *line;
                return self.forget_units(why, state);
            }
        };
        state.keep(|name| name.starts_with('/'));
        state.has_sourced = false;
        state.arguments = Some(
            arguments
                .iter()
                .map(|&it| Field::Known(it.into()))
                .collect(),
        );
        state.set(ERREXIT, Value::exactly(script.errexit.then(String::new)));
        state.set("DPKG_MAINTSCRIPT_NAME", Value::text(script.name));
        state.set("DPKG_MAINTSCRIPT_PACKAGE", Value::text(&self.package.name));
        let ends = [End::Status(true), End::Exit(true), End::Return(true)];
        let after = self.list(list, state.clone()).take(&ends);
        let trap_ends = [End::Status(true), End::Status(false), End::Exit(true)];
        let after = after.and_then(|after| self.exit_trap(after).take(&trap_ends));
        if !self.spend_fuel(16 * state.size()) {
            return self.forget_units(TOO_LONG, state);
        }
        after.unwrap_or_else(|| self.forget_units("fails or never ends", state))
    }

    /// Marks every unit's state as unknown, and records `why` for the present line.
    pub fn forget_units(&mut self, why: &str, mut state: State) -> State {
        let step = self.step(why);
        remember(&mut self.trace.hidden, step);
        if state
            .units
            .values()
            .any(|unit_states| !unit_states.is_empty())
        {
            Rc::make_mut(&mut state.units)
                .values_mut()
                .for_each(BTreeSet::clear);
        }
        state
    }

    pub fn note(&mut self, unit: &str, text: &str) {
        let step = self.step(text);
        remember(self.trace.steps.entry(unit.to_owned()).or_default(), step);
    }

    /// Uses up fuel, and returns false once none is left.
    pub fn spend_fuel(&mut self, work: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(work);
        self.fuel > 0
    }

    /// Returns the outcome of a command that could do anything, and records `why`.
    pub fn unknown_outcome(&mut self, why: &str, state: State) -> Outcome {
        let mut state = self.forget_units(why, state);
        state.print(None);
        Outcome::status(None, state)
    }

    fn step(&self, text: &str) -> Step {
        Step {
            script: self.script,
            line: self.line,
            text: text.chars().take(120).collect(),
        }
    }

    fn exit_trap(&mut self, state: State) -> Outcome {
        let Value::OneOf(handlers) = state.get(TRAP) else {
            return Outcome::success(
                self.forget_units("sets a trap that cannot be followed", state),
            );
        };
        let mut outcome = Outcome::default();
        for handler in handlers.iter() {
            let handler = handler.as_deref().unwrap_or_default();
            outcome.merge(self.untested(|shell| shell.evaluate(handler, state.clone())));
        }
        outcome
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn remember(steps: &mut Vec<Step>, step: Step) {
    if steps.len() < MAX_STEPS && !steps.contains(&step) {
        steps.push(step);
    }
}
