//! Sends this node's beats, and answers those of its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Action, Election, Role};
use crate::config::{Takeover, Timing};
use crate::sys::moment::Moment;
use crate::vip::lease::datagram::{AddressSet, Beat, Body, Datagram, Promise, Stamp};
use crate::vip::lease::{Channel, Freshness, reliable};
use crate::vip::placement::{Contact, Grant, Hearing};
use crate::vip::store::{Heir, millis};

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
    hearings: BTreeMap<String, Hearing>,
    /// This node has waived all that each peer promised before the answer with this stamp.
    waivers: BTreeMap<String, Stamp>,
    last_beats: BTreeMap<String, LastBeat>,
    last_stamp: Moment,
    /// Some peer last answered a beat at this time.
    answered_at: Moment,
    outbox: Vec<Datagram>,
}

/// A node answers a holder's last beat again when it parts, or has been cut off as etcd's leader.
#[derive(Clone)]
struct LastBeat {
    stamp: Stamp,
    beat: Beat,
    heard_at: Moment,
    answered_at: Moment,
    led_etcd: bool,
}

impl Beats {
    /// Makes the next poll send a beat.
    pub fn hurry(&mut self) {
        self.next = None;
    }

    /// Returns whether the last beats of `holder` show that it had stopped hearing the answers.
    pub fn is_deaf(&self, holder: &str) -> bool {
        self.hearings.get(holder).is_some_and(|it| it.is_deaf)
    }

    /// Returns the time that the next datagram's stamp will have.
    fn next_stamp(&self, now: Moment) -> Moment {
        now.max(self.last_stamp + Duration::from_nanos(1))
    }
}

impl Election {
    /// Returns the settings, if this process sends and answers beats.
    pub(super) fn takeover(&self) -> Option<Takeover> {
        let takeover = Some(self.cluster.timing.takeover());
        takeover.filter(|_| self.role != Role::Leave)
    }

    /// Returns when the next promises that nobody has asked for are due. Nothing else wakes a node
    /// that hears nothing.
    pub(super) fn unasked_timers(&self) -> impl Iterator<Item = Moment> {
        let due_at = self.takeover().map(|it| self.unasked_promise_time(it));
        let last_beats = self.beats.last_beats.values();
        last_beats.filter_map(move |it| due_at.as_ref()?(it))
    }

