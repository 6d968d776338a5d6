//! Makes this machine a founder of a new cluster that starts from a snapshot.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::certs::Machine;
use super::database::Database;
use super::disk::{self, Lock};
use super::form::{self, waiter};
use super::founding::{self, Record};
use super::local::{self, InitialCluster};
use super::roster::{Roster, peer_url};
use super::{membership, origin, shrink};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::sys::log;
use crate::vip::LONGEST_WAIT;

pub enum Restoration {
    /// The member starts from the snapshot once a majority of the members have it.
    Restored,
    /// The others had been restored already, and this member has joined them.
    Joined,
}

/// This is the cluster that has a quorum.
#[derive(PartialEq)]
enum Running {
    /// There is none, or one that this machine has never been part of.
    NoneOfMine,
    Other,
    /// It began with the same snapshot.
    Restored,
    /// It began with the same snapshot, and this machine's member has yet to run in it.
    RestoredWithoutMe,
}

/// With `force`, the member leaves a cluster that still has its quorum.
pub async fn restore(
    cluster: &Cluster,
    me: &Machine<'_>,
    config: &Path,
    (file, checksum): (&Path, &str),
    force: bool,
) -> Result<Restoration> {
    let _lock = Lock::take()?;
    let etcd = &cluster.etcd;
    form::prepare(etcd, me).await?;
    shrink::remember(etcd)?;
    let running = Running::look(etcd, me, checksum).await?;
    if running != Running::RestoredWithoutMe {
        ensure!(
            running != Running::Restored,
            "etcd has been restored from this file already, and has its quorum; nothing has been changed\n  \
             fix: to go back to the file once more, first stop etcd on every member"
        );
        ensure!(
            running != Running::Other || force,
            "etcd has its quorum, and a restore would lose all that is newer than the file; nothing has been changed\n  \
             fix: repair a single member with `holdfast member replace NAME`, or add --force on every member to go back all the same"
        );
        let scratch = disk::scratch()?;
        let database = scratch.path().join("db");
        extract(file, &database).with_context(|| format!("cannot copy {}", file.display()))?;
        // The token is not agreed yet. This trial finds any fault while the old member still runs.
        founding::unpack(&database, etcd, me, "trial")?;
        local::stop(etcd).await?;
        // The machine that completes the new majority has broken the old one by now.
        log::info(format_args!(
            "waiting {} s, until every claim of the old cluster has run out",
            LONGEST_WAIT.as_secs()
        ));
        sleep(LONGEST_WAIT).await;
        if Running::look(etcd, me, checksum).await? != Running::RestoredWithoutMe {
            local::set_up(cluster, me, InitialCluster::unknown(etcd))?;
            // Something may have started the old member meanwhile.
            local::stop(etcd).await?;
            founding::forget()?;
            disk::set_data_aside(None)?;
            fs::rename(&database, founding::seed()).context("cannot keep the snapshot")?;
            Record::new(etcd, Some(checksum))?.save()?;
            return waiter::start(config).map(|()| Restoration::Restored);
        }
    }
    membership::join(cluster, me).await?;
    Ok(Restoration::Joined)
}

impl Running {
    async fn look(etcd: &Etcd, me: &Machine<'_>, checksum: &str) -> Result<Self> {
        let Some(roster) = Roster::read(etcd).await?.filter(Roster::has_quorum) else {
            return Ok(Self::NoneOfMine);
        };
        let is_awaited = roster
            .at(&peer_url(etcd, me.address))
            .is_some_and(|it| !it.has_run());
        let is_restored = origin::is(etcd, &roster, checksum).await;
        Ok(match (is_restored, is_awaited) {
            (true, true) => Self::RestoredWithoutMe,
            (true, false) => Self::Restored,
            (false, true) => Self::NoneOfMine,
            (false, false) => Self::Other,
        })
    }
}

/// Copies the database in a snapshot, without its checksum and its cluster's members.
fn extract(snapshot: &Path, to: &Path) -> Result<()> {
    let snapshot = File::open(snapshot)?;
    let size = Database::open(&snapshot)?.size;
    let mut copy = File::create_new(to)?;
    io::copy(&mut snapshot.take(size), &mut copy)?;
    Database::open(&copy)?.forget_members()?;
    Ok(copy.sync_all()?)
}
