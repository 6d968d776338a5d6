//! Defines the hours in which the reboot timer may act.

use std::time::Duration;

use jiff::civil::{DateTime, Time};

/// A window is a span of local time that opens on some days of the week and may run past midnight.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The window opens on the days that are true. Monday comes first.
    days: [bool; 7],
    /// The window opens this many minutes after midnight.
    opens: u16,
    /// The window stays open for this many minutes, up to a whole day.
    length: u16,
}

impl Window {
    pub(in crate::config) const DAY: u16 = 24 * 60;

    /// The times are minutes after midnight. An `until` that is not after `from` is on the next day.
    pub(in crate::config) fn new(days: [bool; 7], from: u16, until: u16) -> Self {
        let closes = until + if until > from { 0 } else { Self::DAY };
        Self {
            days,
            opens: from,
            length: closes - from,
        }
    }

    /// Returns how much longer the window stays open, or `None` if it is closed at `now`.
    pub fn remaining(&self, now: DateTime) -> Option<Duration> {
        let since_midnight = now.time().duration_since(Time::midnight()).unsigned_abs();
        [(now.weekday(), 0), (now.weekday().previous(), Self::DAY)]
            .into_iter()
            .filter(|(day, _)| self.days[day.to_monday_zero_offset() as usize])
            .filter_map(|(_, ago)| (since_midnight + minutes(ago)).checked_sub(minutes(self.opens)))
            .find(|open_for| *open_for < minutes(self.length))
            .map(|open_for| minutes(self.length) - open_for)
    }

    /// Returns the hour and minute at which the window opens.
    pub(crate) fn opens_at(&self) -> (u16, u16) {
        (self.opens / 60, self.opens % 60)
    }
}

fn minutes(count: u16) -> Duration {
    Duration::from_secs(u64::from(count) * 60)
}
