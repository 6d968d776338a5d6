//! Gives a peer's side of the promises: what it may promise, and when it is free to carry.

use std::net::IpAddr;
use std::time::Duration;

use super::Rights;
use super::datagram::{AddressSet, Beat, Promise};
use super::persisted::Stage;
use super::promises::Given;
use crate::sys::moment::Moment;
use crate::vip::store::millis;

impl Rights {
    /// Answers the last beat of `holder` with a promise that lasts for `length` from now. Any length
    /// is safe. Returns whether the holder is heard again after a silence.
    pub fn promise(&mut self, holder: &str, length: Duration, now: Moment) -> bool {
        let Some(last) = self.exchange.peer(holder).last_beat.clone() else {
            return false;
        };
        // A waiver names a promise by its stamp, so the record must have the very same time.
        let now = self.exchange.next_stamp(now);
        let (promise, is_news) = self.bind(holder, &last.beat, length, now);
        self.answer(holder, last.stamp, promise, now);
        is_news
    }

    /// Answers that beat again, as etcd's leader, and says how much later that is.
    pub fn promise_again(&mut self, holder: &str, now: Moment) {
        let Some(mut last) = self.exchange.peer(holder).last_beat.clone() else {
            return;
        };
        // An old beat is no sign of life, and what it gave up or waived has been dealt with.
        last.beat.lapsed = last.beat.held.clone();
        (last.beat.given_up, last.beat.waived_before) = Default::default();
        let now = self.exchange.next_stamp(now);
        let (mut promise, _) = self.bind(holder, &last.beat, self.timing.release_after(), now);
        (promise.leads_etcd, promise.delay_ms) = (true, millis(now.since(last.heard_at)));
        self.answer(holder, last.stamp, promise, now);
    }

    /// Answers that beat with no promise.
    pub fn decline(&mut self, holder: &str, length_ms: u64, now: Moment) {
        let last = self.exchange.peer(holder).last_beat.as_ref();
        if let Some(stamp) = last.map(|it| it.stamp) {
            self.answer(holder, stamp, Promise::empty(length_ms), now);
        }
    }

    /// Records what this node may promise of all that `beat` asks for.
    fn bind(
        &mut self,
        holder: &str,
        beat: &Beat,
        length: Duration,
        now: Moment,
    ) -> (Promise, bool) {
        let asked = self.promises.index.members(&beat.held);
        let promised: AddressSet = asked
            .filter(|&(_, it)| self.may_promise(holder, it, beat.revision))
            .map(|(place, _)| place)
            .collect();
        let until = now + length;
        let unrecorded_until = self.promises.started + self.timing.release_after();
        let (mut is_bound, mut is_news) = (false, false);
        let (index, given) = self.promises.given_to(holder);
        for (place, _) in index.members(&beat.given_up) {
            given[place].until = Moment::default();
            given[place].is_void = true;
        }
        for (place, _) in index.members(&promised) {
            let given = &mut given[place];
            if given.is_void {
                *given = Given::default();
            }
            let is_alive = !beat.lapsed.contains(place);
            is_news |= is_alive && given.alive_until.is_none_or(|it| it <= now);
            if let Some(stamp) = beat.waived_before {
                given.waive(stamp.at, now);
            }
            is_bound |= given.until > until || !given.is_complete && unrecorded_until > until;
            given.add(until, now);
            given.alive_until = given.alive_until.max(is_alive.then_some(until));
            given.revision = beat.revision;
        }
        let promise = Promise {
            addresses: promised,
            is_bound,
            ..Promise::empty(millis(length))
        };
        (promise, is_news)
    }

    /// A node promises nothing about an address that it holds, nor to a holder that has been
    /// replaced since `revision`. Either would let a holder that etcd has deposed carry again.
    fn may_promise(&self, holder: &str, address: IpAddr, revision: i64) -> bool {
        if self.persisted.owns(address) {
            return false;
        }
        if self.held.override_of(address).is_some() || self.is_forced(address) {
            return false;
        }
        if self.observed.received.is_none() {
            return self.persisted.floor.is_some_and(|floor| floor <= revision);
        }
        let seen = &self.observed.snapshot;
        let stored = seen.claims.get(&address);
        let is_current = stored.is_some_and(|it| it.value.holder == holder && !it.value.released);
        // A watch may have shown a claim that is newer than the rest of the snapshot.
        let known = seen.revision.max(stored.map_or(0, |it| it.revision));
        is_current || known < revision
    }

    /// Returns when each claim that was taken from a predecessor stops being bound by promises.
    pub(super) fn waits(&self) -> impl Iterator<Item = (IpAddr, Moment)> {
        let own_claims = self.persisted.own_claims.iter();
        own_claims.filter_map(|(&address, own)| {
            let terms = own.terms.as_ref().filter(|_| own.stage != Stage::Sought)?;
            let predecessor = terms.predecessor.as_ref()?;
            let free_at = self
                .promises
                .free_at(address, predecessor, terms.release_after());
            Some((address, free_at))
        })
    }

    /// Frees the claims whose promises have run out, and returns whether there were any.
    pub(super) fn end_waits(&mut self, now: Moment) -> bool {
        let over = self.waits().filter(|&(_, free_at)| free_at <= now);
        let over: Vec<_> = over.map(|(address, _)| address).collect();
        for address in &over {
            let own = self.persisted.own_claims.get_mut(address);
            if let Some(terms) = own.and_then(|it| it.terms.as_mut()) {
                terms.predecessor = None;
            }
        }
        !over.is_empty()
    }
}
