//! Says what the driver must do, in the order that single holder needs.

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use super::datagram::Datagram;
use super::{Carry, FenceOrder, Notice, PersistedState, Rights};
use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::sys::network::Placed;
use crate::vip::store::Change;

/// The driver performs these in order. Safety needs a `Save` or a `Fence` to have succeeded before
/// the next action begins. A `Drop` must by then have closed the fence for its addresses, and must
/// have removed them before the next `Write`.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Log(String),
    Save(PersistedState),
    /// The driver removes these addresses from every interface.
    Drop(Vec<IpAddr>),
    /// The driver removes this one copy of an address.
    Evict(Placed),
    Carry(Vec<Carry>),
    Write(Vec<Change>),
    Read,
    /// The driver keeps this lease alive, or gets a new one if there is none.
    Heartbeat(Option<Lease>),
    /// The driver asks how much of a peer's lease remains.
    Probe(i64),
    Fence(FenceOrder),
    Send(Datagram),
    /// The driver probes the link for these addresses, and for the tiebreaker.
    Ask(Vec<IpAddr>),
    /// The driver forgets that the operator has forced this VIP.
    Unforce(String),
}

impl Rights {
    /// Ends the rights and the waits whose time is up.
    pub fn expire(&mut self, now: Moment) {
        let expired = self.held.expire(now);
        if self.end_waits(now) || !expired.is_empty() {
            let claimed = expired.into_iter().filter(|&it| self.persisted.holds(it));
            let lapsed = self.owners_of(claimed);
            self.notices.extend(lapsed.into_iter().map(Notice::Expired));
            self.notices.push(Notice::Changed);
        }
    }

    /// Returns when time alone next changes a right, or calls for a probe of the link.
    pub fn timers(&self) -> impl Iterator<Item = Moment> {
        let expiry = self.held.next_expiry().into_iter();
        expiry.chain(self.promise_ends()).chain(self.link_timers())
    }

    /// Returns what must be done now, with the `writes` last. A `beat` asks some peers for promises of
    /// some length. The kernel is known to refuse the addresses that `is_barred`.
    ///
    /// A token is retired and its address is gone before any write marks the claim released. The
    /// fence has an address before a write names its heir, and is closed before a beat says so.
    pub fn actions(
        &mut self,
        writes: Vec<Change>,
        beat: Option<(&BTreeSet<String>, Duration)>,
        is_barred: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) -> Vec<Action> {
        self.verify(now);
        let fence = self.fence_order(now);
        let orders = self.carry_orders(is_barred, now);
        if let Some((peers, length)) = beat {
            self.beat(peers, length, now);
        }

        let mut actions = Vec::from_iter(self.persisted.unsaved().map(Action::Save));
        let drops = take(&mut self.held.drops);
        if !drops.is_empty() {
            self.copies.listed.retain(|it| !drops.contains(it));
            actions.push(Action::Drop(drops.into_iter().collect()));
        }
        actions.extend(self.copies.evictions.drain(..).map(Action::Evict));
        actions.extend(fence.map(Action::Fence));
        actions.extend(self.exchange.outbox.drain(..).map(Action::Send));
        actions.extend((!orders.is_empty()).then_some(Action::Carry(orders)));
        actions.extend(self.link.unforced.drain(..).map(Action::Unforce));
        actions.extend(self.round(now).map(Action::Ask));
        // Deletes go by themselves, so that a full quota, which refuses puts, holds up no renewal.
        let (deletes, puts): (Vec<_>, Vec<_>) = writes.into_iter().partition(Change::only_deletes);
        let requests = [deletes, puts].into_iter().filter(|it| !it.is_empty());
        actions.extend(requests.map(Action::Write));
        actions
    }
}
