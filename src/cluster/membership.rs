//! Adds, replaces, moves and removes members through etcd's member API. Each step looks at the cluster
//! afresh, so a command that was interrupted can be run again.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etcd_client::MemberAddOptions;
use tokio::time::{Instant, sleep};

use super::certs::Machine;
use super::disk::{self, Lock};
use super::local::{self, InitialCluster};
use super::roster::{Listed, Roster, answer, configured, peer_url};
use super::{form, founding};
use crate::config::model::Cluster;
use crate::config::{Etcd, host_of};
use crate::gate::Gate;
use crate::sys::log;
use crate::sys::service::systemctl;

/// etcd refuses a change of members until all have been connected for 5 s, and takes one learner
/// at a time.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
const MOVE_TIMEOUT: Duration = Duration::from_secs(15);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_EVERY: Duration = Duration::from_millis(500);

/// Makes `target` a new member with no data. If `is_here`, it also starts that member and returns
/// once it votes.
pub async fn replace(
    cluster: &Cluster,
    host: &str,
    target: &Machine<'_>,
    is_here: bool,
) -> Result<()> {
    let (etcd, name) = (&cluster.etcd, target.name);
    let _lock = Lock::take()?;
    if is_here {
        form::prepare(etcd, target).await?;
    }
    let own_url = peer_url(etcd, target.address);
    let roster = with_quorum(etcd).await?;
    // The machine may have been given another address since it was a member.
    let old = roster
        .at(&own_url)
        .or(roster.members.iter().find(|it| it.name == name));
    if let Some(old) = old.filter(|it| it.has_run() || !it.is_learner) {
        ensure!(
            !old.serves,
            "{name} is a healthy member, so nothing has been changed\n  \
             fix: if its data is bad all the same, run `systemctl stop {}` on it first",
            etcd.unit
        );
        remove(cluster, host, old.id).await?;
        log::info(format_args!("removed the old member {:x}", old.id));
    }
    if is_here {
        join(cluster, target).await
    } else {
        add_learner(etcd, target).await.map(drop)
    }
}

/// Joins the cluster with no data of its own, and returns once the member votes.
pub(super) async fn join(cluster: &Cluster, me: &Machine<'_>) -> Result<()> {
    let etcd = &cluster.etcd;
    let (roster, own) = add_learner(etcd, me).await?;
    // The member may have confirmed entries before it has said that it runs, and must keep those.
    let owner = disk::owner(etcd).ok().flatten();
    if !own.has_run() && owner.is_none_or(|it| it.member != own.id) {
        local::stop(etcd).await?;
        founding::forget()?;
        disk::set_data_aside(None)?;
        let initial = InitialCluster::joining(&roster.members, me.name, own.id);
        local::set_up(cluster, me, initial)?;
        disk::permit_first_start()?;
    }
    local::start(etcd)?;
    if !own.is_learner {
        return Ok(());
    }
    log::info(format_args!("waiting for {} to catch up", me.name));
    let promote = async || {
        let mut roster = with_quorum(etcd).await?;
        let own = roster
            .at(&own.peer_url)
            .context("the cluster has removed it")?
            .clone();
        // A member that has not said that it runs would count against the quorum.
        ensure!(own.has_run(), "it has not started");
        if own.is_learner {
            answer(roster.client.member_promote(own.id)).await?;
        }
        Ok(())
    };
    retry(CATCH_UP_TIMEOUT, promote).await.with_context(|| {
        format!(
            "{} has no vote yet; read `journalctl -u {}` here, and then run `holdfast form`",
            me.name, etcd.unit
        )
    })
}

/// Starts a member that has its data at the config's address. Its peers do not know that address
/// yet, but it can call them, and that is enough for a quorum.
pub(super) async fn restart_at(
    cluster: &Cluster,
    me: &Machine<'_>,
    has_quorum: bool,
) -> Result<()> {
    let etcd = &cluster.etcd;
    if has_quorum && local::is_formed(etcd) {
        systemctl(&["stop", "--", &etcd.unit])?;
    }
    local::stop(etcd).await?;
    local::set_up(cluster, me, InitialCluster::unknown(etcd))?;
    local::start(etcd)
}

/// Tells the cluster that the member `id` is at this machine's address.
pub(super) async fn announce(etcd: &Etcd, me: &Machine<'_>, id: u64) -> Result<()> {
    local::start(etcd)?;
    let update = async || {
        let mut client = with_quorum(etcd).await?.client;
        answer(client.member_update(id, [peer_url(etcd, me.address)]))
            .await
            .map(drop)
    };
    let updated = retry(MOVE_TIMEOUT, update).await;
    updated.context("etcd has not taken the member's new address")
}

