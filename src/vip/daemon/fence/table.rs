//! This pure module decides which entries the fence's map of addresses must have.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::vip::lease::{CLOSED, Slot};

/// The address goes in this slot, or loses its entry if there is none.
pub type Edit = (IpAddr, Option<Slot>);

/// An address follows the latest members, except that it is closed from the order to drop it until
/// the kernel has deleted it. Each method returns the edits that bring the map up to date.
#[derive(Default)]
pub struct Table {
    members: BTreeMap<IpAddr, Slot>,
    /// Each of these addresses stays closed until the drop with this number is done.
    closed: BTreeMap<IpAddr, u64>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.closed.is_empty()
    }

    pub fn set_members(&mut self, members: BTreeMap<IpAddr, Slot>) -> Vec<Edit> {
        let before = std::mem::replace(&mut self.members, members);
        let left = before.keys().filter(|it| !self.members.contains_key(it));
        let moved = self.members.iter();
        let moved = moved.filter(|&(address, slot)| before.get(address) != Some(slot));
        left.map(|&address| (address, None))
            .chain(moved.map(|(&address, &slot)| (address, Some(slot))))
            .filter(|(address, _)| !self.closed.contains_key(address))
            .collect()
    }

    /// Closes those of the addresses that have entries, for the drop with this number.
    pub fn close(&mut self, addresses: &[IpAddr], drop: u64) -> Vec<Edit> {
        let mut edits = Vec::new();
        for &address in addresses {
            if self.members.contains_key(&address) || self.closed.contains_key(&address) {
                self.closed.insert(address, drop);
                edits.push((address, Some(CLOSED)));
            }
        }
        edits
    }

    /// Notes that the drops up to this number are done.
    pub fn dropped(&mut self, drop: u64) -> Vec<Edit> {
        let deleted = self.closed.extract_if(.., |_, until| *until <= drop);
        deleted
            .map(|(address, _)| (address, self.members.get(&address).copied()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(host: u8) -> IpAddr {
        [192, 0, 2, host].into()
    }

    #[test]
    fn only_the_differences_between_two_sets_of_members_are_written() {
        let mut table = Table::default();
        table.set_members([(ip(1), 1), (ip(2), 1), (ip(3), 1)].into());
        let edits = table.set_members([(ip(2), 1), (ip(3), 2), (ip(4), 1)].into());
        assert_eq!(edits, [(ip(1), None), (ip(3), Some(2)), (ip(4), Some(1))]);
    }

    #[test]
    fn a_dropped_address_stays_closed_until_it_is_deleted_and_then_follows_the_members() {
        let mut table = Table::default();
        table.set_members([(ip(1), 1), (ip(2), 1)].into());
        let closed = [(ip(1), Some(CLOSED)), (ip(2), Some(CLOSED))];
        assert_eq!(table.close(&[ip(1), ip(2), ip(3)], 1), closed);
        assert_eq!(table.set_members([(ip(2), 2)].into()), []);
        assert_eq!(table.dropped(1), [(ip(1), None), (ip(2), Some(2))]);
    }

    #[test]
    fn an_address_that_is_dropped_twice_waits_for_the_second_deletion() {
        let mut table = Table::default();
        table.set_members([(ip(1), 1)].into());
        table.close(&[ip(1)], 1);
        table.set_members(BTreeMap::new());
        table.close(&[ip(1)], 2);
        assert_eq!(table.dropped(1), []);
        assert!(!table.is_empty());
        assert_eq!(table.dropped(2), [(ip(1), None)]);
    }
}
