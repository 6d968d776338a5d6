//! Interprets lists, pipelines, branches and loops.

use std::mem::replace;
use std::rc::Rc;

use super::expand::{Expanded, Undecided, matches};
use super::syntax::{Chain, Command, Kind, List, Pipeline, Word};
use super::{Shell, TOO_LONG, parser};
use crate::package::inspect::state::{
    ERREXIT, End, Ends, Field, INPUT, OUTPUT, State, TRAP, Value, function_key,
};

const MAX_DEPTH: usize = 64;
/// After this many rounds of a loop the states are joined, so that the loop reaches a fixed point.
const MAX_EXACT_ROUNDS: usize = 300;
const NEXT_ROUND: [End; 3] = [End::Status(true), End::Status(false), End::Continue];

impl Shell<'_> {
    pub(super) fn list(&mut self, list: &List, state: State) -> Ends {
        let mut ends = Ends::success(state);
        for chain in list {
            let Some(state) = ends.take_either() else {
                break;
            };
            if self.fuel == 0 {
                ends.merge(self.give_up(TOO_LONG, state));
                break;
            }
            if chain.background {
                let mut job = self.subshell(state, |shell, state| shell.chain(chain, state));
                ends.add(End::Status(true), job.take_either());
            } else {
                ends.merge(self.chain(chain, state));
            }
        }
        ends
    }

    pub(super) fn evaluate(&mut self, text: &str, state: State) -> Ends {
        self.spend_fuel(text.len());
        self.list(&parser::parse(text, self.line), state)
    }

    pub(super) fn subshell(
        &mut self,
        state: State,
        run: impl FnOnce(&mut Self, State) -> Ends,
    ) -> Ends {
        let inner = run(self, state.clone().with(TRAP, Value::unset()));
        let mut ends = Ends::default();
        for (end, after) in inner.into_states() {
            let success = !matches!(
                end,
                End::Status(false) | End::Return(false) | End::Exit(false)
            );
            ends.merge(self.exit_trap(after).map(|end, after| {
                let success = end == End::Exit(true) || success && end != End::Exit(false);
                (End::Status(success), after.leave_subshell(&state))
            }));
        }
        ends
    }

    pub(super) fn command(&mut self, command: &Command, state: State) -> Ends {
        self.line = command.line;
        if !self.spend_fuel(16 + state.size()) || self.depth >= MAX_DEPTH {
            return self.give_up(TOO_LONG, state);
        }
        self.depth += 1;
        let ends = self.decided(command, state);
        self.depth -= 1;
        ends
    }

    /// Runs the command once for each possible value of a variable that it uses.
    fn decided(&mut self, command: &Command, state: State) -> Ends {
        let Undecided(name, choices) = match self.redirected(command, state.clone()) {
            Ok(ends) => return ends,
            Err(undecided) => undecided,
        };
        let mut ends = Ends::default();
        // A value that the command itself makes uncertain would come back for ever.
        if state.get(&name) != Value::OneOf(choices.clone()) {
            return self.give_up("uses a value that cannot be followed", state);
        }
        for choice in choices.iter() {
            let chosen = state.clone().with(&name, Value::exactly(choice.clone()));
            ends.merge(self.command(command, chosen));
        }
        ends
    }

    pub(super) fn kind(&mut self, kind: &Kind, mut state: State) -> Expanded<Ends> {
        Ok(match kind {
            Kind::Simple { assignments, words } => self.simple(assignments, words, state)?,
            Kind::Group(list) => self.list(list, state),
            Kind::Subshell(list) => self.subshell(state, |shell, state| shell.list(list, state)),
            Kind::If {
                branches,
                otherwise,
            } => self.conditional(branches, otherwise, state),
            Kind::Loop {
                until,
                condition,
                body,
            } => self.in_loop(true, |shell| {
                shell.repeat(body, state, |shell, state| {
                    let tested = shell.testing(true, |shell| shell.list(condition, state));
                    if *until { negate(tested) } else { tested }
                })
            }),
            Kind::For {
                variable,
                words,
                body,
            } => {
                let fields = self.fields(words, &mut state)?;
                self.in_loop(true, |shell| shell.iterate(variable, &fields, body, state))
            }
            Kind::Case { subject, arms } => self.select(subject, arms, state)?,
            Kind::Unreadable(text) => {
                self.spend_fuel(text.len());
                self.skip(None, "is not plain POSIX shell", text, state)
            }
            Kind::Function { name, body } => {
                let index = Value::text(&self.functions.len().to_string());
                self.functions.push(Rc::clone(body));
                Ends::success(state.with(&function_key(name), index))
            }
        })
    }

    pub(super) fn in_loop<T>(&mut self, looping: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = replace(&mut self.looping, looping);
        let result = run(self);
        self.looping = outer;
        result
    }

    pub(super) fn testing<T>(&mut self, tested: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = replace(&mut self.tested, tested);
        let result = run(self);
        self.tested = outer;
        result
    }

    fn chain(&mut self, chain: &Chain, state: State) -> Ends {
        let tested = self.tested || !chain.rest.is_empty();
        let mut ends = self.testing(tested, |it| it.pipeline(&chain.first, state));
        for (index, (and, pipeline)) in chain.rest.iter().enumerate() {
            if let Some(state) = ends.take_status(*and) {
                let more = self.tested || index + 1 < chain.rest.len();
                ends.merge(self.testing(more, |it| it.pipeline(pipeline, state)));
            }
        }
        ends
    }

    fn pipeline(&mut self, pipeline: &Pipeline, state: State) -> Ends {
        let tested = self.tested || pipeline.negated;
        let mut ends = self.testing(tested, |shell| match &pipeline.commands[..] {
            [command] => shell.command(command, state),
            commands => shell.piped(commands, state),
        });
        if pipeline.negated {
            return negate(ends);
        }
        // A compound command fails only by what `set -e` has already let pass within it.
        let plain =
            |command: &Command| matches!(command.kind, Kind::Simple { .. } | Kind::Subshell(_));
        if !self.tested
            && (pipeline.commands.len() > 1 || pipeline.commands.iter().all(plain))
            && let Some(failed) = ends.take_status(false)
        {
            let errexit = failed.get(ERREXIT).certain().map(|it| it.is_some());
            let exited = (errexit != Some(false)).then(|| failed.clone());
            ends.add(End::Exit(false), exited);
            let went_on = (errexit != Some(true)).then_some(failed);
            ends.add(End::Status(false), went_on);
        }
        ends
    }

    fn piped(&mut self, commands: &[Command], state: State) -> Ends {
        let (output, mut input) = (state.get(OUTPUT), state.get(INPUT));
        let mut ends = Ends::success(state);
        for (index, command) in commands.iter().enumerate() {
            let Some(mut state) = ends.take_either() else {
                break;
            };
            if index > 0 {
                input = state.get(OUTPUT);
            }
            state.set(INPUT, input.clone());
            state.set(OUTPUT, Value::text(""));
            if index + 1 == commands.len() {
                state.set(OUTPUT, output.clone());
            }
            ends = self.subshell(state, |shell, state| shell.command(command, state));
        }
        ends.map(|end, state| (end, state.with(INPUT, Value::Unknown)))
    }

    fn conditional(
        &mut self,
        branches: &[(List, List)],
        otherwise: &List,
        mut state: State,
    ) -> Ends {
        let mut ends = Ends::default();
        for (condition, body) in branches {
            let mut tested = self.testing(true, |shell| shell.list(condition, state));
            let (passed, failed) = (tested.take_status(true), tested.take_status(false));
            ends.merge(tested);
            if let Some(passed) = passed {
                ends.merge(self.list(body, passed));
            }
            let Some(failed) = failed else { return ends };
            state = failed;
        }
        ends.merge(self.list(otherwise, state));
        ends
    }

    fn repeat(
        &mut self,
        body: &List,
        mut state: State,
        mut test: impl FnMut(&mut Self, State) -> Ends,
    ) -> Ends {
        let mut ends = Ends::default();
        let mut may_fail = false;
        for round in 0.. {
            let mut tested = test(self, state.clone());
            let (passed, failed) = (tested.take_status(true), tested.take_status(false));
            ends.merge(tested);
            ends.add(End::Status(true), failed.clone());
            ends.add(End::Status(false), failed.filter(|_| may_fail));
            let Some(passed) = passed else { break };
            let mut ran = self.list(body, passed);
            let failed = ran.take_status(false);
            let first_failure = failed.is_some() && !replace(&mut may_fail, true);
            ran.add(End::Continue, failed);
            let next = ran.take(&NEXT_ROUND);
            ends.merge(ran);
            let Some(next) = next else { break };
            let next = if round < MAX_EXACT_ROUNDS {
                next
            } else {
                next.join(&state)
            };
            if next == state && !first_failure {
                break;
            }
            if !self.spend_fuel(16 + next.size()) {
                return self.give_up(TOO_LONG, next);
            }
            state = next;
        }
        leave_loop(ends)
    }

    fn iterate(&mut self, variable: &str, fields: &[Field], body: &List, state: State) -> Ends {
        if fields.contains(&Field::Several) {
            return self.repeat(body, state, |_, state| {
                Ends::status(None, state.with(variable, Value::Unknown))
            });
        }
        let mut ends = Ends::success(state);
        for field in fields {
            let Some(state) = ends.take(&NEXT_ROUND) else {
                break;
            };
            if !self.spend_fuel(16 + state.size()) {
                return self.give_up(TOO_LONG, state);
            }
            let value = Value::if_known(field.known().map(str::to_owned));
            ends.merge(self.list(body, state.with(variable, value)));
        }
        leave_loop(ends)
    }

    fn select(
        &mut self,
        subject: &Word,
        arms: &[(Vec<Word>, List)],
        mut state: State,
    ) -> Expanded<Ends> {
        let subject = self.text(subject, &mut state)?;
        let (mut chosen, mut certain) = (Vec::new(), false);
        for (patterns, body) in arms {
            let mut verdicts = Vec::new();
            for pattern in patterns {
                verdicts.push(match (self.pattern(pattern, &mut state)?, &subject) {
                    (Some(pattern), _) if pattern == "*" => Some(true),
                    (Some(pattern), Some(subject))
                        if self.spend_fuel(pattern.len() * subject.len() / 64) =>
                    {
                        matches(&pattern, subject)
                    }
                    _ => None,
                });
            }
            certain = verdicts.contains(&Some(true));
            if certain || verdicts.contains(&None) {
                chosen.push(body);
            }
            if certain {
                break;
            }
        }
        let mut ends = Ends::default();
        for body in chosen {
            ends.merge(self.list(body, state.clone()));
        }
        ends.add(End::Status(true), (!certain).then_some(state));
        Ok(ends)
    }
}

fn negate(ends: Ends) -> Ends {
    ends.map(|end, state| match end {
        End::Status(success) => (End::Status(!success), state),
        _ => (end, state),
    })
}

fn leave_loop(mut ends: Ends) -> Ends {
    let left = ends.take(&[End::Break, End::Continue]);
    ends.add(End::Status(true), left);
    ends
}
