//! Decides which copies of an address must leave the kernel, whoever has its claim.

use crate::config::{Timing, Vip};
use crate::sys::network::{Placed, host_prefix};

impl Placed {
    /// Returns whether the kernel will remove this copy on time without anyone's help.
    fn is_bounded(&self) -> bool {
        u64::from(self.valid_s) <= Timing::LONGEST_LIFETIME.as_secs()
    }

    /// Returns whether this copy has the interface and the prefix that holdfast gives to `vip`.
    pub fn fits(&self, vip: &Vip) -> bool {
        self.interface == vip.interface && self.prefix == host_prefix(self.address)
    }

    /// Returns why this copy must go, if it must. `vip` is the VIP that lists the address, if any.
    pub fn offence(&self, vip: Option<&Vip>) -> Option<&'static str> {
        match vip {
            None => self.marked.then_some("the config no longer has it"),
            Some(_) if !self.is_bounded() => Some("it has no deadline, which breaks single holder"),
            Some(vip) => (!self.fits(vip)).then_some("it is not where the config puts it"),
        }
    }
}
