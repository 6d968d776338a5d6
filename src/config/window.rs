//! Reads `[reboot]`, which gives the hours in which the reboot timer may act.

use std::time::Duration;

use jiff::civil::{DateTime, Time};

use super::error::Fault;
use super::reader::Value;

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

const DAY: u16 = 24 * 60;
const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

impl Window {
    /// Returns how much longer the window stays open, or `None` if it is closed at `now`.
    pub fn remaining(&self, now: DateTime) -> Option<Duration> {
        let since_midnight = now.time().duration_since(Time::midnight()).unsigned_abs();
        [(now.weekday(), 0), (now.weekday().previous(), DAY)]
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

    pub(super) fn parse(value: Value) -> Option<Self> {
        let table = value.table("[reboot]", &["days", "from", "until"])?;
        let mut days = [table.get("days").is_none(); 7];
        let listed = table.get("days").and_then(|value| value.list_of(1..=7));
        for day in listed.into_iter().flatten().filter_map(|item| {
            item.keyword(day)
                .inspect(|&day| item.respell(&DAYS[day][..3]))
        }) {
            days[day] = true;
        }
        if table.get("from").is_none() && table.get("until").is_none() {
            return Some(Self {
                days,
                opens: 3 * 60,
                length: 2 * 60,
            });
        }
        let from = table
            .require("from", "from = \"03:00\"")
            .and_then(Value::time_of_day);
        let closing = table.require("until", "until = \"05:00\"")?;
        let (until, from) = (closing.time_of_day()?, from?);
        if from == DAY {
            let fault = Fault::new(
                "a window cannot open at 24:00",
                "write \"00:00\", and name the next day",
            );
            return table.get("from")?.reject(fault);
        }
        if until == from {
            return closing.reject(Fault::new(
                "the window closes as it opens",
                "give a later time; for the whole day, write from = \"00:00\" and until = \"24:00\"",
            ));
        }
        let length = if until > from {
            until - from
        } else {
            until + DAY - from
        };
        Some(Self {
            days,
            opens: from,
            length,
        })
    }
}

fn day(text: &str) -> Result<usize, Fault> {
    let name = text.to_ascii_lowercase();
    DAYS.iter()
        .position(|day| name.len() >= 3 && day.starts_with(&name))
        .ok_or_else(|| {
            Fault::new(
                format!("{text:?} is not a day of the week"),
                "list days from mon, tue, wed, thu, fri, sat and sun",
            )
        })
}

fn minutes(count: u16) -> Duration {
    Duration::from_secs(u64::from(count) * 60)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::model::{Config, Mode};

    /// Returns the minutes left at `time` on a day of June 2024, whose first is a Saturday.
    fn left(keys: &str, day: u8, time: &str) -> Option<u64> {
        let text = format!("{}\n[reboot]\n{keys}", include_str!("../../holdfast.toml"));
        let Mode::Cluster(cluster) = Config::parse(&text, Path::new("test.toml")).unwrap().mode
        else {
            panic!("the example is a cluster");
        };
        let now: DateTime = format!("2024-06-{day:02}T{time}").parse().unwrap();
        cluster
            .reboot
            .unwrap()
            .remaining(now)
            .map(|left| left.as_secs() / 60)
    }

    #[test]
    fn the_default_window_is_three_to_five_every_day() {
        for day in 1..=7 {
            assert_eq!(left("", day, "02:59:59"), None);
            assert_eq!(left("", day, "03:00"), Some(120));
            assert_eq!(left("", day, "04:59"), Some(1));
            assert_eq!(left("", day, "05:00"), None);
        }
    }

    #[test]
    fn a_window_that_crosses_midnight_belongs_to_the_day_it_opens() {
        let keys = "days = ['Sunday']\nfrom = 23:00:00\nuntil = '1:30'";
        assert_eq!(left(keys, 1, "23:30"), None);
        assert_eq!(left(keys, 2, "00:30"), None);
        assert_eq!(left(keys, 2, "23:30"), Some(120));
        assert_eq!(left(keys, 3, "00:30"), Some(60));
        assert_eq!(left(keys, 3, "23:30"), None);
    }

    #[test]
    fn a_window_can_be_a_whole_day() {
        let keys = "days = ['sat']\nfrom = '00:00'\nuntil = '24:00'";
        assert_eq!(left(keys, 1, "00:00"), Some(24 * 60));
        assert_eq!(left(keys, 1, "23:59"), Some(1));
        assert_eq!(left(keys, 2, "00:00"), None);
    }
}
