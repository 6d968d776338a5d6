//! The three durations that the election runs on. An unsafe set cannot be constructed.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    renew_every: Duration,
    release_after: Duration,
    lease_ttl: Duration,
}

impl Timing {
    pub const LAN: Self = Self::from_millis(500, 6_000, 8_000);
    pub const WAN: Self = Self::from_millis(1_000, 15_000, 20_000);

    /// Covers how late the kernel may be in removing an expired address.
    pub const KERNEL_MARGIN: Duration = Duration::from_millis(1_500);
    /// Beyond this lifetime the kernel's timers are later than the margin allows.
    pub const LONGEST_LIFETIME: Duration = Duration::from_secs(15);
    pub const LONGEST_RELEASE: Duration =
        Self::LONGEST_LIFETIME.saturating_add(Self::KERNEL_MARGIN);

    const fn from_millis(renew_every: u64, release_after: u64, lease_ttl: u64) -> Self {
        Self {
            renew_every: Duration::from_millis(renew_every),
            release_after: Duration::from_millis(release_after),
            lease_ttl: Duration::from_millis(lease_ttl),
        }
    }

    pub fn renew_every(&self) -> Duration {
        self.renew_every
    }

    /// How long after sending its last confirmed renewal a holder is sure to be rid of the address.
    pub fn release_after(&self) -> Duration {
        self.release_after
    }

    pub fn lease_ttl(&self) -> Duration {
        self.lease_ttl
    }
}
