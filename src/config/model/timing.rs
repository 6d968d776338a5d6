//! Defines the durations that the election runs on. An unsafe set cannot be constructed.

use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    renew_every: Duration,
    release_after: Duration,
    lease_ttl: Duration,
    takeover: Takeover,
}

/// These settings govern beats, the heir and the fence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Takeover {
    /// The heir takes the claim once it has heard no beat for this long.
    pub after: Duration,
    /// Every node receives datagrams on this UDP port.
    pub port: u16,
    /// While etcd has no quorum, one of two nodes carries if this neighbour answers it.
    pub tiebreaker: Option<IpAddr>,
}

impl Takeover {
    pub(crate) const DEFAULT_PORT: u16 = 9588;
    pub(in crate::config) const SHORTEST: Duration = Duration::from_millis(100);

    /// A timing that renews less often than a LAN's allows for longer delays, and so does this. Either
    /// wait is within half of the least `release_after` that such a timing can have.
    const fn default_for(renew_every: Duration) -> Self {
        let is_lan = renew_every.as_millis() <= 500;
        Self {
            after: Duration::from_millis(if is_lan { 750 } else { 2_000 }),
            port: Self::DEFAULT_PORT,
            tiebreaker: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum UnsafeTiming {
    #[error("renew_every is so short that renewals would flood etcd")]
    RenewTooOften,
    #[error(
        "release_after is so long that the kernel may remove the address late, which breaks single holder"
    )]
    ReleaseTooLate,
    #[error("release_after is so short that a late renewal or a restart would drop the address")]
    ReleaseTooSoon { least: Duration },
    #[error("lease_ttl must be whole seconds and outlast three renewals")]
    BadLease { least: Duration },
}

impl Timing {
    pub const LAN: Self = Self::from_millis(500, 6_000, 8_000);
    /// This gives the quickest takeover that still leaves a restart a whole second.
    pub const FAST: Self = Self::from_millis(250, 3_000, 3_000);
    pub const WAN: Self = Self::from_millis(1_000, 15_000, 20_000);

    /// This margin covers how late the kernel may be in removing an expired address.
    pub const KERNEL_MARGIN: Duration = Duration::from_millis(1_500);
    /// Beyond this lifetime the kernel's timers are later than the margin allows.
    pub const LONGEST_LIFETIME: Duration = Duration::from_secs(15);
    pub const LONGEST_RELEASE: Duration =
        Self::LONGEST_LIFETIME.saturating_add(Self::KERNEL_MARGIN);
    pub(in crate::config) const SHORTEST_RENEWAL: Duration = Duration::from_millis(100);

    pub fn new(
        renew_every: Duration,
        release_after: Duration,
        lease_ttl: Duration,
    ) -> Result<Self, UnsafeTiming> {
        if renew_every < Self::SHORTEST_RENEWAL {
            return Err(UnsafeTiming::RenewTooOften);
        }
        if release_after > Self::LONGEST_RELEASE {
            return Err(UnsafeTiming::ReleaseTooLate);
        }
        // Lifetimes are whole seconds. One that is given a renewal late must still last three more.
        let three_renewals = whole_seconds_up(renew_every.saturating_mul(3));
        let least = three_renewals
            .saturating_add(renew_every)
            .saturating_add(Self::KERNEL_MARGIN);
        if release_after < least {
            return Err(UnsafeTiming::ReleaseTooSoon { least });
        }
        // etcd grants no lease shorter than 2 s.
        let least = three_renewals.max(Duration::from_secs(2));
        if lease_ttl < least || lease_ttl.subsec_nanos() != 0 {
            return Err(UnsafeTiming::BadLease { least });
        }
        Ok(Self {
            renew_every,
            release_after,
            lease_ttl,
            takeover: Takeover::default_for(renew_every),
        })
    }

    const fn from_millis(renew_every: u64, release_after: u64, lease_ttl: u64) -> Self {
        Self {
            renew_every: Duration::from_millis(renew_every),
            release_after: Duration::from_millis(release_after),
            lease_ttl: Duration::from_millis(lease_ttl),
            takeover: Takeover::default_for(Duration::from_millis(renew_every)),
        }
    }

    pub(in crate::config) fn with_takeover(self, takeover: Takeover) -> Self {
        Self { takeover, ..self }
    }

    pub(crate) fn with_default_takeover(self) -> Self {
        self.with_takeover(Takeover::default_for(self.renew_every))
    }

    pub const fn takeover(&self) -> Takeover {
        self.takeover
    }

    pub fn tiebreaker(&self) -> Option<IpAddr> {
        self.takeover.tiebreaker
    }

    pub const fn renew_every(&self) -> Duration {
        self.renew_every
    }

    /// Returns how long after sending its last confirmed renewal a holder is sure to be rid of the
    /// address.
    pub const fn release_after(&self) -> Duration {
        self.release_after
    }

    pub const fn lease_ttl(&self) -> Duration {
        self.lease_ttl
    }
}

pub(in crate::config) fn whole_seconds_up(duration: Duration) -> Duration {
    let part = u64::from(duration.subsec_nanos() > 0);
    Duration::from_secs(duration.as_secs().saturating_add(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(renew: u64, release: u64, lease: u64) -> Result<Timing, UnsafeTiming> {
        let ms = Duration::from_millis;
        Timing::new(ms(renew), ms(release), ms(lease))
    }

    #[test]
    fn the_profiles_pass_the_rules() {
        for profile in [Timing::LAN, Timing::FAST, Timing::WAN] {
            let rebuilt = Timing::new(
                profile.renew_every,
                profile.release_after,
                profile.lease_ttl,
            );
            assert_eq!(rebuilt, Ok(profile));
        }
    }

    #[test]
    fn a_late_lifetime_must_outlast_three_renewals() {
        for renew in (0..5_000).step_by(50) {
            for release in (0..18_000_u64).step_by(50) {
                let lifetime = release.saturating_sub(1_500 + renew) / 1_000 * 1_000;
                let safe = renew >= 100 && release <= 16_500 && lifetime >= (3 * renew).max(1_000);
                assert_eq!(
                    timing(renew, release, 60_000).is_ok(),
                    safe,
                    "{renew} ms, {release} ms"
                );
            }
        }
    }

    #[test]
    fn the_default_takeover_follows_the_timing_and_is_within_its_limit() {
        let after = |timing: Timing| timing.takeover().after.as_millis();
        assert_eq!(
            [Timing::FAST, Timing::LAN, Timing::WAN].map(after),
            [750, 750, 2_000]
        );
        for renew in (100..5_000).step_by(10) {
            let mut safe = (0..18_000)
                .step_by(10)
                .filter_map(|it| timing(renew, it, 60_000).ok());
            assert!(safe.all(|it| it.takeover().after <= it.release_after() / 2));
        }
    }

    #[test]
    fn a_lease_is_whole_seconds_and_outlasts_three_renewals() {
        assert!(timing(500, 6_000, 2_000).is_ok());
        assert!(timing(1_000, 6_000, 3_000).is_ok());
        for (renew, lease) in [(100, 1_000), (500, 2_500), (1_000, 2_000)] {
            assert!(matches!(
                timing(renew, 6_000, lease),
                Err(UnsafeTiming::BadLease { .. })
            ));
        }
    }
}
