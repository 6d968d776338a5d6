//! Interprets the commands that change the shell itself.

use super::Shell;
use super::syntax::is_name;
use crate::package::inspect::archive::canonical;
use crate::package::inspect::is_listed;
use crate::package::inspect::state::{
    ERREXIT, End, Ends, Field, INPUT, State, TRAP, Value, function_key,
};

/// These libraries only define functions, so sourcing them touches no unit.
const LIBRARIES: &str =
    "/usr/share/debconf/confmodule /usr/lib/lsb/init-functions /usr/lib/init/vars.sh";

impl Shell<'_> {
    pub(super) fn builtin(&mut self, fields: &[Field], mut state: State) -> Ends {
        let Some((Field::Known(name), arguments)) = fields.split_first() else {
            return self.skip(None, "runs a command whose name is not known", "", state);
        };
        let known: Option<Vec<_>> = arguments.iter().map(Field::known).collect();
        match (name.as_str(), known.as_deref()) {
            (":" | "true" | "umask" | "hash", _) => Ends::success(state),
            ("false", _) => Ends::status(Some(false), state),
            ("exit" | "return", status) => {
                let success = status
                    .and_then(|it| it.first()?.parse::<u8>().ok())
                    .map(|it| it == 0);
                let leave = |end| match name.as_str() {
                    "exit" => End::Exit(end == End::Status(true)),
                    _ => End::Return(end == End::Status(true)),
                };
                Ends::status(success, state).map(|end, state| (leave(end), state))
            }
            ("break" | "continue", _) if !self.looping => Ends::success(state),
            ("break", Some([] | ["1"])) => Ends::of(End::Break, state),
            ("continue", Some([] | ["1"])) => Ends::of(End::Continue, state),
            ("shift", words) => shift(words, state),
            ("set", _) => set(arguments, state),
            ("local" | "export" | "readonly", Some(words)) => {
                self.declare(name == "local", words, state)
            }
            ("unset", Some(names)) if names.iter().all(|it| is_name(it) || *it == "-v") => {
                names
                    .iter()
                    .for_each(|name| state.set(name, Value::unset()));
                Ends::success(state)
            }
            ("read", Some(words)) => read(words, state),
            ("unset", Some(["-f", names @ ..])) => {
                for name in names {
                    state.set(&function_key(name), Value::unset());
                }
                Ends::success(state)
            }
            // These set variables whose names are not known here, and run nothing.
            ("local" | "export" | "readonly" | "unset", _) => {
                Ends::success(forget_variables(state))
            }
            ("read" | "getopts", _) => {
                Ends::status(None, forget_variables(state).with(INPUT, Value::Unknown))
            }
            ("ulimit" | "times", _) => Ends::unknown(state),
            ("eval", Some(words)) => self.evaluate(&words.join(" "), state),
            ("trap", Some([handler, signals @ ..])) => {
                if signals.iter().any(|it| is_listed("0 EXIT exit", it)) {
                    let handler = (*handler != "-").then(|| (*handler).to_owned());
                    state.set(TRAP, Value::exactly(handler));
                }
                Ends::success(state)
            }
            ("." | "source", Some([path, ..])) => self.source(Some(path), state),
            ("command", Some(["-v" | "-V", program])) | ("which" | "type", Some([program])) => {
                let (found, text) = self.find_program(program, &state);
                state.print(text.filter(|_| name != "type").as_deref());
                Ends::status(found, state)
            }
            ("command", _) if arguments.first() == Some(&Field::Known("-v".into())) => {
                self.program("which", arguments, state)
            }
            ("." | "source", _) => self.source(None, state),
            ("exec" | "command" | "env", _) if !arguments.is_empty() => {
                let words = arguments.iter().map_while(Field::known);
                let settings = words.take_while(|it| name == "env" && it.contains('='));
                let rest = &arguments[settings.count()..];
                if matches!(rest, [Field::Known(it), ..] if is_listed("exec command env", it)) {
                    return self.program(name, arguments, state);
                }
                self.builtin(rest, state).map(|end, state| match end {
                    End::Status(success) if name == "exec" => (End::Exit(success), state),
                    _ => (end, state),
                })
            }
            _ => self.program(name, arguments, state),
        }
    }

    /// Declares variables. Each word is `name`, `name=value`, or `name?` for a value that is not
    /// known.
    fn declare(&mut self, is_local: bool, words: &[&str], mut state: State) -> Ends {
        for word in words {
            let (name, value) = match (word.split_once('='), word.strip_suffix('?')) {
                (Some((name, text)), _) => (name, Value::text(text)),
                (None, Some(name)) => (name, Value::Unknown),
                // dash inherits the outer value, and bash does not.
                _ if is_local && state.get(word).certain() != Some(None) => (*word, Value::Unknown),
                _ => (*word, state.get(word)),
            };
            if !is_name(name) {
                continue;
            }
            if is_local {
                self.make_local(name, &mut state);
            }
            state.set(name, value);
        }
        Ends::success(state)
    }

    fn source(&mut self, path: Option<&str>, mut state: State) -> Ends {
        let file = path.map(canonical).unwrap_or_default();
        if is_listed(LIBRARIES, &file) {
            return Ends::success(state);
        }
        state.has_sourced = true;
        // A file of settings is there to override the script's own.
        if file.starts_with("/etc/") || file.ends_with("/os-release") {
            state = forget_variables(state);
        }
        if file.starts_with("/etc/default/") || file.ends_with("/os-release") {
            return Ends::success(state);
        }
        let why = format!("reads commands from {}", path.unwrap_or("a file"));
        self.skip(path, &why, "", state)
    }
}

