//! Models the fence: the maps that a process writes, and the filter that outlasts the process.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use crate::sys::moment::Moment;
use crate::vip::lease::Slot;

/// A process shares its maps with the node once the helper has attached them.
pub type SharedMaps = Rc<RefCell<Maps>>;

#[derive(Default)]
pub struct Maps {
    pub deadlines: BTreeMap<Slot, Moment>,
    pub members: BTreeMap<IpAddr, Slot>,
    /// These addresses stay closed until the helper has deleted them.
    pub closing: BTreeSet<IpAddr>,
}

impl Maps {
    pub fn passes(&self, address: IpAddr, now: Moment) -> bool {
        let is_open = |slot| self.deadlines.get(slot).is_some_and(|&it| now < it);
        !self.closing.contains(&address) && self.members.get(&address).is_none_or(is_open)
    }

    pub fn close(&mut self, addresses: &[IpAddr]) {
        let fenced = addresses.iter().filter(|it| self.members.contains_key(it));
        self.closing.extend(fenced);
    }
}
