//! The record says which hooks have run, and which are owed. It is pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::retry::Retry;
use crate::config::model::{Hook, Part, Transition};
use crate::sys::moment::Moment;
use crate::vip::election::{Eligibility, VipReport};
use crate::vip::runner::Facts;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "debts")]
    pub pending_releases: Vec<PendingRelease>,
    /// A failure is kept until the same VIP's hooks for the same event have all succeeded.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// 0.2.0 stored the failures of standby, fault and stop hooks apart.
    #[serde(default, skip_serializing)]
    idle_failures: Vec<Failure>,
    #[serde(default)]
    pub notices: Vec<Notice>,
    #[serde(default)]
    pub runs: Vec<Run>,
    /// These VIPs have left the node, and no standby, fault or stop hook has said so yet.
    #[serde(default)]
    pub untold: BTreeSet<String>,
    #[serde(default)]
    pub retries: Vec<Retry>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub vip: String,
    event: Transition,
    pub cause: String,
}

/// This records a VIP whose acquire hooks have begun, so that its release hooks must run later.
///
/// It holds all that they need, as the config may no longer have the VIP by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingRelease {
    #[serde(flatten)]
    pub facts: Facts,
    pub hooks: Vec<Hook>,
    /// These standby and stop hooks follow the release if the config can no longer give them.
    #[serde(default)]
    pub last_hooks: Vec<Hook>,
    /// This is true once the acquire hooks have all run, and until a release hook begins.
    pub acquired: bool,
}

/// This records that the last hooks to run for a VIP were all those for standby, or for a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub vip: String,
    pub addresses: Vec<IpAddr>,
    pub event: Transition,
}

/// A run is the hooks of one event, from when the first begins until the last has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    pub vip: String,
    /// The next process resumes the run if it is due to run hooks with the same digest.
    pub digest: String,
    /// This many hooks have ended.
    pub done: usize,
    pub first_failure: Option<String>,
    /// The hooks at these indexes have failed, each for this cause.
    #[serde(default)]
    pub failures: Vec<(usize, String)>,
    /// A hook with a `user` goes on when the daemon ends.
    pub has_accounts: bool,
    /// This is false for a run that an earlier process left unfinished.
    #[serde(skip)]
    pub is_own: bool,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Acquire { epoch: u64 },
    Release(PendingRelease),
    Notice { event: Transition, epoch: u64 },
    Retry { retry: Retry, epoch: u64 },
}

/// This is what the record has about one VIP.
#[derive(Default)]
pub struct Entry {
    pub pending: Option<PendingRelease>,
    pub notice: Option<Transition>,
    pub is_untold: bool,
    pub retry: Option<Retry>,
}

impl Record {
    /// Takes in what an earlier release stored in another place.
    pub fn upgraded(mut self) -> Self {
        self.failures.append(&mut self.idle_failures);
        self
    }

    pub fn entry(&self, vip: &str) -> Entry {
        let pending = self.pending_releases.iter().find(|it| it.facts.vip == vip);
        let notice = self.notices.iter().find(|it| it.vip == vip);
        Entry {
            pending: pending.cloned(),
            notice: notice.map(|it| it.event),
            is_untold: self.untold.contains(vip),
            retry: self.retries.iter().find(|it| it.vip == vip).cloned(),
        }
    }

    /// `acquired` is `None` once the release hooks have run.
    pub fn set_pending(&mut self, pending: &PendingRelease, acquired: Option<bool>) {
        let Facts { vip, addresses, .. } = &pending.facts;
        self.pending_releases
            .retain(|it| (&it.facts.vip, &it.facts.addresses) != (vip, addresses));
        self.pending_releases
            .extend(acquired.map(|acquired| PendingRelease {
                acquired,
                ..pending.clone()
            }));
    }

    pub fn set_notice(&mut self, facts: &Facts, event: Option<Transition>) {
        self.notices.retain(|it| it.vip != facts.vip);
        self.untold.retain(|it| event.is_none() || *it != facts.vip);
        self.notices.extend(event.map(|event| Notice {
            vip: facts.vip.clone(),
            addresses: facts.addresses.clone(),
            event,
        }));
    }

