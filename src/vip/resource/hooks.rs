//! A VIP's hooks run when this node gains or loses it.
//!
//! A file under /run records which hooks have run, and the hooks follow the difference between that
//! record and the kernel. So a hitless restart runs none, and a hook that was cut short runs again.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Resource, reconcile};
use crate::config::model::{Cluster, Hook, Part, Transition};
use crate::sys::{command, log, privileges};
use crate::vip::election::{Problem, ProblemKind, Report, VipReport};
use crate::vip::state::runtime_file;

const FILE: &str = "hooks.json";

#[derive(Default, Serialize, Deserialize)]
struct HookState {
    #[serde(rename = "debts")]
    pending_releases: Vec<PendingRelease>,
    /// A failure is kept until the same VIP's hooks for the same event have all succeeded.
    #[serde(default)]
    failures: Vec<Failure>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    vip: String,
    event: Transition,
    cause: String,
}

/// This records a VIP whose acquire hooks have begun, so that its release hooks must run later.
///
/// It holds all that they need, as the config may no longer have the VIP by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PendingRelease {
    vip: String,
    node: String,
    addresses: Vec<IpAddr>,
    interface: String,
    hooks: Vec<Hook>,
    epoch: u64,
    /// This is true once the acquire hooks have all run, and until a release hook begins.
    acquired: bool,
}

struct Hooks<'a> {
    saved: RefCell<HookState>,
    /// This receives all the current failures whenever hooks have run.
    report: &'a dyn Fn(Vec<Problem>),
}

/// The hooks of one VIP are in step while a release is pending exactly when the VIP is here.
struct VipHooks<'a> {
    hooks: &'a Hooks<'a>,
    vip: &'a Part,
    me: &'a str,
}

#[derive(Debug, PartialEq)]
enum Repair {
    Acquire { epoch: u64 },
    Release(PendingRelease),
}

/// Follows `reports` for as long as the daemon runs.
pub async fn follow(
    cluster: &Cluster,
    me: &str,
    mut reports: watch::Receiver<Arc<Report>>,
    failed: impl Fn(Vec<Problem>),
) {
    let HookState {
        pending_releases,
        mut failures,
    } = runtime_file::load(FILE);
    let (orphans, pending_releases) = adopt(pending_releases, &Vec::from_iter(cluster.parts()));
    let can_recur = |it: &Failure| {
        let vip = cluster.parts().find(|part| part.name == it.vip);
        vip.is_some_and(|vip| vip.hooks.iter().any(|hook| hook.on == it.event))
    };
    failures.retain(can_recur);
    let hooks = Hooks {
        saved: RefCell::new(HookState {
            pending_releases: [&orphans[..], &pending_releases].concat(),
            failures,
        }),
        report: &failed,
    };
    hooks.report_failures();
    // The election's first step has removed the addresses that the config no longer has.
    if reports.changed().await.is_err() {
        return;
    }
    // These releases come first, as a new VIP may have the name of one that is gone.
    join_all(orphans.into_iter().map(|pending| hooks.release(pending))).await;
    let vips = cluster.vips.iter().enumerate();
    let vips = vips.flat_map(|(slot, vip)| vip.parts.iter().map(move |part| (slot, part)));
    let hooked = vips.filter(|(_, vip)| !vip.hooks.is_empty());
    join_all(hooked.map(|(slot, vip)| hooks.track(slot, vip, me, reports.clone()))).await;
}

/// Runs every pending release hook, for a stop after which no daemon will do it.
pub async fn release_all() -> Result<()> {
    // The daemon's user can write the record of these commands, so root must not run them.
    privileges::drop_all()?;
    let hooks = Hooks {
        saved: RefCell::new(runtime_file::load(FILE)),
        report: &drop,
    };
    let pending_releases = hooks.saved.borrow().pending_releases.clone();
    join_all(
        pending_releases
            .into_iter()
            .map(|pending| hooks.release(pending)),
    )
    .await;
    Ok(())
}

impl Resource for VipHooks<'_> {
    /// Nothing is wanted until the election has reported on the VIP.
    type Wanted<'a> = Option<&'a VipReport>;
    type Observed = Option<PendingRelease>;
    type Repair = Repair;
    type Outcome = ();
    /// A hook that fails is reported as a problem, and is not run again.
    type Error = Infallible;

    async fn observe(&self) -> Result<Option<PendingRelease>, Infallible> {
        let saved = self.hooks.saved.borrow();
        let mut pending = saved.pending_releases.iter();
        Ok(pending.find(|it| it.vip == self.vip.name).cloned())
    }

    fn plan(report: Option<&VipReport>, pending: &Option<PendingRelease>) -> Vec<Repair> {
        Vec::from_iter(report.and_then(|report| due(pending.as_ref(), report)))
    }

    async fn repair(&self, repair: Repair) -> Result<(), Infallible> {
        match repair {
            Repair::Acquire { epoch } => {
                let pending = PendingRelease::new(self.vip, self.me, epoch);
                self.hooks.acquire(pending).await;
            }
            Repair::Release(pending) => self.hooks.release(pending).await,
        }
        Ok(())
    }
}

