//! Which copies of an address must go, whoever has its claim.

use crate::config::{Timing, Vip};
use crate::sys::network::{Placed, host_prefix};

impl Placed {
    /// Whether the kernel will remove it on time without anyone's help.
    pub fn is_bounded(&self) -> bool {
        u64::from(self.valid_s) <= Timing::LONGEST_LIFETIME.as_secs()
    }

    /// Whether this is where and how holdfast would put an address of `vip`.
    pub fn fits(&self, vip: &Vip) -> bool {
        self.interface == vip.interface && self.prefix == host_prefix(self.address)
    }

    /// Why this must go no matter who has the claim. `vip` is the one that lists it, if any.
    pub fn offence(&self, vip: Option<&Vip>) -> Option<&'static str> {
        match vip {
            None => self.marked.then_some("the config no longer has it"),
            Some(_) if !self.is_bounded() => Some("it has no deadline, which breaks single holder"),
            Some(vip) => (!self.fits(vip)).then_some("it is not where the config puts it"),
        }
    }
}
