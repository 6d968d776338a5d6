//! Whether this node should carry a VIP.

use std::collections::BTreeMap;

use super::{Fitness, Network, Snapshot, Wishes};
use crate::config::{Check, OnRestart, Probe, Vip};

/// Whether each check that polls is passing, by [`check_id`]. One with no verdict yet is absent.
pub type Verdicts = BTreeMap<String, bool>;

/// Above any sum of weights: a service that is stopped is worse than any soft failure.
const STOPPED_SERVICE: u32 = 1_000_000;

pub struct Evidence<'a> {
    pub me: &'a str,
    pub network: &'a Network,
    pub wishes: &'a Wishes,
    pub verdicts: &'a Verdicts,
    /// `None` until etcd has answered.
    pub seen: Option<&'a Snapshot>,
}

/// The same for checks that sample and judge alike, whatever they or their VIPs are called.
pub fn check_id(check: &Check) -> String {
    let Check {
        probe,
        interval,
        timeout,
        rise,
        fall,
        restart_grace,
        ..
    } = check;
    let detail = match probe {
        Probe::Http {
            status: Some(status),
            ..
        } => format!(" {status}"),
        Probe::Command(words) => format!(" {words:?}"),
        _ => String::new(),
    };
    let millis = [interval, timeout, restart_grace].map(|it| it.as_millis());
    format!("{probe}{detail} {rise}/{fall} {millis:?}")
}

impl Evidence<'_> {
    /// `refusal` is the kernel's recent answer to an attempt to add one of the addresses.
    pub fn fitness(&self, vip: &Vip, holding: bool, refusal: Option<&str>) -> Fitness {
        if let Some(reason) = self.obstacle(vip).or(refusal.map(str::to_owned)) {
            return Fitness::Unfit(reason);
        }
        let mut doubts = Vec::new();
        for check in &vip.checks {
            let reason = match (self.verdict(check), &check.probe) {
                (Some(true), _) => continue,
                // A check that an upgrade has just added must not cost the holder its VIP.
                (None, _) if holding => continue,
                (None, _) => format!("check {} has not passed yet", check.name),
                (Some(false), Probe::EtcdKey { key, .. }) => {
                    format!("the etcd key {key} does not name this node")
                }
                (Some(false), _) => format!("check {} is failing", check.name),
            };
            match check.weight {
                Some(weight) => doubts.push((weight, reason)),
                None => return Fitness::Unfit(reason),
            }
        }
        if vip.on_restart == OnRestart::Move {
            let stopped = vip
                .services
                .iter()
                .find(|it| self.wishes.stopped_services.contains(*it));
            doubts.extend(
                stopped.map(|it| (STOPPED_SERVICE, format!("{it} is stopped or restarting"))),
            );
        }
        let (weights, reasons): (Vec<u32>, Vec<_>) = doubts.into_iter().unzip();
        match weights.into_iter().sum() {
            0 => Fitness::Ready,
            penalty => Fitness::Reluctant {
                penalty,
                reason: reasons.join(", "),
            },
        }
    }

    /// A followed key comes in the same snapshot as the claims, so no renewal is confirmed, and no
    /// claim taken, on an older value.
    pub fn verdict(&self, check: &Check) -> Option<bool> {
        let Probe::EtcdKey { key, values } = &check.probe else {
            return self.verdicts.get(&check_id(check)).copied();
        };
        let expected = values.get(self.me).map_or(self.me, String::as_str);
        Some(
            self.seen?
                .followed
                .get(key)
                .is_some_and(|value| value == expected),
        )
    }

    fn obstacle(&self, vip: &Vip) -> Option<String> {
        if !vip.candidates.iter().any(|candidate| candidate == self.me) {
            return Some("not a candidate".to_owned());
        }
        match self.network.links.get(&vip.interface) {
            _ if self.wishes.drained => Some("drained".to_owned()),
            _ if self.wishes.resigned => Some("stopping".to_owned()),
            None => Some(format!("no interface {}", vip.interface)),
            Some(false) => Some(format!("{} is down", vip.interface)),
            Some(true) => None,
        }
    }
}
