//! Sums up a peer's last answer to this node's beats.
//!
//! It guides the choice of an heir, but it never decides how long an address may be carried.

use crate::sys::moment::Moment;
use crate::vip::lease::datagram::AddressSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    pub token: u64,
    /// The peer has promised these, or this is `None` if its config has other addresses.
    pub addresses: Option<AddressSet>,
    /// No promise binds the peer for longer than `takeover`.
    pub is_prompt: bool,
    pub leads_etcd: bool,
    /// From this time the peer counts as silent. Half of `takeover` then remains of its promise.
    pub fresh_until: Moment,
}

impl Contact {
    /// Returns whether `next` only says that things stay as they are.
    pub fn is_continued_by(&self, next: &Self, now: Moment) -> bool {
        now < self.fresh_until
            && (self.token, &self.addresses) == (next.token, &next.addresses)
            && (self.is_prompt, self.leads_etcd) == (next.is_prompt, next.leads_etcd)
    }
}
