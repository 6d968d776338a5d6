//! Describes all that may be true at one point of a script. Where paths meet, their states are
//! joined.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// This holds the shell's variables. Under names that no variable can have, it also holds
    /// functions, options, streams and the files that the scripts have changed.
    values: Rc<BTreeMap<Rc<str>, Value>>,
    /// The positional parameters become `None` once they differ between paths.
    pub arguments: Option<Rc<[Field]>>,
    pub units: Rc<BTreeMap<String, UnitStates>>,
    /// This is true once a sourced file may have set any variable.
    pub has_sourced: bool,
}

/// A value is the set of texts that something may be, where `None` means unset or absent.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    OneOf(Rc<BTreeSet<Option<String>>>),
    Unknown,
}

/// A field is an argument of a command, after expansion.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Known(String),
    Unknown,
    /// This stands for any number of arguments, or none.
    Several,
}

/// A unit is in one of these states. An empty set means that anything may have happened to it.
pub type UnitStates = BTreeSet<UnitState>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitState {
    pub running: bool,
    pub enabled: bool,
    pub masked: bool,
    /// deb-systemd-helper lifts only its own mask.
    pub masked_by_hand: bool,
    /// deb-systemd-helper has a record of the unit.
    pub recorded: bool,
    /// This says whether the unit's rc.d links start it, and is `None` if it has no links.
    pub linked: Option<bool>,
    pub was: History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct History {
    pub started: bool,
    pub stopped: bool,
    pub restarted: bool,
    pub reloaded: bool,
}

/// A command ends in one of these ways. In each, `true` means success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Status(bool),
    Return(bool),
    Exit(bool),
    Break,
    Continue,
}

/// Each way in which a command can end has the state that it leaves.
#[derive(Debug, Default)]
pub struct Ends(BTreeMap<End, State>);

pub const INPUT: &str = "<input>";
pub const OUTPUT: &str = "<output>";
pub const ERREXIT: &str = "<errexit>";
pub const TRAP: &str = "<trap>";
/// This has the triggers that the postinst has set off. Like a file, it outlasts a subshell.
pub const TRIGGERS: &str = "/<triggers>";
const BLANKS: &str = " \t\n";
const MAX_CHOICES: usize = 8;
const LONGEST_TEXT: usize = 1 << 15;

impl Value {
    pub fn exactly(text: Option<String>) -> Self {
        match text {
            Some(text) if text.len() > LONGEST_TEXT => Self::Unknown,
            text => Self::OneOf(Rc::new([text].into())),
        }
    }

    pub fn unset() -> Self {
        Self::exactly(None)
    }

    pub fn text(text: &str) -> Self {
        Self::exactly(Some(text.to_owned()))
    }

    pub fn if_known(text: Option<String>) -> Self {
        text.map_or(Self::Unknown, |text| Self::exactly(Some(text)))
    }

    /// Returns the only possibility, if there is just one.
    pub fn certain(&self) -> Option<Option<&str>> {
        match self {
            Self::OneOf(choices) if choices.len() == 1 => choices.first().map(Option::as_deref),
            _ => None,
        }
    }

    /// Returns the text of a value that is certain and is set.
    pub fn known(&self) -> Option<&str> {
        self.certain().flatten()
    }

    pub fn join(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::OneOf(a), Self::OneOf(b)) if a.union(b).count() <= MAX_CHOICES => {
                Self::OneOf(Rc::new(a.union(b).cloned().collect()))
            }
            _ => Self::Unknown,
        }
    }
}

impl Field {
    pub fn known(&self) -> Option<&str> {
        match self {
            Self::Known(text) => Some(text),
            _ => None,
        }
    }
}

impl State {
    pub fn get(&self, name: &str) -> Value {
        let default = || match name.chars().next() {
            _ if name == "IFS" => Value::text(BLANKS),
            _ if name == "DPKG_ROOT" || name == TRAP || name == ERREXIT => Value::unset(),
            // By custom, only names in capitals come from the environment.
            Some('a'..='z' | '_') if !self.has_sourced => Value::unset(),
            Some('(') => Value::unset(),
            _ => Value::Unknown,
        };
        self.values.get(name).cloned().unwrap_or_else(default)
    }

    /// Returns the positional parameters, if their number is known.
    pub fn counted_arguments(&self) -> Option<&[Field]> {
        let all = self.arguments.as_deref()?;
        (!all.contains(&Field::Several)).then_some(all)
    }

