//! Runs a VIP's hooks when this node gains or loses it.
//!
//! What has run is kept under /run, and the hooks follow the difference between that and the
//! kernel. So a hitless restart fires nothing, and a hook that was cut short runs again.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::state;
use crate::config::{Cluster, Hook, Transition, Vip};
use crate::election::{Problem, ProblemKind, Report, VipReport};
use crate::host::{command, privileges};
use crate::log;

const FILE: &str = "hooks.json";

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    debts: Vec<Debt>,
    /// Each stands until the same VIP's hooks for the same event have all succeeded.
    #[serde(default)]
    failures: Vec<Failure>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    vip: String,
    event: Transition,
    cause: String,
}

/// A VIP whose acquire hooks have begun, and whose release hooks are therefore owed.
///
/// It is complete in itself, as the config may no longer have the VIP by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Debt {
    vip: String,
    node: String,
    addresses: Vec<IpAddr>,
    interface: String,
    hooks: Vec<Hook>,
    epoch: u64,
    /// Whether the acquire hooks have all run, and no release hook since.
    acquired: bool,
}

struct Hooks<'a> {
    ledger: RefCell<Ledger>,
    /// Is told all the failures that stand, whenever hooks have run.
    report: &'a dyn Fn(Vec<Problem>),
}

/// Follows `reports` for as long as the daemon runs.
pub async fn follow(
    cluster: &Cluster,
    me: &str,
    mut reports: watch::Receiver<Arc<Report>>,
    failed: impl Fn(Vec<Problem>),
) {
    let Ledger {
        debts,
        mut failures,
    } = state::recall(FILE);
    let (orphans, debts) = adopt(debts, &cluster.vips);
    let can_recur = |it: &Failure| {
        let vip = cluster.vip(&it.vip);
        vip.is_some_and(|vip| vip.hooks.iter().any(|hook| hook.on == it.event))
    };
    failures.retain(can_recur);
    let hooks = Hooks {
        ledger: RefCell::new(Ledger {
            debts: [&orphans[..], &debts].concat(),
            failures,
        }),
        report: &failed,
    };
    hooks.report_failures();
    // The election's first step has removed the addresses that the config no longer has.
    if reports.changed().await.is_err() {
        return;
    }
    // First, as a new VIP may have the name of one that is gone.
    join_all(orphans.into_iter().map(|debt| hooks.release(debt))).await;
    let vips = cluster.vips.iter().enumerate();
    let hooked = vips.filter(|(_, vip)| !vip.hooks.is_empty());
    join_all(hooked.map(|(slot, vip)| hooks.track(slot, vip, me, reports.clone()))).await;
}

/// Runs every release hook that is owed, when no daemon will follow to do it.
pub async fn release_all() -> Result<()> {
    // The daemon's user wrote these commands.
    privileges::drop_all()?;
    let hooks = Hooks {
        ledger: RefCell::new(state::recall(FILE)),
        report: &drop,
    };
    let debts = hooks.ledger.borrow().debts.clone();
    join_all(debts.into_iter().map(|debt| hooks.release(debt))).await;
    Ok(())
}

impl Hooks<'_> {
    /// `slot` is the place of `vip` in the config, and so in a report.
    async fn track(
        &self,
        slot: usize,
        vip: &Vip,
        me: &str,
        mut reports: watch::Receiver<Arc<Report>>,
    ) {
        loop {
            let now = reports.borrow_and_update().vips.get(slot).cloned();
            let debt = self
                .ledger
                .borrow()
                .debts
                .iter()
                .find(|debt| debt.vip == vip.name)
                .cloned();
            match (now.as_ref().and_then(|now| due(debt.as_ref(), now)), debt) {
                (Some(Transition::Release), Some(debt)) => self.release(debt).await,
                (Some(_), _) => {
                    self.acquire(Debt::new(vip, me, now.and_then(|it| it.epoch).unwrap_or(0)))
                        .await
                }
                (None, _) if reports.changed().await.is_err() => return,
                (None, _) => {}
            }
        }
    }

    async fn acquire(&self, debt: Debt) {
        self.record(&debt, Some(false));
        self.run(&debt, Transition::Acquire).await;
        self.record(&debt, Some(true));
    }

    async fn release(&self, debt: Debt) {
        self.record(&debt, Some(false));
        self.run(&debt, Transition::Release).await;
        self.record(&debt, None);
    }

    async fn run(&self, debt: &Debt, event: Transition) {
        let failure = debt.run(event).await.map(|cause| Failure {
            vip: debt.vip.clone(),
            event,
            cause,
        });
        let mut ledger = self.ledger.borrow_mut();
        ledger
            .failures
            .retain(|it| (&it.vip, it.event) != (&debt.vip, event));
        ledger.failures.extend(failure);
        drop(ledger);
        self.report_failures();
    }

    fn report_failures(&self) {
        let problem =
            |it: &Failure| Problem::of_vip(ProblemKind::HookFailed, &it.vip, it.cause.clone());
        (self.report)(self.ledger.borrow().failures.iter().map(problem).collect());
    }

    /// `acquired` is `None` once the debt is paid.
    fn record(&self, debt: &Debt, acquired: Option<bool>) {
        let mut ledger = self.ledger.borrow_mut();
        ledger
            .debts
            .retain(|it| (&it.vip, &it.addresses) != (&debt.vip, &debt.addresses));
        ledger.debts.extend(acquired.map(|acquired| Debt {
            acquired,
            ..debt.clone()
        }));
        state::save(FILE, &*ledger).unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
    }
}

