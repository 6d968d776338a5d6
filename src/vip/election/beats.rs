//! Decides when to beat, what to ask for and what to promise. Any choice is safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::config::Timing;
use crate::sys::moment::Moment;
use crate::vip::lease::{Answer, BeatOrder, Heard, HeardBeat, Rights, reliable};
use crate::vip::placement::{Contact, Grant, Hearing};

/// A holder beats this often within `takeover`, so one lost datagram does not cost it its heir.
const BEATS_PER_TAKEOVER: u32 = 5;

#[derive(Default)]
pub struct Beats {
    pub contacts: BTreeMap<String, Contact>,
    pub port_fault: Option<String>,
    pub leads_etcd: bool,
    pub replays: u64,
    /// The node beats to these peers. They stay after a VIP has left, since they must hear that it has.
    peers: BTreeSet<String>,
    /// The next beat is due at this time. It is `None` while the node has nothing to say.
    next: Option<Moment>,
    hearings: BTreeMap<String, Hearing>,
    last_beats: BTreeMap<String, LastBeat>,
    /// Some peer last answered a beat at this time.
    answered_at: Moment,
}

/// A node answers a holder's last beat again when it parts, or has been cut off as etcd's leader.
struct LastBeat {
    beat: HeardBeat,
    answered_at: Moment,
    led_etcd: bool,
}

impl Beats {
    /// Makes the next poll send a beat.
    pub fn hurry(&mut self) {
        self.next = None;
    }

    pub fn has_peer(&self, node: &str) -> bool {
        self.peers.contains(node)
    }

    pub fn add_peer(&mut self, node: String) {
        self.peers.insert(node);
        self.hurry();
    }

    /// Returns whether the last beats of `holder` show that it had stopped hearing the answers.
    pub fn is_deaf(&self, holder: &str) -> bool {
        self.hearings.get(holder).is_some_and(|it| it.is_deaf)
    }

    /// Returns when the next beat is due, and the next promises that nobody has asked for. Nothing
    /// else wakes a node that hears nothing.
    pub fn timers(&self, rights: &Rights) -> impl Iterator<Item = Moment> {
        let unasked = self
            .last_beats
            .values()
            .filter_map(|it| it.answer_again_at(rights));
        unasked.chain(self.next)
    }

    /// Answers a datagram, and returns whether it gives this node anything to decide.
    pub fn hear(&mut self, heard: Heard, rights: &mut Rights, now: Moment) -> bool {
        match heard {
            Heard::Beat { beat, echoed } => {
                let is_news = self.answer(&beat, echoed, rights, now);
                announce_over(&beat, rights);
                let last = LastBeat {
                    beat,
                    answered_at: now,
                    led_etcd: self.leads_etcd,
                };
                if let Some(before) = self.last_beats.insert(last.beat.holder().to_owned(), last) {
                    announce_over(&before.beat, rights);
                }
                return is_news;
            }
            Heard::Answer(answer) => return self.note_contact(answer, rights, now),
            Heard::Unusable { sender, length_ms } => {
                rights.decline(&sender, length_ms, self.leads_etcd, now)
            }
            Heard::Greeting => self.hurry(),
            Heard::Replay => self.replays += 1,
        }
        false
    }

    /// `echoed` is the time of the last answer that the holder has heard.
    fn answer(
        &mut self,
        heard: &HeardBeat,
        echoed: Moment,
        rights: &mut Rights,
        now: Moment,
    ) -> bool {
        let (beat, leads_etcd) = (heard.content(), self.leads_etcd);
        let after = rights.cluster().timing.takeover().after;
        // The holder must be able to count on this node until its next daemon runs.
        if rights.parting_since().is_some() {
            return rights.promise(heard, Timing::LONGEST_RELEASE, leads_etcd, now);
        }
        let mut asked = Duration::from_millis(beat.ask_ms).min(Timing::LONGEST_RELEASE);
        // This node may be about to replace that holder, and would then have to wait.
        if !beat.lapsed.is_empty() && rights.in_touch(now) {
            asked = asked.min(after);
        }
        let hearing = self.hearings.entry(heard.holder().to_owned()).or_default();
        match hearing.grant(asked, echoed, after / 2, now) {
            Grant::Promise(length) => rights.promise(heard, length, leads_etcd, now),
            Grant::Interim(length) => {
                let is_news = rights.promise(heard, length, leads_etcd, now);
                rights.decline(heard.sender(), 0, leads_etcd, now);
                is_news
            }
            Grant::Nothing => {
                rights.decline(heard.sender(), beat.ask_ms, leads_etcd, now);
                false
            }
        }
    }

    fn note_contact(&mut self, answer: Answer, rights: &Rights, now: Moment) -> bool {
        let Answer {
            peer,
            promise,
            has_same_addresses,
            until,
        } = answer;
        let after = rights.cluster().timing.takeover().after;
        let is_short = Duration::from_millis(promise.length_ms) <= after + Duration::from_millis(1);
        let contact = Contact {
            token: peer.token,
            addresses: has_same_addresses.then_some(promise.addresses),
            is_prompt: !promise.is_bound && is_short,
            leads_etcd: promise.leads_etcd,
            fresh_until: until + after / 2 - reliable(after),
        };
        let before = self.contacts.get(&peer.node);
        let is_news = before.is_none_or(|it| !it.is_continued_by(&contact, now));
        self.contacts.insert(peer.node, contact);
        self.answered_at = now;
        is_news
    }