/// Returns the cluster's entry for `machine`. A learner has no vote, so one that never starts
/// costs no quorum.
async fn add_learner(etcd: &Etcd, machine: &Machine<'_>) -> Result<(Roster, Listed)> {
    let (own_url, started) = (peer_url(etcd, machine.address), Instant::now());
    loop {
        let roster = Roster::read(etcd).await?;
        if let Some(own) = roster.as_ref().and_then(|it| it.at(&own_url)).cloned() {
            return Ok((require_an_answer(roster)?, own));
        }
        let mut roster = require_quorum(roster)?;
        let away = roster
            .members
            .iter()
            .find(|it| !it.serves && !it.is_learner);
        let away = away.map(|it| it.label().to_owned());
        let learner = MemberAddOptions::new().with_is_learner();
        let Err(error) = answer(roster.client.member_add([&own_url], Some(learner))).await else {
            continue;
        };
        match away {
            Some(away) if started.elapsed() >= CHANGE_TIMEOUT / 4 => bail!(
                "etcd adds no member while {away} is down\n  \
                 fix: start, replace or remove that one, and run this again"
            ),
            _ if started.elapsed() >= CHANGE_TIMEOUT => {
                bail!("etcd will not add {}: {error}", machine.name)
            }
            _ => sleep(RETRY_EVERY).await,
        }
    }
}

/// Removes the member that has this name or address, which the config must no longer have.
pub async fn remove_named(cluster: &Cluster, host: &str, name: &str) -> Result<()> {
    let roster = with_quorum(&cluster.etcd).await?;
    let is_it = |it: &&Listed| it.label() == name || host_of(&it.peer_url) == name;
    let Some(member) = roster.members.iter().find(is_it) else {
        let labels: Vec<_> = roster.members.iter().map(Listed::label).collect();
        bail!(
            "etcd has no member {name}; its members are: {}",
            labels.join(", ")
        );
    };
    ensure!(
        configured(&cluster.etcd)
            .iter()
            .all(|(name, url)| *url != member.peer_url && *name != member.name),
        "the config still makes {name} a member, so nothing has been changed\n  \
         fix: take it out of the config first, or run `holdfast member replace {name}`"
    );
    remove(cluster, host, member.id).await
}

/// Removes a member under the gate's lock, so that no other restarts meanwhile.
pub(super) async fn remove(cluster: &Cluster, host: &str, id: u64) -> Result<()> {
    let mut gate = Gate::new(cluster, host);
    let attempt = async || {
        let roster = with_quorum(&cluster.etcd).await?;
        let Some(member) = roster.members.iter().find(|it| it.id == id) else {
            return Ok(());
        };
        // The lock of a member that never came back from its reboot is in nobody's way.
        let lock = gate.lock_for_removal(member.label()).await?;
        let removed = remove_if_spare(&cluster.etcd, id).await;
        gate.end_removal(lock).await;
        removed
    };
    retry(CHANGE_TIMEOUT, attempt)
        .await
        .context("the member has not been removed")
}

async fn remove_if_spare(etcd: &Etcd, id: u64) -> Result<()> {
    let mut roster = with_quorum(etcd).await?;
    ensure!(
        keeps_quorum_without(&roster.members, id),
        "the other voters would have no quorum"
    );
    answer(roster.client.member_remove(id)).await.map(drop)
}

fn keeps_quorum_without(members: &[Listed], id: u64) -> bool {
    let staying = || members.iter().filter(|it| it.id != id && !it.is_learner);
    staying().filter(|it| it.serves).count() > staying().count() / 2
}

async fn with_quorum(etcd: &Etcd) -> Result<Roster> {
    require_quorum(Roster::read(etcd).await?)
}

fn require_an_answer(roster: Option<Roster>) -> Result<Roster> {
    roster.context("no etcd member answers\n  fix: start them, or see `holdfast restore --help`")
}

fn require_quorum(roster: Option<Roster>) -> Result<Roster> {
    let roster = require_an_answer(roster)?;
    ensure!(
        roster.has_quorum(),
        "etcd has no quorum, and cannot change its members without one\n  \
         fix: start the members that still have their data; if those are no majority, run \
         `holdfast backup FILE` on one of them and `holdfast restore FILE` on every member"
    );
    Ok(roster)
}

async fn retry(limit: Duration, mut attempt: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < limit => sleep(RETRY_EVERY).await,
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_goes_only_if_most_of_the_other_voters_serve() {
        let members = |states: &str| {
            let member = |(state, id)| Listed {
                id,
                serves: state == '+',
                is_learner: state == 'l',
                ..Listed::default()
            };
            Vec::from_iter(states.chars().zip(0..).map(member))
        };
        for (states, expected) in [
            ("-++", true),
            ("++-", false),
            ("+++-", true),
            ("++l", true),
            ("+", false),
        ] {
            assert_eq!(
                keeps_quorum_without(&members(states), 0),
                expected,
                "{states}"
            );
        }
    }
}
