//! The daemon follows whether its machine runs etcd's leader, and passes the leadership to a machine
//! that no takeover depends on.
//!
//! Only the leader's own daemon acts, and it picks only a machine whose daemon would keep the
//! leadership. So two nodes with one config never pass it back and forth.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::config::Member;
use crate::config::model::{Cluster, Config, Mode, Vip};
use crate::etcd::{self, Etcd};
use crate::names::GATE_CONFIG;
use crate::sys::log::{self, Once};
use crate::sys::site;
use crate::vip::election::Report;
use crate::vip::store::{Fitness, ReasonKind, Snapshot, Store};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A change of leader or of the VIPs is left this long to finish before the leadership moves.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// This is what the records say of a leadership that is on this machine.
#[derive(Debug, PartialEq)]
enum Plan<'a> {
    Stay,
    /// A VIP is on its way to another node, and must not wait for an election in etcd.
    Wait,
    /// Any of these machines would be a better place. The best comes first.
    MoveTo(Vec<&'a Member>),
}

enum Attempt {
    /// There is nothing to do until the VIPs change.
    Settled,
    HeldUp,
    /// etcd was asked to move the leadership to the named machine.
    Asked(String, etcd::Result<()>),
}

/// This spaces moves out, and ever more so while something keeps undoing them.
struct RateLimit {
    next: Instant,
    pause: Duration,
}

/// Calls `leads` with whether this machine runs etcd's leader, whenever that may have changed.
/// `terms` has the raft term of etcd's last answer to the daemon.
pub async fn follow(
    cluster: &Cluster,
    me: &str,
    terms: watch::Receiver<u64>,
    reports: watch::Receiver<Arc<Report>>,
    leads: impl Fn(bool),
) {
    // With two members the loss of either ends the quorum, and the tiebreaker needs the peer as heir.
    let is_pair = cluster.timing.tiebreaker().is_some() && cluster.needs_every_member();
    if is_pair {
        return;
    }
    let etcd = Etcd::new(cluster, me);
    let (sender, leading) = watch::channel(false);
    let tell = |is_leader| {
        leads(is_leader);
        sender.send_replace(is_leader);
    };
    tokio::join!(
        observe(&etcd, terms, tell),
        steer(cluster, me, leading, reports)
    );
}

/// Asks etcd who leads once for each term, so a steady cluster costs nothing.
async fn observe(etcd: &Etcd, mut terms: watch::Receiver<u64>, tell: impl Fn(bool)) {
    let mut failure = Once::default();
    // The daemon's first answer may have come before this thread started.
    if *terms.borrow() != 0 {
        terms.mark_changed();
    }
    while terms.changed().await.is_ok() {
        let mut retry = FIRST_RETRY;
        loop {
            let term = *terms.borrow_and_update();
            let answer = etcd.leadership().await;
            tell(answer.as_ref().is_ok_and(etcd::Leadership::is_local));
            match answer {
                Ok(it) if it.leader.is_some() && it.term >= term => break,
                Err(etcd::Error::Denied | etcd::Error::MembersDenied) => {
                    failure.info(
                        "etcd does not tell this user who leads it, so its leader may be named heir"
                            .to_owned(),
                    );
                    break;
                }
                _ => {}
            }
            tokio::select! {
                () = sleep(retry) => retry = SLOWEST_RETRY.min(retry * 2),
                Ok(()) = terms.changed() => retry = FIRST_RETRY,
            }
        }
    }
}

/// Moves the leadership away whenever this machine has it and should not. It returns if etcd
/// refuses.
async fn steer(
    cluster: &Cluster,
    me: &str,
    mut leading: watch::Receiver<bool>,
    mut reports: watch::Receiver<Arc<Report>>,
) {
    let mut limit = RateLimit::new(Instant::now());
    let mut failure = Once::default();
    let mut retry = FIRST_RETRY;
    while leading.wait_for(|&it| it).await.is_ok() {
        sleep_until(limit.next.max(Instant::now() + SETTLING_TIME)).await;
        reports.mark_unchanged();
        if !*leading.borrow_and_update() {
            continue;
        }
        let waited = std::mem::replace(&mut retry, FIRST_RETRY);
        let change = async {
            tokio::select! {
                Ok(()) = reports.changed() => {}
                _ = leading.changed() => {}
            }
        };
        match consider(cluster, me).await {
            Ok(Attempt::Settled) => change.await,
            Ok(Attempt::HeldUp) | Err(_) => {
                if timeout(waited, change).await.is_err() {
                    retry = SLOWEST_RETRY.min(waited * 2);
                }
            }
            Ok(Attempt::Asked(target, answer)) => {
                limit.record(Instant::now());
                match answer {
                    Ok(()) => log::info(format_args!(
                        "moved etcd's leadership to {target}, which no takeover depends on"
                    )),
                    Err(etcd::Error::Denied) => {
                        return log::warn(format_args!(
                            "etcd does not let this user move its leadership to {target}, so it \
                             stays where etcd puts it; `etcdctl move-leader` can move it"
                        ));
                    }
                    Err(error) => {
                        failure.info(format!(
                            "cannot move etcd's leadership to {target}: {error}"
                        ));
                    }
                }
            }
        }
    }
}