    /// Gives every holder that this node hears a long promise, to bridge the time to the next process.
    pub fn part(&mut self, rights: &mut Rights, now: Moment) {
        for last in std::mem::take(&mut self.last_beats).into_values() {
            rights.promise(&last.beat, Timing::LONGEST_RELEASE, self.leads_etcd, now);
        }
    }

    /// Keeps promising to the holders that this node stopped hearing while it led etcd, for as long
    /// as etcd is silent too.
    ///
    /// A leader that can send but not receive stalls etcd for seconds, and the holders would then have
    /// neither renewals nor its promises. It is no heir, so it loses little by being bound.
    pub fn promise_unasked(&mut self, rights: &mut Rights, now: Moment) {
        for last in self.last_beats.values_mut() {
            let is_due = last.answer_again_at(rights).is_some_and(|at| at <= now);
            if is_due && now.since(last.beat.heard_at()) < Timing::LONGEST_RELEASE {
                last.answered_at = now;
                rights.promise_again(&last.beat, rights.cluster().timing.release_after(), now);
            }
        }
    }

    /// Returns the length that a beat should ask for, if one is due.
    pub fn due(&mut self, rights: &Rights, now: Moment) -> Option<Duration> {
        if !rights.exchanges_datagrams() || self.next.is_some_and(|it| now < it) {
            return None;
        }
        let is_needed = rights.parting_since().is_none() || rights.persisted().has_terms();
        let after = rights.cluster().timing.takeover().after;
        let every = (after / BEATS_PER_TAKEOVER).min(rights.renew_every());
        self.next = (is_needed && rights.has_beat(now)).then_some(now + every);
        self.next.map(|_| length_to_ask(rights, now))
    }

    pub fn order(&self, length: Duration) -> BeatOrder<'_> {
        BeatOrder {
            peers: &self.peers,
            length,
        }
    }

    /// Returns whether this node has heard nothing at all, from etcd or from any peer, since the
    /// answers of `contact` stopped. It may then be this node that has stopped receiving.
    pub fn may_be_deaf(&self, contact: &Contact, rights: &Rights, now: Moment) -> bool {
        let missed_at = contact.fresh_until - rights.cluster().timing.takeover().after / 4;
        let heard_at = rights.observed().received.unwrap_or_default();
        heard_at.max(self.answered_at) < missed_at && missed_at <= now
    }

    /// Returns whether a read could settle that while some silent peer's promise still runs.
    pub fn is_in_doubt(&self, rights: &Rights, now: Moment) -> bool {
        let half = rights.cluster().timing.takeover().after / 2;
        let mut contacts = self.contacts.values();
        contacts.any(|it| now < it.fresh_until + half && self.may_be_deaf(it, rights, now))
    }

    /// Returns the first time later than `now` at which a peer or a holder will count as silent.
    pub fn next_silence(&self, rights: &Rights, now: Moment) -> Option<Moment> {
        let peers = self.contacts.values().map(|it| it.fresh_until);
        // The reply that ends a doubt may change no record, and would then cause no review.
        let soon = now + rights.cluster().timing.takeover().after / 50;
        let peers = peers.chain(self.is_in_doubt(rights, now).then_some(soon));
        peers
            .filter(|&it| it > now)
            .chain(rights.promises().next_silence(now))
            .min()
    }
}

impl LastBeat {
    /// Returns when the beat is to be answered again, if all stays silent.
    fn answer_again_at(&self, rights: &Rights) -> Option<Moment> {
        let timing = rights.cluster().timing;
        let (renew_every, after) = (timing.renew_every(), timing.takeover().after);
        let late = renew_every * 3 / 2;
        let etcd_is_late = rights.observed().received.map(|it| it + late);
        let beat_is_late = self.beat.heard_at() + late.min(after / 2);
        let again = self.answered_at + after.min(renew_every) / 2;
        let at = etcd_is_late
            .unwrap_or_default()
            .max(beat_is_late)
            .max(again);
        (self.led_etcd && timing.tiebreaker().is_none()).then_some(at)
    }
}

/// A replaced holder that wakes can answer ARP until its fence closes. So each beat in which it
/// still carries is followed by an announcement, and so is the first in which it does not.
fn announce_over(heard: &HeardBeat, rights: &mut Rights) {
    let beat = heard.content();
    let carried = rights.promises().index.members(&beat.held);
    let contested =
        carried.filter(|&(place, it)| !beat.lapsed.contains(place) && rights.held().carries(it));
    for (_, address) in Vec::from_iter(contested) {
        rights.announce(address);
    }
}

/// Short promises keep every peer free to become heir. Long ones are needed only to stand in for
/// renewals, or to bridge a restart for which etcd would not take the terms off.
fn length_to_ask(rights: &Rights, now: Moment) -> Duration {
    let (timing, renew_every) = (rights.cluster().timing, rights.renew_every());
    let is_stuck = rights
        .parting_since()
        .is_some_and(|it| it + renew_every < now);
    if is_stuck || rights.is_unrenewed(renew_every * 3 / 2, now) {
        timing.release_after()
    } else {
        timing.takeover().after
    }
}
