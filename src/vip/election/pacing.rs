//! Says when the election next looks at its VIPs, and when it next asks etcd for anything.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::config::Timing;
use crate::sys::moment::Moment;
use crate::vip::lease::{Action, Rights, Role};
use crate::vip::store::Change;

/// This says when each kind of request may next be sent.
#[derive(Default)]
pub struct Pacing {
    pub polled: Moment,
    pub read: Moment,
    /// Every VIP is looked at again at this time. Any event that changes something makes it due.
    pub review: Moment,
    pub reviewed: Moment,
    /// This node's wait for an address, or for a reply to a write, next ends at this time.
    pub take: Option<Moment>,
    /// Unless a datagram comes first, a peer or a holder counts as silent from this time.
    pub silence: Option<Moment>,
    /// This holds back the read that a watch calls for, and never the one that renews.
    pub reread: Pause,
    pub write: Pause,
    pub dismissal: Pause,
    pub challenge: Moment,
    /// At this time the node keeps its own lease alive, and asks about its peers' leases.
    heartbeat: Moment,
    heartbeat_in_flight: bool,
    /// The next heartbeat asks for a new lease, and does not keep the old one alive.
    replaces_lease: bool,
    /// A watch has seen this revision, and no read has been sent for it.
    pub watched: Option<i64>,
    /// With each heartbeat, the node asks about the leases of those of these peers that do not vouch
    /// for their own.
    pub watched_peers: BTreeSet<String>,
}

/// A pause keeps a request from being sent again while etcd is still at work on it.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    from: Moment,
    pub until: Moment,
}

impl Pacing {
    pub fn requests(&mut self, rights: &Rights, now: Moment) -> Vec<Action> {
        let renew_every = rights.renew_every();
        // The interval may have shrunk since the next read was planned.
        self.read = self.read.min(now + renew_every);
        let mut requests = Vec::new();
        // A burst of writes is worth one read at a time.
        let is_free = self.reread.until <= now;
        let watched = self.watched.take_if(|_| is_free);
        if watched.is_some_and(|it| it > rights.seen().revision) || self.read <= now {
            self.reread = Pause::new(now, renew_every / 2);
            requests.push(Action::Read);
        }
        if self.read <= now {
            self.read = now + renew_every;
        }
        // A node that cannot read cannot renew, and must not look alive to its peers.
        if rights.role() == Role::Serve && self.heartbeat <= now && rights.in_touch(now) {
            self.heartbeat = self.read;
            if !self.heartbeat_in_flight {
                self.heartbeat_in_flight = true;
                let lease = rights.persisted().lease;
                requests.push(Action::Heartbeat(lease.filter(|_| !self.replaces_lease)));
            }
            let unknown = self
                .watched_peers
                .iter()
                .filter(|it| !rights.has_vouched(it, now));
            let leases = unknown.filter_map(|it| Some(rights.seen().nodes.get(it)?.lease));
            let suspected = rights.observed().liveness.silent_leases();
            requests.extend(
                BTreeSet::from_iter(leases.chain(suspected))
                    .into_iter()
                    .map(Action::Probe),
            );
        }
        requests
    }

    pub fn end_heartbeat(&mut self, has_lease: bool, rights: &Rights, now: Moment) {
        self.heartbeat_in_flight = false;
        // A keep-alive needs a connection to etcd's leader. A grant, like a read, does not.
        let period = rights.cluster().timing.renew_every() * 2;
        self.replaces_lease =
            !self.replaces_lease && !has_lease && rights.observed().heard_within(period, now);
    }
}

impl Pause {
    pub fn new(from: Moment, length: Duration) -> Self {
        Self {
            from,
            until: from + length,
        }
    }

    pub fn after(changes: &[Change], timing: Timing, now: Moment) -> Self {
        Self::new(now, timing.renew_every() / 2 * Change::weight(changes))
    }

    /// A reply ends the pause, unless it is to an earlier request.
    pub fn answered(&mut self, sent: Moment, now: Moment) {
        if self.from <= sent {
            self.until = now;
        }
    }
}