    /// Returns a function that says when a beat is to be answered again, if all stays silent.
    fn unasked_promise_time(
        &self,
        takeover: Takeover,
    ) -> impl Fn(&LastBeat) -> Option<Moment> + use<> {
        let renew_every = self.cluster.timing.renew_every();
        let late = renew_every * 3 / 2;
        let etcd_is_late = self.last_answer().map(|it| it + late).unwrap_or_default();
        move |last| {
            let beat_is_late = last.heard_at + late.min(takeover.after / 2);
            let again = last.answered_at + takeover.after.min(renew_every) / 2;
            (last.led_etcd && takeover.tiebreaker.is_none())
                .then_some(etcd_is_late.max(beat_is_late).max(again))
        }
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
            (Body::Beat(mut beat), Freshness::Fresh(echoed)) if has_same_addresses => {
                // This process may have forgotten a promise that came after an earlier one's waiver.
                beat.waived_before.take_if(|it| !it.is_since(first));
                let is_news = self.answer(&from, stamp, &beat, echoed, takeover, now);
                if beat.held != beat.lapsed {
                    self.beats.heard_at.insert(from.clone(), now);
                }
                self.announce_over(&from, &beat);
                let last = LastBeat {
                    stamp,
                    beat,
                    heard_at: now,
                    answered_at: now,
                    led_etcd: self.beats.leads_etcd,
                };
                self.beats.last_beats.insert(from, last);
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
                if has_same_addresses && self.waive(&peer, &promise, takeover, sent, now) {
                    self.beats.waivers.insert(peer.node.clone(), stamp);
                }
                let promise = (promise, has_same_addresses);
                return self.count_on(peer, promise, takeover, sent, now);
            }
            (Body::Promise(_), _) => self.beats.replays += 1,
        }
        false
    }

    /// A replaced holder that wakes can answer ARP until its fence closes. So each beat in which it
    /// still carries is followed by an announcement, and so is the first in which it does not.
    fn announce_over(&mut self, holder: &str, beat: &Beat) {
        let before = self.beats.last_beats.get(holder).map(|it| &it.beat);
        for beat in before.into_iter().chain([beat]) {
            for (place, address) in self.leases.promises.index.members(&beat.held) {
                if !beat.lapsed.contains(place) && self.leases.held.carries(address) {
                    self.leases.held.announce_now(address);
                }
            }
        }
    }

    /// `echoed` is the time of the last answer that the holder has heard.
    fn answer(
        &mut self,
        holder: &str,
        stamp: Stamp,
        beat: &Beat,
        echoed: Moment,
        takeover: Takeover,
        now: Moment,
    ) -> bool {
        // The holder must be able to count on this node until its next daemon runs.
        if self.parting_since.is_some() {
            return self.promise(holder, stamp, beat, Timing::LONGEST_RELEASE, now);
        }
        let mut asked = Duration::from_millis(beat.ask_ms).min(Timing::LONGEST_RELEASE);
        // This node may be about to replace that holder, and would then have to wait.
        if !beat.lapsed.is_empty() && self.in_touch(now) {
            asked = asked.min(takeover.after);
        }
        let hearing = self.beats.hearings.entry(holder.to_owned()).or_default();
        match hearing.grant(asked, echoed, takeover.after / 2, now) {
            Grant::Promise(length) => self.promise(holder, stamp, beat, length, now),
            Grant::Interim(length) => {
                let is_news = self.promise(holder, stamp, beat, length, now);
                self.decline(holder, stamp, 0, now);
                is_news
            }
            Grant::Nothing => {
                self.decline(holder, stamp, beat.ask_ms, now);
                false
            }
        }
    }

    fn promise(
        &mut self,
        holder: &str,
        stamp: Stamp,
        beat: &Beat,
        length: Duration,
        now: Moment,
    ) -> bool {
        // A waiver names a promise by its stamp, so the record must have the very same time.
        let now = self.beats.next_stamp(now);
        let (mut promise, is_news) = self.leases.promise(holder, beat, length, now);
        promise.leads_etcd = self.beats.leads_etcd;
        self.send(holder, Some(stamp), Body::Promise(promise), now);
        is_news
    }

    /// Frees `peer` of an earlier and longer promise, if `promise` is a whole short one and has come
    /// in good time. A node that parts keeps what it has, for the next process.
    fn waive(
        &mut self,
        peer: &Heir,
        promise: &Promise,
        takeover: Takeover,
        sent: Moment,
        now: Moment,
    ) -> bool {
        promise.is_bound
            && promise.length_ms == millis(takeover.after)
            && now < sent + takeover.after / 2
            && self.parting_since.is_none()
            && self.leases.waive(peer, &promise.addresses)
    }

    /// Answers a beat with no promise, so that the holder learns this node's stamp and digest.
    fn decline(&mut self, holder: &str, stamp: Stamp, length_ms: u64, now: Moment) {
        let nothing = Promise {
            addresses: AddressSet::default(),
            length_ms,
            is_bound: false,
            leads_etcd: self.beats.leads_etcd,
            delay_ms: 0,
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
        let delay = Duration::from_millis(promise.delay_ms).min(now.since(sent));
        let addresses = has_same_addresses.then_some(promise.addresses);
        let may_outlast_etcd = |it| {
            let owner = self.owners.get(&it);
            owner.is_some_and(|&vip| self.readiness[vip].is_proven)
        };
        let promised = addresses.clone().unwrap_or_default();
        let counted = self.leases.accept_promise(
            &peer,
            &promised,
            (sent, delay, length),
            may_outlast_etcd,
            now,
        );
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
        self.beats.answered_at = now;
        is_news
    }

    /// Begins to hand over to the next process. Every holder that this node hears gets a long promise.
    pub(super) fn part(&mut self, now: Moment) {
        self.parting_since.get_or_insert(now);
        self.pacing.read = now;
        for (holder, LastBeat { stamp, beat, .. }) in std::mem::take(&mut self.beats.last_beats) {
            self.promise(&holder, stamp, &beat, Timing::LONGEST_RELEASE, now);
        }
    }

    /// Keeps promising to the holders that this node stopped hearing while it led etcd, for as long
    /// as etcd is silent too.
    ///
    /// A leader that can send but not receive stalls etcd for seconds, and the holders would then have
    /// neither renewals nor its promises. It is no heir, so it loses little by being bound.
    fn promise_unasked(&mut self, takeover: Takeover, now: Moment) {
        let timing = self.cluster.timing;
        let due_at = self.unasked_promise_time(takeover);
        let is_due = |it: &LastBeat| {
            due_at(it).is_some_and(|at| at <= now)
                && now.since(it.heard_at) < Timing::LONGEST_RELEASE
        };
        let mut due = Vec::new();
        for (holder, last) in self.beats.last_beats.iter_mut().filter(|it| is_due(it.1)) {
            last.answered_at = now;
            due.push((holder.clone(), last.clone()));
        }
        for (holder, last) in due {
            // An old beat is no sign of life, and what it gave up or waived has been dealt with.
            let beat = Beat {
                lapsed: last.beat.held.clone(),
                given_up: AddressSet::default(),
                waived_before: None,
                ..last.beat
            };
            let now = self.beats.next_stamp(now);
            let (mut promise, _) = self
                .leases
                .promise(&holder, &beat, timing.release_after(), now);
            promise.leads_etcd = true;
            promise.delay_ms = millis(now.since(last.heard_at));
            self.send(&holder, Some(last.stamp), Body::Promise(promise), now);
        }
    }

    fn send(&mut self, to: &str, echo: Option<Stamp>, body: Body, now: Moment) {
        let Some(identity) = self.leases.persisted.identity else {
            return;
        };
        self.beats.last_stamp = self.beats.next_stamp(now);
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
        if let Some(takeover) = takeover {
            self.promise_unasked(takeover, now);
        }
        if let Some(takeover) = takeover.filter(|_| self.beats.next.is_none_or(|it| it <= now)) {
            let is_needed = self.parting_since.is_none() || self.leases.persisted.has_terms();
            let length = self.length_to_ask(takeover, now);
            let beat = self.leases.beat(length, now).filter(|_| is_needed);
            let every = (takeover.after / BEATS_PER_TAKEOVER).min(self.leases.renew_every());
            self.beats.next = beat.as_ref().map(|_| now + every);
            if let Some(beat) = beat {
                if self.is_in_doubt(takeover, now) {
                    self.pacing.read = now;
                }
                for peer in self.beats.peers.clone() {
                    let channel = self.beats.incoming_promises.get(&peer);
                    let echo = channel.and_then(Channel::echo);
                    let beat = Beat {
                        waived_before: self.beats.waivers.get(&peer).copied(),
                        ..beat.clone()
                    };
                    self.send(&peer, echo, Body::Beat(beat), now);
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

    /// Returns whether this node has heard nothing at all, from etcd or from any peer, since the
    /// answers of `contact` stopped. It may then be this node that has stopped receiving.
    pub(super) fn may_be_deaf(&self, contact: &Contact, takeover: Takeover, now: Moment) -> bool {
        let missed_at = contact.fresh_until - takeover.after / 4;
        let heard_at = self.last_answer().unwrap_or_default();
        heard_at.max(self.beats.answered_at) < missed_at && missed_at <= now
    }

    /// Returns whether a read could settle that while some silent peer's promise still runs.
    fn is_in_doubt(&self, takeover: Takeover, now: Moment) -> bool {
        let mut contacts = self.beats.contacts.values();
        contacts.any(|it| {
            now < it.fresh_until + takeover.after / 2 && self.may_be_deaf(it, takeover, now)
        })
    }

    /// Returns the first time later than `after` at which a peer or a holder will count as silent.
    pub(super) fn next_silence(&self, after: Moment) -> Option<Moment> {
        let peers = self.beats.contacts.values().map(|it| it.fresh_until);
        let holders = self.leases.promises.next_silence(after);
        // The reply that ends a doubt may change no record, and would then cause no review.
        let doubt = self.takeover().filter(|&it| self.is_in_doubt(it, after));
        let peers = peers.chain(doubt.map(|it| after + it.after / 50));
        peers.filter(|&it| it > after).chain(holders).min()
    }
}
