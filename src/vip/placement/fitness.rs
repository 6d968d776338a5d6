//! Judges how fit this node is to carry a VIP.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::backoff::Refusals;
use super::{Intent, Units};
use crate::config::OnRestart;
use crate::config::model::{Check, Part, Probe, Vip};
use crate::sys::moment::Moment;
use crate::sys::network::Network;
use crate::vip::store::{Drain, DrainStage, Fitness, Snapshot};

/// This says by [`check_id`] whether each check that polls is passing. A check with no verdict yet
/// is absent.
pub type Verdicts = BTreeMap<String, bool>;

/// This penalty exceeds any sum of weights, since a missing route is worse than any soft failure.
const MISSING_ROUTE: u32 = 500_000;
/// Without its service a VIP serves nobody, while a missing route may concern few.
const STOPPED_SERVICE: u32 = 1_000_000;
/// This replaces the lesser penalties, so that two nodes which are both being drained trade
/// nothing.
const DRAINING: u32 = 2_000_000;
/// Each missing address adds this, so a node that can carry more of a VIP always comes first.
const MISSING_ADDRESS: u32 = 4_000_000;
/// A reason is cut to this many bytes, since all of a node's must fit in one request to etcd.
const LONGEST_REASON: usize = 400;

/// Patroni's API answers these paths with 200 only on a running primary.
const PRIMARY_PATHS: [&str; 3] = ["/primary", "/read-write", "/master"];

/// A drained node gives this as its reason, in every release.
const DRAINED: &str = "drained";

/// The node's fitness depends on these facts and no others.
pub struct Evidence<'a> {
    pub me: &'a str,
    pub network: &'a Network,
    pub down_since: &'a BTreeMap<String, Moment>,
    pub units: &'a Units,
    pub intent: &'a Intent,
    pub verdicts: &'a Verdicts,
    /// The checks with these values of [`check_digest`] have passed on some node.
    pub passed: &'a BTreeSet<String>,
    /// This is `None` until etcd has answered.
    pub seen: Option<&'a Snapshot>,
    pub refusals: &'a Refusals,
    /// This says why the node cannot store its state, if it cannot.
    pub storage_fault: Option<&'a str>,
    pub now: Moment,
}

/// Returns an id that checks share if they sample and judge alike, whatever their names or VIPs.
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
    let newer = check.newer_settings();
    format!("{probe}{detail}{newer} {rise}/{fall} {millis:?}")
}

/// Returns whether `vip` must follow a key in etcd, such as Patroni's.
pub fn follows_a_key(vip: &Vip) -> bool {
    let mut hard = vip.checks.iter().filter(|it| it.weight.is_none());
    hard.any(|it| matches!(it.probe, Probe::EtcdKey { .. }))
}

/// Returns whether `check` can show without etcd that this node is Patroni's primary.
pub fn proves_primary(check: &Check) -> bool {
    let Probe::Http { url, status } = &check.probe else {
        return false;
    };
    let page = url.split('?').next().unwrap_or(url).trim_end_matches('/');
    check.weight.is_none()
        && status.is_none_or(|it| it == 200)
        && PRIMARY_PATHS.iter().any(|path| page.ends_with(path))
}

/// Returns a short form of a check's id. The id can hold a secret, and nodes publish this.
pub fn check_digest(id: &str) -> String {
    hex::encode(&Sha256::digest(id)[..4])
}