async fn consider(cluster: &Cluster, me: &str) -> etcd::Result<Attempt> {
    if !is_managed(cluster) {
        return Ok(Attempt::Settled);
    }
    let store = Store::new(cluster, me);
    let targets = match plan(cluster, me, &*store.read().await?) {
        Plan::Stay => return Ok(Attempt::Settled),
        Plan::Wait => return Ok(Attempt::HeldUp),
        Plan::MoveTo(targets) => targets,
    };
    let etcd = &store.etcd;
    let leadership = etcd.leadership().await?;
    let placed = etcd.voters_on(&cluster.etcd.members).await?;
    let voter_on = |target: &&Member| {
        let is_target =
            |&&(machine, id): &&(&Member, u64)| machine == *target && Some(id) != leadership.local;
        placed.iter().find(is_target)
    };
    let Some(&(target, id)) = targets.iter().find_map(voter_on) else {
        return Ok(Attempt::Settled);
    };
    // The lock is read last, which leaves a gate the least time to take it unseen.
    let is_calm = leadership.is_local()
        && etcd.voters(None).await?.iter().all(|it| it.healthy)
        && etcd.lock().await?.is_none();
    if !is_calm {
        return Ok(Attempt::HeldUp);
    }
    let answer = etcd.move_leader(id).await;
    Ok(Attempt::Asked(target.name.clone(), answer))
}

/// Returns whether this site looks after the local etcd, which it does if it formed it or has put
/// its gate on it.
fn is_managed(cluster: &Cluster) -> bool {
    let gate = || Config::load(Path::new(GATE_CONFIG)).map(|it| it.mode);
    cluster.etcd.form
        || site::has_generic_gate()
        || matches!(gate(), Ok(Mode::Cluster(it)) if it.etcd.prefix == cluster.etcd.prefix)
}

fn plan<'a>(cluster: &'a Cluster, me: &str, seen: &Snapshot) -> Plan<'a> {
    let vips = cluster.vips.iter().enumerate();
    let needed: BTreeSet<_> = vips
        .flat_map(|(index, vip)| holder_and_heir(seen, index, vip))
        .collect();
    let members = &cluster.etcd.members;
    // A node that the config does not know as a member could be picked under another name.
    if !needed.contains(me) || !members.iter().any(|it| it.name == me) {
        return Plan::Stay;
    }
    let mut spare: Vec<_> = members
        .iter()
        .filter(|it| !needed.contains(it.name.as_str()))
        .collect();
    let best_preference = |member: &&Member| {
        let place = |vip: &Vip| vip.candidates.iter().position(|it| *it == member.name);
        let best = cluster.vips.iter().filter_map(place).min();
        std::cmp::Reverse(best.unwrap_or(usize::MAX))
    };
    spare.sort_by_cached_key(best_preference);
    match (spare.is_empty(), seen.moves.is_empty()) {
        (true, _) => Plan::Stay,
        (false, false) => Plan::Wait,
        (false, true) => Plan::MoveTo(spare),
    }
}

/// Returns the node that holds `vip` or is about to, and the one that would best be its heir.
fn holder_and_heir<'a>(
    seen: &'a Snapshot,
    index: usize,
    vip: &'a Vip,
) -> impl Iterator<Item = &'a str> {
    let ready = || {
        let is_ready = |node: &&String| {
            let offer = seen.offer(node, index, vip.addresses[0]);
            offer.is_some_and(|it| it.fitness == Fitness::Ready)
        };
        vip.candidates.iter().filter(is_ready)
    };
    let claim = seen.lead(&vip.addresses).filter(|(_, it)| !it.released);
    let holder = claim.map(|(_, it)| &it.holder).or_else(|| ready().next());
    // Unless the claim lists peers, the preferred node may be one that does not answer beats.
    let proven = claim
        .filter(|(_, it)| it.peers().is_empty())
        .and_then(|(address, claim)| {
            let offer = seen.offer(&claim.holder, index, address);
            let mut reasons = offer.into_iter().flat_map(|it| &it.unarmed.takeover);
            let passed_over = reasons.find(|it| it.kind == ReasonKind::LeadsEtcd);
            let heir = claim.heir().map(|it| it.node.as_str());
            heir.or(passed_over.map(|it| it.node.as_str()))
        });
    let can_inherit =
        |&node: &&String| Some(node) != holder && seen.nodes[node].value.port.is_some();
    let heir = proven.or_else(|| ready().find(can_inherit).map(String::as_str));
    holder.map(String::as_str).into_iter().chain(heir)
}

impl RateLimit {
    fn new(now: Instant) -> Self {
        Self {
            next: now,
            pause: Duration::ZERO,
        }
    }

