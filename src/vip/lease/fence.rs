//! Tracks what the fence holds: the addresses that have an heir, and a deadline for each heir.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::sys::moment::Moment;

/// The addresses that have one heir share a slot, so a promise costs one write to the kernel.
pub type Slot = u32;

/// This slot never has a deadline, so its addresses do not answer.
pub const CLOSED: Slot = 0;

/// The driver sets the deadlines first, and then the members.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FenceOrder {
    /// Each replaces its slot's deadline, even with an earlier one.
    pub deadlines: Vec<(Slot, Moment)>,
    /// If this is set, exactly these addresses are fenced from now on. The first order has it, and
    /// until then the fence of the last process must be left as it is.
    pub members: Option<BTreeMap<IpAddr, Slot>>,
}

#[derive(Debug, Default)]
pub struct Fence {
    /// The driver has said this of the fence, or has said nothing yet.
    pub(super) status: Option<Result<(), String>>,
    deadlines: BTreeMap<Slot, Moment>,
    /// This is `None` until the first order, which replaces the fence of the last process.
    members: Option<BTreeMap<IpAddr, Slot>>,
}

impl Fence {
    pub fn is_own(&self) -> bool {
        self.members.is_some()
    }

    pub fn works(&self) -> bool {
        self.is_own() && self.status == Some(Ok(()))
    }

    pub fn fault(&self) -> Option<&str> {
        self.status.as_ref()?.as_ref().err().map(String::as_str)
    }

    pub fn slot(&self, address: IpAddr) -> Option<Slot> {
        self.members.as_ref()?.get(&address).copied()
    }

    /// Returns whether the fence lets `address` answer now, and will stop it in time.
    pub fn guards(&self, address: IpAddr) -> bool {
        self.works() && self.slot(address).is_some_and(|it| it != CLOSED)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Moment> {
        self.deadlines.values().copied()
    }

    /// Returns the order that brings the fence to this state, if it is not there already.
    /// `members` are sorted by address.
    pub(super) fn order(
        &mut self,
        deadlines: BTreeMap<Slot, Moment>,
        members: Vec<(IpAddr, Slot)>,
    ) -> Option<FenceOrder> {
        let changed = deadlines
            .iter()
            .filter(|&(slot, until)| self.deadlines.get(slot) != Some(until));
        let mut order = FenceOrder {
            deadlines: changed.map(|(&slot, &until)| (slot, until)).collect(),
            members: None,
        };
        self.deadlines = deadlines;
        let is_same = |before: &BTreeMap<_, _>| {
            let before = before.iter().map(|(&address, &slot)| (address, slot));
            before.eq(members.iter().copied())
        };
        if !self.members.as_ref().is_some_and(is_same) {
            self.members = Some(members.into_iter().collect());
            order.members.clone_from(&self.members);
        }
        (order != FenceOrder::default()).then_some(order)
    }
}
