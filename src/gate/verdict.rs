//! These pure rules decide whether a member may stop, a node may reboot, or an upgrade may begin.

use std::time::Duration;

use crate::etcd::{Lock, Purpose, Voter};

/// A voter that is away with no lock has failed, or is slow to answer for a moment.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(10);
/// A voter that is away with the lock is restarting, unless it was stopped for good.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);

/// A survey is one look at etcd from this node.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub me: String,
    pub boot: String,
    pub voters: Vec<Voter>,
    /// This is true only if the node is known to run no voter. Failing to find its own voter is not
    /// enough.
    pub is_outsider: bool,
    pub lock: Option<Lock>,
    /// This is zero if there is no lock.
    pub lock_revision: i64,
    pub alarms: Vec<String>,
    /// This says why some of the fields above could not be read.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Clear,
    /// Waiting would protect nothing, for this reason.
    Exempt(String),
    /// The text says what to wait for, and follows the words "waiting for".
    Wait(String),
}

impl Survey {
    /// Decides whether the other voters keep quorum without this node's member.
    pub fn stop(&self) -> Verdict {
        if let Some(reason) = self.exemption() {
            return Verdict::Exempt(reason);
        }
        if let Some(wait) = self.unknown_member() {
            return wait;
        }
        let staying = self
            .voters
            .iter()
            .filter(|voter| voter.healthy && !voter.local)
            .count();
        let needed = staying <= self.voters.len() / 2;
        self.wait_for(needed, self.foreign_lock())
    }

    /// Decides a stop after the wait has run out. systemd will stop the member, but it can still go
    /// alone, under the lock.
    pub fn forced_stop(&self) -> Verdict {
        match (self.foreign_lock(), &self.problem) {
            (Some(lock), _) => Verdict::Wait(format!("its turn: {lock}")),
            (None, Some(problem)) => Verdict::Wait(format!("etcd: {problem}")),
            (None, None) => Verdict::Clear,
        }
    }

    /// Decides a reboot. That takes longer than a restart, so every other voter must be healthy.
    pub fn reboot(&self) -> Verdict {
        let resumed = |lock: &&Lock| lock.owner == self.me && lock.purpose == Purpose::Reboot;
        self.wait_for(true, self.lock.as_ref().filter(|lock| !resumed(lock)))
    }

    /// Decides whether apt may go on to upgrade etcd-server.
    pub fn upgrade(&self) -> Verdict {
        // With a quorum elsewhere, a member that does not serve is down, and may need the upgrade.
        let broken = self.problem.is_none() && !self.is_back();
        match self.exemption() {
            Some(reason) => Verdict::Exempt(reason),
            None if broken => Verdict::Exempt("this node's etcd member is already down".to_owned()),
            None => self
                .unknown_member()
                .unwrap_or_else(|| self.wait_for(true, self.foreign_lock())),
        }
    }

    /// Returns how long apt should wait for this state to change before it refuses.
    pub fn apt_timeout(&self) -> Duration {
        let one_restart = self.foreign_lock().is_some() && self.away().count() <= 1;
        if one_restart {
            RESTART_TIMEOUT
        } else {
            FAILURE_TIMEOUT
        }
    }

    /// Returns every reason not to upgrade this node now.
    pub fn objections(&self, has_tiebreaker: bool) -> Vec<String> {
        let unhealthy = self.voters.iter().filter(|voter| !voter.healthy);
        unhealthy
            .map(|voter| format!("etcd voter {} is not healthy", voter.name))
            .chain(self.too_few_voters().filter(|_| !has_tiebreaker))
            .chain(self.foreign_lock().map(Lock::to_string))
            .chain(
                self.alarms
                    .iter()
                    .map(|alarm| format!("etcd has raised the alarm {alarm}")),
            )
            .chain(self.problem.clone())
            .collect()
    }

    /// Returns whether etcd answers, and so does this node's member if it has one.
    pub fn is_back(&self) -> bool {
        self.problem.is_none()
            && self
                .voters
                .iter()
                .all(|voter| voter.healthy || !voter.local)
    }

    fn wait_for(&self, voters_needed: bool, lock: Option<&Lock>) -> Verdict {
        let away = self.away().filter(|_| voters_needed);
        let mut reasons: Vec<_> = away
            .map(|voter| format!("etcd voter {} to be healthy", voter.name))
            .collect();
        reasons.extend(lock.map(|lock| format!("its turn: {lock}")));
        reasons.extend(
            self.alarms
                .iter()
                .map(|alarm| format!("the etcd alarm {alarm} to be cleared")),
        );
        if reasons.is_empty() {
            reasons.extend(
                self.problem
                    .as_ref()
                    .map(|problem| format!("etcd: {problem}")),
            );
        }
        if reasons.is_empty() {
            Verdict::Clear
        } else {
            Verdict::Wait(reasons.join(", and for "))
        }
    }

    /// Returns a wait if no voter is known to be local, as the gate then cannot count those that
    /// stay.
    fn unknown_member(&self) -> Option<Verdict> {
        let is_unknown = !self.voters.is_empty() && !self.voters.iter().any(|voter| voter.local);
        let names: Vec<_> = self.voters.iter().map(|it| it.name.as_str()).collect();
        is_unknown.then(|| {
            Verdict::Wait(format!(
                "a way to tell which of the etcd voters [{}] runs on {}: \
                 add its loopback URL to `endpoints` under [etcd], or name it after this host",
                names.join(", "),
                self.me
            ))
        })
    }

