//! The publisher shares the election's state with the daemon's other threads.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;

use crate::sys::clock;
use crate::sys::moment::Moment;
use crate::vip::election::{Election, Problem, Report};

#[derive(Default)]
pub struct Publisher {
    pub reports: watch::Sender<Arc<Report>>,
    /// The times of renewal change far more often than a report, so they travel apart from it,
    /// and only while there are metrics to show them.
    pub renewals: watch::Sender<Vec<Option<Moment>>>,
    published: Option<Sources>,
}

/// Nothing is made again while these stay the same, as a report of a thousand VIPs is costly.
struct Sources {
    generation: u64,
    problems: Vec<Problem>,
    last_answer: Option<Moment>,
}

impl Publisher {
    /// Returns the current report, which also has what is known outside the election.
    pub fn publish(
        &mut self,
        election: &Election,
        problems: Vec<Problem>,
        forced: &BTreeSet<String>,
    ) -> Arc<Report> {
        let (generation, last_answer) = (election.generation(), election.last_answer());
        let before = self.published.as_ref();
        let before = before.filter(|it| it.generation == generation);
        if before.is_none_or(|it| it.problems != problems)
            || self.reports.borrow().forced != *forced
        {
            let mut report = election.report(clock::now());
            report.problems.extend_from_slice(&problems);
            report.forced.clone_from(forced);
            if report != **self.reports.borrow() {
                self.reports.send_replace(Arc::new(report));
            }
        }
        if !self.renewals.is_closed() && before.is_none_or(|it| it.last_answer != last_answer) {
            self.renewals.send_replace(election.renewals());
        }
        self.published = Some(Sources {
            generation,
            problems,
            last_answer,
        });
        self.reports.borrow().clone()
    }
}