    pub fn set_failure(&mut self, vip: &str, event: Transition, cause: Option<String>) {
        let failures = &mut self.failures;
        failures.retain(|it| (it.vip.as_str(), it.event) != (vip, event));
        let vip = vip.to_owned();
        failures.extend(cause.map(|cause| Failure { vip, event, cause }));
    }

    pub fn set_retry(&mut self, vip: &str, retry: Option<Retry>) {
        self.retries.retain(|it| it.vip != vip);
        self.retries.extend(retry);
    }

    /// Carries the record over to a new config, in which a VIP may have another name. The result is
    /// the releases that are due because their addresses have left their VIP.
    pub fn adopt(&mut self, parts: &[&Part], me: &str) -> Vec<PendingRelease> {
        let can_recur = |it: &Failure| {
            let mut named = parts.iter().filter(|part| part.name == it.vip);
            named.any(|part| part.hooks.iter().any(|hook| hook.on == it.event))
        };
        self.failures.retain(can_recur);
        let is_kept = |vip: &String| parts.iter().any(|it| it.name == *vip);
        self.untold.retain(is_kept);
        self.retries.retain(|it| is_kept(&it.vip));
        self.notices.retain_mut(|notice| {
            let part = successor(parts, &notice.vip, &notice.addresses);
            let part = part.filter(|it| has_idle_hooks(it));
            part.map(|it| (notice.vip, notice.addresses) = (it.name.clone(), it.ips().collect()))
                .is_some()
        });

        let (mut orphans, mut adopted) = (Vec::new(), Vec::<PendingRelease>::new());
        for pending in std::mem::take(&mut self.pending_releases) {
            let old = &pending.facts;
            let Some(part) = successor(parts, &old.vip, &old.addresses) else {
                orphans.push(pending);
                continue;
            };
            let mut new = PendingRelease::new(part, me, old.epoch);
            let mut removed = pending.clone();
            removed.last_hooks.clear();
            let is_gone = |it: &IpAddr| !new.facts.addresses.contains(it);
            removed.facts.addresses.retain(is_gone);
            orphans.extend((!removed.facts.addresses.is_empty()).then_some(removed));
            new.acquired = pending.acquired && part.ips().all(|it| old.addresses.contains(&it));
            if !part.hooks.is_empty() && adopted.iter().all(|it| it.facts.vip != part.name) {
                adopted.push(new);
            }
        }
        self.pending_releases = [&orphans[..], &adopted].concat();
        orphans
    }
}

impl PendingRelease {
    pub fn new(part: &Part, me: &str, epoch: u64) -> Self {
        let hooks_for = |events: &[Transition]| {
            let hooks = part.hooks.iter().filter(|it| events.contains(&it.on));
            hooks.cloned().collect()
        };
        Self {
            facts: Facts::new(part, me, epoch),
            hooks: hooks_for(&[Transition::Release]),
            last_hooks: hooks_for(&[Transition::Standby, Transition::Stop]),
            acquired: false,
        }
    }
}

impl Entry {
    /// Returns the hooks that must run next. Standby and fault are left out unless `tells_idle`.
    pub fn due(&self, now: &VipReport, tells_idle: bool, at: Moment) -> Option<Due> {
        let retry = |state: Option<Transition>, epoch| {
            let retry = self.retry.clone()?;
            (Some(retry.event) == state && retry.at <= at).then_some(Due::Retry { retry, epoch })
        };
        let pending = self.pending.as_ref();
        if !now.phase.is_carried() {
            let event = match now.eligibility {
                Eligibility::Faulty => Some(Transition::Fault),
                Eligibility::Willing => Some(Transition::Standby),
                Eligibility::Resigned => None,
                // Whatever the acquire hooks started must hear that the VIP has gone.
                Eligibility::Draining | Eligibility::Excluded => {
                    self.is_untold.then_some(Transition::Standby)
                }
            };
            let news = event.filter(|&it| tells_idle && self.notice != Some(it));
            let epoch = now.epoch.unwrap_or(0);
            let release = pending.cloned().map(Due::Release);
            // A drain does not end the state that the last hooks were told.
            let state = self
                .notice
                .filter(|_| now.eligibility != Eligibility::Resigned);
            let notice = news.map(|event| Due::Notice { event, epoch });
            return release.or(notice).or_else(|| retry(state, epoch));
        }
        // A node that boots alone carries before etcd has told it any epoch. Otherwise an address
        // with no epoch is inherited from the last daemon.
        let alone = now.phase.without_quorum();
        let epoch = now
            .epoch
            .or(alone.map(|_| pending.map_or(0, |it| it.facts.epoch)))?;
        // At a later epoch, another node may have run its own hooks in between.
        pending
            .is_none_or(|it| !it.acquired || it.facts.epoch != epoch)
            .then_some(Due::Acquire { epoch })
            .or_else(|| retry(Some(Transition::Acquire), epoch))
    }
}

