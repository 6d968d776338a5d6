//! Sends this node's beats, and answers those of its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Action, Election, Role};
use crate::config::{Takeover, Timing};
use crate::sys::moment::Moment;
use crate::vip::lease::datagram::{AddressSet, Beat, Body, Datagram, Promise, Stamp};
use crate::vip::lease::{Channel, Freshness, reliable};
use crate::vip::placement::Contact;
use crate::vip::store::Heir;

/// A holder beats this often within `takeover`, so one lost datagram does not cost it its heir.
const BEATS_PER_TAKEOVER: u32 = 5;

#[derive(Default)]
pub struct Beats {
    /// The node beats to these peers.
    pub peers: BTreeSet<String>,
    pub contacts: BTreeMap<String, Contact>,
    /// Each holder last said at this time that it carries something.
    pub heard_at: BTreeMap<String, Moment>,
    pub port_fault: Option<String>,
    pub leads_etcd: bool,
    pub replays: u64,
    /// The next beat is due at this time. It is `None` while the node has nothing to say.
    pub next: Option<Moment>,
    incoming_beats: BTreeMap<String, Channel>,
    incoming_promises: BTreeMap<String, Channel>,
    /// A node that parts answers each holder's last beat once more.
    last_beats: BTreeMap<String, (Stamp, Beat)>,
    last_stamp: Moment,
    outbox: Vec<Datagram>,
}

impl Beats {
    /// Makes the next poll send a beat.
    pub fn hurry(&mut self) {
        self.next = None;
    }
}

impl Election {
    /// Returns the settings, if this process sends and answers beats.
    pub(super) fn takeover(&self) -> Option<Takeover> {
        let takeover = self.cluster.timing.takeover();
        takeover.filter(|_| self.role != Role::Leave)
    }

    /// Takes in a datagram, and returns whether it gives this node anything to decide.
    pub(super) fn receive(&mut self, datagram: Datagram, now: Moment) -> bool {
        let Some((takeover, identity)) = self.takeover().zip(self.leases.persisted.identity) else {
            return false;
        };
        let first = Stamp {
            token: identity.token,
            at: self.leases.promises.started,
        };
        let channels = match datagram.body {
            Body::Beat(_) => &mut self.beats.incoming_beats,
            Body::Promise(_) => &mut self.beats.incoming_promises,
        };
        let channel = channels.entry(datagram.from.clone()).or_default();
        let freshness = channel.admit(&datagram, first);
        let Datagram { from, stamp, .. } = datagram;
        let has_same_addresses = datagram.addresses == self.leases.promises.index.digest;
        match (datagram.body, freshness) {
            (Body::Beat(beat), Freshness::Fresh(_)) if has_same_addresses => {
                let is_news = self.answer(&from, stamp, &beat, now);
                if beat.held != beat.lapsed {
                    self.beats.heard_at.insert(from.clone(), now);
                }
                self.beats.last_beats.insert(from, (stamp, beat));
                return is_news;
            }
            (Body::Beat(beat), Freshness::Fresh(_)) => self.decline(&from, stamp, beat.ask_ms, now),
            (Body::Beat(_), Freshness::Stranger) => self.decline(&from, stamp, 0, now),
            (Body::Beat(_), Freshness::Replayed) => self.beats.replays += 1,
            (Body::Promise(promise), Freshness::Fresh(_)) if promise.length_ms == 0 => {
                self.beats.hurry();
            }
            (Body::Promise(promise), Freshness::Fresh(sent)) => {
                let peer = Heir {
                    node: from,
                    token: stamp.token,
                };
                let promise = (promise, has_same_addresses);
                return self.count_on(peer, promise, takeover, sent, now);
            }
            (Body::Promise(_), _) => self.beats.replays += 1,
        }
        false
    }

    fn answer(&mut self, holder: &str, stamp: Stamp, beat: &Beat, now: Moment) -> bool {
        let asked = Duration::from_millis(beat.ask_ms).min(Timing::LONGEST_RELEASE);
        let length = match self.takeover() {
            // The holder must be able to count on this node until its next daemon runs.
            _ if self.parting_since.is_some() => Timing::LONGEST_RELEASE,
            // This node may be about to replace that holder, and would then have to wait.
            Some(takeover) if !beat.lapsed.is_empty() && self.in_touch(now) => {
                asked.min(takeover.after)
            }
            _ => asked,
        };
        let (mut promise, is_news) = self.leases.promise(holder, beat, length, now);
        promise.leads_etcd = self.beats.leads_etcd;
        self.send(holder, Some(stamp), Body::Promise(promise), now);
        is_news
    }