    pub fn splits_at_blanks(&self) -> bool {
        matches!(self.get("IFS").certain(), Some(None | Some(BLANKS)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: Value) {
        if self.values.get(name) != Some(&value) {
            Rc::make_mut(&mut self.values).insert(name.into(), value);
        }
    }

    pub fn with(mut self, name: &str, value: Value) -> Self {
        self.set(name, value);
        self
    }

    pub fn keep(&mut self, wanted: impl Fn(&str) -> bool) {
        Rc::make_mut(&mut self.values).retain(|name, _| wanted(name));
    }

    /// Returns false for a unit of which nothing is known.
    pub fn is_certainly(&self, unit: &str, test: impl Fn(&UnitState) -> bool) -> bool {
        let all = self.units.get(unit);
        all.is_some_and(|all| !all.is_empty() && all.iter().all(test))
    }

    pub fn set_unit(&mut self, name: &str, unit_states: UnitStates) {
        if self.units.get(name) != Some(&unit_states) {
            Rc::make_mut(&mut self.units).insert(name.to_owned(), unit_states);
        }
    }

    pub fn change_unit(&mut self, name: &str, change: impl Fn(&mut UnitState)) {
        if let Some(all) = Rc::make_mut(&mut self.units).get_mut(name) {
            let mut changed = Vec::from_iter(all.iter().copied());
            changed.iter_mut().for_each(change);
            *all = changed.into_iter().collect();
        }
    }

    /// Appends to the standard output. `None` makes the whole output unknown.
    pub fn print(&mut self, text: Option<&str>) {
        let before = self.get(OUTPUT);
        if before != Value::Unknown {
            let both = before.known().zip(text);
            let both = both.map(|(a, b)| format!("{a}{b}"));
            self.set(OUTPUT, Value::if_known(both));
        }
    }

    /// Returns the state after a subshell, which can change only units, files and the two streams.
    pub fn leave_subshell(mut self, outer: &Self) -> Self {
        let shared = |name: &str| name.starts_with('/') || name == INPUT || name == OUTPUT;
        self.keep(shared);
        let own = outer.values.iter().filter(|(name, _)| !shared(name));
        Rc::make_mut(&mut self.values)
            .extend(own.map(|(name, value)| (name.clone(), value.clone())));
        Self {
            arguments: outer.arguments.clone(),
            has_sourced: outer.has_sourced,
            ..self
        }
    }

    /// Returns roughly how much fuel a copy of the state costs.
    pub fn size(&self) -> usize {
        self.values.len() + self.units.len() / 4
    }

    pub fn join(mut self, other: &Self) -> Self {
        if !Rc::ptr_eq(&self.values, &other.values) {
            let names = self.values.keys().chain(other.values.keys());
            let joined = names.map(|name| (name.clone(), self.get(name).join(&other.get(name))));
            self.values = Rc::new(joined.collect());
        }
        if !Rc::ptr_eq(&self.units, &other.units) && self.units != other.units {
            for (mine, theirs) in Rc::make_mut(&mut self.units)
                .values_mut()
                .zip(other.units.values())
            {
                if theirs.is_empty() {
                    mine.clear();
                } else if !mine.is_empty() {
                    mine.extend(theirs);
                }
            }
        }
        self.arguments
            .take_if(|mine| Some(&*mine) != other.arguments.as_ref());
        self.has_sourced |= other.has_sourced;
        self
    }
}

impl Ends {
    pub fn of(end: End, state: State) -> Self {
        Self([(end, state)].into())
    }

    pub fn success(state: State) -> Self {
        Self::of(End::Status(true), state)
    }

    /// Ends with `success`, or in both ways if that is `None`.
    pub fn status(success: Option<bool>, state: State) -> Self {
        let possible = [true, false].into_iter().filter(|&it| success != Some(!it));
        let ends = possible.map(|it| (End::Status(it), state.clone()));
        Self(ends.collect())
    }

    /// Ends in success and in failure, having printed anything.
    pub fn unknown(mut state: State) -> Self {
        state.print(None);
        Self::status(None, state)
    }

    pub fn add(&mut self, end: End, state: impl Into<Option<State>>) {
        if let Some(state) = state.into() {
            let joined = match self.0.remove(&end) {
                Some(other) => other.join(&state),
                None => state,
            };
            self.0.insert(end, joined);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (end, state) in other.0 {
            self.add(end, state);
        }
    }

    /// Removes these ends, and joins their states.
    pub fn take(&mut self, ends: &[End]) -> Option<State> {
        ends.iter()
            .filter_map(|end| self.0.remove(end))
            .reduce(|a, b| a.join(&b))
    }

    pub fn take_status(&mut self, success: bool) -> Option<State> {
        self.take(&[End::Status(success)])
    }

    pub fn take_either(&mut self) -> Option<State> {
        self.take(&[End::Status(true), End::Status(false)])
    }

    pub fn into_states(self) -> impl Iterator<Item = (End, State)> {
        self.0.into_iter()
    }

    pub fn map(self, mut change: impl FnMut(End, State) -> (End, State)) -> Self {
        let mut changed = Self::default();
        for (end, state) in self.0 {
            let (end, state) = change(end, state);
            changed.add(end, state);
        }
        changed
    }
}

/// Returns the name under which a state holds a function.
pub fn function_key(name: &str) -> String {
    format!("(){name}")
}
