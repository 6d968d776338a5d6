//! Interprets function calls, and the local variables that end with them.

use std::collections::BTreeSet;

use super::Shell;
use crate::package::inspect::state::{End, Ends, Field, State, Value};

impl Shell<'_> {
    pub(super) fn call(&mut self, index: usize, arguments: &[Field], mut state: State) -> Ends {
        let outer = state.arguments.replace(arguments.into());
        let body = self.functions[index].clone();
        self.locals.push(BTreeSet::new());
        let level = self.locals.len();
        let ends = self.in_loop(false, |shell| shell.command(&body, state));
        let locals = self.locals.pop().expect("this call pushed a set");
        ends.map(|end, mut state| {
            state.arguments = outer.clone();
            for name in &locals {
                state.set(name, outer_value(name, level, &state));
                for key in keys(name, level) {
                    state.set(&key, Value::unset());
                }
            }
            match end {
                End::Return(success) => (End::Status(success), state),
                _ => (end, state),
            }
        })
    }

    pub(super) fn make_local(&mut self, name: &str, state: &mut State) {
        let level = self.locals.len();
        if let Some(locals) = self.locals.last_mut() {
            locals.insert(name.to_owned());
            let [is_local, shadowed] = keys(name, level);
            state.set(&shadowed, outer_value(name, level, state));
            state.set(&is_local, Value::text(""));
        }
    }
}

/// Returns the two keys under which the state says whether the variable is local to the call, and
/// what value it shadows. Both can differ between paths.
fn keys(name: &str, level: usize) -> [String; 2] {
    ["local", "shadowed"].map(|what| format!("({what} {level}){name}"))
}

/// Returns what the caller would find in the variable.
fn outer_value(name: &str, level: usize, state: &State) -> Value {
    let [is_local, shadowed] = keys(name, level).map(|key| state.get(&key));
    match is_local.certain() {
        Some(None) => state.get(name),
        Some(Some(_)) => shadowed,
        None => shadowed.join(&state.get(name)),
    }
}
