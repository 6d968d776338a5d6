//! Stamps the datagrams that leave, and tells a fresh one from one that is repeated, overtaken or
//! older than this process.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::datagram::{Beat, Body, Datagram, Promise, Stamp};
use super::{Answer, Rights, Role};
use crate::sys::moment::Moment;

/// This says what a datagram has turned out to be.
pub enum Heard {
    /// A fresh beat awaits its answer. Its holder had heard this node's answer of the given time.
    Beat(Beat, Moment),
    /// No promise could answer the beat, and it has been declined.
    Declined,
    /// A peer that has restarted has given its stamp, and waits for a beat that repeats it.
    Greeting,
    Answer(Answer),
    Replay,
}

/// This beat was fresh, and is about the addresses of this node's config.
#[derive(Clone)]
pub struct LastBeat {
    pub beat: Beat,
    pub stamp: Stamp,
    pub heard_at: Moment,
}

#[derive(Default)]
pub struct Exchange {
    /// The process would have given a datagram this stamp when it started.
    first: Stamp,
    last_stamp: Moment,
    /// This node last kept its lease alive at this time.
    pub leased_at: Option<Moment>,
    pub leads_etcd: bool,
    peers: BTreeMap<String, Peer>,
    /// The fence has stopped these addresses for good since the given times, and the beats say so.
    pub given_up: BTreeMap<IpAddr, Moment>,
    pub outbox: Vec<Datagram>,
}

#[derive(Default)]
pub struct Peer {
    beats: Channel,
    promises: Channel,
    pub last_beat: Option<LastBeat>,
    /// The peer last said at this time that it carries something.
    carried_at: Option<Moment>,
    /// The peer last said at this time that it is keeping its lease alive.
    leased_at: Option<Moment>,
    /// This node has waived all that the peer promised before the answer with this stamp.
    pub waived_before: Option<Stamp>,
}