    /// Answers a beat with no promise, so that the holder learns this node's stamp and digest.
    fn decline(&mut self, holder: &str, stamp: Stamp, length_ms: u64, now: Moment) {
        let nothing = Promise {
            addresses: AddressSet::default(),
            length_ms,
            is_bound: false,
            leads_etcd: self.beats.leads_etcd,
        };
        self.send(holder, Some(stamp), Body::Promise(nothing), now);
    }

    fn count_on(
        &mut self,
        peer: Heir,
        (promise, has_same_addresses): (Promise, bool),
        takeover: Takeover,
        sent: Moment,
        now: Moment,
    ) -> bool {
        let length = Duration::from_millis(promise.length_ms);
        let addresses = has_same_addresses.then_some(promise.addresses);
        let may_outlast_etcd = |it| {
            let owner = self.owners.get(&it);
            owner.is_some_and(|&vip| self.readiness[vip].is_proven)
        };
        let promised = addresses.clone().unwrap_or_default();
        let counted =
            self.leases
                .accept_promise(&peer, &promised, (sent, length), may_outlast_etcd);
        let end = sent + reliable(counted);
        let contact = Contact {
            token: peer.token,
            addresses,
            is_prompt: !promise.is_bound && length <= takeover.after + Duration::from_millis(1),
            leads_etcd: promise.leads_etcd,
            fresh_until: end + takeover.after / 2 - reliable(takeover.after),
        };
        let before = self.beats.contacts.get(&peer.node);
        let is_news = before.is_none_or(|it| !it.is_continued_by(&contact, now));
        self.beats.contacts.insert(peer.node, contact);
        is_news
    }

    /// Begins to hand over to the next process. Every holder that this node hears gets a long promise.
    pub(super) fn part(&mut self, now: Moment) {
        self.parting_since.get_or_insert(now);
        self.pacing.read = now;
        for (holder, (stamp, beat)) in std::mem::take(&mut self.beats.last_beats) {
            self.answer(&holder, stamp, &beat, now);
        }
    }

    fn send(&mut self, to: &str, echo: Option<Stamp>, body: Body, now: Moment) {
        let Some(identity) = self.leases.persisted.identity else {
            return;
        };
        self.beats.last_stamp = now.max(self.beats.last_stamp + Duration::from_nanos(1));
        self.beats.outbox.push(Datagram {
            from: self.me.clone(),
            to: to.to_owned(),
            stamp: Stamp {
                token: identity.token,
                at: self.beats.last_stamp,
            },
            echo,
            addresses: self.leases.promises.index.digest,
            body,
        });
    }

    /// Returns the answers that are waiting, and the beats if they are due.
    pub(super) fn datagrams(&mut self, now: Moment) -> Vec<Action> {
        let takeover = self.takeover().filter(|_| self.secret().is_some());
        if let Some(takeover) = takeover.filter(|_| self.beats.next.is_none_or(|it| it <= now)) {
            let is_needed = self.parting_since.is_none() || self.leases.persisted.has_terms();
            let length = self.length_to_ask(takeover, now);
            let beat = self.leases.beat(length, now).filter(|_| is_needed);
            let every = (takeover.after / BEATS_PER_TAKEOVER).min(self.leases.renew_every());
            self.beats.next = beat.as_ref().map(|_| now + every);
            if let Some(beat) = beat {
                for peer in self.beats.peers.clone() {
                    let channel = self.beats.incoming_promises.get(&peer);
                    let echo = channel.and_then(Channel::echo);
                    self.send(&peer, echo, Body::Beat(beat.clone()), now);
                }
            }
        }
        self.beats.outbox.drain(..).map(Action::Send).collect()
    }

    /// Short promises keep every peer free to become heir. Long ones are needed only to stand in for
    /// renewals, or to bridge a restart for which etcd would not take the terms off.
    fn length_to_ask(&self, takeover: Takeover, now: Moment) -> Duration {
        let renew_every = self.leases.renew_every();
        let is_stuck = self.parting_since.is_some_and(|it| it + renew_every < now);
        if is_stuck || self.leases.is_unrenewed(renew_every * 3 / 2, now) {
            self.cluster.timing.release_after()
        } else {
            takeover.after
        }
    }

    /// Returns the first time later than `after` at which a peer or a holder will count as silent.
    pub(super) fn next_silence(&self, after: Moment) -> Option<Moment> {
        let peers = self.beats.contacts.values().map(|it| it.fresh_until);
        let holders = self.leases.promises.next_silence(after);
        peers.filter(|&it| it > after).chain(holders).min()
    }
}
