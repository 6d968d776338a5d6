//! Makes this machine's etcd a member of the configured cluster, for `[etcd] form = true`.

pub(super) mod elections;
mod existing;
mod prepare;
pub mod waiter;

use std::path::Path;

use anyhow::{Result, bail, ensure};

pub(super) use prepare::prepare;

use super::certs::{self, Machine};
use super::disk::{self, Lock, PERMIT};
use super::founding::{self, Answer, Peer, Record, Step};
use super::local::{self, InitialCluster};
use super::roster::{Roster, peer_url};
use super::state::{Disk, Facts, Heard, State};
use super::{membership, origin, shrink};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::etcd::is_assigned_here;
use crate::sys::service::systemctl;
use crate::sys::systemd;

pub enum Formation {
    /// The config gives this machine no member.
    NoMember,
    Unchanged,
    /// The member runs on, and has other election timeouts from its next start.
    Retimed,
    /// The member has no data, and founds or joins a cluster in the background. Any text follows
    /// the words "waiting for".
    Waiting(Option<String>),
    /// The member has joined a cluster that was running, and votes.
    Joined,
    /// The member has kept its data, and is at the config's address.
    Moved,
    /// The member moves in the background. The text follows the words "waiting for".
    Moving(String),
}

/// A survey is one look at this machine and at the others.
struct Survey<'a> {
    state: State,
    roster: Option<Roster>,
    /// These are asked only by a machine that has no data.
    peers: Vec<Peer<'a>>,
}

/// Returns true if holdfast is to form etcd and has not done so here. Any local etcd is then not
/// the cluster's.
pub fn is_pending(cluster: &Cluster) -> bool {
    cluster.etcd.form && !local::is_formed(&cluster.etcd)
}

/// Returns true if this machine is set up as a member, and has no data for etcd to start with. A
/// user who may not look is told false.
pub fn lacks_data(cluster: &Cluster) -> bool {
    let etcd = &cluster.etcd;
    etcd.form && local::is_formed(etcd) && matches!(disk::owner(etcd), Ok(None))
}

/// Brings the member in line with the config at `config`, and leaves any wait to [`waiter`].
///
/// An empty cluster may be founded without the `excused` machines.
pub async fn form(
    cluster: &Cluster,
    host: &str,
    config: &Path,
    excused: &[String],
) -> Result<Formation> {
    let etcd = &cluster.etcd;
    let Some(me) = &certs::machine(cluster, host) else {
        return Ok(Formation::NoMember);
    };
    if !me.runs_etcd {
        return prepare(etcd, me).await.map(|()| Formation::NoMember);
    }
    let _lock = Lock::take()?;
    prepare(etcd, me).await?;
    if !systemd::is_booted() {
        return Ok(Formation::Unchanged);
    }
    prepare::require_same_port(etcd)?;
    shrink::remember(etcd)?;
    let survey = Survey::take(etcd, me).await?;
    ensure!(
        excused.is_empty() || survey.state == State::Blank,
        "--without is only for a machine that waits to found an empty cluster, and {} does not\n  \
         fix: run `holdfast form` without it",
        me.name
    );
    match survey.state {
        State::Blank | State::Founding => {
            local::stop(etcd).await?;
            local::set_up(cluster, me, InitialCluster::unknown(etcd))?;
            let mut record = Record::current(etcd)?;
            record.excused.extend_from_slice(excused);
            record.save()?;
            waiter::start(config)?;
            let reason = match record.offer.step(&survey.peers, &record.excused) {
                Step::Wait(reason) => Some(reason),
                Step::Offer(_) | Step::Start { .. } => None,
            };
            Ok(Formation::Waiting(reason))
        }
        State::Starting => local::start(etcd).map(|()| Formation::Unchanged),
        State::Joining => membership::join(cluster, me)
            .await
            .map(|()| Formation::Joined),
        State::Renumbered | State::Moving { .. } => match relocate(cluster, me, &survey).await {
            Ok(None) => Ok(Formation::Moved),
            Ok(Some(reason)) => waiter::start(config).map(|()| Formation::Moving(reason)),
            Err(error) => waiter::start(config).and(Err(error)),
        },
        State::Voting | State::Isolated => {
            let formation = match elections::adjust(cluster)? {
                true => systemctl(&["daemon-reload"]).map(|_| Formation::Retimed)?,
                false => Formation::Unchanged,
            };
            shrink::follow_config(cluster, me, survey.roster).await?;
            Ok(formation)
        }
        State::Lost | State::Removed | State::Stray => bail!(survey.advice(me.name)),
    }
}