impl Debt {
    fn new(vip: &Vip, me: &str, epoch: u64) -> Self {
        Self {
            vip: vip.name.clone(),
            node: me.to_owned(),
            addresses: vip.addresses.clone(),
            interface: vip.interface.clone(),
            hooks: vip.hooks.clone(),
            epoch,
            acquired: false,
        }
    }

    /// A hook that fails is logged, and the next still runs. Returns the first failure.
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
            // Only the program: an argument may be a token.
            let program = hook.command.first().map_or("", String::as_str);
            match command::run(&hook.command, &environment, hook.timeout, false).await {
                Ok(()) => log::info(format_args!("{}: {event} hook {program} ran", self.vip)),
                Err(why) => {
                    let failure = format!("{event} hook {program} failed: {why}");
                    log::warn(format_args!("{}: {failure}", self.vip));
                    first_failure.get_or_insert(failure);
                }
            }
        }
        first_failure
    }
}

fn due(debt: Option<&Debt>, now: &VipReport) -> Option<Transition> {
    match (debt, now.epoch) {
        (debt, _) if !now.carried => debt.map(|_| Transition::Release),
        // An inherited address, of which etcd has said nothing yet.
        (_, None) => None,
        // At a later epoch, another node may have run its own hooks in between.
        (debt, Some(epoch)) => debt
            .is_none_or(|it| !it.acquired || it.epoch != epoch)
            .then_some(Transition::Acquire),
    }
}

/// Carries debts over to a new config, in which a VIP may have another name.
/// Returns those for addresses that have left their VIP, and the rest.
fn adopt(debts: Vec<Debt>, vips: &[Vip]) -> (Vec<Debt>, Vec<Debt>) {
    let (mut orphans, mut adopted) = (Vec::new(), Vec::<Debt>::new());
    for debt in debts {
        let heirs = vips
            .iter()
            .filter(|vip| vip.addresses.iter().any(|it| debt.addresses.contains(it)));
        let Some(vip) = heirs.min_by_key(|vip| vip.name != debt.vip) else {
            orphans.push(debt);
            continue;
        };
        let mut removed = debt.clone();
        removed.addresses.retain(|it| !vip.addresses.contains(it));
        if !removed.addresses.is_empty() {
            orphans.push(removed);
        }
        if !vip.hooks.is_empty() && adopted.iter().all(|other| other.vip != vip.name) {
            let grown = vip
                .addresses
                .iter()
                .any(|address| !debt.addresses.contains(address));
            adopted.push(Debt {
                acquired: debt.acquired && !grown,
                ..Debt::new(vip, &debt.node, debt.epoch)
            });
        }
    }
    (orphans, adopted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Mode};

    fn vip(name: &str, address: &str) -> Vip {
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             vip = [{{ name = '{name}', addresses = ['{address}'], interface = 'eth0', hook = [{{ on = 'release', command = ['/bin/true'] }}] }}]"
        );
        let Mode::Cluster(mut cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        cluster.vips.remove(0)
    }

    fn acquired(epoch: u64) -> Debt {
        Debt {
            acquired: true,
            ..Debt::new(&vip("web", "192.0.2.50"), "n1", epoch)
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
            Some(Transition::Release)
        );
        assert_eq!(due(None, &now(false, Some(3))), None);
    }

    #[test]
    fn acquire_runs_again_if_it_was_cut_short_or_the_vip_has_been_away() {
        let unfinished = Debt {
            acquired: false,
            ..acquired(3)
        };
        assert_eq!(
            due(Some(&unfinished), &now(true, Some(3))),
            Some(Transition::Acquire)
        );
        assert_eq!(
            due(Some(&acquired(3)), &now(true, Some(5))),
            Some(Transition::Acquire)
        );
    }

    #[test]
    fn an_address_that_leaves_its_vip_is_released_alone() {
        let removed: IpAddr = "192.0.2.51".parse().unwrap();
        let mut debt = acquired(3);
        debt.addresses.push(removed);
        let (orphans, adopted) = adopt(vec![debt], &[vip("web", "192.0.2.50")]);
        assert_eq!(
            (orphans.len(), &orphans[0].addresses[..]),
            (1, &[removed][..])
        );
        assert_eq!(adopted, [acquired(3)]);
    }

    #[test]
    fn a_renamed_vip_keeps_its_debt_and_a_removed_one_is_released() {
        let (orphans, adopted) = adopt(vec![acquired(3)], &[vip("www", "192.0.2.50")]);
        assert_eq!(
            (orphans.len(), &*adopted[0].vip, adopted[0].acquired),
            (0, "www", true)
        );
        assert_eq!(
            adopt(vec![acquired(3)], &[vip("db", "192.0.2.51")]),
            (vec![acquired(3)], vec![])
        );
    }
}
