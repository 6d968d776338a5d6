//! Keeps what this machine says of itself: its links, checks and units, and what it is asked to do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Problem, off_subnet, update};
use crate::config::model::{Place, Vip};
use crate::sys::moment::Moment;
use crate::sys::network::Network;
use crate::vip::lease::{Override, Rights};
use crate::vip::placement::{
    Evidence, Intent, Refusals, Units, Verdicts, check_digest, check_id, follows_a_key,
    proves_primary,
};
use crate::vip::store::{Fitness, Reason, ReasonKind};

#[derive(Default)]
pub struct Host {
    pub intent: Intent,
    pub units: Units,
    /// This says, by the check's id, why each check that is failing still counts as passing.
    pub excuses: BTreeMap<String, String>,
    /// The checks with these digests have passed on some node.
    pub passed: BTreeSet<String>,
    pub storage_fault: Option<String>,
    pub route_faults: BTreeMap<String, String>,
    pub off_subnet: Vec<Problem>,
    pub refusals: Refusals,
    /// The kernel is known to refuse these addresses now.
    pub barred: BTreeSet<IpAddr>,
    verdicts: Verdicts,
    /// Each of the VIPs' interfaces that is down has been since this time.
    down_since: BTreeMap<String, Moment>,
}

impl Host {
    pub fn new(now: Moment) -> Self {
        Self {
            units: Units::new(now),
            ..Self::default()
        }
    }

    pub fn evidence<'a>(&'a self, rights: &'a Rights, now: Moment) -> Evidence<'a> {
        Evidence {
            me: rights.me(),
            network: &rights.copies().network,
            down_since: &self.down_since,
            units: &self.units,
            intent: &self.intent,
            verdicts: &self.verdicts,
            passed: &self.passed,
            seen: rights.observed().received.map(|_| rights.seen()),
            refusals: &self.refusals,
            storage_fault: self.storage_fault.as_deref(),
            now,
        }
    }

    /// Takes in a listing that `rights` has yet to see, and returns whether its links or routes say
    /// anything new.
    pub fn compare_links(&mut self, network: &Network, rights: &Rights, now: Moment) -> bool {
        let (before, places) = (&rights.copies().network, &rights.copies().places);
        let links_differ =
            (&network.links, &network.without_ipv6) != (&before.links, &before.without_ipv6);
        let own_link = |place: &Place, it: &Network| it.links.get(&place.interface).copied();
        for (&address, place) in places.iter().filter(|_| links_differ) {
            // What the kernel refused on a link that has come or gone since, it may accept now.
            if own_link(place, network) != own_link(place, before) {
                self.refusals.clear(address);
            }
        }
        let is_down = |name: &&String| network.links.get(*name) == Some(&false);
        let down = places.values().map(|it| &it.interface).filter(is_down);
        let since = |name| self.down_since.get(name).copied().unwrap_or(now);
        self.down_since = down.map(|it| (it.clone(), since(it))).collect();
        let off_subnet = off_subnet(rights.cluster(), rights.me(), network);
        update(&mut self.off_subnet, off_subnet)
            || links_differ
            || network.unroutable != before.unroutable
    }

    /// Returns when each `debounce` that is running ends.
    pub fn debounce_ends(&self, rights: &Rights) -> impl Iterator<Item = Moment> {
        let parts = rights.cluster().parts();
        parts.filter_map(|part| {
            Some(*self.down_since.get(part.interface.on(rights.me()))? + part.debounce)
        })
    }

    /// Returns whether the verdicts are news.
    pub fn hear_verdicts(&mut self, verdicts: Verdicts) -> bool {
        let passing = verdicts.iter().filter(|(_, passes)| **passes);
        self.passed.extend(passing.map(|(id, _)| check_digest(id)));
        update(&mut self.verdicts, verdicts)
    }

    /// Notes which of the checks that fail here have passed on some node, this one included.
    pub fn learn_passed_checks(&mut self, rights: &Rights) {
        let nodes = &rights.seen().nodes;
        let failing = self.verdicts.iter().filter(|(_, passes)| !**passes);
        let digests = failing.map(|(id, _)| check_digest(id));
        let has_passed =
            |digest: &String| nodes.values().any(|it| it.value.passed.contains(digest));
        self.passed.extend(digests.filter(has_passed));
    }

    /// Returns why the node should not carry `vip` by an override. The operator's word outranks the
    /// checks, but not a node that cannot carry or is going down.
    pub fn obstacle(
        &self,
        rights: &Rights,
        vip: &Vip,
        fitness: &Fitness,
        kind: Override,
        now: Moment,
    ) -> Option<String> {
        match (kind, fitness) {
            (Override::Force, _) => self.evidence(rights, now).obstacle(vip, true),
            (Override::Tiebreaker, Fitness::Unfit(why)) => Some(why.clone()),
            (Override::Tiebreaker, _) => self.why_unproven(rights.me(), vip).map(|it| it.text),
        }
    }

    /// Without etcd a followed key cannot be read, and a demoted primary must not keep the address.
    pub fn why_unproven(&self, me: &str, vip: &Vip) -> Option<Reason> {
        if !follows_a_key(vip) {
            return None;
        }
        let mut proofs = vip.checks.iter().filter(|it| proves_primary(it));
        let Some(first) = proofs.clone().next() else {
            let text = "it follows a key in etcd, and has no check of Patroni's /primary";
            return Some(ReasonKind::NoProof.of(me, text.to_owned()));
        };
        let passes =
            |id: String| self.verdicts.get(&id) == Some(&true) && !self.excuses.contains_key(&id);
        let text = format!("check {} is not passing", first.name);
        (!proofs.any(|it| passes(check_id(it)))).then(|| ReasonKind::ProofFails.of(me, text))
    }
}
