//! Tells a fresh datagram from one that is repeated, overtaken or older than this process.

use super::datagram::{Datagram, Stamp};
use crate::sys::moment::Moment;

/// A channel receives one kind of datagram from one peer.
///
/// It orders datagrams by the stamp of this node that they repeat, and only then by the sender's
/// own. So the order holds across the sender's reboots, and needs nothing to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Channel {
    last: Option<(Moment, Stamp)>,
}

#[derive(Debug, PartialEq)]
pub enum Freshness {
    /// The sender had seen this process's datagram of the given time.
    Fresh(Moment),
    /// The sender has not heard from this process yet.
    Stranger,
    Replayed,
}

impl Channel {
    /// `first` is the stamp that this process would have given a datagram when it started.
    pub fn admit(&mut self, datagram: &Datagram, first: Stamp) -> Freshness {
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

    /// Returns the stamp of the newest datagram that was admitted.
    pub fn echo(&self) -> Option<Stamp> {
        self.last.map(|(_, stamp)| stamp)
    }
}
