//! This resource is the units that one VIP runs on its holder.
//!
//! It only queues jobs, so that a slow start cannot hold up a stop. The caller looks again until the
//! units have settled.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::future::join_all;

use crate::names::RUN_PERMITS;
use crate::sys::service::systemctl;
use crate::sys::{dpkg, systemd};

pub struct Units(pub Vec<String>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Running,
    /// The units may run, and none is started now.
    Permitted,
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub name: String,
    pub state: State,
    /// The unit's drop-in lets it start only while this is true.
    pub is_permitted: bool,
    /// This says why systemd would refuse to start the unit, if it would.
    pub flaw: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Active,
    Starting,
    Stopping,
    Inactive,
    /// The unit is inactive while dpkg runs, as some packages keep theirs during an upgrade.
    Upgrading,
    Failed,
    /// The unit has crashed, and systemd is about to start it again.
    Crashed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Repair {
    Permit(String),
    Forbid(String),
    Start(Vec<String>),
    Stop(Vec<String>),
}

impl State {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Inactive | Self::Upgrading | Self::Failed)
    }

    fn of(state: &systemd::State) -> Self {
        match state {
            it if it.active == "deactivating" => Self::Stopping,
            it if it.is_active() => Self::Active,
            it if it.is_busy() => Self::Starting,
            it if !it.is_down() => Self::Crashed,
            it if it.has_crashed() => Self::Failed,
            _ if dpkg::is_installing() => Self::Upgrading,
            _ => Self::Inactive,
        }
    }
}

impl Units {
    pub fn are_permitted(&self) -> bool {
        self.0.iter().any(|it| permit(it).exists())
    }

    pub async fn observe(&self) -> Result<Vec<Unit>> {
        let unit = async |name: &String| {
            let state = systemd::state(name)
                .await
                .context("systemd does not answer")?;
            Ok(Unit {
                name: name.clone(),
                state: State::of(&state),
                is_permitted: permit(name).exists(),
                flaw: flaw(&state.load),
            })
        };
        join_all(self.0.iter().map(unit))
            .await
            .into_iter()
            .collect()
    }
}

impl Repair {
    pub async fn perform(&self) -> Result<()> {
        let ask = |words: &[&str], units: &[String]| {
            let units = Vec::from_iter(units.iter().map(String::as_str));
            systemctl(&[words, &["--"], &units].concat()).map(drop)
        };
        match self {
            Repair::Permit(unit) => fs::create_dir_all(RUN_PERMITS)
                .and_then(|()| fs::write(permit(unit), ""))
                .with_context(|| format!("cannot write in {RUN_PERMITS}")),
            Repair::Forbid(unit) => match fs::remove_file(permit(unit)) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            },
            Repair::Start(units) => {
                // Each move counts toward a unit's start limit. This fails for a unit that is not loaded.
                let _ = ask(&["reset-failed"], units);
                ask(&["start", "--no-block"], units)
            }
            // A shutdown may have queued this stop behind the very handover that is waiting for it.
            Repair::Stop(units) if systemd::is_shutting_down().await == Some(true) => ask(
                &["stop", "--no-block", "--job-mode=ignore-dependencies"],
                units,
            ),
            Repair::Stop(units) => ask(&["stop", "--no-block"], units),
        }
    }
}

/// Returns the repairs in the order in which they must be made.
pub fn plan(wanted: Wanted, units: &[Unit]) -> Vec<Repair> {
    let named = |is_meant: fn(&Unit) -> bool| {
        let meant = units.iter().filter(|it| is_meant(it));
        Vec::from_iter(meant.map(|it| it.name.clone()))
    };
    let mut repairs = Vec::new();
    if wanted == Wanted::Stopped {
        repairs.extend(named(|it| it.is_permitted).into_iter().map(Repair::Forbid));
        // A unit that is stopping may be in a restart, which its drop-in now cuts short.
        let up = named(|it| !it.state.is_down() && it.state != State::Stopping);
        repairs.extend((!up.is_empty()).then_some(Repair::Stop(up)));
    } else {
        repairs.extend(named(|it| !it.is_permitted).into_iter().map(Repair::Permit));
        let down =
            named(|it| it.state.is_down() && !(it.state == State::Upgrading && it.is_permitted));
        repairs
            .extend((wanted == Wanted::Running && !down.is_empty()).then_some(Repair::Start(down)));
    }
    repairs
}

/// Returns what a unit's `LoadState` means, unless it lets the unit start.
pub fn flaw(load_state: &str) -> Option<&'static str> {
    match load_state {
        "masked" => Some("is masked"),
        "not-found" => Some("is not installed"),
        "bad-setting" | "error" => Some("has a unit file that systemd refuses"),
        _ => None,
    }
}

fn permit(unit: &str) -> PathBuf {
    Path::new(RUN_PERMITS).join(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(wanted: Wanted, state: State, is_permitted: bool) -> Vec<Repair> {
        let name = "kea.service".to_owned();
        super::plan(
            wanted,
            &[Unit {
                name,
                state,
                is_permitted,
                flaw: None,
            }],
        )
    }

    #[test]
    fn a_unit_that_dpkg_has_stopped_is_left_to_it_unless_the_vip_has_just_come() {
        let name = || "kea.service".to_owned();
        assert_eq!(plan(Wanted::Running, State::Upgrading, true), []);
        assert_eq!(
            plan(Wanted::Running, State::Upgrading, false),
            [Repair::Permit(name()), Repair::Start(vec![name()])]
        );
    }

    #[test]
    fn a_unit_that_systemd_would_start_again_is_stopped_on_a_standby() {
        let stop = Repair::Stop(vec!["kea.service".to_owned()]);
        assert_eq!(plan(Wanted::Stopped, State::Crashed, false), [stop]);
        assert_eq!(plan(Wanted::Stopped, State::Failed, false), []);
    }
}