    fn exemption(&self) -> Option<String> {
        if self.is_outsider {
            Some("this node runs no etcd voter".to_owned())
        } else {
            self.too_few_voters()
        }
    }

    pub fn too_few_voters(&self) -> Option<String> {
        let voters = match self.voters.len() {
            1 => "one voter",
            2 => "two voters",
            _ => return None,
        };
        Some(format!(
            "etcd has only {voters}, so any restart loses quorum"
        ))
    }

    fn away(&self) -> impl Iterator<Item = &Voter> {
        self.voters
            .iter()
            .filter(|voter| !voter.healthy && !voter.local)
    }

    /// Returns the lock unless it is an old one of this node's. A lock for a reboot that is still
    /// to come is not old.
    fn foreign_lock(&self) -> Option<&Lock> {
        let pending = |lock: &Lock| lock.purpose == Purpose::Reboot && lock.is_from(&self.boot);
        let lock = self.lock.as_ref();
        lock.filter(|lock| lock.owner != self.me || pending(lock))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character stands for a voter, and `+` for a healthy one. The first is n1, which is
    /// local.
    fn survey(voters: &str, lock: Option<(&str, Purpose)>) -> Survey {
        let voter = |(state, id)| Voter {
            id,
            name: format!("n{id}"),
            healthy: state == '+',
            local: id == 1,
        };
        Survey {
            me: "n1".into(),
            voters: voters.chars().zip(1..).map(voter).collect(),
            lock: lock.map(|(owner, purpose)| Lock {
                owner: owner.into(),
                purpose,
                ..Lock::default()
            }),
            ..Survey::default()
        }
    }

    fn waits_for(verdict: Verdict, text: &str) -> bool {
        matches!(verdict, Verdict::Wait(reason) if reason.contains(text))
    }

    #[test]
    fn quorum_kept_a_member_stops_only_if_the_others_are_a_majority() {
        for size in 3..=7 {
            for healthy in 0..size {
                let voters = format!("+{}{}", "+".repeat(healthy), "-".repeat(size - 1 - healthy));
                let clear = survey(&voters, None).stop() == Verdict::Clear;
                assert_eq!(clear, healthy * 2 > size, "{voters}");
            }
        }
    }

    #[test]
    fn waiting_names_the_missing_voter_and_the_locks_owner() {
        assert!(waits_for(survey("++-", None).stop(), "n3"));
        assert!(waits_for(
            survey("+++", Some(("n2", Purpose::Reboot))).stop(),
            "n2 holds the lock"
        ));
    }

    #[test]
    fn a_nodes_own_lock_frees_a_restart_but_its_restart_holds_up_its_reboot() {
        let restarting = survey("+++", Some(("n1", Purpose::Restart)));
        assert_eq!(restarting.stop(), Verdict::Clear);
        assert!(waits_for(restarting.reboot(), "n1 holds the lock"));
        assert_eq!(
            survey("+++", Some(("n1", Purpose::Reboot))).reboot(),
            Verdict::Clear
        );
    }

    #[test]
    fn a_restart_waits_for_this_nodes_reboot_only_until_that_has_happened() {
        let mut rebooting = survey("+++", Some(("n1", Purpose::Reboot)));
        rebooting.lock.as_mut().unwrap().boot = "first".into();
        rebooting.boot = "first".into();
        assert!(waits_for(rebooting.stop(), "n1 holds the lock to reboot"));
        rebooting.boot = "second".into();
        assert_eq!(rebooting.stop(), Verdict::Clear);
    }

    #[test]
    fn under_three_voters_the_gate_passes_and_the_check_objects() {
        let two = survey("++", None);
        assert!(matches!(two.stop(), Verdict::Exempt(_)));
        assert!(two.objections(false)[0].contains("loses quorum"));
        assert!(two.objections(true).is_empty());
    }

    #[test]
    fn a_spare_voter_excuses_a_restart_but_not_a_reboot_or_an_upgrade() {
        let five = survey("++++-", None);
        assert_eq!(five.stop(), Verdict::Clear);
        assert!(waits_for(five.reboot(), "n5") && waits_for(five.upgrade(), "n5"));
    }

    #[test]
    fn knowing_nothing_is_never_clear() {
        let blind = Survey {
            problem: Some("no answer".into()),
            ..Survey::default()
        };
        assert!(
            [blind.stop(), blind.reboot(), blind.upgrade()]
                .into_iter()
                .all(|it| waits_for(it, "no answer"))
        );
        assert!(!blind.is_back());
    }

    #[test]
    fn a_node_that_cannot_find_its_own_voter_waits_unless_it_is_known_to_have_none() {
        let mut lost = survey("+++", None);
        lost.voters[0].local = false;
        assert!(waits_for(lost.stop(), "which of") && waits_for(lost.upgrade(), "which of"));
        lost.is_outsider = true;
        assert!(matches!(lost.stop(), Verdict::Exempt(_)));
    }

    #[test]
    fn a_forced_stop_overlooks_a_dead_voter_and_not_the_lock() {
        assert_eq!(survey("++-", None).forced_stop(), Verdict::Clear);
        let taken = survey("++-", Some(("n2", Purpose::Restart)));
        assert!(waits_for(taken.forced_stop(), "n2 holds the lock"));
    }

    #[test]
    fn apt_is_more_patient_with_a_restart_than_with_a_failure() {
        assert!(
            survey("++-", Some(("n3", Purpose::Restart))).apt_timeout()
                > survey("++-", None).apt_timeout()
        );
    }
}
