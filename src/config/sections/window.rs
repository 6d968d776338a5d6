//! Reads `[reboot]`.

use crate::config::error::Fault;
use crate::config::model::Window;
use crate::config::reader::Value;
use crate::config::values;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

pub(super) fn parse(value: Value) -> Option<Window> {
    let table = value.table()?;
    let mut days = [!table.has("days"); 7];
    for item in table.list("days") {
        if let Some(day) = item.keyword(day) {
            item.respell(&DAYS[day][..3]);
            days[day] = true;
        }
    }
    let is_given = table.has("from") || table.has("until");
    let [from, until] = ["from", "until"].map(|key| match is_given {
        true => table.require(key)?.time_of_day(),
        false => table.text(key, values::time_of_day),
    });
    let (from, until) = (from?, until?);
    if from == Window::DAY {
        return table.get("from")?.reject(Fault::new(
            "a window cannot open at 24:00",
            "write \"00:00\", and name the next day",
        ));
    }
    if until == from {
        return table.get("until")?.reject(Fault::new(
            "the window closes as it opens",
            "give a later time; for the whole day, write from = \"00:00\" and until = \"24:00\"",
        ));
    }
    Some(Window::new(days, from, until))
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

#[cfg(test)]
mod tests {
    use crate::testing::site::site;

    /// Returns the minutes left at `time` on a day of June 2024, whose first is a Saturday.
    fn left(keys: &str, day: u8, time: &str) -> Option<u64> {
        let window = site(0, &format!("[reboot]\n{keys}")).reboot.unwrap();
        let now = format!("2024-06-{day:02}T{time}").parse().unwrap();
        window.remaining(now).map(|left| left.as_secs() / 60)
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
