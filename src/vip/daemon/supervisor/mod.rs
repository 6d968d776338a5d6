//! The supervisor starts and stops the units in `run`, and removes the routes of an address that has
//! expired. It is a process of its own, as that needs root and must go on when the daemon is dead or
//! frozen.
//!
//! It takes the units from the config, and from the daemon only whether each VIP is here.

pub(super) mod follow;
mod policy;
mod sweeper;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tokio::sync::watch;

use super::control::{Reply, Request};
use crate::config::model::{Cluster, Vip};
use crate::sys::monitor::Monitor;
use crate::sys::site::Site;
use crate::sys::{clock, log, netlink};
use crate::vip::election::Report;
use crate::vip::placement::UnitsReport;
use crate::vip::resource::routing;
use crate::vip::resource::units::{self, Repair, State, Units, Wanted};
use follow::{Heard, follow};
use policy::Policy;
use sweeper::Sweeper;

/// The units are looked at this often, and more often while one starts or stops.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(10);

struct Charge {
    vip: String,
    addresses: Vec<IpAddr>,
    units: Units,
    policy: Policy,
    objection: log::Once,
    error: log::Once,
}

/// Runs until it is killed, which leaves the units as they are. It starts afresh if a new daemon has
/// come with a new config.
pub async fn run(site: &Site) -> Result<()> {
    let (mut cluster, me) = site.cluster_and_name()?;
    let sweeper = Sweeper::start()?;
    let take_charge = |cluster: &Cluster| {
        sweeper.follow(routing::paths(cluster, &me));
        let vips = cluster.vips.iter().filter(|it| it.units().next().is_some());
        Vec::from_iter(vips.map(Charge::new))
    };
    let mut charges = take_charge(&cluster);
    let (words, mut pause) = (watch::Sender::default(), FIRST_LOOK_AFTER);
    tokio::spawn(tell(words.subscribe()));
    let repair = async |heard: &Heard| {
        if heard.is_new_daemon
            && let Some(changed) = site.cluster().ok().filter(|it| *it != cluster)
        {
            (charges, cluster) = (take_charge(&changed), changed);
        }
        let (mut word, is_settled) = look(&mut charges, &heard.report).await?;
        (word.at, word.pid) = (clock::now(), Some(Pid::this().as_raw()));
        words.send_replace(word);
        pause = match is_settled {
            true => FIRST_LOOK_AFTER,
            false => (pause * 3 / 2).min(LOOK_EVERY / 8),
        };
        let longest = if is_settled { LOOK_EVERY } else { pause };
        let due = charges.iter().filter_map(|it| it.policy.wake_at());
        Ok(due
            .map(|it| it.since(clock::now()))
            .fold(longest, Duration::min))
    };
    let monitor = Monitor::open(false, false).context("cannot follow the kernel's addresses")?;
    match follow(Some(monitor), repair).await? {}
}

/// Repairs every VIP's units. Returns the word for the daemon, and whether all have settled.
async fn look(charges: &mut [Charge], report: &Report) -> Result<(UnitsReport, bool)> {
    if charges.is_empty() {
        return Ok((UnitsReport::default(), true));
    }
    let present = netlink::network()
        .context("cannot list the addresses")?
        .bounded();
    let (mut word, mut are_settled) = (UnitsReport::default(), true);
    for charge in charges {
        let name = charge.vip.clone();
        let of_vip = report.vip(&name);
        let has_address = charge.addresses.iter().any(|it| present.contains(it));
        let wanted = charge.policy.wanted(of_vip, has_address, clock::now());
        let is_settled = charge.repair(wanted).await;
        are_settled &= is_settled;
        let stopping = of_vip
            .and_then(|it| it.phase.stopping_since())
            .filter(|_| is_settled);
        word.stopped
            .extend(stopping.map(|since| (name.clone(), since)));
        word.failures
            .extend(charge.policy.objection().map(|it| (name.clone(), it)));
    }
    Ok((word, are_settled))
}

/// Sends the daemon each word. This runs beside the looks, which a frozen daemon must not hold up.
async fn tell(mut words: watch::Receiver<UnitsReport>) {
    let mut refusal = log::Once::default();
    while words.changed().await.is_ok() {
        let request = Request::Units(words.borrow_and_update().clone());
        refusal.warn(match request.send().await {
            Reply::Refused(why) => Some(format!("the daemon refuses to hear of the units: {why}")),
            _ => None,
        });
    }
}

impl Charge {
    fn new(vip: &Vip) -> Self {
        let units = Units(vip.units().cloned().collect());
        Self {
            vip: vip.name.clone(),
            addresses: vip.addresses.clone(),
            policy: Policy::new(units.are_permitted()),
            units,
            objection: log::Once::default(),
            error: log::Once::default(),
        }
    }

    /// Returns whether the units have settled: they are down if they should be, and else none is on
    /// its way.
    async fn repair(&mut self, wanted: Wanted) -> bool {
        let (mut is_settled, mut error) = (false, None);
        match self.units.observe().await {
            Ok(units) => {
                self.policy.judge(&units, clock::now());
                let repairs = units::plan(wanted, &units);
                let mut states = units.iter().map(|it| it.state);
                let is_on_its_way = |it| matches!(it, State::Starting | State::Stopping);
                is_settled = match wanted {
                    Wanted::Stopped => states.all(State::is_down),
                    _ => repairs.is_empty() && !states.any(is_on_its_way),
                };
                for repair in repairs {
                    error = error.or(self.perform(repair).await.err());
                }
            }
            Err(why) => error = Some(why),
        }
        let (vip, objection) = (&self.vip, self.policy.objection());
        self.objection
            .warn(objection.map(|it| format!("{vip}: {it}")));
        self.error.warn(error.map(|it| format!("{vip}: {it:#}")));
        is_settled
    }

    /// A failure to start goes to the policy, and any other is returned.
    async fn perform(&mut self, repair: Repair) -> Result<()> {
        let (vip, done) = (&self.vip, repair.perform().await);
        match (repair, done) {
            (Repair::Start(units), Ok(())) => {
                log::info(format_args!("{vip}: starting {}", units.join(", ")));
                self.policy.started(clock::now());
            }
            (Repair::Stop(units), Ok(())) => {
                log::info(format_args!("{vip}: stopping {}", units.join(", ")))
            }
            (Repair::Start(_) | Repair::Permit(_), Err(why)) => {
                self.policy.fail(format!("{why:#}"), clock::now())
            }
            (_, done) => done?,
        }
        Ok(())
    }
}
