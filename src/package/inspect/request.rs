//! A command line of systemctl or of a wrapper, and what it asks of one unit.

use super::catalog::{Origin, Unit};
use super::state::{Fate, Field};
use super::systemd::Job;

pub struct Request<'a> {
    pub tool: &'a str,
    pub verb: &'a str,
    pub options: Vec<&'a str>,
    /// `None` if any of them is not known.
    pub names: Option<Vec<&'a str>>,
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
        let (verb, names) = match (tool, &words[..]) {
            ("invoke-rc.d" | "update-rc.d" | "service", [name, verb, ..]) => {
                ((*verb)?, name.map(|it| vec![it.trim_end_matches(".sh")]))
            }
            ("invoke-rc.d" | "update-rc.d" | "service", _) => return None,
            (_, [verb, names @ ..]) => ((*verb)?, names.iter().copied().collect()),
            (_, []) => ("", None),
        };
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

    /// The fates after a verb that changes how the unit is set up. `None` for any other verb.
    pub fn configure(&self, unit: &Unit, fates: impl Iterator<Item = Fate>) -> Option<Vec<Fate>> {
        let installable = unit.origin != Origin::UnitFile || unit.is_installable();
        let change = |mut fate: Fate| {
            match (self.tool, self.verb) {
                ("deb-systemd-helper", "enable") => {
                    fate.enabled |= installable && !fate.recorded;
                    fate.recorded = true;
                }
                ("deb-systemd-helper", "update-state") => fate.recorded = true,
                ("deb-systemd-helper", "purge" | "disable") => {
                    (fate.enabled, fate.recorded) =
                        (false, fate.recorded && self.verb == "disable");
                }
                ("update-rc.d", "defaults" | "start" | "stop" | "defaults-disabled") => {
                    let linked = *fate.linked.get_or_insert(self.verb != "defaults-disabled");
                    fate.enabled |= linked && unit.origin == Origin::InitScript;
                }
                ("update-rc.d", "remove") => {
                    fate.linked = None;
                    fate.enabled &= unit.origin != Origin::InitScript;
                }
                (_, "enable" | "reenable" | "disable") => {
                    fate.enabled = installable && self.verb != "disable";
                    fate.linked = fate.linked.map(|_| self.verb != "disable");
                }
                ("deb-systemd-helper", "mask" | "unmask") => {
                    fate.masked = self.verb == "mask" || fate.masked_by_hand
                }
                (_, "mask" | "unmask") => {
                    fate.masked = self.verb == "mask";
                    fate.masked_by_hand = fate.masked;
                }
                _ => return None,
            }
            Some(fate)
        };
        fates.map(change).collect()
    }

    /// The jobs that `verb` may give the unit; `None` is for no job.
    pub fn jobs(&self, verb: &str, fate: &Fate, unit: &Unit) -> Vec<Option<Job>> {
        let allowed = match (self.tool, verb) {
            ("deb-systemd-invoke", "start") => fate.enabled,
            ("deb-systemd-invoke", "restart") => fate.enabled || fate.running,
            ("invoke-rc.d", "start" | "restart") => {
                // `systemctl is-enabled` succeeds for a static unit too.
                let is_static = unit.origin == Origin::UnitFile && !unit.is_installable();
                fate.enabled || fate.running || fate.linked == Some(true) || is_static
            }
            _ => true,
        };
        let reload_or = |job| match unit.can_reload() {
            _ if !fate.running => vec![job],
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
            "force-reload" if matches!(self.tool, "invoke-rc.d" | "service") => {
                match unit.can_reload() {
                    Some(true) => vec![Job::Reload],
                    Some(false) => vec![Job::Restart],
                    None => vec![Job::Reload, Job::Restart],
                }
            }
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

    /// The status of a question, and what it prints if that is known.
    pub fn answer(&self, fate: &Fate, unit: &Unit) -> Option<(bool, Option<&'static str>)> {
        let is_own = unit.origin == Origin::UnitFile;
        Some(match self.verb {
            "is-active" if fate.running => (true, Some("active\n")),
            "is-active" => (false, Some("inactive\n")),
            "status" => (fate.running, None),
            "is-enabled" if fate.masked || unit.origin == Origin::InitScript => return None,
            "is-enabled" if fate.enabled => (true, Some("enabled\n")),
            "is-enabled" if !is_own || unit.last("Also").is_some() => return None,
            "is-enabled" if !unit.is_installable() => (true, Some("static\n")),
            "is-enabled" => (false, Some("disabled\n")),
            "was-enabled" if is_own => (
                fate.enabled || !fate.recorded || !unit.is_installable(),
                None,
            ),
            "debian-installed" if is_own => (fate.recorded, None),
            "show" if self.options == ["--value", "ActiveState"] => (
                true,
                Some(if fate.running {
                    "active\n"
                } else {
                    "inactive\n"
                }),
            ),
            "show" if self.options == ["--value", "CanReload"] => (
                true,
                Some(if unit.can_reload()? { "yes\n" } else { "no\n" }),
            ),
            // A unit that has run has met its conditions.
            "show"
                if self.options == ["--value", "ConditionResult"]
                    && (fate.running || fate.recorded) =>
            {
                (true, Some("yes\n"))
            }
            _ => return None,
        })
    }
}
