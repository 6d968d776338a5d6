//! What has failed is left alone for a time, which doubles each time that it fails again.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::sys::moment::Moment;

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// A node waits this long before it asks the kernel again for an address that was refused.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    length: Duration,
    until: Moment,
}

/// The kernel has refused these addresses, and has not accepted them since.
#[derive(Debug, Default)]
pub struct Refusals(BTreeMap<IpAddr, Refusal>);

#[derive(Debug, Default)]
struct Refusal {
    reason: String,
    retry_at: Moment,
    backoff: Backoff,
}

impl Backoff {
    /// Starts the next backoff. A failure during one counts as the same failure, and changes
    /// nothing.
    pub fn fail(&mut self, now: Moment) {
        if !self.is_running(now) {
            self.length = (self.length * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
            self.until = now + self.length;
        }
    }

    pub fn is_running(&self, now: Moment) -> bool {
        now < self.until
    }
}

impl Refusals {
    pub fn record(&mut self, address: IpAddr, reason: String, now: Moment) {
        let refusal = self.0.entry(address).or_default();
        refusal.reason = reason;
        refusal.retry_at = now + REFUSAL_PAUSE;
        refusal.backoff.fail(now);
    }

    pub fn clear(&mut self, address: IpAddr) {
        self.0.remove(&address);
    }

    /// Returns whether it is too soon to ask the kernel for `address` again.
    pub fn bars(&self, address: IpAddr, now: Moment) -> bool {
        self.0.get(&address).is_some_and(|it| now < it.retry_at)
    }

    /// Returns why this node should not count on carrying `address`, if it should not.
    ///
    /// A holder can try again at no cost, so it waits for the proof. A standby could only try by
    /// taking the VIP from a node where it works, so it waits for the backoff.
    pub fn reason(&self, address: IpAddr, holding: bool, now: Moment) -> Option<&str> {
        let refusal = self.0.get(&address)?;
        let stands = holding || now < refusal.retry_at || refusal.backoff.is_running(now);
        stands.then_some(&refusal.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_limit() {
        let (mut backoff, mut now) = (Backoff::default(), Moment::default());
        let lengths = [(); 7].map(|()| {
            backoff.fail(now);
            backoff.fail(now + Duration::from_secs(1));
            let length = backoff.until.since(now);
            now = backoff.until;
            length.as_secs()
        });
        assert_eq!(lengths, [30, 60, 120, 240, 480, 600, 600]);
    }
}
