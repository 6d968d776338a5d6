//! Follows a maintainer script down every path that it could take, without running it.

mod builtins;
mod expand;
mod flow;
mod functions;
mod parser;
mod programs;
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

/// A maintainer script.
pub struct Script {
    name: &'static str,
    errexit: bool,
    /// Or why it cannot be followed.
    body: Result<List, (usize, &'static str)>,
}

/// A line of a script, and what happens there.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Step {
    pub script: &'static str,
    pub line: usize,
    pub text: String,
}

/// What was learnt along the way, on any path.
#[derive(Debug, Default)]
pub struct Trail {
    /// The commands that could start, stop or reload each unit, in order.
    pub steps: BTreeMap<String, Vec<Step>>,
    /// What could have done anything to any unit.
    pub hidden: Vec<Step>,
    /// The units that were named and that the catalog lacks.
    pub strangers: BTreeSet<String>,
    /// The versions that scripts compare against.
    pub versions: BTreeSet<String>,
}

/// Which of the package's files are on the disk.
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
    pub trail: Trail,
    /// The work that may still be done. It bounds the time that any package can take.
    pub fuel: usize,
    script: &'static str,
    line: usize,
    depth: usize,
    /// Whether the status is being tested, which suspends `set -e`.
    tested: bool,
    /// Whether a loop of the present function encloses the command.
    looping: bool,
    /// A function is a value in the state, which holds an index into this.
    functions: Vec<Rc<Command>>,
    /// For each function being run, the variables that it has made local on any path.
    locals: Vec<BTreeSet<String>>,
}

pub const TOO_LONG: &str = "is too long or too deep to follow";
const MOST_STEPS: usize = 16;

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
            trail: Trail::default(),
            script: "",
            line: 0,
            depth: 0,
            tested: false,
            looping: false,
            functions: Vec::new(),
            locals: Vec::new(),
        }
    }

    /// The state after the runs of `script` that succeed.
    pub fn run(&mut self, script: &Script, arguments: &[&str], mut state: State) -> State {
        (self.script, self.line) = (script.name, 1);
        let list = match &script.body {
            Ok(list) => list,
            Err((line, why)) => {
                self.line = *line;
                return self.hide(why, state);
            }
        };
        state.keep(|name| name.starts_with('/'));
        state.foggy = false;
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
        if !self.burn(16 * state.size()) {
            return self.hide(TOO_LONG, state);
        }
        after.unwrap_or_else(|| self.hide("fails or never ends", state))
    }

    /// Gives up on knowing anything of any unit.
    pub fn hide(&mut self, why: &str, mut state: State) -> State {
        let step = self.step(why);
        remember(&mut self.trail.hidden, step);
        if state.units.values().any(|fates| !fates.is_empty()) {
            Rc::make_mut(&mut state.units)
                .values_mut()
                .for_each(BTreeSet::clear);
        }
        state
    }

    pub fn note(&mut self, unit: &str, text: &str) {
        let step = self.step(text);
        remember(self.trail.steps.entry(unit.to_owned()).or_default(), step);
    }

    /// False once the fuel has run out.
    pub fn burn(&mut self, work: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(work);
        self.fuel > 0
    }

    pub fn hidden(&mut self, why: &str, state: State) -> Outcome {
        let mut state = self.hide(why, state);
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
            return Outcome::success(self.hide("sets a trap that cannot be followed", state));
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
    if steps.len() < MOST_STEPS && !steps.contains(&step) {
        steps.push(step);
    }
}
