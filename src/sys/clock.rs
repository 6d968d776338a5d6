//! Deadlines use `CLOCK_BOOTTIME`, which counts through a suspension and ignores the wall clock.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::{SigEvent, SigevNotify, Signal, raise};
use nix::sys::time::TimeSpec;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::timerfd::{self, TimerFd, TimerFlags};
use nix::time::ClockId;

use super::moment::Moment;
use super::readiness::Readiness;

/// An alarm wakes a task at a [`Moment`], or at once if the machine resumes after that moment.
pub struct Alarm {
    timer: TimerFd,
    expirations: Readiness,
    armed: Cell<Option<Moment>>,
}

/// The kernel kills this process at a [`Moment`], even if it is frozen, unless the timer is dropped
/// first.
pub struct KillTimer {
    _timer: Timer,
}

pub fn now() -> Moment {
    let time = ClockId::CLOCK_BOOTTIME
        .now()
        .expect("Linux has CLOCK_BOOTTIME");
    Moment(time.into())
}

/// Reads the clock of systemd's own timestamps, which stands still through a suspension.
pub fn uptime() -> Duration {
    ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has CLOCK_MONOTONIC")
        .into()
}

/// Returns the age of a timestamp. Nodes' wall clocks may differ, so no decision may rest on it.
pub fn age_s(since: Timestamp) -> u64 {
    let age = Timestamp::now().duration_since(since);
    u64::try_from(age.as_secs()).unwrap_or(0)
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, flags)?;
        let expirations = Readiness::of(&timer)?;
        Ok(Self {
            timer,
            expirations,
            armed: Cell::default(),
        })
    }

    pub async fn sleep_until(&self, moment: Moment) -> io::Result<()> {
        if self.armed.replace(Some(moment)) != Some(moment) {
            self.timer
                .set(once_at(moment), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        }
        while now() < moment {
            self.expirations.next().await?;
        }
        Ok(())
    }
}

impl KillTimer {
    pub fn arm(moment: Moment) -> io::Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal {
            signal: Signal::SIGKILL,
            si_value: 0,
        });
        let mut timer = Timer::new(ClockId::CLOCK_BOOTTIME, kill)?;
        timer.set(once_at(moment), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        // Even an expired timer fires from an interrupt, which the caller's next step could overtake.
        if now() >= moment {
            raise(Signal::SIGKILL)?;
        }
        Ok(Self { _timer: timer })
    }
}

fn once_at(moment: Moment) -> Expiration {
    // Zero would disarm the timer.
    Expiration::OneShot(TimeSpec::from(moment.0.max(Duration::from_nanos(1))))
}

#[cfg(test)]
pub mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Runs the calling test again in a child process, in which this function runs `work` and exits.
    /// Returns whether the child died of SIGKILL.
    pub fn is_killed(work: impl AsyncFnOnce()) -> bool {
        const IS_CHILD: &str = "HOLDFAST_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            crate::sys::thread::runtime().unwrap().block_on(work());
            std::process::exit(0);
        }
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(IS_CHILD, "1")
            .output();
        child.unwrap().status.signal() == Some(Signal::SIGKILL as i32)
    }

    #[tokio::test]
    async fn an_alarm_rings_each_time_and_never_early() {
        let alarm = Alarm::new().unwrap();
        for _ in 0..3 {
            let moment = now() + Duration::from_millis(20);
            let rang = tokio::time::timeout(Duration::from_secs(30), alarm.sleep_until(moment));
            rang.await.unwrap().unwrap();
            assert!(now().since(moment) < Duration::from_secs(29) && moment <= now());
        }
    }

    #[test]
    fn the_timer_kills_a_process_that_is_frozen() {
        assert!(is_killed(async || {
            let _timer = KillTimer::arm(now() + Duration::from_millis(200)).unwrap();
            raise(Signal::SIGSTOP).unwrap();
        }));
    }
}