pub fn has_idle_hooks(part: &Part) -> bool {
    part.hooks.iter().any(|it| it.on.is_idle())
}

fn successor<'a>(parts: &[&'a Part], vip: &str, addresses: &[IpAddr]) -> Option<&'a Part> {
    let overlaps = |part: &&Part| part.ips().any(|it| addresses.contains(&it));
    let successors = parts.iter().copied().filter(overlaps);
    successors.min_by_key(|part| part.name != vip)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};
    use crate::vip::election::{Basis, Phase};
    use crate::vip::state::runtime_file;

    fn part(name: &str, address: &str) -> Part {
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             [[vip]]
             name = '{name}'
             addresses = ['{address}']
             interface = 'eth0'
             hook = [{{ on = 'release', command = ['/a'], user = 'root' }}, {{ on = 'fault', command = ['/a'] }}]"
        );
        let Mode::Cluster(mut cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        cluster.vips.remove(0).parts.remove(0)
    }

    fn acquired(epoch: u64) -> PendingRelease {
        PendingRelease {
            acquired: true,
            ..PendingRelease::new(&part("web", "192.0.2.50"), "n1", epoch)
        }
    }

    fn phase(is_carried: bool) -> Phase {
        Phase::new(is_carried.then_some(Basis::Claim), is_carried, false)
    }

    fn due(pending: Option<PendingRelease>, carried: bool, epoch: Option<u64>) -> Option<Due> {
        let now = VipReport {
            phase: phase(carried),
            epoch,
            eligibility: Eligibility::Willing,
            ..VipReport::default()
        };
        let entry = Entry {
            pending,
            ..Entry::default()
        };
        entry.due(&now, true, Moment::default())
    }

    /// Returns the orphans, and then the rest.
    fn adopt(pending: PendingRelease, part: Part) -> (Vec<PendingRelease>, Vec<PendingRelease>) {
        let mut record = Record {
            pending_releases: vec![pending],
            ..Record::default()
        };
        let orphans = record.adopt(&[&part], "n1");
        let rest = record.pending_releases.split_off(orphans.len());
        (orphans, rest)
    }

    #[test]
    fn a_hitless_restart_fires_nothing() {
        assert_eq!(due(Some(acquired(3)), true, None), None);
        assert_eq!(due(Some(acquired(3)), true, Some(3)), None);
    }

    #[test]
    fn an_address_that_has_gone_is_released_before_the_node_stands_by() {
        let release = Due::Release(acquired(3));
        assert_eq!(due(Some(acquired(3)), false, None), Some(release));
        let (event, epoch) = (Transition::Standby, 3);
        assert_eq!(
            due(None, false, Some(3)),
            Some(Due::Notice { event, epoch })
        );
    }

    #[test]
    fn standby_and_fault_are_told_once_for_each_change_and_a_drain_is_neither() {
        let mut entry = Entry::default();
        let told = "?ssdsffdfs".chars().map(|state| {
            let now = VipReport {
                eligibility: match state {
                    's' => Eligibility::Willing,
                    'f' => Eligibility::Faulty,
                    _ => Eligibility::Excluded,
                },
                ..VipReport::default()
            };
            let Some(Due::Notice { event, .. }) = entry.due(&now, true, Moment::default()) else {
                return "-".to_owned();
            };
            entry.notice = Some(event);
            event.to_string()
        });
        assert_eq!(
            Vec::from_iter(told).join(" "),
            "- standby - - - fault - - - standby"
        );
    }

    #[test]
    fn a_node_that_the_vip_has_left_stands_by_even_if_drained_but_not_at_shutdown() {
        let entry = Entry {
            is_untold: true,
            ..Entry::default()
        };
        let told = |eligibility| {
            let now = VipReport {
                eligibility,
                ..VipReport::default()
            };
            entry.due(&now, true, Moment::default())
        };
        let (event, epoch) = (Transition::Standby, 0);
        assert_eq!(
            told(Eligibility::Excluded),
            Some(Due::Notice { event, epoch })
        );
        assert_eq!(told(Eligibility::Resigned), None);
    }

    #[test]
    fn a_retry_is_due_at_its_time_and_only_while_its_state_lasts() {
        let hook = Hook {
            on: Transition::Acquire,
            ..part("web", "192.0.2.50").hooks.remove(1)
        };
        let start = Moment::default();
        let retry = Retry::after("web", &[(&hook, "no")], None, start);
        let at = retry.as_ref().unwrap().at;
        let is_due = |pending, carried, at| {
            let entry = Entry {
                pending,
                retry: retry.clone(),
                ..Entry::default()
            };
            let now = VipReport {
                phase: phase(carried),
                epoch: Some(3),
                ..VipReport::default()
            };
            matches!(entry.due(&now, true, at), Some(Due::Retry { .. }))
        };
        assert!(is_due(Some(acquired(3)), true, at));
        assert!(!is_due(Some(acquired(3)), true, start));
        assert!(!is_due(Some(acquired(3)), false, at));
        assert!(!is_due(None, false, at));
    }

    #[test]
    fn acquire_is_due_again_if_it_was_cut_short_or_the_vip_has_been_away() {
        let unfinished = PendingRelease {
            acquired: false,
            ..acquired(3)
        };
        let acquire = |epoch| Some(Due::Acquire { epoch });
        assert_eq!(due(Some(unfinished), true, Some(3)), acquire(3));
        assert_eq!(due(Some(acquired(3)), true, Some(5)), acquire(5));
    }

    #[test]
    fn an_address_that_leaves_its_vip_is_released_alone() {
        let removed: IpAddr = "192.0.2.51".parse().unwrap();
        let mut pending = acquired(3);
        pending.facts.addresses.push(removed);
        let (orphans, adopted) = adopt(pending, part("web", "192.0.2.50"));
        assert_eq!(orphans.len(), 1);
        assert_eq!(orphans[0].facts.addresses, [removed]);
        assert_eq!(adopted, [acquired(3)]);
    }

    #[test]
    fn a_renamed_vip_keeps_its_pending_release_and_a_removed_one_is_released() {
        let (orphans, adopted) = adopt(acquired(3), part("www", "192.0.2.50"));
        assert_eq!(
            (orphans.len(), &*adopted[0].facts.vip, adopted[0].acquired),
            (0, "www", true)
        );
        assert_eq!(
            adopt(acquired(3), part("db", "192.0.2.51")),
            (vec![acquired(3)], vec![])
        );
    }

    #[test]
    fn a_renamed_vip_is_not_told_its_state_again() {
        let mut record = Record::default();
        record.set_notice(&acquired(3).facts, Some(Transition::Fault));
        record.adopt(&[&part("www", "192.0.2.50")], "n1");
        assert_eq!(record.entry("www").notice, Some(Transition::Fault));
        record.adopt(&[&part("www", "192.0.2.51")], "n1");
        assert_eq!(record.entry("www").notice, None);
    }

    #[test]
    fn the_records_of_both_releases_are_read() {
        let first = br#"{"version":1,"debts":[{"vip":"web","node":"n1","addresses":["192.0.2.50"],
            "interface":"eth0","epoch":5,"acquired":true,
            "hooks":[{"on":"release","command":["/a"],"timeout":{"secs":30,"nanos":0}}]}]}"#;
        let second = br#"{"version":1,"debts":[],"notices":[],"runs":[],"untold":[],
            "failures":[{"vip":"web","event":"acquire","cause":"one"}],
            "idle_failures":[{"vip":"web","event":"fault","cause":"two"}]}"#;
        let read = |text: &[u8]| runtime_file::decode::<Record>(text).unwrap().upgraded();
        let pending = read(first).entry("web").pending.unwrap();
        assert!(pending.acquired && pending.hooks.len() == 1);
        let saved_again = read(&runtime_file::encode(&read(second)).unwrap());
        let causes = saved_again.failures.iter().map(|it| &it.cause);
        assert!(causes.eq(["one", "two"]));
    }
}