/// A channel receives one kind of datagram from one peer.
///
/// It orders datagrams by the stamp of this node that they repeat, and only then by the sender's
/// own. So the order holds across the sender's reboots, and needs nothing to be stored.
#[derive(Clone, Copy, Debug, Default)]
struct Channel {
    last: Option<(Moment, Stamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Freshness {
    /// The sender had seen this process's datagram of the given time.
    Fresh(Moment),
    /// The sender has not heard from this process yet.
    Stranger,
    Replayed,
}

impl Rights {
    /// Takes in an authentic datagram. A promise can replace a renewal only for a VIP whose index
    /// `may_outlast_etcd`.
    pub fn receive(
        &mut self,
        datagram: Datagram,
        may_outlast_etcd: impl Fn(usize) -> bool,
        now: Moment,
    ) -> Heard {
        let first = self.exchange.first;
        let peer = self.exchange.peer(&datagram.from);
        let channel = match datagram.body {
            Body::Beat(_) => &mut peer.beats,
            Body::Promise(_) => &mut peer.promises,
        };
        let freshness = channel.admit(&datagram, first);
        if matches!(freshness, Freshness::Fresh(_)) {
            peer.leased_at = datagram.has_lease.then_some(now);
        }
        let has_same_addresses = datagram.addresses == self.promises.index.digest;
        let Datagram { from, stamp, .. } = datagram;
        match (datagram.body, freshness) {
            (Body::Beat(mut beat), Freshness::Fresh(echoed)) if has_same_addresses => {
                // This process may have forgotten a promise that came after an earlier one's waiver.
                beat.waived_before.take_if(|it| !it.is_since(first));
                if beat.held != beat.lapsed {
                    peer.carried_at = Some(now);
                }
                let last = LastBeat {
                    beat: beat.clone(),
                    stamp,
                    heard_at: now,
                };
                let before = peer.last_beat.replace(last).map(|it| it.beat);
                before
                    .iter()
                    .chain([&beat])
                    .for_each(|it| self.announce_over(it));
                Heard::Beat(beat, echoed)
            }
            (Body::Beat(beat), Freshness::Fresh(_) | Freshness::Stranger) => {
                let length_ms = if freshness == Freshness::Stranger {
                    0
                } else {
                    beat.ask_ms
                };
                self.answer(&from, stamp, Promise::empty(length_ms), now);
                Heard::Declined
            }
            (Body::Promise(promise), Freshness::Fresh(_)) if promise.length_ms == 0 => {
                Heard::Greeting
            }
            (Body::Promise(promise), Freshness::Fresh(sent)) => {
                let promise = (promise, has_same_addresses);
                Heard::Answer(self.hear_answer((from, stamp), promise, may_outlast_etcd, sent, now))
            }
            (_, Freshness::Replayed | Freshness::Stranger) => Heard::Replay,
        }
    }

    /// A replaced holder that wakes can answer ARP until its fence closes. So each beat in which it
    /// still carries is followed by an announcement, and so is the first in which it does not.
    fn announce_over(&mut self, beat: &Beat) {
        for (place, address) in self.promises.index.members(&beat.held) {
            if !beat.lapsed.contains(place) && self.held.carries(address) {
                self.held.announce_now(address);
            }
        }
    }

    /// Takes in whether this node's machine runs etcd's leader, which its answers say.
    pub fn record_leadership(&mut self, leads_etcd: bool) {
        self.exchange.leads_etcd = leads_etcd;
    }

    pub fn leads_etcd(&self) -> bool {
        self.exchange.leads_etcd
    }

    /// Returns each peer that has said in a beat that it carries something, and when it last did.
    pub fn carriers_heard(&self) -> impl Iterator<Item = (&String, Moment)> {
        let peers = self.exchange.peers.iter();
        peers.filter_map(|(node, it)| Some((node, it.carried_at?)))
    }

    pub fn carrier_heard_at(&self, node: &str) -> Option<Moment> {
        self.exchange.peers.get(node)?.carried_at
    }

    /// Returns whether `node` has vouched for its lease too recently for etcd to show it as silent,
    /// which takes two renewals.
    pub fn has_vouched(&self, node: &str, now: Moment) -> bool {
        let leased_at = self.exchange.peers.get(node).and_then(|it| it.leased_at);
        leased_at.is_some_and(|it| now < it + self.timing.renew_every() / 2)
    }

    /// Returns whether this process sends beats and answers them.
    pub fn exchanges_datagrams(&self) -> bool {
        self.role != Role::Leave && self.secret().is_some()
    }

    pub(super) fn answer(&mut self, to: &str, echo: Stamp, mut promise: Promise, now: Moment) {
        promise.leads_etcd |= self.exchange.leads_etcd;
        self.send(to, Some(echo), Body::Promise(promise), now);
    }

    pub(super) fn send(&mut self, to: &str, echo: Option<Stamp>, body: Body, now: Moment) {
        let exchange = &mut self.exchange;
        exchange.last_stamp = exchange.next_stamp(now);
        let next_due = exchange
            .leased_at
            .map(|it| it + self.timing.renew_every() * 5 / 4);
        exchange.outbox.push(Datagram {
            from: self.me.clone(),
            to: to.to_owned(),
            stamp: Stamp {
                at: exchange.last_stamp,
                ..exchange.first
            },
            echo,
            addresses: self.promises.index.digest,
            has_lease: Some(now) < next_due,
            body,
        });
    }
}

impl Exchange {
    pub fn new(token: u64, started: Moment) -> Self {
        Self {
            first: Stamp { token, at: started },
            ..Self::default()
        }
    }

    pub fn token(&self) -> u64 {
        self.first.token
    }

    pub fn peer(&mut self, node: &str) -> &mut Peer {
        self.peers.entry(node.to_owned()).or_default()
    }

    /// Returns the time that the next datagram's stamp will have.
    pub fn next_stamp(&self, now: Moment) -> Moment {
        now.max(self.last_stamp + Duration::from_nanos(1))
    }
}

impl Peer {
    /// Returns the stamp of its newest answer, which the next beat repeats.
    pub fn echo(&self) -> Option<Stamp> {
        self.promises.last.map(|(_, stamp)| stamp)
    }
}

impl Channel {
    /// `first` is the stamp that this process would have given a datagram when it started.
    fn admit(&mut self, datagram: &Datagram, first: Stamp) -> Freshness {
        let Some(echo) = datagram.echo.filter(|it| it.is_since(first)) else {
            return if datagram.echo.is_some() && self.last.is_some() {
                Freshness::Replayed
            } else {
                Freshness::Stranger
            };
        };
        let order = (echo.at, datagram.stamp.at);
        if self.last.is_some_and(|(at, stamp)| order <= (at, stamp.at)) {
            return Freshness::Replayed;
        }
        self.last = Some((echo.at, datagram.stamp));
        Freshness::Fresh(echo.at)
    }
}