impl Evidence<'_> {
    pub fn fitness(&self, vip: &Vip, holding: bool) -> Fitness {
        let shortened = |mut reason: String| {
            reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
            reason
        };
        let (amounts, reasons): (Vec<u32>, Vec<_>) = match self.penalties(vip, holding) {
            Ok(penalties) => penalties.into_iter().unzip(),
            Err(reason) => return Fitness::Unfit(shortened(reason)),
        };
        match amounts.into_iter().sum() {
            0 => Fitness::Ready,
            penalty => Fitness::Reluctant {
                penalty,
                reason: shortened(reasons.join(", ")),
            },
        }
    }

    /// Returns whether the kernel is known to refuse `address` now.
    pub fn bars(&self, vip: &Vip, address: IpAddr) -> bool {
        self.network
            .lacks_family(vip.interface_of(address, self.me), address)
            || self.refusals.bars(address, self.now)
    }

    /// Returns each penalty with its reason, or else why the node may not carry `vip` at all.
    fn penalties(&self, vip: &Vip, holding: bool) -> Result<Vec<(u32, String)>, String> {
        if let Some(reason) = self.obstacle(vip, holding) {
            return Err(reason);
        }
        let addresses = || vip.addresses.iter().copied();
        let missing: Vec<_> = addresses()
            .filter_map(|address| self.why_missing(vip, address, holding))
            .collect();
        if addresses().all(|address| self.bars(vip, address)) {
            return Err(missing.join(", "));
        }
        let mut penalties = self.service_penalties(vip, holding)?;
        if self.intent.draining || self.drain_stage() == Some(DrainStage::Draining) {
            let reason = match self.intent.draining && self.intent.rebooting {
                true => "about to reboot",
                false => "being drained",
            };
            penalties = vec![(DRAINING, reason.to_owned())];
        }
        penalties.extend(missing.into_iter().map(|reason| (MISSING_ADDRESS, reason)));
        Ok(penalties)
    }

    fn why_missing(&self, vip: &Vip, address: IpAddr, holding: bool) -> Option<String> {
        let interface = vip.interface_of(address, self.me);
        if self.network.lacks_family(interface, address) {
            return Some(format!(
                "cannot add {address} to {interface}: IPv6 is disabled there"
            ));
        }
        let refusal = self.refusals.reason(address, holding, self.now);
        refusal.map(str::to_owned)
    }

    fn service_penalties(&self, vip: &Vip, holding: bool) -> Result<Vec<(u32, String)>, String> {
        let mut penalties = Vec::new();
        for check in &vip.checks {
            let reason = match (self.verdict(check), &check.probe) {
                (Some(true), _) => continue,
                // A check that an upgrade has just added must not cost the holder its VIP.
                (None, _) if holding => continue,
                (Some(false), _) if holding && self.has_never_passed(check) => continue,
                (None, _) => format!("check {} has not passed yet", check.name),
                (Some(false), Probe::EtcdKey { key, .. }) => {
                    format!("the etcd key {key} does not name this node")
                }
                (Some(false), _) => format!("check {} is failing", check.name),
            };
            match check.weight {
                Some(weight) => penalties.push((weight, reason)),
                None => return Err(reason),
            }
        }
        let unroutable = vip
            .parts
            .iter()
            .find_map(|it| self.network.unroutable.get(&it.name));
        penalties.extend(unroutable.map(|it| (MISSING_ROUTE, it.clone())));
        penalties.extend(
            self.units
                .objection(vip, holding)
                .map(|it| (STOPPED_SERVICE, it)),
        );
        if vip.on_restart == OnRestart::Move {
            let stopped = vip
                .services
                .iter()
                .find(|it| self.intent.stopped_services.contains(*it));
            penalties.extend(
                stopped.map(|it| (STOPPED_SERVICE, format!("{it} is stopped or restarting"))),
            );
        }
        Ok(penalties)
    }

    /// Returns whether `check` passes, or `None` if that is not known yet.
    ///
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

    /// Returns whether `check` fails here and is not known to have passed anywhere, as one with a
    /// slip in it would. A followed key always binds.
    pub fn has_never_passed(&self, check: &Check) -> bool {
        let id = check_id(check);
        self.verdicts.get(&id) == Some(&false) && !self.passed.contains(&check_digest(&id))
    }

    fn drain(&self) -> Option<&Drain> {
        Some(&self.seen?.drains.get(self.me)?.value)
    }

    pub(super) fn drain_stage(&self) -> Option<DrainStage> {
        self.drain().map(|it| it.stage)
    }

    pub fn is_drained(&self) -> bool {
        let lifted = self.drain().and_then(|it| it.lifted_mark);
        let is_lifted = lifted.is_some() && lifted == self.intent.drain_mark;
        self.intent.drained && !is_lifted || self.drain_stage() == Some(DrainStage::Drained)
    }

    /// Returns why the node cannot carry `vip`, whatever the state of its services.
    pub fn obstacle(&self, vip: &Vip, holding: bool) -> Option<String> {
        // Until etcd answers, a holder that has restarted cannot know that its mark was lifted.
        let may_be_lifted = holding && self.seen.is_none();
        if !vip.candidates.iter().any(|candidate| candidate == self.me) {
            return Some("not a candidate".to_owned());
        }
        if self.is_drained() && !may_be_lifted {
            return Some(DRAINED.to_owned());
        }
        if self.intent.resigned {
            return Some("stopping".to_owned());
        }
        let link_fault = vip.parts.iter().find_map(|it| self.link_fault(it, holding));
        link_fault.or(self.storage_fault.map(str::to_owned))
    }

    pub(super) fn link_fault(&self, part: &Part, holding: bool) -> Option<String> {
        let interface = part.interface.on(self.me);
        let is_brief = |&since: &Moment| self.now < since + part.debounce;
        match self.network.links.get(interface) {
            Some(false) if holding && self.down_since.get(interface).is_some_and(is_brief) => None,
            None => Some(format!("no interface {interface}")),
            Some(false) => Some(format!("{interface} is down")),
            Some(true) => None,
        }
    }
}

impl Fitness {
    pub fn is_drained(&self) -> bool {
        self.objection() == Some(DRAINED)
    }

    /// Returns whether the node would carry the VIP without one of its services or routes.
    pub fn is_impaired(&self) -> bool {
        (MISSING_ROUTE..DRAINING).contains(&self.penalty())
    }

    /// Returns whether the node has said that it can carry only a part of the VIP.
    pub fn lacks_addresses(&self) -> bool {
        matches!(self, Self::Reluctant { penalty, .. } if *penalty >= MISSING_ADDRESS)
    }
}
