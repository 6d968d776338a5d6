//! Holds a planned release back until the VIP's units have stopped.

use super::{Election, Role};
use crate::sys::moment::Moment;
use crate::vip::placement::{STOP_TIMEOUT, View};

impl Election {
    /// Notes which VIPs this node is about to release by plan. The report then has their units stopped.
    pub(super) fn stop_units(&mut self, can_write: bool, now: Moment) {
        for index in 0..self.standings.len() {
            let view = self.view(index, now);
            if view.vip.units().next().is_none() {
                continue;
            }
            let held = Vec::from_iter(view.addresses().filter(|&it| view.persisted.holds(it)));
            // A release that has begun goes on while this node's presence is being written.
            let can_write =
                can_write || view.standing.stopping_since.is_some() && self.in_touch(now);
            let is_leaving = !held.is_empty()
                && held
                    .iter()
                    .all(|&it| view.reason_to_leave(it, can_write).is_some());
            // A node whose link or service has failed serves nobody, so its clients must not wait.
            let is_planned =
                !view.fitness.is_unfit() || view.fitness.is_drained() || self.intent.resigned;
            let is_stopping = is_leaving
                && is_planned
                && self.role == Role::Serve
                && self.override_of(view.vip).is_none();
            let (name, since) = (&view.vip.name, view.standing.stopping_since);
            let line = match since {
                None if is_stopping => {
                    Some(format!("{name}: stopping its units before it is given up"))
                }
                Some(since)
                    if is_stopping
                        && !self.units.has_stopped(name, since)
                        && since + STOP_TIMEOUT <= now =>
                {
                    Some(format!(
                        "{name}: its units have not stopped in {} s",
                        STOP_TIMEOUT.as_secs()
                    ))
                }
                _ => None,
            };
            self.log_lines.extend(line);
            self.standings[index].stopping_since = is_stopping.then(|| since.unwrap_or(now));
        }
    }

    pub(super) fn awaits_units(&self, view: &View) -> bool {
        view.standing.stopping_since.is_some_and(|since| {
            view.now < since + STOP_TIMEOUT && !self.units.has_stopped(&view.vip.name, since)
        })
    }

    pub(super) fn stop_timeouts(&self) -> impl Iterator<Item = Moment> {
        self.standings
            .iter()
            .filter_map(|it| Some(it.stopping_since? + STOP_TIMEOUT))
    }
}
