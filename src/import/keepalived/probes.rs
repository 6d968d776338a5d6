//! Turns the definition of a tracked script, process or file into a check.

use std::net::{IpAddr, SocketAddr};

use super::globals::duration;
use super::protocol::decimal;
use super::scripts::{self, Account, Command, Scripts};
use super::tree::Statement;
use crate::config::{endpoint, values};
use crate::import::draft::{self, Check, Pace, Test};

#[derive(Clone)]
pub struct Probe {
    /// It has no name and no weight yet.
    pub check: Check,
    /// If this is true, the test is known to change nothing.
    pub only_looks: bool,
    /// The test is a ping of this address.
    pub pings: Option<IpAddr>,
}

/// keepalived hears at once of a change to a link, a process or a file. holdfast polls this often.
const LINK_POLL: f64 = 0.25;
const COMMAND_POLL: f64 = 1.0;
const ONLY_LOOK: [&str; 7] = [
    "pidof",
    "pgrep",
    "ping",
    "ping6",
    "test",
    "nc",
    "pg_isready",
];

impl Probe {
    pub fn link(name: &str, debounce: f64) -> Self {
        Self::native(Test::Link(name.to_owned()), pace(LINK_POLL, debounce))
    }

    pub fn script(definition: &Statement, scripts: &Scripts) -> Option<Self> {
        let statement = definition.get("script")?;
        let (command, rest) = scripts::split(statement)?;
        if !rest.is_empty() {
            statement.restate(
                "keepalived ignores the words after the command, which are outside its quotes",
            );
        }
        let account = match definition.get("user") {
            Some(user) => Account::read(user, &user.arguments(), scripts.redactor)?,
            None => scripts.account.clone(),
        };
        let program = command[0].rsplit('/').next()?;
        if command.iter().any(|it| it.contains("/dev/tcp/"))
            && (program == "sh" || command[0].starts_with('<'))
        {
            statement.change("Debian's /bin/sh has no /dev/tcp, so under keepalived this fails even if the port is open");
        }
        let mut probe = match native(program, &command) {
            Some(test) => {
                statement.carry();
                scripts.review(statement, &command[0], &account);
                let mut probe = Self::native(test, Pace::default());
                account.qualify(&mut probe.check.annotation);
                probe
            }
            None => Self {
                only_looks: ONLY_LOOK.contains(&program)
                    || (["killall", "pkill"].contains(&program) && command.contains(&"-0".into())),
                pings: pinged(program, &command),
                ..Self::command(
                    scripts.command(statement, &command, account)?,
                    Pace::default(),
                )
            },
        };
        let seconds = |text: &str| decimal(text).filter(|it| (0.05..=3600.0).contains(it));
        let count = |text: &str| text.parse().ok().filter(|it: &u32| (1..=1000).contains(it));
        // These defaults are keepalived's, which differ from holdfast's.
        let interval = definition.take("interval", seconds).unwrap_or(1.0);
        let timeout = definition.take("timeout", seconds).unwrap_or(interval);
        probe.check.pace = Pace {
            interval: Some(duration(interval)),
            timeout: Some(duration(timeout)),
            rise: definition.take("rise", count).or(Some(1)),
            fall: definition.take("fall", count).or(Some(1)),
        };
        Some(probe)
    }

    pub fn process(definition: &Statement) -> Option<Self> {
        let named = definition.get("process")?;
        let name = named.words.get(1)?;
        named.carry();
        if named.words.len() > 2 {
            named.change("the process's arguments are not tested");
        }
        let command = if definition.flag("full_command") {
            ["/usr/bin/pgrep", "-f", &format!("^{}( |$)", literal(name))].map(str::to_owned)
        } else {
            // The kernel keeps this much of a process's name.
            if name.len() > 15 || name.contains('/') {
                named.change("without `full_command`, keepalived never finds a path or a name of over 15 bytes");
            }
            let name: String = name.chars().take(15).collect();
            ["/usr/bin/pgrep", "-x", &literal(&name)].map(str::to_owned)
        };
        definition.take("quorum", |text| (text == "1").then_some(()));
        let seconds = |text: &str| decimal(text).filter(|it| (0.0..=900.0).contains(it));
        let delay = definition.take("delay", seconds);
        let delay = definition.take("terminate_delay", seconds).or(delay);
        Self::polled(command.into(), delay.unwrap_or(0.0))
    }

