//! Works out how long the kernel may keep an address.

use std::time::Duration;

use crate::config::Timing;
use crate::sys::moment::Moment;

/// Returns the `valid_lft` to send at `now` for an address that must be gone by `deadline`.
///
/// The result is `None` when not even one second fits.
pub fn lifetime(deadline: Moment, now: Moment) -> Option<Duration> {
    let room = (deadline - Timing::KERNEL_MARGIN).since(now);
    let whole = Duration::from_secs(room.min(Timing::LONGEST_LIFETIME).as_secs());
    (!whole.is_zero()).then_some(whole)
}

/// Returns the last moment at which the kernel may receive `lifetime` and still meet `deadline`.
pub fn send_by(deadline: Moment, lifetime: Duration) -> Moment {
    // The kernel has been measured 1.21 s late. The rest of the margin is the sender's.
    deadline - lifetime - Duration::from_millis(1_250)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(Duration::from_millis(millis))
    }

    #[test]
    fn lifetime_rounds_down_and_leaves_the_kernels_margin() {
        let seconds = |age| lifetime(at(6_000), at(age)).map(|it| it.as_secs());
        assert_eq!(seconds(0), Some(4));
        assert_eq!(seconds(500), Some(4));
        assert_eq!(seconds(501), Some(3));
        assert_eq!(seconds(3_500), Some(1));
        assert_eq!(seconds(3_501), None);
        assert_eq!(seconds(60_000), None);
    }

    #[test]
    fn no_deadline_buys_more_than_the_kernel_times_accurately() {
        assert_eq!(lifetime(at(600_000), at(0)), Some(Timing::LONGEST_LIFETIME));
    }

    #[test]
    fn the_sender_always_has_a_quarter_of_a_second() {
        for now in (0..3_500).map(at) {
            let send_by = send_by(at(6_000), lifetime(at(6_000), now).unwrap());
            assert!(send_by.since(now) >= Duration::from_millis(250));
        }
    }
}
