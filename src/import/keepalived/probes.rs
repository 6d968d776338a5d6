//! Turns the definition of a tracked script, process or file into a check.

use std::net::{IpAddr, SocketAddr};

use super::globals::duration;
use super::protocol::decimal;
use super::scripts::{self, Account, Command, Scripts};
use super::tree::Statement;
use crate::config::writer;
use crate::import::draft::Table;
use crate::import::rules;

#[derive(Clone)]
pub struct Probe {
    /// This says what is tested.
    pub test: Table,
    /// These lines say how often.
    pub pace: Vec<String>,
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
        let mut probe = Self::native(writer::string("link", name));
        probe.pace = pace(LINK_POLL, debounce);
        probe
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
            Some(line) => {
                statement.carry();
                scripts.review(statement, &command[0], &account);
                let mut probe = Self::native(line);
                account.qualify(&mut probe.test);
                probe
            }
            None => Self {
                test: scripts.command(statement, &command, account)?.table(),
                pace: Vec::new(),
                only_looks: ONLY_LOOK.contains(&program)
                    || (["killall", "pkill"].contains(&program) && command.contains(&"-0".into())),
                pings: pinged(program, &command),
            },
        };
        let seconds = |text: &str| decimal(text).filter(|it| (0.05..=3600.0).contains(it));
        let count = |text: &str| text.parse().ok().filter(|it: &u32| (1..=1000).contains(it));
        // These defaults are keepalived's, which differ from holdfast's.
        let interval = definition.take("interval", seconds).unwrap_or(1.0);
        let timeout = definition.take("timeout", seconds).unwrap_or(interval);
        probe.pace = vec![
            writer::string("interval", duration(interval)),
            writer::string("timeout", duration(timeout)),
            writer::pair("rise", definition.take("rise", count).unwrap_or(1)),
            writer::pair("fall", definition.take("fall", count).unwrap_or(1)),
        ];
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

    fn native(line: String) -> Self {
        Self {
            test: Table {
                lines: vec![line],
                ..Table::default()
            },
            pace: Vec::new(),
            only_looks: true,
            pings: None,
        }
    }

    /// keepalived looks at these itself, as root.
    fn polled(words: Vec<String>, delay: f64) -> Option<Self> {
        let command = Command {
            words,
            account: Account::of("root"),
            has_placeholder: false,
        };
        let test = command.table();
        rules::allows_check(&test.lines.join("\n")).then(|| Self {
            test,
            pace: pace(COMMAND_POLL, delay),
            only_looks: true,
            pings: None,
        })
    }
}

/// Returns the settings of a check that fails once its test has for `delay` seconds.
fn pace(interval: f64, delay: f64) -> Vec<String> {
    let fall = ((delay / interval).ceil() as u32 + 1).min(1000);
    vec![
        writer::string("interval", duration(interval)),
        writer::pair("rise", 1),
        writer::pair("fall", fall),
    ]
}

/// Returns the line of the check that holdfast has for the same test as a one-line script.
fn native(program: &str, command: &[String]) -> Option<String> {
    let arguments: Vec<_> = command[1..]
        .iter()
        .map(String::as_str)
        .filter(|it| !["-q", "--quiet"].contains(it))
        .collect();
    let line = match (program, &arguments[..]) {
        ("systemctl", ["is-active" | "status", unit]) => writer::string("unit", service(unit)),
        ("bash" | "sh", ["-c", text]) => tcp(text)?,
        (_, []) => tcp(&command[0]).or_else(|| {
            let path = command[0].strip_prefix('<')?.trim();
            Some(writer::strings("command", &["/usr/bin/test", "-e", path]))
        })?,
        _ => return None,
    };
    rules::allows_check(&line).then_some(line)
}

/// Returns the unit that systemctl takes `name` for.
pub fn service(name: &str) -> String {
    match name.contains('.') {
        true => name.to_owned(),
        false => format!("{name}.service"),
    }
}

fn tcp(text: &str) -> Option<String> {
    let rest = text.strip_prefix('<')?.trim().strip_prefix("/dev/tcp/")?;
    let (host, port) = rest.split_once('/')?;
    let host = if host == "localhost" {
        "127.0.0.1"
    } else {
        host
    };
    let socket = SocketAddr::new(host.parse().ok()?, port.parse().ok()?);
    Some(writer::string("tcp", socket))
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