    pub fn file(definition: &Statement) -> Option<Self> {
        let path = definition.take("file", |path| {
            path.starts_with('/').then(|| path.to_owned())
        })?;
        if let Some(initial) = definition.get("init_file")
            && matches!(initial.arguments()[..], [] | ["0"])
        {
            initial.ignore("holdfast does not create the file, and takes a missing one for 0");
        }
        let command = ["/bin/sh", "-c", "! grep -qs '[1-9]' \"$0\"", &path];
        Self::polled(command.map(str::to_owned).into(), 0.0)
    }

    fn native(test: Test, pace: Pace) -> Self {
        Self {
            check: Check::new("", test, pace),
            only_looks: true,
            pings: None,
        }
    }

    fn command(command: Command, pace: Pace) -> Self {
        let (command, annotation) = command.into_draft();
        let mut probe = Self::native(Test::Command(command), pace);
        probe.check.annotation = annotation;
        probe
    }

    /// keepalived looks at these itself, as root.
    fn polled(words: Vec<String>, delay: f64) -> Option<Self> {
        let command = Command {
            words,
            account: Account::of("root"),
            has_placeholder: false,
        };
        scripts::is_allowed(&command.words)
            .then(|| Self::command(command, pace(COMMAND_POLL, delay)))
    }
}

/// Returns the pace of a check that fails once its test has for `delay` seconds.
fn pace(interval: f64, delay: f64) -> Pace {
    Pace {
        interval: Some(duration(interval)),
        timeout: None,
        rise: Some(1),
        fall: Some(((delay / interval).ceil() as u32 + 1).min(1000)),
    }
}

/// Returns holdfast's own test for what a one-line script does.
fn native(program: &str, command: &[String]) -> Option<Test> {
    let arguments: Vec<_> = command[1..]
        .iter()
        .map(String::as_str)
        .filter(|it| !["-q", "--quiet"].contains(it))
        .collect();
    let socket = match (program, &arguments[..]) {
        ("systemctl", ["is-active" | "status", unit]) => {
            return values::service(&service(unit)).ok().map(Test::Unit);
        }
        ("bash" | "sh", ["-c", text]) => tcp(text)?,
        (_, []) => match tcp(&command[0]) {
            Some(socket) => socket,
            None => return exists(command[0].strip_prefix('<')?.trim()),
        },
        _ => return None,
    };
    endpoint::socket(&socket.to_string()).ok().map(Test::Tcp)
}

fn exists(path: &str) -> Option<Test> {
    let words = Vec::from(["/usr/bin/test", "-e", path].map(str::to_owned));
    let account = None;
    scripts::is_allowed(&words).then_some(Test::Command(draft::Command { words, account }))
}

/// Returns the unit that systemctl takes `name` for.
pub fn service(name: &str) -> String {
    match name.contains('.') {
        true => name.to_owned(),
        false => format!("{name}.service"),
    }
}

fn tcp(text: &str) -> Option<SocketAddr> {
    let rest = text.strip_prefix('<')?.trim().strip_prefix("/dev/tcp/")?;
    let (host, port) = rest.split_once('/')?;
    let host = if host == "localhost" {
        "127.0.0.1"
    } else {
        host
    };
    Some(SocketAddr::new(host.parse().ok()?, port.parse().ok()?))
}

/// Returns the address of a ping that has only options for how long it tries.
fn pinged(program: &str, command: &[String]) -> Option<IpAddr> {
    let is_plain = |word: &&String| {
        let option = word.trim_end_matches(|c: char| c.is_ascii_digit());
        ["", "-c", "-w", "-W", "-q", "-n"].contains(&option)
    };
    match Vec::from_iter(command[1..].iter().filter(|it| !is_plain(it)))[..] {
        [address] if program == "ping" || program == "ping6" => address.parse().ok(),
        _ => None,
    }
}

/// Returns the regular expression that matches only `text`.
fn literal(text: &str) -> String {
    let escape = |c: char| match c {
        _ if r"\.[]{}()*+?^$|".contains(c) => format!("\\{c}"),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}