impl Hooks<'_> {
    /// Keeps the hooks of `vip` in step with the reports. `slot` is its index in the config, and so
    /// in a report.
    async fn track(
        &self,
        slot: usize,
        vip: &Part,
        me: &str,
        mut reports: watch::Receiver<Arc<Report>>,
    ) {
        let resource = VipHooks {
            hooks: self,
            vip,
            me,
        };
        loop {
            let report = reports.borrow_and_update().vips.get(slot).cloned();
            let mut has_run = false;
            let Ok(_) = reconcile(&resource, report.as_ref(), |()| has_run = true).await;
            // The VIP may have moved again while its hooks ran, so a run is followed by a new look.
            if !has_run && reports.changed().await.is_err() {
                return;
            }
        }
    }

    async fn acquire(&self, pending: PendingRelease) {
        self.record(&pending, Some(false));
        self.run(&pending, Transition::Acquire).await;
        self.record(&pending, Some(true));
    }

    async fn release(&self, pending: PendingRelease) {
        self.record(&pending, Some(false));
        self.run(&pending, Transition::Release).await;
        self.record(&pending, None);
    }

    async fn run(&self, pending: &PendingRelease, event: Transition) {
        let failure = pending.run(event).await.map(|cause| Failure {
            vip: pending.vip.clone(),
            event,
            cause,
        });
        let mut saved = self.saved.borrow_mut();
        saved
            .failures
            .retain(|it| (&it.vip, it.event) != (&pending.vip, event));
        saved.failures.extend(failure);
        drop(saved);
        self.report_failures();
    }

    fn report_failures(&self) {
        let problem =
            |it: &Failure| Problem::of_vip(ProblemKind::HookFailed, &it.vip, it.cause.clone());
        (self.report)(self.saved.borrow().failures.iter().map(problem).collect());
    }

    /// `acquired` is `None` once the release hooks have run.
    fn record(&self, pending: &PendingRelease, acquired: Option<bool>) {
        let mut saved = self.saved.borrow_mut();
        saved
            .pending_releases
            .retain(|it| (&it.vip, &it.addresses) != (&pending.vip, &pending.addresses));
        saved
            .pending_releases
            .extend(acquired.map(|acquired| PendingRelease {
                acquired,
                ..pending.clone()
            }));
        runtime_file::save(FILE, &*saved)
            .unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
    }
}

impl PendingRelease {
    fn new(vip: &Part, me: &str, epoch: u64) -> Self {
        Self {
            vip: vip.name.clone(),
            node: me.to_owned(),
            addresses: vip.ips().collect(),
            interface: vip.interface.on(me).to_owned(),
            hooks: vip.hooks.clone(),
            epoch,
            acquired: false,
        }
    }

    /// Runs the hooks for `event`, and returns the first failure. A hook that fails is logged, and
    /// the next still runs.
    async fn run(&self, event: Transition) -> Option<String> {
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        let environment = [
            ("HOLDFAST_EVENT", event.to_string()),
            ("HOLDFAST_VIP", self.vip.clone()),
            ("HOLDFAST_ADDRESSES", addresses.join(" ")),
            ("HOLDFAST_INTERFACE", self.interface.clone()),
            ("HOLDFAST_NODE", self.node.clone()),
            ("HOLDFAST_EPOCH", self.epoch.to_string()),
        ];
        let mut first_failure = None;
        for hook in self.hooks.iter().filter(|hook| hook.on == event) {
            // The log names only the program, because an argument may be a secret.
            let program = hook.command.first().map_or("", String::as_str);
            match command::run(&hook.command, &environment, hook.timeout, false).await {
                Ok(_) => log::info(format_args!("{}: {event} hook {program} ran", self.vip)),
                Err(why) => {
                    let failed = format!("{event} hook {program} failed");
                    log::warn(format_args!("{}: {failed}: {why}", self.vip));
                    first_failure.get_or_insert(format!("{failed}: {}", why.cause));
                }
            }
        }
        first_failure
    }
}

