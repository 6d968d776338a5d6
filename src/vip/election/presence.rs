//! Publishes what this node offers, and notices another host that publishes under its name.

use std::collections::BTreeSet;
use std::time::Duration;

use super::host::Host;
use crate::sys::moment::Moment;
use crate::vip::lease::Rights;
use crate::vip::store::{Change, Edit, Key, Offer, Presence, Versions, millis};

/// A host with this node's name overwrites its presence far more often than this.
const DUPLICATE_FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct OwnPresence {
    pub versions: Option<Versions>,
    /// This node last saw its own presence on one of these leases, and has since sent it on the rest.
    own_leases: Option<BTreeSet<i64>>,
    /// Another host with the same name last wrote over that presence at this time.
    duplicate_seen: Option<Moment>,
    /// This presence was last sent, and the same may be sent again at the given time.
    sent: Option<(Presence, Moment)>,
}

impl OwnPresence {
    pub fn record(&self, offers: Vec<Offer>, host: &Host, rights: &Rights) -> Presence {
        let timing = rights.cluster().timing;
        Presence {
            renew_every_ms: millis(timing.renew_every()),
            offers,
            duplicated: self.duplicate_seen.is_some(),
            port: Some(timing.takeover().port),
            versions: self.versions.clone(),
            passed: host.passed.clone(),
            drain_mark: host.intent.drain_mark,
            foreign: rights.copies().foreign().collect(),
        }
    }

    pub fn publish(&mut self, presence: Presence, rights: &Rights, now: Moment) -> Option<Change> {
        let lease = rights.persisted().lease?.id;
        // Two hosts with one name would otherwise overwrite each other without pause.
        if self
            .sent
            .as_ref()
            .is_some_and(|(sent, again)| *sent == presence && now < *again)
        {
            return None;
        }
        self.sent = Some((
            presence.clone(),
            now + rights.cluster().timing.renew_every() / 2,
        ));
        if let Some(own) = &mut self.own_leases {
            own.insert(lease);
        }
        let node = rights.me().to_owned();
        let key = Key::Node(node.clone());
        Some(Change::single(
            rights.seen(),
            key,
            Edit::Presence {
                node,
                presence,
                lease,
            },
        ))
    }

    /// Only a host with the same name writes this node's presence on another lease.
    pub fn look_for_duplicate(&mut self, rights: &Rights, now: Moment) {
        let Some(stored) = rights.seen().nodes.get(rights.me()) else {
            return;
        };
        if rights
            .persisted()
            .lease
            .is_some_and(|own| own.id == stored.lease)
        {
            self.own_leases = Some([stored.lease].into());
        } else if let Some(own) = &self.own_leases
            && !own.contains(&stored.lease)
        {
            self.duplicate_seen = Some(now);
        }
    }

    pub fn forget_old_duplicate(&mut self, now: Moment) {
        self.duplicate_seen
            .take_if(|&mut at| at + DUPLICATE_FORGOTTEN_AFTER <= now);
    }

    /// A restored etcd has this node's presence on an old lease, which no other host wrote.
    pub fn forget_publication(&mut self) {
        self.own_leases = None;
    }
}
