//! Decides how long to promise a holder, from whether that holder hears the answers.
//!
//! A holder that can send but not receive cannot use a promise, and yet each one would hold back the
//! node that gave it. Any length is safe.

use std::time::Duration;

use crate::sys::moment::Moment;

/// This follows one holder. Each of its beats repeats the time of the last answer that it has heard.
#[derive(Debug, Default)]
pub struct Hearing {
    /// Its last beat showed that it has stopped hearing them.
    pub is_deaf: bool,
    /// The holder has heard no answer from this time or later.
    unheard_since: Option<Moment>,
    /// It has heard answers while it asked for this length.
    length: Option<Duration>,
    /// It has asked for more since this time.
    raised_at: Option<Moment>,
    /// The last promise ends at this time.
    until: Moment,
}

#[derive(Debug, PartialEq)]
pub enum Grant {
    Promise(Duration),
    /// The holder has just asked for more than this, and gets that once it has heard an answer. So
    /// it should beat again at once.
    Interim(Duration),
    Nothing,
}

impl Hearing {
    /// Answers a beat that has `asked` for a length, and `echoed` the time of an answer. A holder
    /// that has been deaf for longer than `patience` gets only what is left of the last promise.
    pub fn grant(
        &mut self,
        asked: Duration,
        echoed: Moment,
        patience: Duration,
        now: Moment,
    ) -> Grant {
        self.unheard_since.take_if(|it| *it <= echoed);
        self.is_deaf = *self.unheard_since.get_or_insert(now) + patience < now;
        if self.is_deaf {
            return match self.until.since(now) {
                left if left.as_millis() == 0 => Grant::Nothing,
                left => Grant::Promise(left),
            };
        }
        let is_heard = self.raised_at.is_some_and(|it| it <= echoed);
        let Some(before) = self.length.filter(|&it| it < asked && !is_heard) else {
            (self.length, self.raised_at, self.until) = (Some(asked), None, now + asked);
            return Grant::Promise(asked);
        };
        self.until = now + before;
        if self.raised_at.is_some() {
            return Grant::Promise(before);
        }
        self.raised_at = Some(now);
        Grant::Interim(before)
    }
}
