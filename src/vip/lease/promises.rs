//! Records the promises that this node has given, and those that it has received.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::datagram::AddressIndex;
use crate::sys::moment::Moment;
use crate::vip::store::{Claim, Heir};

/// Returns how much of a promise its receiver may count on, since clocks run at different rates.
pub fn reliable(length: Duration) -> Duration {
    length * 24 / 25
}

/// Each vector here has one entry for each address, at its place in the index.
#[derive(Debug)]
pub struct Promises {
    pub index: AddressIndex,
    /// The process began at this time. What earlier ones promised is not recorded.
    pub started: Moment,
    /// A promise last extended the lifetime of an address at this time.
    pub relied_at: Moment,
    given: BTreeMap<String, Vec<Given>>,
    /// These are the ends of each peer's promises, under each token that it has had.
    received: BTreeMap<String, BTreeMap<u64, Vec<Moment>>>,
    /// An answer to a beat from before this time is about an earlier claim.
    held_since: Vec<Moment>,
}

/// This is what the node has promised one holder about one address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub until: Moment,
    /// The holder said that it had the claim at this revision.
    pub revision: i64,
    /// The holder last said that it carries the address, and asked for a promise until this time.
    pub alive_until: Option<Moment>,
    /// The holder has given the address up, so no promise to it binds, even an unrecorded one.
    pub is_void: bool,
    /// The holder has waived whatever an earlier process promised it.
    pub is_complete: bool,
    /// The promise that ends at `until` was made no later than this.
    made_at: Moment,
    /// The promises that were made after that one end by this time.
    rest_until: Moment,
}

impl Given {
    pub(super) fn add(&mut self, until: Moment, now: Moment) {
        if self.until <= until {
            (self.until, self.made_at, self.rest_until) = (until, now, Moment::default());
        } else {
            self.rest_until = self.rest_until.max(until);
        }
    }

    /// Ends the promises that were made `before` a time in the life of this process.
    pub(super) fn waive(&mut self, before: Moment, now: Moment) {
        self.is_complete = true;
        if self.made_at < before {
            self.until = self.until.min(std::mem::take(&mut self.rest_until));
            self.alive_until = self.alive_until.min(Some(self.until));
            self.made_at = now;
        }
    }
}

impl Promises {
    pub fn new(index: AddressIndex, started: Moment) -> Self {
        Self {
            held_since: vec![started; index.len()],
            index,
            started,
            relied_at: started,
            given: BTreeMap::new(),
            received: BTreeMap::new(),
        }
    }

    pub(super) fn given_to(&mut self, holder: &str) -> (&AddressIndex, &mut [Given]) {
        let given = self.given.entry(holder.to_owned()).or_default();
        given.resize(self.index.len(), Given::default());
        (&self.index, given)
    }

    fn given(&self, holder: &str, address: IpAddr) -> Option<&Given> {
        self.given.get(holder)?.get(self.index.place(address)?)
    }

    /// Forgets what was promised to a holder before it released `address` at `revision`.
    pub(super) fn void(&mut self, holder: &str, address: IpAddr, revision: i64) {
        if let Some((given, place)) = self.given.get_mut(holder).zip(self.index.place(address))
            && given[place].revision < revision
        {
            given[place].until = Moment::default();
        }
    }

    /// Returns when the last promise ends that this process has given about `address`.
    pub fn given_until(&self, address: IpAddr) -> Moment {
        let place = self.index.place(address);
        let ends = self.given.values().filter_map(|it| Some(it[place?].until));
        ends.max().unwrap_or_default()
    }

    /// Returns when `predecessor` can no longer count on any promise of this node about `address`.
    /// Its claim had `release_after`, and no holder counts on a promise for longer than that.
    pub fn free_at(&self, address: IpAddr, predecessor: &str, release_after: Duration) -> Moment {
        let recorded = self.given_until(address);
        if self
            .given(predecessor, address)
            .is_some_and(|it| it.is_void || it.is_complete)
        {
            return recorded;
        }
        recorded.max(self.started + release_after)
    }

    /// Returns whether a beat of `holder` has said that it no longer carries `address`.
    pub fn has_given_up(&self, holder: &str, address: IpAddr) -> bool {
        self.given(holder, address).is_some_and(|it| it.is_void)
    }

    /// Returns until when the beats of `holder` vouch for `address`, if any has done so.
    pub fn alive_until(&self, holder: &str, address: IpAddr) -> Option<Moment> {
        self.given(holder, address)?.alive_until
    }

    /// Returns whether the holder's beats say that it carries `address`. It may be doing so on
    /// promises alone, with no lease in etcd.
    pub fn hears(&self, claim: &Claim, address: IpAddr, now: Moment) -> bool {
        let until = self.alive_until(&claim.holder, address);
        !claim.released && until.is_some_and(|it| now < it)
    }

    /// Returns the first time later than `after` at which a holder's beats stop vouching.
    pub fn next_silence(&self, after: Moment) -> Option<Moment> {
        let ends = self
            .given
            .values()
            .flatten()
            .filter_map(|it| it.alive_until);
        ends.filter(|&it| it > after).min()
    }

    /// Records a promise that answers the beat which was `sent`. For the address at each place, it
    /// lasts for the given length from then.
    pub(super) fn receive(&mut self, from: &Heir, lengths: &[(usize, Duration)], sent: Moment) {
        let tokens = self.received.entry(from.node.clone()).or_default();
        if !tokens.contains_key(&from.token) {
            tokens.retain(|_, ends| ends.iter().any(|&it| it > sent));
        }
        let ends = tokens.entry(from.token).or_default();
        ends.resize(self.index.len(), Moment::default());
        for &(place, length) in lengths.iter().filter(|it| self.held_since[it.0] <= sent) {
            ends[place] = ends[place].max(sent + reliable(length));
        }
    }

    /// Returns a function that says until when `heir` has promised an address. Another host of its
    /// name does not count.
    pub fn ends_of<'a>(&'a self, heir: &Heir) -> impl Fn(IpAddr) -> Option<Moment> + use<'a> {
        let ends = self
            .received
            .get(&heir.node)
            .and_then(|it| it.get(&heir.token));
        move |address| Some(ends?[self.index.place(address)?]).filter(|&it| it > Moment::default())
    }

    /// Returns when the first promise of the `peers` other than `me` ends, if each has given one.
    pub(super) fn of_all(&self, peers: &[String], me: &str, address: IpAddr) -> Option<Moment> {
        let place = self.index.place(address)?;
        let of_peer = |peer| self.received.get(peer)?.values().map(|it| it[place]).max();
        peers.iter().filter(|&it| it != me).map(of_peer).min()?
    }

    /// Forgets every promise of `peer`, under any token.
    pub(super) fn forget_received(&mut self, peer: &str) {
        self.received.remove(peer);
    }

    /// Forgets every promise about `address`, as a new claim on it begins at `now`.
    pub(super) fn start_over(&mut self, address: IpAddr, now: Moment) {
        if let Some(place) = self.index.place(address) {
            self.held_since[place] = now;
            let all = self.received.values_mut().flat_map(BTreeMap::values_mut);
            all.for_each(|ends| ends[place] = Moment::default());
        }
    }
}
