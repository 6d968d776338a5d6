//! Runs a VIP's hooks when this node gains or loses it.
//!
//! What has run is kept under /run, and the hooks follow the difference between that and the
//! kernel. So a hitless restart fires nothing, and a hook that was cut short runs again.

use std::cell::RefCell;
use std::net::IpAddr;

use anyhow::Result;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::state;
use crate::config::{Cluster, Hook, Transition, Vip};
use crate::election::{Report, VipReport};
use crate::host::{command, privileges};
use crate::log;

const FILE: &str = "hooks.json";

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    debts: Vec<Debt>,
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

struct Hooks(RefCell<Ledger>);

/// Follows `reports` for as long as the daemon runs.
pub async fn follow(cluster: &Cluster, me: &str, reports: watch::Receiver<Report>) {
    let debts = state::recall::<Ledger>(FILE).debts;
    let (orphans, debts) = adopt(debts, &cluster.vips);
    let hooks = Hooks(RefCell::new(Ledger {
        debts: [&orphans[..], &debts].concat(),
    }));
    let vips = cluster.vips.iter().filter(|vip| !vip.hooks.is_empty());
    // First, as a new VIP may have the name of one that is gone.
    join_all(orphans.into_iter().map(|debt| hooks.release(debt))).await;
    join_all(vips.map(|vip| hooks.track(vip, me, reports.clone()))).await;
}

/// Runs every release hook that is owed, when no daemon will follow to do it.
pub async fn release_all() -> Result<()> {
    // The daemon's user wrote these commands.
    privileges::drop_all()?;
    let hooks = Hooks(RefCell::new(state::recall(FILE)));
    let debts = hooks.0.borrow().debts.clone();
    join_all(debts.into_iter().map(|debt| hooks.release(debt))).await;
    Ok(())
}

impl Hooks {
    async fn track(&self, vip: &Vip, me: &str, mut reports: watch::Receiver<Report>) {
        loop {
            let now = reports
                .borrow_and_update()
                .vips
                .iter()
                .find(|it| it.name == vip.name)
                .cloned();
            let debt = self
                .0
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
        self.record(&debt.vip, Some(debt.clone()));
        debt.run(Transition::Acquire).await;
        self.record(
            &debt.vip,
            Some(Debt {
                acquired: true,
                ..debt.clone()
            }),
        );
    }

    async fn release(&self, debt: Debt) {
        self.record(
            &debt.vip,
            Some(Debt {
                acquired: false,
                ..debt.clone()
            }),
        );
        debt.run(Transition::Release).await;
        self.record(&debt.vip, None);
    }

    fn record(&self, vip: &str, debt: Option<Debt>) {
        let mut ledger = self.0.borrow_mut();
        ledger.debts.retain(|debt| debt.vip != vip);
        ledger.debts.extend(debt);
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

    /// A hook that fails is logged, and the next still runs.
    async fn run(&self, event: Transition) {
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        let environment = [
            ("HOLDFAST_EVENT", event.to_string()),
            ("HOLDFAST_VIP", self.vip.clone()),
            ("HOLDFAST_ADDRESSES", addresses.join(" ")),
            ("HOLDFAST_INTERFACE", self.interface.clone()),
            ("HOLDFAST_NODE", self.node.clone()),
            ("HOLDFAST_EPOCH", self.epoch.to_string()),
        ];
        for hook in self.hooks.iter().filter(|hook| hook.on == event) {
            // Only the program: an argument may be a token.
            let label = format!(
                "{}: {event} hook {}",
                self.vip,
                hook.command.first().map_or("", String::as_str)
            );
            match command::run(&hook.command, &environment, hook.timeout, false).await {
                Ok(()) => log::info(format_args!("{label} ran")),
                Err(why) => log::warn(format_args!("{label} failed: {why}")),
            }
        }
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
/// Returns those whose VIP is gone, and the rest.
fn adopt(debts: Vec<Debt>, vips: &[Vip]) -> (Vec<Debt>, Vec<Debt>) {
    let (mut orphans, mut adopted) = (Vec::new(), Vec::<Debt>::new());
    for debt in debts {
        let Some(vip) = vips
            .iter()
            .find(|vip| vip.addresses.iter().any(|it| debt.addresses.contains(it)))
        else {
            orphans.push(debt);
            continue;
        };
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
