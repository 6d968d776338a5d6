//! Decides what the fence must hold: the addresses that have an heir, and a deadline for each heir.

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
