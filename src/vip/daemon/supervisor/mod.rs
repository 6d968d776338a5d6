//! The supervisor starts and stops the units in `run`, and removes the routes of an address that has
//! expired. It is a process of its own, as that needs root and must go on when the daemon is dead or
//! frozen.
//!
//! It takes the units from the config, and from the daemon only whether each VIP is here.

mod policy;
mod sweeper;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tokio::time::sleep;

use super::control::{Follower, Request};
use crate::config::model::Vip;
use crate::names::RUN_REPORT;
use crate::sys::files::{self, Durability};
use crate::sys::monitor::Monitor;
use crate::sys::site::Site;
use crate::sys::{clock, log, netlink};
use crate::vip::election::Report;
use crate::vip::placement::UnitsReport;
use crate::vip::resource::units::{Repair, State, Units, Wanted};
use crate::vip::resource::{reconcile, routing};
use crate::vip::state::runtime_file;
use policy::Policy;
use sweeper::Sweeper;

/// The units are looked at this often, and more often while one starts or stops.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(10);
const RECONNECT_EVERY: Duration = Duration::from_millis(100);

struct Charge<'a> {
    vip: &'a Vip,
    units: Units,
    policy: Policy,
    /// The last look had this outcome, if it failed. That is logged once.
    error: Option<String>,
}

/// Returns what the supervisor has last told the daemon.
pub fn last_word() -> UnitsReport {
    let word: UnitsReport = runtime_file::load_from(Path::new(RUN_REPORT));
    let is_gone = |pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
    UnitsReport {
        has_ended: word.pid.is_some_and(is_gone),
        ..word
    }
}

/// Runs until it is killed, which leaves the units as they are. It starts afresh whenever a new
/// daemon has come, as that may have a new config.
pub async fn run(site: &Site) -> Result<()> {
    let (mut cluster, me) = site.cluster_and_name()?;
    let sweeper = Sweeper::start()?;
    loop {
        sweeper.follow(routing::paths(&cluster, &me));
        let vips = cluster.vips.iter().filter(|it| it.units().next().is_some());
        let has_changed = || site.cluster().ok().filter(|it| *it != cluster);
        cluster = supervise(vips.map(Charge::new).collect(), has_changed).await?;
    }
}

async fn supervise<T>(
    mut charges: Vec<Charge<'_>>,
    has_changed: impl Fn() -> Option<T>,
) -> Result<T> {
    let monitor = Monitor::open(false, false).context("cannot follow the kernel's addresses")?;
    let (mut follower, mut report) = (None::<Follower>, Report::default());
    let (mut told, mut pause) = (UnitsReport::default(), FIRST_LOOK_AFTER);
    loop {
        let (mut word, is_settled) = look(&mut charges, &report).await?;
        pause = if is_settled {
            LOOK_EVERY
        } else {
            (pause * 3 / 2).min(LOOK_EVERY / 8)
        };
        (word.at, word.pid) = (clock::now(), Some(Pid::this().as_raw()));
        tell(&word, &told).await;
        told = word;
        let due = charges.iter().filter_map(|it| it.policy.wake_at());
        let wait = due
            .map(|it| it.since(clock::now()))
            .fold(pause, Duration::min);
        tokio::select! {
            (news, is_new_daemon) = next_report(&mut follower) => {
                report = news;
                if let Some(changed) = is_new_daemon.then(&has_changed).flatten() {
                    return Ok(changed);
                }
            }
            changed = monitor.changed(), if !charges.is_empty() => drop(changed?),
            () = sleep(wait) => {}
        }
        if is_settled {
            pause = FIRST_LOOK_AFTER;
        }
    }
}