    fn record(&mut self, now: Instant) {
        self.pause = match now < self.next + self.pause {
            true => LONGEST_PAUSE.min(self.pause * 2),
            false => SHORTEST_PAUSE,
        };
        self.next = now + self.pause;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site::{NODES, records, site, stored};
    use crate::vip::store::{Heir, Move};

    const WITNESS: &str = "etcd.witness = [{ name = 'w1', address = '192.0.2.21' }]";

    /// Returns where the leadership goes from each of the nodes.
    fn destinations<'a>(cluster: &'a Cluster, seen: &Snapshot) -> [&'a str; 3] {
        NODES.map(|node| match plan(cluster, node, seen) {
            Plan::MoveTo(targets) => &targets[0].name,
            Plan::Stay => node,
            Plan::Wait => "later",
        })
    }

    #[test]
    fn the_leadership_goes_to_the_node_that_is_neither_holder_nor_next_preferred() {
        let cluster = site(1, "");
        for (holders, drained, third) in [
            (&["n1"][..], &[][..], "n3"),
            (&["n2"], &[], "n3"),
            (&["n3"], &[], "n2"),
            (&["n1"], &["n2"], "n2"),
            (&[], &[], "n3"),
        ] {
            let seen = records(&cluster, holders, drained);
            assert_eq!(destinations(&cluster, &seen), [third; 3], "{holders:?}");
        }
    }

    #[test]
    fn a_witness_is_the_best_place_but_no_reason_to_leave_a_good_one() {
        let cluster = site(1, WITNESS);
        let seen = records(&cluster, &["n1"], &[]);
        assert_eq!(destinations(&cluster, &seen), ["w1", "w1", "n3"]);
    }

    #[test]
    fn a_node_without_takeover_is_not_needed_as_heir() {
        let cluster = site(1, "");
        let mut seen = records(&cluster, &["n1"], &[]);
        Arc::make_mut(&mut seen.nodes.get_mut("n2").unwrap().value).port = None;
        assert_eq!(destinations(&cluster, &seen), ["n2"; 3]);
    }

    #[test]
    fn the_leadership_goes_to_a_preferred_node_whose_port_is_closed_until_that_answers() {
        let cluster = site(1, "");
        let mut seen = records(&cluster, &["n1"], &[]);
        let holder = Arc::make_mut(&mut seen.nodes.get_mut("n1").unwrap().value);
        holder.offers[0].unarmed.takeover = vec![
            ReasonKind::Silent.of("n2", String::new()),
            ReasonKind::LeadsEtcd.of("n3", String::new()),
        ];
        assert_eq!(destinations(&cluster, &seen), ["n2"; 3]);

        for (peers, third) in [(&[][..], "n2"), (&NODES, "n3")] {
            let mut seen = records(&cluster, &["n1"], &[]);
            let heir = Heir {
                node: "n3".to_owned(),
                token: 1,
            };
            let claim = &mut seen.claims.values_mut().next().unwrap().value;
            let peers = peers.iter().map(ToString::to_string).collect();
            claim.set_terms(Duration::from_secs(6), Some(heir), peers);
            assert_eq!(destinations(&cluster, &seen), [third; 3]);
        }
    }

    #[test]
    fn the_leadership_stays_if_every_machine_is_needed_and_waits_for_a_planned_move() {
        let cluster = site(2, "");
        let seen = records(&cluster, &["n1", "n3"], &[]);
        assert_eq!(destinations(&cluster, &seen), NODES);

        let mut seen = records(&cluster, &["n1", "n1"], &[]);
        let address = cluster.vips[0].addresses[0];
        seen.moves.insert(address, stored(Move::default()));
        assert_eq!(destinations(&cluster, &seen), ["later", "later", "n3"]);
    }

    #[test]
    fn a_node_leaves_an_etcd_on_other_machines_alone() {
        let cluster = site(
            1,
            "etcd.endpoints = ['http://a:1', 'http://b:1', 'http://c:1']",
        );
        let seen = records(&cluster, &["n1"], &[]);
        assert_eq!(destinations(&cluster, &seen), NODES);
    }

    #[test]
    fn no_node_passes_on_a_leadership_that_it_was_given() {
        let cluster = site(2, "");
        let mut moves = 0;
        for case in 0..3 * 3 * 8 {
            let holders = [NODES[case % 3], NODES[case / 3 % 3]];
            let drained = (0..3).filter(|bit| (case / 9) >> bit & 1 == 1);
            let drained: Vec<_> = drained.map(|it| NODES[it]).collect();
            let seen = records(&cluster, &holders, &drained);
            for node in NODES {
                let Plan::MoveTo(targets) = plan(&cluster, node, &seen) else {
                    continue;
                };
                for target in targets {
                    assert_eq!(plan(&cluster, &target.name, &seen), Plan::Stay);
                    moves += 1;
                }
            }
        }
        assert!(moves > 0);
    }

    #[test]
    fn moves_that_are_undone_at_once_become_rare_and_a_quiet_spell_ends_that() {
        let mut limit = RateLimit::new(Instant::now());
        let mut pause_after = |quiet| {
            limit.record(limit.next + quiet);
            limit.pause.as_secs()
        };
        let pauses = [SETTLING_TIME; 8].map(&mut pause_after);
        assert_eq!(pauses, [10, 20, 40, 80, 160, 320, 600, 600]);
        assert_eq!(pause_after(LONGEST_PAUSE), 10);
    }
}
