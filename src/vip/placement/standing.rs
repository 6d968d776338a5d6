//! Remembers for one VIP how long this node has been ready, and how its last handovers went.

use std::collections::BTreeMap;

use super::backoff::Backoff;
use crate::sys::moment::Moment;

#[derive(Clone, Default)]
pub struct Standing {
    pub ready_since: Option<Moment>,
    /// That node had handed the VIP over when this one last took it.
    pub taken_from: Option<String>,
    /// This node named that successor, and has not seen any node carry the VIP since.
    pub handed_to: Option<String>,
    /// A move to that node was open at the last review. Its target may take the VIP and delete the
    /// move before the holder next reads etcd.
    pub moving_to: Option<String>,
    /// The target of a planned move has been able to take the claim as heir since this time.
    pub preparing_since: Option<Moment>,
    /// A planned release has been waiting for the VIP's units to stop since this time.
    pub stopping_since: Option<Moment>,
    /// These successors said that they were ready, and then did not carry the VIP.
    failed_successors: BTreeMap<String, Backoff>,
}

impl Standing {
    /// Returns whether a move to `node` has failed too recently to be tried again.
    pub fn avoids(&self, node: &str, now: Moment) -> bool {
        let backoff = self.failed_successors.get(node);
        backoff.is_some_and(|it| it.is_running(now))
    }

    pub fn move_failed(&mut self, successor: String, now: Moment) {
        self.failed_successors
            .entry(successor)
            .or_default()
            .fail(now);
    }

    /// Returns whether [`Self::peer_carries`] could change anything.
    pub fn awaits_a_peer(&self) -> bool {
        self.handed_to.is_some() || !self.failed_successors.is_empty()
    }

    pub fn peer_carries(&mut self, node: &str) {
        self.handed_to = None;
        self.failed_successors.remove(node);
    }
}