fn due(pending: Option<&PendingRelease>, now: &VipReport) -> Option<Repair> {
    // A node that boots alone carries before etcd has told it any epoch.
    let epoch = now
        .epoch
        .or(now.without_quorum.map(|_| pending.map_or(0, |it| it.epoch)));
    match (pending, epoch) {
        (pending, _) if !now.carried => pending.cloned().map(Repair::Release),
        // The address is inherited from the last daemon, and etcd has said nothing of it yet.
        (_, None) => None,
        // At a later epoch, another node may have run its own hooks in between.
        (pending, Some(epoch)) => pending
            .is_none_or(|it| !it.acquired || it.epoch != epoch)
            .then_some(Repair::Acquire { epoch }),
    }
}

/// Carries the pending releases over to a new config, in which a VIP may have another name. The
/// result is those whose addresses have left their VIP, and then the rest.
fn adopt(
    pending_releases: Vec<PendingRelease>,
    vips: &[&Part],
) -> (Vec<PendingRelease>, Vec<PendingRelease>) {
    let (mut orphans, mut adopted) = (Vec::new(), Vec::<PendingRelease>::new());
    for pending in pending_releases {
        let successors = vips
            .iter()
            .filter(|vip| vip.ips().any(|it| pending.addresses.contains(&it)));
        let Some(vip) = successors.min_by_key(|vip| vip.name != pending.vip) else {
            orphans.push(pending);
            continue;
        };
        let mut removed = pending.clone();
        removed
            .addresses
            .retain(|it| vip.ips().all(|own| own != *it));
        if !removed.addresses.is_empty() {
            orphans.push(removed);
        }
        if !vip.hooks.is_empty() && adopted.iter().all(|other| other.vip != vip.name) {
            let grown = vip
                .ips()
                .any(|address| !pending.addresses.contains(&address));
            adopted.push(PendingRelease {
                acquired: pending.acquired && !grown,
                ..PendingRelease::new(vip, &pending.node, pending.epoch)
            });
        }
    }
    (orphans, adopted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};

    fn vip(name: &str, address: &str) -> Part {
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             vip = [{{ name = '{name}', addresses = ['{address}'], interface = 'eth0', hook = [{{ on = 'release', command = ['/bin/true'] }}] }}]"
        );
        let Mode::Cluster(mut cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        cluster.vips.remove(0).parts.remove(0)
    }

    fn acquired(epoch: u64) -> PendingRelease {
        PendingRelease {
            acquired: true,
            ..PendingRelease::new(&vip("web", "192.0.2.50"), "n1", epoch)
        }
    }

    fn now(carried: bool, epoch: Option<u64>) -> VipReport {
        VipReport {
            carried,
            epoch,
            ..VipReport::default()
        }
    }

    #[test]
    fn a_hitless_restart_fires_nothing() {
        assert_eq!(due(Some(&acquired(3)), &now(true, None)), None);
        assert_eq!(due(Some(&acquired(3)), &now(true, Some(3))), None);
    }

    #[test]
    fn an_address_that_expired_with_no_daemon_is_released_by_the_next() {
        assert_eq!(
            due(Some(&acquired(3)), &now(false, None)),
            Some(Repair::Release(acquired(3)))
        );
        assert_eq!(due(None, &now(false, Some(3))), None);
    }

    #[test]
    fn acquire_runs_again_if_it_was_cut_short_or_the_vip_has_been_away() {
        let unfinished = PendingRelease {
            acquired: false,
            ..acquired(3)
        };
        assert_eq!(
            due(Some(&unfinished), &now(true, Some(3))),
            Some(Repair::Acquire { epoch: 3 })
        );
        assert_eq!(
            due(Some(&acquired(3)), &now(true, Some(5))),
            Some(Repair::Acquire { epoch: 5 })
        );
    }

    #[test]
    fn an_address_that_leaves_its_vip_is_released_alone() {
        let removed: IpAddr = "192.0.2.51".parse().unwrap();
        let mut pending = acquired(3);
        pending.addresses.push(removed);
        let (orphans, adopted) = adopt(vec![pending], &[&vip("web", "192.0.2.50")]);
        assert_eq!(
            (orphans.len(), &orphans[0].addresses[..]),
            (1, &[removed][..])
        );
        assert_eq!(adopted, [acquired(3)]);
    }

    #[test]
    fn a_renamed_vip_keeps_its_pending_release_and_a_removed_one_is_released() {
        let (orphans, adopted) = adopt(vec![acquired(3)], &[&vip("www", "192.0.2.50")]);
        assert_eq!(
            (orphans.len(), &*adopted[0].vip, adopted[0].acquired),
            (0, "www", true)
        );
        assert_eq!(
            adopt(vec![acquired(3)], &[&vip("db", "192.0.2.51")]),
            (vec![acquired(3)], vec![])
        );
    }
}
