//! Tells a fault from the other reasons for which a node does not carry a VIP.

use super::fitness::Evidence;
use crate::config::model::Vip;
use crate::vip::store::{DrainStage, Fitness};

impl Evidence<'_> {
    /// Returns whether the node is eligible, and no drain is about to end that.
    pub fn is_willing(&self, fitness: &Fitness) -> bool {
        !fitness.is_unfit() && !self.is_withdrawn()
    }

    /// Returns whether a failing check or a link that is down makes the node ineligible. A service
    /// that fails during a drain or a shutdown is no fault.
    pub fn is_faulty(&self, vip: &Vip, fitness: &Fitness) -> bool {
        let mut hard = vip.checks.iter().filter(|it| it.weight.is_none());
        fitness.is_unfit()
            && vip.candidates.iter().any(|it| it == self.me)
            && !self.is_withdrawn()
            && (vip
                .parts
                .iter()
                .any(|it| self.link_fault(it, false).is_some())
                || hard.any(|it| self.verdict(it) == Some(false)))
    }

    fn is_withdrawn(&self) -> bool {
        self.intent.resigned
            || self.intent.draining
            || self.is_drained()
            || self.drain_stage() == Some(DrainStage::Draining)
    }
}
