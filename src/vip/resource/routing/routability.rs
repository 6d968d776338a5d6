//! Decides when a route that does not work counts against this node. It is pure.
//!
//! A move breaks connections. So the holder is patient, and a standby that would fail in the same way
//! says so for as long as it can see why.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::obstacles::Obstacle;
use crate::config::model::{Part, Transition, Vip};
use crate::sys::moment::Moment;
use crate::vip::placement::Backoff;

/// What a restart of the network or a deleted address has upset is repaired within this time.
const PATIENCE: Duration = Duration::from_secs(2);
/// Units and hooks get this long to bring up a link.
const PATIENCE_WITH_COMMANDS: Duration = Duration::from_secs(10);
/// An obstacle that may be none keeps a node that has failed from another try for this long.
const LONGEST_DOUBT: Duration = Duration::from_secs(3600);

/// The config says this of how one VIP's routes are judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The addresses that move together are on these links, whose loss has its own rule.
    pub links: Vec<String>,
    patience: Duration,
    /// A unit or an acquire hook may bring what a route needs, so a standby cannot be sure.
    has_commands: bool,
}

pub enum Sight {
    /// The node has the VIP, and this is wrong with its routes.
    Held(Option<String>),
    Away(Option<Obstacle>),
    /// One of the VIP's own links is down, which hides all else.
    Unplugged,
}

#[derive(Default)]
pub struct Routability {
    /// This says why another node should have the VIP.
    pub objection: Option<String>,
    /// The holder's fault counts from this time.
    counts_at: Option<Moment>,
    failure: Option<Failure>,
    backoff: Backoff,
}

/// The node has had the VIP, and could not route for it.
struct Failure {
    cause: String,
    /// The VIP left at this time.
    left: Option<Moment>,
    /// An obstacle has been seen since, so its end is the failure's.
    is_explained: bool,
}

impl Terms {
    pub fn new(vip: &Vip, part: &Part, node: &str) -> Option<Self> {
        let mut hooks = vip.parts.iter().flat_map(|it| &it.hooks);
        let has_commands =
            vip.units().next().is_some() || hooks.any(|it| it.on == Transition::Acquire);
        let least = if has_commands {
            PATIENCE_WITH_COMMANDS
        } else {
            PATIENCE
        };
        vip.candidates.iter().any(|it| it == node).then(|| Self {
            links: vip
                .parts
                .iter()
                .map(|it| it.interface.on(node).to_owned())
                .collect(),
            patience: part.debounce.max(least),
            has_commands,
        })
    }
}

impl Routability {
    pub fn see(&mut self, sight: Sight, terms: &Terms, now: Moment) {
        match sight {
            Sight::Unplugged => self.counts_at = None,
            Sight::Held(None) => {
                (self.objection, self.counts_at, self.failure) = (None, None, None)
            }
            Sight::Held(Some(cause)) => {
                let counts_at = *self.counts_at.get_or_insert(now + terms.patience);
                if self.objection.is_some() || counts_at <= now {
                    (self.objection, self.counts_at) = (Some(cause.clone()), None);
                    self.failure = Some(Failure {
                        cause,
                        left: None,
                        is_explained: false,
                    });
                }
            }
            Sight::Away(obstacle) => {
                self.counts_at = None;
                self.age_failure(obstacle.is_some(), now);
                let certain = obstacle.filter(|it| it.is_certain && !terms.has_commands);
                let remembered = self.failure.as_ref().map(|it| it.cause.clone());
                self.objection = certain.map(|it| it.cause).or(remembered);
            }
        }
    }

    /// Returns whether the holder's patience has run out, so that the next sight decides.
    pub fn is_due(&self, now: Moment) -> bool {
        self.counts_at.is_some_and(|it| it <= now)
    }

    fn age_failure(&mut self, has_obstacle: bool, now: Moment) {
        let Some(failure) = &mut self.failure else {
            return;
        };
        if failure.left.is_none() {
            self.backoff.fail(now);
        }
        let left = *failure.left.get_or_insert(now);
        failure.is_explained |= has_obstacle;
        let stands = match failure.is_explained {
            true => has_obstacle && now < left + LONGEST_DOUBT,
            false => self.backoff.is_running(now),
        };
        self.failure.take_if(|_| !stands);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the node objects after each sight, which comes at that second. The holder sees
    /// `h` when all is well and `H` at a fault, and a standby sees `a` or `A`.
    fn objects(has_commands: bool, sights: &[(u64, char)]) -> String {
        let terms = Terms {
            links: Vec::new(),
            patience: PATIENCE,
            has_commands,
        };
        let mut routability = Routability::default();
        let see = |&(second, letter): &(u64, char)| {
            let cause = letter.is_uppercase().then(|| "no".to_owned());
            let is_certain = true;
            let sight = match letter {
                'h' | 'H' => Sight::Held(cause),
                'a' | 'A' => Sight::Away(cause.map(|cause| Obstacle { cause, is_certain })),
                _ => Sight::Unplugged,
            };
            routability.see(sight, &terms, Moment(Duration::from_secs(second)));
            if routability.objection.is_some() {
                'y'
            } else {
                'n'
            }
        };
        sights.iter().map(see).collect()
    }

    #[test]
    fn a_holder_objects_only_to_a_fault_that_lasts_while_its_own_links_are_up() {
        let sights = [
            (0, 'H'),
            (1, 'h'),
            (2, 'H'),
            (3, '-'),
            (4, 'H'),
            (6, 'H'),
            (7, 'h'),
        ];
        assert_eq!(objects(false, &sights), "nnnnnyn");
    }

    #[test]
    fn a_standby_objects_for_exactly_as_long_as_it_sees_an_obstacle() {
        let sights = [(0, 'H'), (2, 'H'), (3, 'A'), (9_000, 'A'), (9_001, 'a')];
        assert_eq!(objects(false, &sights), "nyyyn");
        assert_eq!(objects(false, &[(0, 'A'), (1, 'H')]), "yy");
    }

    #[test]
    fn a_refusal_that_a_standby_cannot_explain_is_backed_off() {
        let sights = [(0, 'H'), (2, 'H'), (3, 'a'), (32, 'a'), (33, 'a')];
        assert_eq!(objects(false, &sights), "nyyyn");
    }

    #[test]
    fn an_obstacle_that_a_command_may_remove_counts_only_for_a_time_after_a_failure() {
        let sights = [
            (0, 'A'),
            (1, 'H'),
            (3, 'H'),
            (4, 'A'),
            (3_000, 'A'),
            (4_000, 'A'),
        ];
        assert_eq!(objects(true, &sights), "nnyyyn");
    }
}
