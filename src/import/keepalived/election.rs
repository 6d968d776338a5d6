//! Reads priorities and preemption, and turns them into `candidates` and `failback`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::group::{Group, Instance};
use super::protocol::{Protocol, decimal};
use super::tree::Statement;

/// One node's part in the election of a group, with keepalived's defaults applied.
pub struct Election<'a> {
    /// Notes about the node's rank go on this line.
    pub statement: &'a Statement,
    pub priority: u8,
    pub starts_as_master: bool,
    pub preempts: bool,
    /// The node waits for this many seconds before it preempts.
    pub delay: f64,
}

/// A node with this priority owns the address. It always preempts, and no weight applies to it.
pub const OWNER: u8 = 255;
const USUAL: u8 = 100;
/// keepalived takes over after three adverts, so this interval matches the default `takeover`.
const QUICKEST_ADVERT: f64 = 0.25;

impl<'a> Election<'a> {
    /// Reads the instances of one group, of which there is at least one.
    pub fn read(instances: &[Instance<'a>]) -> Self {
        let mut each = Vec::from_iter(instances.iter().map(|it| Self::of(&it.link.protocol)));
        // A group becomes master only when every one of its instances may.
        let preempts = each.iter().all(|it| it.preempts);
        let delay = each.iter().map(|it| it.delay).fold(0.0, f64::max);
        Self {
            preempts,
            delay,
            ..each.remove(0)
        }
    }

    fn of(protocol: &Protocol<'a>) -> Self {
        let Protocol {
            instance, strict, ..
        } = *protocol;
        let priority = priority(instance);
        let is_owner = priority == OWNER;
        // With AH, a node must first learn the sequence number from the master.
        let must_listen = !is_owner && protocol.authentication.is_some_and(|it| it.0 == "AH");
        let starts_as_master = match instance.all(&["state"]).next().filter(|_| strict.is_none()) {
            Some(_) => says_master(instance) && !must_listen,
            None => is_owner,
        };
        instance.all(&["state"]).for_each(Statement::carry);
        let refusal = match instance.all(&["accept", "no_accept"]).next_back() {
            Some(choice) => Some(choice)
                .filter(|it| it.keyword() == "no_accept")
                .or(strict.filter(|_| protocol.version == 2)),
            None => strict,
        };
        if let Some(statement) = refusal.filter(|_| !is_owner) {
            statement.refuse("keepalived drops packets that are sent to the VIP itself, and holdfast accepts them");
        }
        if let Some(advert) = instance.get("advert_int")
            && protocol.advert < QUICKEST_ADVERT
        {
            advert.refuse("keepalived takes over sooner than 0.75 s; lower `takeover` to match");
        }
        let choices: Vec<_> = instance.all(&["preempt", "nopreempt"]).collect();
        choices.iter().for_each(|it| it.carry());
        let preempts = match choices.last().filter(|it| it.keyword() == "nopreempt") {
            Some(choice) if starts_as_master || is_owner => {
                choice.ignore("keepalived ignores it with `state MASTER` or priority 255");
                true
            }
            choice => choice.is_none(),
        };
        let delay = match instance.get("preempt_delay") {
            Some(delay) if !preempts || starts_as_master || strict.is_some() => {
                delay.ignore("keepalived ignores it with nopreempt, `state MASTER` or strict mode");
                None
            }
            _ => instance.take("preempt_delay", |text| {
                decimal(text).filter(|it| (0.0..=1000.0).contains(it))
            }),
        };
        Self {
            statement: instance.get("priority").unwrap_or(instance),
            priority,
            starts_as_master,
            preempts,
            delay: delay.unwrap_or(0.0),
        }
    }
}

/// Returns an instance's priority, before any weight.
pub fn priority(instance: &Statement) -> u8 {
    let given = instance.take("priority", |text| text.parse().ok().filter(|it| *it > 0));
    match instance.get("priority") {
        None if says_master(instance) => OWNER,
        _ => given.unwrap_or(USUAL),
    }
}

/// keepalived lets no later BACKUP undo MASTER, but it does take any other word for BACKUP.
fn says_master(instance: &Statement) -> bool {
    let mut states = instance.all(&["state"]).filter_map(Statement::value);
    states.rfind(|it| *it != "BACKUP") == Some("MASTER")
}

/// Reports where the nodes' groups, of which the most preferred is first, do not hold one election.
pub fn review(ranked: &[&Group]) {
    let first = ranked[0];
    for other in &ranked[1..] {
        let pairs = || first.protocols.iter().zip(&other.protocols);
        if first.protocols.len() != other.protocols.len() || pairs().any(|(a, b)| !a.hears(b)) {
            other.head.change(
                "the nodes differ in virtual_router_id, version, advert_int, authentication or unicast, so under \
                 keepalived they do not hear each other, and each is master",
            );
            continue;
        }
        let gaps =
            pairs().map(|(a, b)| i32::from(priority(a.instance)) - i32::from(priority(b.instance)));
        let has_weights = ranked
            .iter()
            .flat_map(|it| &it.tracks)
            .any(|it| it.weight != 0);
        let gaps: BTreeSet<_> = gaps
            .map(|it| if has_weights { it } else { it.signum() })
            .collect();
        if gaps.len() > 1 {
            other.head.change(
                "keepalived moves a sync group only if each instance loses its election, and their priorities rank \
                 the nodes differently; the first instance's priority now decides",
            );
        }
    }
}

/// Guesses, for each group of a file that is taken alone, whether it prefers that file's node.
pub fn leads(groups: &[Group]) -> Vec<bool> {
    let each = || groups.iter().map(|it| &it.election);
    let has_master = each().any(|it| it.starts_as_master);
    let highest = each().map(|it| it.priority).max();
    let is_level = each().all(|it| Some(it.priority) == highest);
    let leads = |it: &Election| match (has_master, is_level) {
        (true, _) => it.starts_as_master,
        (false, false) => Some(it.priority) == highest,
        // With nopreempt every node starts as BACKUP, so that says nothing about its rank.
        (false, true) => it.priority > USUAL || (it.priority == USUAL && !it.preempts),
    };
    each().map(leads).collect()
}

/// Returns the delay of any failback for nodes with these parts, of which the most preferred is first.
pub fn failback(ranked: &[&Election]) -> Option<Duration> {
    // Only a higher priority preempts, so it does not matter what the lowest would do.
    let lowest = ranked[ranked.len() - 1].priority;
    let rivals: Vec<_> = match ranked {
        [only] => vec![only],
        _ => ranked.iter().filter(|it| it.priority > lowest).collect(),
    };
    let first = rivals.first()?;
    for other in &rivals {
        if (other.preempts, other.delay) != (first.preempts, first.delay) {
            other.statement.change("the nodes differ in nopreempt or preempt_delay, and now all do as the most preferred one");
        }
    }
    if !first.preempts {
        return None;
    }
    for pair in ranked
        .windows(2)
        .filter(|it| it[0].priority == it[1].priority)
    {
        pair[1]
            .statement
            .change("another node has the same priority, and now takes the VIP back from this one");
    }
    Some(Duration::from_secs_f64(first.delay.ceil()))
}
