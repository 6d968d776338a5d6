//! Parses a command line of systemctl or of a wrapper, and decides what it asks of one unit.

use super::catalog::{Origin, Unit};
use super::state::{Field, UnitState};
use super::systemd::Job;

pub struct Request<'a> {
    pub tool: &'a str,
    pub verb: &'a str,
    pub options: Vec<&'a str>,
    /// This is `None` if any of the names is not known.
    pub names: Option<Vec<&'a str>>,
}

/// This is the tool when a script calls an init script itself.
pub const INIT_SCRIPT: &str = "init.d";

pub fn is_like_init(tool: &str) -> bool {
    matches!(tool, "invoke-rc.d" | "service" | INIT_SCRIPT)
}

impl<'a> Request<'a> {
    pub fn read(tool: &'a str, arguments: &'a [Field]) -> Option<Self> {
        let (mut options, mut words) = (Vec::new(), Vec::new());
        let mut arguments = arguments.iter().map(Field::known);
        while let Some(argument) = arguments.next() {
            match argument {
                Some("-p" | "--property") => options.push(arguments.next()??),
                Some(option) if option.starts_with('-') => options.push(option),
                word => words.push(word),
            }
        }
        let name_is_first = tool == "update-rc.d" || is_like_init(tool);
        let (verb, names) = match &words[..] {
            [name, verb, ..] if name_is_first => {
                ((*verb)?, name.map(|it| vec![it.trim_end_matches(".sh")]))
            }
            _ if name_is_first => return None,
            [verb, names @ ..] => ((*verb)?, names.iter().copied().collect()),
            [] => ("", None),
        };
        // The node is taken to have no preset that disables a unit.
        let enables = verb == "preset" && options.contains(&"--preset-mode=enable-only");
        let verb = if enables { "enable" } else { verb };
        Some(Self {
            tool,
            verb,
            options,
            names,
        })
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains(&option)
    }

    pub fn names_a_machine(&self) -> bool {
        let mut options = self.options.iter();
        options.any(|it| it.starts_with("--machine") || it.starts_with("-M"))
    }

    /// Returns the unit's state after a verb such as `enable` or `mask`, or `None` for a verb that
    /// sets nothing up.
    pub fn configure(&self, unit: &Unit, mut unit_state: UnitState) -> Option<UnitState> {
        let installable = unit.origin != Origin::UnitFile || unit.is_installable();
        match (self.tool, self.verb) {
            ("deb-systemd-helper", "enable") => {
                unit_state.enabled |= installable && !unit_state.recorded;
                unit_state.recorded = true;
            }
            ("deb-systemd-helper", "update-state") => unit_state.recorded = true,
            ("deb-systemd-helper", "purge" | "disable") => {
                (unit_state.enabled, unit_state.recorded) =
                    (false, unit_state.recorded && self.verb == "disable");
            }
            ("update-rc.d", "defaults" | "start" | "stop" | "defaults-disabled") => {
                let linked = *unit_state
                    .linked
                    .get_or_insert(self.verb != "defaults-disabled");
                unit_state.enabled |= linked && unit.origin == Origin::InitScript;
            }
            ("update-rc.d", "remove") => {
                unit_state.linked = None;
                unit_state.enabled &= unit.origin != Origin::InitScript;
            }
            (_, "enable" | "reenable" | "disable") => {
                unit_state.enabled = installable && self.verb != "disable";
                unit_state.linked = unit_state.linked.map(|_| self.verb != "disable");
            }
            ("deb-systemd-helper", "mask" | "unmask") => {
                unit_state.masked = self.verb == "mask" || unit_state.masked_by_hand
            }
            (_, "mask" | "unmask") => {
                unit_state.masked = self.verb == "mask";
                unit_state.masked_by_hand = unit_state.masked;
            }
            _ => return None,
        }
        Some(unit_state)
    }

    /// Returns the jobs that `verb` may give the unit, where `None` stands for no job.
    pub fn jobs(&self, verb: &str, unit_state: &UnitState, unit: &Unit) -> Vec<Option<Job>> {
        let allowed = match (self.tool, verb) {
            ("deb-systemd-invoke", "start") => unit_state.enabled,
            ("deb-systemd-invoke", "restart") => unit_state.enabled || unit_state.running,
            ("invoke-rc.d", "start" | "restart") => {
                // `systemctl is-enabled` succeeds for a static unit too.
                let is_static = unit.origin == Origin::UnitFile && !unit.is_installable();
                unit_state.enabled
                    || unit_state.running
                    || unit_state.linked == Some(true)
                    || is_static
            }
            _ => true,
        };
        let reload_or = |job| match unit.can_reload() {
            _ if !unit_state.running => vec![job],
            Some(can) => vec![if can { Job::Reload } else { job }],
            None => vec![Job::Reload, job],
        };
        let jobs = match verb {
            "start" => vec![Job::Start],
            "stop" => vec![Job::Stop],
            "restart" => vec![Job::Restart],
            "try-restart" | "condrestart" => vec![Job::TryRestart],
            "reload" => vec![Job::Reload],
            "reload-or-restart" => reload_or(Job::Restart),
            "force-reload" if is_like_init(self.tool) => match unit.can_reload() {
                Some(true) => vec![Job::Reload],
                Some(false) => vec![Job::Restart],
                None => vec![Job::Reload, Job::Restart],
            },
            "try-reload-or-restart" | "reload-or-try-restart" | "force-reload" => {
                reload_or(Job::TryRestart)
            }
            _ => vec![Job::Unknown],
        };
        let refused = |job: Job| {
            (unit.flag("RefuseManualStart")
                && matches!(job, Job::Start | Job::Restart | Job::TryRestart))
                || (unit.flag("RefuseManualStop")
                    && matches!(job, Job::Stop | Job::Restart | Job::TryRestart))
        };
        jobs.into_iter()
            .map(|job| (allowed && !refused(job)).then_some(job))
            .collect()
    }

    /// Returns the status of a question such as `is-active`, and what it prints if that is known.
    pub fn answer(
        &self,
        unit_state: &UnitState,
        unit: &Unit,
    ) -> Option<(bool, Option<&'static str>)> {
        let is_own = unit.origin == Origin::UnitFile;
        let activity = if unit_state.running {
            "active\n"
        } else {
            "inactive\n"
        };
        Some(match self.verb {
            "is-active" => (unit_state.running, Some(activity)),
            "status" => (unit_state.running, None),
            "is-enabled" if unit_state.masked || unit.origin == Origin::InitScript => return None,
            "is-enabled" if unit_state.enabled => (true, Some("enabled\n")),
            "is-enabled" if !is_own || unit.last("Also").is_some() => return None,
            "is-enabled" if !unit.is_installable() => (true, Some("static\n")),
            "is-enabled" => (false, Some("disabled\n")),
            "was-enabled" if is_own => (
                unit_state.enabled || !unit_state.recorded || !unit.is_installable(),
                None,
            ),
            "debian-installed" if is_own => (unit_state.recorded, None),
            "show" if self.options == ["--value", "ActiveState"] => (true, Some(activity)),
            "show" if self.options == ["--value", "CanReload"] => (
                true,
                Some(if unit.can_reload()? { "yes\n" } else { "no\n" }),
            ),
            // A unit that has run has met its conditions.
            "show"
                if self.options == ["--value", "ConditionResult"]
                    && (unit_state.running || unit_state.recorded) =>
            {
                (true, Some("yes\n"))
            }
            _ => return None,
        })
    }
}