/// Takes a member with its data to the config's address, or returns what there is to wait for.
async fn relocate(
    cluster: &Cluster,
    me: &Machine<'_>,
    survey: &Survey<'_>,
) -> Result<Option<String>> {
    let (etcd, mut state) = (&cluster.etcd, survey.state);
    if state == State::Renumbered {
        if !is_assigned_here(me.address) {
            return Ok(Some(format!("this machine to have {}", me.address)));
        }
        membership::restart_at(cluster, me, survey.has_quorum()).await?;
        state = Survey::take(etcd, me).await?.state;
    }
    match state {
        State::Moving { id } => membership::announce(etcd, me, id).await.map(|()| None),
        State::Voting => Ok(None),
        _ => Ok(Some("etcd to have a quorum".to_owned())),
    }
}

impl<'a> Survey<'a> {
    async fn take(etcd: &'a Etcd, me: &Machine<'_>) -> Result<Self> {
        let peers = match read_disk(etcd, me)? {
            Disk::Data(_) => None,
            _ => Some(founding::ask_all(etcd, me).await?),
        };
        let lists = peers.iter().flatten().filter_map(|it| match &it.answer {
            Answer::Running(members) => Some(members.clone()),
            _ => None,
        });
        let mut listed = Vec::from_iter(lists.flatten());
        let roster = match peers.is_none() || !listed.is_empty() {
            true => Roster::read(etcd).await?,
            false => None,
        };
        listed.extend(roster.iter().flat_map(|it| it.members.clone()));
        let snapshot = Record::read()?.and_then(|it| it.offer.snapshot);
        let wants_other_data = match (&snapshot, &roster) {
            (Some(checksum), Some(roster)) => !origin::is(etcd, roster, checksum).await,
            (snapshot, _) => snapshot.is_some(),
        };
        let facts = Facts {
            wants_other_data,
            name: me.name,
            peer_url: &peer_url(etcd, me.address),
            is_set_up: local::is_set_up(etcd, me.address),
            // This comes after the others' answers, as a member makes its data before it says that it runs.
            disk: read_disk(etcd, me)?,
            heard: match roster.as_ref().filter(|it| it.has_quorum()) {
                Some(roster) => Heard::Quorum {
                    cluster: roster.cluster,
                    members: &roster.members,
                },
                None => Heard::NoQuorum(&listed),
            },
        };
        Ok(Self {
            state: facts.state(),
            roster,
            peers: peers.unwrap_or_default(),
        })
    }

    fn has_quorum(&self) -> bool {
        self.roster.as_ref().is_some_and(Roster::has_quorum)
    }

    /// Explains a state that only the operator may end, since the way out gives data up.
    fn advice(&self, name: &str) -> String {
        let replace = format!("run `holdfast member replace {name}` here");
        let restore = "run `holdfast backup FILE` on a machine that has the data, and `holdfast restore FILE` on every member";
        match self.state {
            State::Removed => format!(
                "{name} has been removed from the cluster, but the config still makes it a member\n  \
                 fix: {replace}, or take it out of the config"
            ),
            State::Stray => format!(
                "{name} has the data of another cluster than the one that runs\n  \
                 fix: to keep the running one, {replace}; to keep this one, {restore} with --force"
            ),
            _ if self.has_quorum() => {
                format!("{name} has been a member before, and its data is gone\n  fix: {replace}")
            }
            _ => format!(
                "{name} has been a member before, its data is gone, and etcd has no quorum\n  \
                 fix: if most members have their data, start them and {replace}; if not, {restore}"
            ),
        }
    }
}

fn read_disk(etcd: &Etcd, me: &Machine) -> Result<Disk> {
    // The permit goes only once the data is there, so this order cannot miss both.
    let is_permitted = disk::exists(&disk::home().join(PERMIT))?;
    let owner = disk::owner(etcd).or_else(|error| {
        bail!(
            "{error:#}\n  fix: run `holdfast member replace {}` here",
            me.name
        )
    })?;
    Ok(match owner {
        Some(owner) => Disk::Data(owner),
        None if is_permitted => Disk::Permitted,
        None if Record::read()?.is_some_and(|it| it.is_pledged()) => Disk::Pledged,
        None if disk::exists(&disk::database_in(&disk::data()))? => Disk::Remains,
        None => Disk::Empty,
    })
}