fn forget_variables(mut state: State) -> State {
    state.keep(|name| !is_name(name) || name.starts_with("DPKG_") || name == "IFS");
    state.has_sourced = true;
    state
}

fn set(mut rest: &[Field], mut state: State) -> Ends {
    while let [Field::Known(option), others @ ..] = rest
        && option.starts_with(['-', '+'])
    {
        rest = others;
        if option == "--" {
            state.arguments = Some(rest.into());
            return Ends::success(state);
        }
        let long = option
            .ends_with('o')
            .then(|| rest.split_off_first()?.known());
        if option.contains('e') || long == Some(Some("errexit")) {
            let is_on = option.starts_with('-');
            state.set(ERREXIT, Value::exactly(is_on.then(String::new)));
        }
    }
    if !rest.is_empty() {
        state.arguments = Some(rest.into());
    }
    Ends::success(state)
}

fn shift(words: Option<&[&str]>, mut state: State) -> Ends {
    let count = words.and_then(|it| it.first().unwrap_or(&"1").parse::<usize>().ok());
    let counted = state.counted_arguments();
    let rest = counted
        .zip(count)
        .map(|(all, count)| all.get(count..).map(Into::into));
    let mut ends = Ends::default();
    // With too few arguments dash exits, and bash only fails.
    if !matches!(rest, Some(Some(_))) {
        ends.add(End::Exit(false), state.clone());
        ends.add(End::Status(false), state.clone());
    }
    if rest != Some(None) {
        state.arguments = rest.flatten();
        ends.add(End::Status(true), state);
    }
    ends
}

fn read(words: &[&str], mut state: State) -> Ends {
    let input = state.get(INPUT);
    let text = input
        .known()
        .filter(|text| state.splits_at_blanks() && !text.contains('\\'));
    if let (["-r", name] | [name], Some(text)) = (words, text)
        && is_name(name)
    {
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        state.set(name, Value::text(line.trim_matches([' ', '\t'])));
        return Ends::status(
            Some(text.contains('\n')),
            state.with(INPUT, Value::text(rest)),
        );
    }
    for name in words.iter().filter(|word| is_name(word)).chain([&INPUT]) {
        state.set(name, Value::Unknown);
    }
    Ends::status(None, state)
}
