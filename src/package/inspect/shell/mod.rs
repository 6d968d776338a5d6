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
use super::state::{ERREXIT, End, Ends, Field, INPUT, State, TRAP, Value};
use super::systemd::Systemd;
use syntax::{Command, List};

pub struct Script {
    name: &'static str,
    errexit: bool,
    body: List,
}

/// A step is a line of a script, and what happens there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Step {
    pub script: &'static str,
    pub line: usize,
    pub text: String,
    /// This is the program or the sourced file, if that is why the line was not followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// A trace collects what happened on any path.
#[derive(Debug, Default)]
pub struct Trace {
    /// These commands could start, stop or reload each unit, in this order.
    pub steps: BTreeMap<String, Vec<Step>>,
    /// These lines were not followed.
    pub hidden: BTreeSet<Step>,
    /// These lines made the state of every unit unknown.
    pub blinding: Vec<Step>,
    /// The scripts named these units, which the catalog lacks.
    pub unknown_units: BTreeSet<String>,
    /// The scripts compare against these versions.
    pub versions: BTreeSet<String>,
    /// A command was meant for the systemd that this run does not model.
    pub reaches_other_manager: bool,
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
    /// This is true once the new version's files have replaced the old one's.
    pub is_upgraded: bool,
    pub trace: Trace,
    /// All work uses up fuel, which bounds the time that any package can take.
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
pub const MAX_HIDDEN: usize = 1024;
const MAX_STEPS: usize = 16;

impl Step {
    /// Returns the name by which a maintainer accepts a line that was not followed.
    pub fn name(&self) -> String {
        let place = || format!("{}:{}", self.script, self.line);
        self.program.clone().unwrap_or_else(place)
    }
}

impl Script {
    pub fn new(name: &'static str, text: &str) -> Self {
        let first = text.lines().next().unwrap_or_default();
        let words = first.strip_prefix("#!").unwrap_or("sh").split_whitespace();
        let mut words = words.map(file_name).skip_while(|&word| word == "env");
        let body = match words.next() {
            Some("sh" | "dash" | "bash") if !text.contains(['\0', '\r']) => parser::parse(text, 1),
            _ => parser::unreadable(text, 1),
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
            is_upgraded: false,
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
        state.keep(|name| name.starts_with('/'));
        state.has_sourced = false;
        let fields = arguments.iter().map(|&it| Field::Known(it.into()));
        state.arguments = Some(fields.collect());
        state.set(ERREXIT, Value::exactly(script.errexit.then(String::new)));
        state.set("DPKG_MAINTSCRIPT_NAME", Value::text(script.name));
        state.set("DPKG_MAINTSCRIPT_PACKAGE", Value::text(&self.package.name));
        let successes = [End::Status(true), End::Exit(true), End::Return(true)];
        let after = self.list(&script.body, state.clone()).take(&successes);
        let trap_ends = [End::Status(true), End::Status(false), End::Exit(true)];
        let after = after.and_then(|after| self.exit_trap(after).take(&trap_ends));
        if !self.spend_fuel(16 * state.size()) {
            return self.blind(TOO_LONG, state);
        }
        after.unwrap_or_else(|| self.blind("fails or never ends", state))
    }

    /// Passes over a command that cannot be followed, and lists it. It is taken to leave the units
    /// alone, unless its `text` names a service manager.
    pub fn skip(&mut self, program: Option<&str>, why: &str, text: &str, mut state: State) -> Ends {
        let step = Step {
            program: program.map(shorten),
            ..self.step(why)
        };
        if programs::names_a_manager(text) {
            self.forget_units(step.clone(), &mut state);
        }
        self.list_as_hidden(step);
        Ends::unknown(state.with(INPUT, Value::Unknown))
    }

    /// Marks every unit's state as unknown, and records `why` for the present line.
    pub fn blind(&mut self, why: &str, mut state: State) -> State {
        self.forget_units(self.step(why), &mut state);
        self.list_as_hidden(self.step(why));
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

    /// Ends a command that could do anything to any unit, and records `why`.
    pub fn give_up(&mut self, why: &str, state: State) -> Ends {
        Ends::unknown(self.blind(why, state))
    }

    fn step(&self, text: &str) -> Step {
        Step {
            script: self.script,
            line: self.line,
            text: shorten(text),
            program: None,
        }
    }

    fn list_as_hidden(&mut self, step: Step) {
        if self.trace.hidden.len() <= MAX_HIDDEN {
            self.trace.hidden.insert(step);
        }
    }

    fn forget_units(&mut self, cause: Step, state: &mut State) {
        remember(&mut self.trace.blinding, cause);
        if state.units.values().any(|it| !it.is_empty()) {
            Rc::make_mut(&mut state.units)
                .values_mut()
                .for_each(BTreeSet::clear);
        }
    }

    fn exit_trap(&mut self, state: State) -> Ends {
        let Value::OneOf(handlers) = state.get(TRAP) else {
            return Ends::success(self.blind("sets a trap that cannot be followed", state));
        };
        let mut ends = Ends::default();
        for handler in handlers.iter() {
            let handler = handler.as_deref().unwrap_or_default();
            ends.merge(self.testing(false, |shell| shell.evaluate(handler, state.clone())));
        }
        ends
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn shorten(text: &str) -> String {
    text.chars().take(120).collect()
}

fn remember(steps: &mut Vec<Step>, step: Step) {
    if steps.len() < MAX_STEPS && !steps.contains(&step) {
        steps.push(step);
    }
}
