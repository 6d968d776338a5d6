//! This pure module defines the helper's orders and answers, and queues the orders.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::sys::announce::Mac;
use crate::sys::network::{Network, Placed};
use crate::vip::lease::Carry;
use crate::vip::resource::addresses::Refusals;
use crate::vip::resource::packets::filters::{Coverage, Wanted};
use crate::vip::resource::routing::Faults;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Carry {
        orders: Vec<Carry>,
        /// If this is true, the helper adds nothing to an interface that lacks the fence.
        needs_fence: bool,
    },
    Drop(Vec<IpAddr>),
    Evict(Placed),
    Filters(Wanted),
    /// The helper lists the interfaces and addresses, which can mean a wait for the kernel, and
    /// repairs the routes.
    List,
    /// The helper asks the link who has these addresses.
    Probe(Vec<IpAddr>),
    /// The helper reports who has answered the last probes.
    Listen,
    /// The helper reports which addresses have been answered since the last such order, and then
    /// probes for these and for the tiebreaker.
    Ask(Vec<IpAddr>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Carried(Carried),
    /// This answers both a drop and an eviction.
    Removed,
    Filters(Coverage),
    Listed(Network, Faults),
    Probed,
    /// These other machines answer for a VIP's address.
    Heard(BTreeMap<IpAddr, Mac>),
    Asked(BTreeSet<IpAddr>),
}

/// An address is neither added nor refused if its time had passed, or its interface lacked the fence.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Carried {
    pub added: BTreeSet<IpAddr>,
    pub refusals: Refusals,
    /// The helper sees to the filters first if it meets an interface that has been made anew.
    pub coverage: Option<Coverage>,
    /// A route or a MAC was refused. A listing tries it again, and says why.
    pub needs_listing: bool,
}

/// The helper has one order at a time. The others wait here, where a later one can still update or
/// cancel them, so a slow helper builds up no backlog.
#[derive(Default)]
pub struct Queue {
    in_flight: Option<Order>,
    waiting: VecDeque<Order>,
}

impl Queue {
    pub fn push(&mut self, order: Order) {
        match &order {
            Order::Carry {
                orders,
                needs_fence,
            } => {
                if let Some(Order::Carry {
                    orders: earlier,
                    needs_fence: needed,
                }) = self.waiting.iter_mut().rfind(|it| it.is_change())
                {
                    *needed |= needs_fence;
                    return merge(earlier, orders);
                }
            }
            Order::Drop(addresses) => self.cancel(&BTreeSet::from_iter(addresses)),
            Order::Evict(_) | Order::Ask(_) => {}
            // The earlier one is as good, unless a change that it must follow has come between.
            Order::Filters(_) | Order::List | Order::Probe(_) | Order::Listen => {
                let latest = self.waiting.iter().rev();
                let mut latest = latest.take_while(|it| !it.is_removal());
                if latest.any(|it| *it == order) {
                    return;
                }
            }
        }
        self.waiting.push_back(order);
    }

    /// Returns the next order for the helper, if it is free.
    pub fn start(&mut self) -> Option<&Order> {
        if self.in_flight.is_some() {
            return None;
        }
        self.in_flight = self.waiting.pop_front();
        self.in_flight.as_ref()
    }

    /// Ends the order in flight, if there is one. Returns its answer without the addresses that a
    /// later `Drop` has overtaken.
    pub fn finish(&mut self, mut answer: Answer) -> Option<Answer> {
        self.in_flight.take()?;
        for later in &self.waiting {
            if let (Order::Drop(addresses), Answer::Carried(carried)) = (later, &mut answer) {
                addresses.iter().for_each(|it| _ = carried.added.remove(it));
            }
        }
        Some(answer)
    }

    /// Returns the orders that have no answer yet.
    pub fn outstanding(&self) -> impl Iterator<Item = &Order> {
        self.in_flight.iter().chain(&self.waiting)
    }

    fn cancel(&mut self, addresses: &BTreeSet<&IpAddr>) {
        self.waiting.retain_mut(|order| match order {
            Order::Carry { orders, .. } => {
                orders.retain(|it| !addresses.contains(&it.address));
                !orders.is_empty()
            }
            _ => true,
        });
    }
}

impl Order {
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Drop(_) | Self::Evict(_))
    }

    pub fn changes_addresses(&self) -> bool {
        self.is_removal() || matches!(self, Self::Carry { .. })
    }

    fn is_change(&self) -> bool {
        self.changes_addresses() || matches!(self, Self::Filters(_))
    }
}

fn merge(earlier: &mut Vec<Carry>, later: &[Carry]) {
    let mut merged = BTreeMap::from_iter(earlier.drain(..).map(|it| (it.address, it)));
    for order in later {
        let kept = merged.entry(order.address).or_insert_with(|| order.clone());
        kept.deadline = order.deadline;
        kept.announce |= order.announce;
    }
    earlier.extend(merged.into_values());
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sys::moment::Moment;

    fn ip(host: u8) -> IpAddr {
        [192, 0, 2, host].into()
    }

    fn carry(hosts: &[u8], deadline_s: u64, announce: bool) -> Order {
        let order = |&host| Carry {
            address: ip(host),
            deadline: Moment(Duration::from_secs(deadline_s)),
            announce,
        };
        Order::Carry {
            orders: hosts.iter().map(order).collect(),
            needs_fence: false,
        }
    }

    fn outstanding(orders: impl IntoIterator<Item = Order>) -> Vec<Order> {
        let mut queue = Queue::default();
        orders.into_iter().for_each(|it| queue.push(it));
        queue.outstanding().cloned().collect()
    }

    #[test]
    fn renewals_that_wait_become_one_with_the_last_deadline_and_any_announcement() {
        let renewals = (1..=100).flat_map(|round| [carry(&[1], round, round == 1), Order::List]);
        assert_eq!(outstanding(renewals), [carry(&[1], 100, true), Order::List]);
    }

    #[test]
    fn no_order_moves_ahead_of_a_change_that_it_must_follow() {
        let orders = [
            Order::Filters(Wanted::Attached),
            carry(&[1], 1, false),
            Order::Drop(vec![ip(2)]),
            Order::Filters(Wanted::Attached),
            carry(&[2], 2, false),
        ];
        assert_eq!(outstanding(orders.clone()), orders);
    }

    #[test]
    fn a_drop_overtakes_the_orders_to_carry_its_addresses() {
        let mut queue = Queue::default();
        queue.push(carry(&[1, 2], 1, false));
        queue.start();
        queue.push(carry(&[1], 2, false));
        queue.push(Order::Drop(vec![ip(1)]));
        assert_eq!(queue.start(), None);
        let answer = queue.finish(Answer::Carried(Carried {
            added: [ip(1), ip(2)].into(),
            ..Carried::default()
        }));
        assert!(matches!(answer, Some(Answer::Carried(it)) if it.added == [ip(2)].into()));
        assert_eq!(queue.start(), Some(&Order::Drop(vec![ip(1)])));
    }
}