/// Returns the daemon's next report, and whether it is the first on a new connection. The call may be
/// cancelled, as a connection starts with the current report.
async fn next_report(follower: &mut Option<Follower>) -> (Report, bool) {
    if let Some(connected) = follower
        && let Some(report) = connected.next().await
    {
        return (report, false);
    }
    *follower = None;
    loop {
        if let Some(mut connected) = Follower::connect().await
            && let Some(report) = connected.next().await
        {
            *follower = Some(connected);
            return (report, true);
        }
        sleep(RECONNECT_EVERY).await;
    }
}

/// Repairs every VIP's units. Returns the word for the daemon, and whether all have settled.
async fn look(charges: &mut [Charge<'_>], report: &Report) -> Result<(UnitsReport, bool)> {
    if charges.is_empty() {
        return Ok((UnitsReport::default(), true));
    }
    let present = netlink::network()
        .context("cannot list the addresses")?
        .bounded();
    let (mut word, mut are_settled) = (UnitsReport::default(), true);
    for charge in charges {
        let name = &charge.vip.name;
        let of_vip = report.vips.iter().find(|it| it.name == *name);
        let has_address = charge.vip.addresses.iter().any(|it| present.contains(it));
        let wanted = charge.policy.wanted(of_vip, has_address, clock::now());
        let is_settled = charge.repair(wanted).await;
        are_settled &= is_settled;
        let stopping = of_vip.and_then(|it| it.stopping).filter(|_| is_settled);
        word.stopped
            .extend(stopping.map(|since| (name.clone(), since)));
        word.failures
            .extend(charge.policy.objection().map(|it| (name.clone(), it)));
    }
    Ok((word, are_settled))
}

async fn tell(word: &UnitsReport, before: &UnitsReport) {
    let write = |text: Vec<u8>| {
        Ok(files::replace(
            Path::new(RUN_REPORT),
            &text,
            0o644,
            Durability::Process,
        )?)
    };
    // The daemon reports a supervisor that stays silent.
    let _ = runtime_file::encode(word).and_then(write);
    if (&word.stopped, &word.failures, word.pid) != (&before.stopped, &before.failures, before.pid)
    {
        Request::Report.send().await;
    }
}

impl<'a> Charge<'a> {
    fn new(vip: &'a Vip) -> Self {
        let units = Units(vip.units().cloned().collect());
        Self {
            vip,
            policy: Policy::new(units.are_permitted()),
            units,
            error: None,
        }
    }

    /// Returns whether the units have settled: they are down if they should be, and else none is on
    /// its way.
    async fn repair(&mut self, wanted: Wanted) -> bool {
        let (name, before) = (&self.vip.name, self.policy.objection());
        let mut outcomes = Vec::new();
        let observed = reconcile(&self.units, wanted, |it| outcomes.push(it)).await;
        let now = clock::now();
        let mut error = observed.as_ref().err().map(|it| format!("{it:#}"));
        let is_settled = observed.is_ok_and(|units| {
            self.policy.judge(&units, now);
            let mut states = units.iter().map(|it| it.state);
            match wanted {
                Wanted::Stopped => states.all(State::is_down),
                _ => {
                    outcomes.is_empty()
                        && !states.any(|it| matches!(it, State::Starting | State::Stopping))
                }
            }
        });
        for (repair, done) in outcomes {
            match (repair, done) {
                (Repair::Start(units), Ok(())) => {
                    log::info(format_args!("{name}: starting {}", units.join(", ")));
                    self.policy.started(now);
                }
                (Repair::Stop(units), Ok(())) => {
                    log::info(format_args!("{name}: stopping {}", units.join(", ")))
                }
                (Repair::Start(_) | Repair::Permit(_), Err(why)) => {
                    self.policy.fail(format!("{why:#}"), now)
                }
                (_, done) => error = error.or(done.err().map(|it| format!("{it:#}"))),
            }
        }
        let objection = self.policy.objection();
        let news = [(&objection, &before), (&error, &self.error)];
        for (now, before) in news {
            if let Some(line) = now.as_ref().filter(|_| now != before) {
                log::warn(format_args!("{name}: {line}"));
            }
        }
        self.error = error;
        is_settled
    }
}
