//! Keeps what the commands have asked of this node, and what the supervisor has told it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::control::{DrainCause, Request};
use crate::config::model::Cluster;
use crate::sys::log;
use crate::sys::moment::Moment;
use crate::vip::placement::{Intent, UnitsReport};
use crate::vip::state::Flag;
use crate::vip::vips_for;

/// A node that resigned, and then did not go down after all, is eligible again after this long.
const RESIGNATION_TTL: Duration = Duration::from_secs(600);
/// A drain that is interrupted ends by itself this long after its last request.
const DRAIN_REQUEST_TTL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Wishes {
    /// This has all that does not end by itself.
    lasting: Intent,
    resigned_until: Moment,
    draining_until: Moment,
    units: UnitsReport,
}

impl Wishes {
    /// Reads the flags. From then on, only a request changes anything.
    pub fn load() -> Self {
        Self {
            lasting: Intent {
                drain_mark: Flag::drained().set_at(),
                forced: Flag::forced_vips(),
                stopped_services: Flag::stopped_services(),
                ..Intent::default()
            },
            ..Self::default()
        }
    }

    /// An error is the reason for a refusal.
    pub fn grant(
        &mut self,
        request: Request,
        cluster: &Cluster,
        me: &str,
        now: Moment,
    ) -> Result<()> {
        let lasting = &mut self.lasting;
        if matches!(request, Request::Drained | Request::Undrained) {
            lasting.drain_mark = Flag::drained().set_at();
        }
        match request {
            Request::Report | Request::Follow | Request::Drained => {}
            Request::Resign => self.resigned_until = now + RESIGNATION_TTL,
            Request::Drain(cause) => {
                self.draining_until = now + DRAIN_REQUEST_TTL;
                lasting.rebooting = cause == DrainCause::Reboot;
            }
            Request::Resume | Request::Undrained => {
                (self.resigned_until, self.draining_until) = (now, now)
            }
            Request::Force { vip } => {
                ensure!(
                    vips_for(cluster, me).any(|it| it.name == vip),
                    "in the config that it runs, {me} is no candidate for {vip}"
                );
                Flag::forced(&vip).set(true)?;
                lasting.forced.insert(vip);
            }
            Request::Unforce { vip } => self.end_force(&vip)?,
            Request::ServiceStopped { unit } => _ = lasting.stopped_services.insert(unit),
            Request::ServiceStarted { unit } => _ = lasting.stopped_services.remove(&unit),
            Request::Units(word) if word.at >= self.units.at => self.units = word,
            Request::Units(_) => {}
        }
        Ok(())
    }

    /// Forgets a force that the election has ended.
    pub fn unforce(&mut self, vip: &str) {
        self.end_force(vip).unwrap_or_else(log::warn_of);
    }

    fn end_force(&mut self, vip: &str) -> Result<()> {
        match self.lasting.forced.remove(vip) {
            true => Flag::forced(vip).set(false),
            false => Ok(()),
        }
    }

    pub fn forced(&self) -> &BTreeSet<String> {
        &self.lasting.forced
    }

    pub fn units(&self) -> UnitsReport {
        let is_gone = |pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
        UnitsReport {
            has_ended: self.units.pid.is_some_and(is_gone),
            ..self.units.clone()
        }
    }

    pub fn intent(&self, now: Moment) -> Intent {
        Intent {
            drained: self.lasting.drain_mark.is_some(),
            resigned: now < self.resigned_until,
            draining: now < self.draining_until,
            ..self.lasting.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site::site;

    #[test]
    fn a_drain_ends_by_itself_and_a_stopped_service_does_not() {
        let (cluster, mut wishes, now) = (site(1, ""), Wishes::default(), Moment::default());
        let unit = "a.service".to_owned();
        for request in [
            Request::Drain(DrainCause::Reboot),
            Request::ServiceStopped { unit },
        ] {
            wishes.grant(request, &cluster, "n1", now).unwrap();
        }
        let at_first = wishes.intent(now);
        assert!(at_first.draining && at_first.rebooting);
        let later = wishes.intent(now + DRAIN_REQUEST_TTL);
        assert!(!later.draining && later.stopped_services.contains("a.service"));
    }

    #[test]
    fn a_vip_that_the_daemon_does_not_know_is_not_forced() {
        let (request, mut wishes) = (Request::Force { vip: "new".into() }, Wishes::default());
        let granted = wishes.grant(request, &site(1, ""), "n1", Moment::default());
        assert!(
            granted
                .unwrap_err()
                .to_string()
                .ends_with("no candidate for new")
        );
        assert!(wishes.lasting.forced.is_empty());
    }
}
