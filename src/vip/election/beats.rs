//! Decides when to beat, what to ask for and what to promise. Any choice is safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::config::Timing;
use crate::sys::moment::Moment;
use crate::vip::lease::datagram::Beat;
use crate::vip::lease::{Answer, Heard, Rights, reliable};
use crate::vip::placement::{Contact, Grant, Hearing, View};

/// A holder beats this often within `takeover`, so one lost datagram does not cost it its heir.
const BEATS_PER_TAKEOVER: u32 = 5;

#[derive(Default)]
pub struct Beats {
    pub contacts: BTreeMap<String, Contact>,
    pub port_fault: Option<String>,
    pub replays: u64,
    /// The node beats to these peers. They stay after a VIP has left, since they must hear that it has.
    pub peers: BTreeSet<String>,
    /// The next beat is due at this time. It is `None` while the node has nothing to say.
    next: Option<Moment>,
    holders: BTreeMap<String, Holder>,
    /// Some peer last answered a beat at this time.
    answered_at: Moment,
}

/// A node answers a holder's last beat again when it parts, or has been cut off as etcd's leader.
#[derive(Default)]
struct Holder {
    hearing: Hearing,
    heard_at: Moment,
    answered_at: Moment,
    led_etcd: bool,
}

impl Beats {
    /// Makes the next poll send a beat.
    pub fn hurry(&mut self) {
        self.next = None;
    }

    /// Beats from now on to the candidates of a VIP that this node holds.
    pub fn include(&mut self, view: &View) {
        for node in view.peers() {
            if !self.peers.contains(node) {
                self.peers.insert(node.to_owned());
                self.hurry();
            }
        }
    }

    /// Returns whether the last beats of `holder` show that it had stopped hearing the answers.
    pub fn is_deaf(&self, holder: &str) -> bool {
        self.holders
            .get(holder)
            .is_some_and(|it| it.hearing.is_deaf)
    }

    /// Returns when the next beat is due, and the next promises that nobody has asked for. Nothing
    /// else wakes a node that hears nothing.
    pub fn timers(&self, rights: &Rights) -> impl Iterator<Item = Moment> {
        let holders = self.holders.values();
        holders
            .filter_map(|it| it.answer_again_at(rights))
            .chain(self.next)
    }

    /// Answers a datagram of `node`, and returns whether it gives this node anything to decide.
    pub fn hear(&mut self, node: &str, heard: Heard, rights: &mut Rights, now: Moment) -> bool {
        match heard {
            Heard::Beat(beat, echoed) => return self.answer(node, (beat, echoed), rights, now),
            Heard::Answer(answer) => return self.note_contact(answer, rights, now),
            Heard::Declined => {}
            Heard::Greeting => self.hurry(),
            Heard::Replay => self.replays += 1,
        }
        false
    }

    /// `echoed` is the time of the last answer that the holder has heard.
    fn answer(
        &mut self,
        node: &str,
        (beat, echoed): (Beat, Moment),
        rights: &mut Rights,
        now: Moment,
    ) -> bool {
        let holder = self.holders.entry(node.to_owned()).or_default();
        (holder.heard_at, holder.answered_at, holder.led_etcd) = (now, now, rights.leads_etcd());
        let after = rights.cluster().timing.takeover().after;
        // The holder must be able to count on this node until its next daemon runs.
        if rights.parting_since().is_some() {
            return rights.promise(node, Timing::LONGEST_RELEASE, now);
        }
        let mut asked = Duration::from_millis(beat.ask_ms).min(Timing::LONGEST_RELEASE);
        // This node may be about to replace that holder, and would then have to wait.
        if !beat.lapsed.is_empty() && rights.in_touch(now) {
            asked = asked.min(after);
        }
        match holder.hearing.grant(asked, echoed, after / 2, now) {
            Grant::Promise(length) => rights.promise(node, length, now),
            Grant::Interim(length) => {
                let is_news = rights.promise(node, length, now);
                rights.decline(node, 0, now);
                is_news
            }
            Grant::Nothing => {
                rights.decline(node, beat.ask_ms, now);
                false
            }
        }
    }

    fn note_contact(&mut self, answer: Answer, rights: &Rights, now: Moment) -> bool {
        let (peer, promise) = (answer.peer, answer.promise);
        let after = rights.cluster().timing.takeover().after;
        let is_short = Duration::from_millis(promise.length_ms) <= after + Duration::from_millis(1);
        let contact = Contact {
            token: peer.token,
            addresses: answer.has_same_addresses.then_some(promise.addresses),
            is_prompt: !promise.is_bound && is_short,
            leads_etcd: promise.leads_etcd,
            fresh_until: answer.until + after / 2 - reliable(after),
        };
        let before = self.contacts.get(&peer.node);
        let is_news = before.is_none_or(|it| !it.is_continued_by(&contact, now));
        self.contacts.insert(peer.node, contact);
        self.answered_at = now;
        is_news
    }

    /// Gives every holder that this node hears a long promise, to bridge the time to the next process.
    pub fn part(&mut self, rights: &mut Rights, now: Moment) {
        for (node, holder) in &mut self.holders {
            holder.led_etcd = false;
            rights.promise(node, Timing::LONGEST_RELEASE, now);
        }
    }

    /// Keeps promising to the holders that this node stopped hearing while it led etcd, for as long
    /// as etcd is silent too.
    ///
    /// A leader that can send but not receive stalls etcd for seconds, and the holders would then have
    /// neither renewals nor its promises. It is no heir, so it loses little by being bound.
    pub fn promise_unasked(&mut self, rights: &mut Rights, now: Moment) {
        for (node, holder) in &mut self.holders {
            let is_due = holder.answer_again_at(rights).is_some_and(|at| at <= now);
            if is_due && now.since(holder.heard_at) < Timing::LONGEST_RELEASE {
                holder.answered_at = now;
                rights.promise_again(node, now);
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
        let holders = rights.promises().next_silence(now);
        peers.filter(|&it| it > now).chain(holders).min()
    }
}

impl Holder {
    /// Returns when the beat is to be answered again, if all stays silent.
    fn answer_again_at(&self, rights: &Rights) -> Option<Moment> {
        let timing = rights.cluster().timing;
        let (renew_every, after) = (timing.renew_every(), timing.takeover().after);
        let late = renew_every * 3 / 2;
        let etcd_is_late = rights.observed().received.map(|it| it + late);
        let beat_is_late = self.heard_at + late.min(after / 2);
        let again = self.answered_at + after.min(renew_every) / 2;
        let at = beat_is_late
            .max(again)
            .max(etcd_is_late.unwrap_or_default());
        (self.led_etcd && timing.tiebreaker().is_none()).then_some(at)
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
